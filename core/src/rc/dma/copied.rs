//! Short and copied messages and puts: the caller's bytes are free when the call returns.

use crate::Error;
use crate::collections::Slot;
use crate::device::{DeviceOps, Inline, Opcode, RemoteAddress, Sge, WorkFlags};
use crate::memory::RemoteKey;
use crate::ops::{AmId, Direction, Endpoint};
use crate::rc::RcIface;
use crate::rc::send::{Needs, check_len};
use crate::rc::state::counters::{Count, EndpointCounts};

const ADMITS_RUNS: bool = !crate::IS_MICROCONTROLLER;

/// The two forms differ only in their limit and their counter: each goes inline if it fits, and
/// through a send buffer if not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Short,
    Bcopy,
}

impl Form {
    #[inline]
    pub(super) const fn bytes(self, counters: &mut EndpointCounts) -> &mut Count {
        match self {
            Self::Short => &mut counters.bytes_short,
            Self::Bcopy => &mut counters.bytes_bcopy,
        }
    }
}

/// Writes the header byte, and has `fill` write the rest.
#[inline(always)]
fn frame(header: u8, fill: impl FnOnce(&mut [u8])) -> impl FnOnce(&mut [u8]) {
    #[inline(always)]
    move |bytes| {
        if let Some((first, payload)) = bytes.split_first_mut() {
            *first = header;
            fill(payload);
        }
    }
}

/// Lets `fill` be passed as `dyn FnMut`, so that admission is compiled once for all call sites.
#[inline(always)]
fn erase(fill: impl FnOnce(&mut [u8])) -> impl FnMut(&mut [u8]) {
    let mut fill = Some(fill);
    move |bytes| fill.take().map_or((), |fill| fill(bytes))
}

impl<D: DeviceOps> RcIface<D> {
    /// Sends an active message. Within an admitted run it goes straight to the device, and any
    /// other message is admitted first.
    #[inline(always)]
    pub(in crate::rc) fn send_message(
        &mut self,
        to: Endpoint,
        id: AmId,
        form: Form,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Error> {
        let slot = to.0.slot();
        let connection = self.connections.get_mut(to.0).filter(|_| ADMITS_RUNS);
        let Some(connection) = connection.filter(|it| it.run_admits(len)) else {
            return self.admit_and_send(to, id, form, len, &mut erase(fill));
        };
        if let Err(fill) = self.device.try_send(slot.into(), id.get(), len, fill) {
            if self.credits.is_scarce(1) || connection.posted == connection.run.last {
                return self.admit_and_send(to, id, form, len, &mut erase(fill));
            }
            let wr_id = (connection.posted + 1).wr_id(connection.token_bits);
            let wr = Inline::new(wr_id, WorkFlags::SOLICITED, None, len + 1);
            if let Err(error) = self.device.post_inline(slot.into(), wr, frame(id.get(), fill)) {
                // Read again, so that no register has to keep it across the post.
                let slot = connection.token.slot();
                return Err(self.on_post_error(slot, error));
            }
            connection.posted = connection.posted + 1;
            connection.window.take_credit();
            self.credits.take_cq(1);
        }
        connection.counters.am += 1;
        *form.bytes(&mut connection.counters) += len as u64;
        Ok(())
    }

    /// Sends a head and a payload, if the device takes them as they are. Returns whether it has.
    #[inline(always)]
    pub(crate) fn try_send_slices(&mut self, to: Endpoint, id: AmId, parts: [&[u8]; 2]) -> bool {
        let len = parts[0].len() + parts[1].len();
        let connection = self.connections.get_mut(to.0).filter(|_| ADMITS_RUNS);
        let Some(connection) = connection.filter(|it| it.run_admits(len)) else { return false };
        let is_sent = self.device.try_send_slices(to.0.slot().into(), id.get(), parts);
        if is_sent {
            connection.counters.am += 1;
            connection.counters.bytes_bcopy += len as u64;
        }
        is_sent
    }

    /// Makes every check, sends the message, and admits a run of further ones if it can.
    #[cold]
    #[inline(never)]
    fn admit_and_send(
        &mut self,
        to: Endpoint,
        id: AmId,
        form: Form,
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Error> {
        self.connected(to)?;
        let slot = to.0.slot();
        let limit = match form {
            Form::Short => self.capabilities.max_am_short,
            Form::Bcopy => self.capabilities.max_am_bcopy,
        };
        check_len(len, self.am_limit(slot, limit))?;
        // A tracer reads the message once it is posted, which takes a send buffer.
        let send_buffer = len >= self.settings.max_inline || self.tracer.is_some();
        let flags =
            self.admit(slot, Needs { len: len + 1, window: true, send_buffer, ..Needs::ONE_WR })?;
        let header = self.am_header(slot, id);
        let sent = self.post_copy(slot, flags, None, len + 1, send_buffer, frame(header, fill))?;

        let connection = &mut self.connections[slot];
        connection.record_message(header);
        *form.bytes(&mut connection.counters) += len as u64;
        match sent {
            Some(buffer) if self.tracer.is_some() => {
                // SAFETY: the device only reads the buffer, and reusing it takes `&mut self`.
                let payload = unsafe { buffer.bytes().as_ref() }.get(1..).unwrap_or_default();
                self.trace(Direction::Sent, to, id, &[payload]);
            }
            _ if ADMITS_RUNS && self.arbiter.queued(slot) == 0 => {
                connection.begin_run(&self.settings);
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    pub(in crate::rc) fn send_put(
        &mut self,
        to: Endpoint,
        key: &RemoteKey,
        form: Form,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Error> {
        let slot = self.connected(to)?;
        let limit = match form {
            Form::Short => self.capabilities.max_put_short,
            Form::Bcopy => self.capabilities.max_put_bcopy,
        };
        self.check_put(key, len, limit)?;
        if len == 0 {
            return Ok(());
        }
        let send_buffer = len > self.settings.max_inline;
        let flags = self.admit(slot, Needs { len, send_buffer, ..Needs::ONE_WR })?;
        self.post_copy(slot, flags, Some(self.put_target(slot, key)), len, send_buffer, fill)?;
        self.sent_put(slot);
        *form.bytes(&mut self.connections[slot].counters) += len as u64;
        Ok(())
    }

    /// Posts an admitted send or write, and returns the send buffer if it used one.
    fn post_copy(
        &mut self,
        slot: Slot,
        flags: WorkFlags,
        target: Option<RemoteAddress>,
        len: usize,
        send_buffer: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Option<Sge>, Error> {
        if !send_buffer {
            let connection = &self.connections[slot];
            let wr_id = (connection.posted + 1).wr_id(connection.token_bits);
            let wr = Inline::new(wr_id, flags, target, len);
            let posted = self.device.post_inline(slot.into(), wr, fill);
            posted.map_err(|error| self.on_post_error(slot, error))?;
            self.posted_data(slot, 1, flags);
            return Ok(None);
        }
        // The buffer is claimed only once it is posted, so an unwinding `fill` leaks nothing.
        let buffer = self.vacant_send_buffer(slot)?;
        let sge = self.pinned.send_buffer(buffer, len);
        // SAFETY: nothing uses a vacant buffer.
        fill(unsafe { self.pinned.bytes(sge) });
        let opcode = target.map_or(Opcode::Send, Opcode::Write);
        // SAFETY: the buffer is claimed below, until the WR ends.
        let seq = unsafe { self.post(slot, flags, [(opcode, &[sge])]) }?;
        self.send_buffers.insert(seq);
        let connection = &mut self.connections[slot];
        connection.send_buffers.push_back(&mut self.send_buffers, buffer);
        connection.send_buffers_held += 1;
        Ok(Some(sge))
    }
}
