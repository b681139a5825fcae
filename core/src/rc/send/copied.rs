//! Short and copied messages and puts: the caller's bytes are free when the call returns.

use super::{Needs, check_len};
use crate::Error;
use crate::collections::Slot;
use crate::device::{DeviceOps, Inline, PostError, QpSlot, RemoteAddress, WorkFlags};
use crate::memory::RemoteKey;
use crate::ops::{AmId, Direction, Endpoint};
use crate::rc::RcIface;
use crate::rc::dma::SentBuffer;
use crate::rc::state::counters::EndpointCounters;

/// A microcontroller needs their flash more than it needs the instructions that they save.
const HAS_FAST_PATHS: bool = !cfg!(all(target_os = "none", target_pointer_width = "32"));

/// The two forms differ only in their limit and their counter: each goes inline if it fits, and
/// through a send buffer if not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Short,
    Bcopy,
}

impl Form {
    #[inline(always)]
    pub(super) const fn bytes(self, counters: &mut EndpointCounters) -> &mut u64 {
        match self {
            Self::Short => &mut counters.bytes_short,
            Self::Bcopy => &mut counters.bytes_bcopy,
        }
    }
}

/// What is being sent.
#[derive(Clone, Copy, Debug)]
pub struct Copied {
    pub form: Form,
    pub len: usize,
}

/// Writes the header byte, and has `fill` write the rest.
#[inline(always)]
fn frame(header: u8, fill: impl FnOnce(&mut [u8])) -> impl FnOnce(&mut [u8]) {
    move |bytes| {
        if let Some((first, payload)) = bytes.split_first_mut() {
            *first = header;
            fill(payload);
        }
    }
}

impl<D: DeviceOps> RcIface<D> {
    /// Sends an active message. Most take the path here, on which nothing is left to decide.
    #[inline(always)]
    pub(in crate::rc) fn send_message(
        &mut self,
        to: Endpoint,
        id: AmId,
        Copied { form, len }: Copied,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Error> {
        let Some(connection) = self.connections.get_mut_by_index(to.0).filter(|connection| {
            HAS_FAST_PATHS
                && connection.posted != connection.fast_until
                && len < connection.fast_len as usize
                && connection.fence.beat == self.fence_beat
                && self.credits.is_plentiful()
        }) else {
            // Erasing the closure's type keeps each call site small.
            let mut fill = Some(fill);
            let fill = &mut |bytes: &mut [u8]| fill.take().map_or((), |fill| fill(bytes));
            return self.send_marked_message(to, id, Copied { form, len }, fill);
        };
        // Counting first leaves almost nothing to keep in registers across the device's call. If
        // `fill` unwinds, the work is counted but never sent, and the next completion retires it.
        connection.posted = connection.posted + 1;
        let work = connection.work_id(connection.posted);
        let work = Inline::new(work, WorkFlags::SOLICITED, None, len + 1);
        connection.counters.am += 1;
        *form.bytes(&mut connection.counters) += len as u64;
        self.credits.take_cq(1);
        match self.device.post_inline(QpSlot::new(to.0.index()), work, frame(id.get(), fill)) {
            Ok(()) => Ok(()),
            Err(error) => self.uncount_message(to.0.index(), Copied { form, len }, error),
        }
    }

    #[cold]
    #[inline(never)]
    fn uncount_message(
        &mut self,
        index: u16,
        copied: Copied,
        error: PostError,
    ) -> Result<(), Error> {
        let slot = Slot::new(index.into());
        let connection = &mut self.connections[slot];
        connection.posted = connection.posted.previous();
        connection.close_fast_path();
        connection.counters.am -= 1;
        *copied.form.bytes(&mut connection.counters) -= copied.len as u64;
        self.credits.return_cq(1);
        Err(self.on_post_error(slot, error))
    }

    /// Sends the message that ends a run on the fast path. It may need a signal or flow-control
    /// bits, but if it needs anything more it takes the general path.
    #[cold]
    #[inline(never)]
    fn send_marked_message(
        &mut self,
        to: Endpoint,
        id: AmId,
        Copied { form, len }: Copied,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Error> {
        let settings = &self.settings;
        let Some(connection) = self.connections.get_mut(to.0).filter(|connection| {
            HAS_FAST_PATHS
                && len < connection.fast_len as usize
                && connection.status.is_ok()
                && connection.fence.beat == self.fence_beat
                && !connection.fence.holds_next
                && connection.outstanding() < settings.send_queue_len
                && !connection.window().is_closed()
                && self.credits.is_plentiful()
                && self.tracer.is_none()
                && self.arbiter.queued(to.0.slot()) == 0
        }) else {
            return self.send_any_message(to, id, Copied { form, len }, fill);
        };
        let mut flags = WorkFlags::SOLICITED;
        flags.set(WorkFlags::SIGNALED, connection.needs_signal(1, settings));
        let header = id.get() | connection.window().next_bits(settings.window);
        let work = Inline::new(connection.work_id(connection.posted + 1), flags, None, len + 1);
        if let Err(error) =
            self.device.post_inline(QpSlot::new(to.0.index()), work, frame(header, fill))
        {
            return Err(self.on_post_error(to.0.slot(), error));
        }

        self.credits.take_cq(1);
        connection.record_data();
        self.sends_due |= connection.record_works(1, flags, settings);
        connection.record_message(header);
        *form.bytes(&mut connection.counters) += len as u64;
        connection.open_fast_path(settings);
        Ok(())
    }

    #[inline(never)]
    fn send_any_message(
        &mut self,
        to: Endpoint,
        id: AmId,
        Copied { form, len }: Copied,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Error> {
        let slot = self.connected(to)?;
        let limit = match form {
            Form::Short => self.capabilities.max_am_short,
            Form::Bcopy => self.capabilities.max_am_bcopy,
        };
        check_len(len, self.am_limit(slot, limit))?;
        // A tracer reads the message once it is posted, which takes a send buffer.
        let send_buffer = len >= self.settings.max_inline || self.tracer.is_some();
        let flags = self.admit(slot, Needs { window: true, send_buffer, ..Needs::ONE_WORK })?;
        let header = self.am_header(slot, id);
        let sent = self.post_copy(slot, flags, None, len + 1, send_buffer, frame(header, fill))?;

        let connection = &mut self.connections[slot];
        connection.record_message(header);
        *form.bytes(&mut connection.counters) += len as u64;
        match sent {
            Some(buffer) if self.tracer.is_some() => {
                let payload = self.sent_bytes(buffer, len + 1).get(1..).unwrap_or_default();
                self.trace(Direction::Sent, to, id, &[payload]);
            }
            _ if HAS_FAST_PATHS && self.arbiter.queued(slot) == 0 => {
                connection.open_fast_path(&self.settings);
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
        Copied { form, len }: Copied,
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
        let flags = self.admit(slot, Needs { send_buffer, ..Needs::ONE_WORK })?;
        self.post_copy(slot, flags, Some(self.put_target(slot, key)), len, send_buffer, fill)?;
        self.sent_put(slot);
        *form.bytes(&mut self.connections[slot].counters) += len as u64;
        Ok(())
    }

    /// Posts an admitted send or write, and returns the send buffer if it used one.
    #[inline]
    fn post_copy(
        &mut self,
        slot: Slot,
        flags: WorkFlags,
        target: Option<RemoteAddress>,
        len: usize,
        send_buffer: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Option<SentBuffer>, Error> {
        if !send_buffer {
            let connection = &self.connections[slot];
            let work = Inline::new(connection.work_id(connection.posted + 1), flags, target, len);
            let posted = self.device.post_inline(slot.into(), work, fill);
            posted.map_err(|error| self.on_post_error(slot, error))?;
            self.posted_data(slot, 1, flags);
            return Ok(None);
        }
        self.post_send_buffer(slot, flags, target, len, fill).map(Some)
    }
}
