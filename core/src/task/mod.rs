//! Futures for the operations of a worker, which need no allocator and no particular executor.
