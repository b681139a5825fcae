//! Real traffic between two devices, with no iface above them.

use std::ptr::NonNull;
use std::time::Duration;

use rclink::device::*;
use rclink::{Access, Atomic, Config, Fault, Instant, SetupErrorKind};
use rclink_verbs::{Verbs, device_names};

const QP: QpSlot = QpSlot::new(0);
const BUFFER_LEN: usize = 1024;
const BUFFERS: u16 = 4;
/// The offset of what follows the receive buffers.
const DATA: usize = BUFFER_LEN * BUFFERS as usize;

struct Side {
    device: Verbs,
    memory: Vec<u64>,
    keys: MemoryKeys,
    identity: QpIdentity,
}

impl Side {
    fn new(name: &str) -> Self {
        Self::on(Verbs::new(Some(name)).unwrap())
    }

    fn on(mut device: Verbs) -> Self {
        let mut config = Config::small();
        config.relaxed_ordering = true;
        device.open(&config, &Queues::of(&config)).unwrap();
        let mut memory = vec![0u64; 1024];
        let start = NonNull::new(memory.as_mut_ptr()).unwrap().cast();
        let whole = NonNull::slice_from_raw_parts(start, 8 * memory.len());
        let buffers: Vec<_> = (0..BUFFERS).map(ReceiveSlot::new).collect();
        // SAFETY: the memory outlives the device, and is reached only through raw pointers.
        let keys = unsafe {
            let keys = device.register(MemorySlot::new(0), whole, Access::all()).unwrap();
            let own = device.register(MemorySlot::new(1), whole, Access::empty()).unwrap();
            let pool = ReceivePool::new(start, BUFFER_LEN, BUFFER_LEN, buffers.len(), own.local);
            if !device.info().features.contains(DeviceFeatures::RECEIVES_IN_PLACE) {
                device.attach_receive_pool(pool).unwrap();
                assert_eq!(device.post_receives(&buffers), buffers.len());
            }
            keys
        };
        let identity = device.create_qp(QP).unwrap();
        Self { device, memory, keys, identity }
    }

    fn pair() -> (Self, Self) {
        let (mut a, mut b) = (Self::new("rxe0"), Self::new("rxe1:1"));
        a.connect(QP, &b);
        b.connect(QP, &a);
        (a, b)
    }

    fn connect(&mut self, slot: QpSlot, peer: &Self) {
        let path = Path::new(peer.device.address(), peer.identity, peer.device.info().mtu, 4);
        self.device.connect_qp(slot, &path).unwrap();
    }

    fn word(&mut self, index: usize) -> NonNull<u64> {
        NonNull::new(self.memory.as_mut_ptr().wrapping_add(DATA / 8 + index)).unwrap()
    }

    /// Sleeps until `poll` finds something.
    fn wait<T>(&mut self, poll: impl Fn(&mut Verbs) -> Option<T>) -> T {
        loop {
            if let Some(found) = poll(&mut self.device) {
                return found;
            }
            if self.device.arm(Wakeups::all()).is_ok() {
                let fd = self.device.event_descriptor().unwrap().get();
                let mut entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
                // SAFETY: it is given one entry.
                assert_eq!(unsafe { libc::poll(&mut entry, 1, 30_000) }, 1, "no wake-up");
            }
            assert_eq!(self.device.tick(Instant::default()), None);
        }
    }

    /// Runs one work request on the first word of the data, and gives what that word then holds.
    fn run(&mut self, opcode: Opcode) -> Result<u64, Fault> {
        let mut sges = [Sge::new(self.word(0).cast(), 8, self.keys.local)];
        sges[0].iova_offset = self.keys.iova_offset;
        let work = Work::new(WrId::new(7), WorkFlags::SIGNALED, opcode, &sges);
        // SAFETY: the word is left alone until the work has completed.
        unsafe {
            self.device.post(QP, &[work]).unwrap();
            let completion = self.wait(Verbs::poll_send);
            assert_eq!(completion.id, work.id);
            completion.status.map(|()| self.word(0).read_volatile())
        }
    }
}

#[test]
#[ignore = "needs the devices rxe0 and rxe1"]
fn every_operation_crosses_the_wire() {
    let names = device_names().unwrap();
    assert!(["rxe0:1", "rxe1:1"].iter().all(|name| names.contains(&name.to_string())), "{names:?}");
    let (mut a, mut b) = Side::pair();
    let link = RdmaAddress::unpack(&a.device.address()).unwrap().link;
    assert!(matches!(link, RdmaLink::Roce { version: RoceVersion::V2, gid } if gid.is_ipv4()));

    let target = RemoteAddress::new(
        (b.word(1).addr().get() as u64).wrapping_add(b.keys.iova_offset),
        b.keys.remote,
    );
    let longest = a.device.info().max_inline as usize;
    let inline = |target, len| Inline::new(WrId::new(0), WorkFlags::empty(), target, len);
    a.device.post_inline(QP, inline(None, 1), |bytes| bytes.fill(1)).unwrap();
    a.device.hold_doorbell();
    a.device
        .post_inline(QP, inline(Some(target), 8), |bytes| {
            bytes.copy_from_slice(&40u64.to_ne_bytes())
        })
        .unwrap();
    a.device.post_inline(QP, inline(None, longest), |bytes| bytes.fill(2)).unwrap();
    a.device.ring_doorbell();

    assert_eq!(a.run(Opcode::Atomic(target, Atomic::Add(2u64).into())), Ok(40));
    let swap = Atomic::CompareSwap { expected: 42u64, new: 9 };
    assert_eq!(a.run(Opcode::Atomic(target, swap.into())), Ok(42));
    assert_eq!(a.run(Opcode::Read(RemoteAddress::new(target.address, b.keys.strict))), Ok(9));
    a.run(Opcode::Send).unwrap();
    for expected in [vec![1], vec![2; longest], 9u64.to_ne_bytes().into()] {
        let arrival = b.wait(Verbs::poll_receive);
        assert_eq!((arrival.qp, arrival.fault), (b.identity.number, None));
        // SAFETY: the buffer has not been posted again.
        assert_eq!(unsafe { arrival.bytes.as_ref() }, expected);
    }

    b.device.deregister(MemorySlot::new(0)).unwrap();
    assert_eq!(a.run(Opcode::Write(target)), Err(Fault::RemoteAccess));
    assert_eq!((a.device.close(), b.device.close()), (Ok(()), Ok(())));
}

#[test]
#[ignore = "needs the devices rxe0 and rxe1"]
fn a_forked_child_that_tears_down_its_copy_leaves_the_connection_alone() {
    let (mut a, b) = Side::pair();
    // SAFETY: the child only frees memory, which glibc allows after a fork, and exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            a.device.stop_qp(QP);
            drop((a, b));
            libc::_exit(0);
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    a.run(Opcode::Send).unwrap();
}

#[test]
#[ignore = "needs the devices rxe0 and rxe1"]
fn a_stopped_qp_flushes_its_work_and_drains_by_its_deadlines() {
    let (mut a, _b) = Side::pair();
    a.device.stop_qp(QP);
    assert_eq!(a.run(Opcode::Send), Err(Fault::Flushed));
    let mut now = Instant::default();
    while !a.device.is_drained(QP) {
        now = a.device.next_deadline().unwrap();
        assert_eq!(a.device.tick(now), None);
    }
    assert!(now.since(Instant::default()) <= Duration::from_millis(10));
    a.device.destroy_qp(QP).unwrap();
}

#[test]
#[ignore = "needs the devices rxe0 and rxe1"]
fn the_default_settings_fit_the_device_and_larger_ones_are_named() {
    let mut config = Config::new();
    config.tx_min_inline = 1000;
    let mut device = Verbs::new(None).unwrap();
    device.open(&config, &Queues::of(&config)).unwrap();
    assert_eq!(device.info().max_inline, 512);
    device.close().unwrap();

    config.tx_cq_len = 1 << 22;
    let error = device.open(&config, &Queues::of(&config)).unwrap_err();
    assert_eq!((error.kind(), error.step()), (SetupErrorKind::Invalid, "tx_cq_len"));
}

#[test]
#[ignore = "needs the devices rxe0 and rxe1"]
fn with_no_shared_receive_queue_every_qp_is_fed_while_others_come_and_go() {
    let mut a = Side::new("rxe0");
    let mut b = Side::on(Verbs::new(Some("rxe1")).unwrap().without_shared_receive_queue());
    for round in 0..5 {
        for slot in (0..BUFFERS).map(QpSlot::new) {
            [a.identity, b.identity] = [&mut a, &mut b].map(|side| {
                if round > 0 || slot == QP {
                    side.device.stop_qp(slot);
                    side.device.destroy_qp(slot).unwrap();
                }
                side.device.create_qp(slot).unwrap()
            });
            a.connect(slot, &b);
            b.connect(slot, &a);
            for byte in 0..3 {
                let work = Inline::new(WrId::new(0), WorkFlags::empty(), None, 2);
                a.device.post_inline(slot, work, |it| it.copy_from_slice(&[round, byte])).unwrap();
            }
            for byte in 0..3 {
                let arrival = b.wait(Verbs::poll_receive);
                assert_eq!((arrival.qp, arrival.fault), (b.identity.number, None));
                // SAFETY: the message stays where it is until the next poll.
                assert_eq!(unsafe { arrival.bytes.as_ref() }, [round, byte]);
            }
        }
    }
}
