//! Sending the plan's messages in the plan's layout.

use std::collections::VecDeque;

use anyhow::Result;
use rclink::prelude::*;
use rclink::transport::{Completion, RemoteKey};
use rclink::{Buffer, Refused};
use rclink_host::Iface;

use super::{DATA, End};
use crate::perf::pattern;
use crate::perf::plan::Layout;
use crate::wait::accepted;

/// A zero-copy operation owns its buffer, so each one in flight needs another. These bound them,
/// in bytes so that they stay in the cache, and in number.
const BYTES_IN_FLIGHT: usize = 1 << 20;
const MAX_IN_FLIGHT: usize = 64;

/// The last byte of a put, which differs from the one before it and, at first, from zero.
#[inline]
pub fn marker(number: u64) -> u8 {
    (number as u8).wrapping_add(1)
}

/// The memory that messages are sent from. Each method returns whether its message was accepted.
pub struct Source {
    /// For the layouts that copy.
    message: Buffer,
    /// For zcopy.
    spare: Vec<Buffer>,
    in_flight: VecDeque<Completion>,
}

impl Source {
    pub fn new(end: &mut End) -> Result<Self> {
        let mut source = Self {
            message: Buffer::default(),
            spare: Vec::new(),
            in_flight: VecDeque::with_capacity(MAX_IN_FLIGHT),
        };
        if end.layout == Layout::Zcopy {
            let count = (BYTES_IN_FLIGHT / end.plan.size.max(1)).clamp(2, MAX_IN_FLIGHT);
            source.spare = (0..count).map(|_| allocate(end)).collect::<Result<_>>()?;
        } else {
            source.message = allocate(end)?;
        }
        Ok(source)
    }

    #[inline]
    pub fn try_send(&mut self, end: &mut End, number: u64) -> Result<bool> {
        let (iface, to, pattern) = (&mut end.iface, end.endpoint, &end.pattern);
        let prepare = |message: &mut [u8]| pattern::write(pattern.as_ref(), number, message);
        let result = match end.layout {
            Layout::Short => {
                prepare(&mut self.message);
                match self.message.split_first_chunk() {
                    // With the length in sight, there is no call to copy nothing.
                    Some((&header, [])) => {
                        iface.am_short(to, DATA, u64::from_le_bytes(header), &[])
                    }
                    Some((&header, rest)) => {
                        iface.am_short(to, DATA, u64::from_le_bytes(header), rest)
                    }
                    None => iface.am_short_iov(to, DATA, &[&self.message]),
                }
            }
            Layout::Bcopy => {
                prepare(&mut self.message);
                let fill = |segment: &mut [u8]| segment.copy_from_slice(&self.message);
                iface.am_bcopy(to, DATA, self.message.len(), fill)
            }
            Layout::Zcopy => {
                return self.try_lend(iface, prepare, |iface, buffer| {
                    iface.am_zcopy(to, DATA, &[], buffer)
                });
            }
        };
        Ok(accepted(result)?.is_some())
    }

    #[inline]
    pub fn try_put(&mut self, end: &mut End, key: RemoteKey, number: u64) -> Result<bool> {
        let (iface, to, pattern) = (&mut end.iface, end.endpoint, &end.pattern);
        let prepare = |message: &mut [u8]| {
            if let Some(pattern) = pattern {
                pattern.fill(number, message);
            } else if let Some(last) = message.last_mut() {
                *last = marker(number);
            }
        };
        let result = match end.layout {
            Layout::Short => {
                prepare(&mut self.message);
                iface.put_short(to, key, &self.message)
            }
            Layout::Bcopy => {
                prepare(&mut self.message);
                let fill = |segment: &mut [u8]| segment.copy_from_slice(&self.message);
                iface.put_bcopy(to, key, self.message.len(), fill)
            }
            Layout::Zcopy => {
                return self
                    .try_lend(iface, prepare, |iface, buffer| iface.put_zcopy(to, key, buffer));
            }
        };
        Ok(accepted(result)?.is_some())
    }

    #[inline(never)]
    fn try_lend(
        &mut self,
        iface: &mut Iface,
        prepare: impl FnOnce(&mut [u8]),
        post: impl FnOnce(&mut Iface, Buffer) -> Result<Completion, Refused<Buffer>>,
    ) -> Result<bool> {
        while let Some(&oldest) = self.in_flight.front()
            && let Some(outcome) = iface.take(oldest)?
        {
            outcome.status()?;
            self.spare.extend(outcome.into_buffer());
            self.in_flight.pop_front();
        }
        let Some(mut buffer) = self.spare.pop() else { return Ok(false) };
        prepare(&mut buffer);
        let completion = accepted(post(iface, buffer).map_err(|refused| {
            self.spare.push(refused.returned);
            refused.error
        }))?;
        self.in_flight.extend(completion);
        Ok(completion.is_some())
    }
}

/// A registered buffer for one message.
pub fn allocate(end: &mut End) -> Result<Buffer> {
    let mut buffer =
        crate::settings::allocator().allocate_for(&mut end.iface, end.plan.size.max(1))?;
    buffer.set_len(end.plan.size)?;
    // Pages that were never written are all one page of zeros, which would flatter every copy.
    buffer.fill(0xa5);
    Ok(buffer)
}
