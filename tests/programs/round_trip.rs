//! Compares a Tokio worker on shared memory with Tokio's own TCP on 127.0.0.1.
//!
//! ```text
//! round_trip [cpu [SIZE...]]    the CPU time of each message of an echo of `Vec`s
//! round_trip latency            the round trip of 8 bytes, with and without busy polling
//! round_trip stream             the throughput of a byte stream
//! ```
//!
//! Each end is a spawned task on a runtime of its own, with the default settings. The transports take
//! turns, and each figure is a median, so that other load on the machine falls on both alike.

use std::io::IoSlice;
use std::time::{Duration, Instant};

use rclink::{Config, Peer, Tag};
use rclink_host::tokio::{Port, Worker};
use rclink_host::{Backend, connect_workers, open_worker};
use rustix::time::{ClockId, clock_gettime};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

/// They include the first size that needs two segments, and the first that cannot go eagerly.
const SIZES: [usize; 14] = [
    8,
    256,
    2 << 10,
    4 << 10,
    8 << 10,
    8243,
    16 << 10,
    32 << 10,
    64 << 10,
    128 << 10,
    (128 << 10) + 1,
    256 << 10,
    1 << 20,
    4 << 20,
];
const RUNS: usize = 7;
const LIMIT: usize = 64 << 20;
const TAG: Tag = Tag(1);
const PORT: Port = Port(1);
const STREAMED_BYTES: usize = 512 << 20;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy, Debug)]
enum Flavor {
    CurrentThread,
    MultiThread,
}

impl Flavor {
    fn runtime(self) -> Result<Runtime> {
        let mut builder = match self {
            Self::CurrentThread => Builder::new_current_thread(),
            Self::MultiThread => Builder::new_multi_thread(),
        };
        Ok(builder.enable_all().build()?)
    }
}

/// One end of a connection that carries `Vec`s.
trait Channel: Send + 'static {
    fn send(&mut self, message: Vec<u8>) -> impl Future<Output = Result> + Send;
    fn receive(&mut self) -> impl Future<Output = Result<Vec<u8>>> + Send;
}

impl Channel for (Worker, Peer) {
    async fn send(&mut self, message: Vec<u8>) -> Result {
        self.0.send_owned(self.1, TAG, message).await?;
        Ok(())
    }

    async fn receive(&mut self) -> Result<Vec<u8>> {
        Ok(self.0.receive_bytes(TAG, LIMIT).await?.1)
    }
}

/// A message follows its length. A short one takes one system call to write and one to read, and a
/// long one is read straight into a vector that has not been zeroed.
impl Channel for BufReader<TcpStream> {
    async fn send(&mut self, message: Vec<u8>) -> Result {
        let len = u32::try_from(message.len())?.to_be_bytes();
        let mut slices = &mut [IoSlice::new(&len), IoSlice::new(&message)][..];
        while !slices.is_empty() {
            let written = self.get_mut().write_vectored(slices).await?;
            IoSlice::advance_slices(&mut slices, written);
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<Vec<u8>> {
        let len = self.read_u32().await? as usize;
        let mut message = Vec::with_capacity(len.min(LIMIT));
        while message.len() < len {
            if self.read_buf(&mut message).await? == 0 {
                return Err("the connection ended within a message".into());
            }
        }
        Ok(message)
    }
}

type ShmEnd = (rclink_host::Worker, Peer);

fn shm_ends() -> Result<(ShmEnd, ShmEnd)> {
    let mut client = open_worker([Backend::Shm], &Config::new())?;
    let mut server = open_worker([Backend::Shm], &Config::new())?;
    let (to_server, to_client) = connect_workers(&mut client, &mut server)?;
    Ok(((client, to_server), (server, to_client)))
}

fn tcp_ends() -> Result<(std::net::TcpStream, std::net::TcpStream)> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let client = std::net::TcpStream::connect(listener.local_addr()?)?;
    Ok((client, listener.accept()?.0))
}

fn tcp_stream(stream: std::net::TcpStream) -> Result<TcpStream> {
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    Ok(TcpStream::from_std(stream)?)
}

/// Runs each end on a runtime of its own, and gives what the client does.
fn run_ends<T: Send + 'static>(
    flavor: Flavor,
    client: impl Future<Output = Result<T>> + Send + 'static,
    server: impl Future<Output = Result> + Send + 'static,
) -> Result<T> {
    let serving = std::thread::spawn(move || -> Result {
        let runtime = flavor.runtime()?;
        runtime.block_on(runtime.spawn(server))?
    });
    let runtime = flavor.runtime()?;
    let result = runtime.block_on(runtime.spawn(client))?;
    drop(runtime);
    serving.join().map_err(|_| "the server panicked")??;
    result
}

/// The user and system time of the whole process, and so of both ends.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// What one run of an echo has cost.
struct Echoed {
    cpu_per_message: Duration,
    median_trip: Duration,
}

/// The server echoes until it gets an empty message.
async fn serve(mut channel: impl Channel) -> Result {
    loop {
        let message = channel.receive().await?;
        if message.is_empty() {
            return Ok(());
        }
        channel.send(message).await?;
    }
}

/// The client sends each reply out again, so that filling messages takes no time.
async fn ask(mut channel: impl Channel, len: usize) -> Result<Echoed> {
    let trips = ((256 << 20) / len).clamp(100, 4000);
    let original = Vec::from_iter((0..=250).cycle().take(len));
    let mut message = original.clone();
    for _ in 0..trips / 5 {
        channel.send(message).await?;
        message = channel.receive().await?;
    }
    let mut times = Vec::with_capacity(trips);
    let cpu_before = cpu_time();
    for _ in 0..trips {
        let start = Instant::now();
        channel.send(message).await?;
        message = channel.receive().await?;
        times.push(start.elapsed());
    }
    let cpu_per_message = (cpu_time() - cpu_before) / (2 * trips as u32);
    assert!(message == original, "the echo changed the message");
    channel.send(Vec::new()).await?;
    Ok(Echoed { cpu_per_message, median_trip: median(times) })
}

fn echo_on_shm(flavor: Flavor, len: usize, busy_poll: Duration) -> Result<Echoed> {
    let (client, server) = shm_ends()?;
    let open = move |(worker, peer)| Worker::with_busy_poll(worker, busy_poll).map(|it| (it, peer));
    let client = async move { ask(open(client)?, len).await };
    run_ends(flavor, client, async move { serve(open(server)?).await })
}

fn echo_on_tcp(flavor: Flavor, len: usize) -> Result<Echoed> {
    let (client, server) = tcp_ends()?;
    let client = async move { ask(BufReader::new(tcp_stream(client)?), len).await };
    run_ends(flavor, client, async move { serve(BufReader::new(tcp_stream(server)?)).await })
}

/// Writes in pieces of `len` bytes, and gives the time until the reader has answered the last.
async fn pour(mut stream: impl AsyncRead + AsyncWrite + Unpin, len: usize) -> Result<Duration> {
    let piece = vec![1; len];
    let start = Instant::now();
    for _ in 0..pieces(len) {
        stream.write_all(&piece).await?;
    }
    stream.shutdown().await?;
    assert_eq!(stream.read_u64().await?, (pieces(len) * len) as u64);
    Ok(start.elapsed())
}

fn pieces(len: usize) -> usize {
    (STREAMED_BYTES / len).min(200_000)
}

async fn swallow(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> Result {
    let mut room = vec![0; 256 << 10];
    let mut total = 0;
    while let len @ 1.. = stream.read(&mut room).await? {
        total += len as u64;
    }
    Ok(stream.write_u64(total).await?)
}

fn stream_on_shm(flavor: Flavor, len: usize) -> Result<Duration> {
    let ((client, peer), (server, _)) = shm_ends()?;
    let (say_listening, listening) = tokio::sync::oneshot::channel();
    let client = async move {
        listening.await?;
        pour(Worker::new(client)?.open_stream(peer, PORT).await?, len).await
    };
    run_ends(flavor, client, async move {
        let mut listener = Worker::new(server)?.listen_streams(PORT)?;
        say_listening.send(()).map_err(|()| "the client has gone")?;
        swallow(listener.accept().await?).await
    })
}

fn stream_on_tcp(flavor: Flavor, len: usize) -> Result<Duration> {
    let (client, server) = tcp_ends()?;
    let client = async move { pour(tcp_stream(client)?, len).await };
    run_ends(flavor, client, async move { swallow(tcp_stream(server)?).await })
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

/// Runs each of `rivals` in turn, several times over, and gives their medians.
fn race<const N: usize>(rivals: [&dyn Fn() -> Result<Duration>; N]) -> Result<[Duration; N]> {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..RUNS {
        for (rival, times) in rivals.iter().zip(&mut times) {
            times.push(rival()?);
        }
    }
    Ok(times.map(median))
}

fn report_cpu(sizes: &[usize]) -> Result {
    println!("{:14} {:>8} {:>9} {:>9} {:>6}", "CPU/message", "bytes", "shm", "TCP", "ratio");
    for flavor in [Flavor::CurrentThread, Flavor::MultiThread] {
        for &len in sizes {
            let [shm, tcp] =
                race([&|| Ok(echo_on_shm(flavor, len, Duration::ZERO)?.cpu_per_message), &|| {
                    Ok(echo_on_tcp(flavor, len)?.cpu_per_message)
                }])?;
            let name = format!("{flavor:?}");
            println!("{name:14} {len:8} {shm:9.1?} {tcp:9.1?} {:6.2}", shm.div_duration_f64(tcp));
        }
    }
    Ok(())
}

fn report_latency() -> Result {
    let flavor = Flavor::CurrentThread;
    let [sleeping, polling, tcp] = race([
        &|| Ok(echo_on_shm(flavor, 8, Duration::ZERO)?.median_trip),
        &|| Ok(echo_on_shm(flavor, 8, Duration::from_micros(50))?.median_trip),
        &|| Ok(echo_on_tcp(flavor, 8)?.median_trip),
    ])?;
    println!("shm {sleeping:.1?}, shm with 50 µs of polling {polling:.1?}, TCP {tcp:.1?}");
    Ok(())
}

fn report_stream() -> Result {
    println!("{:14} {:>8} {:>9} {:>9}", "GB/s", "write", "shm", "TCP");
    for flavor in [Flavor::CurrentThread, Flavor::MultiThread] {
        for len in [256, 8 << 10, 256 << 10] {
            let times = race([&|| stream_on_shm(flavor, len), &|| stream_on_tcp(flavor, len)])?;
            let [shm, tcp] = times.map(|time| (pieces(len) * len) as f64 / time.as_nanos() as f64);
            println!("{:14} {len:8} {shm:9.2} {tcp:9.2}", format!("{flavor:?}"));
        }
    }
    Ok(())
}

fn main() -> Result {
    let mut arguments = std::env::args().skip(1);
    let mode = arguments.next();
    let sizes = arguments.map(|size| Ok(size.parse::<std::num::NonZero<usize>>()?.get()));
    let sizes = sizes.collect::<Result<Vec<_>>>()?;
    match mode.as_deref() {
        None | Some("cpu") => report_cpu(if sizes.is_empty() { &SIZES } else { &sizes }),
        Some("latency") => report_latency(),
        Some("stream") => report_stream(),
        Some(_) => Err("usage: round_trip [cpu [SIZE...] | latency | stream]".into()),
    }
}
