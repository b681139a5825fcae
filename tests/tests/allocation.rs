//! Nothing allocates after set-up, and all that set-up allocated is freed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::task::Waker;
use std::time::Duration;

use rclink::prelude::*;
use rclink::transport::{
    Completion, Endpoint, Handler, Interest, Kept, Message, RemoteKey, Resume,
};
use rclink::{
    Access, Atomic, AtomicMode, Buffer, Error, Event, Filter, Label, RendezvousScheme, Tag,
};
use rclink_tests::backend::tcp::{SocketBuffers, Streams};
use rclink_tests::{
    Context, Drive, ID, Iface, Pair, Rig, TestClock, config, driving, on_every_backend, plain,
    worker_config,
};

on_every_backend!(
    no_operation_allocates,
    no_worker_operation_allocates,
    a_failed_or_finished_iface_leaves_no_allocation
);

/// Counts by thread, because tests run side by side.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

// SAFETY: every call goes to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// A handler that uses each callback, and allocates in none.
#[derive(Debug, Default)]
struct Counts {
    messages: u64,
    kept: Option<Kept>,
    errors: u64,
}

impl Handler<Iface> for Counts {
    fn on_message(&mut self, context: &mut Context<'_>, message: Message<'_>) {
        self.messages += 1;
        if let Some(earlier) = self.kept.replace(context.keep(&message).unwrap()) {
            context.release(earlier).unwrap();
        }
    }

    fn on_pending(&mut self, context: &mut Context<'_>, to: Endpoint, number: u64) -> Resume {
        context.am_short(to, ID, number, &[]).map_or(Resume::Blocked, |()| Resume::Done)
    }

    fn on_error(&mut self, _: &mut Context<'_>, _: Endpoint, _: Error) {
        self.errors += 1;
    }
}

struct Quiet {
    pair: Pair,
    handlers: [Counts; 2],
}

impl Drive for Quiet {
    fn poll(&mut self) -> usize {
        self.pair.a.progress(&mut self.handlers[0]) + self.pair.b.progress(&mut self.handlers[1])
    }

    fn clock(&self) -> &'static TestClock {
        self.pair.clock()
    }

    fn describe(&self) -> String {
        format!("{}{:?}", self.pair.describe(), self.handlers)
    }
}

impl Quiet {
    /// Starts an operation when all is idle, waits for it, and gives its first buffer back.
    fn run<E: Into<Error>>(
        &mut self,
        start: impl FnOnce(&mut Iface, Endpoint) -> Result<Completion, E>,
    ) -> Option<Buffer> {
        self.until("room", |q| {
            q.pair.a.poll_flush_all() && q.pair.a.state(q.pair.ab).window != Some(0)
        });
        let completion = start(&mut self.pair.a, self.pair.ab).map_err(E::into).unwrap();
        self.pair.a.set_waker(completion, Waker::noop()).unwrap();
        self.until("an operation", |q| q.pair.a.is_finished(completion).unwrap());
        let outcome = self.pair.a.take(completion).unwrap().unwrap();
        outcome.status().unwrap();
        outcome.into_buffer()
    }

    /// Sends 24 messages, among one of everything else that a device which only sends can do.
    fn send_every_way(&mut self, buffer: Buffer) -> Buffer {
        let to = self.pair.ab;
        self.retry(|q| q.pair.a.batch(|a| a.am_short(to, ID, 0, b"short")));
        self.retry(|q| q.pair.a.am_short_iov(to, ID, &[b"i", b"ov"]));
        self.retry(|q| q.pair.a.am_bcopy(to, ID, 500, |room| room.fill(1)));
        self.pair.a.fence(to).unwrap();
        let flush = self.pair.a.flush(to).unwrap().unwrap();
        self.pair.a.abandon(flush).unwrap();
        self.pair.a.check(to).unwrap();
        (0..20).for_each(|number| _ = self.pair.a.pending_add(to, number).unwrap());
        let buffer = self.run(|a, to| a.am_zcopy(to, ID, b"header", buffer)).unwrap();
        self.retry(|q| q.pair.a.arm(Interest::all()));
        self.pass(Duration::from_secs(1));
        buffer
    }

    /// Does one of each put, get and atomic, and so sends one notice.
    fn access_every_way(&mut self, key: RemoteKey, buffer: Buffer) -> Buffer {
        let to = self.pair.ab;
        self.retry(|q| q.pair.a.batch(|a| a.put_short(to, key, b"short")));
        self.retry(|q| q.pair.a.put_bcopy(to, key, 500, |room| room.fill(2)));
        self.pair.a.fence(to).unwrap();
        self.retry(|q| q.pair.a.atomic_post(to, key, Atomic::Add(1_u64)));
        self.run(|a, to| a.get_short(to, key, 8));
        self.run(|a, to| a.get_bcopy(to, key, 500));
        self.run(|a, to| a.atomic_fetch(to, key, Atomic::CompareSwap { expected: 0_u64, new: 1 }));
        let buffer = self.run(|a, to| a.put_zcopy(to, key, [buffer])).unwrap();
        let buffer = self.run(|a, to| a.put_notify(to, key, buffer, ID, b"notice")).unwrap();
        self.run(|a, to| a.get_zcopy(to, key, buffer)).unwrap()
    }
}

fn no_operation_allocates(rig: &Rig) {
    let before_setup = ALLOCATIONS.get();
    let mut pair = rig.pair(&config(|c| {
        (c.fc_window, c.tx_queue_len, c.keepalive) = (8, 8, Some(Duration::from_secs(1)));
    }));
    let (_region, key) = pair.b.region(&[0; 512], Access::all());
    let mut buffer = pair.a.buffer(&[0; 512]);
    let mut quiet = Quiet { pair, handlers: Default::default() };
    let after_setup = ALLOCATIONS.get();
    assert!(after_setup > before_setup, "allocations are not being counted");

    for _ in 0..4 {
        if rig.has_rma() {
            buffer = quiet.access_every_way(key, buffer);
        }
        buffer = quiet.send_every_way(buffer);
    }
    let messages = if rig.has_rma() { 100 } else { 96 };
    quiet.until("the messages", |q| q.handlers[1].messages == messages);
    let Pair { a, ab, .. } = &mut quiet.pair;
    a.device().fail_completion(0, rclink::Fault::Unreachable);
    let _ = match rig.has_rma() {
        true => a.put_zcopy(*ab, key, buffer).unwrap(),
        false => a.am_zcopy(*ab, ID, &[], buffer).unwrap(),
    };
    quiet.until("the failure", |q| q.handlers[0].errors == 1);
    quiet.pair.a.destroy_endpoint(quiet.pair.ab).unwrap();
    quiet.until("the QP to go", |q| q.pair.a.device().tally().qps == 0);
    assert_eq!(ALLOCATIONS.get(), after_setup);
}

fn no_worker_operation_allocates(rig: &Rig) {
    const LONGEST: usize = 20_000;
    for scheme in [
        RendezvousScheme::Get,
        RendezvousScheme::Put,
        RendezvousScheme::Split,
        RendezvousScheme::Messages,
    ] {
        let mut p = rig.duo(&worker_config(|config| config.worker.rendezvous_scheme = scheme));
        let (bytes, mut room) = (vec![1; LONGEST], vec![0; LONGEST]);
        let (_region, key) = p.b.region(&bytes, AtomicMode::Cpu, Access::all());
        let mut buffer = plain(&bytes);
        let after_setup = ALLOCATIONS.get();

        for len in [0, 8, 500, 2500, LONGEST] {
            let receive = p.b.start_receive(Filter::ANY, buffer).unwrap();
            p.a.send(p.ab, Label::synchronous(Tag(1)), &bytes[..len], driving(&mut p.b)).unwrap();
            buffer = p.on_b(receive).into_result().unwrap();

            buffer.set_len(len).unwrap();
            let send = p.a.start_send(p.ab, Label::active(Tag(2)), buffer).unwrap();
            let event = p.until_some("the message", |p| p.b.next_event());
            let Event::ActiveMessage(message) = event else { panic!("{event:?}") };
            p.b.receive(message, &mut room, driving(&mut p.a)).unwrap();
            buffer = p.on_a(send).into_result().unwrap();
            buffer.set_len(LONGEST).unwrap();

            p.a.put(p.ab, &key, 0, &bytes[..len], driving(&mut p.b)).unwrap();
            p.a.fence(p.ab).unwrap();
            p.a.get(p.ab, &key, 0, &mut room[..len], driving(&mut p.b)).unwrap();
            p.a.atomic(p.ab, &key, 0, Atomic::Xor(1_u32), driving(&mut p.b)).unwrap();
            p.a.flush(p.ab, driving(&mut p.b)).unwrap();
        }
        let withdrawn = p.a.start_send(p.ab, Tag(3), buffer).unwrap();
        p.a.cancel(withdrawn).unwrap();
        assert_eq!(p.on_a(withdrawn).status, Err(Error::Canceled));
        p.a.close(p.ab, driving(&mut p.b)).unwrap();
        p.b.abort(p.ba).unwrap();
        assert_eq!(ALLOCATIONS.get(), after_setup, "{scheme:?}");
    }
}

/// The device keeps what a socket does not take, which may be a batch and a long fragment together.
#[test]
fn a_full_socket_allocates_nothing() {
    const LEN: usize = 1 << 20;
    static ONES: [u8; LEN] = [1; LEN];
    let mut p = Rig::new(Streams::new(SocketBuffers::TINY)).duo(&worker_config(|_| {}));
    let (_region, key) = p.b.region(&vec![0; LEN], AtomicMode::Cpu, Access::all());
    let (bytes, mut room) = (&ONES[..], vec![0; LEN]);
    let after_setup = ALLOCATIONS.get();

    for len in [1000; 100].into_iter().chain([LEN]) {
        let put = p.a.start_put(p.ab, &key, 0, &bytes[..len]).unwrap();
        p.a.abandon(put).unwrap();
    }
    p.a.fence(p.ab).unwrap();
    p.a.get(p.ab, &key, 0, &mut room, driving(&mut p.b)).unwrap();
    assert_eq!(ALLOCATIONS.get(), after_setup);
    assert!(room == bytes && p.a.device().tally().long_bytes > 0);
}

fn a_failed_or_finished_iface_leaves_no_allocation(rig: &Rig) {
    let config = config(|_| {});
    let open_and_drop = || {
        let mut pair = rig.pair(&config);
        let (_region, key) = pair.b.region(&[0; 8], Access::all());
        let buffer = pair.a.buffer(&[0; 8]);
        let _ = match rig.has_rma() {
            true => pair.a.get_zcopy(pair.ab, key, buffer).unwrap(),
            false => pair.a.am_zcopy(pair.ab, ID, &[], buffer).unwrap(),
        };
        // Such a device has no receive pool to attach.
        for skip in 0..if pair.a.receives_in_place() { 2 } else { 3 } {
            let device = rig.device(&config);
            device.fail_setup_step(skip);
            assert!(rig.open(device, &config).is_err());
        }
    };
    // The first round may fill what the process keeps for good.
    open_and_drop();
    let before = LIVE_BYTES.get();
    open_and_drop();
    assert_eq!(LIVE_BYTES.get(), before);
}
