//! The states of one side of a handshake.

use core::fmt::Write;
use core::time::Duration;

use super::frame::{Inbox, Outbox, Step};
use super::owner::{End, lost};
use super::{ConnectError, Connectable, Kind, MAX_DATA};
use crate::{Error, IS_MICROCONTROLLER, Instant, Invalid, SetupErrorKind};

/// How soon an owner that said "try again" is asked again.
const RETRY: Duration = Duration::from_millis(1);
/// The least time that a server has to send its last frame.
const LAST_FRAME_TIME: Duration = Duration::from_secs(1);

/// One side of a handshake. The [module](super) shows its use.
///
/// It may hold a peer or an endpoint of its owner, so [`disconnect`](Self::disconnect) one that is
/// given up before [`poll`](Self::poll) has returned a connection or an error.
#[derive(Debug)]
#[doc(alias = "uct_cm_h")]
pub struct Handshake {
    state: State,
    deadline: Instant,
    retry: Option<Instant>,
    end: Option<End>,
    inbox: Inbox,
    outbox: Outbox,
}

/// How far a handshake has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Stage<H> {
    /// It waits for bytes to come or go.
    Pending,
    /// It waits for the server's program to [accept](Handshake::accept) or
    /// [reject](Handshake::reject).
    Requested,
    /// Both ends can receive. The stream is needed no longer.
    Connected(H),
}

/// What a stream that was kept after connecting says of the other side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Watch {
    /// Nothing so far.
    Quiet,
    /// It has let the stream go and kept the connection. There will be no more news.
    Released,
    /// It has disconnected.
    Disconnected,
    /// The stream broke without a word, as when a process dies.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    // The client's.
    Starting,
    AwaitingAnswer,
    Answered,
    AwaitingEcho,
    Echoed,
    // The server's.
    AwaitingRequest,
    Requested,
    Accepting,
    AwaitingNotify,
    Notified,
    Echoing,
    // Both.
    Connected(Watch),
    Failed(ConnectError),
}

static_assertions::const_assert!(size_of::<Handshake>() <= 1800);

impl Handshake {
    /// The side that asks, with private `data` for the server's program.
    ///
    /// # Errors
    /// [`ConnectError::TooLong`].
    pub fn client(data: &[u8], deadline: Instant) -> Result<Self, ConnectError> {
        let mut client = Self { state: State::Starting, ..Self::server(deadline) };
        client.outbox.draft(data).map(|()| client)
    }

    /// The side that answers a request, which must have come by `deadline`.
    pub fn server(deadline: Instant) -> Self {
        let (inbox, outbox) = (Inbox::new(), Outbox::default());
        Self { state: State::AwaitingRequest, deadline, retry: None, end: None, inbox, outbox }
    }

    /// Has it connect a [lazy peer](crate::handshake::Connector) instead of creating one. That stays
    /// in its worker if the handshake fails. Call it before the first [`poll`](Self::poll).
    #[cfg(feature = "alloc")]
    pub const fn for_peer(&mut self, peer: crate::Peer) {
        self.end = Some(End::LazyPeer(peer));
    }

    /// How many bytes can be read for [`feed`](Self::feed) without passing the end of a frame.
    /// It is 0 while the next move is [`poll`](Self::poll)'s, and once there is no more to hear.
    pub fn wanted(&self) -> usize {
        use State::*;
        match self.state {
            AwaitingAnswer
            | AwaitingEcho
            | AwaitingRequest
            | Requested
            | Accepting
            | AwaitingNotify
            | Notified
            | Connected(Watch::Quiet) => self.inbox.wanted(),
            Starting | Answered | Echoed | Echoing | Connected(_) | Failed(_) => 0,
        }
    }

    /// Takes bytes from the stream, and returns how many. Offer the rest after the next `poll`.
    pub fn feed(&mut self, bytes: &[u8]) -> usize {
        for (taken, &byte) in bytes.iter().enumerate() {
            if self.wanted() == 0 {
                return taken;
            }
            match self.inbox.push(byte) {
                Ok(None) => {}
                Ok(Some(step)) => self.on_frame(step),
                Err(error) => self.refuse(error, ""),
            }
        }
        bytes.len()
    }

    /// Offers the bytes that are due, if any, to `send`, which returns how many it took.
    pub fn drain(&mut self, send: impl FnOnce(&[u8]) -> usize) {
        if self.has_output() {
            let sent = send(self.outbox.unsent());
            self.outbox.consume(sent);
        }
    }

    /// Whether [`drain`](Self::drain) has bytes to offer.
    pub fn has_output(&self) -> bool {
        !self.outbox.unsent().is_empty()
    }

    /// The bytes that [`drain`](Self::drain) would offer, for a write that has to wait.
    #[cfg(feature = "embedded-io-async")]
    pub(crate) fn output(&self) -> &[u8] {
        self.outbox.unsent()
    }

    /// Whether the owner has said "try again", so that the next move waits only for the clock.
    #[cfg(feature = "embedded-io-async")]
    pub(crate) const fn is_retrying(&self) -> bool {
        self.retry.is_some()
    }

    /// Says that the stream has ended or broken, after all that it brought has been fed.
    pub fn hang_up(&mut self) {
        self.outbox.clear();
        if self.state != State::Echoed {
            self.fail(ConnectError::HungUp);
        }
    }

    /// Takes the handshake as far as it can go, with the same `owner` each time. Neither a
    /// connection nor an error comes before the last bytes have been drained, or the deadline.
    ///
    /// # Errors
    /// The handshake is over, and has left nothing in `owner`.
    pub fn poll<T: Connectable>(
        &mut self,
        owner: &mut T,
        now: Instant,
    ) -> Result<Stage<T::Handle>, ConnectError> {
        self.retry = None;
        match self.advance(owner, now) {
            Ok(Some(handle)) => return Ok(Stage::Connected(handle)),
            Ok(None) => {}
            Err(ConnectError::Setup(error)) if error.kind() == SetupErrorKind::TryAgain => {
                self.retry = Some(now + RETRY);
            }
            // A microcontroller names only the step, since the whole text would bring in `core::fmt`.
            Err(error @ ConnectError::Setup(cause)) if IS_MICROCONTROLLER => {
                self.refuse(error, cause.step());
            }
            Err(error @ ConnectError::Setup(cause)) => {
                let mut reason = heapless::String::<MAX_DATA>::new();
                // A reason that is cut short will do.
                let _ = write!(reason, "{cause}");
                self.refuse(error, &reason);
            }
            Err(error) => self.refuse(error, ""),
        }
        let is_requested = self.poll_request(now);
        if let State::Failed(_) = self.state {
            self.remove_end(owner);
        }
        Ok(if is_requested? { Stage::Requested } else { Stage::Pending })
    }

    /// As [`poll`](Self::poll) for a server that has not accepted, and so needs no owner yet.
    /// Returns whether the request has come.
    ///
    /// # Errors
    /// The handshake is over.
    pub fn poll_request(&mut self, now: Instant) -> Result<bool, ConnectError> {
        let is_overdue = now >= self.deadline;
        match self.state {
            State::Requested => return Ok(true),
            State::Connected(_) => return Ok(false),
            _ if is_overdue => self.refuse(ConnectError::TimedOut, ""),
            _ => {}
        }
        match self.state {
            State::Failed(error) if is_overdue || !self.has_output() => Err(error),
            _ => Ok(false),
        }
    }

    /// When to poll even if no bytes have moved.
    pub fn next_deadline(&self) -> Option<Instant> {
        let is_running = !matches!(self.state, State::Requested | State::Connected(_));
        Instant::earliest(self.retry, Some(self.deadline)).filter(|_| is_running)
    }

    /// The private data of the other side's request or acceptance, once that has come.
    pub fn data(&self) -> &[u8] {
        if self.is_refused() { &[] } else { self.inbox.data() }
    }

    /// The layer of the other side's request or acceptance, once that has come.
    pub fn kind(&self) -> Option<Kind> {
        let is_it = |&kind: &Kind| kind as u8 == self.inbox.detail();
        [Kind::Worker, Kind::Transport].into_iter().find(is_it).filter(|_| !self.is_refused())
    }

    /// The words with which the other side ended the handshake, if any.
    pub fn reason(&self) -> &str {
        let words = self.inbox.data().utf8_chunks().next().filter(|_| self.is_refused());
        words.map_or("", |chunk| chunk.valid())
    }

    /// Accepts the request, with private `data`. The client must have finished by `deadline`.
    ///
    /// # Errors
    /// [`ConnectError::TooLong`], or [`ConnectError::OutOfTurn`]. Nothing has then changed.
    pub fn accept(&mut self, data: &[u8], deadline: Instant) -> Result<(), ConnectError> {
        if self.state != State::Requested {
            return Err(ConnectError::OutOfTurn);
        }
        self.outbox.draft(data)?;
        self.state = State::Accepting;
        self.deadline = deadline;
        Ok(())
    }

    /// Creates the end of a client or of an accepted request now, instead of in the next
    /// [`poll`](Self::poll), so that a server whose owner is full can make room. At any other stage
    /// it does nothing.
    ///
    /// # Errors
    /// Nothing has changed.
    pub fn reserve<T: Connectable>(&mut self, owner: &mut T) -> Result<(), ConnectError> {
        let is_accepted = self.state == State::Accepting && self.kind() == Some(T::KIND);
        if is_accepted || self.state == State::Starting {
            self.handle(owner)?;
        }
        Ok(())
    }

    /// The peer or the endpoint that it holds, which is not the program's until it has connected.
    pub fn end<T: Connectable>(&self) -> Option<T::Handle> {
        T::handle_of(self.end?).ok()
    }

    /// Whether this side has connected its end, and waits for the other to say the same.
    pub const fn has_chosen(&self) -> bool {
        matches!(self.state, State::AwaitingNotify | State::AwaitingEcho)
    }

    /// Whether it holds a peer or an endpoint of its owner.
    pub fn has_end(&self) -> bool {
        self.end.is_some()
    }

    /// Turns the client away, with up to [`MAX_DATA`] bytes of `reason`.
    #[doc(alias = "uct_listener_reject")]
    pub fn reject(&mut self, reason: &str) {
        self.refuse(ConnectError::Rejected, reason);
    }

    /// Turns the client away to make room for another, and tells it that it may try again.
    pub fn evict(&mut self) {
        self.refuse(ConnectError::Busy, "");
    }

    /// Removes this side's end from `owner`, if it is still there, and tells the other side. This
    /// ends a connection, or gives up a handshake at any stage.
    #[doc(alias = "uct_ep_disconnect")]
    pub fn disconnect(&mut self, owner: &mut impl Connectable) {
        self.remove_end(owner);
        self.give_up();
    }

    /// The same, except that it gives this side's peer to the caller to remove.
    pub(crate) fn give_up(&mut self) -> Option<crate::Peer> {
        if !matches!(self.state, State::Failed(_)) {
            self.outbox.push(Step::Disconnect, 0, "");
            self.state = State::Failed(ConnectError::Disconnected);
        }
        if let End::Peer(peer) = self.end.take()? { Some(peer) } else { None }
    }

    /// Tells the other side that the end of the stream will not be that of the connection.
    pub fn release(&mut self) {
        if self.state == State::Connected(Watch::Quiet) {
            self.outbox.push(Step::Release, 0, "");
            self.state = State::Connected(Watch::Released);
        }
    }

    /// What has been heard since connecting.
    pub fn watch(&self) -> Watch {
        match self.state {
            State::Connected(watch) => watch,
            State::Failed(ConnectError::Disconnected) => Watch::Disconnected,
            State::Failed(_) => Watch::Lost,
            _ => Watch::Quiet,
        }
    }

    fn is_refused(&self) -> bool {
        self.inbox.holds(Step::Refuse)
    }

    fn on_frame(&mut self, step: Step) {
        self.state = match (self.state, step) {
            (State::AwaitingRequest, Step::Request) => State::Requested,
            (State::AwaitingAnswer, Step::Accept) => State::Answered,
            (State::AwaitingNotify, Step::Notify) => State::Notified,
            (State::AwaitingEcho, Step::Notify) => State::Echoed,
            (State::Connected(_), Step::Release) => State::Connected(Watch::Released),
            (State::Connected(_), Step::Disconnect) => State::Connected(Watch::Disconnected),
            (_, Step::Disconnect) => return self.fail(ConnectError::Disconnected),
            (_, Step::Refuse) => return self.fail(ConnectError::from_code(self.inbox.detail())),
            _ => return self.refuse(ConnectError::Malformed, ""),
        }
    }

    /// Makes the move that needs the owner, if it is due.
    fn advance<T: Connectable>(
        &mut self,
        owner: &mut T,
        now: Instant,
    ) -> Result<Option<T::Handle>, ConnectError> {
        match self.state {
            State::Starting => self.offer(owner, Step::Request, State::AwaitingAnswer)?,
            State::Accepting => {
                self.join(owner)?;
                // Taken after connecting, the address has only the routes that this side chose.
                self.offer(owner, Step::Accept, State::AwaitingNotify)?;
            }
            State::Answered => {
                self.join(owner)?;
                self.outbox.push(Step::Notify, 0, "");
                self.state = State::AwaitingEcho;
            }
            State::Notified => {
                let handle = self.handle(owner)?;
                owner.end_status(handle).map_err(lost)?;
                self.outbox.push(Step::Notify, 0, "");
                // The client has done its part, however late this side looks.
                self.state = State::Echoing;
                self.deadline = self.deadline.max(now + LAST_FRAME_TIME);
            }
            State::Echoed | State::Echoing if !self.has_output() => {
                // An end that has already been closed by the peer may still have messages.
                let handle = self.handle(owner)?;
                if let Err(stale @ Error::Invalid(Invalid::StaleHandle)) = owner.end_status(handle)
                {
                    return Err(lost(stale));
                }
                owner.hand_over_end(handle);
                self.state = State::Connected(Watch::Quiet);
                return Ok(Some(handle));
            }
            State::Connected(_) => return self.end.map(T::handle_of).transpose(),
            _ => {}
        }
        Ok(None)
    }

    /// This side's end, which the first call creates.
    fn handle<T: Connectable>(&mut self, owner: &mut T) -> Result<T::Handle, ConnectError> {
        let end = self.end.map_or_else(|| owner.create_end(), Ok)?;
        let handle = T::handle_of(*self.end.insert(end))?;
        if cfg!(feature = "alloc") && matches!(end, End::LazyPeer(_)) {
            owner.open_end(handle)?;
        }
        Ok(handle)
    }

    fn offer<T: Connectable>(
        &mut self,
        owner: &mut T,
        step: Step,
        next: State,
    ) -> Result<(), ConnectError> {
        let handle = self.handle(owner)?;
        self.outbox.finish_draft(step, T::KIND as u8, &owner.pack_end(handle)?);
        self.state = next;
        Ok(())
    }

    fn join<T: Connectable>(&mut self, owner: &mut T) -> Result<(), ConnectError> {
        if self.kind() != Some(T::KIND) {
            return Err(ConnectError::WrongKind);
        }
        let handle = self.handle(owner)?;
        owner.connect_end(handle, self.inbox.address())
    }

    fn remove_end<T: Connectable>(&mut self, owner: &mut T) {
        let own = self.end.take().filter(|end| !matches!(end, End::LazyPeer(_)));
        if let Some(Ok(handle)) = own.map(T::handle_of) {
            owner.remove_end(handle);
        }
    }

    /// Fails, and tells the other side why.
    fn refuse(&mut self, error: ConnectError, reason: &str) {
        if !matches!(self.state, State::Connected(_) | State::Failed(_)) {
            self.outbox.push(Step::Refuse, error.code(), reason);
        }
        self.fail(error);
    }

    /// The first ending stands.
    fn fail(&mut self, error: ConnectError) {
        self.state = match self.state {
            State::Connected(Watch::Quiet) => State::Connected(Watch::Lost),
            ended @ (State::Connected(_) | State::Failed(_)) => ended,
            _ => State::Failed(error),
        };
    }
}
