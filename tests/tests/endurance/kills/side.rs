//! One side's part in a plot. The victim and the survivor run the same code.

use std::{mem, thread};

use rclink::prelude::*;
use rclink::{
    Access, Atomic, AtomicMode, Buffer, Error, Filter, Finished, Label, Peer, Refused, Region,
    RegionKey, Request, Returned, Tag,
};
use rclink_host::Worker;
use rclink_tests::process::PATIENCE;

use super::plot::{Activity, Manner, Part, Plot};
use crate::payload::{fill, verify};
use crate::support::{ended_peer, politely, sleep_until};

/// The length from which messages go by rendezvous.
pub const ANNOUNCED: usize = 64 << 10;
const LONGEST: usize = 1 << 20;
const EAGER: [usize; 3] = [8, 1000, 40_000];
const RENDEZVOUS: [usize; 3] = [ANNOUNCED, 300_001, LONGEST];
const KEY: Tag = Tag(u64::MAX);

pub struct Side<'a> {
    worker: &'a mut Worker,
    peer: Peer,
    part: Part,
    buffers: [Buffer; 3],
    region: Option<Region>,
}

impl<'a> Side<'a> {
    pub fn new(worker: &'a mut Worker, peer: Peer, part: Part) -> Self {
        let buffers = [(); 3].map(|()| match part.has_device_memory {
            true => rclink_host::allocate_for(worker, LONGEST).unwrap(),
            false => rclink_host::allocate(LONGEST).unwrap(),
        });
        Self { worker, peer, part, buffers, region: None }
    }

    /// Goes on until an error, or the end of a close. It calls `light` once, at the last step,
    /// unless the activity is the handshake.
    pub fn play(&mut self, plot: &Plot, light: &mut dyn FnMut()) -> Result<(), Error> {
        let key = match plot.activity {
            Activity::PutAndGet => self.share_key(AtomicMode::Device)?,
            Activity::Atomics(mode) => self.share_key(mode)?,
            _ => None,
        };
        for step in 0.. {
            if step == plot.last_step && plot.activity != Activity::Handshake {
                light();
            }
            let tag = Tag(step);
            match (plot.activity, &key) {
                (Activity::Close, _) if step == plot.last_step => break,
                // This keeps the two in step, so that the fuse burns while the close runs.
                (Activity::Close, _) => self.exchange(tag, Label::synchronous(tag), &EAGER)?,
                (Activity::Handshake | Activity::Eager, _) => self.exchange(tag, tag, &EAGER)?,
                (Activity::Rendezvous, _) => self.exchange(tag, tag, &RENDEZVOUS)?,
                (Activity::PutAndGet, Some(key)) => self.put_and_get(key, step)?,
                (Activity::Atomics(_), Some(key)) => self.count(key, step)?,
                (_, None) => {}
            }
            // A target counts steps by these. After the last, only the activity can find a death.
            if (key.is_some() && step < plot.last_step) || self.region.is_some() {
                self.exchange(tag, tag, &[8])?;
            }
        }
        self.close()
    }

    /// Checks that the peer's end is announced, and frees it and all the memory.
    pub fn leave(mut self) {
        if self.worker.snapshot().peer(self.peer).is_some() {
            let (peer, error) = self.until(ended_peer);
            assert!(peer == self.peer && matches!(error, Error::ConnectionLost(_)), "{error}");
            self.worker.abort(peer).unwrap();
        }
        if let Some(mut region) = self.region.take() {
            self.worker.revoke(&mut region).unwrap();
            self.buffers[2] = region.into_buffer().unwrap();
        }
        for buffer in &mut self.buffers {
            buffer.set_len(LONGEST).expect("a buffer was not handed back");
            if self.part.has_device_memory {
                self.worker.deregister(buffer).unwrap();
            }
        }
    }

    /// The leader sends messages of these lengths, and the other side checks them.
    fn exchange(&mut self, tag: Tag, label: impl Into<Label>, lens: &[usize]) -> Result<(), Error> {
        let (peer, label, leads) = (self.peer, label.into(), self.part.leads);
        let from = Filter::from_peer(peer, tag);
        let (mut requests, mut status) = (Vec::new(), Ok(()));
        for (index, &len) in lens.iter().enumerate() {
            let (seed, buffer) = (tag.0 + len as u64, &mut self.buffers[index]);
            buffer.set_len(len).unwrap();
            if leads {
                fill(buffer, seed);
            }
            match (self.part.manner, leads) {
                (Manner::Blocking, true) => self.worker.send(peer, label, buffer, politely())?,
                (Manner::Blocking, false) => {
                    self.worker.receive(from, buffer, politely())?;
                    verify(buffer, seed);
                }
                (_, true) => requests.push(self.worker.start_send(peer, label, mem::take(buffer))),
                (_, false) => requests.push(self.worker.start_receive(from, mem::take(buffer))),
            }
        }
        for (index, request) in requests.into_iter().enumerate() {
            let outcome = self.take_back(index, request);
            if outcome.is_ok() && !leads {
                verify(&self.buffers[index], tag.0 + lens[index] as u64);
            }
            status = status.and(outcome);
        }
        status
    }

    /// The target exposes its last buffer, and the leader gets the key.
    fn share_key(&mut self, mode: AtomicMode) -> Result<Option<RegionKey>, Error> {
        if self.part.leads {
            let (from, mut packed) = (Filter::from_peer(self.peer, KEY), [0; 256]);
            let len = self.worker.receive(from, &mut packed, politely())?.len;
            return RegionKey::from_bytes(&packed[..len]).map(Some);
        }
        let region = Region::with_atomic_mode(mem::take(&mut self.buffers[2]), mode);
        let key = self.worker.expose(self.region.insert(region), Access::all()).unwrap();
        self.worker.send(self.peer, KEY, &key.to_bytes(), politely()).map(|()| None)
    }

    fn put_and_get(&mut self, key: &RegionKey, step: u64) -> Result<(), Error> {
        let peer = self.peer;
        for len in [8, 5000, LONGEST] {
            let (seed, [outgoing, incoming, _]) = (step + len as u64, &mut self.buffers);
            outgoing.set_len(len).and(incoming.set_len(len)).unwrap();
            fill(outgoing, seed);
            if self.part.manner == Manner::Blocking {
                self.worker.put(peer, key, 0, outgoing, politely())?;
                self.worker.flush(peer, politely())?;
                self.worker.get(peer, key, 0, incoming, politely())?;
            } else {
                let put = self.worker.start_put(peer, key, 0, mem::take(outgoing));
                let fenced = self.worker.fence(peer);
                let get = self.worker.start_get(peer, key, 0, mem::take(incoming));
                self.take_back(0, put).and(fenced).and(self.take_back(1, get))?;
            }
            verify(&self.buffers[1], seed);
        }
        Ok(())
    }

    fn count(&mut self, key: &RegionKey, step: u64) -> Result<(), Error> {
        const ADDS: u64 = 8;
        for expected in step * ADDS..(step + 1) * ADDS {
            let old = if self.part.manner == Manner::Blocking {
                self.worker.atomic(self.peer, key, 0, Atomic::Add(1), politely())?
            } else {
                let add = self.worker.start_atomic(self.peer, key, 0, Atomic::Add(1))?;
                self.finish(add).into_result()?
            };
            assert_eq!(expected, old);
        }
        Ok(())
    }

    fn close(&mut self) -> Result<(), Error> {
        if !self.part.leads {
            assert_eq!(self.until(ended_peer).0, self.peer);
        }
        if self.part.manner == Manner::Blocking {
            return self.worker.close(self.peer, politely());
        }
        let close = self.worker.start_close(self.peer)?;
        self.finish(close).status
    }

    fn take_back(
        &mut self,
        index: usize,
        request: Result<Request<Buffer>, Refused<Buffer>>,
    ) -> Result<(), Error> {
        let (status, buffer) = match request.map(|request| self.finish(request)) {
            Ok(Finished { status, data, .. }) => (status, data),
            Err(Refused { error, returned, .. }) => (Err(error), returned),
        };
        self.buffers[index] = buffer;
        status
    }

    fn finish<T: Returned>(&mut self, request: Request<T>) -> Finished<T> {
        self.until(|worker| worker.take(request).unwrap())
    }

    fn until<T>(&mut self, mut look: impl FnMut(&mut Worker) -> Option<T>) -> T {
        let deadline = self.worker.now() + PATIENCE;
        if self.part.manner == Manner::Sleeping {
            // The bystander's keepalive makes events, so a lack of those would never show a hang.
            return sleep_until(self.worker, |worker| {
                assert!(worker.now() < deadline, "stuck: {}", worker.snapshot());
                look(worker)
            });
        }
        loop {
            let events = self.worker.progress();
            if let Some(found) = look(self.worker) {
                return found;
            } else if events == 0 {
                assert!(self.worker.now() < deadline, "stuck: {}", self.worker.snapshot());
                thread::yield_now();
            }
        }
    }
}
