//! A unit test of a program's own protocol, under injected faults: a log that is replicated
//! exactly once and in order, over connections that keep breaking.

use std::time::Duration;

use rclink::prelude::*;
use rclink::{Config, Error, Filter, Peer, Tag, Worker};
use rclink_host::connect_workers;
use rclink_host::loopback::{Odds, WorkerPair, faults, worker_pair};

const PATIENCE: Duration = Duration::from_secs(60);

/// One connection's worth of the leader. A record's tag is its position in the log.
struct Leader {
    follower: Peer,
    /// Where to go on from, once the follower has said.
    next: Option<u64>,
}

impl Leader {
    fn step(&mut self, worker: &mut Worker<impl IfaceOps>, log: &[u8]) -> Result<(), Error> {
        worker.progress();
        if let Some(greeting) = worker.claim(Filter::ANY) {
            self.next = Some(greeting.envelope.tag.0);
            worker.discard(greeting)?;
        }
        if let Some(next) = &mut self.next
            && let Some(&record) = log.get(*next as usize)
        {
            match worker.try_send(self.follower, Tag(*next), &[record]) {
                Ok(()) => *next += 1,
                Err(Error::TryAgain(_)) => {}
                Err(error) => return Err(error),
            }
        }
        worker.status(self.follower)
    }
}

/// One connection's worth of the follower, which first says how much of the log it has.
struct Follower {
    leader: Peer,
    has_greeted: bool,
}

impl Follower {
    fn step(&mut self, worker: &mut Worker<impl IfaceOps>, log: &mut Vec<u8>) -> Result<(), Error> {
        worker.progress();
        let next = Tag(log.len() as u64);
        if !self.has_greeted {
            self.has_greeted = worker.try_send(self.leader, next, &[]).is_ok();
        } else if let Some(message) = worker.claim(next) {
            let mut record = [0];
            worker.receive(message, &mut record, PATIENCE)?;
            log.extend(record);
        }
        worker.status(self.leader)
    }
}

/// Gives the follower's log, and how often the connection broke.
fn replicate(seed: u64, log: &[u8]) -> Result<(Vec<u8>, u32), Box<dyn std::error::Error>> {
    let WorkerPair { mut a, mut b, a_to_b, b_to_a } = worker_pair(&Config::small())?;
    let mut odds = Odds::NEVER;
    (odds.full_queue, odds.delay, odds.qp_death) = (5, 10, 50);
    faults(&a).set_odds(seed, odds);
    faults(&b).set_odds(!seed, odds);

    let (mut copy, mut peers) = (Vec::new(), (a_to_b, b_to_a));
    for breaks in 0..1000 {
        let mut leader = Leader { follower: peers.0, next: None };
        let mut follower = Follower { leader: peers.1, has_greeted: false };
        while leader.step(&mut a, log).and(follower.step(&mut b, &mut copy)).is_ok() {
            if copy.len() >= log.len() {
                return Ok((copy, breaks));
            }
        }
        a.abort(peers.0)?;
        b.abort(peers.1)?;
        peers = connect_workers(&mut a, &mut b)?;
    }
    Err("the follower never caught up".into())
}

#[test]
fn the_follower_gets_each_record_once_and_in_order() {
    let log: Vec<u8> = (0..=255).collect();
    for seed in 0..20 {
        let (copy, breaks) = replicate(seed, &log).unwrap();
        assert_eq!(copy, log, "seed {seed}");
        assert!(breaks > 0, "seed {seed} never broke the connection");
    }
}
