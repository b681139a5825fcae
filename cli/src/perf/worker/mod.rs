//! The tests of the protocol layer, and the connected worker on which they run.

pub mod remote;
mod source;
pub mod tag;

use anyhow::{Context, Result, bail, ensure};
use rclink::prelude::*;
use rclink::proto::{MemoryKind, Operation, Selector};
use rclink::{Access, Buffer, Region, RegionKey, Request, Returned, Tag};
use rclink_host::{AllocMethod, Allocator, Worker};

use super::control::Card;
use super::link::{Joined, Link, Side};
use super::pattern::Pattern;
use super::plan::{Plan, Test};
use super::roles::Peer;
use crate::wait::{Spin, accepted};

/// A measured message.
const DATA: Tag = Tag(1);
/// An empty message, which asks whether all before it has been dealt with, or says that it has.
const NOTICE: Tag = Tag(2);

/// Each operation in flight owns a buffer. These bound them, in bytes so that they stay in the
/// cache, and in number.
const BYTES_IN_FLIGHT: usize = 64 << 10;
const MAX_IN_FLIGHT: usize = 64;

pub struct End {
    worker: Worker,
    peer: rclink::Peer,
    /// What the peer can reach here. It is empty if the test needs nothing.
    region: Region,
    key: Option<RegionKey>,
    plan: Plan,
    /// The protocol that serves the plan, once that is settled.
    protocol: &'static str,
    /// The data to send and to expect, if the run is verified.
    pattern: Option<Pattern>,
    owes_notice: bool,
}

impl Link for End {
    fn open(joined: Joined, plan: &Plan, side: Side) -> Result<(Self, Card)> {
        let Joined::Worker(worker, peer) = joined else { bail!("the test needs a worker") };
        let mut end = Self {
            worker: *worker,
            peer,
            region: Region::new(Buffer::default()),
            key: None,
            plan: *plan,
            protocol: "",
            pattern: plan.verify.then(|| Pattern::new(plan.seed, plan.size)),
            owes_notice: false,
        };
        let shared = match (plan.test, side) {
            (Test::UcpPutBw, Side::Server) => Some((Access::WRITE, 1)),
            (Test::UcpGet, Side::Server) => Some((Access::READ, remote::slots(plan))),
            (Test::UcpFadd, Side::Server) => Some((Access::ATOMIC, 1)),
            _ => None,
        };
        let mut key = None;
        if let Some((access, slots)) = shared {
            // A device with only 64-bit atomics needs the whole word around a 32-bit one.
            let len = plan.size.saturating_mul(slots).max(size_of::<u64>());
            end.region = Region::new(end.allocate(len)?);
            key = Some(end.worker.expose(&mut end.region, access)?.to_bytes().to_vec());
        }
        Ok((end, Card { key }))
    }

    fn settle(&mut self, peer: &Card) -> Result<String> {
        let key = peer.key.as_deref().map(RegionKey::from_bytes).transpose();
        self.key = key.context("the peer's key")?;
        self.protocol = self.find_protocol()?;
        Ok(self.protocol.into())
    }
}

impl End {
    /// Asks the worker which protocol it will use, and fails if that is not the forced one.
    fn find_protocol(&mut self) -> Result<&'static str> {
        let Plan { test, size, heap, window, protocol: forced, .. } = self.plan;
        let mut selector = Selector::new(match test {
            Test::UcpFadd => return Ok("atomic"),
            Test::UcpPutBw => Operation::Put,
            Test::UcpGet => Operation::Get,
            Test::TagSyncLat => Operation::SynchronousSend,
            _ => Operation::Send,
        });
        selector.pipelined = matches!(test, Test::TagBw | Test::UcpPutBw) && window != Some(1);
        if !heap {
            let has_own_memory = self.worker.allocate(1).is_ok();
            selector.memory =
                if has_own_memory { MemoryKind::Device } else { MemoryKind::Registered };
        }
        let len = size as u64;
        let explanation = self.worker.explain(self.peer, selector)?;
        let served = explanation
            .ranges()
            .find(|range| (range.min..=range.max.unwrap_or(u64::MAX)).contains(&len))
            .with_context(|| format!("no protocol serves {test} at {size} bytes on this device"))?;
        if let Some(forced) = forced {
            ensure!(
                forced.to_string() == served.protocol,
                "{forced} cannot serve {test} at {size} bytes on this device; {} would",
                served.protocol
            );
        }
        Ok(served.protocol)
    }

    fn allocate(&mut self, len: usize) -> Result<Buffer> {
        let mut buffer = if self.plan.heap {
            Allocator::new(&[AllocMethod::Heap]).allocate(len.max(1))?
        } else {
            crate::settings::allocator().allocate_for(&mut self.worker, len.max(1))?
        };
        buffer.set_len(len)?;
        // Pages that were never written are all one page of zeros, which would flatter every copy.
        buffer.fill(0xa5);
        Ok(buffer)
    }

    /// Room for one message.
    fn buffer(&mut self) -> Result<Buffer> {
        self.allocate(self.plan.size)
    }

    /// How many operations of a stream to have in flight, if it takes `least` to keep it moving.
    fn window(&self, least: usize) -> usize {
        let fitting = (BYTES_IN_FLIGHT / self.plan.size.max(1)).clamp(least, MAX_IN_FLIGHT);
        self.plan.window.map_or(fitting, usize::from)
    }

    fn peer_key(&self) -> Result<RegionKey> {
        self.key.context("the peer sent no key to its memory")
    }

    /// Makes progress, and says whether there was any to make.
    #[inline]
    fn progress(&mut self) -> bool {
        self.worker.progress() > 0
    }

    /// Makes progress until `poll` gives something.
    #[inline]
    fn wait_for<T>(
        &mut self,
        peer: &mut impl Peer,
        mut poll: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut spin = Spin::default();
        loop {
            if let Some(value) = poll(self)? {
                return Ok(value);
            }
            peer.turn()?;
            self.progress();
            if spin.is_tired() {
                peer.attend()?;
                self.worker.status(self.peer)?;
                spin.rest()?;
            }
        }
    }

    /// Makes progress until `done` is true.
    #[inline]
    fn wait_until(
        &mut self,
        peer: &mut impl Peer,
        mut done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        self.wait_for(peer, |end| Ok(done(end)?.then_some(())))
    }

    /// Waits for a request to succeed, and returns its data.
    #[inline]
    fn finish<T: Returned>(&mut self, request: Request<T>, peer: &mut impl Peer) -> Result<T> {
        Ok(self.wait_for(peer, |end| Ok(end.worker.take(request)?))?.into_result()?)
    }

    /// Sends a notice, and waits for the server's.
    fn exchange_notices(&mut self, peer: &mut impl Peer) -> Result<()> {
        self.wait_until(peer, Self::try_notify)?;
        self.wait_until(peer, Self::take_notice)
    }

    /// Answers the client's notice, if there is one, after calling `on_notice`.
    fn answer_notice(&mut self, on_notice: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        if self.take_notice()? {
            on_notice(self)?;
            self.owes_notice = true;
        }
        self.owes_notice = self.owes_notice && !self.try_notify()?;
        Ok(())
    }

    fn try_notify(&mut self) -> Result<bool> {
        Ok(accepted(self.worker.try_send(self.peer, NOTICE, &[]))?.is_some())
    }

    fn take_notice(&mut self) -> Result<bool> {
        let Some(notice) = self.worker.claim(NOTICE) else { return Ok(false) };
        self.worker.discard(notice)?;
        Ok(true)
    }
}
