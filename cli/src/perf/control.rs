//! The TCP connection over which two processes arrange a run, and notice each other's end.
//!
//! Each side sends a greeting with its version, and then one JSON [`Message`] a line:
//!
//! ```text
//! client   Request            Card  Ready  Ready  Alive ...  Done
//! server            Accepted  Card  Ready  Ready                   Confirmed
//! ```
//!
//! Either may send `Failed` instead, at any point.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::report::Report;
use crate::output;
use crate::wait::PATIENCE;

const GREETING: &str = "rclink-perf ";
const VERSION: &str = "2";
const MAX_LINE: usize = 4096;

/// How long a client keeps trying, so that both sides can be started together.
const CONNECT_TIME: Duration = Duration::from_secs(5);
const CONNECT_INTERVAL: Duration = Duration::from_millis(50);

const STRANGER: &str = "the peer is not rclink perf";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Request { backend: String, plan: Plan },
    Accepted { verify: bool },
    Card(Card),
    Ready,
    Alive,
    Done(Report),
    Confirmed,
    Failed(String),
}

/// What one end must know of the other, packed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Card {
    pub address: Vec<u8>,
    pub key: Option<Vec<u8>>,
}

impl Message {
    pub fn out_of_turn(self) -> anyhow::Error {
        anyhow!("the peer sent a message out of turn: {self:?}")
    }
}

#[derive(Debug)]
pub struct Control {
    stream: TcpStream,
    unread: Vec<u8>,
}

impl Control {
    pub fn connect(host: &str, port: u16) -> Result<Self> {
        ensure!(port != 0, "a client needs the server's port, from 1 to 65535");
        let addresses: Vec<_> = (host, port)
            .to_socket_addrs()
            .with_context(|| format!("cannot resolve the host '{host}'"))?
            .collect();
        let deadline = Instant::now() + CONNECT_TIME;
        loop {
            let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
            for address in &addresses {
                match TcpStream::connect_timeout(address, CONNECT_TIME) {
                    Ok(stream) => return Self::greet(stream),
                    Err(error) => failure = error,
                }
            }
            if Instant::now() >= deadline {
                bail!("no server answered at {host} port {port} in {CONNECT_TIME:?}: {failure}");
            }
            thread::sleep(CONNECT_INTERVAL);
        }
    }

    /// Waits for one client.
    pub fn accept(address: SocketAddr) -> Result<Self> {
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        output::note(format_args!("Waiting for a client on {}", listener.local_addr()?));
        loop {
            let (stream, _) = listener.accept().context("accepting a client")?;
            stream.set_read_timeout(Some(PATIENCE))?;
            match stream.peek(&mut [0]) {
                Ok(1..) => return Self::greet(stream),
                Err(error) if is_timeout(&error) => return Err(silence()),
                // A script that checks whether the port is open has not used up the run.
                _ => {}
            }
        }
    }

    #[cfg(test)]
    pub fn pair() -> [Self; 2] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = thread::spawn(move || Self::greet(listener.accept().unwrap().0).unwrap());
        [Self::connect("127.0.0.1", port).unwrap(), server.join().unwrap()]
    }

    fn greet(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let mut control = Self { stream, unread: Vec::with_capacity(2 * MAX_LINE) };
        control.write_line(format!("{GREETING}{VERSION}"))?;
        let line = control.read_line(PATIENCE)?.ok_or_else(silence)?;
        let version = line.strip_prefix(GREETING.as_bytes()).context(STRANGER)?;
        ensure!(
            version == VERSION.as_bytes(),
            "the peer speaks version {} of the perf protocol, and this side version {VERSION}; \
             run the same release on both",
            version.escape_ascii()
        );
        Ok(control)
    }

    pub fn send(&mut self, message: &Message) -> Result<()> {
        self.write_line(serde_json::to_string(message)?)
    }

    /// Says that this side is still running, without allocating.
    pub fn send_alive(&mut self) -> Result<()> {
        self.stream.write_all(b"\"alive\"\n").context("the peer has gone")
    }

    /// Waits for the next message. The peer's `Failed` comes as an error.
    pub fn receive(&mut self) -> Result<Message> {
        self.receive_within(PATIENCE)?.ok_or_else(silence)
    }

    /// As [`receive`](Self::receive), without waiting.
    pub fn poll(&mut self) -> Result<Option<Message>> {
        self.receive_within(Duration::ZERO)
    }

    /// Tells the peer why this side is giving up, if it still listens.
    pub fn give_up(&mut self, error: &anyhow::Error) {
        let _ = self.send(&Message::Failed(format!("{error:#}")));
    }

    fn receive_within(&mut self, time: Duration) -> Result<Option<Message>> {
        let Some(line) = self.read_line(time)? else { return Ok(None) };
        match serde_json::from_slice(&line).context("cannot understand the peer")? {
            Message::Failed(reason) => {
                bail!("the peer failed: {}", reason.replace(char::is_control, " "))
            }
            message => Ok(Some(message)),
        }
    }

    fn write_line(&mut self, line: String) -> Result<()> {
        self.stream.write_all((line + "\n").as_bytes()).context("the peer has gone")
    }

    fn read_line(&mut self, time: Duration) -> Result<Option<Vec<u8>>> {
        let deadline = Instant::now() + time;
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                return Ok(Some(self.unread.drain(..=end).take(end).collect()));
            }
            ensure!(self.unread.len() < MAX_LINE, "{STRANGER}: a line exceeds {MAX_LINE} bytes");
            let left = deadline.saturating_duration_since(Instant::now());
            let mut block = [0; MAX_LINE];
            match self.read(&mut block, left) {
                Ok(0) => bail!("the peer has gone: it closed the connection"),
                Ok(len) => self.unread.extend_from_slice(&block[..len]),
                Err(error) if is_timeout(&error) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error).context("the peer has gone"),
            }
        }
    }

    fn read(&mut self, block: &mut [u8], time: Duration) -> io::Result<usize> {
        if time.is_zero() {
            let flags = rustix::net::RecvFlags::DONTWAIT;
            return Ok(rustix::net::recv(&self.stream, block, flags)?.0);
        }
        self.stream.set_read_timeout(Some(time))?;
        self.stream.read(block)
    }
}

pub fn silence() -> anyhow::Error {
    anyhow!("the peer has been silent for {PATIENCE:?}")
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Greets a peer that has sent `bytes`. The peer stays for as long as its stream is kept.
    fn meet(bytes: &[u8]) -> (Result<Control>, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        peer.write_all(bytes).unwrap();
        (Control::greet(listener.accept().unwrap().0), peer)
    }

    fn failure<T: std::fmt::Debug>(result: Result<T>) -> String {
        format!("{:#}", result.unwrap_err())
    }

    #[test]
    fn a_stranger_or_another_version_is_refused() {
        assert!(failure(meet(b"GET / HTTP/1.1\r\n").0).contains(STRANGER));
        assert!(failure(meet(&[b'x'; MAX_LINE]).0).contains("exceeds 4096 bytes"));
        assert!(failure(meet(b"rclink-perf 9\n").0).contains("version 9"));
    }

    #[test]
    fn a_message_in_parts_arrives_whole_and_silence_ends_a_wait() {
        let (control, mut peer) = meet(b"rclink-perf 2\n\"rea");
        let mut control = control.unwrap();
        assert!(control.poll().unwrap().is_none());
        assert!(control.receive_within(Duration::from_millis(10)).unwrap().is_none());
        peer.write_all(b"dy\"\n").unwrap();
        assert!(matches!(control.receive().unwrap(), Message::Ready));
    }

    #[test]
    fn a_heartbeat_reads_as_alive() {
        let [mut client, mut server] = Control::pair();
        client.send_alive().unwrap();
        assert!(matches!(server.receive().unwrap(), Message::Alive));
    }

    #[test]
    fn the_peer_s_failure_nonsense_and_departure_are_errors() {
        let (control, peer) = meet(b"rclink-perf 2\n{\"failed\":\"no memory\"}\n[]\n");
        let mut control = control.unwrap();
        assert_eq!(failure(control.receive()), "the peer failed: no memory");
        assert!(failure(control.receive()).contains("cannot understand"));
        drop(peer);
        assert!(failure(control.receive()).contains("the peer has gone"));
    }
}
