//! Atomics: by the device, by compare-swaps on the device, or by the target's CPU.

use zerocopy::IntoBytes;

use super::{Engine, Step, VIOLATION};
use crate::collections::Slot;
use crate::device::{AtomicRequest, DeviceKey, RemoteAddress};
use crate::memory::{AtomicKinds, RemoteKey};
use crate::ops::{Completion, Endpoint, IfaceOps, Operations};
use crate::proto::Stage;
use crate::worker::matching::{Body, Entry};
use crate::worker::request::Transfer;
use crate::worker::{Envelope, Peer, RegionKey, Tag, wire};
use crate::{Atomic, AtomicMode, Error, Invalid};

/// The word on which an emulated atomic makes its compare-swaps, and its target's place in that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Carrier {
    width: u8,
    shift: u8,
    is_done: bool,
}

impl Carrier {
    const fn mask(self, atomic: AtomicRequest) -> u64 {
        (u64::MAX >> (64 - 8 * atomic.width())) << self.shift
    }

    const fn target(self, word: u64, atomic: AtomicRequest) -> u64 {
        (word & self.mask(atomic)) >> self.shift
    }

    const fn apply(self, word: u64, atomic: AtomicRequest) -> u64 {
        let mask = self.mask(atomic);
        (word & !mask) | ((atomic.apply(self.target(word, atomic)) << self.shift) & mask)
    }
}

impl<I: IfaceOps> Engine<'_, I> {
    /// Checks an atomic, and works out who performs it.
    #[inline]
    pub fn plan_atomic(
        &mut self,
        to: Peer,
        region: &RegionKey,
        offset: u64,
        atomic: AtomicRequest,
    ) -> Result<Transfer, Error> {
        let peer = self.state.open_peer(to)?;
        let (whole, width) = (region.through(peer.remote_iface)?, atomic.width());
        let key = whole.at(offset);
        key.permit_atomic(width)?;
        let transfer =
            Transfer { key: Some(key), atomic: Some(atomic), ..Transfer::new(to, peer.iface, &[]) };

        let can = self.iface.capabilities();
        let is_for_cpu = key.atomic_mode() == AtomicMode::Cpu;
        let is_coherent = !is_for_cpu || can.operations.contains(Operations::CPU_ATOMICS);
        if is_coherent && can.atomics(width).contains(atomic.kind()) {
            return Ok(Transfer { plan: &[Stage::DeviceAtomic, Stage::AwaitLocal], ..transfer });
        } else if is_for_cpu {
            return Ok(Transfer {
                plan: &[Stage::SoftwareAtomic, Stage::AwaitAnswer],
                awaits_answer: true,
                ..transfer
            });
        }

        let swaps = |&width: &usize| can.atomics(width).contains(AtomicKinds::COMPARE_SWAP);
        let carrier_width = [width, 8].into_iter().find(swaps).ok_or(Error::Unsupported)?;
        let lead = key.target(false).address % carrier_width as u64;
        let key = whole.at(offset.checked_sub(lead).ok_or(Invalid::OutOfBounds)?);
        key.permit_atomic(carrier_width)?;
        let shift =
            if cfg!(target_endian = "big") { (carrier_width - width) as u64 - lead } else { lead };
        let carrier =
            Carrier { width: carrier_width as u8, shift: 8 * shift as u8, is_done: false };
        Ok(Transfer { plan: &[Stage::EmulatedAtomic], key: Some(key), carrier, ..transfer })
    }

    /// Posts an atomic on the device, with its old value discarded.
    #[inline]
    pub fn post_on_device(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        atomic: AtomicRequest,
    ) -> Result<(), Error> {
        match atomic.width() {
            4 => self.iface.atomic_post(to, key, atomic.operation().map(|word| word as u32)),
            _ => self.iface.atomic_post(to, key, atomic.operation()),
        }
    }

    fn fetch_on_device(
        &mut self,
        to: Endpoint,
        key: RemoteKey,
        atomic: Atomic<u64>,
        width: usize,
    ) -> Result<Completion, Error> {
        match width {
            4 => self.iface.atomic_fetch(to, key, atomic.map(|word| word as u32)),
            _ => self.iface.atomic_fetch(to, key, atomic),
        }
    }

    fn atomic_of(&mut self, slot: Slot) -> Result<(RemoteKey, AtomicRequest), Invalid> {
        let transfer = self.transfer(slot);
        transfer.key.zip(transfer.atomic).ok_or(Invalid::NoProtocol)
    }

    pub(super) fn device_atomic(&mut self, slot: Slot, to: Endpoint) -> Result<Step, Error> {
        let (key, atomic) = self.atomic_of(slot)?;
        if self.state.tasks[slot].is_abandoned {
            self.post_on_device(to, key, atomic)?;
        } else {
            let completion = self.fetch_on_device(to, key, atomic.operation(), atomic.width())?;
            self.await_completion(slot, completion)?;
        }
        self.transfer(slot).has_begun = true;
        Ok(Step::Next)
    }

    /// Swaps in what the operation makes of the word as it was last seen. It stays at the head of
    /// the queue meanwhile, so that no later operation gets between its tries.
    pub(super) fn emulated_atomic(&mut self, slot: Slot, to: Endpoint) -> Result<Step, Error> {
        let Transfer { carrier, in_flight, .. } = *self.transfer(slot);
        if carrier.is_done {
            return Ok(Step::Next);
        }
        if in_flight == 0 {
            let ((key, atomic), expected) =
                (self.atomic_of(slot)?, self.state.tasks[slot].data.word);
            let expected = expected & (u64::MAX >> (64 - 8 * carrier.width));
            let swap = Atomic::CompareSwap { expected, new: carrier.apply(expected, atomic) };
            let completion = self.fetch_on_device(to, key, swap, carrier.width.into())?;
            self.await_completion(slot, completion)?;
            self.state.tasks[slot].data.word = expected;
            self.transfer(slot).has_begun = true;
        }
        Ok(Step::Hold)
    }

    /// The device has fetched `old` for an atomic.
    pub(super) fn on_fetched(&mut self, slot: Slot, atomic: AtomicRequest, old: u64) {
        let task = &mut self.state.tasks[slot];
        let expected = core::mem::replace(&mut task.data.word, old);
        let carrier = &mut task.transfer.carrier;
        // An operation that would change nothing has taken effect, whatever was expected.
        if carrier.width > 0 && (old == expected || carrier.apply(old, atomic) == old) {
            carrier.is_done = true;
            task.data.word = carrier.target(old, atomic);
        }
    }

    pub(super) fn software_atomic(&mut self, slot: Slot, to: Endpoint) -> Result<Step, Error> {
        let ((key, atomic), peer) = (self.atomic_of(slot)?, self.transfer(slot).peer);
        if self.peer(peer).atomics_sent >= self.peer(peer).allowance.atomics {
            return Ok(Step::Hold);
        }
        let RemoteAddress { address, key: device_key, .. } = key.target(false);
        let message = wire::Atomic {
            request: self.id_of(slot),
            address: address.into(),
            key: device_key.get().into(),
            registration: (key.registration().index() as u16).into(),
            ..wire::Atomic::of(atomic)
        };
        self.send_header(to, wire::ATOMIC, message.as_bytes())?;
        self.peer(peer).atomics_sent += 1;
        self.transfer(slot).has_begun = true;
        Ok(Step::Next)
    }

    pub(super) fn on_atomic(&mut self, source: Peer, message: &wire::Atomic) -> Result<(), Error> {
        let atomic = message.operation().ok_or(VIOLATION)?;
        if self.peer(source).atomics_received >= self.state.allowance.atomics {
            return Err(VIOLATION);
        }
        let target = RemoteAddress::new(message.address.get(), DeviceKey::new(message.key.get()));
        let old = self.execute_for_peer(message.registration.get(), target, atomic);
        let body = Body::AtomicReply(old);

        let envelope = Envelope { source, tag: Tag(0), len: 0 };
        let reply = Entry { envelope, body, sender: message.request, ..Entry::default() };
        let reply = self.state.store.insert(reply).ok_or(VIOLATION)?;
        let peer = &mut self.state.peers[source.0.slot()];
        (peer.entries, peer.atomics_received) = (peer.entries + 1, peer.atomics_received + 1);
        peer.replies.push_back(&mut self.state.store.entries, reply);
        Ok(())
    }

    pub(super) fn on_atomic_reply(
        &mut self,
        source: Peer,
        reply: &wire::Answer,
    ) -> Result<(), Error> {
        let (peer, is_refusal) = (self.peer(source), reply.is_refusal != 0);
        peer.atomics_sent = peer.atomics_sent.checked_sub(1).ok_or(VIOLATION)?;
        // Its request is gone if it was cancelled.
        let Some(slot) = self.running(source, reply.request) else { return Ok(()) };
        let task = &mut self.state.tasks[slot];
        if task.transfer.atomic.is_none() || task.transfer.stage() != Some(Stage::AwaitAnswer) {
            return Err(VIOLATION);
        }
        (task.data.word, task.transfer.awaits_answer) = (reply.value.get(), false);
        if is_refusal {
            task.transfer.status = Err(Invalid::AccessDenied.into());
            self.state.peers[source.0.slot()].refused_an_atomic |= task.is_abandoned;
        }
        self.resume(slot);
        Ok(())
    }
}
