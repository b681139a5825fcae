//! The bytes that operations carry, and the layouts that hold them.

use std::sync::LazyLock;

use rclink::{Buffer, Error, MemoryOps, Pack, Unpack};
use rclink_host::{AllocMethod, Allocator};
use rclink_tests::dice::Dice;

pub const MAX_LEN: usize = 4096;
/// What fills the room for a receive or a get at first.
pub static BLANK: [u8; MAX_LEN] = [0xee; _];

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut dice = Dice(0);
    (0..16 * MAX_LEN).map(|_| dice.roll() as u8).collect()
});

pub fn noise(dice: &mut Dice, len: usize) -> &'static [u8] {
    &NOISE[dice.below(NOISE.len() - len)..][..len]
}

/// A length that is often near the limit of some protocol.
pub fn length(dice: &mut Dice) -> usize {
    let (least, spread) =
        dice.pick(&[(0, 2), (0, 20), (0, 20), (30, 70), (100, 200), (230, 400), (600, 1500)]);
    least + dice.below(spread)
}

pub fn allocate(len: usize) -> Buffer {
    Allocator::new(&[AllocMethod::Heap]).allocate(len).unwrap()
}

/// A copy of `bytes`, which is registered if that is wanted and there is room.
pub fn buffer(bytes: &[u8], is_registered: bool, memory: &mut impl MemoryOps) -> Buffer {
    let mut buffer = allocate(bytes.len());
    buffer.copy_from_slice(bytes);
    if is_registered {
        let _ = memory.register(&mut buffer);
    }
    buffer
}

/// The same, in three parts of any lengths.
pub fn scatter(bytes: &[u8], dice: &mut Dice, memory: &mut impl MemoryOps) -> [Buffer; 3] {
    let (first, rest) = bytes.split_at(dice.below(bytes.len() + 1));
    let (second, third) = rest.split_at(dice.below(rest.len() + 1));
    let is_registered = !dice.one_in(3);
    [first, second, third].map(|part| buffer(part, is_registered, memory))
}

/// The bytes of buffers that have been handed back. They are then overwritten, so that a device
/// which has yet to read them sends something else.
pub fn empty(buffers: impl IntoIterator<Item = Buffer>, memory: &mut impl MemoryOps) -> Vec<u8> {
    let mut bytes = Vec::new();
    for mut buffer in buffers {
        bytes.extend_from_slice(&buffer);
        let len = buffer.len();
        buffer.copy_from_slice(&BLANK[..len]);
        let _ = memory.deregister(&mut buffer);
    }
    bytes
}

/// A datatype of the program's own, which checks how it is called.
#[derive(Debug, Default)]
pub struct Custom {
    initial: &'static [u8],
    unpacked: Vec<u8>,
    starts: u32,
    finishes: u32,
}

impl Custom {
    pub fn lend(initial: &'static [u8]) -> &'static mut Self {
        Box::leak(Box::new(Self { initial, ..Self::default() }))
    }

    /// Frees it, and returns its bytes.
    pub fn empty(&'static mut self) -> Vec<u8> {
        // SAFETY: `lend` made it from a box, and this is the one reference to it.
        let this = unsafe { Box::from_raw(self) };
        assert_eq!(this.starts, this.finishes, "each start of a datatype gets one finish");
        [&this.unpacked, &this.initial[this.unpacked.len()..]].concat()
    }
}

impl Pack for Custom {
    fn start(&mut self) -> usize {
        self.starts += 1;
        self.initial.len()
    }

    fn pack(&mut self, offset: usize, into: &mut [u8]) {
        assert_eq!((self.starts, self.finishes), (1, 0), "packed out of its time");
        into.copy_from_slice(&self.initial[offset..][..into.len()]);
    }

    fn finish(&mut self) {
        self.finishes += 1;
    }
}

impl Unpack for Custom {
    fn start(&mut self) -> usize {
        Pack::start(self)
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        assert_eq!((self.starts, self.finishes), (1, 0), "unpacked out of its time");
        assert_eq!(offset, self.unpacked.len(), "bytes come once, and in order");
        self.unpacked.extend_from_slice(bytes);
        Ok(())
    }

    fn finish(&mut self) {
        Pack::finish(self);
    }
}
