//! What bounds the memory of streams. `docs/async.md` repeats these figures.

/// The most streams that each side can have opened to one peer, and that have not gone.
pub const MAX_STREAMS: usize = 16_384;
/// The most streams, of all peers, that wait for one listener to accept them.
pub const MAX_BACKLOG: usize = 65_536;
/// The most refusals that wait for one peer. A peer that takes its answers has no more to wait for
/// than it has streams, and as many again allow for those that it has given up.
pub const MAX_REFUSALS: usize = 2 * MAX_STREAMS;

/// What each side may send on a new stream before any is read. It is part of the wire format.
pub const INITIAL_WINDOW: u32 = 64 << 10;
/// The most that a window grows to. It is part of the wire format.
pub const MAX_WINDOW: u32 = 1 << 20;
/// What the windows of one peer's streams may grow by in all.
pub const MAX_GROWTH: u32 = 64 << 20;

/// The most bytes of one stream that wait for the transport. It also bounds how long a busy stream
/// delays the others, since a peer's frames go in order.
pub const MAX_UNSENT: usize = 64 << 10;

/// The most memory that a worker keeps for bytes that have yet to arrive.
pub const MAX_SPARE_BYTES: usize = 2 << 20;
