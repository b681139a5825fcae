//! A seeded mix of sends, receives, cancellations and faults, checked against a model.

use rclink::{Access, Atomic, AtomicMode, RegionKey};

use crate::prelude::*;

on_every_backend!(
    a_random_mix_matches_as_the_model_does,
    every_request_of_a_random_mix_ends_when_its_connection_does
);

without_rma!(
    a_random_mix_matches_as_the_model_does,
    every_request_of_a_random_mix_ends_when_its_connection_does,
);

#[derive(Debug)]
struct Send {
    tag: Tag,
    bytes: Vec<u8>,
    request: Request<Buffer>,
}

#[derive(Debug)]
struct Receive {
    /// `None` accepts any.
    tag: Option<Tag>,
    room: usize,
    request: Request<Buffer>,
}

/// The traffic of one direction. With one sender, each receive in turn gets the earliest message
/// that is left and that it accepts, however the two sides interleave.
#[derive(Debug, Default)]
struct Flow {
    sends: Vec<Send>,
    receives: Vec<Receive>,
}

impl Flow {
    fn act(&mut self, dice: &mut Dice, from: &mut Station, to: Peer, at: &mut Station) {
        let tag = Tag(dice.below(3));
        let len = dice.pick(&[0, 8, 16, 17, 100, 1015, 1016, SEVERAL, 4000, 9000]);
        if dice.below(2) == 0 {
            let bytes = pattern(dice.below(1000), len);
            let label = dice.pick(&[tag.into(), tag.into(), Label::synchronous(tag)]);
            let request = from.offer(to, label, &bytes);
            self.sends.push(Send { tag, bytes, request });
        } else {
            let (tag, room) = (dice.pick(&[Some(tag), Some(tag), None]), dice.pick(&[len, 9000]));
            let request = at.ask(tag.map_or(Filter::ANY, Filter::from), room);
            self.receives.push(Receive { tag, room, request });
        }
        // A receive that nothing matches comes and goes without disturbing the rest.
        if dice.below(8) == 0 {
            let stray = at.ask(Tag(9), 0);
            at.abandon(stray).unwrap();
        }
    }

    /// Adds a wildcard for each message, so that none is left to hold up those behind it.
    fn complete(&mut self, at: &mut Station) {
        for _ in &self.sends {
            self.receives.push(Receive {
                tag: None,
                room: 9000,
                request: at.ask(Filter::ANY, 9000),
            });
        }
    }

    fn check(mut self, p: &mut Duo) {
        let mut unmatched = Vec::new();
        for Receive { tag, room, request } in self.receives {
            let accepts = |send: &Send| tag.is_none_or(|tag| tag == send.tag);
            let Some(index) = self.sends.iter().position(accepts) else {
                unmatched.push(request);
                continue;
            };
            let (send, received) = (self.sends.remove(index), p.on_b(request));
            let (envelope, len) = (received.envelope.unwrap(), send.bytes.len());
            assert_eq!((envelope.tag, envelope.len), (send.tag, len));
            assert_eq!(received.status.err(), (room < len).then_some(Error::Truncated));
            assert!(received.data[..room.min(len)] == send.bytes[..room.min(len)]);
            assert_eq!(p.on_a(send.request).status, Ok(()));
        }
        for request in unmatched {
            p.b.cancel(request).unwrap();
            assert_eq!(p.on_b(request).status, Err(Error::Canceled));
        }
    }
}

fn a_random_mix_matches_as_the_model_does(rig: &Rig) {
    for seed in 0..if rig.clock.devices_run_alone() { 5 } else { 40 } {
        println!("seed {seed}");
        let (mut dice, mut odds) = (Dice::new(seed), Odds::NEVER);
        (odds.full_queue, odds.delay) = (dice.pick(&[0, 3, 20]), dice.pick(&[0, 5]));
        rig.restart();
        // The two sides differ in their settings.
        let [a, b] = [(); 2].map(|()| {
            let config = worker_config(|c| {
                (c.fc_window, c.tx_queue_len) = (dice.pick(&[2, 64]), dice.pick(&[2, 64]));
                c.segment_size = dice.pick(&[256, 1024]);
                c.max_completions = dice.pick(&[2, 256]);
                c.max_registrations = dice.pick(&[4, 128]);
                c.worker.max_requests = 512;
                c.worker.protocol_tables = dice.pick(&[1, 64]);
                c.worker.unexpected_messages = dice.pick(&[1, 4, 32]);
                c.worker.unexpected_bytes = dice.pick(&[0, 1024, 32 * 1024]);
                if let Some(protocol) = Protocol::ALL.get(dice.below(8) as usize) {
                    protocol.force(&mut c.worker);
                }
            });
            rig.station_on(&config, |device| device.with_odds(seed, odds))
        });
        let (mut p, mut out, mut back) = (Duo::new(a, b), Flow::default(), Flow::default());
        for _ in 0..200 {
            match dice.below(4) {
                0 => out.act(&mut dice, &mut p.a, p.ab, &mut p.b),
                1 => back.act(&mut dice, &mut p.b, p.ba, &mut p.a),
                2 => _ = p.a.poll(),
                _ => _ = p.b.poll(),
            }
        }
        out.complete(&mut p.b);
        back.complete(&mut p.a);
        out.check(&mut p);
        p = Duo { a: p.b, b: p.a, ab: p.ba, ba: p.ab };
        back.check(&mut p);
        p.until_idle();
    }
}

/// Starts some operation, unless the peer has ended.
fn start_any(
    dice: &mut Dice,
    w: &mut Station,
    to: Peer,
    key: &RegionKey,
) -> Option<Request<Buffer>> {
    let len = dice.pick(&[0, 8, 500, SEVERAL, 9000]);
    let (ones, zeros) = (plain(&vec![1; len]), plain(&vec![0; len]));
    match dice.below(9) {
        0 | 1 => w.start_send(to, TAG, ones).ok(),
        2 => w.start_send(to, Label::synchronous(TAG), ones).ok(),
        3..6 => w.start_receive(Filter::from_peer(to, TAG), zeros).ok(),
        6 => w.start_put(to, key, 8, ones).ok(),
        7 => w.start_get(to, key, 8, zeros).ok(),
        _ => {
            let _ = w.post_atomic(to, key, 0, Atomic::Add(1_u64)).and_then(|()| w.fence(to));
            None
        }
    }
}

fn every_request_of_a_random_mix_ends_when_its_connection_does(rig: &Rig) {
    for seed in 0..if rig.clock.devices_run_alone() { 4 } else { 100 } {
        println!("seed {seed}");
        let (mut dice, mut odds) = (Dice::new(seed), Odds::NEVER);
        (odds.full_queue, odds.delay, odds.qp_death) = (5, 5, dice.pick(&[0, 100]));
        let config = worker_config(|c| {
            (c.fc_window, c.tx_queue_len) = (dice.pick(&[2, 64]), dice.pick(&[2, 64]));
            c.worker.unexpected_messages = dice.pick(&[2, 32]);
            dice.pick(&Protocol::ALL).force(&mut c.worker);
        });
        let mut p =
            rig.duo_on(&config, |device| device.without(Feature::Atomics).with_odds(seed, odds));
        let mut regions =
            [&mut p.a, &mut p.b].map(|w| w.region(&[1; 9008], AtomicMode::Cpu, Access::all()));
        let (mut requests, closes_at) = ([Vec::new(), Vec::new()], 60 + dice.below(60));
        for step in 0..150 {
            let side = dice.below(2) as usize;
            let (w, to) = if side == 0 { (&mut p.a, p.ab) } else { (&mut p.b, p.ba) };
            match dice.below(8) {
                _ if step == closes_at => _ = w.start_close(to).map(|close| w.abandon(close)),
                0..3 => requests[side].extend(start_any(&mut dice, w, to, &regions[1 - side].1)),
                3 if !requests[side].is_empty() => w.cancel(dice.pick(&requests[side])).unwrap(),
                _ => _ = w.poll(),
            }
        }

        // The peer of the side that closed may be gone already.
        let _ = (p.a.abort(p.ab), p.b.abort(p.ba));
        for (side, request) in
            (0..2).flat_map(|side| requests[side].iter().map(move |&r| (side, r)))
        {
            let ended = if side == 0 { p.on_a(request) } else { p.on_b(request) };
            assert_ne!(ended.status, Err(Error::ConnectionLost(Fault::Protocol)));
            if let Ok(()) | Err(Error::Truncated) = ended.status {
                let len = ended.envelope.map_or(usize::MAX, |envelope| envelope.len);
                assert!(ended.data.iter().take(len).all(|&byte| byte == 1));
            }
        }
        // A close keeps what has not been received.
        for w in [&mut p.a, &mut p.b] {
            while let Some(event) = w.next_event() {
                let Event::ActiveMessage(message) = event else { continue };
                w.discard(message).unwrap();
            }
            while let Some(message) = w.claim(Filter::ANY) {
                w.discard(message).unwrap();
            }
        }
        p.a.revoke(&mut regions[0].0).unwrap();
        p.b.revoke(&mut regions[1].0).unwrap();
        p.until_disconnected();
    }
}
