//! Puts, gets, atomics, flushes and fences, without blocking.

use crate::collections::Slot;
use crate::device::AtomicRequest;
use crate::memory::RemoteKey;
use crate::ops::{IfaceOps, Operations};
use crate::proto::{Operation, Stage};
use crate::worker::peer::Line;
use crate::worker::request::Transfer;
use crate::worker::{Peer, RegionKey, Request, Returned, Worker};
use crate::{Access, Atomic, Buffer, Error, Invalid, Refused, Word};

/// # Remote memory
///
/// Each operation names a region by the key that its owner made, and a place in it by an offset.
/// Besides [the usual refusals](Self#errors), it is refused with nothing sent if the key does not
/// allow it: as [`Invalid::OutOfBounds`], [`Invalid::AccessDenied`] or [`Invalid::Misaligned`].
impl<I: IfaceOps> Worker<I> {
    /// Starts to write `buffer`, of any size. The request ends when the buffer is no longer needed;
    /// [flush](Self::start_flush) to know that the bytes are in place.
    #[doc(alias = "ucp_put_nbx")]
    pub fn start_put(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        buffer: Buffer,
    ) -> Result<Request<Buffer>, Refused<Buffer>> {
        self.start_rma(Operation::Put, to, key, offset, buffer)
    }

    /// Starts to fill `buffer`, of any size.
    #[doc(alias = "ucp_get_nbx")]
    pub fn start_get(
        &mut self,
        from: Peer,
        key: &RegionKey,
        offset: u64,
        buffer: Buffer,
    ) -> Result<Request<Buffer>, Refused<Buffer>> {
        self.start_rma(Operation::Get, from, key, offset, buffer)
    }

    fn start_rma(
        &mut self,
        operation: Operation,
        peer: Peer,
        key: &RegionKey,
        offset: u64,
        buffer: Buffer,
    ) -> Result<Request<Buffer>, Refused<Buffer>> {
        let checked = self.check_rma(operation, peer, key, offset, buffer.len());
        let (key, (token, task)) =
            match checked.and_then(|key| Ok((key, self.state.new_task_for(peer)?))) {
                Ok(new) => new,
                Err(error) => return Err(Refused { error, returned: buffer }),
            };
        task.data.set(buffer);
        let slot = token.slot();
        Ok(self.starting(token, |worker| worker.launch_rma(slot, operation, peer, key, true)))
    }

    /// The key to the place, if `operation` on `len` bytes there is allowed.
    pub(super) fn check_rma(
        &mut self,
        operation: Operation,
        peer: Peer,
        key: &RegionKey,
        offset: u64,
        len: usize,
    ) -> Result<RemoteKey, Error> {
        let (access, needed) = match operation {
            Operation::Put => (Access::WRITE, Operations::PUT),
            _ => (Access::READ, Operations::GET),
        };
        let peer = self.state.open_peer(peer)?;
        if !self.ifaces.at(peer.iface.into()).capabilities().operations.contains(needed) {
            return Err(Invalid::NoProtocol.into());
        }
        let whole = key.through(peer.remote_iface)?;
        whole.at(offset).permit(access, len)?;
        (offset <= whole.len()).then(|| whole.at(offset)).ok_or(Invalid::OutOfBounds.into())
    }

    pub(super) fn launch_rma(
        &mut self,
        slot: Slot,
        operation: Operation,
        peer: Peer,
        key: RemoteKey,
        may_pipeline: bool,
    ) {
        let (state, len) = (&self.state.peers[peer.0.slot()], self.state.tasks[slot].data.len());
        let (iface, is_streaming, endpoint) =
            (state.iface, state.tasks > 0, state.endpoint.filter(|_| state.is_clear()));
        let mut engine = self.engine(iface);
        let selector = engine.selector(slot, operation, may_pipeline && is_streaming);
        if operation == Operation::Put
            && engine.choose(peer, selector, len).is_ok_and(|(choice, _)| choice.is_short)
            && let (Some(to), Some(bytes)) = (endpoint, engine.state.tasks[slot].data.contiguous())
            && engine.iface.put_short(to, key, bytes).is_ok()
        {
            return engine.state.complete(slot, Ok(()));
        }
        engine.submit_sized(
            slot,
            selector,
            Transfer { len, key: Some(key), ..Transfer::new(peer, iface, &[]) },
        );
    }

    /// Starts `atomic` on a word, which must be aligned. The request's data is the old value.
    ///
    /// Every operation works at both widths. On a region whose mode is
    /// [`Cpu`](crate::AtomicMode::Cpu) the target performs it in `progress`, unless the device's
    /// atomics are a CPU's. On a [`Device`](crate::AtomicMode::Device) region, what the device lacks
    /// is made of compare-swaps. If those are only 64 bits wide, the aligned 64-bit word around a
    /// 32-bit target must lie in the region; with none at all, it is [`Error::Unsupported`].
    #[doc(alias = "ucp_atomic_op_nbx")]
    pub fn start_atomic<W: Word + Returned>(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        atomic: Atomic<W>,
    ) -> Result<Request<W>, Error> {
        self.start_any_atomic(to, key, offset, atomic.into())
    }

    pub(crate) fn start_any_atomic<T>(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        atomic: AtomicRequest,
    ) -> Result<Request<T>, Error> {
        let transfer = self.plan_atomic(to, key, offset, atomic)?;
        self.submit_plain(transfer, false).map(|request| Request::new(request.0))
    }

    /// As [`start_atomic`](Self::start_atomic), with no request and no old value. If the target's
    /// CPU refuses it, the peer's next flush says so.
    pub fn post_atomic<W: Word>(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        atomic: Atomic<W>,
    ) -> Result<(), Error> {
        let transfer = self.plan_atomic(to, key, offset, atomic.into())?;
        let peer = &self.state.peers[to.0.slot()];
        let endpoint = peer
            .endpoint
            .filter(|_| peer.is_clear() && transfer.stage() == Some(Stage::DeviceAtomic));
        if let (Some(endpoint), Some(key)) = (endpoint, transfer.key)
            && self.engine(transfer.iface).post_on_device(endpoint, key, atomic.into()).is_ok()
        {
            return Ok(());
        }
        self.submit_plain(transfer, true).map(drop)
    }

    fn plan_atomic(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        atomic: AtomicRequest,
    ) -> Result<Transfer, Error> {
        let iface = self.state.peer(to)?.iface;
        self.engine(iface).plan_atomic(to, key, offset, atomic)
    }

    /// Starts a request that has no data.
    fn submit_plain(
        &mut self,
        transfer: Transfer,
        is_abandoned: bool,
    ) -> Result<Request<()>, Error> {
        let (token, task) = self.state.new_task_for(transfer.peer)?;
        (task.is_abandoned, task.data.word) = (is_abandoned, 0);
        let slot = token.slot();
        Ok(self.starting(token, |worker| worker.engine(transfer.iface).submit(slot, transfer)))
    }

    /// Starts a request that ends once the peer's earlier puts, gets and atomics have taken effect,
    /// and its earlier messages have arrived or been announced.
    #[doc(alias = "ucp_ep_flush_nbx")]
    pub fn start_flush(&mut self, peer: Peer) -> Result<Request<()>, Error> {
        let transfer =
            Transfer::new(peer, self.state.peer(peer)?.iface, &[Stage::Flush, Stage::AwaitLocal]);
        self.submit_plain(transfer, false)
    }

    /// Flushes every peer: call it between calls of `progress` until it gives `true`. A peer that
    /// has ended counts as flushed.
    #[doc(alias = "ucp_worker_flush_nbx")]
    pub fn poll_flush_all(&mut self) -> bool {
        let peers = &mut self.state.peers;
        let is_sent = peers.slots().all(|slot| {
            let peer = &mut peers[slot];
            peer.has_ended || (peer.line(Line::Ordered).is_empty() && peer.atomics_sent == 0)
        });
        self.ifaces.iter_mut().fold(is_sent, |is_done, iface| iface.poll_flush_all() && is_done)
    }

    /// Has the peer's later puts, gets, atomics and messages take effect after its earlier puts,
    /// gets and atomics. It does not wait.
    #[doc(alias = "ucp_worker_fence")]
    pub fn fence(&mut self, peer: Peer) -> Result<(), Error> {
        let state = self.state.open_peer(peer)?;
        (state.is_fence_due, state.fast_limit) = (true, 0);
        let endpoint = state.endpoint.ok_or(Invalid::NotConnected)?;
        self.engine_for(peer).apply_due_fence(peer, endpoint)
    }
}
