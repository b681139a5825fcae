//! One iface's or worker's things given to another, and datatypes that lie.

use std::pin::pin;
use std::ptr::NonNull;
use std::task::Waker;

use rclink::storage::Lease;
use rclink::task::SharedWorker;
use rclink::{Access, Instant, Pack, Region, SetupErrorKind, Unpack};
use rclink_host::loopback::fabric;
use rclink_host::{
    AllocMethod, Allocator, allocate, allocate_for, connect_ifaces, connect_workers, worker_on,
};

use crate::fuse::{self, Two, small};
use crate::prelude::*;

on_every_backend!(
    a_region_is_a_buffer_again_only_once_each_iface_has_revoked_it,
    a_buffer_that_another_iface_registered_in_the_same_slot_is_refused,
    #[not_on_tcp = "the device has no puts or gets"]
    {
        a_region_that_is_dropped_while_exposed_is_not_freed_under_its_peer,
    }
);

fn a_region_is_a_buffer_again_only_once_each_iface_has_revoked_it(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let mut region = Region::new(plain(&[0; 64]));
    let (_other, _) = p.b.region(&[0; 64], Access::WRITE);
    // Each iface has a region in the slot that this one names.
    p.a.expose(&mut region, Access::WRITE).unwrap();
    assert!(p.b.revoke(&mut region).is_err());
    p.b.expose(&mut region, Access::WRITE).unwrap();
    p.a.revoke(&mut region).unwrap();
    assert!(p.a.revoke(&mut region).is_err());

    let mut region = region.into_buffer().unwrap_err();
    p.b.revoke(&mut region).unwrap();
    region.into_buffer().unwrap();
}

fn a_buffer_that_another_iface_registered_in_the_same_slot_is_refused(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (own, mut foreign) = (p.a.buffer(&[1; 64]), p.b.buffer(&[2; 64]));
    assert!(p.a.deregister(&mut foreign).is_err());
    let refused = p.a.am_zcopy(p.ab, ID, &[], foreign).unwrap_err();
    assert_eq!(refused.error, Invalid::NotRegistered.into());
    let sent = p.a.am_zcopy(p.ab, ID, &[], own).unwrap();
    assert_eq!(p.finish(sent).status, Ok(()));
}

fn a_region_that_is_dropped_while_exposed_is_not_freed_under_its_peer(rig: &Rig) {
    let mut p = rig.pair(&config(|_| {}));
    let (region, key) = p.b.region(&[7; 64], Access::READ);
    drop(region);
    let room = p.a.buffer(&[0; 64]);
    let get = p.a.get_zcopy(p.ab, key, room).unwrap();
    let done = p.finish(get);
    // Until a sweep finds it dropped, the memory is there. Afterwards the key is refused.
    assert!(done.status.is_err() || done.into_buffer()[..] == [7; 64]);
}

/// The worker would take its completion, whose user data the program chose, for a request's.
#[test]
fn an_iface_with_an_operation_in_flight_cannot_go_under_a_worker() {
    let config = small(Protocol::Copy);
    let [mut a, mut b] = fuse::ifaces(&config);
    let (ab, _) = connect_ifaces(&mut a, &mut b).unwrap();
    let buffer = allocate_for(&mut a, 8).unwrap();
    let _sent = a.am_zcopy(ab, ID, &[], buffer).unwrap();
    let error = worker_on([a], &config).unwrap_err();
    assert_eq!(error.kind(), SetupErrorKind::Invalid, "{error}");
}

#[test]
fn the_handles_of_an_earlier_worker_in_the_same_storage_are_stale() {
    let config = small(Protocol::Copy);
    let mut memory = vec![0; config.worker_storage_bytes::<fuse::FaultyIface>(1)];
    let mut earlier = None;
    for iface in fuse::ifaces(&config) {
        #[expect(unsafe_code, reason = "it stands for an allocator that reuses a block")]
        // SAFETY: the memory outlives the worker, and nothing else touches it meanwhile.
        let storage = unsafe { Buffer::from_raw(NonNull::from(&mut *memory), Lease::STATIC) };
        let mut worker = rclink::Worker::new([iface], &config, storage).unwrap();
        if let Some(earlier) = earlier.replace(worker.create_peer().unwrap()) {
            assert_eq!(worker.status(earlier), Err(STALE));
        }
    }
}

#[test]
fn a_request_of_another_worker_is_refused() {
    let mut p = Two::new(&small(Protocol::Copy));
    let on_a = p.a.start_receive(TAG, allocate(8).unwrap()).unwrap();
    let on_b = p.b.start_receive(TAG, allocate(8).unwrap()).unwrap();
    assert_eq!((p.b.cancel(on_a), p.b.abandon(on_a)), (Err(STALE), Err(STALE)));
    assert_eq!(p.b.take(on_a).err(), Some(STALE));
    assert_eq!(p.b.try_send(p.ab, TAG, &[]), Err(STALE));
    assert_eq!(p.b.is_finished(on_b), Ok(false));
}

/// Two workers of which the second takes the first's handles for its own. A clock can arrange that,
/// since they differ only by the time and by the address of their storage.
fn twins(config: &Config) -> [fuse::Worker; 2] {
    let fabric = fabric().unwrap();
    [(); 2].map(|()| {
        let storage = Allocator::new(&[AllocMethod::Thp]).allocate(1 << 20).unwrap();
        let now = Instant::from_nanos(storage.as_ptr().addr() as u64);
        let iface = fuse::iface(&fabric, config, Box::leak(Box::new(move || now)));
        rclink::Worker::new([iface], config, storage).unwrap()
    })
}

#[test]
fn a_forged_handle_cannot_take_the_request_that_holds_a_dropped_futures_message() {
    let [mut a, mut b] = twins(&small(Protocol::Messages));
    let (ab, ba) = connect_workers(&mut a, &mut b).unwrap();
    let forged = a.start_send(ab, TAG, plain(&[7; 100])).unwrap();
    let b = SharedWorker::new(b);
    let mut settle = || (0..100).for_each(|_| _ = a.progress() + b.progress());
    settle();
    let context = &mut std::task::Context::from_waker(Waker::noop());
    assert!(pin!(b.receive(TAG, &mut plain(&[0; 100]))).poll(context).is_pending());
    settle();

    let mut b = b.into_inner();
    assert_eq!(b.take(forged).err(), Some(STALE));
    let bystander = b.start_receive(Tag(1), plain(&[0; 8])).unwrap();
    b.abort(ba).unwrap();
    assert_eq!(b.is_finished(bystander), Ok(false));
}

/// A datatype that claims all the memory there is.
struct Boastful(usize);

impl Pack for Boastful {
    fn start(&mut self) -> usize {
        usize::MAX
    }

    fn pack(&mut self, _: usize, into: &mut [u8]) {
        into.fill(7);
    }
}

impl Unpack for Boastful {
    fn start(&mut self) -> usize {
        usize::MAX
    }

    fn unpack(&mut self, _: usize, bytes: &[u8]) -> Result<(), Error> {
        self.0 += bytes.len();
        Ok(())
    }
}

#[test]
fn a_datatype_that_lies_about_its_length_moves_only_what_the_other_side_has() {
    let mut p = Two::new(&defaults());
    let receive = p.b.start_receive(TAG, plain(&[0; SEVERAL])).unwrap();
    p.a.send_packed(p.ab, TAG, &mut Boastful(0), (SECOND, || _ = p.b.progress())).unwrap();
    p.settle();
    let received = p.b.take(receive).unwrap().unwrap();
    assert_eq!((received.status, &received.data[..]), (Err(Error::Truncated), &[7; SEVERAL][..]));

    let (_send, mut sink) = (p.a.start_send(p.ab, TAG, plain(&[7; LARGE])), Boastful(0));
    p.b.receive_unpacked(TAG, &mut sink, (SECOND, || _ = p.a.progress())).unwrap();
    assert_eq!(sink.0, LARGE);
}
