//! A peer that stalls, lies, resets or vanishes costs only itself.

use std::os::fd::AsRawFd;

use rclink_tests::tap::Tap;

use super::*;
use crate::stranger::{self as wire, EAGER_FIRST, EAGER_MIDDLE, EAGER_ONLY};

const LONG: u8 = 31;

fn header(kind: u32, len: usize) -> Vec<u8> {
    (kind << 28 | len as u32).to_le_bytes().into()
}

fn message(id: u8, body: &[u8]) -> Vec<u8> {
    [&header(1, 1 + body.len())[..], &[id], body].concat()
}

fn long(head: &[u8], payload: &[u8]) -> Vec<u8> {
    [&header(2, head.len() << 20 | payload.len()), head, payload].concat()
}

/// The head of a long EAGER_MIDDLE at `offset`.
fn middle(offset: u64) -> Vec<u8> {
    [vec![LONG, EAGER_MIDDLE], wire::words(&[offset])].concat()
}

/// The start of an eager message of `len` bytes, with none of them.
fn first(len: usize) -> Vec<u8> {
    message(EAGER_FIRST, &wire::first(len as u64))
}

/// A worker's second peer, which behaves.
struct Friend {
    worker: Station,
    peer: Peer,
}

impl Friend {
    #[track_caller]
    fn assert_is_served(&mut self, worker: &mut Station) {
        let (bytes, receive) = (pattern(9, LARGE), worker.ask(Tag(1), LARGE));
        self.worker.send(self.peer, Tag(1), &bytes, driving(worker)).unwrap();
        assert_received(worker.wait(receive, driving(&mut self.worker)).unwrap(), &bytes);
    }
}

fn meet(config: &Config) -> (Tap, Friend) {
    let taps = TapRig::new(SocketBuffers::USUAL);
    let (mut tap, mut worker) = (taps.tap(config), taps.rig.station(config));
    let (_, peer) = introduce(&mut tap.worker, &mut worker);
    (tap, Friend { worker, peer })
}

/// Checks that the worker ends `peer` and its `receive` with `error`, and nothing else.
#[track_caller]
fn assert_ends(worker: &mut Station, peer: Peer, receive: Request<Buffer>, error: Error) {
    let event = worker.until_some("the peer to end", |worker| worker.next_event());
    assert_eq!((event, worker.next_event()), (Event::PeerEnded(peer, error), None));
    let received = worker.until_some("the receive", |worker| worker.take(receive).unwrap());
    assert_eq!(received.status, Err(error));
}

/// A message in a long fragment, and places to cut it: in each header, head and payload.
fn stream(bytes: &[u8]) -> (Vec<u8>, [usize; 7]) {
    let start = first(bytes.len());
    let cuts = [2, 20, start.len(), start.len() + 3, start.len() + 9, start.len() + 14, 1000];
    ([start, long(&middle(0), bytes)].concat(), cuts)
}

#[test]
fn a_peer_that_stalls_in_mid_frame_holds_up_only_its_own_message() {
    let bytes = pattern(1, SEVERAL);
    let (stream, cuts) = stream(&bytes);
    for cut in cuts {
        let (mut tap, mut friend) = meet(&defaults());
        let receive = tap.worker.ask(TAG, SEVERAL);
        tap.write(&stream[..cut]);
        tap.pass(60 * SECOND);
        friend.assert_is_served(&mut tap.worker);
        // Nor does the part of a frame keep the worker awake.
        tap.retry(|tap| tap.worker.arm());

        tap.write(&stream[cut..]);
        assert_received(
            tap.until_some("the rest", |tap| tap.worker.take(receive).unwrap()),
            &bytes,
        );
    }
}

#[test]
fn a_peer_that_stalls_in_a_long_fragment_is_failed_by_the_stall_timeout() {
    let (mut tap, mut friend) = meet(&worker_config(|c| c.stall_timeout = Some(60 * SECOND)));
    let receive = tap.worker.ask(Filter::from_peer(tap.peer, TAG), SEVERAL);
    tap.write(&stream(&[1; SEVERAL]).0[..1000]);
    (0..4).for_each(|_| tap.pass(30 * SECOND));
    assert_ends(&mut tap.worker, tap.peer, receive, Error::ConnectionLost(Fault::Stalled));
    friend.assert_is_served(&mut tap.worker);
}

#[test]
fn a_false_length_or_kind_fails_only_its_peer() {
    let segment = defaults().segment_size as usize;
    let lies = [
        header(0, 0),
        header(5, 0),
        header(1, 0),
        header(1, segment + 1),
        header(1, (1 << 28) - 1),
        header(3, 1),
        header(4, 1),
        // A head or a payload that is empty, or too long.
        header(2, 1),
        header(2, 1 << 20),
        header(2, 65 << 20 | 1),
        header(2, 10 << 20 | ((256 << 10) + 1)),
        // What may not be long, and a LONG that is not.
        long(&[&[EAGER_ONLY][..], &wire::tag()].concat(), &[1; 2000]),
        long(&[&[LONG, EAGER_ONLY][..], &wire::tag()].concat(), &[1; 2000]),
        [first(100), long(&[&[LONG | 0x40], &middle(0)[1..]].concat(), &[1; 50])].concat(),
        [first(100), message(LONG, &[&middle(0)[1..], &[1; 100]].concat())].concat(),
        // A head that is not just the fragment's header.
        [first(100), long(&middle(0)[..9], &[0; 50])].concat(),
        [first(100), long(&[middle(0), vec![1]].concat(), &[1; 50])].concat(),
        // A fragment that is of no message, in the wrong place, or beyond its end.
        long(&middle(0), &[1; 100]),
        [first(100), long(&middle(1), &[1; 99])].concat(),
        [first(100), long(&middle(0), &[1; 101])].concat(),
    ];
    for lie in lies {
        println!("{:02x?}", &lie[..lie.len().min(60)]);
        let (mut tap, mut friend) = meet(&defaults());
        let receive = tap.worker.ask(Filter::from_peer(tap.peer, TAG), 100);
        tap.write(&lie);
        assert_ends(&mut tap.worker, tap.peer, receive, Error::ConnectionLost(Fault::Protocol));
        friend.assert_is_served(&mut tap.worker);
    }
}

#[test]
fn a_peer_that_resets_or_hangs_up_in_mid_frame_ends_alone_with_no_timer() {
    let (stream, cuts) = stream(&[1; SEVERAL]);
    for (cut, resets) in cuts.into_iter().flat_map(|cut| [(cut, true), (cut, false)]) {
        let (mut tap, mut friend) = meet(&defaults());
        tap.clock().set_pace(Pace::Frozen);
        let [whole, receive] =
            [(); 2].map(|()| tap.worker.ask(Filter::from_peer(tap.peer, TAG), SEVERAL));
        tap.write(&message(EAGER_ONLY, &[&wire::tag()[..], b"last"].concat()));
        tap.write(&stream[..cut]);
        let Tap { mut worker, peer, socket } = tap;
        rustix::net::sockopt::set_socket_linger(&socket, resets.then_some(Duration::ZERO)).unwrap();
        drop(socket);

        assert_ends(&mut worker, peer, receive, UNREACHABLE);
        assert_received(worker.take(whole).unwrap().unwrap(), b"last");
        friend.assert_is_served(&mut worker);
    }
}

#[test]
fn a_reset_ends_the_sends_that_wait_for_the_socket() {
    let (mut tap, mut friend) = meet(&roomy(Protocol::Copy));
    let sends = [(); 2].map(|()| tap.worker.offer(tap.peer, TAG, &vec![1; LEN]));
    tap.settle();
    // To close a socket that has unread bytes resets it.
    let Tap { mut worker, socket, .. } = tap;
    drop(socket);
    for send in sends {
        let ended = worker.until_some("a send", |worker| worker.take(send).unwrap());
        assert_eq!(ended.status, Err(UNREACHABLE));
    }
    friend.assert_is_served(&mut worker);
}

/// Has the kernel drop all that comes to the tap, as if its host had gone.
fn deafen(tap: &Tap) {
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut drop_all = libc::sock_filter { code, jt: 0, jf: 0, k: 0 };
    let program = libc::sock_fprog { len: 1, filter: &raw mut drop_all };
    let (value, len) = ((&raw const program).cast(), size_of_val(&program) as libc::socklen_t);
    let socket = tap.socket.as_raw_fd();
    // SAFETY: the kernel only reads the program, and its one instruction.
    let result =
        unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, len) };
    assert_eq!(result, 0);
}

#[test]
fn a_half_open_connection_ends_alone_whether_it_is_idle_or_full() {
    for is_full in [false, true] {
        let mut config = roomy(Protocol::Copy);
        config.timeout = Some(Duration::from_millis(50));
        config.retry_count = 1;
        config.keepalive = Some(Duration::from_millis(20));
        let (mut tap, mut friend) = meet(&config);
        let receive = tap.worker.ask(Filter::from_peer(tap.peer, TAG), 8);
        if is_full {
            let _send = tap.worker.offer(tap.peer, TAG, &vec![1; LEN]);
            tap.settle();
        }
        deafen(&tap);
        assert_ends(&mut tap.worker, tap.peer, receive, UNREACHABLE);
        friend.assert_is_served(&mut tap.worker);
    }
}
