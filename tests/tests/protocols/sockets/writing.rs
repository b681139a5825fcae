//! When a send ends, and what a full socket holds up.

use std::net::TcpStream;
use std::os::fd::AsRawFd;

use super::*;
use crate::remote::target;

#[test]
fn sends_that_have_ended_at_a_full_socket_are_received_with_no_more_from_their_sender() {
    for len in [100, 1000, SEVERAL, 9000] {
        let mut config = roomy(Protocol::Copy);
        config.worker.max_requests = 2048;
        config.worker.unexpected_messages = 1024;
        let mut p = tiny().rig.duo(&config);
        let count = 100_000 / len as u64;
        let sends =
            Vec::from_iter((0..count).map(|seed| p.a.offer(p.ab, TAG, &pattern(seed, len))));
        p.a.settle();
        let ended = sends.iter().take_while(|&&send| p.a.is_finished(send).unwrap()).count() as u64;
        assert!((1..count).contains(&ended), "{ended} of {count} have ended");
        for seed in 0..ended {
            let receive = p.b.ask(TAG, len);
            let received = p.b.until_some("a message", |b| b.take(receive).unwrap());
            assert_received(received, &pattern(seed, len));
        }
    }
}

#[test]
fn a_long_send_that_has_ended_is_received_with_no_more_from_its_sender() {
    for protocol in STREAMED {
        let (mut p, bytes) = (tiny().rig.duo(&roomy(protocol)), pattern(1, LEN));
        let receive = p.b.ask(TAG, LEN);
        p.a.send(p.ab, TAG, &bytes, driving(&mut p.b)).unwrap();
        assert_received(p.b.until_some("the message", |b| b.take(receive).unwrap()), &bytes);
    }
}

#[test]
fn a_long_put_that_has_ended_lands_with_no_more_from_its_sender() {
    let (mut p, bytes) = (tiny().rig.duo(&defaults()), pattern(1, LEN));
    let (region, key) = target(&mut p.b, LEN);
    p.a.put(p.ab, &key, 0, &bytes, driving(&mut p.b)).unwrap();
    p.b.until("the put", |_| contents(&region) == bytes);
}

#[test]
fn a_send_that_is_received_ends_well_although_the_receiver_closes_at_once() {
    let (mut p, bytes) = (tiny().rig.duo(&roomy(Protocol::Copy)), pattern(1, 200_000));
    let (receive, send) = (p.b.ask(TAG, bytes.len()), p.a.offer(p.ab, TAG, &bytes));
    // Arming writes what the socket has room for, and ends no request.
    let received = p.b.until_some("the message", |b| {
        let _ = p.a.arm();
        b.take(receive).unwrap()
    });
    assert_received(received, &bytes);
    let close = p.b.start_close(p.ba).unwrap();
    assert_eq!([p.on_a(send).status, p.on_b(close).status], [Ok(()); 2]);
}

/// The segments with data that have come to a socket. Over loopback, each short write is one.
fn segments_received(socket: &TcpStream) -> u32 {
    /// The place of `tcpi_data_segs_in` in Linux's `tcp_info`.
    const WORD: usize = 38;
    let mut info = [0_u32; WORD + 1];
    let (place, mut len) = (info.as_mut_ptr().cast(), size_of_val(&info) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, and any bytes are valid words.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut len)
    };
    assert_eq!(result, 0);
    info[WORD]
}

#[test]
fn a_burst_of_sends_takes_few_writes_and_keeps_its_order() {
    const COUNT: u64 = 100;
    /// The id, the tag header and the payload.
    const MESSAGE_LEN: usize = 1 + 13 + 8;
    let mut tap = TapRig::new(SocketBuffers::USUAL).tap(&roomy(Protocol::Copy));
    tap.clock().set_pace(Pace::Frozen);
    for number in 0..COUNT {
        let send = tap.worker.offer(tap.peer, TAG, &number.to_le_bytes());
        // The first waits for nothing.
        assert!(number > 0 || tap.worker.is_finished(send).unwrap());
    }
    for number in 0..COUNT {
        // A ping, which follows each signalled message, is a header alone.
        while tap.read(4) == [0, 0, 0, 0x30] {}
        assert!(tap.read(MESSAGE_LEN).ends_with(&number.to_le_bytes()), "message {number}");
    }
    // Four go by themselves, and the others in turns of 16. The iface may add a ping or two.
    let writes = segments_received(&tap.socket);
    assert!((1..=12).contains(&writes), "{writes} writes");
}

#[test]
fn a_peer_that_does_not_read_for_longer_than_all_retries_is_not_dead() {
    let mut config = roomy(Protocol::Copy);
    config.timeout = Some(Duration::from_millis(5));
    config.retry_count = 1;
    config.keepalive = Some(Duration::from_millis(5));
    let (mut p, bytes) = (tiny().rig.duo(&config), pattern(1, LEN));
    let send = p.a.offer(p.ab, TAG, &bytes);
    // The kernel probes the closed window by its own clock, three times in this while.
    let end = p.a.now() + 2 * SECOND;
    p.a.until("the probes", |a| a.now() >= end);
    p.a.pass(600 * SECOND);
    assert_eq!((p.a.status(p.ab), p.a.is_finished(send)), (Ok(()), Ok(false)));

    let receive = p.b.ask(TAG, LEN);
    assert_received(p.on_b(receive), &bytes);
    assert_eq!(p.on_a(send).status, Ok(()));
}

#[test]
fn two_sides_that_flood_each_other_do_not_deadlock() {
    let messages = [8, LEN, 1000, SEVERAL, 70_000].repeat(3).into_iter().zip(0..);
    let messages = Vec::from_iter(messages.map(|(len, seed)| pattern(seed, len)));
    let bytes = pattern(99, LEN);
    for protocol in STREAMED {
        let mut p = tiny().rig.duo(&roomy(protocol));
        // No timer comes to the rescue.
        p.clock().set_pace(Pace::Frozen);
        let targets = [target(&mut p.b, LEN), target(&mut p.a, LEN)];
        let sides = [(&mut p.a, p.ab, &targets[0].1), (&mut p.b, p.ba, &targets[1].1)];
        let [of_a, of_b] = sides.map(|(worker, peer, key)| {
            let mut started =
                vec![(worker.start_put(peer, key, 0, plain(&bytes)).unwrap(), &bytes)];
            worker.fence(peer).unwrap();
            started.push((worker.start_get(peer, key, 0, plain(&vec![0; LEN])).unwrap(), &bytes));
            for message in &messages {
                started.push((worker.offer(peer, TAG, message), message));
                started.push((worker.ask(TAG, message.len()), message));
            }
            started
        });
        for ((on_a, expected), (on_b, _)) in of_a.into_iter().zip(of_b) {
            assert!(p.on_a(on_a).into_result().unwrap()[..] == **expected);
            assert!(p.on_b(on_b).into_result().unwrap()[..] == **expected);
        }
    }
}
