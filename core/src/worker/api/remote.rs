//! Puts, gets, atomics, flushes and fences, without blocking.

use crate::device::AtomicRequest;
use crate::memory::concatenate;
use crate::ops::IfaceOps;
use crate::proto::Operation;
use crate::worker::data::{Incoming, Nothing, OldValue, Outgoing, Owner};
use crate::worker::peer::{Connection, SendQueue};
use crate::worker::protocols::{AtomicOp, Op, Rma, has_rma_am};
use crate::worker::request::Taker;
use crate::worker::storage::RequestId;
use crate::worker::{Peer, RegionKey, Request, Sink, Source, Worker};
use crate::{Access, Atomic, CargoFeature, Error, Refused, Word};

/// # Remote memory
///
/// Each operation names a region by the key that its owner made, and a place in it by an offset.
/// Besides [the usual refusals](Self#errors), it is refused with nothing sent if the key does not
/// allow it: as [`OutOfBounds`](crate::Invalid::OutOfBounds), [`AccessDenied`](crate::Invalid::AccessDenied)
/// or [`Misaligned`](crate::Invalid::Misaligned).
///
/// What the device lacks goes in messages, and the target's CPU performs it in `progress`. If the
/// target refuses such a get, that ends as `AccessDenied`. For such a put, the peer's next flush does.
impl<I: IfaceOps> Worker<I> {
    /// Starts to write `data`, of any size. The request ends when the data is no longer needed;
    /// [flush](Self::start_flush) to know that the bytes are in place.
    #[doc(alias = "ucp_put_nbx")]
    pub fn start_put<D: Source>(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        data: D,
    ) -> Result<Request<D>, Refused<D>> {
        self.start_rma::<D, Outgoing>(Operation::Put, to, (key, offset), data)
    }

    /// Starts to fill `data`, of any size.
    #[doc(alias = "ucp_get_nbx")]
    pub fn start_get<D: Sink>(
        &mut self,
        from: Peer,
        key: &RegionKey,
        offset: u64,
        data: D,
    ) -> Result<Request<D>, Refused<D>> {
        self.start_rma::<D, Incoming>(Operation::Get, from, (key, offset), data)
    }

    fn start_rma<D: Owner<Role>, Role>(
        &mut self,
        operation: Operation,
        peer: Peer,
        (key, offset): (&RegionKey, u64),
        mut data: D,
    ) -> Result<Request<D>, Refused<D>> {
        let (request, target) = if D::IS_DATATYPE {
            // Its length is known only once its request has started it.
            let request = self.state.new_request::<D, Role>(Some(peer), data)?;
            let len = self.state.requests[request.id].data.len();
            let target = self.check_rma(operation, peer, (key, offset), len);
            (request, target.map_err(|error| self.refuse(request, error))?)
        } else {
            match self.check_rma(operation, peer, (key, offset), data.start().1) {
                Ok(target) => (self.state.new_request::<D, Role>(Some(peer), data)?, target),
                Err(error) => return Err(Refused { error, returned: data }),
            }
        };
        Ok(self.launch(request, |worker| worker.launch_rma(request.id, operation, peer, target)))
    }

    /// The key to the place, if `operation` on `len` bytes there is allowed.
    fn check_rma(
        &self,
        operation: Operation,
        peer: Peer,
        (key, offset): (&RegionKey, u64),
        len: usize,
    ) -> Result<RegionKey, Error> {
        self.state.peer(peer)?.takes_operations()?;
        CargoFeature::Rma.require()?;
        let access = if operation == Operation::Put { Access::WRITE } else { Access::READ };
        if let Some(Connection { lane, .. }) = self.state.peer(peer)?.connection {
            key.through(lane.remote_iface)?;
        }
        key.first.at(offset).permit(access, len)?;
        Ok(key.at(offset)?)
    }

    /// Puts a new request's data at once if that is a copy in one piece, and otherwise queues it.
    fn launch_rma(&mut self, id: RequestId, operation: Operation, to: Peer, target: RegionKey) {
        let peer = &mut self.state.peers[to.0.id];
        peer.traffic.count_rma(operation, self.state.requests[id].data.len());
        if operation == Operation::Put
            && let Some(Connection { lane, put_copy_below, .. }) = peer.connection
            && let Some(bytes) = self.state.requests[id].data.outgoing()
            && bytes.len() < put_copy_below
            && peer.is_clear()
            && let Ok(key) = target.through(lane.remote_iface)
            && let iface = self.ifaces.at_mut(lane.iface.into())
            && iface
                .put_bcopy(lane.endpoint, key, bytes.len(), |into| concatenate(into, &[bytes]))
                .is_ok()
        {
            return self.state.complete(id, Ok(()));
        }
        let rma = Rma::new(operation, target, peer.running > 0);
        self.state.submit(id, to, Op::Rma(rma));
    }

    /// Starts `atomic` on a word, which must be aligned. The request's data is the old value.
    ///
    /// Every operation works at both widths. On a region whose mode is
    /// [`Cpu`](crate::AtomicMode::Cpu) the target performs it in `progress`, unless the device's
    /// atomics are a CPU's. On a [`Device`](crate::AtomicMode::Device) region, what the device lacks
    /// is made of compare-swaps. If those are only 64 bits wide, the aligned 64-bit word around a
    /// 32-bit target must lie in the region. With no atomic at all in the device the target performs
    /// it, and with some but no compare-swap it is [`Error::Unsupported`].
    #[doc(alias = "ucp_atomic_op_nbx")]
    pub fn start_atomic<W: Word>(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        atomic: Atomic<W>,
    ) -> Result<Request<W>, Error> {
        self.start_any_atomic(to, key, offset, atomic.into())
    }

    pub(crate) fn start_any_atomic<W: Word>(
        &mut self,
        to: Peer,
        key: &RegionKey,
        offset: u64,
        atomic: AtomicRequest,
    ) -> Result<Request<W>, Error> {
        let peer = self.state.peer(to)?;
        peer.takes_operations()?;
        let op = AtomicOp::new(key, offset, atomic)?;
        if let Some(connection @ Connection { lane, .. }) = &peer.connection {
            op.device_key(self.ifaces.at(lane.iface.into()).capabilities(), connection)?;
        }
        let request = self.state.new_request::<W, OldValue>(Some(to), W::truncate(0))?;
        Ok(self.launch(request, |worker| worker.state.submit(request.id, to, Op::Atomic(op))))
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
        let peer = self.state.peer(to)?;
        peer.takes_operations()?;
        let op = AtomicOp::new(key, offset, atomic.into())?;
        if let Some(connection @ Connection { lane, .. }) = &peer.connection
            && let iface = self.ifaces.at_mut(lane.iface.into())
            && let Some(key) = op.device_key(iface.capabilities(), connection)?
            && peer.is_clear()
            && (!has_rma_am::<I>() || peer.remote.puts.are_confirmed())
            && op.post(iface, lane.endpoint, key).is_ok()
        {
            return Ok(());
        }
        let id = self.state.new_request::<u64, OldValue>(Some(to), 0)?.id;
        self.state.requests[id].attach().taker = Taker::Nobody;
        self.state.submit(id, to, Op::Atomic(op));
        self.run_deferred_work();
        Ok(())
    }

    /// Starts a request that ends once the peer's earlier puts, gets and atomics have taken effect,
    /// and its earlier messages have arrived: whole, or as the RTS of a rendezvous.
    #[doc(alias = "ucp_ep_flush_nbx")]
    pub fn start_flush(&mut self, peer: Peer) -> Result<Request<()>, Error> {
        let request = self.state.new_request::<(), Nothing>(Some(peer), ())?;
        Ok(self.launch(request, |worker| worker.state.submit(request.id, peer, Op::Flush)))
    }

    /// Flushes every peer: call it between calls of `progress` until it gives `true`. A peer that
    /// has ended counts as flushed.
    #[doc(alias = "ucp_worker_flush_nbx")]
    pub fn poll_flush_all(&mut self) -> bool {
        let are_confirmed = !has_rma_am::<I>() || self.confirm_all_puts();
        let peers = &self.state.peers;
        let is_sent = peers.ids().map(|id| &peers[id]).all(|peer| {
            let is_sent =
                peer.queues[SendQueue::Ordered as usize].is_empty() && peer.remote.are_answered();
            is_sent || peer.ending().is_some()
        });
        let is_done = is_sent && are_confirmed;
        self.ifaces.iter_mut().fold(is_done, |is_done, iface| iface.poll_flush_all() && is_done)
    }

    /// Whether all the puts that went in messages are in place. It asks each peer that has some, once
    /// that has no more operations queued.
    fn confirm_all_puts(&mut self) -> bool {
        let mut are_confirmed = true;
        let mut next = self.state.peers.next_used(None);
        while let Some(id) = next {
            next = self.state.peers.next_used(next);
            let peer = &mut self.state.peers[id];
            if peer.ending().is_none() {
                are_confirmed &=
                    peer.queue(SendQueue::Ordered).is_empty() && self.state.confirm_puts(id);
            }
        }
        self.run_deferred_work();
        are_confirmed
    }

    /// Has the peer's later puts, gets, atomics and messages take effect after its earlier puts,
    /// gets and atomics. It does not wait.
    #[doc(alias = "ucp_worker_fence")]
    pub fn fence(&mut self, peer: Peer) -> Result<(), Error> {
        self.state.peer(peer)?.takes_operations()?;
        self.state.peers[peer.0.id].is_fence_due = true;
        self.state.schedule(peer.0.id);
        self.run_deferred_work();
        Ok(())
    }
}
