//! Reads and writes.
//!
//! A worker's key is longer than libfabric's 64 bits. So the program's key only numbers a registration,
//! and an initiator asks its target for the rest once. The transfers are then the worker's own.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use rclink::{Envelope, Error, Label, MemoryOps, Peer, Region, RegionKey};
use zerocopy::little_endian::{I32, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::control::{KEY_REPLY, KEY_REQUEST, NOTICE, split};
use super::memory::Memory;
use super::operation::{Operation, OperationId, Stage};
use super::{COUNTED, Call, Endpoint};
use crate::abi::*;
use crate::domain::Shared;
use crate::errno::{Errno, Result, ensure};
use crate::queue::{Completion, Failure};
use crate::region::Key;

/// Nobody says when a registration has been closed, so the keys are all forgotten once there are this many.
const MAX_KNOWN_KEYS: usize = 1 << 14;

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub key: Key,
    pub address: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    peer: Peer,
    target: Target,
    data: Option<u32>,
    /// The target has a counter for it.
    is_counted: bool,
}

#[derive(Clone, Copy, Debug)]
struct RemoteRegion {
    key: RegionKey,
    base: u64,
    /// `FI_REMOTE_READ` and `FI_REMOTE_WRITE`, as far as its owner counts them.
    counted: u64,
}

#[derive(Debug, Default)]
pub struct Keys {
    known: HashMap<(Peer, Key), RemoteRegion>,
    /// The keys that have been asked for, and the operations that wait for each.
    asked: HashMap<(Peer, Key), Vec<OperationId>>,
    /// The operations that have waited for their key, and have not been started yet.
    ready: VecDeque<(OperationId, RemoteRegion)>,
    /// The domain's registrations that peers have asked this endpoint for.
    exposed: HashMap<Key, (Region, RegionKey)>,
}

impl Keys {
    #[inline]
    pub fn has_ready_transfers(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Gives the operations that have been waiting for its answers.
    pub fn forget_peer(&mut self, peer: Peer) -> Vec<OperationId> {
        self.known.retain(|&(owner, _), _| owner != peer);
        self.asked.extract_if(|&(owner, _), _| owner == peer).flat_map(|(_, ids)| ids).collect()
    }
}

/// The worker's packed key follows it, unless there is an error.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct KeyReply {
    key: U64,
    base: U64,
    counted: U32,
    errno: I32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Notice {
    key: U64,
    len: U64,
    is_write: u8,
}

impl Endpoint {
    /// `direction` is `FI_READ` or `FI_WRITE`.
    pub fn transfer(
        &mut self,
        shared: &mut Shared,
        call: Call<'_>,
        direction: u64,
        target: Target,
    ) -> Result {
        let is_inject = call.flags & FI_INJECT != 0 && direction == FI_WRITE;
        ensure(!is_inject || call.parts.len() <= self.inject_size, FI_EMSGSIZE)?;
        let (peer, kind) = (self.route(shared, call.address)?.peer, FI_RMA | direction);
        let completion = Completion::new(call.context, kind);
        if let Err(error) = self.worker.check_usable(peer) {
            return self.refuse(shared, completion, error);
        }
        let memory = match direction {
            FI_WRITE => Memory::outgoing(call.parts, is_inject)?,
            _ => Memory::incoming(call.parts)?,
        };
        let region = self.keys.known.get(&(peer, target.key)).copied();
        if region.is_none() {
            self.await_reply(shared)?;
        }
        let data = call.remote_data().filter(|_| direction == FI_WRITE);
        let id = OperationId(self.operations.insert(Operation {
            context: call.context,
            kind,
            reports: !call.is_silent && self.setup.transmit.reports(call.flags),
            memory,
            stage: Stage::Transferring(Box::new(Transfer {
                peer,
                target,
                data,
                is_counted: false,
            })),
        }));
        let Some(region) = region else {
            let waiting = self.keys.asked.entry((peer, target.key)).or_default();
            waiting.push(id);
            if waiting.len() == 1 {
                let key = U64::new(target.key.0);
                self.control.send(&mut self.worker, peer, Label::active(KEY_REQUEST), &key, &[]);
            }
            return Ok(());
        };
        self.start_transfer(id, &region).or_else(|error| {
            self.operations.remove(id.0);
            self.refuse(shared, completion, error)
        })
    }

    fn start_transfer(
        &mut self,
        id: OperationId,
        region: &RemoteRegion,
    ) -> std::result::Result<(), Error> {
        let Operation { kind, memory, stage: Stage::Transferring(transfer), .. } =
            &mut self.operations[id.0]
        else {
            return Ok(());
        };
        let (peer, offset) = (transfer.peer, transfer.target.address.wrapping_sub(region.base));
        let is_write = *kind & FI_WRITE != 0;
        transfer.is_counted = region.counted & remote_access(is_write) != 0;
        if is_write {
            // SAFETY: the operation keeps the memory until its request has been taken.
            let put = self.worker.start_put(peer, &region.key, offset, unsafe { memory.source() });
            self.follow(put.map_err(|refused| refused.error)?, id);
        } else {
            // SAFETY: likewise.
            let get = self.worker.start_get(peer, &region.key, offset, unsafe { memory.sink() });
            self.follow(get.map_err(|refused| refused.error)?, id);
        }
        Ok(())
    }

    /// A write always waits until it is in place, which satisfies every level of completion.
    pub(super) fn on_transferred(
        &mut self,
        shared: &mut Shared,
        id: OperationId,
        transfer: Box<Transfer>,
    ) {
        match self.operations[id.0].kind & FI_WRITE {
            0 => self.end_transfer(shared, id, &transfer),
            _ => self.flush(shared, id, transfer.peer, Some(transfer)),
        }
    }

    pub(super) fn end_transfer(
        &mut self,
        shared: &mut Shared,
        id: OperationId,
        transfer: &Transfer,
    ) {
        let operation = self.operations.remove(id.0);
        let (completion, len) = (operation.completion(), operation.memory.len());
        operation.memory.deliver(len);
        if transfer.is_counted || transfer.data.is_some() {
            let is_write = (operation.kind & FI_WRITE != 0).into();
            let notice =
                Notice { key: transfer.target.key.0.into(), len: (len as u64).into(), is_write };
            let label = transfer.data.into_iter().fold(Label::active(NOTICE), Label::with_data);
            self.control.send(&mut self.worker, transfer.peer, label, &notice, &[]);
        }
        self.report(shared, completion, operation.reports);
    }

    pub(super) fn on_key_reply(
        &mut self,
        shared: &mut Shared,
        source: Peer,
        message: &[u8],
    ) -> Option<()> {
        let (reply, packed) = split::<KeyReply>(message)?;
        let region = match reply.errno.get() {
            0 => {
                let key = RegionKey::from_bytes(packed).ok()?;
                Ok(RemoteRegion {
                    key,
                    base: reply.base.get(),
                    counted: reply.counted.get().into(),
                })
            }
            errno => Err(Failure::Provider(Errno(errno))),
        };
        let name = (source, Key(reply.key.get()));
        let waiting = self.keys.asked.remove(&name)?;
        if self.keys.known.len() >= MAX_KNOWN_KEYS {
            self.keys.known.clear();
        }
        self.keys.known.extend(region.map(|region| (name, region)));
        match region {
            Ok(region) => self.keys.ready.extend(waiting.into_iter().map(|id| (id, region))),
            Err(failure) => {
                self.control.unanswered -= waiting.len();
                waiting.into_iter().for_each(|id| self.finish(shared, id, Err(failure)));
            }
        }
        Some(())
    }

    /// Starts the operations whose keys have come, as far as the worker has requests for them.
    pub(super) fn start_ready_transfers(&mut self, shared: &mut Shared) {
        while let Some(&(id, region)) = self.keys.ready.front() {
            match self.start_transfer(id, &region) {
                Err(Error::TryAgain(_)) => return,
                Err(error) => self.finish(shared, id, Err(error.into())),
                Ok(()) => {}
            }
            self.keys.ready.pop_front();
            self.control.unanswered -= 1;
        }
    }

    pub(super) fn on_key_request(
        &mut self,
        shared: &Shared,
        source: Peer,
        message: &[u8],
    ) -> Option<()> {
        let key = U64::read_from_bytes(message).ok()?;
        let (reply, packed) = match self.expose(shared, Key(key.get())) {
            Ok(RemoteRegion { key: exposed, base, counted }) => {
                let reply = KeyReply {
                    key,
                    base: base.into(),
                    counted: (counted as u32).into(),
                    errno: 0.into(),
                };
                (reply, exposed.to_bytes().to_vec())
            }
            Err(Errno(errno)) => {
                (KeyReply { key, errno: errno.into(), ..KeyReply::default() }, Vec::new())
            }
        };
        self.control.send(&mut self.worker, source, Label::active(KEY_REPLY), &reply, &packed);
        Some(())
    }

    fn expose(&mut self, shared: &Shared, key: Key) -> Result<RemoteRegion> {
        let registration = shared.registrations.get(&key).ok_or(Errno(FI_ENOKEY))?;
        let exposed = match self.keys.exposed.entry(key) {
            Entry::Occupied(entry) => entry.get().1,
            Entry::Vacant(entry) => {
                // SAFETY: closing the registration has every endpoint revoke it first.
                let (mut region, access) = unsafe { registration.to_region() };
                let exposed = self.worker.expose(&mut region, access)?;
                entry.insert((region, exposed)).1
            }
        };
        let bound = COUNTED.into_iter().zip(self.setup.counters);
        let counted = bound.filter_map(|(kind, counter)| counter.and(Some(kind)));
        let counted = counted
            .chain(registration.counter.and(Some(FI_REMOTE_WRITE)))
            .fold(0, |all, kind| all | kind);
        Ok(RemoteRegion { key: exposed, base: registration.base, counted })
    }

    /// Whether a peer has asked for a registration, and so knows whether that is counted.
    pub fn has_exposed(&self, key: Key) -> bool {
        self.keys.exposed.contains_key(&key)
    }

    /// Ends peers' access to a registration that is being closed.
    pub fn revoke(&mut self, key: Key) -> Result {
        if let Some((region, _)) = self.keys.exposed.get_mut(&key) {
            // It fails while a peer is stopped in the middle of a write.
            self.worker.revoke(region).map_err(|_| Errno(FI_EBUSY))?;
            self.keys.exposed.remove(&key);
        }
        Ok(())
    }

    pub(super) fn on_notice(
        &mut self,
        shared: &mut Shared,
        envelope: Envelope,
        message: &[u8],
    ) -> Option<()> {
        let Notice { key, len, is_write } = Notice::read_from_bytes(message).ok()?;
        let kind = FI_RMA | remote_access(is_write != 0);
        self.report_access(shared, Key(key.get()), kind, envelope, len.get() as usize);
        Some(())
    }

    /// Counts a peer's access to `len` bytes, and queues a completion if its `envelope` has CQ data.
    pub(super) fn report_access(
        &self,
        shared: &mut Shared,
        key: Key,
        kind: u64,
        mut envelope: Envelope,
        len: usize,
    ) {
        let counter = shared.registrations.get(&key).and_then(|registration| registration.counter);
        if let Some(counter) = counter.filter(|_| kind & FI_REMOTE_WRITE != 0) {
            shared.counters[counter].count(true);
        }
        envelope.len = len;
        envelope.tag.0 = 0;
        let completion = Completion::new(Context(0), kind).with_message(self.id, envelope, len);
        self.report(shared, completion, envelope.data.is_some());
    }
}

const fn remote_access(is_write: bool) -> u64 {
    if is_write { FI_REMOTE_WRITE } else { FI_REMOTE_READ }
}
