//! The streams of one peer, and the frames that wait to be sent to it.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::io::IoSlice;
use std::task::{Poll, Waker, ready};

use rclink::task::PostFrame;
use rclink::{Error, Fault};
use tokio::io::ReadBuf;

use super::Port;
use super::channel::{Channel, Half};
use super::failure::Failure;
use super::frame::{Frame, HEADER_LEN, Kind, Opener, Reason, StreamId, VERSION};
use super::gather::Gather;
use super::inbox::{Inbox, Spares};
use super::limits::{MAX_REFUSALS, MAX_STREAMS};

/// What a peer gets for a frame that no one stream can be blamed for.
pub const VIOLATION: Error = Error::ConnectionLost(Fault::Protocol);

/// What waits for the transport.
#[derive(Debug)]
enum Queued {
    Frame(Frame, Vec<u8>),
    /// The RESET of a stream that has no channel.
    Refusal(Frame),
    /// The answer to a frame of another version.
    Notice,
}

/// The streams that one side has opened.
#[derive(Clone, Copy, Debug, Default)]
struct Opened {
    last_number: u64,
    /// Those that have a channel.
    live: usize,
}

#[derive(Debug, Default)]
pub struct Session {
    channels: HashMap<StreamId, Channel>,
    /// Indexed by [`Opener`].
    opened: [Opened; 2],
    /// This side's streams up to this number have been answered, or failed by a notice.
    noticed: u64,
    queue: VecDeque<Queued>,
    /// The refusals and notices in the queue.
    refusals: usize,
    /// What the windows have grown by.
    growth: u32,
    has_ended: bool,
}

/// # The program's side
impl Session {
    /// The channel of a stream that the program or a listener has.
    pub fn channel(&mut self, id: StreamId) -> &mut Channel {
        self.channels.get_mut(&id).expect("a channel stays until its stream is released")
    }

    pub fn open(&mut self, port: Port) -> Result<StreamId, Failure> {
        let opened = &mut self.opened[Opener::ThisSide as usize];
        if opened.live == MAX_STREAMS {
            return Err(Failure::TooManyStreams);
        }
        opened.last_number += 1;
        let id = StreamId { opener: Opener::ThisSide, number: opened.last_number };
        self.insert(id, Half::Opening);
        self.enqueue(id, Kind::Open(port));
        Ok(id)
    }

    pub fn poll_read(
        &mut self,
        id: StreamId,
        waker: &Waker,
        into: &mut ReadBuf<'_>,
        spares: &mut Spares,
    ) -> Poll<Result<(), Failure>> {
        ready!(self.channel(id).poll_read(waker, into, spares))?;
        let grant = self.channels.get_mut(&id).and_then(|it| it.take_grant(&mut self.growth));
        if let Some(bytes) = grant {
            self.enqueue(id, Kind::Window(bytes));
        }
        Poll::Ready(Ok(()))
    }

    /// Sends what it can of `slices` in frames of up to `max_frame` bytes, and queues some more.
    pub fn poll_write(
        &mut self,
        id: StreamId,
        waker: &Waker,
        slices: &[IoSlice<'_>],
        max_frame: usize,
        post: PostFrame<'_>,
    ) -> Poll<Result<usize, Failure>> {
        let mut source = Gather::new(slices);
        if source.is_empty() {
            return Poll::Ready(Ok(0));
        }
        let credit = ready!(self.channel(id).poll_credit(waker))?;
        let mut written = 0;
        while written < credit && !source.is_empty() && self.channel(id).queue_room() > 0 {
            let most = (credit - written).min(self.channel(id).queue_room());
            let payload = source.take(most.min(max_frame - HEADER_LEN));
            written += payload.len();
            self.send_data(id, payload, post);
        }
        Poll::Ready(Ok(written))
    }

    fn send_data(&mut self, stream: StreamId, payload: Cow<'_, [u8]>, post: PostFrame<'_>) {
        let len = payload.len() as u32;
        self.channel(stream).spend(len);
        let frame = Frame { stream, kind: Kind::Data(len) };
        // If the transport has refused for good, it does so again for the queue, which ends the peer.
        if self.has_queued() || post([&frame.header(), &payload]).is_err() {
            self.enqueue_with(frame, payload.into_owned());
        }
    }

    pub fn poll_shutdown(&mut self, id: StreamId, waker: &Waker) -> Poll<Result<(), Failure>> {
        match self.channel(id).writing {
            Half::Open => {
                self.channel(id).writing = Half::Finished;
                self.enqueue(id, Kind::Fin);
            }
            Half::Failed(failure) if failure != Failure::ReaderGone => {
                return Poll::Ready(Err(failure));
            }
            _ => {}
        }
        self.channel(id).poll_flush(waker)
    }

    /// The program has dropped a stream. What it has written is still sent, and then its end.
    pub fn close(&mut self, id: StreamId) {
        let Channel { reading, writing, .. } = *self.channel(id);
        // STOP goes first, so that a peer which has seen the end cannot write either.
        if reading == Half::Open {
            self.enqueue(id, Kind::Stop);
        }
        if writing == Half::Open {
            self.enqueue(id, Kind::Fin);
        }
        self.release(id);
    }

    /// Gives up a stream that the program has never had.
    pub fn abandon(&mut self, id: StreamId) {
        if !matches!(self.channel(id).reading, Half::Failed(_)) {
            self.enqueue(id, Kind::Reset(Reason::Abandoned));
        }
        self.release(id);
    }

    fn release(&mut self, id: StreamId) {
        let channel = self.channel(id);
        channel.is_released = true;
        channel.inbox = Inbox::default();
        self.remove_if_done(id);
    }

    pub fn wake_all(&mut self) {
        for channel in self.channels.values_mut() {
            channel.reader.wake();
            channel.writer.wake();
        }
    }
}

/// # The peer's side
impl Session {
    /// Answers an OPEN, and returns whether there is a new stream. `listener` says whether one
    /// would be taken.
    pub fn on_open(&mut self, id: StreamId, listener: Result<(), Reason>) -> Result<bool, Error> {
        let opened = &mut self.opened[Opener::Peer as usize];
        if id.opener != Opener::Peer || id.number <= opened.last_number {
            return Err(VIOLATION);
        }
        opened.last_number = id.number;
        let room = if opened.live < MAX_STREAMS { Ok(()) } else { Err(Reason::Busy) };
        if let Err(reason) = listener.and(room) {
            self.refuse(Queued::Refusal(Frame { stream: id, kind: Kind::Reset(reason) }))?;
            return Ok(false);
        }
        self.insert(id, Half::Open);
        self.enqueue(id, Kind::Accept);
        Ok(true)
    }

    /// Acts on any other frame.
    pub fn on_frame(
        &mut self,
        Frame { stream, kind }: Frame,
        payload: &[u8],
        spares: &mut Spares,
    ) -> Result<(), Error> {
        let Some(channel) = self.channels.get_mut(&stream) else {
            // A frame may cross the end of its stream. A RESET may also follow an OPEN that came
            // before this worker had streams.
            let has_existed = stream.number <= self.opened[stream.opener as usize].last_number;
            let is_harmless = has_existed || matches!(kind, Kind::Reset(_));
            return is_harmless.then_some(()).ok_or(VIOLATION);
        };
        if let Err(what) = channel.on_frame(kind, payload, spares) {
            channel.fail_for_violation(what);
            self.enqueue(stream, Kind::Reset(Reason::Violation));
        }
        Ok(())
    }

    pub fn on_foreign_frame(&mut self) -> Result<(), Error> {
        self.refuse(Queued::Notice)
    }

    /// Fails the streams that are opening. A worker that had no streams may have them by the time
    /// that a later OPEN arrives, so each is reset.
    pub fn on_notice(&mut self, version: Option<u8>) {
        let last_number = self.opened[Opener::ThisSide as usize].last_number;
        for number in std::mem::replace(&mut self.noticed, last_number) + 1..=last_number {
            let id = StreamId { opener: Opener::ThisSide, number };
            if let Some(channel) = self.channels.get_mut(&id)
                && channel.reading == Half::Opening
            {
                channel.fail(Failure::NotUnderstood(version));
                self.enqueue(id, Kind::Reset(Reason::Abandoned));
            }
        }
    }

    pub fn on_peer_ended(&mut self, error: Error) {
        self.has_ended = true;
        self.queue = VecDeque::new();
        self.channels.retain(|_, channel| !channel.is_released);
        for channel in self.channels.values_mut() {
            channel.queued_frames = 0;
            channel.fail(Failure::Worker(error));
        }
    }

    /// Whether the peer has ended, and nothing is left of it.
    pub fn is_over(&self) -> bool {
        self.has_ended && self.channels.is_empty()
    }

    fn insert(&mut self, id: StreamId, half: Half) {
        self.opened[id.opener as usize].live += 1;
        self.channels.insert(id, Channel::new(half));
    }

    fn remove_if_done(&mut self, id: StreamId) {
        let channel = self.channel(id);
        if channel.is_released && channel.queued_frames == 0 {
            self.growth -= self.channel(id).growth();
            self.opened[id.opener as usize].live -= 1;
            self.channels.remove(&id);
        }
    }
}

/// # The queue
impl Session {
    pub fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Posts the first frame that waits, if any does.
    pub fn send_next(&mut self, post: PostFrame<'_>) -> Result<(), Error> {
        match self.queue.front() {
            Some(Queued::Frame(frame, payload)) => post([&frame.header(), payload])?,
            Some(Queued::Refusal(frame)) => post([&frame.header(), &[]])?,
            Some(Queued::Notice) => post([&[VERSION], &[]])?,
            None => {}
        }
        match self.queue.pop_front() {
            Some(Queued::Frame(Frame { stream, kind }, _)) => {
                self.channel(stream).on_sent(kind);
                self.remove_if_done(stream);
            }
            Some(Queued::Refusal(_) | Queued::Notice) => self.refusals -= 1,
            None => {}
        }
        Ok(())
    }

    fn enqueue(&mut self, stream: StreamId, kind: Kind) {
        self.enqueue_with(Frame { stream, kind }, Vec::new());
    }

    fn enqueue_with(&mut self, frame: Frame, payload: Vec<u8>) {
        if self.has_ended {
            return;
        }
        self.channel(frame.stream).on_queued(frame.kind);
        self.queue.push_back(Queued::Frame(frame, payload));
    }

    /// Queues an answer that no stream accounts for, unless the peer asks and never listens.
    fn refuse(&mut self, answer: Queued) -> Result<(), Error> {
        if self.refusals == MAX_REFUSALS {
            return Err(VIOLATION);
        }
        self.refusals += 1;
        self.queue.push_back(answer);
        Ok(())
    }
}
