//! Every operation of the transport, between an iface's own endpoints. `None` is a failure.

use core::hint::black_box as any;
use core::time::Duration;

use rclink::prelude::*;
use rclink::{
    Access, Address, AmId, Atomic, Buffer, Completion, Context, Endpoint, Error, Handler, Kept,
    Message, Outcome, Region, RemoteKey, Resume, Storage,
};
use static_cell::ConstStaticCell;

use crate::{Iface, lend};

/// Two packets.
const LEN: usize = 1024 + 64;
const ASK: AmId = AmId::of::<1>();
const ANSWER: AmId = AmId::of::<2>();
const PATIENCE: Duration = Duration::from_secs(30);

pub fn everything(iface: &mut Iface) -> Option<()> {
    static MEMORY: ConstStaticCell<Storage<{ 2 * LEN }>> = ConstStaticCell::new(Storage::new());
    let mut buffer = lend(&MEMORY)?;
    let mut region = Region::new(buffer.split_off(LEN).ok()?);
    iface.register(&mut buffer).ok()?;
    let key = iface.expose(any(&mut region), any(Access::all())).ok()?;
    let key = RemoteKey::from_bytes(any(&key.to_bytes())).ok()?;

    let pairs = [connect_pair(iface)?, connect_pair(iface)?];
    let mut test = Test { iface, heard: Heard::default() };
    for [to, _] in pairs {
        buffer = test.send(to, buffer)?;
        buffer = test.put(to, key, buffer)?;
        buffer = test.get(to, key, buffer)?;
        test.atomics(to, key)?;
    }
    test.iface.revoke(any(&mut region)).ok()?;
    test.fail(pairs[0], key)?;
    test.iface.deregister(&mut buffer).ok()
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
    answers: u32,
    kept: Option<Kept>,
    errors: u32,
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
            self.answers += 1;
            self.kept = self.kept.or_else(|| context.keep(&message).ok());
        }
    }

    fn on_pending(&mut self, context: &mut Context<'_, Iface>, to: Endpoint, _: u64) -> Resume {
        let sent = context.am_short(any(to), any(ANSWER), any(0), any(b"answer"));
        any(if sent.is_ok() { Resume::Done } else { Resume::Blocked })
    }

    fn on_error(&mut self, _: &mut Context<'_, Iface>, _: Endpoint, _: Error) {
        self.errors += 1;
    }
}

struct Test<'a> {
    iface: &'a mut Iface,
    heard: Heard,
}

impl Test<'_> {
    fn iface(&mut self) -> &mut Iface {
        any(self.iface)
    }

    /// Makes progress until `is_over`.
    #[inline(never)]
    fn until(&mut self, is_over: &dyn Fn(&mut Self) -> bool) -> Option<()> {
        let deadline = self.iface.now() + PATIENCE;
        while !is_over(self) {
            any(&mut *self.iface).progress(&mut self.heard);
            ensure(self.iface.now() < deadline)?;
        }
        Some(())
    }

    /// Waits until nothing is in flight, so that the next operation is not refused.
    fn settle(&mut self) -> Option<()> {
        self.until(&|test| test.iface.poll_flush_all())
    }

    #[inline(never)]
    fn finish(&mut self, completion: Completion) -> Option<Outcome<'_>> {
        self.until(&|test| test.iface.is_complete(any(completion)) != Ok(false))?;
        self.settle()?;
        self.iface().take(any(completion)).ok()?.filter(|outcome| outcome.status().is_ok())
    }

    #[inline(never)]
    fn buffer_of(&mut self, completion: Completion) -> Option<Buffer> {
        self.finish(completion)?.into_buffer().map(any)
    }

    #[inline(never)]
    fn await_answer(&mut self) -> Option<()> {
        self.until(&|test| test.heard.answers == 1)?;
        let kept = core::mem::take(&mut self.heard).kept?;
        ensure(self.iface().kept(kept).ok()?.ends_with(b"answer"))?;
        self.iface().release(kept).ok()?;
        self.settle()
    }

    #[inline(never)]
    fn send(&mut self, to: Endpoint, mut buffer: Buffer) -> Option<Buffer> {
        self.iface().am_short_iov(any(to), any(ASK), any(&[b"one", b"two"])).ok()?;
        self.await_answer()?;
        self.iface().am_bcopy(any(to), any(ASK), any(1000), |bytes| bytes.fill(1)).ok()?;
        self.await_answer()?;
        buffer.set_len(any(1000)).ok()?;
        let sent = self.iface().am_zcopy(any(to), any(ASK), any(b"header"), buffer).ok()?;
        self.await_answer()?;
        self.buffer_of(sent)
    }

    /// Leaves eight ones, eight twos, and then threes.
    #[inline(never)]
    fn put(&mut self, to: Endpoint, key: RemoteKey, mut buffer: Buffer) -> Option<Buffer> {
        buffer.set_len(any(LEN)).ok()?;
        buffer.fill(3);
        let put = self.iface().put_zcopy(any(to), any(key), buffer).ok()?;
        let buffer = self.buffer_of(put)?;
        let put = self.iface().put_notify(any(to), any(key), buffer, any(ASK), any(b"!")).ok()?;
        self.await_answer()?;
        self.iface().put_bcopy(any(to), any(key), any(16), |bytes| bytes.fill(2)).ok()?;
        self.iface().fence(any(to)).ok()?;
        self.iface().put_short(any(to), any(key), any(&[1; 8])).ok()?;
        let flush = self.iface().flush(any(to)).ok()??;
        _ = self.finish(flush)?;
        self.buffer_of(put)
    }

    #[inline(never)]
    fn get(&mut self, from: Endpoint, key: RemoteKey, mut buffer: Buffer) -> Option<Buffer> {
        let get = self.iface().get_short(any(from), any(key), any(8)).ok()?;
        ensure(self.finish(get)?.bytes().ok()? == [1; 8])?;
        let get = self.iface().get_bcopy(any(from), any(key.at(8)), any(8)).ok()?;
        ensure(self.finish(get)?.bytes().ok()? == [2; 8])?;
        buffer.fill(0);
        let get = self.iface().get_zcopy(any(from), any(key), buffer).ok()?;
        self.buffer_of(get).filter(|buffer| buffer.iter().skip(16).all(|&byte| byte == 3))
    }

    #[inline(never)]
    fn atomics(&mut self, to: Endpoint, key: RemoteKey) -> Option<()> {
        const ONES: u64 = u64::from_ne_bytes([1; 8]);
        self.iface().atomic_post(any(to), any(key), any(Atomic::Add(ONES))).ok()?;
        let swap = Atomic::CompareSwap { expected: 2 * ONES, new: 0 };
        let fetch = self.iface().atomic_fetch(any(to), any(key), any(swap)).ok()?;
        ensure(self.finish(fetch)?.value() == Ok(2 * ONES))
    }

    /// Uses a key that has been revoked, which ends the connection.
    #[inline(never)]
    fn fail(&mut self, pair: [Endpoint; 2], key: RemoteKey) -> Option<()> {
        self.iface().put_short(any(pair[0]), any(key), any(&[0])).ok()?;
        self.iface().check(any(pair[0])).ok()?;
        self.until(&|test| test.heard.errors > 0)?;
        for &endpoint in any(&pair[..]) {
            self.iface().pending_purge(endpoint, drop).ok()?;
            self.iface().destroy_endpoint(endpoint).ok()?;
        }
        self.settle()
    }
}

fn ensure(holds: bool) -> Option<()> {
    holds.then_some(())
}
