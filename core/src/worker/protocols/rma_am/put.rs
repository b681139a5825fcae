//! A put in messages, and the FLUSH that shows that the earlier ones are in place.

use super::{FLUSH, FLUSH_REPLY, PUT, Target, has_rma_am};
use crate::Error;
use crate::ops::{Context, IfaceOps};
use crate::worker::label::Peer;
use crate::worker::protocols::Op;
use crate::worker::protocols::fragments::Gathering;
use crate::worker::send_queue::{Sender, Step};
use crate::worker::state::State;
use crate::worker::storage::{PeerId, RequestId};
use crate::worker::wire::VIOLATION;

/// A long fragment is stored in pieces that are cut anywhere, so a put's last bytes go in a short one.
const TAIL_BYTES: usize = 16;

/// A put whose first `sent` bytes have gone. It ends when the last has.
#[derive(Clone, Copy, Debug)]
pub struct Put {
    target: Target,
    sent: usize,
}

impl Put {
    pub(super) const fn new(target: Target) -> Self {
        Self { target, sent: 0 }
    }

    pub const fn is_under_way(&self) -> bool {
        self.sent > 0
    }
}

/// The PUTs between a peer and this side, in both directions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Puts {
    /// This side has sent one since its last FLUSH.
    has_sent: bool,
    flush: Flush,
    /// This side has refused one since its last FLUSH_REPLY.
    has_refused: bool,
    is_reply_due: bool,
}

/// This side's FLUSH. There is only one at a time, so the target needs no record for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Flush {
    #[default]
    None,
    Due,
    Sent,
}

impl Puts {
    /// Whether the peer has said that it has handled every PUT that this side has sent.
    #[inline]
    pub const fn are_confirmed(&self) -> bool {
        !self.has_sent && !self.is_flushing()
    }

    /// Whether this side is waiting for the peer to say so.
    #[inline]
    pub const fn is_flushing(&self) -> bool {
        !matches!(self.flush, Flush::None)
    }

    /// Whether a FLUSH or a FLUSH_REPLY waits to be sent.
    #[inline]
    pub const fn is_message_due(&self) -> bool {
        self.is_reply_due || matches!(self.flush, Flush::Due)
    }
}

impl<I: IfaceOps> Sender<'_, I> {
    pub(in crate::worker::protocols) fn step_put_am(
        &mut self,
        id: RequestId,
        Put { target, sent }: Put,
    ) -> Result<Step, Error> {
        let len = self.state.requests[id].data.len();
        if len == 0 {
            self.state.end(id, Ok(()));
            return Ok(Step::Advanced);
        }
        // This comes first, because a datatype may unwind when some fragments have gone.
        self.peer().remote.puts.has_sent = true;
        // The last two fragments are of one length, so the last word is never cut in two.
        let at = |sent| (target.at(sent), Op::PutAm(Put { target, sent }));
        let (gathering, end) = match self.copying(id) {
            Gathering::Long if len - sent > self.connection().segment + TAIL_BYTES => {
                (Gathering::Long, len - TAIL_BYTES)
            }
            _ => (Gathering::Copied, len),
        };
        if self.send_fragments(id, (PUT, gathering), sent..end, at)? == len {
            self.end_send(id);
        }
        Ok(Step::Advanced)
    }

    /// Whether every earlier PUT is in place. If not, the peer is served again once that is so.
    #[inline]
    pub(in crate::worker::protocols) fn confirm_puts(&mut self) -> bool {
        !has_rma_am::<I>() || self.state.confirm_puts(self.peer.0.id)
    }

    /// Sends a FLUSH_REPLY or a FLUSH if one is due, and returns whether it did.
    pub(in crate::worker::protocols) fn send_put_flush(&mut self) -> Result<bool, Error> {
        let Puts { flush, has_refused, is_reply_due, .. } = self.peer().remote.puts;
        if is_reply_due {
            self.send_header(FLUSH_REPLY, &u8::from(has_refused))?;
            let puts = &mut self.peer().remote.puts;
            puts.is_reply_due = false;
            puts.has_refused = false;
        } else if flush == Flush::Due {
            self.send_header(FLUSH, &())?;
            let puts = &mut self.peer().remote.puts;
            puts.flush = Flush::Sent;
            puts.has_sent = false;
        }
        Ok(is_reply_due || flush == Flush::Due)
    }
}

impl State {
    /// Whether every PUT to `peer` is in place. If not, it sees to it that a FLUSH is on its way.
    pub fn confirm_puts(&mut self, peer: PeerId) -> bool {
        let puts = &mut self.peers[peer].remote.puts;
        let are_confirmed = puts.are_confirmed();
        if !are_confirmed && !puts.is_flushing() {
            puts.flush = Flush::Due;
            self.schedule(peer);
        }
        are_confirmed
    }

    pub(in crate::worker::protocols) fn on_put(
        &mut self,
        iface: &Context<'_, impl IfaceOps>,
        source: Peer,
        (target, bytes): (Target, &[u8]),
    ) -> Result<(), Error> {
        if iface.write_exposed(target.place(), bytes).is_err() {
            self.peers[source.0.id].remote.puts.has_refused = true;
        }
        Ok(())
    }

    /// A piece of a long PUT, after which `left` more bytes come.
    pub(in crate::worker::protocols) fn on_long_put(
        &mut self,
        iface: &mut Context<'_, impl IfaceOps>,
        source: Peer,
        (target, bytes): (Target, &[u8]),
        left: usize,
    ) {
        let stored = iface.write_exposed(target.place(), bytes);
        let stored =
            stored.and_then(|()| iface.read_into_exposed(target.at(bytes.len()).place(), left));
        self.peers[source.0.id].remote.puts.has_refused |= stored.is_err();
    }

    pub(in crate::worker::protocols) fn on_flush(
        &mut self,
        source: Peer,
        (): (),
    ) -> Result<(), Error> {
        if core::mem::replace(&mut self.peers[source.0.id].remote.puts.is_reply_due, true) {
            return Err(VIOLATION);
        }
        self.schedule(source.0.id);
        Ok(())
    }

    pub(in crate::worker::protocols) fn on_flush_reply(
        &mut self,
        source: Peer,
        has_refused: u8,
    ) -> Result<(), Error> {
        let remote = &mut self.peers[source.0.id].remote;
        if remote.puts.flush != Flush::Sent {
            return Err(VIOLATION);
        }
        remote.puts.flush = Flush::None;
        remote.was_one_refused |= has_refused != 0;
        self.schedule(source.0.id);
        Ok(())
    }
}
