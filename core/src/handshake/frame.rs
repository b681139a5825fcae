//! The handshake's frames: a head, private data, and an address.

use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::ConnectError;
use crate::WorkerAddress;
use crate::ops::Address;

/// The most bytes of private data in a request or an acceptance, and of a reason for a rejection.
pub const MAX_DATA: usize = 256;
pub const MAX_ADDRESS: usize = 512;
const MAX_BODY: usize = MAX_DATA + MAX_ADDRESS;
const HEAD_LEN: usize = size_of::<Head>();

/// Every version begins with these bytes and then its number.
const MAGIC: [u8; 4] = *b"RCLK";
const VERSION: u8 = 1;

static_assertions::const_assert!(WorkerAddress::MAX_PACKED_LEN <= MAX_ADDRESS);
static_assertions::const_assert!(Address::MAX_PACKED_LEN <= MAX_ADDRESS);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Request = 1,
    Accept,
    /// Either side ends the handshake, and says why.
    Refuse,
    Notify,
    Disconnect,
    /// The stream is about to end, but the connection is not.
    Release,
}

impl Step {
    const ALL: [Self; 6] =
        [Self::Request, Self::Accept, Self::Refuse, Self::Notify, Self::Disconnect, Self::Release];

    /// The most private data and address that it carries.
    const fn limits(self) -> (usize, usize) {
        match self {
            Self::Request | Self::Accept => (MAX_DATA, MAX_ADDRESS),
            Self::Refuse => (MAX_DATA, 0),
            Self::Notify | Self::Disconnect | Self::Release => (0, 0),
        }
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    magic: [u8; 4],
    version: u8,
    step: u8,
    /// The kind of the address, or the cause of a refusal.
    detail: u8,
    data_len: U16,
    address_len: U16,
}

impl Head {
    fn body_len(&self) -> usize {
        usize::from(self.data_len.get()) + usize::from(self.address_len.get())
    }

    fn step(&self) -> Option<Step> {
        let step = Step::ALL.into_iter().find(|&step| step as u8 == self.step)?;
        let (data, address) = step.limits();
        (data >= self.data_len.get().into() && address >= self.address_len.get().into())
            .then_some(step)
    }
}

/// Puts frames together, a byte at a time. A body stays until another replaces it.
#[derive(Debug)]
pub struct Inbox {
    head: Head,
    /// How much of the frame that is arriving has come.
    filled: usize,
    body: [u8; MAX_BODY],
    /// The head of the frame whose body that is.
    kept: Head,
}

impl Inbox {
    pub fn new() -> Self {
        Self { head: Head::new_zeroed(), filled: 0, body: [0; _], kept: Head::new_zeroed() }
    }

    /// The bytes that certainly belong to the frame that is arriving.
    pub fn wanted(&self) -> usize {
        let body = if self.filled < HEAD_LEN { 0 } else { self.head.body_len() };
        HEAD_LEN + body - self.filled
    }

    /// Returns the step of the frame that `byte` completes. Another protocol is detected at its first
    /// wrong byte, and nothing may be pushed after that.
    pub fn push(&mut self, byte: u8) -> Result<Option<Step>, ConnectError> {
        match self.filled {
            at if MAGIC.get(at).is_some_and(|&magic| byte != magic) => {
                return Err(ConnectError::Malformed);
            }
            at if at == MAGIC.len() && byte != VERSION => {
                return Err(ConnectError::UnknownVersion(byte));
            }
            at if at < HEAD_LEN => self.head.as_mut_bytes()[at] = byte,
            at => {
                self.body[at - HEAD_LEN] = byte;
                self.kept = Head::new_zeroed();
            }
        }
        self.filled += 1;
        if self.filled < HEAD_LEN {
            return Ok(None);
        }
        let step = self.head.step().ok_or(ConnectError::Malformed)?;
        if self.wanted() > 0 {
            return Ok(None);
        }
        self.filled = 0;
        if step.limits() != (0, 0) {
            self.kept = self.head;
        }
        Ok(Some(step))
    }

    pub fn holds(&self, step: Step) -> bool {
        self.kept.step == step as u8
    }

    pub fn detail(&self) -> u8 {
        self.kept.detail
    }

    pub fn data(&self) -> &[u8] {
        &self.body[..self.kept.data_len.get().into()]
    }

    pub fn address(&self) -> &[u8] {
        &self.body[self.data().len()..self.kept.body_len()]
    }
}

/// The bytes that wait to be sent.
#[derive(Debug, Default)]
pub struct Outbox {
    /// A whole frame, and the head of one that ends the handshake before that has gone.
    bytes: heapless::Vec<u8, { 2 * HEAD_LEN + MAX_BODY }>,
    /// They are room for a head, and private data, which wait for an address.
    is_draft: bool,
}

impl Outbox {
    pub fn unsent(&self) -> &[u8] {
        if self.is_draft { &[] } else { &self.bytes }
    }

    pub fn consume(&mut self, len: usize) {
        self.bytes.drain(..len.min(self.unsent().len()));
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// Begins a request or an acceptance, either of which is the first thing that its side sends.
    pub fn draft(&mut self, data: &[u8]) -> Result<(), ConnectError> {
        if data.len() > MAX_DATA {
            return Err(ConnectError::TooLong);
        }
        self.bytes.clear();
        self.append(&[0; HEAD_LEN]);
        self.append(data);
        self.is_draft = true;
        Ok(())
    }

    pub fn finish_draft(&mut self, step: Step, kind: u8, address: &[u8]) {
        if let Some((room, data)) = self.bytes.split_first_chunk_mut::<HEAD_LEN>() {
            room.copy_from_slice(head(step, kind, data.len(), address.len()).as_bytes());
        }
        self.append(address);
        self.is_draft = false;
    }

    /// Adds a frame without an address, in place of any draft. Text is cut to fit.
    pub fn push(&mut self, step: Step, detail: u8, text: &str) {
        if self.is_draft {
            self.clear();
        }
        let room = self.bytes.capacity() - self.bytes.len();
        let Some(room) = room.checked_sub(HEAD_LEN) else { return };
        let text = &text.as_bytes()[..text.floor_char_boundary(room.min(MAX_DATA))];
        self.append(head(step, detail, text.len(), 0).as_bytes());
        self.append(text);
    }

    /// Each caller keeps within the room.
    fn append(&mut self, part: &[u8]) {
        let _ = self.bytes.extend_from_slice(part);
    }
}

fn head(step: Step, detail: u8, data_len: usize, address_len: usize) -> Head {
    let (data_len, address_len) = ((data_len as u16).into(), (address_len as u16).into());
    Head { magic: MAGIC, version: VERSION, step: step as u8, detail, data_len, address_len }
}
