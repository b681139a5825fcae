//! What `progress` calls.

use super::{AmId, Completion, Context, Endpoint, IfaceOps};
use crate::Error;

/// The program's side of [`IfaceOps::progress`].
///
/// Each method gets a [`Context`], through which it can do everything but make progress. A
/// closure is a handler of messages alone, and `()` is a handler of nothing.
///
/// If a method unwinds, the iface stays usable. Its event counts as handled, except that a pending
/// request stays queued.
pub trait Handler<I: IfaceOps> {
    /// An active message has arrived. By default it is [discarded](Context::discard).
    #[doc(alias = "uct_am_callback_t")]
    fn on_message(&mut self, context: &mut Context<'_, I>, message: Message<'_>) {
        context.discard(&message);
    }

    /// More messages from `source` may be waiting behind the one that has just been handled. Those
    /// that this does not take come to [`on_message`](Self::on_message), as they all do by default.
    #[inline]
    fn on_burst(&mut self, _source: Endpoint, _burst: impl Burst) {}

    /// An operation that was not abandoned has ended. Its outcome can be taken now or later.
    fn on_completion(&mut self, _context: &mut Context<'_, I>, _completion: Completion) {}

    /// It is the turn of a pending request, which should now retry its operation.
    #[doc(alias = "uct_pending_callback_t")]
    fn on_pending(
        &mut self,
        _context: &mut Context<'_, I>,
        _endpoint: Endpoint,
        _user_data: u64,
    ) -> Resume {
        Resume::Blocked
    }

    /// An endpoint has failed. This is called once for it, and not after this side has cancelled
    /// or destroyed it. Its pending requests stay queued, to be purged.
    #[doc(alias = "uct_error_handler_t")]
    fn on_error(&mut self, _context: &mut Context<'_, I>, _endpoint: Endpoint, _error: Error) {}

    /// An endpoint that has failed or been cancelled has delivered the last of its messages. Those
    /// that had arrived when it ended come between [`on_error`](Self::on_error) and this.
    fn on_drained(&mut self, _context: &mut Context<'_, I>, _endpoint: Endpoint) {}

    /// The window with this user data has been invalidated, or its endpoint has ended.
    #[doc(hidden)]
    fn on_window_closed(&mut self, _user_data: u64) {}

    /// The iface is being [closed](IfaceOps::close), so a pending request will never run.
    fn on_purged(&mut self, _endpoint: Endpoint, _user_data: u64) {}
}

/// Messages that have arrived in a row on one endpoint.
pub trait Burst {
    /// Shows `take` the id and the payload of each in turn, and takes them until it gives `false`.
    /// Returns how many it has taken, and the bytes of their payloads.
    fn take_while(&mut self, take: impl FnMut(AmId, &[u8]) -> bool) -> (usize, usize);
}

impl<I: IfaceOps> Handler<I> for () {}

impl<I: IfaceOps, F: FnMut(&mut Context<'_, I>, Message<'_>)> Handler<I> for F {
    #[inline]
    fn on_message(&mut self, context: &mut Context<'_, I>, message: Message<'_>) {
        self(context, message);
    }
}

/// A received active message, read where the device left it.
///
/// ```compile_fail,E0521
/// # use rclink::transport::{Context, IfaceOps, Message};
/// fn hoard<I: IfaceOps>(iface: &mut I) {
///     let mut payloads: Vec<&[u8]> = Vec::new();
///     // The device gets the bytes back when the handler returns.
///     iface.progress(&mut |_: &mut Context<I>, message: Message| payloads.push(message.payload));
/// }
/// ```
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Message<'a> {
    /// The local endpoint that it came to. That may since have failed or been destroyed.
    pub source: Endpoint,
    /// Its id.
    pub id: AmId,
    /// The sender's header and payload, as one run of bytes.
    pub payload: &'a [u8],
}

/// What became of a pending request's turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Resume {
    /// It is finished, and leaves the queue.
    Done,
    /// It sent something and has more. It stays first, and other endpoints take a turn.
    More,
    /// It was told to try again. It stays first, until what it lacked has come back.
    Blocked,
}

/// Sees every active message that an iface sends or receives.
#[doc(alias = "uct_am_tracer_t")]
pub trait Tracer: Sync {
    /// Called once a message has been accepted for sending, or before its handler.
    fn trace(&self, message: &Trace<'_>);
}

impl<F: Fn(&Trace<'_>) + Sync> Tracer for F {
    fn trace(&self, message: &Trace<'_>) {
        self(message);
    }
}

/// An active message, as a [`Tracer`] sees it.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Trace<'a> {
    /// Which way it is going.
    pub direction: Direction,
    /// The local endpoint.
    pub endpoint: Endpoint,
    /// Its id.
    pub id: AmId,
    /// Its bytes, in pieces.
    pub parts: &'a [&'a [u8]],
}

/// Which way a message is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Direction {
    /// To the peer.
    Sent,
    /// From the peer.
    Received,
}
