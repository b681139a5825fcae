//! Every operation of the transport, between an iface's own endpoints. `None` is a failure.

use core::hint::black_box as any;
use core::mem::take;
use core::time::Duration;

use rclink::prelude::*;
use rclink::storage::Storage;
use rclink::transport::{
    Address, AmId, Completion, Context, Endpoint, Handler, Kept, Message, RemoteKey, Resume,
};
use rclink::{Access, Atomic, Buffer, Error, Region};
use static_cell::ConstStaticCell;

use crate::setup::{Iface, lend};

/// Two packets.
const LEN: usize = 1024 + 64;
const ASK: AmId = AmId::of::<1>();
const ANSWER: AmId = AmId::of::<2>();
const PATIENCE: Duration = Duration::from_secs(30);

pub fn everything(iface: &mut Iface) -> Option<()> {
    static MEMORY: ConstStaticCell<Storage<{ 2 * LEN }>> = ConstStaticCell::new(Storage::new());
    let mut buffer = lend(&MEMORY)?;
    let mut region = Region::new(buffer.split_off(LEN).ok()?);
    iface.register(any(&mut buffer)).ok()?;
    let key = iface.expose(any(&mut region), any(Access::all())).ok()?;
    let key = RemoteKey::from_bytes(any(&key.to_bytes())).ok()?;

    let ([to, _], _) = (connect_pair(iface)?, connect_pair(iface)?);
    let heard = Heard::default();
    let mut test = Test { iface, heard, to, key, id: ASK, bytes: &[1; 8], len: 1000, buffer };
    for step in [Test::send, Test::put, Test::get, Test::atomics] {
        step(any(&mut test))?;
    }
    test.iface.revoke(any(&mut region)).ok()?;
    any(&mut test).fail()
}

#[inline(never)]
fn connect_pair(iface: &mut Iface) -> Option<[Endpoint; 2]> {
    let [a, b] = [iface.create_endpoint().ok()?, iface.create_endpoint().ok()?];
    for &(from, to) in any(&[(a, b), (b, a)][..]) {
        let packed = iface.address(to).ok()?.to_bytes();
        iface.connect(from, &Address::from_bytes(any(&packed)).ok()?).ok()?;
    }
    Some([a, b])
}

/// What the handler has seen.
#[derive(Default)]
struct Heard {
    kept: Option<Kept>,
    has_failed: bool,
}

/// It sends from within `progress`, which is where the stack is deepest.
impl Handler<Iface> for Heard {
    fn on_message(&mut self, context: &mut Context<'_, Iface>, message: Message<'_>) {
        if cfg!(feature = "planted-panic") {
            any(message.payload[7]);
        }
        if message.id == ASK {
            _ = context.pending_add(any(message.source), any(0));
        } else {
            self.kept = context.keep(&message).ok();
        }
    }

    fn on_pending(&mut self, context: &mut Context<'_, Iface>, to: Endpoint, _: u64) -> Resume {
        let sent = context.am_short(any(to), any(ANSWER), any(0), any(b"answer"));
        any(if sent.is_ok() { Resume::Done } else { Resume::Blocked })
    }

    fn on_error(&mut self, _: &mut Context<'_, Iface>, _: Endpoint, _: Error) {
        self.has_failed = true;
    }
}

/// The iface, and the arguments of its operations. The optimiser knows nothing of either.
struct Test<'a> {
    iface: &'a mut Iface,
    heard: Heard,
    to: Endpoint,
    key: RemoteKey,
    id: AmId,
    bytes: &'static [u8],
    len: usize,
    buffer: Buffer,
}

impl Test<'_> {
    /// Makes progress until `is_over`, and until nothing is in flight that could hold up the next
    /// operation.
    #[inline(never)]
    fn until(&mut self, is_over: fn(&Heard) -> bool) -> Option<()> {
        let deadline = self.iface.now() + PATIENCE;
        while !(is_over(&self.heard) && self.iface.poll_flush_all()) {
            any(&mut *self.iface).progress(&mut self.heard);
            ensure(self.iface.now() < deadline)?;
        }
        Some(())
    }

    /// Waits for an operation, takes back its buffer, and checks what it fetched.
    #[inline(never)]
    fn finish(&mut self, completion: Completion, fetched: &[u8]) -> Option<()> {
        self.until(|_| true)?;
        let outcome = self.iface.take(any(completion)).ok()??;
        ensure(outcome.bytes().ok()? == fetched)?;
        if let Some(buffer) = outcome.into_buffer() {
            self.buffer = buffer;
        }
        Some(())
    }

    #[inline(never)]
    fn await_answer(&mut self) -> Option<()> {
        self.until(|heard| heard.kept.is_some())?;
        let kept = self.heard.kept.take()?;
        ensure(self.iface.kept(kept).ok()?.ends_with(b"answer"))?;
        self.iface.release(kept).ok()
    }

    fn send(&mut self) -> Option<()> {
        self.iface.am_short_iov(self.to, self.id, any(&[self.bytes; 2])).ok()?;
        self.await_answer()?;
        self.iface.am_bcopy(self.to, self.id, self.len, |bytes| bytes.fill(1)).ok()?;
        self.await_answer()?;
        self.buffer.set_len(self.len).ok()?;
        let sent =
            self.iface.am_zcopy(self.to, self.id, self.bytes, take(&mut self.buffer)).ok()?;
        self.await_answer()?;
        self.finish(sent, &[])
    }

    /// Leaves ones, then twos, and then threes.
    fn put(&mut self) -> Option<()> {
        self.buffer.set_len(LEN).ok()?;
        any(&mut self.buffer).fill(3);
        let put = self.iface.put_zcopy(self.to, self.key, take(&mut self.buffer)).ok()?;
        self.finish(put, &[])?;
        let buffer = take(&mut self.buffer);
        let put = self.iface.put_notify(self.to, self.key, buffer, self.id, self.bytes).ok()?;
        self.await_answer()?;
        self.finish(put, &[])?;
        self.iface.put_bcopy(self.to, self.key, self.len, |bytes| bytes.fill(2)).ok()?;
        self.iface.fence(self.to).ok()?;
        self.iface.put_short(self.to, self.key, self.bytes).ok()?;
        let flush = self.iface.flush(self.to).ok()??;
        self.finish(flush, &[])
    }

    fn get(&mut self) -> Option<()> {
        let get = self.iface.get_short(self.to, self.key, self.bytes.len()).ok()?;
        self.finish(get, self.bytes)?;
        let get = self.iface.get_bcopy(self.to, self.key, self.bytes.len()).ok()?;
        self.finish(get, self.bytes)?;
        self.buffer.fill(0);
        let get = self.iface.get_zcopy(self.to, self.key, take(&mut self.buffer)).ok()?;
        self.finish(get, &[])?;
        ensure(self.buffer.get(self.len - 1..)?.starts_with(&[2, 3]))?;
        ensure(self.buffer.last() == Some(&3))
    }

    fn atomics(&mut self) -> Option<()> {
        const ONES: u64 = u64::from_ne_bytes([1; 8]);
        let [add, swap] = any(&[Atomic::Add(ONES), Atomic::CompareSwap { expected: 0, new: 0 }]);
        self.iface.atomic_post(self.to, self.key, *add).ok()?;
        let fetch = self.iface.atomic_fetch(self.to, self.key, *swap).ok()?;
        self.finish(fetch, &[2; 8])
    }

    /// Uses a key that has been revoked, which ends the connection.
    #[inline(never)]
    fn fail(&mut self) -> Option<()> {
        let get = self.iface.get_short(self.to, self.key, self.bytes.len()).ok()?;
        self.iface.abandon(get).ok()?;
        self.iface.check(self.to).ok()?;
        self.until(|heard| heard.has_failed)?;
        self.iface.pending_purge(self.to, drop).ok()?;
        self.iface.destroy_endpoint(self.to).ok()?;
        self.until(|_| true)
    }
}

fn ensure(holds: bool) -> Option<()> {
    holds.then_some(())
}
