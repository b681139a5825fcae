//! Small buffers, as pieces of larger ones that are registered once.
//!
//! Each piece has a ledger of its own, so an iface can tell when one that it exposes is dropped.
//! Dropping takes no lock and writes no shared page, so a forked child may do it.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use rclink::storage::{Lease, Ledger};
use rclink::{Buffer, SetupError};

use super::AllocMethod;

/// A piece's size is a power of two between these.
const MIN_PIECE: usize = 64;
pub const MAX_PIECE: usize = 64 << 10;
/// Each further slab of one size of piece is twice as large, so that what is registered follows
/// what is used.
const MIN_SLAB: usize = 16 << 10;
const MAX_SLAB: usize = 2 << 20;

/// The slabs that are registered with one worker or iface.
#[derive(Default)]
pub struct Slabs(Vec<Class>);

/// The slabs that came from one list of methods, for one size of piece.
struct Class {
    methods: Vec<AllocMethod>,
    piece_len: usize,
    /// The oldest first. Each goes with its last piece.
    slabs: Vec<Weak<Slab>>,
    /// The first slab stays, so that a loop which takes and drops one buffer makes no system call.
    first: Option<Arc<Slab>>,
    /// The slab that last had room.
    current: Weak<Slab>,
}

struct Slab {
    /// Never dereferenced, since its bytes belong to its pieces.
    memory: Buffer,
    piece_len: usize,
    /// A bit for each piece that is free.
    vacant: Box<[AtomicU64]>,
}

#[repr(C)]
struct Piece {
    /// First, so that a pointer to it is a pointer to the piece.
    ledger: Ledger,
    slab: Arc<Slab>,
    index: usize,
}

impl Slabs {
    /// A zeroed buffer of `len` bytes, which is at most [`MAX_PIECE`]. `new_slab` allocates and
    /// registers as many bytes as it is given.
    pub fn take(
        &mut self,
        methods: &[AllocMethod],
        len: usize,
        new_slab: impl FnOnce(usize) -> Result<Buffer, SetupError>,
    ) -> Option<Buffer> {
        let class = self.class(methods, len.next_power_of_two().max(MIN_PIECE));
        let mut slabs =
            std::iter::once(&class.current).chain(&class.slabs).filter_map(Weak::upgrade);
        let found = slabs.find_map(|slab| Some((slab.take(len)?, slab)));
        let (buffer, slab) = found.or_else(|| {
            let slab = class.grow(new_slab)?;
            Some((slab.take(len)?, slab))
        })?;
        class.current = Arc::downgrade(&slab);
        Some(buffer)
    }

    fn class(&mut self, methods: &[AllocMethod], piece_len: usize) -> &mut Class {
        let is_it = |class: &Class| class.piece_len == piece_len && class.methods == methods;
        let index = self.0.iter().position(is_it).unwrap_or(self.0.len());
        if index == self.0.len() {
            let (slabs, first, current) = Default::default();
            self.0.push(Class { methods: methods.to_vec(), piece_len, slabs, first, current });
        }
        &mut self.0[index]
    }
}

impl Class {
    fn grow(&mut self, new: impl FnOnce(usize) -> Result<Buffer, SetupError>) -> Option<Arc<Slab>> {
        self.slabs.retain(|slab| slab.strong_count() > 0);
        let len = MAX_SLAB.min(MIN_SLAB.max(self.piece_len) << self.slabs.len().min(8));
        let (memory, pieces) = (new(len).ok()?, len / self.piece_len);
        let word = |first: usize| AtomicU64::new(u64::MAX >> (first + 64).saturating_sub(pieces));
        let vacant = (0..pieces).step_by(64).map(word).collect();
        let slab = Arc::new(Slab { memory, piece_len: self.piece_len, vacant });
        self.slabs.push(Arc::downgrade(&slab));
        self.first.get_or_insert_with(|| Arc::clone(&slab));
        Some(slab)
    }
}

impl Slab {
    /// Only the owner of the [`Slabs`] calls this, so a bit that it has seen set stays set.
    fn take(self: &Arc<Self>, len: usize) -> Option<Buffer> {
        let word = self.vacant.iter().position(|word| word.load(Relaxed) != 0)?;
        let bit = self.vacant[word].load(Relaxed).trailing_zeros() as usize;
        self.vacant[word].fetch_and(!(1 << bit), Acquire);

        let free = |ledger: NonNull<Ledger>| {
            // SAFETY: the only lease of this ledger is made below, from a boxed piece.
            drop(unsafe { Box::from_raw(ledger.cast::<Piece>().as_ptr()) })
        };
        let index = word * 64 + bit;
        let piece = Piece { ledger: Ledger::new(free), slab: Arc::clone(self), index };
        let ledger = NonNull::from(Box::leak(Box::new(piece))).cast();
        // SAFETY: the bit makes these bytes the piece's alone, and it keeps the slab alive until its
        // ledger frees it.
        let mut buffer =
            unsafe { self.memory.part(index * self.piece_len, len, Lease::new(ledger)) };
        buffer.fill(0);
        Some(buffer)
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.slab.vacant[self.index / 64].fetch_or(1 << (self.index % 64), Release);
    }
}
