//! Long messages, on a device that runs over sockets.

use core::ptr::NonNull;

use crate::collections::Slot;
use crate::device::{DeviceOps, Inline, MAX_LONG_HEAD, MAX_LONG_PAYLOAD, Output, Piece};
use crate::memory::concatenate;
use crate::ops::{AmId, Endpoint};
use crate::rc::RcIface;
use crate::rc::send::{Needs, check_len};
use crate::{Error, Resource};

impl<D: DeviceOps> RcIface<D> {
    /// Whether its device runs over sockets. For a type of device that never does, this is constant.
    #[inline]
    pub(crate) fn has_sockets(&mut self) -> bool {
        self.device.sockets().is_some()
    }

    /// Whether [`send_long`](Self::send_long) can be used. Each piece repeats the head, so that must
    /// have no flow-control bits, and a tracer must see whole messages.
    #[inline]
    pub(crate) fn sends_long(&mut self) -> bool {
        self.has_sockets() && self.settings.completes_on_post && self.tracer.is_none()
    }

    /// Lets peers send long messages with this id, whose handler asks for the [`piece`](Self::piece).
    #[inline]
    pub(crate) fn accept_long(&mut self, id: AmId) {
        if let Some(sockets) = self.device.sockets() {
            sockets.accept_long(id.get());
        }
    }

    /// Sends a long message whose head is `header`, in parts. The bytes are free when it returns.
    ///
    /// # Safety
    /// As for [`SocketOps::post_long`](crate::device::SocketOps::post_long).
    pub(crate) unsafe fn send_long(
        &mut self,
        to: Endpoint,
        id: AmId,
        header: [&[u8]; 2],
        payload: NonNull<[u8]>,
    ) -> Result<(), Error> {
        let slot = self.connected(to)?;
        let head_len = 1 + header[0].len() + header[1].len();
        check_len(head_len, MAX_LONG_HEAD)?;
        check_len(payload.len(), MAX_LONG_PAYLOAD)?;
        let head = &mut [0; MAX_LONG_HEAD][..head_len];
        concatenate(head, &[&[id.get()], header[0], header[1]]);
        // Outside a run, every so many are signalled, which costs the peer a system call to answer.
        let is_in_run = self.connections[slot].run_admits(0);
        let sockets = self.device.sockets().ok_or(Error::Unsupported)?;
        // SAFETY: the caller's promise.
        if !(is_in_run && unsafe { sockets.try_send_long(slot.into(), head, payload) }) {
            // SAFETY: the caller's promise.
            unsafe { self.post_long(slot, head, payload) }?;
        }
        let counters = &mut self.connections[slot].counters;
        counters.am += 1;
        counters.bytes_zcopy += (head_len - 1 + payload.len()) as u64;
        Ok(())
    }

    /// # Safety
    /// As for [`send_long`](Self::send_long).
    unsafe fn post_long(
        &mut self,
        slot: Slot,
        head: &[u8],
        payload: NonNull<[u8]>,
    ) -> Result<(), Error> {
        let flags = self.admit(slot, Needs::ONE_WR)?;
        let connection = &self.connections[slot];
        let wr_id = (connection.posted + 1).wr_id(connection.token_bits);
        let sockets = self.device.sockets().ok_or(Error::Unsupported)?;
        let wr = Inline::new(wr_id, flags, None, head.len());
        // SAFETY: the caller's promise.
        let posted = unsafe { sockets.post_long(slot.into(), wr, head, payload) };
        posted.map_err(|error| self.on_post_error(slot, error))?;
        self.posted_data(slot, 1, flags);
        Ok(())
    }

    /// Which piece of a long message the handler has, if it is one.
    pub(crate) fn piece(&mut self) -> Option<Piece> {
        self.device.sockets()?.piece()
    }

    /// # Safety
    /// As for [`SocketOps::read_payload`](crate::device::SocketOps::read_payload).
    pub(crate) unsafe fn read_payload(&mut self, into: NonNull<[u8]>) -> usize {
        // SAFETY: the caller's promise.
        let len = self.device.sockets().map_or(0, |sockets| unsafe { sockets.read_payload(into) });
        self.counters.rx_am_bytes += len as u64;
        len
    }

    /// How far an endpoint is with writing to its socket, if it has one.
    #[inline]
    pub(crate) fn output(&mut self, endpoint: Endpoint) -> Option<Output> {
        Some(self.device.sockets()?.output(endpoint.0.slot().into()))
    }

    /// The refusal of a pending request that waits for an endpoint's socket to take more.
    pub(crate) fn await_socket(&mut self, endpoint: Endpoint) -> Error {
        match self.connected(endpoint) {
            Ok(slot) => self.refuse(slot, Resource::Device),
            Err(error) => error,
        }
    }

    pub(crate) fn hold_doorbell(&mut self) {
        self.device.hold_doorbell();
    }

    pub(crate) fn defer_doorbell(&mut self) {
        self.device.sockets().into_iter().for_each(|sockets| sockets.defer_doorbell());
    }

    pub(crate) fn ring_doorbell(&mut self) {
        self.device.ring_doorbell();
    }
}
