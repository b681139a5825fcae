//! Long messages: bulk buffers, their loans, and streaming.

use rclink::Fault;
use rclink::device::Inline;

use super::tests::{connect, opened, shared_bytes};
use super::*;
use crate::ring::{BULK_BYTES, Distance, Tag};

const LEN: usize = 8000;

/// Two devices, and for each of their QPs the numbers and lengths of the messages in flight.
struct Pair {
    a: Shm,
    b: Shm,
    in_flight: Vec<VecDeque<(usize, usize)>>,
    sent: usize,
    now: Instant,
}

impl Pair {
    fn new(qps: u16) -> Self {
        let (mut a, mut b) = (opened(qps), opened(qps));
        let in_flight = vec![VecDeque::new(); qps.into()];
        (0..qps).for_each(|index| _ = connect(&mut a, &mut b, index));
        let mut pair = Self { a, b, in_flight, sent: 0, now: Instant::default() };
        pair.review();
        pair
    }

    fn message(number: usize, len: usize) -> Vec<u8> {
        let bytes: Vec<u8> = (0..251).map(|byte| byte ^ number as u8).collect();
        let mut message = bytes.repeat(len.div_ceil(bytes.len()));
        message.truncate(len);
        message
    }

    /// Sends by each of the device's three ways in turn. Returns whether there was room.
    fn send(&mut self, index: usize, len: usize) -> bool {
        let (slot, message) = (QpSlot::new(index as u16), Self::message(self.sent, len));
        let work = Inline::new(Default::default(), Default::default(), None, len);
        let is_sent = match self.sent % 3 {
            0 => self.a.post_inline(slot, work, |to| to.copy_from_slice(&message)).is_ok(),
            1 if len > 2000 => {
                let (head, payload) = message[1..].split_at(self.sent % 64);
                self.a.try_send_slices(slot, message[0], [head, payload])
            }
            _ => {
                let fill = |to: &mut [u8]| to.copy_from_slice(&message[1..]);
                self.a.try_send(slot, message[0], len - 1, fill).is_ok()
            }
        };
        if is_sent {
            self.in_flight[index].push_back((self.sent, len));
            self.sent += 1;
        }
        is_sent
    }

    fn receive(&mut self) -> bool {
        let Some(arrival) = self.b.poll_receive() else { return false };
        let (number, len) = self.in_flight[arrival.slot.unwrap().index()].pop_front().unwrap();
        // SAFETY: the bytes stay as they are until the next poll.
        let bytes = unsafe { arrival.bytes.as_ref() };
        assert!(bytes == Self::message(number, len), "message {number}");
        true
    }

    fn drain(&mut self) {
        while self.receive() {}
        assert!(self.in_flight.iter().all(VecDeque::is_empty));
    }

    fn review(&mut self) {
        self.now = self.now + Duration::from_millis(100);
        assert_eq!([self.a.tick(self.now), self.b.tick(self.now)], [None; 2]);
    }

    /// Sends enough for a QP to get a buffer, and for its peer to map that.
    fn warm_up(&mut self, index: usize) {
        for _ in 0..100 {
            assert!(self.send(index, LEN));
            self.drain();
        }
    }

    /// Sends until a QP is full, and gives how many messages that took.
    fn fill(&mut self, index: usize) -> usize {
        (0..).take_while(|_| self.send(index, LEN)).count()
    }

    fn loans(&self) -> Vec<bool> {
        self.a.qps.iter().map(|qp| qp.long_sends.loan.is_some()).collect()
    }
}

#[test]
fn a_busy_qp_gets_a_buffer_whose_pages_go_back_once_it_is_idle() {
    let mut p = Pair::new(1);
    assert!(p.fill(0) < 20);
    p.drain();
    p.warm_up(0);
    assert!(p.fill(0) > BULK_BYTES / LEN);
    assert!(shared_bytes(&p.a) > BULK_BYTES && p.a.next_deadline().is_some());
    p.drain();
    (0..2).for_each(|_| p.review());
    assert!(shared_bytes(&p.a) < BULK_BYTES / 4 && p.a.next_deadline().is_none());

    // The second time it keeps them for longer.
    p.warm_up(0);
    p.fill(0);
    p.drain();
    (0..3).for_each(|_| p.review());
    assert!(p.loans() == [false] && shared_bytes(&p.a) > BULK_BYTES);
    (0..3).for_each(|_| p.review());
    assert!(shared_bytes(&p.a) < BULK_BYTES / 4);
}

#[test]
fn a_buffer_stays_with_its_unread_messages_even_after_their_qp_is_destroyed() {
    let mut p = Pair::new(3);
    (0..3).for_each(|index| p.warm_up(index));
    assert_eq!(p.loans(), [true, true, false]);
    (0..2).for_each(|index| _ = p.fill(index));
    p.a.destroy_qp(QpSlot::new(0)).unwrap();
    for _ in 0..10 {
        p.now = p.now + Duration::from_millis(100);
        assert_eq!(p.a.tick(p.now), None);
    }
    assert!(p.fill(2) > 0 && p.loans() == [false, true, false]);
    assert!(shared_bytes(&p.a) > 2 * BULK_BYTES);
    p.drain();

    p.b.destroy_qp(QpSlot::new(0)).unwrap();
    (0..2).for_each(|_| p.review());
    (1..3).for_each(|index| p.warm_up(index));
    assert_eq!(p.loans(), [false, true, true]);
}

#[test]
fn messages_of_any_length_arrive_whole_and_in_order_while_loans_come_and_go() {
    for seed in 1..=4_u64 {
        let (mut p, mut state) = (Pair::new(3), seed);
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % limit
        };
        let mut loans = 0;
        for _ in 0..150 {
            let index = below(3);
            p.a.may_stream = below(2) == 0;
            p.a.qps[index].long_sends.distance = Distance::far();
            for _ in 0..below(200) {
                let longest = [100, 8256, 8256, 8256][below(4)];
                if p.sent.is_multiple_of(5) {
                    // It then passes for an answer, which is stored in another way.
                    p.a.qps[index].long_sends.last_heard = u64::MAX;
                }
                p.send(index, 1 + below(longest));
                (0..below(3)).for_each(|_| _ = p.receive());
            }
            loans += usize::from(p.loans()[index]);
            if below(12) == 0 {
                (0..=below(3)).for_each(|_| p.review());
            }
        }
        p.drain();
        assert!((10..140).contains(&loans), "seed {seed} had {loans} rounds with a loan");
    }
}

#[test]
fn a_descriptor_that_lies_outside_a_mapped_buffer_fails_its_qp() {
    let end = BULK_BYTES as u64;
    let cases = [(false, [0, 8]), (true, [end - 7, 8]), (true, [0, 8257]), (true, [8, u64::MAX])];
    for (has_buffer, descriptor) in cases {
        let mut p = Pair::new(1);
        if has_buffer {
            p.warm_up(0);
        }
        let producer = &mut p.a.qps[0].producer;
        let record = producer.reserve(size_of_val(&descriptor)).unwrap().unwrap();
        // SAFETY: the body is reserved, aligned and that long.
        unsafe { record.body().cast().write(descriptor) };
        _ = producer.commit(record, Tag::DESCRIPTOR);
        assert!(!p.receive());
        assert_eq!(p.b.tick(p.now), Some(DeviceEvent::QpFailed(QpSlot::new(0), Fault::Protocol)));
    }
}
