//! A requester that keeps to no window, and a port that holds four frames.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rclink::device::DeviceOps;
use rclink::{Instant, Region};

use crate::bench::*;

const PAYLOAD: usize = 1024;
const ACK: u8 = 0x1f;
/// A fortieth of a NIC's default timeout.
const PROMPTLY: Duration = Duration::from_millis(25);

/// A ConnectX's requester, made of forged frames. It has no timer, so only `b` can make it go back.
struct Requester {
    bench: Bench,
    region: Region,
    frames: Vec<Vec<u8>>,
    /// The syndrome and the index of the packet, for each answer that it has not read.
    answers: Arc<Mutex<Vec<(u8, usize)>>>,
    acknowledged: usize,
    next: usize,
    last_sent: Instant,
    /// Only an ACK gives them back.
    retries: u8,
}

impl Requester {
    /// One that will write `bytes` in messages of so many `packets`.
    fn new(bytes: &[u8], packets: usize) -> Self {
        let (switch, config) = (Switch::new(0, Faults::NONE), Config::small());
        let [a, b] = [(); 2].map(|()| board(&switch, &config, 4));
        let mut bench = Bench::of(switch, a, b, &config);
        bench.reconnect_a_as_nic();
        let (region, key) = region(&mut bench.b, &vec![0; bytes.len()], Access::WRITE);
        bench.lose(|_| true);
        bench.a.put_short(bench.ab, key, &[0; 4]).unwrap();
        let model = bench.frames().pop().unwrap();
        let first = sequence_number(&model);
        let start = u64::from_be_bytes(*model[PACKET + 12..].first_chunk().unwrap());

        let forge = |(index, payload): (usize, &[u8])| {
            let (is_first, is_last) = (index % packets == 0, (index + 1) % packets == 0);
            let mut frame = model[..PACKET + 8].to_vec();
            frame[PACKET] = [[WRITE_MIDDLE, WRITE_LAST], [WRITE_FIRST, WRITE_ONLY]]
                [usize::from(is_first)][usize::from(is_last)];
            let wants_ack = u32::from(is_last || index % 256 == 255) << 31;
            frame.extend((wants_ack | (first + index as u32) & 0xff_ffff).to_be_bytes());
            if is_first {
                frame.extend((start + (index * PAYLOAD) as u64).to_be_bytes());
                frame.extend(&model[PACKET + 20..][..4]);
                frame.extend(((packets * PAYLOAD) as u32).to_be_bytes());
            }
            frame.extend([payload, &[0; 4]].concat());
            reseal(&mut frame);
            frame
        };
        let frames = bytes.chunks(PAYLOAD).enumerate().map(forge).collect();
        let answers = Arc::<Mutex<Vec<_>>>::default();
        let heard = Arc::clone(&answers);
        bench.switch.set_tap(move |frame| {
            let is_answer = opcode(frame) == Some(ACKNOWLEDGE);
            if is_answer {
                let index = sequence_number(frame).wrapping_sub(first) & 0xff_ffff;
                heard.lock().unwrap().push((frame[PACKET + 12], index as usize));
            }
            !is_answer
        });
        Self {
            last_sent: bench.b.now(),
            bench,
            region,
            frames,
            answers,
            acknowledged: 0,
            next: 0,
            retries: 6,
        }
    }

    fn send(&mut self, count: usize) {
        for frame in self.frames[self.next..].iter().take(count) {
            self.bench.switch.inject(frame);
            self.next += 1;
            self.last_sent = self.bench.b.now();
        }
    }

    /// Lets 50 µs pass, and polls `b`.
    fn poll_b(&mut self) {
        self.bench.pass(Duration::from_micros(50));
        self.bench.b.progress(&mut ());
    }

    fn take_answers(&mut self) -> Vec<(u8, usize)> {
        std::mem::take(&mut self.answers.lock().unwrap())
    }

    fn read_answers(&mut self) {
        for (syndrome, index) in self.take_answers() {
            if syndrome == ACK {
                (self.acknowledged, self.retries) = (index + 1, 6);
            } else if index < self.next {
                assert_eq!(syndrome, OUT_OF_SEQUENCE);
                self.retries = self.retries.checked_sub(1).expect("its retries are used up");
                self.next = index;
            }
        }
    }

    /// Sends everything, `rate` frames for each of `b`'s polls, and returns how long that took.
    fn run(&mut self, rate: usize) -> Duration {
        let start = self.bench.b.now();
        while self.acknowledged < self.frames.len() {
            assert!(
                self.bench.b.now().since(self.last_sent) < PROMPTLY,
                "it waits for its timeout"
            );
            // An answer takes a while, in which the port fills again.
            self.send(rate / 2);
            self.read_answers();
            self.send(rate / 2);
            self.poll_b();
        }
        self.bench.b.now().since(start)
    }

    /// The answers that `b` sends in the next 100 ms.
    fn listen(&mut self) -> Vec<(u8, usize)> {
        (0..2000).for_each(|_| self.poll_b());
        self.take_answers()
    }
}

#[test]
fn a_mebibyte_at_line_rate_arrives_whole_with_no_timeout() {
    let bytes = pattern(1, 1 << 20);
    // At 10 Gb/s and all at once, and in messages that end where the port does.
    for (rate, packets) in [(56, 1024), (2048, 1024), (56, 8), (2048, 1)] {
        let mut requester = Requester::new(&bytes, packets);
        let time = requester.run(rate);
        assert!(contents(&requester.region) == bytes);
        assert!(requester.bench.switch.dealt().lost > 1000, "the port was not overrun");
        println!("{rate} frames a poll, {packets} to a message: {time:?}");
        assert!(time < Duration::from_secs(1), "{time:?}");
    }
}

#[test]
fn a_lost_tail_is_acknowledged_up_to_the_gap_and_reported_three_times_at_most() {
    let mut requester = Requester::new(&[1; 3 * PAYLOAD], 3);
    requester.send(2);
    requester.poll_b();
    let device = requester.bench.b.device();
    let wait =
        device.next_deadline().expect("a sleeper would not wake").since(requester.bench.b.now());
    assert!(wait <= Duration::from_millis(1));
    let nak = (OUT_OF_SEQUENCE, 2);
    assert_eq!(requester.listen(), [(ACK, 1), nak, nak, nak]);
    let device = requester.bench.b.device();
    assert_eq!((device.counters().unprompted_naks, device.next_deadline()), (3, None));
}

#[test]
fn a_nak_that_is_lost_is_repeated() {
    let mut requester = Requester::new(&[1; 3 * PAYLOAD], 1);
    requester.next = 1;
    requester.send(2);
    requester.poll_b();
    assert_eq!(requester.take_answers(), [(OUT_OF_SEQUENCE, 0)]);
    requester.run(2);
    assert_eq!(contents(&requester.region), [1; 3 * PAYLOAD]);
}

#[test]
fn a_nic_that_is_slow_or_has_finished_gets_no_nak() {
    let mut requester = Requester::new(&[1; 8 * PAYLOAD], 8);
    for _ in 0..7 {
        requester.send(1);
        // A frame takes this long at 10 Mb/s.
        (0..18).for_each(|_| requester.poll_b());
    }
    requester.send(1);
    let mut answers = requester.listen();
    answers.retain(|&(syndrome, _)| syndrome != ACK);
    assert_eq!(answers, []);
}
