//! Sending or putting the plan's messages, from as few buffers as will do.

use std::collections::VecDeque;

use anyhow::Result;
use rclink::{Buffer, Error, Invalid, Label, Refused, RegionKey, Request};

use super::{DATA, End};
use crate::perf::pattern;
use crate::perf::plan::Test;
use crate::perf::roles::Peer;
use crate::wait::accepted;

/// The memory that messages are sent from. Each method returns whether its message was accepted.
pub struct Source {
    /// The one buffer of messages that are copied as they are sent, and so need no request.
    copied: Option<Buffer>,
    /// A stack, so that a buffer that comes back at once is the only one in the cache.
    spare: Vec<Buffer>,
    in_flight: VecDeque<Request<Buffer>>,
    label: Label,
}

impl Source {
    pub fn new(end: &mut End, window: usize) -> Result<Self> {
        let mut spare = (0..window).map(|_| end.buffer()).collect::<Result<Vec<_>>>()?;
        let is_synchronous = end.plan.test == Test::TagSyncLat;
        let copies = matches!(end.protocol, "eager_short" | "eager_bcopy") && !is_synchronous;
        Ok(Self {
            copied: spare.pop_if(|_| copies),
            spare,
            in_flight: VecDeque::with_capacity(window),
            label: if is_synchronous { Label::synchronous(DATA) } else { DATA.into() },
        })
    }

    #[inline]
    pub fn try_send(&mut self, end: &mut End, number: u64) -> Result<bool> {
        if let Some(message) = &mut self.copied {
            pattern::write(end.pattern.as_ref(), number, message);
            match end.worker.try_send(end.peer, DATA, message) {
                Ok(()) => return Ok(true),
                Err(Error::TryAgain(_)) => return Ok(false),
                // Messages in fragments need requests after all.
                Err(Error::Invalid(Invalid::TooLong { .. })) => {
                    self.spare.extend(self.copied.take())
                }
                Err(error) => return Err(error.into()),
            }
        }
        let label = self.label;
        self.try_lend(end, number, |end, buffer| end.worker.start_send(end.peer, label, buffer))
    }

    #[inline]
    pub fn try_put(&mut self, end: &mut End, key: &RegionKey, number: u64) -> Result<bool> {
        self.try_lend(end, number, |end, buffer| end.worker.start_put(end.peer, key, 0, buffer))
    }

    /// Waits for every buffer to come back.
    pub fn drain(&mut self, end: &mut End, peer: &mut impl Peer) -> Result<()> {
        end.wait_until(peer, |end| self.reclaim(end).map(|()| self.in_flight.is_empty()))
    }

    #[inline(never)]
    fn try_lend(
        &mut self,
        end: &mut End,
        number: u64,
        start: impl FnOnce(&mut End, Buffer) -> Result<Request<Buffer>, Refused<Buffer>>,
    ) -> Result<bool> {
        self.reclaim(end)?;
        let Some(mut buffer) = self.spare.pop() else { return Ok(false) };
        if end.pattern.is_some() || end.plan.test != Test::UcpPutBw {
            pattern::write(end.pattern.as_ref(), number, &mut buffer);
        }
        let request = accepted(start(end, buffer).map_err(|refused| {
            self.spare.push(refused.returned);
            refused.error
        }))?;
        Ok(request.map(|request| self.in_flight.push_back(request)).is_some())
    }

    #[inline]
    fn reclaim(&mut self, end: &mut End) -> Result<()> {
        while let Some(&oldest) = self.in_flight.front()
            && let Some(finished) = end.worker.take(oldest)?
        {
            self.in_flight.pop_front();
            self.spare.push(finished.into_result()?);
        }
        Ok(())
    }
}
