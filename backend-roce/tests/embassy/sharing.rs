//! Neither stack starves the other, drops its frames or misses a wake-up.

use embassy_net::tcp::TcpSocket;
use embedded_io_async::{Read, Write};
use rclink::SetupErrorKind;
use rclink_roce::{Interface, embassy};

use crate::board::*;
use crate::stage::{Outcome, Stage};

const LEN: usize = 60_000;

/// A TCP connection: the server's socket, and the client's.
fn sockets(stage: &mut Stage, pair: Pair) -> (TcpSocket<'static>, TcpSocket<'static>) {
    let (mut reader, mut writer) = (pair.server.socket(), pair.client.socket());
    // Otherwise the last segment waits for a delayed acknowledgement, which needs the clock.
    writer.set_nagle_enabled(false);
    let accepting = stage.spawn(async move { reader.accept(80).await.map(|()| reader) });
    let calling =
        stage.spawn(async move { writer.connect((address(2), 80)).await.map(|()| writer) });
    (stage.finish(accepting).unwrap(), stage.finish(calling).unwrap())
}

/// Starts a TCP stream of the pattern from the client, whose outcome is what the server has read.
fn stream(stage: &mut Stage, pair: Pair) -> Outcome<Vec<u8>> {
    let (mut reader, mut writer) = sockets(stage, pair);
    stage.plugs[0].controller().sent.clear();
    stage.spawn(async move {
        writer.write_all(&pattern(LEN)).await.unwrap();
        writer.flush().await.unwrap();
    });
    stage.spawn(async move {
        let mut bytes = vec![0; LEN];
        reader.read_exact(&mut bytes).await.unwrap();
        bytes
    })
}

#[test]
fn a_put_through_a_driver_with_room_for_one_frame_needs_no_timer() {
    let stage = &mut Stage::new();
    let pair = Pair::start(stage);
    stage.plugs.iter().for_each(|plug| plug.set_capacity(1));
    let (region, key) = pair.server.expose(LEN);
    stage.at_once(pair.put(key)).unwrap();
    assert_eq!(contents(&region), pattern(LEN));
}

#[test]
fn a_burst_of_tcp_passes_through_a_backlog_of_one_frame_with_no_loss() {
    let stage = &mut Stage::new();
    let pair = Pair::start(stage);
    let reading = stream(stage, pair);
    stage.settle();
    assert_eq!(reading.take(), Some(pattern(LEN)));
    assert_eq!(pair.server.counters().unshared, 0);
}

#[test]
fn tcp_and_rdma_take_turns_on_a_full_driver() {
    const PROTOCOL: usize = 23;
    const TCP: u8 = 6;
    let stage = &mut Stage::new();
    let pair = Pair::start(stage);
    let (region, key) = pair.server.expose(LEN);
    let reading = stream(stage, pair);
    stage.plugs[0].set_capacity(1);
    stage.at_once(pair.put(key)).unwrap();
    assert_eq!((reading.take(), contents(&region)), (Some(pattern(LEN)), pattern(LEN)));

    // Each has more than 40 frames to send, and either could fill the driver alone.
    let sent = &stage.plugs[0].controller().sent[..40];
    let of_tcp = sent.iter().filter(|frame| frame[PROTOCOL] == TCP).count();
    assert!((18..=22).contains(&of_tcp), "TCP had {of_tcp} of the first 40 frames");
}

#[test]
fn a_lone_frame_of_the_stack_goes_at_once() {
    let stage = &mut Stage::new();
    let pair = Pair::start(stage);
    let (reader, writer) = sockets(stage, pair);
    stage.at_once(async move { leak(writer).write(&[7]).await }).unwrap();
    assert_eq!(reader.recv_queue(), 1);
}

#[test]
fn an_arp_reply_that_roce_has_given_up_does_not_keep_its_turn() {
    let stage = &mut Stage::new();
    let (client, server) = (Board::start(stage, 1), Board::start(stage, 2));
    stage.plugs[1].set_capacity(0);
    let (listener, caller) = (server.socket(), leak(client.socket()));
    stage.spawn(async move { leak(listener).accept(80).await });
    let calling = stage.spawn(caller.connect((address(2), 80)));
    stage.settle();
    stage.plugs[1].set_capacity(64);
    stage.settle();
    assert_eq!(calling.take(), Some(Ok(())));
}

#[test]
fn idle_boards_sleep() {
    let stage = &mut Stage::new();
    Board::start(stage, 1);
    stage.settle();
    let before = stage.polls;
    stage.pass(5000);
    assert_eq!(stage.polls, before);
}

#[test]
fn a_deadline_wakes_the_runner() {
    let stage = &mut Stage::new();
    let worker = Board::start(stage, 1).worker;
    let request = worker.with(|worker| {
        let request = worker.start_receive(rclink::Tag(1), buffer(vec![0; 8])).unwrap();
        worker.set_deadline(request, worker.now() + TIMEOUT).map(|()| request)
    });
    let waiting = stage.spawn(worker.wait(request.unwrap()));
    stage.settle();
    stage.pass(TIMEOUT.as_millis() as u64 - 1);
    assert!(waiting.take().is_none());
    stage.pass(1);
    assert_eq!(waiting.take().unwrap().unwrap().status, Err(rclink::Error::TimedOut));
}

#[test]
fn a_short_backlog_and_a_second_stack_are_refused() {
    let stage = Stage::new();
    let worker = open(&stage.plugs[0], Interface::unassigned(590));
    let share_short = || {
        let resources = leak(embassy::Resources::<1, 590>::new());
        embassy::share(worker, Default::default(), resources, 0).map(drop)
    };
    let resources = leak(embassy::Resources::<1, 591>::new());
    let error = embassy::share(worker, Default::default(), resources, 0).err().unwrap();
    assert_eq!((error.kind(), error.value()), (SetupErrorKind::Invalid, Some(592)));
    assert_eq!(share_short(), Ok(()));
    assert_eq!(share_short().unwrap_err().kind(), SetupErrorKind::Invalid);
}

#[test]
fn under_a_critical_section_another_thread_can_send() {
    let stage = &mut Stage::new();
    let Pair { client: Board { worker, .. }, server, to_server, .. } = Pair::start(stage);
    let sending = std::thread::spawn(move || worker.try_send(to_server, rclink::Tag(1), b"hello"));
    let received = stage.spawn(async move {
        let mut room = buffer(vec![0; 5]);
        server.worker.receive(rclink::Tag(1), &mut room).await.map(|_| room.to_vec())
    });
    stage.settle();
    sending.join().unwrap().unwrap();
    assert_eq!(stage.finish(received).unwrap(), b"hello");
}
