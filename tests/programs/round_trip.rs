//! Times an 8-byte echo between two threads, each with a current-thread Tokio runtime: over shared
//! memory, with and without busy polling, and over TCP on the loopback interface for comparison.

use std::time::{Duration, Instant};

use rclink::{Config, Peer, Tag};
use rclink_host::tokio::Worker;
use rclink_host::{Backend, connect_workers, open_worker};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const WARM_UP: usize = 2_000;
const TRIPS: usize = 50_000;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

trait Channel: Sized {
    type Parts: Send;

    fn open(parts: Self::Parts) -> Result<Self>;
    async fn send(&mut self) -> Result;
    async fn receive(&mut self) -> Result;
}

impl Channel for (Worker, Peer) {
    type Parts = (rclink_host::Worker, Peer, Duration);

    fn open((worker, peer, busy_poll): Self::Parts) -> Result<Self> {
        Ok((Worker::with_busy_poll(worker, busy_poll)?, peer))
    }

    async fn send(&mut self) -> Result {
        Ok(self.0.send_bytes(self.1, Tag(1), &[0; 8]).await?)
    }

    async fn receive(&mut self) -> Result {
        Ok(self.0.receive_bytes(Tag(1), 8).await.map(drop)?)
    }
}

impl Channel for tokio::net::TcpStream {
    type Parts = std::net::TcpStream;

    fn open(stream: Self::Parts) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Self::from_std(stream)?)
    }

    async fn send(&mut self) -> Result {
        Ok(self.write_all(&[0; 8]).await?)
    }

    async fn receive(&mut self) -> Result {
        Ok(self.read_exact(&mut [0; 8]).await.map(drop)?)
    }
}

/// Both sides send and then receive, but the server receives once before that.
#[tokio::main(flavor = "current_thread")]
async fn play<C: Channel>(parts: C::Parts, is_server: bool) -> Result<Vec<Duration>> {
    let (mut channel, mut trips) = (C::open(parts)?, Vec::with_capacity(WARM_UP + TRIPS));
    if is_server {
        channel.receive().await?;
    }
    for _ in 0..WARM_UP + TRIPS {
        let start = Instant::now();
        channel.send().await?;
        channel.receive().await?;
        trips.push(start.elapsed());
    }
    if !is_server {
        channel.send().await?;
    }
    Ok(trips.split_off(WARM_UP))
}

fn report<C: Channel>(name: &str, client: C::Parts, server: C::Parts) -> Result {
    let mut trips = std::thread::scope(|scope| {
        scope.spawn(|| play::<C>(server, true).expect("the server failed"));
        play::<C>(client, false)
    })?;
    trips.sort_unstable();
    println!("{name:24} median {:.1?}, 99% {:.1?}", trips[TRIPS / 2], trips[TRIPS * 99 / 100]);
    Ok(())
}

fn main() -> Result {
    for (name, micros) in [("shm", 0), ("shm, 50 µs of polling", 50)] {
        let open = || open_worker([Backend::Shm], &Config::new());
        let (mut a, mut b, busy_poll) = (open()?, open()?, Duration::from_micros(micros));
        let (ab, ba) = connect_workers(&mut a, &mut b)?;
        report::<(Worker, Peer)>(name, (a, ab, busy_poll), (b, ba, busy_poll))?;
    }
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let client = std::net::TcpStream::connect(listener.local_addr()?)?;
    report::<tokio::net::TcpStream>("TCP", client, listener.accept()?.0)
}
