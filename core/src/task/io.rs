//! The [handshake](crate::handshake), over a stream of `embedded-io-async`.
//!
//! Those traits do not promise that a read or a write can be dropped and begun again without loss.
//! So this runs one at a time, and drops it only when the handshake has run out of time.

use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;
use core::time::Duration;

use embedded_io_async::{Read, Write};

use super::connect::Attempt;
use super::{Lock, SharedWorker};
use crate::handshake::{ConnectError, Handshake, Stage};
use crate::ops::IfaceOps;
use crate::{Peer, Worker};

/// # Connecting over `embedded-io-async`
///
/// These need the feature of that name. They are the methods above for such a stream as
/// embassy-net's `TcpSocket` or a buffered UART, which they flush after each frame.
impl<I: IfaceOps, L: Lock> SharedWorker<I, L> {
    /// As [`connect_over`](Self::connect_over).
    pub async fn connect_over_io(
        &self,
        stream: &mut (impl Read + Write),
        timeout: Duration,
    ) -> Result<Peer, ConnectError> {
        let mut handshake = Handshake::client(&[], self.inspect(Worker::now) + timeout)?;
        let stage = self.shake_hands_io(&mut handshake, stream).await?;
        if let Stage::Connected(peer) = stage { Ok(peer) } else { Err(ConnectError::OutOfTurn) }
    }

    /// As [`accept_over`](Self::accept_over).
    pub async fn accept_over_io(
        &self,
        stream: &mut (impl Read + Write),
        timeout: Duration,
    ) -> Result<Peer, ConnectError> {
        let deadline = self.inspect(Worker::now) + timeout;
        let mut handshake = Handshake::server(deadline);
        loop {
            match self.shake_hands_io(&mut handshake, stream).await? {
                Stage::Connected(peer) => return Ok(peer),
                _ => handshake.accept(&[], deadline)?,
            }
        }
    }

    /// As [`shake_hands`](Self::shake_hands).
    pub async fn shake_hands_io(
        &self,
        handshake: &mut Handshake,
        stream: &mut (impl Read + Write),
    ) -> Result<Stage<Peer>, ConnectError> {
        let mut attempt = Attempt::new(self, handshake);
        loop {
            if let Poll::Ready(outcome) = attempt.advance() {
                return outcome;
            }
            let mut alarm = pin!(attempt.alarm());
            let mut exchange = pin!(exchange(attempt.handshake, stream));
            let news = poll_fn(|context| match exchange.as_mut().poll(context) {
                Poll::Ready(()) => Poll::Ready(Ok(())),
                Poll::Pending => alarm.as_mut().poll(context),
            });
            news.await.map_err(|_| ConnectError::Disconnected)?;
        }
    }
}

/// Writes what is due, or else reads. It never ends if the next move waits for the clock.
async fn exchange(handshake: &mut Handshake, stream: &mut (impl Read + Write)) {
    let mut block = [0; 64];
    let wanted = handshake.wanted().min(block.len());
    if handshake.is_retrying() || (wanted == 0 && !handshake.has_output()) {
        core::future::pending().await
    } else if handshake.has_output() {
        // If the stream has broken, reading finds that out, after any last words that it brought.
        let written = stream.write(handshake.output()).await.ok().filter(|&len| len > 0);
        handshake.drain(|bytes| written.unwrap_or(bytes.len()));
        if !handshake.has_output() {
            _ = stream.flush().await;
        }
    } else {
        match stream.read(&mut block[..wanted]).await {
            Ok(0) | Err(_) => handshake.hang_up(),
            Ok(len) => _ = handshake.feed(&block[..len.min(wanted)]),
        }
    }
}
