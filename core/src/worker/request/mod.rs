//! A request: the handle that a program holds, and the state behind it.
//!
//! ```text
//! Idle -> Posted -> Active -> Idle          a receive; a message in one piece skips Active
//! Idle -----------> Active -> Idle          anything else; a send that goes at once skips Active
//! ```
//!
//! A request has its result once its protocol and the device have finished with its data. It may
//! stay active beyond that, to tell the peer that it has been cancelled.

mod completion;
mod deadlines;
mod handle;
mod stripes;
#[allow(unsafe_code)]
mod transfer;

use core::task::Waker;

pub use deadlines::Deadlines;
pub use handle::{Completed, Finished, Request};
pub use stripes::{Cursor, Direction, Stripes};
pub use transfer::{Deregistration, DeviceUse};

use super::data::Data;
use super::label::{Envelope, Peer};
use super::matching::Posted;
use super::peer::SendQueue;
use super::protocols::Op;
use super::storage::{Blank, Handle, Index, List, Slab, kind};
use crate::proto::LaneId;
use crate::{Error, Instant};

/// The link for a send queue. The posted queue uses this and the next.
pub const QUEUE: usize = 0;
/// The link for the lists through which a request passes at its end.
pub const ENDING: usize = 1;
/// The link for the list of all a peer's requests.
pub const PEER: usize = 2;
/// The link for the list of a scope's requests.
pub const SCOPE: usize = 3;

pub type Requests = Slab<RequestState, kind::Request, 4>;
pub type RequestList<const LINK: usize> = List<kind::Request, LINK>;

/// The most that a request takes, with its places in the posted queue and among the deadlines.
pub const REQUEST_BYTES: usize =
    Requests::RECORD_BYTES + Index::<kind::Request>::ITEM_BYTES + size_of::<(Instant, u64)>();

pub struct RequestState {
    pub stage: Stage,
    /// How it ended, once the program can take it.
    pub result: Option<Result<(), Error>>,
    /// The message that a receive has matched.
    pub envelope: Option<Envelope>,
    /// Most requests have none, and so end and are freed with no further step.
    pub attachments: Option<Attachments>,
    pub data: Data,
}

#[allow(clippy::large_enum_variant, reason = "a request holds its state inline, with no allocator")]
pub enum Stage {
    Idle,
    Posted(Posted, ReceiveMode),
    Active(Active),
}

/// What a receive does with the message that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiveMode {
    /// Receives it.
    Plain,
    /// Receives it for a future, which may yet be dropped. So the message keeps its record until
    /// the future has returned it.
    Revocable,
    /// Only reserves it for a future.
    Reserve,
    /// Drops it.
    Discard,
}

/// A request that a protocol is carrying out with a peer.
pub struct Active {
    pub peer: Peer,
    pub op: Op,
    /// The send queue that it waits in, if any.
    pub queue: Option<SendQueue>,
    /// The lane on which it takes its next step.
    pub lane: LaneId,
    /// It takes effect after the peer's earlier operations.
    pub is_fenced: bool,
    /// Its protocol has finished with its data, so it ends as soon as the device has too.
    pub is_ending: bool,
    /// What it ends with. The first error stands.
    pub status: Result<(), Error>,
    /// Why it was asked to stop, which is the error that the program knows it by if it fails.
    pub stop_reason: Option<Error>,
    pub device: DeviceUse,
}

impl Active {
    #[inline(always)]
    fn new(peer: Peer, op: Op, is_ending: bool) -> Self {
        Self {
            peer,
            op,
            queue: None,
            lane: LaneId::PRIMARY,
            is_fenced: false,
            is_ending,
            status: Ok(()),
            stop_reason: None,
            device: DeviceUse::default(),
        }
    }

    /// Whether some of its work has yet to complete, or has failed. It then ends with its peer.
    pub const fn awaits_device(&self) -> bool {
        self.device.completions > 0 || self.status.is_err()
    }

    /// Whether it waits only for completions that do not use its data. It can then be stopped at
    /// once, even in the grace that follows its peer's close.
    pub const fn awaits_only_completions(&self) -> bool {
        let is_remote = matches!(self.op, Op::Rma(_) | Op::Atomic(_) | Op::Flush | Op::Over);
        is_remote && self.is_ending && self.device.completions > 0 && !self.device.has_views
    }
}

/// Who takes a request's result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Taker {
    #[default]
    Program,
    /// Nobody, so it is freed when it ends.
    Nobody,
    /// Its future was dropped, and it holds the payload for the message's next receive. The
    /// handle is that of a plain receive which has matched the message, and is waiting.
    NextReceive(Option<Handle<kind::Request>>),
}

/// The list that a request is in at its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listed {
    Notifications,
    Completions,
}

/// What else concerns the end of a request.
#[derive(Default)]
pub struct Attachments {
    pub taker: Taker,
    pub waker: Option<Waker>,
    pub user_data: Option<u64>,
    /// Its position among the deadlines.
    pub deadline: Option<u32>,
    /// The message that it has reserved for a future.
    pub message: Option<Handle<kind::Message>>,
    pub listed: Option<Listed>,
    /// Its datatype has been started, and not yet finished.
    pub needs_finish: bool,
}

impl Attachments {
    #[inline]
    pub const fn is_empty(&self) -> bool {
        matches!(
            self,
            Self {
                taker: Taker::Program,
                waker: None,
                user_data: None,
                deadline: None,
                message: None,
                listed: None,
                needs_finish: false
            }
        )
    }
}

impl RequestState {
    /// Adds a request that has no data yet, unless there is no room. It is written field by field,
    /// because most of its bytes are room that only some requests use.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn insert(requests: &mut Requests) -> Option<(Handle<kind::Request>, &mut Self)> {
        // SAFETY: it writes every field.
        unsafe {
            requests.insert_in_place(|room| {
                let this = room.as_mut_ptr();
                (&raw mut (*this).stage).write(Stage::Idle);
                (&raw mut (*this).result).write(None);
                (&raw mut (*this).envelope).write(None);
                (&raw mut (*this).attachments).write(None);
                Data::init(&raw mut (*this).data);
            })
        }
    }

    /// Whether it has succeeded and nothing else refers to it, so that it can simply be freed.
    #[inline(always)]
    pub const fn is_over(&self) -> bool {
        matches!(self.result, Some(Ok(()))) && self.is_detached()
    }

    #[inline(always)]
    pub const fn is_detached(&self) -> bool {
        matches!(self.stage, Stage::Idle) && self.attachments.is_none()
    }

    #[inline(always)]
    pub const fn posted(&self) -> Option<&Posted> {
        if let Stage::Posted(posted, _) = &self.stage { Some(posted) } else { None }
    }

    #[inline]
    pub fn attach(&mut self) -> &mut Attachments {
        self.attachments.get_or_insert_default()
    }

    #[inline]
    pub fn taker(&self) -> Taker {
        self.attachments.as_ref().map_or(Taker::Program, |attachments| attachments.taker)
    }

    #[inline]
    pub const fn as_active(&mut self) -> Option<&mut Active> {
        if let Stage::Active(active) = &mut self.stage { Some(active) } else { None }
    }
}

impl Blank for RequestState {
    fn blank() -> Self {
        Self {
            stage: Stage::Idle,
            result: None,
            envelope: None,
            attachments: None,
            data: Data::NONE,
        }
    }
}
