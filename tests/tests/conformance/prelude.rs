//! What the topics share.

use std::cell::RefCell;
use std::fmt::Debug;
use std::rc::Rc;
pub use std::time::Duration;

pub use rclink::prelude::*;
use rclink::transport::Buffers;
pub use rclink::transport::{Completion, Endpoint, RemoteKey, Resume};
pub use rclink::{Access, Atomic, Buffer, Config, Error, Fault, Invalid, Resource, SetupErrorKind};
use rclink::{Refused, Region};
pub use rclink_loopback::{Faulty, Feature};
use rclink_tests::backend::tcp::SocketBuffers;
pub use rclink_tests::*;

pub use crate::operation::{Operation, assert_refused};

/// Settings under which a real device gives up on a dead peer in about half a second.
pub fn impatient(adjust: impl FnOnce(&mut Config)) -> Config {
    config(|config| {
        (config.timeout, config.retry_count) = (Some(Duration::from_millis(130)), 3);
        adjust(config);
    })
}

/// Where a hook leaves things for its scenario.
#[derive(Debug)]
pub struct Shelf<T>(Rc<RefCell<Vec<T>>>);

impl<T> Shelf<T> {
    pub fn push(&self, item: T) {
        self.0.borrow_mut().push(item);
    }

    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn take(&self) -> Vec<T> {
        self.0.take()
    }
}

impl<T> Clone for Shelf<T> {
    fn clone(&self) -> Self {
        Self(Rc::clone(&self.0))
    }
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self(Rc::default())
    }
}

/// The sizes around 0, each power of two that a copy or a packet may care about, and `limit`.
pub fn sizes_up_to(limit: usize) -> Vec<usize> {
    let edges = [1, 4, 8, 16, 32, 64, 1024, 4096, 8192, limit];
    around(edges).into_iter().filter(|size| *size <= limit).collect()
}

/// The first `len` bytes of a region.
pub fn read(region: &Region, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    region.read(0, &mut bytes).unwrap();
    bytes
}

/// Contents for a gather list, of unequal lengths. The third is empty.
pub fn gather_parts(count: usize) -> Vec<Vec<u8>> {
    [100, 1, 0, 333][..count].iter().map(|&len| pattern(len as u64, len)).collect()
}

pub fn gather(node: &mut Node, parts: &[Vec<u8>]) -> Buffers {
    let mut buffers = Buffers::new();
    parts.iter().for_each(|part| buffers.push(node.buffer(part)).unwrap());
    buffers
}

pub fn parts_of(buffers: &[Buffer]) -> Vec<Vec<u8>> {
    buffers.iter().map(|buffer| buffer.to_vec()).collect()
}

/// Gives `buffer` to an operation, and puts it back if that is refused.
pub fn lend(
    buffer: &mut Option<Buffer>,
    operation: impl FnOnce(Buffer) -> Result<Completion, Refused<Buffer>>,
) -> Result<Completion, Error> {
    operation(buffer.take().expect("the buffer is in flight")).map_err(|refused| {
        *buffer = Some(refused.returned);
        refused.error
    })
}

#[track_caller]
pub fn assert_too_long<T: Debug>(result: Result<T, Error>) {
    assert!(matches!(result, Err(Error::Invalid(Invalid::TooLong { .. }))), "{result:?}");
}

/// Checks that `calls` post nothing, hold nothing, and leave the connection working.
#[track_caller]
pub fn assert_changes_nothing(p: &mut Pair, calls: impl FnOnce(&mut Pair)) {
    let state = |p: &Pair| {
        (
            p.a.free(),
            p.a.state(p.ab).outstanding,
            p.a.state(p.ab).window,
            p.a.device().tally().work_requests,
        )
    };
    let before = state(p);
    calls(p);
    assert_eq!(state(p), before);
    assert_works(p);
}

/// Checks that a message gets through, and is the next to arrive.
#[track_caller]
pub fn assert_works(p: &mut Pair) {
    let before = p.b.seen.messages.len();
    p.retry(|p| p.a.send(p.ab, u64::MAX));
    p.deliver(before + 1);
    assert_eq!(p.b.seen.messages.pop().unwrap().number(), u64::MAX);
    p.flush();
}

/// Destroys both ends of the pair's connection, and makes a new one.
#[track_caller]
pub fn reconnect(p: &mut Pair) {
    for (node, endpoint) in [(&mut p.a, p.ab), (&mut p.b, p.ba)] {
        if node.status(endpoint) != Err(STALE) {
            node.destroy_endpoint(endpoint).unwrap();
        }
        node.clean_up();
    }
    Link { ab: p.ab, ba: p.ba } = p.link();
}

/// Waits for `a`'s endpoint to fail, and returns the error.
#[track_caller]
pub fn failure_of_a(p: &mut Pair) -> Error {
    let reported = |p: &mut Pair| p.a.seen.errors.iter().find(|(at, _)| *at == p.ab).copied();
    let (_, error) = p.until_some("the error handler", reported);
    assert_eq!(p.a.status(p.ab), Err(error));
    error
}

/// What becomes of a pending request whose one operation gave `result`.
pub fn resume(result: Result<(), Error>) -> Resume {
    match result {
        Ok(()) => Resume::Done,
        Err(Error::TryAgain(_)) => Resume::Blocked,
        Err(error) => panic!("a pending request was refused: {error}"),
    }
}

/// Sends a numbered message that is too long to go inline, and so takes a send buffer.
pub fn send_copy(on: &mut impl EndpointOps, to: Endpoint, number: u64) -> Result<(), Error> {
    on.am_bcopy(to, ID, 1000, |room| room[..8].copy_from_slice(&number.to_le_bytes()))
}

/// Sends numbered messages until `b`, which makes no progress, has room for no more. That is
/// `posted` of them, unless it receives in place. Returns how many.
#[track_caller]
pub fn fill_receiver(p: &mut Pair, posted: u64) -> u64 {
    if !p.b.receives_in_place() {
        (0..posted).for_each(|number| p.a.send(p.ab, number).unwrap());
        return posted;
    }
    if p.b.is_on_sockets() {
        // The last of these stay in the sender's socket, which still takes more.
        let count = SocketBuffers::OVERFLOW.div_ceil(1000) as u64;
        (0..count).for_each(|number| p.a.retry(|a| send_copy(&mut a.iface, p.ab, number)));
        return count;
    }
    let mut count = 0;
    for send in [send_copy, |a: &mut Iface, to, number| a.am_short(to, ID, number, &[])] {
        while p.a.retry(|a| match send(&mut a.iface, p.ab, count) {
            Err(Error::TryAgain(Resource::Device)) => Ok(false),
            sent => sent.map(|()| true),
        }) {
            count += 1;
        }
    }
    p.a.until("the flush", |a| a.poll_flush(p.ab).unwrap());
    count
}

/// Sends a message that cannot end before a full receiver has made room.
#[track_caller]
pub fn send_stuck(p: &mut Pair) -> Completion {
    let buffer = p.a.buffer(&[0; 8]);
    p.a.am_zcopy(p.ab, ID, &[], buffer).unwrap()
}

/// Has a device send every message through a send buffer.
pub fn through_buffers(device: Wrapper) -> Wrapper {
    device.without(Feature::Inline)
}
