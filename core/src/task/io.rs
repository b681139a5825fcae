//! The [handshake](crate::handshake), over a stream of `embedded-io-async`.
//!
//! Those traits do not promise that a read or a write can be dropped and begun again without loss.
//! So this runs one at a time, and drops it only when the handshake has run out of time.

use core::time::Duration;

use embedded_io_async::{Read, Write};

use super::connect::Exchange;
use super::{Lock, SharedWorker};
use crate::Peer;
use crate::handshake::{ConnectError, Handshake, Stage};
use crate::ops::IfaceOps;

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
        self.connect_on(Io(stream), timeout).await
    }

    /// As [`accept_over`](Self::accept_over).
    pub async fn accept_over_io(
        &self,
        stream: &mut (impl Read + Write),
        timeout: Duration,
    ) -> Result<Peer, ConnectError> {
        self.accept_on(Io(stream), timeout).await
    }

    /// As [`shake_hands`](Self::shake_hands).
    pub async fn shake_hands_io(
        &self,
        handshake: &mut Handshake,
        stream: &mut (impl Read + Write),
    ) -> Result<Stage<Peer>, ConnectError> {
        self.shake_hands_on(handshake, &mut Io(stream)).await
    }
}

struct Io<'a, S>(&'a mut S);

impl<S: Read + Write> Exchange for Io<'_, S> {
    /// Writes what is due, or else reads. It never ends if the next move waits for the clock.
    async fn exchange(&mut self, handshake: &mut Handshake) {
        let stream = &mut *self.0;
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
}
