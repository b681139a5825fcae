//! Random operations, on small pools and devices with random faults.

use std::collections::VecDeque;

use rclink_loopback::{Odds, Tally};

use crate::prelude::*;

on_every_backend!(
    random_operations_all_take_effect_through_full_queues_and_delays,
    random_operations_all_end_once_while_endpoints_die,
);

const LINKS: usize = 3;

/// One direction of one connection.
#[derive(Debug)]
struct Stream {
    from: Endpoint,
    to: Endpoint,
    /// The messages accepted, which are numbered from 0.
    sent: u64,
}

/// A node's half of a run.
#[derive(Debug)]
struct Side {
    streams: Vec<Stream>,
    /// Its first word takes atomics, and its second puts and gets.
    target: (rclink::Region, RemoteKey),
    added: u64,
    unfinished: VecDeque<(Completion, Operation)>,
    buffers: Vec<Buffer>,
}

impl Side {
    fn act(&mut self, node: &mut Node, roll: u64) {
        let stream = &mut self.streams[(roll >> 8) as usize % LINKS];
        let (to, key) = (stream.from, self.target.1);
        let result = match Operation::ALL.get(roll as usize % 20) {
            Some(operation) => {
                let operation = operation.or_send(node);
                let Some(buffer) = self.buffers.pop() else { return };
                let (mut buffer, is_atomic) =
                    (Some(buffer), Operation::ATOMICS.contains(&operation));
                let key = if is_atomic { key } else { key.at(8) };
                let started =
                    operation.start_numbered(&mut **node, to, key, &mut buffer, stream.sent);
                self.buffers.extend(buffer);
                started.map(|completion| {
                    self.unfinished.extend(completion.map(|completion| (completion, operation)));
                    self.added += if is_atomic { stream.sent } else { 0 };
                    stream.sent += u64::from(Operation::MESSAGES.contains(&operation));
                })
            }
            None => match roll % 20 {
                13 => node.fence(to),
                14 => node.check(to),
                15 => node
                    .flush(to)
                    .map(|flush| flush.into_iter().for_each(|f| node.abandon(f).unwrap())),
                _ => node.pending_add(to, stream.sent).map(|_| stream.sent += 1),
            },
        };
        assert!(matches!(result, Ok(()) | Err(Error::TryAgain(_) | Error::ConnectionLost(_))));
    }

    fn collect(&mut self, node: &mut Node, mortal: bool) {
        self.unfinished.retain(|&(completion, operation)| {
            let Some(done) = node.try_finish(completion) else { return true };
            assert!(done.status.is_ok() || mortal, "{operation:?}: {done:?}");
            assert_eq!(done.buffers.len(), usize::from(operation.takes_buffer()));
            self.buffers.extend(done.buffers);
            false
        });
    }
}

/// Returns what each device saw.
fn run(rig: &Rig, seed: u64, qp_death: u32) -> [Tally; 2] {
    println!("seed {seed}");
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut roll = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        state >> 32
    };
    let mut size = |least: u16| least + (roll() % 8) as u16;
    let config = impatient(|c| {
        (c.tx_queue_len, c.tx_cq_len, c.tx_buffers) = (size(2), size(2).into(), size(2));
        (c.rx_queue_len, c.fc_window, c.max_completions) = (size(2), size(1), size(2));
        (c.max_pending, c.tx_get_bytes, c.retry_count) = (size(0), Some(size(8).into()), 6);
        c.rnr_timeout = Duration::from_micros(100);
    });
    let missing = [Feature::Inline, Feature::EmptyWrite, Feature::Fence].get(seed as usize % 4);
    let mut p =
        rig.pair_on(&config, |device| missing.into_iter().copied().fold(device, Faulty::without));
    let links = [Link { ab: p.ab, ba: p.ba }, p.link(), p.link()];
    let free = p.a.free();
    let side = |node: &mut Node, peer: &mut Node, ends: fn(&Link) -> (Endpoint, Endpoint)| Side {
        streams: links.iter().map(ends).map(|(from, to)| Stream { from, to, sent: 0 }).collect(),
        target: peer.region(&[0; 16], Access::all()),
        added: 0,
        unfinished: VecDeque::new(),
        buffers: (0..8).map(|_| node.buffer(&[0; 8])).collect(),
    };
    let mut a = side(&mut p.a, &mut p.b, |link| (link.ab, link.ba));
    let mut b = side(&mut p.b, &mut p.a, |link| (link.ba, link.ab));
    let mut odds = Odds::NEVER;
    (odds.full_queue, odds.delay, odds.qp_death) = (8, 8, qp_death);
    p.a.device().set_odds(roll(), odds);
    p.b.device().set_odds(roll(), odds);

    let mortal = qp_death > 0;
    for _ in 0..if rig.clock.devices_run_alone() { 400 } else { 1500 } {
        a.act(&mut p.a, roll());
        b.act(&mut p.b, roll());
        if roll() % 2 == 0 {
            p.poll();
            rig.clock.advance(Duration::from_micros(50));
            a.collect(&mut p.a, mortal);
            b.collect(&mut p.b, mortal);
        }
    }

    p.until("everything to end", |p| {
        let ended = [(&mut a, &mut p.a), (&mut b, &mut p.b)].map(|(side, node)| {
            side.collect(node, mortal);
            for stream in &side.streams {
                if node.status(stream.from).is_err() {
                    node.purge(stream.from);
                } else if mortal && node.state(stream.from).window == Some(0) {
                    // Only a probe tells a sender that waits for a grant that none will come.
                    node.check(stream.from).unwrap();
                }
            }
            node.poll_flush_all() && side.unfinished.is_empty()
        });
        ended == [true; 2]
    });
    p.settle();
    // The last messages may have been answered with grants.
    p.until("the flushes", |p| p.a.poll_flush_all() & p.b.poll_flush_all());
    p.settle();
    for (side, node, peer) in [(&a, &p.a, &p.b), (&b, &p.b, &p.a)] {
        assert_eq!((node.free(), side.buffers.len()), (free, 8));
        for stream in &side.streams {
            let arrived = peer.numbers_from(stream.to);
            let survived = node.status(stream.from).is_ok() && peer.status(stream.to).is_ok();
            let expected = if survived { stream.sent } else { arrived.len() as u64 };
            assert_eq!(arrived, Vec::from_iter(0..expected));
            assert!(survived || mortal);
        }
        assert!(mortal || side.target.0.load(0) == Ok(side.added));
    }
    [&p.a, &p.b].map(|node| node.device().tally())
}

fn seeds(rig: &Rig) -> std::ops::Range<u64> {
    0..if rig.clock.devices_run_alone() { 4 } else { 48 }
}

fn random_operations_all_take_effect_through_full_queues_and_delays(rig: &Rig) {
    for seed in seeds(rig) {
        assert!(run(rig, seed, 0).iter().all(|tally| tally.refused > 0));
    }
}

fn random_operations_all_end_once_while_endpoints_die(rig: &Rig) {
    seeds(rig).for_each(|seed| _ = run(rig, seed, 200));
}

#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [1, 1, 2].map(|seed| run(&loopback_rig(), seed, 200));
    assert_eq!(first, again);
    assert_ne!(first, other);
}
