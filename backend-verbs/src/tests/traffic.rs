//! Posts, doorbells and polls.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rclink::{Atomic, Fault};

use super::*;
use crate::sys::*;

const TARGET: RemoteAddress = RemoteAddress::new(0x1122_3344_5566, DeviceKey::new(42));

/// The QP and the ids of each `post_send` since the last call.
fn doorbells() -> Vec<(u32, Vec<u64>)> {
    let calls = nic(|nic| core::mem::take(&mut nic.doorbells));
    let calls = calls.iter().filter(|call| !call.is_empty());
    calls
        .map(|call| (call[0].qp, call.iter().map(|posted| posted.request.wr_id).collect()))
        .collect()
}

#[test]
fn inline_works_are_the_same_whether_the_doorbell_is_held_or_not() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    for held in [false, true] {
        if held {
            rig.device.hold_doorbell();
        }
        let write =
            Inline::new(WrId::new(1), WorkFlags::FENCE | WorkFlags::SIGNALED, Some(TARGET), 64);
        rig.device.post_inline(A, write, |bytes| bytes.fill(7)).unwrap();
        rig.send(A, 2, b"abc").unwrap();
        rig.device.ring_doorbell();

        let posted = nic(|nic| core::mem::take(&mut nic.doorbells)).concat();
        let seen: Vec<_> = posted
            .iter()
            .map(|it| (it.request.wr_id, it.request.opcode, it.request.send_flags, &it.bytes[..]))
            .collect();
        let write_flags = IBV_SEND_INLINE | IBV_SEND_FENCE | IBV_SEND_SIGNALED;
        assert_eq!(
            seen,
            [
                (1, IBV_WR_RDMA_WRITE, write_flags, &[7; 64][..]),
                (2, IBV_WR_SEND, IBV_SEND_INLINE, b"abc")
            ]
        );
        // SAFETY: it is a write.
        let rdma = unsafe { posted[0].request.wr.rdma };
        assert_eq!((rdma.remote_addr, rdma.rkey), (TARGET.address, 42));
    }
}

#[test]
fn a_batch_of_every_opcode_goes_in_one_call() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    rig.memory[..8].copy_from_slice(b"abcdefgh");
    let (gather, word) = ([rig.sge(4, 2), rig.sge(0, 3)], [rig.sge(0, 8)]);
    let swap = Atomic::CompareSwap { expected: 5u64, new: 6 };
    let batch = [
        work(0, Opcode::Send, &gather),
        work(1, Opcode::Write(TARGET), &[]),
        work(2, Opcode::Read(TARGET), &word),
        work(3, Opcode::Atomic(TARGET, Atomic::Add(4u64).into()), &word),
        work(4, Opcode::Atomic(TARGET, swap.into()), &word),
    ];
    rig.post(B, &batch).unwrap();
    let posted = nic(|nic| nic.doorbells[0].clone());
    assert_eq!(doorbells(), [(rig.b, vec![0, 1, 2, 3, 4])]);
    let opcodes = [
        IBV_WR_SEND,
        IBV_WR_RDMA_WRITE,
        IBV_WR_RDMA_READ,
        IBV_WR_ATOMIC_FETCH_AND_ADD,
        IBV_WR_ATOMIC_CMP_AND_SWP,
    ];
    assert!(posted.iter().map(|posted| posted.request.opcode).eq(opcodes));
    assert_eq!((&posted[0].bytes[..], posted[1].request.num_sge), (&b"efabc"[..], 0));
    // SAFETY: they are atomics.
    let (add, swap) = unsafe { (posted[3].request.wr.atomic, posted[4].request.wr.atomic) };
    assert_eq!((add.compare_add, swap.compare_add, swap.swap), (4, 5, 6));
    assert_eq!((swap.remote_addr, swap.rkey), (TARGET.address, 42));
}

#[test]
fn a_held_doorbell_rings_once_for_each_run_and_at_any_poll_or_arm() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::with_send_queue(20);
    let endings: [fn(&mut Verbs); 4] = [
        Verbs::ring_doorbell,
        |device| _ = device.poll_send(),
        |device| _ = device.poll_receive(),
        |device| _ = device.arm(Wakeups::all()),
    ];
    for end in endings {
        rig.device.hold_doorbell();
        rig.send(A, 0, b"x").unwrap();
        rig.post(A, &[work(1, Opcode::Write(TARGET), &[])]).unwrap();
        rig.send(B, 2, b"x").unwrap();
        rig.send(A, 3, b"x").unwrap();
        assert_eq!(doorbells(), []);
        end(&mut rig.device);
        rig.send(A, 4, b"x").unwrap();
        assert_eq!(
            doorbells(),
            [(rig.a, vec![0, 1]), (rig.b, vec![2]), (rig.a, vec![3]), (rig.a, vec![4])]
        );
    }
}

#[test]
fn more_works_than_a_chain_holds_keep_their_order_and_bytes() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::with_send_queue(300);
    rig.device.hold_doorbell();
    (0..150).for_each(|id| rig.send(A, id, &[id as u8; 64]).unwrap());
    rig.device.ring_doorbell();
    let sges = [rig.sge(0, 1); 5];
    rig.post(A, &(150..300).map(|id| work(id, Opcode::Send, &sges)).collect::<Vec<_>>()).unwrap();
    let posted = nic(|nic| nic.doorbells.concat());
    assert!(posted.iter().map(|posted| posted.request.wr_id).eq(0..300));
    assert!(posted[..150].iter().all(|posted| posted.bytes == [posted.request.wr_id as u8; 64]));
}

#[test]
fn a_fill_that_panics_posts_nothing() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    rig.device.hold_doorbell();
    rig.send(A, 0, b"x").unwrap();
    let doomed = Inline::new(WrId::new(1), WorkFlags::empty(), None, 8);
    catch_unwind(AssertUnwindSafe(|| rig.device.post_inline(A, doomed, |_| panic!()))).unwrap_err();
    rig.send(A, 2, b"x").unwrap();
    rig.device.ring_doorbell();
    assert_eq!(doorbells(), [(rig.a, vec![0, 2])]);
}

#[test]
fn a_post_that_is_refused_whole_changes_nothing() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    let batch = [work(0, Opcode::Write(TARGET), &[]); 2];
    for (errno, error) in [
        (libc::ENOMEM, PostError::Full),
        (-libc::ENOMEM, PostError::Full),
        (libc::EINVAL, PostError::Failed(Fault::LocalOperation)),
        (libc::EIO, PostError::Failed(Fault::Device)),
    ] {
        nic(|nic| nic.refusal = Some(("post_send", errno)));
        assert_eq!((rig.send(A, 0, b"x"), rig.post(A, &batch)), (Err(error), Err(error)));
    }
    nic(|nic| nic.refusal = None);
    rig.post(A, &batch[..1]).unwrap();
    assert_eq!((doorbells(), rig.device.tick(at_micros(0))), (vec![(rig.a, vec![0])], None));
}

#[test]
fn work_that_was_queued_before_its_doorbell_failed_is_not_offered_for_retry() {
    let _fake = Fake::install(|nic| nic.refusal = Some(("doorbell", libc::ENOMEM)));
    let mut rig = Rig::new();
    assert_eq!(rig.send(A, 0, b"x"), Err(PostError::Failed(Fault::Device)));
    assert_eq!(rig.post(B, &[work(0, Opcode::Write(TARGET), &[])]), Ok(()));
    assert_eq!(
        rig.device.tick(at_micros(0)),
        Some(DeviceEvent::QpFailed(B, Fault::LocalOperation))
    );
}

#[test]
fn a_batch_that_is_refused_in_part_fails_its_qp() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    nic(|nic| nic.room = 1);
    assert_eq!(rig.post(A, &[work(0, Opcode::Write(TARGET), &[]); 2]), Ok(()));
    assert_eq!(rig.device.next_deadline(), Some(at_micros(0)));
    assert_eq!(
        rig.device.tick(at_micros(0)),
        Some(DeviceEvent::QpFailed(A, Fault::LocalOperation))
    );
    assert_eq!(rig.device.tick(at_micros(0)), None);
    assert_eq!(nic(|nic| nic.qps[&rig.a].state), IBV_QPS_ERR);
}

#[test]
fn nothing_follows_collected_work_that_was_lost() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    rig.device.hold_doorbell();
    [(A, 0), (B, 1), (A, 2)].into_iter().for_each(|(slot, id)| rig.send(slot, id, b"x").unwrap());
    nic(|nic| nic.failing_call = Some(nic.calls.len()));
    rig.device.ring_doorbell();
    rig.send(A, 3, b"x").unwrap_err();
    assert_eq!(doorbells(), [(rig.b, vec![1])]);
    assert_eq!(
        rig.device.tick(at_micros(0)),
        Some(DeviceEvent::QpFailed(A, Fault::LocalOperation))
    );
}

#[test]
fn every_send_completion_around_an_error_is_reported() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    let outcomes = [
        (IBV_WC_SUCCESS, Ok(())),
        (IBV_WC_RETRY_EXC_ERR, Err(Fault::Unreachable)),
        (IBV_WC_SUCCESS, Ok(())),
        (IBV_WC_WR_FLUSH_ERR, Err(Fault::Flushed)),
        (IBV_WC_SUCCESS, Ok(())),
    ];
    nic(|nic| {
        (0..).zip(outcomes).for_each(|(id, (status, _))| nic.complete_send(rig.a, id, status))
    });
    for (id, (_, status)) in (0..).zip(outcomes) {
        assert_eq!(rig.device.poll_send(), Some(SendCompletion::new(WrId::new(id), status)));
    }
    assert_eq!(nic(|nic| nic.calls_of("poll_cq")), 2);
    assert_eq!(rig.device.poll_send(), None);
}

#[test]
fn every_receive_buffer_around_an_error_comes_back() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::new();
    let (a, b) = (rig.a, rig.b);
    nic(|nic| {
        nic.deliver(a, b"first", true);
        nic.complete_receive(b, IBV_WC_WR_FLUSH_ERR, 0, 0);
        nic.deliver(a, b"second", true);
        nic.deliver(a, b"third", true);
        nic.complete_receive(b, IBV_WC_SUCCESS, IBV_WC_RECV_RDMA_WITH_IMM, 8);
        nic.complete_receive(b, IBV_WC_SUCCESS, IBV_WC_RECV, BUFFER_LEN as u32 + 1);
    });
    let expected: [(_, &[u8], _, _); 6] = [
        (a, b"first", None, true),
        (b, b"", Some(Fault::Flushed), true),
        (a, b"second", None, true),
        (a, b"third", None, false),
        (b, b"", Some(Fault::Protocol), true),
        (b, b"", Some(Fault::Protocol), true),
    ];
    for (buffer, expected) in (0..).zip(expected) {
        let arrival = rig.device.poll_receive().unwrap();
        assert_eq!(arrival.buffer, Some(ReceiveSlot::new(buffer)));
        // SAFETY: the buffer has not been posted again.
        let bytes = unsafe { arrival.bytes.as_ref() };
        assert_eq!((arrival.qp.get(), bytes, arrival.fault, arrival.more), expected);
    }
    nic(|nic| {
        nic.receives[0].0 = BUFFERS.into();
        nic.deliver(a, b"no such buffer", true);
    });
    let stray = rig.device.poll_receive().unwrap();
    assert_eq!((stray.buffer, stray.fault), (None, Some(Fault::Device)));
}

#[test]
fn a_receive_queue_that_fills_says_how_many_it_took() {
    for room in 0..BUFFERS {
        let _fake = Fake::install(|nic| nic.room = room.into());
        let mut rig = Rig::try_new(&config()).unwrap();
        assert_eq!(rig.post_receives(0..BUFFERS), room.into());
        assert!(nic(|nic| nic.receives.iter().map(|&(id, _)| id).eq(0..room.into())));
        assert_eq!(rig.device.tick(at_micros(0)), None);
    }
}

#[test]
fn nothing_allocates_after_opening() {
    let _fake = Fake::install(unchanged);
    let mut rig = Rig::with_send_queue(700);
    let sges = [rig.sge(0, 1); 5];
    let before = allocations::count();
    for round in 0..3 {
        rig.send(A, 0, b"x").unwrap();
        rig.device.hold_doorbell();
        (0..200).for_each(|id| rig.send(A, id, &[0; 64]).unwrap());
        rig.post(B, &[work(0, Opcode::Send, &sges); 200]).unwrap();
        nic(|nic| {
            nic.deliver(rig.a, b"x", true);
            nic.complete_send(rig.b, 0, IBV_WC_SUCCESS);
        });
        assert!(rig.device.poll_receive().is_some() && rig.device.poll_send().is_some());
        rig.post_receives(round..round + 1);
        rig.device.arm(Wakeups::all()).unwrap();
    }
    nic(|nic| nic.raise(IBV_EVENT_QP_FATAL, Some(rig.a)));
    rig.device.tick(at_micros(0)).unwrap();
    rig.device.destroy_qp(A).unwrap();
    let peer = rig.device.address();
    connect(&mut rig.device, A, peer).unwrap();
    register(&mut rig.device, 1, range(8), Access::all()).unwrap();
    assert_eq!(allocations::count(), before);
}
