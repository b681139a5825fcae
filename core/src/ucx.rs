//! UCX's raw addresses and keys, for a peer that runs its `rc_verbs` transport.
