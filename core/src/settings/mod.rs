//! Settings by name, in UCX's units.
