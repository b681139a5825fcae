//! The worker's operations, between two peers of its own. `None` is a failure.

use core::hint::black_box as any;
use core::time::Duration;

use rclink::storage::Storage;
use rclink::{
    Access, Buffer, Error, Event, Filter, Finished, MemoryOps, Peer, Region, RegionKey, Request,
    Tag, WorkerAddress,
};

use crate::Worker;
use crate::setup::{Cell, lend};

/// Two packets.
const LEN: usize = 1024 + 64;
const EAGER_LEN: usize = 200;
const PATIENCE: Duration = Duration::from_secs(30);

pub fn everything(worker: &mut Worker) -> Option<()> {
    static MEMORY: Cell<{ 2 * LEN }> = Cell::new(Storage::new());
    let mut buffer = lend(&MEMORY)?;
    let mut region = Region::new(buffer.split_off(LEN).ok()?);
    worker.register(any(&mut buffer)).ok()?;
    let key = worker.expose(any(&mut region), any(Access::all())).ok()?;
    let key = RegionKey::from_bytes(any(&key.to_bytes())).ok()?;
    let [to, from] = connect_pair(worker)?;

    any(&mut buffer).fill(3);
    let put = worker.start_put(any(to), any(&key), any(0), any(buffer)).ok()?;
    let mut buffer = finish(worker, put)?.into_result().ok()?;
    worker.fence(any(to)).ok()?;
    // The first message waits for its receive, and the second finds its own.
    worker.try_send(any(to), any(Tag(1)), any(&[1; EAGER_LEN])).ok()?;
    until(worker, |worker| worker.probe(any(Filter::ANY)))?;
    ensure(region.load::<u32>(LEN - 4) == Ok(0x0303_0303))?;
    let receive = worker.start_receive(any(Filter::from_peer(from, Tag(1))), buffer).ok()?;
    buffer = finish(worker, receive)?.into_result().ok()?;
    ensure(buffer.get(EAGER_LEN - 1..)?.starts_with(&[1, 3]))?;
    let other = buffer.split_off(any(LEN - EAGER_LEN)).ok()?;
    let receive = worker.start_receive(any(Filter::ANY), any(other)).ok()?;
    buffer.set_len(any(EAGER_LEN)).ok()?;
    let send = worker.start_send(any(to), any(Tag(2)), any(buffer)).ok()?;
    let buffer = finish(worker, send)?.into_result().ok()?;
    let other = finish(worker, receive)?.into_result().ok()?;
    ensure(other.last() == Some(&1))?;

    let other = the_rest(worker, to, &key, [buffer, other])?;
    let receive = worker.start_receive(any(Filter::ANY), any(other)).ok()?;
    worker.cancel(any(receive)).ok()?;
    ensure(finish(worker, receive)?.status == Err(Error::Canceled))?;
    worker.abort(any(to)).ok()?;
    ensure(matches!(until(worker, Worker::next_event)?, Event::PeerEnded(..)))
}

/// A synchronous message is refused, for want of a rendezvous.
#[cfg(not(feature = "full"))]
fn the_rest(worker: &mut Worker, to: Peer, _: &RegionKey, [out, _]: [Buffer; 2]) -> Option<Buffer> {
    let send = worker.start_send(any(to), any(rclink::Label::synchronous(Tag(3))), out).ok()?;
    let Finished { status, data, .. } = finish(worker, send)?;
    (status == Err(Error::MissingFeature(rclink::CargoFeature::Rndv))).then_some(data)
}

#[cfg(feature = "full")]
fn the_rest(
    worker: &mut Worker,
    to: Peer,
    key: &RegionKey,
    [out, into]: [Buffer; 2],
) -> Option<Buffer> {
    let send = worker.start_send(any(to), any(rclink::Label::synchronous(Tag(3))), out).ok()?;
    let receive = worker.start_receive(any(Filter::ANY), any(into)).ok()?;
    worker.set_deadline(any(receive), any(worker.now() + PATIENCE)).ok()?;
    finish(worker, send)?.status.ok()?;
    let into = finish(worker, receive)?.into_result().ok()?;
    let add =
        worker.start_atomic(any(to), any(key), any(0), any(rclink::Atomic::Add(1_u64))).ok()?;
    ensure(finish(worker, add)?.into_result() == Ok(u64::from_ne_bytes([3; 8])))?;
    let flush = worker.start_flush(any(to)).ok()?;
    finish(worker, flush)?.status.ok()?;
    let get = worker.start_get(any(to), any(key), any(0), any(into)).ok()?;
    finish(worker, get)?.into_result().ok().filter(|bytes| bytes.starts_with(&[4, 3]))
}

#[inline(never)]
fn connect_pair(worker: &mut Worker) -> Option<[Peer; 2]> {
    let [a, b] = [worker.create_peer().ok()?, worker.create_peer().ok()?];
    for &(from, to) in any(&[(a, b), (b, a)][..]) {
        let packed = worker.address(to).ok()?.to_bytes();
        worker.connect(from, &WorkerAddress::from_bytes(any(&packed)).ok()?).ok()?;
    }
    Some([a, b])
}

fn until<R>(worker: &mut Worker, mut poll: impl FnMut(&mut Worker) -> Option<R>) -> Option<R> {
    let deadline = worker.now() + PATIENCE;
    loop {
        if let Some(result) = poll(any(worker)) {
            return Some(result);
        }
        any(&mut *worker).progress();
        ensure(worker.now() < deadline)?;
    }
}

#[inline(never)]
fn finish<T: 'static>(worker: &mut Worker, request: Request<T>) -> Option<Finished<T>> {
    let finished = until(worker, |worker| worker.take(any(request)).transpose())?.ok()?;
    if cfg!(feature = "planted-panic") {
        any([0; 8][finished.envelope?.len]);
    }
    Some(finished)
}

fn ensure(holds: bool) -> Option<()> {
    holds.then_some(())
}
