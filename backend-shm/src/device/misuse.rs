//! The device's safe methods are safe in any order, with any arguments.

use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rclink::device::{
    DeviceOps, Inline, MemorySlot, Path, QpSlot, Queues, RemoteAddress, Wakeups, WorkFlags,
};
use rclink::{Access, Buffer, Config, Instant, Mtu};

use super::Shm;

const SLOTS: u16 = 3;
const SEGMENT: usize = 8000;
/// The first half of a device's memory is exposed, and the second half never is.
const HALF: usize = 2 * SEGMENT;
const PAYLOAD: u8 = 0xaa;
/// What a closure writes before it unwinds.
const ABANDONED: u8 = 0xbb;

#[derive(Clone, Copy, Debug)]
enum Call {
    /// To a new QP of either device, which may or may not connect back.
    Connect {
        to: usize,
        slot: u16,
        is_mutual: bool,
    },
    Send {
        len: usize,
        unwinds: bool,
    },
    /// With the key of either device, whichever the peer is.
    Write {
        key_of: usize,
        offset: usize,
        len: usize,
    },
    Receive,
    Tick(u32),
    Arm,
    Stop,
    Destroy,
    Deregister,
    Open,
    Close,
}

fn calls() -> impl Strategy<Value = Call> {
    let len = || prop_oneof![0..64_usize, 0..SEGMENT + 100];
    prop_oneof![
        12 => (0..2_usize, 0..=SLOTS, prop::bool::weighted(0.9))
            .prop_map(|(to, slot, is_mutual)| Call::Connect { to, slot, is_mutual }),
        40 => (len(), prop::bool::weighted(0.2)).prop_map(|(len, unwinds)| Call::Send { len, unwinds }),
        12 => (0..2_usize, 0..HALF + 100, len())
            .prop_map(|(key_of, offset, len)| Call::Write { key_of, offset, len }),
        30 => Just(Call::Receive),
        10 => any::<u32>().prop_map(Call::Tick),
        10 => prop::sample::select(&[Call::Arm, Call::Stop, Call::Destroy, Call::Destroy, Call::Open]),
        1 => prop::sample::select(&[Call::Deregister, Call::Deregister, Call::Close]),
    ]
}

struct End {
    device: Shm,
    /// It outlives the device, and is not looked at while it is registered.
    memory: Buffer,
    start: RemoteAddress,
    is_registered: bool,
    /// The last message, while the device's promise about it holds.
    message: Option<NonNull<[u8]>>,
}

fn config() -> Config {
    let mut config = Config::small();
    config.max_endpoints = SLOTS;
    config.segment_size = SEGMENT as u32;
    config
}

impl End {
    fn new(has_own_memory: bool, kernel_copies: bool) -> Self {
        let mut device = Shm::new().unwrap();
        device.links.kernel_copies = kernel_copies;
        device.open(&config(), &Queues::of(&config())).unwrap();
        // Another device's memory is as foreign as any.
        let mut owner = (!has_own_memory).then(|| Shm::new().unwrap());
        let mut memory = owner.as_mut().unwrap_or(&mut device).allocate(2 * HALF).unwrap();
        let exposed = NonNull::from(&mut memory[..HALF]);
        // SAFETY: see `memory`.
        let keys = unsafe { device.register(MemorySlot::new(0), exposed, Access::all()) }.unwrap();
        let start = RemoteAddress::new(exposed.addr().get() as u64, keys.remote);
        Self { device, memory, start, is_registered: true, message: None }
    }

    fn post(&mut self, slot: QpSlot, target: Option<RemoteAddress>, len: usize, unwinds: bool) {
        let work = Inline::new(Default::default(), WorkFlags::empty(), target, len);
        let fill = |bytes: &mut [u8]| {
            assert_eq!(bytes.len(), len);
            bytes.fill(if unwinds { ABANDONED } else { PAYLOAD });
            if unwinds {
                panic::resume_unwind(Box::new(()));
            }
        };
        let post = AssertUnwindSafe(|| self.device.post_inline(slot, work, fill));
        assert!(panic::catch_unwind(post).err().is_none_or(|cause| cause.is::<()>()));
    }

    fn end_access(&mut self, end: impl FnOnce(&mut Shm) -> Result<(), rclink::SetupError>) {
        end(&mut self.device).unwrap();
        if std::mem::take(&mut self.is_registered) {
            self.memory[..HALF].fill(0);
        }
    }

    fn check(&self) {
        // SAFETY: the device's promise, which is what is being tested.
        let message = self.message.map_or(&[][..], |bytes| unsafe { bytes.as_ref() });
        assert!([PAYLOAD; SEGMENT].starts_with(message));
        assert!(self.is_registered || *self.memory == [0; 2 * HALF]);
    }
}

fn perform(ends: &mut [End; 2], who: usize, slot: QpSlot, call: Call) {
    let starts = ends.each_ref().map(|end| end.start);
    let end = &mut ends[who];
    match call {
        Call::Connect { to, slot: far_slot, is_mutual } => {
            let sides = [(who, slot), (to, QpSlot::new(far_slot))];
            let [there, back] = [sides[1], sides[0]].map(|(end, slot)| {
                let device = &mut ends[end].device;
                Some(Path::new(device.address(), device.create_qp(slot).ok()?, Mtu::Bytes4096, 1))
            });
            for ((end, slot), path) in sides.into_iter().zip([there, back.filter(|_| is_mutual)]) {
                _ = path.map(|path| ends[end].device.connect_qp(slot, &path));
            }
        }
        Call::Send { len, unwinds } => end.post(slot, None, len, unwinds),
        Call::Write { key_of, offset, len } => {
            let target =
                RemoteAddress::new(starts[key_of].address + offset as u64, starts[key_of].key);
            end.post(slot, Some(target), len, false);
        }
        Call::Receive => end.message = end.device.poll_receive().map(|arrival| arrival.bytes),
        Call::Tick(millis) => {
            while end.device.tick(Instant::from_nanos(u64::from(millis) * 1_000_000)).is_some() {}
            while end.device.poll_send().is_some() {}
        }
        Call::Arm => {
            end.message = None;
            _ = end.device.arm(Wakeups::all());
        }
        Call::Stop => end.device.stop_qp(slot),
        Call::Destroy => {
            end.message = None;
            _ = end.device.destroy_qp(slot);
        }
        Call::Deregister => end.end_access(|device| device.deregister(MemorySlot::new(0))),
        Call::Open => assert!(end.device.open(&config(), &Queues::of(&config())).is_err()),
        Call::Close => {
            end.message = None;
            end.end_access(Shm::close);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_order_of_calls_changes_a_message_or_writes_where_no_key_allows(
        kinds in any::<[(bool, bool); 2]>(),
        script in prop::collection::vec((0..2_usize, 0..=SLOTS, calls()), 0..300),
    ) {
        let mut ends = kinds.map(|(is_own, kernel_copies)| End::new(is_own, kernel_copies));
        for (who, slot, call) in script {
            perform(&mut ends, who, QpSlot::new(slot), call);
            ends.iter().for_each(End::check);
        }
        for End { device, memory, .. } in ends {
            drop(device);
            assert!(memory[HALF..] == [0; HALF]);
        }
    }
}
