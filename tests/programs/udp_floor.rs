//! What UDP over this machine's loopback can do with no library at all: the floor under the RoCE
//! backend's UDP link. Two threads spin on their sockets, on the CPUs named.
//!
//! ```text
//! udp_floor ping CPU CPU BYTES    the median nanoseconds of half a round trip
//! udp_floor stream CPU CPU BYTES  the megabytes (10^6) a second of an acknowledged stream
//! ```

use std::error::Error;
use std::net::UdpSocket;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use rclink_tests::os::pin;

const USAGE: &str = "usage: udp_floor ping|stream CPU OTHER_CPU BYTES";

const SPAN: Duration = Duration::from_millis(500);
/// Nothing is sent again, so a loss ends the run after this long.
const PATIENCE: Duration = Duration::from_secs(2);
/// A stream has two of these in flight, which a socket's default buffer holds up to 4 KiB each.
const BURST: usize = 8;

struct End {
    socket: UdpSocket,
    buffer: Vec<u8>,
}

impl End {
    fn send(&self, len: usize) -> io::Result<()> {
        self.socket.send(&self.buffer[..len]).map(drop)
    }

    fn receive(&mut self) -> io::Result<usize> {
        let mut start = None;
        loop {
            for _ in 0..1000 {
                match self.socket.recv(&mut self.buffer) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    other => return other,
                }
            }
            if start.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "a datagram was lost"));
            }
        }
    }

    /// Answers every `burst` datagrams with one of `len` bytes, until an empty one comes.
    fn answer(&mut self, burst: usize, len: usize) -> io::Result<()> {
        loop {
            for _ in 0..burst {
                if self.receive()? == 0 {
                    return Ok(());
                }
            }
            self.send(len)?;
        }
    }

    /// The seconds of each round of a burst and an answer, for a span.
    fn rounds(&mut self, burst: usize, ahead: usize) -> io::Result<Vec<f64>> {
        let len = self.buffer.len();
        (0..ahead).try_for_each(|_| self.send(len))?;
        let (start, mut rounds) = (Instant::now(), Vec::new());
        let mut last = start;
        while last - start < SPAN {
            (0..burst).try_for_each(|_| self.send(len))?;
            self.receive()?;
            let now = Instant::now();
            rounds.push((now - std::mem::replace(&mut last, now)).as_secs_f64());
        }
        self.send(0).map(|()| rounds)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [what, cpu, other, len] = &arguments[..] else { return Err(USAGE.into()) };
    let (cpu, other, len): (usize, usize, usize) = (cpu.parse()?, other.parse()?, len.parse()?);
    let (burst, ahead, answer_len) = match what.as_str() {
        _ if cpu == other || !(1..=65_507).contains(&len) => return Err(USAGE.into()),
        "ping" => (1, 0, len),
        "stream" => (BURST, BURST, 1),
        _ => return Err(USAGE.into()),
    };
    let (a, b) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    for (socket, peer) in [(&a, &b), (&b, &a)] {
        socket.connect(peer.local_addr()?)?;
        socket.set_nonblocking(true)?;
    }
    let [mut a, mut b] = [a, b].map(|socket| End { socket, buffer: vec![1; len] });

    // A thread starts on its parent's CPUs.
    pin(other)?;
    let server = thread::spawn(move || b.answer(burst, answer_len));
    pin(cpu)?;
    let mut rounds = a.rounds(burst, ahead)?;
    server.join().map_err(|_| "the other thread panicked")??;

    rounds.sort_by(f64::total_cmp);
    let figure = match burst {
        1 => rounds[rounds.len() / 2] * 1e9 / 2.0,
        _ => (rounds.len() * burst * len) as f64 / rounds.iter().sum::<f64>() / 1e6,
    };
    println!("{figure:.0}");
    Ok(())
}
