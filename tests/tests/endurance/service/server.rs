//! The service: one process with two servers, each of which takes any client's calls by one receive
//! at a time. One uses blocking calls and requests, and the other futures.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{process, thread};

use rclink::{Error, Event, Filter, Invalid, Peer, Request};
use rclink_host::connection::{self, listen};
use rclink_host::{Sleeping, Worker};
use rclink_tests::dice::Dice;
use rclink_tests::process::{Line, PATIENCE};

use super::ledger::{Fate, Ledger};
use super::message::{CALL, Id, LONGEST, Message, NOISE};
use super::{Ground, runtime};
use crate::usage::Usage;

const BRIEFLY: Duration = Duration::from_millis(10);
/// Longer than a worker keeps the memory of a burst.
const REST: Duration = Duration::from_millis(400);
const SAMPLES: u32 = 8;

/// What a server shares with the thread that talks to the test.
struct Desk {
    ledger: Ledger,
    /// The server clears it when nothing is left of any client but its healthy one.
    is_asked_to_settle: AtomicBool,
    is_asked_to_end: AtomicBool,
    /// Replies that have not ended.
    replies: AtomicUsize,
    /// What the server last saw while it was asked to settle.
    left: Mutex<String>,
}

/// Says where the two servers listen, and then answers each word with its usage once both have settled.
pub fn serve(ground: Ground, ledger: &Path, line: &mut Line) {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        hook(panic);
        process::exit(1);
    }));
    let mut threads = Vec::new();
    let desks = [serve_plainly, serve_by_futures].map(|server| {
        let desk = Arc::new(Desk {
            ledger: Ledger::open(ledger),
            is_asked_to_settle: AtomicBool::new(false),
            is_asked_to_end: AtomicBool::new(false),
            replies: AtomicUsize::new(0),
            left: Mutex::default(),
        });
        let listener = listen("127.0.0.1:0").unwrap();
        line.say_address(listener.local_addr());
        let (own, (opened, has_opened)) = (desk.clone(), mpsc::channel());
        threads.push(thread::spawn(move || {
            let worker = ground.worker(0);
            opened.send(()).unwrap();
            server(worker, listener, own);
        }));
        has_opened.recv().unwrap();
        desk
    });
    line.wait_for_ever();
    while !line.hear().is_empty() {
        desks.iter().for_each(|desk| desk.is_asked_to_settle.store(true, SeqCst));
        let start = Instant::now();
        while desks.iter().any(|desk| desk.is_asked_to_settle.load(SeqCst)) {
            let left = || desks.each_ref().map(|desk| desk.left.lock().unwrap().clone());
            assert!(start.elapsed() < PATIENCE / 2, "an ended client is not gone: {:#?}", left());
            thread::sleep(BRIEFLY);
        }
        // The healthy clients' calls go on, and some sample falls between two of them.
        let samples = (0..SAMPLES).map(|_| sample_usage());
        line.say(&samples.min_by_key(|it| it.private_kib + it.shared_kib).unwrap().to_bytes());
    }
    desks.iter().for_each(|desk| desk.is_asked_to_end.store(true, SeqCst));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

fn sample_usage() -> Usage {
    thread::sleep(REST / SAMPLES);
    // The C library keeps what is freed, for a time of its own choosing.
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    let _ = unsafe { libc::malloc_trim(0) };
    Usage::now()
}

impl Desk {
    fn look_at(&self, worker: &Worker) {
        if self.is_asked_to_settle.load(SeqCst) {
            let (snapshot, replies) = (worker.snapshot(), self.replies.load(SeqCst));
            let (peers, stored) = (Vec::from_iter(snapshot.peers()), snapshot.stored_messages);
            *self.left.lock().unwrap() = format!("{replies} replies, {stored} messages, {peers:?}");
            let is_settled = replies == 0 && peers.len() == 1 && stored == 0;
            self.is_asked_to_settle.store(!is_settled, SeqCst);
        }
    }

    fn end_reply(&self, id: Id, fate: Fate) {
        self.ledger.record(id, fate);
        self.replies.fetch_sub(1, SeqCst);
    }

    /// Receives what a peer that has been closed had left unmatched.
    fn take_noise(&self, worker: &mut Worker, peer: Peer) {
        let filter = Filter::from_peer(peer, NOISE);
        while let Some(envelope) = worker.probe(filter) {
            let mut room = vec![0; envelope.len];
            match worker.receive(filter, &mut room, Duration::ZERO) {
                Ok(_) => _ = self.ledger.receive(NOISE, &room),
                Err(failure) => assert!(is_end(failure.error), "{failure}"),
            }
        }
    }
}

/// Whether a peer's end explains `error`. The clients that live would see it too.
fn is_end(error: Error) -> bool {
    matches!(error, Error::Closed | Error::ConnectionLost(_) | Error::Invalid(Invalid::StaleHandle))
}

#[track_caller]
fn excuse(error: Error) {
    let is_stopped = matches!(error, Error::TimedOut | Error::Canceled | Error::Withdrawn);
    assert!(is_stopped || is_end(error), "{error:?}");
}

fn serve_plainly(mut worker: Worker, mut listener: connection::Listener, desk: Arc<Desk>) {
    let (worker, mut dice) = (&mut worker, Dice(0));
    let mut reception = Reception::Idle(vec![0; LONGEST]);
    while !desk.is_asked_to_end.load(SeqCst) {
        while let Some(event) = listener.poll(worker) {
            if let connection::Event::Request(request) = event {
                listener.admit(request, &[]).unwrap();
            }
        }
        let call;
        (reception, call) = reception.advance(worker, &desk.ledger, &mut dice);
        if let Some((client, call)) = call {
            start_reply(worker, client, &call, &desk);
        }
        while let Some(completed) = { worker.completions().next() } {
            let _ = worker.take(completed.request::<Vec<u8>>()).unwrap();
            completed.status.unwrap_or_else(excuse);
            desk.end_reply(Id::from_bits(completed.user_data), Fate::of(completed.status));
        }
        while let Some(Event::PeerEnded(peer, _)) = worker.next_event() {
            worker.close(peer, Sleeping(PATIENCE)).unwrap_or_else(|error| assert!(is_end(error)));
            desk.take_noise(worker, peer);
        }
        if let Reception::Idle(_) = reception {
            desk.look_at(worker);
        }
    }
}

/// The plain server's one receive.
enum Reception {
    Idle(Vec<u8>),
    Posted(Request<Vec<u8>>),
}

impl Reception {
    /// Waits briefly for a call, in one way or another.
    fn advance(
        self,
        worker: &mut Worker,
        ledger: &Ledger,
        dice: &mut Dice,
    ) -> (Self, Option<(Peer, Message)>) {
        let (room, envelope) = match self {
            Self::Idle(room) if dice.one_in(2) => {
                return (Self::Posted(worker.start_receive(CALL, room).unwrap()), None);
            }
            Self::Idle(mut room) => {
                let limit = Sleeping(dice.pick(&[BRIEFLY / 10, BRIEFLY]));
                let envelope = worker.receive(CALL, &mut room, limit);
                (room, envelope.map_err(|failure| failure.error))
            }
            Self::Posted(request) => match worker.wait(request, Sleeping(BRIEFLY)) {
                Ok(finished) => {
                    (finished.data, finished.status.map(|()| finished.envelope.unwrap()))
                }
                Err(error) => {
                    assert_eq!(error, Error::TimedOut);
                    if dice.one_in(20) {
                        worker.cancel(request).unwrap();
                    }
                    return (self, None);
                }
            },
        };
        let envelope = envelope.map_err(excuse).ok();
        let call = envelope.map(|it| (it.source, ledger.receive(it.tag, &room[..it.len])));
        (Self::Idle(room), call)
    }
}

fn start_reply(worker: &mut Worker, client: Peer, call: &Message, desk: &Desk) {
    let Some(reply) = call.reply() else { return };
    desk.replies.fetch_add(1, SeqCst);
    match worker.start_send(client, reply.id.tag(), reply.to_vec()).map_err(Error::from) {
        Ok(send) => {
            worker.set_user_data(send, reply.id.to_bits()).unwrap();
            if let Some(limit) = call.reply_limit {
                worker.set_deadline(send, worker.now() + limit).unwrap();
            }
        }
        Err(error) => {
            assert!(is_end(error), "{error:?}");
            desk.end_reply(reply.id, Fate::Unknown);
        }
    }
}

fn serve_by_futures(worker: Worker, listener: connection::Listener, desk: Arc<Desk>) {
    runtime().block_on(async {
        let worker = rclink_host::tokio::Worker::new(worker).unwrap();
        let mut listener = rclink_host::tokio::Listener::new(&worker, listener).unwrap();
        let accepting = async {
            loop {
                listener.accept().await.unwrap();
            }
        };
        let closing = async {
            while let Event::PeerEnded(peer, _) = worker.next_event().await.unwrap() {
                worker.close(peer).await.unwrap_or_else(|error| assert!(is_end(error)));
                worker.with(|worker| desk.take_noise(worker, peer));
            }
        };
        let receiving = async {
            loop {
                match tokio::time::timeout(10 * BRIEFLY, worker.receive_bytes(CALL, LONGEST)).await
                {
                    Ok(Ok((envelope, bytes))) => {
                        let call = desk.ledger.receive(envelope.tag, &bytes);
                        desk.replies.fetch_add(call.reply().iter().len(), SeqCst);
                        tokio::spawn(reply(worker.clone(), envelope.source, call, desk.clone()));
                    }
                    Ok(Err(failure)) => excuse(failure.error),
                    Err(_elapsed) => {}
                }
                tokio::task::coop::consume_budget().await;
            }
        };
        let settling = async {
            while !desk.is_asked_to_end.load(SeqCst) {
                tokio::time::sleep(BRIEFLY).await;
                worker.inspect(|worker| desk.look_at(worker));
            }
        };
        tokio::select! {
            _ = async { tokio::join!(accepting, closing, receiving) } => {}
            () = settling => {}
        }
    });
}

async fn reply(worker: rclink_host::tokio::Worker, client: Peer, call: Message, desk: Arc<Desk>) {
    let Some(reply) = call.reply() else { return };
    let (bytes, limit) = (reply.to_vec(), call.reply_limit.unwrap_or(Duration::MAX));
    let sent = tokio::time::timeout(limit, worker.send_bytes(client, reply.id.tag(), &bytes)).await;
    let status = sent.ok().inspect(|status| status.unwrap_or_else(excuse));
    desk.end_reply(reply.id, status.map_or(Fate::Unknown, Fate::of));
}
