//! What only the device's insides can show.

use rclink::device::{Inline, Path, Queues};
use rclink::{Config, Fault, Mtu, SetupErrorKind};

use super::qp::Phase;
use super::*;
use crate::ring::Tag;

fn opened(qps: u16) -> Shm {
    let (mut device, mut config) = (Shm::new().unwrap(), Config::new());
    config.max_endpoints = qps;
    device.open(&config, &Queues::of(&config)).unwrap();
    device
}

fn connect(a: &mut Shm, b: &mut Shm, index: u16) -> QpSlot {
    let slot = QpSlot::new(index);
    let [to_a, to_b] = [&mut *a, &mut *b]
        .map(|end| Path::new(end.address(), end.create_qp(slot).unwrap(), Mtu::Bytes4096, 1));
    a.connect_qp(slot, &to_b).unwrap();
    b.connect_qp(slot, &to_a).unwrap();
    slot
}

fn send(device: &mut Shm, slot: QpSlot, len: usize) {
    let work = Inline::new(Default::default(), Default::default(), None, len);
    device.post_inline(slot, work, |bytes| bytes.fill(1)).unwrap();
}

fn tick(device: &mut Shm) -> Option<DeviceEvent> {
    device.tick(Instant::default())
}

/// The memory in the rings from `device` to the peer of `slot`.
fn ring_bytes(device: &mut Shm, slot: QpSlot) -> usize {
    let link = device.qps[slot.index()].route.as_ref().unwrap().link;
    let own = device.links.get(link).unwrap().own.as_ref().unwrap();
    rustix::fs::fstat(&own.channels.segment).unwrap().st_blocks as usize * 512
}

#[test]
fn an_idle_endpoint_takes_one_page_and_is_not_polled() {
    const QPS: u16 = 4096;
    let (mut a, mut b) = (opened(QPS), opened(QPS));
    let slots: Vec<_> = (0..QPS).map(|index| connect(&mut a, &mut b, index)).collect();
    for _ in 0..4 {
        send(&mut a, slots[7], 8);
        assert!(b.poll_receive().is_some());
        assert_eq!(tick(&mut b), None);
    }
    assert_eq!(b.poller.count(), 1);

    slots.iter().for_each(|slot| send(&mut a, *slot, 8));
    assert_eq!(std::iter::from_fn(|| b.poll_receive()).count(), slots.len());
    assert_eq!(ring_bytes(&mut a, slots[0]), slots.len() * rustix::param::page_size());
}

#[test]
fn a_lone_message_starts_no_burst_and_a_backlog_does() {
    let (mut a, mut b) = (opened(2), opened(2));
    let slot = connect(&mut a, &mut b, 1);
    let mut exchange = |count| {
        (0..count).for_each(|_| send(&mut a, slot, 100));
        let arrivals = std::iter::from_fn(|| b.poll_receive());
        Vec::from_iter(arrivals.inspect(|at| assert_eq!(at.slot, Some(slot))).map(|at| at.more))
    };
    assert_eq!([exchange(1), exchange(1)], [[false]; 2]);
    assert_eq!(exchange(3), [false, true, true]);
    assert_eq!(exchange(1), [false]);
}

#[test]
fn a_send_completes_on_post_only_while_the_qp_is_ready_and_has_room() {
    let (mut a, mut b) = (opened(1), opened(1));
    let slot = connect(&mut a, &mut b, 0);
    send(&mut a, slot, 8);
    let try_send = |a: &mut Shm, len| a.try_send(slot, 7, len, |bytes| bytes.fill(1)).is_ok();
    let too_long = a.shape.max_body();
    assert!(!try_send(&mut a, too_long) && !try_send(&mut a, usize::MAX));
    let sent = (0..10_000).take_while(|_| try_send(&mut a, 100)).count();
    assert!((1..10_000).contains(&sent));
    assert_eq!(std::iter::from_fn(|| b.poll_receive()).count(), 1 + sent);
    assert!(try_send(&mut a, 8000));
    a.stop_qp(slot);
    assert!(!try_send(&mut a, 8) && a.poll_send().is_none());
}

#[test]
fn a_ring_is_freed_when_both_ends_have_left_in_either_order() {
    let (mut a, mut b) = (opened(2), opened(2));
    let kept = connect(&mut a, &mut b, 0);
    let before = ring_bytes(&mut a, kept);
    for writer_is_first in [true, false] {
        let slot = connect(&mut a, &mut b, 1);
        send(&mut a, slot, 8000);
        let [first, last] = if writer_is_first { [&mut a, &mut b] } else { [&mut b, &mut a] };
        first.destroy_qp(slot).unwrap();
        assert_eq!(last.poll_receive().is_some(), writer_is_first);
        last.destroy_qp(slot).unwrap();
        assert_eq!(ring_bytes(&mut a, kept), before);
    }
}

#[test]
fn a_freed_buffer_gives_back_its_memory_even_after_the_device_has_gone() {
    let mut device = opened(1);
    let heap = Arc::clone(&device.heap);
    let used = || rustix::fs::fstat(&heap.segment).unwrap().st_blocks;
    let mut buffer = device.allocate(1 << 20).unwrap();
    assert_eq!(device.allocate(1 << 60).unwrap_err().kind(), SetupErrorKind::Exhausted);
    drop(device);
    buffer.fill(1);
    assert!(used() > 0);
    drop(buffer);
    assert_eq!(used(), 0);
}

#[test]
fn a_malformed_request_fails_both_ends_of_its_qp_alone() {
    let (mut a, mut b) = (opened(2), opened(2));
    let spared = connect(&mut a, &mut b, 0);
    for kind in Tag::MESSAGE + 1..16 {
        for len in [0, 15, 16, 24, 40, 4000] {
            let slot = connect(&mut a, &mut b, 1);
            let producer = &mut a.qps[slot.index()].producer;
            let record = producer.reserve(len).unwrap().unwrap();
            // SAFETY: the body is reserved.
            unsafe { record.body().as_mut() }.fill(0xff);
            _ = producer.commit(record, kind);
            assert!(b.poll_receive().is_none());
            assert_eq!(tick(&mut b), Some(DeviceEvent::QpFailed(slot, Fault::Protocol)));
            assert!(matches!(tick(&mut a), Some(DeviceEvent::QpFailed(qp, _)) if qp == slot));
            for end in [&mut a, &mut b] {
                assert_eq!((tick(end), end.phase(spared)), (None, Phase::Ready));
                end.destroy_qp(slot).unwrap();
            }
        }
    }
}

#[test]
fn a_file_that_could_shrink_or_is_too_short_is_not_mapped() {
    let unsealed = rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    assert!(Segment::adopt(unsealed).is_none());
    let short = Segment::create(c"test", 8).unwrap();
    assert!(Shared::<Doorbell>::map(&short, Rights::Read).is_err());
}

#[test]
fn peers_cannot_write_the_table_of_keys() {
    let segment = &opened(1).registry.segment;
    assert!(segment.map(0, 8, Rights::Read).is_ok());
    assert!(segment.map(0, 8, Rights::ReadWrite).is_err());
}
