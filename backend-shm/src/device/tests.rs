//! What only the device's insides can show.

use std::ptr::NonNull;

use rclink::device::{Inline, MemorySlot, Path, Queues};
use rclink::{Access, Config, Fault, Mtu, SetupErrorKind};

use super::qp::Phase;
use super::*;
use crate::front::Doorbells;
use crate::ring::Tag;
use crate::segment::{Rights, Segment, Shared};

pub(super) fn opened(qps: u16) -> Shm {
    let (mut device, mut config) = (Shm::new().unwrap(), Config::new());
    config.max_endpoints = qps;
    device.open(&config, &Queues::of(&config)).unwrap();
    device
}

pub(super) fn connect(a: &mut Shm, b: &mut Shm, index: u16) -> QpSlot {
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

/// The memory in the rings that `device` writes, and in its doorbell and its directory.
pub(super) fn shared_bytes(device: &Shm) -> usize {
    rustix::fs::fstat(&device.heap.segment).unwrap().st_blocks as usize * 512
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
    let page = rustix::param::page_size();
    let front = (size_of::<Doorbells>() + 8 * (slots.len() + 1)).next_multiple_of(page);
    assert_eq!(shared_bytes(&a), front + slots.len() * page);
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
    let too_long = a.channels.shape.max_body();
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
    connect(&mut a, &mut b, 0);
    let before = shared_bytes(&a);
    for writer_is_first in [true, false] {
        let slot = connect(&mut a, &mut b, 1);
        send(&mut a, slot, 8000);
        let [first, last] = if writer_is_first { [&mut a, &mut b] } else { [&mut b, &mut a] };
        first.destroy_qp(slot).unwrap();
        assert_eq!(last.poll_receive().is_some(), writer_is_first);
        last.destroy_qp(slot).unwrap();
        assert_eq!(shared_bytes(&a), before);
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
    assert!(Shared::<Doorbells>::map(&short, Rights::Read).is_err());
}

#[test]
fn peers_cannot_write_the_table_of_keys() {
    let device = opened(1);
    let segment = &device.links.host.as_ref().unwrap().table;
    assert!(segment.map(0, 8, Rights::Read).is_ok());
    assert!(segment.map(0, 8, Rights::ReadWrite).is_err());
}

fn path_to(device: &mut Shm, slot: QpSlot) -> Path {
    Path::new(device.address(), device.create_qp(slot).unwrap(), Mtu::Bytes4096, 1)
}

#[track_caller]
fn assert_talk(a: &mut Shm, b: &mut Shm, slot: QpSlot) {
    for _ in 0..2 {
        [&mut *a, &mut *b].into_iter().for_each(Shm::poll_links);
    }
    [&mut *a, &mut *b].into_iter().for_each(|end| send(end, slot, 8));
    for end in [a, b] {
        assert!(end.poll_receive().is_some());
        assert_eq!(end.phase(slot), Phase::Ready);
    }
}

#[test]
fn calls_that_cross_leave_one_socket_on_which_a_sleeper_is_woken() {
    let (mut a, mut b, slot) = (opened(1), opened(1), QpSlot::new(0));
    let (to_a, to_b) = (path_to(&mut a, slot), path_to(&mut b, slot));
    // Connecting would first look for the other's call.
    a.links.join(b.links.address()).unwrap();
    b.links.join(a.links.address()).unwrap();
    a.connect_qp(slot, &to_b).unwrap();
    b.connect_qp(slot, &to_a).unwrap();
    assert_talk(&mut a, &mut b, slot);
    let mut ends = [a, b];
    for _ in 0..2 {
        let [sleeper, sender] = &mut ends;
        assert!((0..3).any(|_| sleeper.arm(rclink::device::Wakeups::all()).is_ok()));
        send(sender, slot, 8);
        assert!(sleeper.links.poll() && sleeper.poll_receive().is_some());
        ends.reverse();
    }
}

#[test]
fn a_qp_that_is_connecting_outlives_the_link_that_its_peer_hangs_up() {
    for polls_between in [false, true] {
        let (mut a, mut b, new) = (opened(2), opened(2), QpSlot::new(1));
        let old = connect(&mut a, &mut b, 0);
        let (to_a, to_b) = (path_to(&mut a, new), path_to(&mut b, new));
        b.connect_qp(new, &to_a).unwrap();
        send(&mut b, new, 5);
        a.destroy_qp(old).unwrap();
        a.links.drop_idle();
        if polls_between {
            b.poll_links();
        }
        a.connect_qp(new, &to_b).unwrap();
        b.poll_links();
        a.poll_links();
        assert_eq!(a.poll_receive().map(|arrival| arrival.bytes.len()), Some(5));
        assert_talk(&mut a, &mut b, new);
    }
}

#[test]
fn the_ring_of_a_reader_that_never_left_it_is_freed_when_that_device_goes() {
    let (mut a, mut b) = (opened(1), opened(1));
    let slot = connect(&mut a, &mut b, 0);
    let one_page = shared_bytes(&a);
    send(&mut a, slot, 8000);
    a.destroy_qp(slot).unwrap();
    a.channels.reap();
    assert!(shared_bytes(&a) > one_page && !a.links.knows(b.links.name()));
    b.links.close();
    a.channels.reap();
    assert!(shared_bytes(&a) < one_page);
}

#[test]
fn qps_that_wait_for_stopped_peers_cost_polls_nothing_and_go_on_when_those_do() {
    const QPS: u16 = 50;
    let (mut a, mut b) = (opened(QPS), opened(QPS));
    let slots: Vec<_> = (0..QPS).map(|index| connect(&mut a, &mut b, index)).collect();
    let post = |a: &mut Shm, slot| {
        let work = Inline::new(Default::default(), Default::default(), None, 8000);
        a.post_inline(slot, work, |_| {}).is_ok()
    };
    slots.iter().for_each(|slot| while post(&mut a, *slot) {});
    assert_eq!((a.busy.len(), tick(&mut a), a.busy.len()), (slots.len(), None, 0));

    while b.poll_receive().is_some() {}
    assert_eq!(tick(&mut a), None);
    assert!(a.has_new_room && a.qps.iter().all(|qp| qp.wanted.is_none()));
}

#[test]
fn a_write_that_has_begun_holds_its_registration_even_after_its_qp_is_destroyed() {
    let (mut a, mut b) = (opened(2), opened(2));
    let [slot, _] = [0, 1].map(|index| connect(&mut a, &mut b, index));
    let mut memory = a.allocate(16).unwrap();
    let [(written, key), (other, _)] = [0, 1].map(|index| {
        let (slot, bytes) = (MemorySlot::new(index), NonNull::from(&mut memory[..]));
        // SAFETY: the memory is not looked at while it is registered.
        (slot, unsafe { a.register(slot, bytes, Access::WRITE) }.unwrap().remote)
    });
    let ring = a.qps[slot.index()].route.as_ref().unwrap().outgoing.ring.clone();
    let doorbells = Shared::<Doorbells>::map(&a.heap.segment, Rights::ReadWrite).unwrap();
    ring.intent().during(key, (&doorbells.writers, slot.index()), || {
        assert_eq!(a.deregister(other), Ok(()));
        for _ in 0..2 {
            assert_eq!(a.deregister(written).unwrap_err().kind(), SetupErrorKind::TryAgain);
            a.destroy_qp(slot).unwrap();
        }
    });
    assert_eq!(a.deregister(written), Ok(()));
}
