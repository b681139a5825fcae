//! A worker on the fake library, whose two peers are connected to each other.

use rclink::prelude::*;
use rclink::proto::{MemoryKind, Operation, Selector};
use rclink::{
    Access, AtomicMode, Buffer, Error, Fault, Peer, ReadOnlyBuffer, Region, Request, Tag, Worker,
};

use super::fake::Model;
use super::iface::{Iface, Memory, clock};
use super::*;
use crate::sys::*;

const MIB: usize = 1 << 20;
/// The codes of speed and width for 25, 100 and 400 Gb/s.
const SPEEDS: [(u8, u8); 3] = [(32, 1), (32, 2), (128, 2)];

struct Looped {
    worker: Worker<Iface>,
    to: Peer,
    _storage: [Memory; 2],
}

impl Looped {
    fn new(adapt: impl FnOnce(Verbs) -> Verbs) -> Self {
        let mut config = Config::new();
        (config.max_endpoints, config.worker.memory_budget, config.worker.max_requests) =
            (2, 0, 64);
        let mut storage = [config.iface_storage_bytes(), config.worker_storage_bytes::<Iface>(1)]
            .map(Memory::new);
        let device = adapt(Verbs::with_library(&FUNCTIONS, None).unwrap());
        let iface = Iface::open(device, &config, storage[0].lend(), &clock).unwrap();
        let mut worker = Worker::new([iface], &config, storage[1].lend()).unwrap();
        let (to, from) = (worker.create_peer().unwrap(), worker.create_peer().unwrap());
        worker.connect(to, &worker.address(from).unwrap()).unwrap();
        worker.connect(from, &worker.address(to).unwrap()).unwrap();
        Self { worker, to, _storage: storage }
    }

    fn registered(&mut self, memory: &mut Memory) -> Buffer {
        let mut buffer = memory.lend();
        self.worker.register(&mut buffer).unwrap();
        buffer
    }

    fn finish<T: 'static>(&mut self, request: Request<T>) -> rclink::Finished<T> {
        let wait = (core::time::Duration::from_secs(100), || nic(Nic::run));
        self.worker.wait(request, wait).unwrap()
    }

    /// Each protocol of a send with the KiB from which it serves.
    fn table(&self, memory: MemoryKind, pipelined: bool) -> Vec<(&'static str, u64)> {
        let mut selector = Selector::new(Operation::Send);
        (selector.memory, selector.pipelined) = (memory, pipelined);
        self.worker
            .explain(self.to, selector)
            .unwrap()
            .ranges()
            .map(|range| (range.protocol, range.min >> 10))
            .collect()
    }
}

fn mlx5(nic: &mut Nic) {
    nic.imitate(Model::Mlx5);
    (nic.port.active_speed, nic.port.active_width) = SPEEDS[1];
}

/// The bytes that have been posted with this opcode.
fn bytes_of(opcode: ibv_wr_opcode) -> usize {
    nic(|nic| {
        nic.doorbells
            .iter()
            .flatten()
            .filter(|it| it.request.opcode == opcode)
            .map(|it| it.bytes.len())
            .sum()
    })
}

#[test]
fn the_protocol_table_suits_each_speed_with_and_without_windows_or_a_shared_receive_queue() {
    // The KiB from which a message is read in place: alone and in a stream from a registered buffer
    // with windows, the same without, and the same from plain memory.
    let thresholds = [
        [[Some(15), Some(33)], [None, Some(682)], [None, Some(618)]],
        [[Some(31), Some(22)], [Some(6951), Some(379)], [None, Some(400)]],
        [[Some(18), Some(13)], [Some(348), Some(276)], [Some(2053), Some(309)]],
    ];
    let devices = [(true, true), (true, false), (false, true), (false, false)];
    for (speed, [with_windows, without_windows, plain]) in SPEEDS.into_iter().zip(thresholds) {
        for (has_windows, has_srq) in devices {
            let _fake = Fake::install(|nic| {
                mlx5(nic);
                (nic.port.active_speed, nic.port.active_width) = speed;
            });
            let looped = Looped::new(|device| {
                let device = if has_windows { device } else { device.without_memory_windows() };
                if has_srq { device } else { device.without_shared_receive_queue() }
            });
            let registered = if has_windows { with_windows } else { without_windows };
            for (memory, from) in
                [(MemoryKind::Registered, registered), (MemoryKind::Unregistered, plain)]
            {
                for (pipelined, from) in [false, true].into_iter().zip(from) {
                    let is_registered = memory == MemoryKind::Registered;
                    let expected = [
                        Some(("eager_short", 0)),
                        Some(("eager_bcopy", 0)),
                        is_registered.then_some(("eager_zcopy", pipelined.into())),
                        from.is_none_or(|from| from > 128).then_some(("rndv_am", 128)),
                        from.map(|from| ("rndv_get", from)),
                    ];
                    let case = (speed, has_windows, has_srq, memory, pipelined);
                    assert_eq!(
                        looped.table(memory, pipelined),
                        Vec::from_iter(expected.into_iter().flatten()),
                        "{case:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_thousand_large_sends_between_registered_buffers_make_no_system_call_and_no_copy() {
    let _fake = Fake::install(mlx5);
    let mut memory = [(); 2].map(|()| Memory::new(MIB / 16));
    let mut looped = Looped::new(|device| device);
    let [mut data, mut room] = memory.each_mut().map(|memory| looped.registered(memory));
    let setup_calls = || {
        nic(|nic| ["reg_mr", "dereg_mr", "alloc_mw", "dealloc_mw"].map(|name| nic.calls_of(name)))
    };
    let before = setup_calls();
    for round in 0..1000 {
        nic(|nic| nic.doorbells.clear());
        data.fill(round as u8);
        let receive = looped.worker.start_receive(Tag(1), room).unwrap();
        let send = looped.worker.start_send(looped.to, Tag(1), data).unwrap();
        (data, room) = (
            looped.finish(send).into_result().unwrap(),
            looped.finish(receive).into_result().unwrap(),
        );
        assert!(room[..] == data[..] && bytes_of(IBV_WR_SEND) < 100, "round {round}");
        assert_eq!((bytes_of(IBV_WR_RDMA_READ), nic(|nic| nic.bound_windows())), (data.len(), 0));
    }
    assert_eq!(setup_calls(), before);
}

#[test]
fn without_windows_a_registered_buffer_streams_from_where_it_is() {
    let lacking: [fn(&mut Nic); 3] = [
        |nic| nic.imitate(Model::BnxtRe),
        unchanged,
        // A virtual function.
        |nic| {
            mlx5(nic);
            nic.refusal = Some(("alloc_mw", libc::EOPNOTSUPP));
        },
    ];
    for adjust in lacking {
        let _fake = Fake::install(adjust);
        let mut memory = [(); 2].map(|()| Memory::new(MIB / 4));
        let mut looped = Looped::new(|device| device);
        let [mut data, room] = memory.each_mut().map(|memory| looped.registered(memory));
        data.fill(9);
        let (bytes, registrations) = (data.as_ptr_range(), nic(|nic| nic.calls_of("reg_mr")));
        let receive = looped.worker.start_receive(Tag(1), room).unwrap();
        let send = looped.worker.start_send(looped.to, Tag(1), data).unwrap();
        assert!(
            looped.finish(receive).into_result().unwrap()[..]
                == looped.finish(send).into_result().unwrap()[..]
        );
        let sges = nic(|nic| {
            Vec::from_iter(nic.doorbells.iter().flatten().flat_map(|it| it.sges.clone()))
        });
        let in_place = sges
            .iter()
            .filter(|sge| (bytes.start.addr()..bytes.end.addr()).contains(&(sge.addr as usize)));
        assert_eq!(in_place.map(|sge| sge.length as usize).sum::<usize>(), MIB / 4);
        assert_eq!(nic(|nic| nic.calls_of("reg_mr")), registrations);
    }
}

/// The fake fails the test if a QP or a region is destroyed under a window.
#[test]
fn a_window_that_its_qp_will_never_invalidate_is_destroyed_before_the_buffer_comes_back() {
    for is_dropped in [false, true] {
        let (_fake, mut memory) = (Fake::install(mlx5), Memory::new(MIB));
        let mut looped = Looped::new(|device| device);
        let data = looped.registered(&mut memory);
        let send = looped.worker.start_send(looped.to, Tag(1), data).unwrap();
        nic(Nic::run);
        assert_eq!(nic(|nic| nic.bound_windows()), 1);
        if !is_dropped {
            let (_, endpoint) = looped.worker.snapshot().peer(looped.to).unwrap().endpoint.unwrap();
            let qp = super::iface::qp_of(&looped.worker.ifaces()[0], endpoint);
            nic(|nic| nic.raise(IBV_EVENT_QP_FATAL, Some(qp)));
            let finished = looped.finish(send);
            assert_eq!(
                (finished.status, finished.data.len()),
                (Err(Error::ConnectionLost(Fault::Device)), MIB)
            );
            assert_eq!(nic(|nic| nic.bound_windows()), 0);
        }
    }
}

#[test]
fn memory_that_is_only_sent_is_registered_with_no_right_to_write() {
    /// As in Linux's `ib_access_writable`, but for the remote rights, which need the first.
    const PINS_FOR_WRITING: u32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
    static BYTES: [u8; 4 * MIB] = [0; _];
    let (_fake, mut memory) = (Fake::install(mlx5), Memory::new(BYTES.len()));
    let mut looped = Looped::new(|device| device);
    let writable =
        || nic(|nic| nic.rights.values().filter(|&rights| rights & PINS_FOR_WRITING != 0).count());
    let mut room = looped.registered(&mut memory);
    let (before, mut constant) = (writable(), ReadOnlyBuffer::from_static(&BYTES));
    looped.worker.register_read_only(&mut constant).unwrap();
    // The second joins a stream, which repays its registration.
    let sends = (
        looped.worker.start_send(looped.to, Tag(1), constant).unwrap(),
        looped.worker.start_send(looped.to, Tag(1), &BYTES[..]).unwrap(),
    );
    assert_eq!((writable(), nic(|nic| nic.rights.len())), (before, before + 2));
    for _ in 0..2 {
        let receive = looped.worker.start_receive(Tag(1), room).unwrap();
        room = looped.finish(receive).into_result().unwrap();
    }
    assert_eq!((looped.finish(sends.0).status, looped.finish(sends.1).status), (Ok(()), Ok(())));
    // The first was streamed from where it lies.
    assert_eq!(bytes_of(IBV_WR_RDMA_READ), BYTES.len());
}

#[test]
fn only_soft_roce_has_a_bind_wait_for_earlier_work() {
    const SOFT_ROCE: u32 = 0xff_ffff;
    let soft_roce = |nic: &mut Nic| {
        mlx5(nic);
        nic.limits.vendor_id = SOFT_ROCE;
    };
    let binds = || {
        let is_bind = |it: &&_| matches!(it, &&ibv_send_wr { opcode: IBV_WR_BIND_MW, .. });
        nic(|nic| nic.doorbells.iter().flatten().map(|it| &it.request).filter(is_bind).count())
    };
    for (model, binds_at_once) in [(mlx5 as fn(&mut Nic), 1), (soft_roce, 0)] {
        let (_fake, mut memory) = (Fake::install(model), [MIB; 2].map(Memory::new));
        let mut looped = Looped::new(|device| device);
        let [data, room] = memory.each_mut().map(|memory| looped.registered(memory));
        looped.worker.try_send(looped.to, Tag(0), &[0]).unwrap();
        let send = looped.worker.start_send(looped.to, Tag(1), data).unwrap();
        assert_eq!(binds(), binds_at_once);

        let receive = looped.worker.start_receive(Tag(1), room).unwrap();
        assert_eq!((looped.finish(receive).status, looped.finish(send).status), (Ok(()), Ok(())));
        assert_eq!(binds(), 1);
    }
}

#[test]
fn a_window_has_the_bytes_of_its_send_alone_and_only_the_right_to_read() {
    let (_fake, mut memory) = (Fake::install(mlx5), Memory::new(MIB));
    let mut looped = Looped::new(|device| device);
    let mut head = looped.registered(&mut memory);
    let mut data = head.split_off(1001).unwrap();
    let _tail = data.split_off(MIB / 2).unwrap();
    let expected = (data.as_ptr().addr() as u64, data.len() as u64, IBV_ACCESS_REMOTE_READ);
    let _ = looped.worker.start_send(looped.to, Tag(1), data).unwrap();
    let binds = nic(|nic| {
        let posted = nic.doorbells.iter().flatten().map(|it| &it.request);
        let binds = posted.filter(|request| request.opcode == IBV_WR_BIND_MW);
        // SAFETY: a bind has this member of the union.
        let ranges = binds.map(|request| unsafe { request.__bindgen_anon_2.bind_mw.bind_info });
        Vec::from_iter(ranges.map(|range| (range.addr, range.length, range.mw_access_flags)))
    });
    assert_eq!(binds, [expected]);
}

#[test]
fn bursts_deliver_in_order_and_every_buffer_is_posted_again() {
    let _fake = Fake::install(mlx5);
    let mut looped = Looped::new(|device| device);
    let posted = |looped: &Looped| looped.worker.ifaces()[0].snapshot().posted_receives;
    let (before, batch) = (posted(&looped), usize::from(Config::new().rx_max_batch));
    for count in (1..=60).chain([60; 10]) {
        let mut memory = Vec::from_iter((0..count).map(|_| Memory::new(8)));
        let start = |room: &mut Memory| looped.worker.start_receive(Tag(1), room.lend()).unwrap();
        let receives = Vec::from_iter(memory.iter_mut().map(start));
        for number in 0..count {
            let wait = (core::time::Duration::from_secs(100), || nic(Nic::run));
            looped.worker.send(looped.to, Tag(1), &u64::to_le_bytes(number), wait).unwrap();
        }
        for (number, receive) in (0..count).zip(receives) {
            assert_eq!(looped.finish(receive).into_result().unwrap()[..], number.to_le_bytes());
        }
        assert!(posted(&looped) + batch > before, "after {count}");
    }
}

#[test]
fn no_key_repeats_after_a_reopening_or_for_atomics_by_the_cpu() {
    let (mut memory, mut keys) = (Memory::new(4096), Vec::new());
    for _ in 0..2 {
        let _fake = Fake::install(mlx5);
        let mut looped = Looped::new(|device| device);
        let mut region = Region::with_atomic_mode(memory.lend(), AtomicMode::Cpu);
        let mut key_for = |access| {
            let key = looped.worker.expose(&mut region, access).unwrap();
            looped.worker.revoke(&mut region).unwrap();
            key.to_bytes()
        };
        // Its address, since the rkey may come back.
        keys.push(key_for(Access::READ)[17..25].to_vec());
        assert_ne!(key_for(Access::ATOMIC), key_for(Access::ATOMIC));
    }
    assert_ne!(keys[0], keys[1]);
}
