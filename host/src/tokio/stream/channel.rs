//! The state of one stream: its two directions, and their windows.

use std::mem::take;
use std::task::{Poll, Waker};

use tokio::io::ReadBuf;

use super::failure::Failure;
use super::frame::Kind;
use super::inbox::{Inbox, Spares};
use super::limits::{INITIAL_WINDOW, MAX_GROWTH, MAX_UNSENT, MAX_WINDOW};

/// How far one direction is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    /// OPEN has not been answered yet.
    Opening,
    Open,
    /// Its writer has sent FIN.
    Finished,
    Failed(Failure),
}

/// The task that waits for something, if any does.
#[derive(Debug, Default)]
pub struct Waiter(Option<Waker>);

impl Waiter {
    pub fn wait<T>(&mut self, waker: &Waker) -> Poll<T> {
        self.0.get_or_insert_with(|| waker.clone()).clone_from(waker);
        Poll::Pending
    }

    pub fn wake(&mut self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

#[derive(Debug)]
pub struct Channel {
    pub reading: Half,
    pub inbox: Inbox,
    /// The most that can be unread or on its way here.
    window: u32,
    /// The part of the window that the peer has been told of, and has not used.
    granted: u32,
    /// The part that has been read, and not yet granted again.
    freed: u32,
    pub reader: Waiter,

    pub writing: Half,
    /// What this side may still send.
    credit: u32,
    /// The bytes that wait for the transport. As in TCP, FIN counts as one.
    unsent: usize,
    pub writer: Waiter,

    /// Its frames that wait for the transport. It counts against the limits until they have gone.
    pub queued_frames: usize,
    /// The program has dropped it.
    pub is_released: bool,
}

impl Channel {
    pub fn new(half: Half) -> Self {
        Self {
            reading: half,
            inbox: Inbox::default(),
            window: INITIAL_WINDOW,
            granted: INITIAL_WINDOW,
            freed: 0,
            reader: Waiter::default(),
            writing: half,
            credit: INITIAL_WINDOW,
            unsent: 0,
            writer: Waiter::default(),
            queued_frames: 0,
            is_released: false,
        }
    }

    /// Acts on one of the peer's frames.
    ///
    /// # Errors
    /// What the peer has sent, if the protocol does not allow that.
    pub fn on_frame(
        &mut self,
        kind: Kind,
        payload: &[u8],
        spares: &mut Spares,
    ) -> Result<(), &'static str> {
        match (kind, self.reading) {
            // These have crossed the frame that tells the peer to send no more.
            _ if self.is_released => {}
            (_, Half::Failed(_)) => {}
            (Kind::Reset(reason), _) => self.fail(Failure::Reset(reason)),
            (Kind::Accept, Half::Opening) => {
                self.reading = Half::Open;
                self.writing = Half::Open;
                self.writer.wake();
            }
            (_, Half::Opening) => return Err("a frame for a stream that it had not accepted"),
            (Kind::Open(_) | Kind::Accept, _) => return Err("an answer to no open"),
            (Kind::Data(_) | Kind::Fin, Half::Finished) => return Err("more after its end"),
            (Kind::Data(len), _) => {
                self.granted = self.granted.checked_sub(len).ok_or("more than its window")?;
                self.inbox.push(payload, spares);
                self.reader.wake();
            }
            (Kind::Fin, _) => {
                self.reading = Half::Finished;
                self.reader.wake();
            }
            (Kind::Window(bytes), _) => {
                let credit = self.credit.checked_add(bytes).filter(|&sum| sum <= MAX_WINDOW);
                self.credit = credit.ok_or("a window that is too large")?;
                self.writer.wake();
            }
            (Kind::Stop, _) => self.fail_writing(Failure::ReaderGone),
        }
        Ok(())
    }

    /// What has arrived can still be read, and so can an end that has.
    pub fn fail(&mut self, failure: Failure) {
        if let Half::Opening | Half::Open = self.reading {
            self.reading = Half::Failed(failure);
        }
        self.reader.wake();
        self.fail_writing(failure);
    }

    /// Fails it for something that the peer has sent, which leaves even its end in doubt.
    pub fn fail_for_violation(&mut self, what: &'static str) {
        self.reading = Half::Failed(Failure::Violation(what));
        self.fail(Failure::Violation(what));
    }

    fn fail_writing(&mut self, failure: Failure) {
        match self.writing {
            Half::Failed(_) => {}
            Half::Finished if self.unsent == 0 => {}
            _ => self.writing = Half::Failed(failure),
        }
        self.writer.wake();
    }

    pub fn poll_open(&mut self, waker: &Waker) -> Poll<Result<(), Failure>> {
        match self.reading {
            Half::Opening => self.writer.wait(waker),
            Half::Failed(failure) if self.inbox.is_empty() => Poll::Ready(Err(failure)),
            _ => Poll::Ready(Ok(())),
        }
    }

    pub fn poll_read(
        &mut self,
        waker: &Waker,
        into: &mut ReadBuf<'_>,
        spares: &mut Spares,
    ) -> Poll<Result<(), Failure>> {
        if !self.inbox.is_empty() || into.remaining() == 0 {
            self.freed += self.inbox.read(into, spares) as u32;
            return Poll::Ready(Ok(()));
        }
        match self.reading {
            Half::Opening | Half::Open => self.reader.wait(waker),
            Half::Finished => Poll::Ready(Ok(())),
            Half::Failed(failure) => Poll::Ready(Err(failure)),
        }
    }

    /// The bytes to grant, once a quarter of the window has been read. The window doubles if the
    /// peer has used half of it, as far as the `growth` of all that peer's windows allows.
    pub fn take_grant(&mut self, growth: &mut u32) -> Option<u32> {
        if self.reading != Half::Open || self.freed < self.window / 4 {
            return None;
        }
        let wanted = if self.granted <= self.window / 2 { self.window } else { 0 };
        let more = wanted.min(MAX_WINDOW - self.window).min(MAX_GROWTH - *growth);
        self.window += more;
        *growth += more;
        Some(take(&mut self.freed) + more)
    }

    pub const fn growth(&self) -> u32 {
        self.window - INITIAL_WINDOW
    }

    /// The bytes that the peer has room for, once there are some and they have somewhere to wait.
    /// So whatever is written can be delivered, even to a reader that never reads.
    pub fn poll_credit(&mut self, waker: &Waker) -> Poll<Result<usize, Failure>> {
        match self.writing {
            Half::Failed(failure) => Poll::Ready(Err(failure)),
            Half::Finished => Poll::Ready(Err(Failure::ShutDown)),
            Half::Open if self.credit > 0 && self.unsent < MAX_UNSENT => {
                Poll::Ready(Ok(self.credit as usize))
            }
            Half::Opening | Half::Open => self.writer.wait(waker),
        }
    }

    pub const fn write_failure(&self) -> Option<Failure> {
        if let Half::Failed(failure) = self.writing { Some(failure) } else { None }
    }

    pub const fn spend(&mut self, len: u32) {
        self.credit -= len;
    }

    /// How many more bytes may wait for the transport.
    pub const fn queue_room(&self) -> usize {
        MAX_UNSENT.saturating_sub(self.unsent)
    }

    pub fn poll_flush(&mut self, waker: &Waker) -> Poll<Result<(), Failure>> {
        match self.writing {
            _ if self.unsent == 0 => Poll::Ready(Ok(())),
            // A reader that has gone wants nothing more, and the next write says so.
            Half::Failed(Failure::ReaderGone) => Poll::Ready(Ok(())),
            Half::Failed(failure) => Poll::Ready(Err(failure)),
            _ => self.writer.wait(waker),
        }
    }

    pub const fn on_queued(&mut self, kind: Kind) {
        self.queued_frames += 1;
        self.unsent += sequence_len(kind);
    }

    /// One of its frames that were queued has gone to the transport.
    pub fn on_sent(&mut self, kind: Kind) {
        self.queued_frames -= 1;
        self.unsent -= sequence_len(kind);
        match kind {
            // Only now, or a peer that takes no frames could have them pile up by sending blindly.
            Kind::Window(bytes) => self.granted += bytes,
            Kind::Data(_) | Kind::Fin if self.unsent <= MAX_UNSENT / 2 => self.writer.wake(),
            _ => {}
        }
    }
}

const fn sequence_len(kind: Kind) -> usize {
    match kind {
        Kind::Data(len) => len as usize,
        Kind::Fin => 1,
        _ => 0,
    }
}
