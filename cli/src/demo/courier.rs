//! Two connected workers on one thread, and a tagged message between them.

use std::{mem, thread};

use anyhow::Result;
use rclink::{Buffer, Peer, Tag};
use rclink_host::{Iface, Worker};

use crate::settings;
use crate::wait::PATIENCE;

const PIECE: Tag = Tag(1);

pub struct Courier {
    sender: Worker,
    receiver: Worker,
    to_receiver: Peer,
    room: Buffer,
}

impl Courier {
    pub fn new([sender, receiver]: [Iface; 2], max_piece: usize) -> Result<Self> {
        let mut sender = settings::allocator().worker_on([sender], &settings::config())?;
        let mut receiver = settings::allocator().worker_on([receiver], &settings::config())?;
        let (to_receiver, _) = rclink_host::connect_workers(&mut sender, &mut receiver)?;
        let room = settings::allocator().allocate_for(&mut receiver, max_piece)?;
        Ok(Self { sender, receiver, to_receiver, room })
    }

    /// Sends `piece` as one message, by whichever protocol suits its size.
    pub fn send(&mut self, piece: &[u8], arrived: &mut Vec<u8>) -> Result<()> {
        let Self { sender, receiver, to_receiver, room } = self;
        let receive = receiver.start_receive(PIECE, mem::take(room)).map_err(|no| no.error)?;
        sender.send(*to_receiver, PIECE, piece, (PATIENCE, || drive(receiver)))?;
        let finished = receiver.wait(receive, (PATIENCE, || drive(sender)))?;
        let len = finished.envelope.map_or(0, |envelope| envelope.len);
        *room = finished.into_result()?;
        arrived.extend_from_slice(&room[..len]);
        Ok(())
    }
}

/// Gives the other worker its turn and, if that is idle too, the driver.
fn drive(other: &mut Worker) {
    if other.progress() == 0 {
        thread::yield_now();
    }
}
