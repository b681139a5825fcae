//! The handshake as a future, with no runtime.

use std::cell::RefCell;
use std::task::{Context, Poll, Waker};

use rclink::handshake::{self, ConnectError, Handshake};
use rclink::task::ByteStream;

use crate::stage::*;

/// One direction of a serial line, which holds one byte.
#[derive(Default)]
struct Wire {
    byte: Option<u8>,
    is_cut: bool,
    waiting: Option<Waker>,
}

impl Wire {
    fn change(&mut self, change: impl FnOnce(&mut Self)) {
        change(self);
        self.waiting.take().into_iter().for_each(Waker::wake);
    }

    fn wait(&mut self, context: &Context<'_>) -> Poll<usize> {
        self.waiting = Some(context.waker().clone());
        if self.is_cut { Poll::Ready(0) } else { Poll::Pending }
    }
}

struct Port<'a> {
    from: &'a RefCell<Wire>,
    to: &'a RefCell<Wire>,
}

fn ports([up, down]: &[RefCell<Wire>; 2]) -> [Port<'_>; 2] {
    [Port { from: down, to: up }, Port { from: up, to: down }]
}

impl ByteStream for Port<'_> {
    fn poll_read(&mut self, context: &mut Context<'_>, into: &mut [u8]) -> Poll<usize> {
        let mut wire = self.from.borrow_mut();
        let Some(byte) = wire.byte else { return wire.wait(context) };
        wire.change(|wire| (into[0], wire.byte) = (byte, None));
        Poll::Ready(1)
    }

    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<usize> {
        let mut wire = self.to.borrow_mut();
        if wire.byte.is_some() {
            return wire.wait(context);
        }
        wire.change(|wire| wire.byte = Some(bytes[0]));
        Poll::Ready(1)
    }
}

fn peers(worker: &Shared) -> usize {
    worker.inspect(|worker| worker.snapshot().peers().count())
}

#[test]
fn two_workers_connect_a_byte_at_a_time() {
    let (s, wires) = (Stage::new(&loopback_rig(), &defaults()), Default::default());
    let [mut near, mut far] = ports(&wires);
    let mut sides =
        [start(s.a.connect_over(&mut near, SECOND)), start(s.b.accept_over(&mut far, SECOND))];
    s.until("the handshake", || are_done(&mut sides));
    let [ab, ba] = sides.map(|side| side.output.unwrap().unwrap());
    s.a.try_send(ab, TAG, b"hello").unwrap();
    assert_eq!(s.run(receive(&s.b, Filter::from_peer(ba, TAG))).unwrap(), b"hello");
}

#[test]
fn a_server_sees_the_private_data_and_can_reject() {
    let (s, wires) = (Stage::new(&loopback_rig(), &defaults()), Default::default());
    let ([mut near, mut far], deadline) = (ports(&wires), s.a.inspect(Worker::now) + SECOND);
    let (mut client, mut server) =
        (Handshake::client(b"who", deadline).unwrap(), Handshake::server(deadline));
    let serving = async {
        assert_eq!(s.b.shake_hands(&mut server, &mut far).await, Ok(handshake::Stage::Requested));
        assert_eq!(server.data(), b"who");
        server.reject("not you");
        s.b.shake_hands(&mut server, &mut far).await
    };
    let mut sides = [start(s.a.shake_hands(&mut client, &mut near)), start(serving)];
    s.until("the handshake", || are_done(&mut sides));
    assert_eq!(sides.map(|side| side.output), [Some(Err(ConnectError::Rejected)); 2]);
    assert_eq!((client.reason(), peers(&s.a), peers(&s.b)), ("not you", 1, 1));
}

#[test]
fn an_attempt_that_is_dropped_cut_off_or_late_leaves_no_peer() {
    let s = Stage::new(&loopback_rig(), &defaults());
    for expected in [None, Some(ConnectError::HungUp), Some(ConnectError::TimedOut)] {
        let wires = Default::default();
        let [mut near, _] = ports(&wires);
        let deadline = s.a.inspect(Worker::now) + SECOND / 2;
        let mut attempt = start(s.a.connect_over(&mut near, SECOND / 2));
        s.settle();
        assert!(!attempt.is_done() && attempt.polls == 1 && peers(&s.a) == 2);
        assert_eq!(s.a.rest(Waker::noop()), Ok(Some(deadline)));
        match expected {
            None => drop(attempt),
            Some(error) => {
                if error == ConnectError::HungUp {
                    wires
                        .iter()
                        .for_each(|wire| wire.borrow_mut().change(|wire| wire.is_cut = true));
                } else {
                    s.clock.advance(SECOND);
                }
                assert_eq!(s.finish(attempt), Err(error));
            }
        }
        assert_eq!(peers(&s.a), 1);
    }
}
