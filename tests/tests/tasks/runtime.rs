//! Workers that Tokio drives.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rclink::transport::RcIface;
use rclink::{Clock, Instant, Label};
use rclink_host::{SystemClock, allocate, connection, worker_on};
use rclink_tests::protocols::*;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};

pub type Worker = rclink_host::tokio::Worker<Iface>;

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
const MOMENT: Duration = Duration::from_millis(20);

on_every_backend!(
    many_tasks_echo_through_few_requests,
    an_idle_connection_is_never_polled,
    a_deadline_that_is_set_while_the_driver_sleeps_is_kept,
    clients_connect_by_port_and_the_server_sees_them_close,
);

/// A driver that wakes reads the clock, so the readings count its wake-ups.
#[derive(Default)]
struct CountingClock(AtomicUsize);

impl Clock for CountingClock {
    fn now(&self) -> Instant {
        self.0.fetch_add(1, Ordering::Relaxed);
        SystemClock.now()
    }
}

fn open(rig: &Rig, clock: &'static dyn Clock) -> rclink_tests::Worker {
    let config = worker_config(|config| {
        // No sweep comes to hide a lost wake-up.
        config.keepalive = Some(100 * PATIENCE);
        config.worker.max_requests = 8;
    });
    open_with(rig, &config, clock)
}

pub fn open_with(rig: &Rig, config: &Config, clock: &'static dyn Clock) -> rclink_tests::Worker {
    let storage = allocate(config.iface_storage_bytes()).unwrap();
    let iface = RcIface::open(rig.device(config), config, storage, clock).unwrap();
    worker_on([iface], config).unwrap()
}

fn pair(rig: &Rig, clock: &'static dyn Clock, busy_poll: Duration) -> [(Worker, Peer); 2] {
    rig.restart();
    let (mut a, mut b) = (open(rig, clock), open(rig, clock));
    let (ab, ba) = introduce(&mut a, &mut b);
    [(a, ab), (b, ba)].map(|(side, peer)| (Worker::with_busy_poll(side, busy_poll).unwrap(), peer))
}

pub fn plain_pair(rig: &Rig) -> [(Worker, Peer); 2] {
    pair(rig, &SystemClock, Duration::ZERO)
}

pub fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

pub fn run(runtime: &Runtime, test: impl Future<Output = ()>) {
    runtime.block_on(async {
        tokio::select! {
            // First, so that its wake-up cannot stand in for one that was lost.
            biased;
            () = sleep(PATIENCE) => panic!("the test hung"),
            () = test => {}
        }
    });
}

pub fn on_both_runtimes(test: impl AsyncFn()) {
    run(&one_thread(), test());
    run(&Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap(), test());
}

async fn echo(worker: Worker, peer: Peer) -> Result<(), Error> {
    loop {
        let (envelope, bytes) = worker.receive_bytes(Filter::ANY.only_from(peer), LARGE).await?;
        worker.send_bytes(peer, envelope.tag, &bytes).await?;
    }
}

async fn ask(worker: &Worker, peer: Peer, tag: Tag, len: usize) {
    let bytes = pattern(tag.0, len);
    worker.send_bytes(peer, tag, &bytes).await.unwrap();
    assert!(worker.receive_bytes(tag, len).await.unwrap().1 == bytes);
}

fn many_tasks_echo_through_few_requests(rig: &Rig) {
    let rounds = if rig.clock.devices_run_alone() { 4 } else { 100 };
    on_both_runtimes(async || {
        let [(client, to_server), (server, to_client)] = plain_pair(rig);
        (0..3).for_each(|_| drop(tokio::spawn(echo(server.clone(), to_client))));
        let tasks = JoinSet::from_iter((0..20).map(|tag| {
            let client = client.clone();
            async move {
                for round in 0..rounds {
                    let len = [0, 8, SEVERAL, LARGE][(tag + round) % 4];
                    ask(&client, to_server, Tag(tag as u64), len).await;
                }
            }
        }));
        tasks.join_all().await;
    });
}

fn an_idle_connection_is_never_polled(rig: &Rig) {
    on_both_runtimes(async || {
        let clock: &CountingClock = Box::leak(Box::default());
        let [(client, to_server), (server, to_client)] = pair(rig, clock, MOMENT / 100);
        tokio::spawn(echo(server, to_client));
        for len in [8, LARGE] {
            ask(&client, to_server, TAG, len).await;
            assert!(clock.0.load(Ordering::Relaxed) > 0);
            // The last completions may take any time to come. A driver that polls never goes quiet.
            while clock.0.swap(0, Ordering::Relaxed) > 0 {
                sleep(10 * MOMENT).await;
            }
        }
    });
}

fn a_deadline_that_is_set_while_the_driver_sleeps_is_kept(rig: &Rig) {
    on_both_runtimes(async || {
        let [(worker, _), _other] = plain_pair(rig);
        sleep(MOMENT).await;
        let request = worker.with(|worker| {
            let request = worker.start_receive(TAG, plain(b"")).unwrap();
            worker.set_deadline(request, worker.now() + MOMENT).map(|()| request).unwrap()
        });
        assert_eq!(worker.wait(request).await.unwrap().status, Err(Error::TimedOut));
    });
}

fn clients_connect_by_port_and_the_server_sees_them_close(rig: &Rig) {
    on_both_runtimes(async || {
        rig.restart();
        let [server, client] = [(); 2].map(|()| Worker::new(open(rig, &SystemClock)).unwrap());
        // It drops no client for being slow on a loaded machine.
        let patient = connection::listen("127.0.0.1:0").unwrap().with_timeout(PATIENCE);
        let mut listener = rclink_host::tokio::Listener::new(&server, patient).unwrap();
        let address = listener.local_addr();
        let _silent = std::net::TcpStream::connect(address).unwrap();
        let clients = JoinSet::from_iter((0..3).map(|tag| {
            let client = client.clone();
            async move {
                let peer = client.connect(address, PATIENCE).await.unwrap();
                ask(&client, peer, Tag(tag), SEVERAL).await;
                client.close(peer).await
            }
        }));
        let mut sessions = JoinSet::new();
        while sessions.len() < 3 {
            // Giving an accept up loses no client.
            if let Ok(peer) = timeout(Duration::ZERO, listener.accept()).await {
                sessions.spawn(echo(server.clone(), peer.unwrap()));
            }
        }
        assert_eq!(clients.join_all().await, [Ok(()); 3]);
        assert_eq!(sessions.join_all().await, [Err(Error::Closed); 3]);
    });
}

#[test]
fn a_connect_that_is_dropped_or_late_leaves_no_peer() {
    run(&one_thread(), async {
        let worker = Worker::new(open(&loopback_rig(), &SystemClock)).unwrap();
        let peers = || worker.inspect(|worker| worker.snapshot().peers().count());
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = silent.local_addr().unwrap();
        tokio::select! {
            connected = worker.connect(address, PATIENCE) => panic!("{connected:?}"),
            () = async { while peers() == 0 { yield_now().await } } => {}
        }
        assert_eq!(peers(), 0);
        let failure = worker.connect(address, MOMENT).await.unwrap_err();
        assert!(failure.to_string().contains("timed out"), "{failure}");
        assert_eq!(peers(), 0);
    });
}

#[test]
fn select_around_a_receive_loses_nothing() {
    on_both_runtimes(async || {
        let [(a, ab), (b, _)] = plain_pair(&Rig::new(backend::Shm));
        let message = |number: usize| pattern(number as u64, [8, SEVERAL, LARGE][number % 3]);
        let sender = a.clone();
        tokio::spawn(async move {
            for number in 0..200 {
                sender.send_bytes(ab, TAG, &message(number)).await.unwrap();
            }
        });
        let (mut number, mut drops) = (0, 0);
        while number < 200 {
            tokio::select! {
                received = b.receive_bytes(TAG, LARGE) => {
                    assert!(received.unwrap().1 == message(number), "{number}");
                    number += 1;
                }
                () = yield_now() => drops += 1,
            }
        }
        assert!(drops > 0);
        assert_eq!(b.inspect(|b| b.snapshot().free_requests), 8);
    });
}

#[test]
fn a_message_over_the_limit_is_discarded_and_the_error_gives_its_length() {
    run(&one_thread(), async {
        let [(a, ab), (b, _)] = plain_pair(&loopback_rig());
        for len in [9, LARGE] {
            let (sent, received) = tokio::join!(
                async { a.send_bytes(ab, TAG, &pattern(0, len)).await },
                b.receive_bytes(TAG, 8)
            );
            let failure = received.unwrap_err();
            assert_eq!((sent, failure.error), (Ok(()), Error::Truncated));
            assert_eq!(failure.envelope.unwrap().len, len);
        }
    });
}

#[test]
fn a_driver_that_always_has_work_leaves_the_thread_to_other_tasks_and_timers() {
    for busy_poll in [Duration::ZERO, Duration::MAX] {
        run(&one_thread(), async {
            let [(a, ab), (b, ba)] = pair(&Rig::new(backend::Shm), &SystemClock, busy_poll);
            let trips = Arc::new(AtomicUsize::new(0));
            let counter = trips.clone();
            tokio::spawn(echo(b, ba));
            tokio::spawn(async move {
                loop {
                    ask(&a, ab, TAG, 8).await;
                    counter.fetch_add(1, Ordering::Relaxed);
                }
            });
            while trips.load(Ordering::Relaxed) < 1000 {
                sleep(MOMENT).await;
            }
        });
    }
}

#[test]
fn the_driver_ends_with_the_last_handle_and_takes_the_worker_with_it() {
    on_both_runtimes(async || {
        let [(a, ab), (b, ba)] = plain_pair(&Rig::new(backend::Shm));
        let last = a.clone();
        drop(a);
        last.send_bytes(ab, TAG, b"still here").await.unwrap();
        b.receive_bytes(TAG, 10).await.unwrap();
        drop(last);
        let lost = b.receive_bytes(Filter::from_peer(ba, TAG), 0).await.unwrap_err();
        assert!(matches!(lost.error, Error::ConnectionLost(_)), "{lost}");
        drop(b);
        while Handle::current().metrics().num_alive_tasks() > 0 {
            yield_now().await;
        }
    });
}

#[test]
fn futures_end_when_the_drivers_runtime_shuts_down_and_none_starts_without_one() {
    let rig = loopback_rig();
    let refusal = Worker::new(open(&rig, &SystemClock)).unwrap_err();
    assert!(refusal.to_string().contains("within a Tokio runtime"));

    let doomed = one_thread();
    let [(worker, _), _other] = doomed.block_on(async { plain_pair(&rig) });
    run(&one_thread(), async {
        let shut_down = async { doomed.shutdown_background() };
        let (received, ()) = tokio::join!(biased; worker.receive_bytes(TAG, 0), shut_down);
        assert_eq!(received.unwrap_err().error, Error::Canceled);
    });
}

#[test]
fn a_device_that_fails_ends_every_wait() {
    run(&one_thread(), async {
        let [(a, ab), _other] = plain_pair(&loopback_rig());
        let fail = async { a.with(|a| a.ifaces()[0].device().fail_device()) };
        let (sent, ()) = tokio::join!(biased; a.send_bytes(ab, Label::synchronous(TAG), b""), fail);
        assert_eq!(sent, Err(Error::ConnectionLost(Fault::Device)));
    });
}

#[test]
fn the_driver_sends_what_was_accepted_after_the_last_handle_has_gone() {
    run(&one_thread(), async {
        let [(a, ab), (b, _)] = plain_pair(&loopback_rig());
        a.with(|a| a.start_send(ab, TAG, pattern(1, LARGE)).map(|send| a.abandon(send)))
            .unwrap()
            .unwrap();
        drop(a);
        sleep(MOMENT).await;
        assert!(b.receive_bytes(TAG, LARGE).await.unwrap().1 == pattern(1, LARGE));
    });
}

#[test]
fn a_server_is_not_held_up_by_a_client_that_stops_in_the_middle_of_a_send() {
    for backend in [rclink_host::Backend::Shm, "roce".parse().unwrap()] {
        run(&one_thread(), async {
            let open = || rclink_host::open_worker([backend], &Config::new()).unwrap();
            let (mut stopped, mut healthy, server) =
                (open(), open(), rclink_host::tokio::Worker::new(open()).unwrap());
            let connect = |client: &mut rclink_host::Worker| {
                server.with(|server| rclink_host::connect_workers(client, server)).unwrap()
            };
            let (to_server, _) = connect(&mut stopped);
            let send = stopped.start_send(to_server, TAG, vec![1; 1 << 20]).unwrap();
            while server.inspect(|server| server.probe(TAG).is_none()) {
                stopped.progress();
                yield_now().await;
            }
            let other = async {
                let (to_server, _) = connect(&mut healthy);
                let healthy = rclink_host::tokio::Worker::new(healthy).unwrap();
                healthy.send_bytes(to_server, TAG, b"hello").await.unwrap();
                healthy
            };
            // A device that can read the payload by itself needs no more of the stopped client.
            let serving =
                async { while server.receive_bytes(TAG, 1 << 20).await.unwrap().1 != b"hello" {} };
            tokio::join!(biased; serving, other);
            stopped.cancel(send).unwrap();
        });
    }
}

#[test]
fn a_listener_and_a_waiting_future_can_be_dropped_inside_with() {
    run(&one_thread(), async {
        let [(a, ab), (b, _)] = plain_pair(&loopback_rig());
        let listener = b.listen("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr();
        let mut waiting = Box::pin(b.receive_bytes(TAG, 8));
        timeout(MOMENT, &mut waiting).await.unwrap_err();
        b.with(|_| drop((waiting, listener)));
        a.send_bytes(ab, TAG, b"next").await.unwrap();
        assert_eq!(b.receive_bytes(TAG, 8).await.unwrap().1, b"next");
        while std::net::TcpStream::connect(address).is_ok() {
            sleep(MOMENT).await;
        }
    });
}

#[test]
fn a_device_that_fails_leaves_the_driver_serving_the_others() {
    run(&one_thread(), async {
        let (rigs, config) = ([loopback_rig(), loopback_rig()], defaults());
        let mut a = worker_on(rigs.each_ref().map(|rig| rig.node(&config).iface), &config).unwrap();
        let mut b = open(&rigs[1], &SystemClock);
        let (_, ba) = introduce(&mut a, &mut b);
        let [a, b] = [a, b].map(|side| Worker::new(side).unwrap());
        a.with(|a| a.ifaces()[0].device().fail_device());
        sleep(MOMENT).await;
        let (sent, received) =
            tokio::join!(b.send_bytes(ba, TAG, &[1; LARGE]), a.receive_bytes(TAG, LARGE));
        assert_eq!((sent, received.unwrap().1.len()), (Ok(()), LARGE));
    });
}

/// The hang-up and the message make one edge, so the driver's next `arm` does not read the sockets.
#[test]
fn a_peer_that_goes_just_after_a_message_is_noticed_with_no_keepalive() {
    run(&one_thread(), async {
        let mut config = Config::new();
        config.keepalive = None;
        let open = || rclink_host::open_worker([rclink_host::Backend::Shm], &config).unwrap();
        let (mut leaver, mut stayer) = (open(), open());
        let (to_stayer, to_leaver) =
            rclink_host::connect_workers(&mut leaver, &mut stayer).unwrap();
        let stayer = rclink_host::tokio::Worker::new(stayer).unwrap();
        for _ in 0..3 {
            leaver.progress();
            sleep(MOMENT).await;
        }
        leaver.try_send(to_stayer, TAG, b"last").unwrap();
        drop(leaver);
        let from_leaver = Filter::from_peer(to_leaver, TAG);
        assert_eq!(stayer.receive_bytes(from_leaver, 8).await.unwrap().1, b"last");
        let lost = stayer.receive_bytes(from_leaver, 8).await.unwrap_err();
        assert!(matches!(lost.error, Error::ConnectionLost(_)), "{lost}");
    });
}
