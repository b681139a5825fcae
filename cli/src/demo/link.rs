//! Two connected endpoints on one thread, and active messages between them.

use anyhow::Result;
use rclink::prelude::*;
use rclink::transport::{AmId, Context, Endpoint, Message};
use rclink_host::Iface;

use crate::wait::{Spin, accepted};

const PIECE: AmId = AmId::of::<0>();

/// An initiator, which sends, and its target.
pub struct Link {
    initiator: Iface,
    target: Iface,
    to_target: Endpoint,
    to_initiator: Endpoint,
    max_message: usize,
    /// What the target has received.
    inbox: Vec<u8>,
    messages_received: usize,
}

impl Link {
    pub fn new([mut initiator, mut target]: [Iface; 2]) -> Result<Self> {
        let (to_target, to_initiator) = rclink_host::connect_ifaces(&mut initiator, &mut target)?;
        Ok(Self {
            to_target,
            to_initiator,
            max_message: initiator.endpoint_capabilities(to_target)?.max_am_bcopy,
            inbox: Vec::new(),
            messages_received: 0,
            initiator,
            target,
        })
    }

    /// Sends `piece` as active messages of one segment each.
    pub fn send(&mut self, piece: &[u8], arrived: &mut Vec<u8>) -> Result<()> {
        let mut messages_sent = self.messages_received;
        for part in piece.chunks(self.max_message).chain(piece.is_empty().then_some(piece)) {
            let fill = |segment: &mut [u8]| segment.copy_from_slice(part);
            self.until(|link| {
                accepted(link.initiator.am_bcopy(link.to_target, PIECE, part.len(), fill))
            })?;
            messages_sent += 1;
        }
        self.until(|link| Ok((link.messages_received >= messages_sent).then_some(())))?;
        arrived.append(&mut self.inbox);
        Ok(())
    }

    /// Makes progress at both ends until `poll` gives something.
    fn until<T>(&mut self, mut poll: impl FnMut(&mut Self) -> Result<Option<T>>) -> Result<T> {
        let mut spin = Spin::default();
        loop {
            if let Some(value) = poll(self)? {
                return Ok(value);
            }
            self.initiator.progress(&mut ());
            self.target.progress(&mut |_: &mut Context<Iface>, message: Message| {
                self.inbox.extend_from_slice(message.payload);
                self.messages_received += 1;
            });
            if spin.is_tired() {
                self.initiator.status(self.to_target)?;
                self.target.status(self.to_initiator)?;
                spin.rest()?;
            }
        }
    }
}
