//! The steps by which two programs connect, as a state machine that does no I/O.
