//! Memory that cannot be written: a `static`, an `Arc<[u8]>`, and a read-only mapping of a file.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::{ptr, slice};

use rclink::{Access, ReadOnlyBuffer, Region};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::prelude::*;

on_every_backend!(it_is_sent_and_put_registered_or_not, it_is_exposed_for_reading_alone);

without_rma!(it_is_exposed_for_reading_alone,);

static CONSTANT: [u8; LARGE] = [0x5a; _];

/// A private one, since Linux before 6.2 pins no shared mapping that is read-only.
struct Mapping(&'static [u8]);

impl Mapping {
    fn of(bytes: &[u8]) -> Self {
        let mut file = File::from(memfd_create("read-only", MemfdFlags::CLOEXEC).unwrap());
        file.write_all(bytes).unwrap();
        // SAFETY: the mapping is new, nothing else has its file, and it lasts until the drop.
        unsafe {
            let at =
                mmap(ptr::null_mut(), bytes.len(), ProtFlags::READ, MapFlags::PRIVATE, file, 0);
            Self(slice::from_raw_parts(at.unwrap().cast(), bytes.len()))
        }
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `of` mapped it, and no borrow outlives `self`.
        unsafe { munmap(self.0.as_ptr().cast_mut().cast(), self.0.len()) }.unwrap();
    }
}

fn buffers() -> [ReadOnlyBuffer; 3] {
    [
        ReadOnlyBuffer::from_static(&CONSTANT),
        ReadOnlyBuffer::new(Arc::<[u8]>::from(pattern(1, LARGE))),
        ReadOnlyBuffer::new(Mapping::of(&pattern(2, LARGE))),
    ]
}

fn it_is_sent_and_put_registered_or_not(rig: &Rig) {
    for protocol in rig.protocols([Protocol::ZeroCopy, Protocol::Get, Protocol::Put]) {
        let mut p = protocol.duo(rig);
        let (region, key) = p.b.region(&[0; LARGE], rclink::AtomicMode::Device, Access::all());
        for (mut buffer, is_registered) in buffers().into_iter().zip([true, false, true]) {
            if is_registered {
                p.a.register_read_only(&mut buffer).unwrap();
            }
            let (receive, send) = (p.b.ask(TAG, LARGE), p.a.start_send(p.ab, TAG, buffer).unwrap());
            let (received, buffer) = (p.on_b(receive), p.on_a(send).into_result().unwrap());
            assert_received(received, &buffer);
            let put = p.a.start_put(p.ab, &key, 0, buffer).unwrap();
            let buffer = p.on_a(put).into_result().unwrap();
            p.drain();
            assert!(contents(&region) == buffer[..]);
        }
    }
}

fn it_is_exposed_for_reading_alone(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    for buffer in buffers() {
        let mut region = Region::read_only(buffer.clone());
        for access in [Access::WRITE, Access::READ | Access::ATOMIC] {
            p.b.expose(&mut region, access).unwrap_err();
        }
        region.write(0, &[1]).unwrap_err();
        let key = p.b.expose(&mut region, Access::READ).unwrap();
        let get = p.a.start_get(p.ab, &key, 0, vec![0u8; LARGE]).unwrap();
        assert!(p.on_a(get).into_result().unwrap() == buffer[..]);
        p.b.revoke(&mut region).unwrap();
    }
    p.until_idle();
}

/// Two ifaces, of which the second's next slot is the first's next but one.
fn unequal_nodes() -> [Node; 2] {
    let rig = loopback_rig();
    let [first, mut second] = [(); 2].map(|()| rig.node(&defaults()));
    second.register_read_only(&mut ReadOnlyBuffer::from_static(b"other")).unwrap();
    [first, second]
}

#[test]
fn two_regions_over_the_same_bytes_are_not_taken_for_each_other() {
    let mut nodes = unequal_nodes();
    let mut regions = [(); 2].map(|()| Region::read_only(ReadOnlyBuffer::from_static(&CONSTANT)));
    for region in &mut regions {
        nodes.iter_mut().for_each(|node| _ = node.expose(region, Access::READ).unwrap());
    }
    for region in &mut regions {
        for node in &mut nodes {
            node.revoke(region).unwrap();
            node.revoke(region).unwrap_err();
        }
    }
}

#[test]
fn a_buffer_never_relies_on_the_registration_of_another_owner_of_its_bytes() {
    let (mut nodes, bytes) = (unequal_nodes(), Arc::<[u8]>::from(pattern(1, LARGE)));
    let free = |nodes: &[Node; 2]| nodes.each_ref().map(|node| node.snapshot().free_registrations);
    let before = free(&nodes);
    let mut buffers = [(); 2].map(|()| ReadOnlyBuffer::new(bytes.clone()));
    for buffer in &mut buffers {
        nodes.iter_mut().for_each(|node| node.register_read_only(buffer).unwrap());
    }
    assert_eq!(free(&nodes), before.map(|free| free - 2));
}
