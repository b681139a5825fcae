//! Transfers whose lengths and offsets need more than 32 bits.

use std::time::Instant;

use rclink::prelude::*;
use rclink::proto::{Operation, Selector};
use rclink::{
    Access, Buffer, Filter, Finished, Peer, Refused, Region, RegionKey, RendezvousScheme, Request,
    Returned, Tag, Threshold,
};
use rclink_host::Worker;
use rclink_host::connection::connect;
use rclink_shm::Shm;
use rclink_tests::host::{patient_listener, untimed_config, worker_with};
use rclink_tests::process::{Line, PATIENCE, Role};

use crate::payload::{fill, verify};
use crate::support::sleep_within;

/// Puts and gets are tried with the first of each reach.
const WAYS: [(Reach, RendezvousScheme, &str); 6] = [
    (Reach::KernelCopies, RendezvousScheme::Get, "rndv_get"),
    (Reach::KernelCopies, RendezvousScheme::Put, "rndv_put"),
    (Reach::KernelCopies, RendezvousScheme::Split, "rndv_split"),
    (Reach::KernelCopies, RendezvousScheme::Messages, "rndv_am"),
    (Reach::Requests, RendezvousScheme::Split, "rndv_split"),
    (Reach::Mapping, RendezvousScheme::Split, "rndv_split"),
];

/// How one process reaches the other's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reach {
    KernelCopies,
    Requests,
    Mapping,
}

#[test]
fn a_few_fragments_arrive_by_every_way() {
    carry((17 << 20) + 1);
}

#[test]
#[ignore = "takes 10 GiB; tools/endure runs it"]
fn five_gibibytes_arrive_by_every_way() {
    carry(5 << 30);
}

fn carry(len: usize) {
    let target = Role::new(|line| {
        let address = line.hear_address();
        let join = |worker: &mut Worker| connect(worker, address, PATIENCE).unwrap();
        each_way(len, line, join, Way::follow);
    });
    let (mut child, mut listener) = (target.spawn(), patient_listener());
    child.line.say_address(listener.local_addr());
    let join = |worker: &mut Worker| listener.accept(worker, PATIENCE).unwrap();
    each_way(len, &mut child.line, join, Way::lead);
    child.join();
}

struct Way {
    worker: Worker,
    peer: Peer,
    reach: Reach,
    protocol: &'static str,
    /// It differs from way to way, so that what an earlier one left is wrong.
    seed: u64,
    has_rma: bool,
}

fn each_way(
    len: usize,
    line: &mut Line,
    mut join: impl FnMut(&mut Worker) -> Peer,
    part: fn(&mut Way, Buffer) -> Buffer,
) {
    line.wait_for_ever();
    let (mut buffer, mut last_reach) = (rclink_host::allocate(len).unwrap(), None);
    for ((reach, scheme, protocol), seed) in WAYS.into_iter().zip((1..).step_by(2)) {
        let mut config = untimed_config();
        config.worker.rendezvous_threshold = Threshold::From(1 << 20);
        config.worker.rendezvous_scheme = scheme;
        let mut device = Shm::new().unwrap();
        if reach == Reach::Requests {
            device = device.without_kernel_copies();
        }
        let mut worker = worker_with(device, &config);
        if reach == Reach::Mapping {
            buffer = worker.allocate(len).unwrap();
        }
        if last_reach.is_none() || reach == Reach::Mapping {
            // This takes the page faults out of the timings.
            fill(&mut buffer, 0);
        }
        line.meet();
        let (peer, has_rma) = (join(&mut worker), last_reach.replace(reach) != Some(reach));
        let mut way = Way { worker, peer, reach, protocol, seed, has_rma };
        buffer = part(&mut way, buffer);
        line.meet();
    }
}

impl Way {
    fn lead(&mut self, mut buffer: Buffer) -> Buffer {
        let explanation = self.worker.explain(self.peer, Selector::new(Operation::Send)).unwrap();
        assert_eq!(explanation.ranges().last().unwrap().protocol, self.protocol);
        fill(&mut buffer, self.seed);
        buffer = self.timed(self.protocol, |worker, peer| worker.start_send(peer, Tag(1), buffer));
        if self.has_rma {
            let key = RegionKey::from_bytes(&self.hear()).unwrap();
            fill(&mut buffer, 0);
            buffer = self.timed("get", |worker, peer| worker.start_get(peer, &key, 0, buffer));
            verify(&buffer, self.seed);
            fill(&mut buffer, self.seed + 1);
            buffer = self.timed("put", |worker, peer| worker.start_put(peer, &key, 0, buffer));
            self.worker.send(self.peer, Tag(2), &[], PATIENCE).unwrap();
        }
        buffer
    }

    fn follow(&mut self, buffer: Buffer) -> Buffer {
        let receive =
            self.worker.start_receive(Filter::from_peer(self.peer, Tag(1)), buffer).unwrap();
        let received = self.finish(receive);
        assert_eq!(received.envelope.unwrap().len, received.data.len());
        let mut buffer = received.into_result().unwrap();
        verify(&buffer, self.seed);
        if self.has_rma {
            let mut region = Region::new(buffer);
            let key = self.worker.expose(&mut region, Access::READ | Access::WRITE).unwrap();
            self.worker.send(self.peer, Tag(2), &key.to_bytes(), PATIENCE).unwrap();
            self.hear();
            self.worker.revoke(&mut region).unwrap();
            buffer = region.into_buffer().unwrap();
            verify(&buffer, self.seed + 1);
        }
        buffer
    }

    /// A target sees no event in all the time that the other side gets, checks and puts.
    fn finish<T: Returned>(&mut self, request: Request<T>) -> Finished<T> {
        sleep_within(&mut self.worker, 10 * PATIENCE, |worker| worker.take(request).unwrap())
    }

    fn hear(&mut self) -> Vec<u8> {
        let room = rclink_host::allocate(256).unwrap();
        let receive =
            self.worker.start_receive(Filter::from_peer(self.peer, Tag(2)), room).unwrap();
        let received = self.finish(receive);
        received.data[..received.envelope.unwrap().len].to_vec()
    }

    fn timed(
        &mut self,
        name: &str,
        start: impl FnOnce(&mut Worker, Peer) -> Result<Request<Buffer>, Refused<Buffer>>,
    ) -> Buffer {
        let began = Instant::now();
        let request = start(&mut self.worker, self.peer).unwrap();
        let buffer = self.finish(request).into_result().unwrap();
        if name == "put" {
            let flush = self.worker.start_flush(self.peer).unwrap();
            self.finish(flush).status.unwrap();
        }
        eprintln!("{} bytes by {name}, {:?}: {:.2?}", buffer.len(), self.reach, began.elapsed());
        buffer
    }
}
