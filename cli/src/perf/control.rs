//! The TCP connection over which two processes that have [met](super::meeting) go through a run,
//! and notice each other's end.
//!
//! Each side sends one JSON [`Message`] a line:
//!
//! ```text
//! client   Card  Ready  Alive ...  Done
//! server   Card  Ready                   Confirmed
//! ```
//!
//! Either may send `Failed` instead, at any point.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use super::report::Report;
use crate::wait::PATIENCE;

const MAX_LINE: usize = 4096;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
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
    pub fn new(stream: TcpStream) -> Result<Self> {
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream, unread: Vec::with_capacity(2 * MAX_LINE) })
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
            ensure!(self.unread.len() < MAX_LINE, "a line from the peer exceeds {MAX_LINE} bytes");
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
    use std::net::TcpListener;

    use super::*;

    /// Meets a peer that has sent `bytes`. The peer stays for as long as its stream is kept.
    fn meet(bytes: &[u8]) -> (Control, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        peer.write_all(bytes).unwrap();
        (Control::new(listener.accept().unwrap().0).unwrap(), peer)
    }

    fn failure<T: std::fmt::Debug>(result: Result<T>) -> String {
        format!("{:#}", result.unwrap_err())
    }

    #[test]
    fn an_endless_line_is_refused() {
        assert!(failure(meet(&[b'x'; MAX_LINE]).0.receive()).contains("exceeds 4096 bytes"));
    }

    #[test]
    fn a_message_in_parts_arrives_whole_and_silence_ends_a_wait() {
        let (mut control, mut peer) = meet(b"\"rea");
        assert!(control.poll().unwrap().is_none());
        assert!(control.receive_within(Duration::from_millis(10)).unwrap().is_none());
        peer.write_all(b"dy\"\n").unwrap();
        assert!(matches!(control.receive().unwrap(), Message::Ready));
    }

    #[test]
    fn a_heartbeat_reads_as_alive() {
        let (mut server, client) = meet(b"");
        Control::new(client).unwrap().send_alive().unwrap();
        assert!(matches!(server.receive().unwrap(), Message::Alive));
    }

    #[test]
    fn the_peer_s_failure_nonsense_and_departure_are_errors() {
        let (mut control, peer) = meet(b"{\"failed\":\"no memory\"}\n[]\n");
        assert_eq!(failure(control.receive()), "the peer failed: no memory");
        assert!(failure(control.receive()).contains("cannot understand"));
        drop(peer);
        assert!(failure(control.receive()).contains("the peer has gone"));
    }
}
