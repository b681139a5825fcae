//! What this device knows of one other.

use std::os::fd::OwnedFd;

use rclink::device::QpNumber;
use rustix::io::{self, Errno};

use super::Address;
use super::channel;
use super::hello::{self, Greeting, Host, Message, Peer, Serial};
use super::owner::{self, Owner};
use super::socket::{self, Name};
use super::spares::Spares;
use super::user::User;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Open,
    /// The other device has hung up. It may have gone, or only have had no QP on the link.
    HungUp,
    /// Its process has ended, or it has sent nonsense or never answered.
    Dead,
}

/// This device's hello on a link.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub serial: Serial,
    /// The other device has the files, or will find them in its socket.
    pub has_files: bool,
}

/// What this device has last asked of one that has not sent its hello.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Query {
    None,
    /// No other is sent meanwhile, so a peer that is away does not have its socket filled.
    Unanswered(QpNumber),
    Destroyed(QpNumber),
}

/// What the two processes said of themselves when they were last found to be one user. The numbers
/// differ if their user namespaces do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Users {
    pub own: User,
    pub peer: User,
}

/// All that this device shares with one other. It holds three descriptors: the socket, the pidfd
/// and the other's shared file.
#[derive(Debug)]
pub struct Link {
    pub name: Name,
    pub owner: Owner,
    pub status: Status,
    pub(super) checked_as: Users,
    /// From when this device has a QP on the link.
    pub sent: Option<Sent>,
    /// From when the other's hello has been read.
    pub heard: Option<Serial>,
    /// From when its files have been mapped.
    pub peer: Option<Peer>,
    query: Query,
    pub(super) socket: OwnedFd,
    /// The other end of the socket, if the device has called itself.
    pub(super) mirror: Option<OwnedFd>,
    pub(super) pidfd: Option<OwnedFd>,
    pub(super) users: usize,
}

impl Link {
    pub(super) const fn new(name: Name, owner: Owner, checked_as: Users, socket: OwnedFd) -> Self {
        Self {
            name,
            owner,
            status: Status::Open,
            checked_as,
            sent: None,
            heard: None,
            peer: None,
            query: Query::None,
            socket,
            mirror: None,
            pidfd: None,
            users: 0,
        }
    }

    pub const fn address(&self) -> Address {
        Address { name: self.name, user: self.checked_as.peer }
    }

    /// Has the peer look at one of its QPs.
    pub fn ring(&self, doorbell_bit: usize) {
        if self.peer.as_ref().is_some_and(|peer| peer.doorbells.news.ring(doorbell_bit)) {
            // If this fails, the other end is readable already, or gone.
            let _ = socket::send(&self.socket, &[hello::WAKEUP]);
        }
    }

    /// Asks whether the peer still has this QP, and returns whether the query was sent.
    pub fn query(&mut self, number: QpNumber) -> bool {
        let may_ask = !matches!(self.query, Query::Unanswered(_));
        let is_sent = may_ask && hello::send_query(&self.socket, number).is_ok();
        if is_sent {
            self.query = Query::Unanswered(number);
        }
        is_sent
    }

    /// Whether the peer has answered that it has destroyed this QP.
    pub fn reports_destroyed(&self, number: QpNumber) -> bool {
        self.query == Query::Destroyed(number)
    }

    /// Counts a QP that joins the link. An earlier answer does not concern it, because the peer uses
    /// its numbers again.
    pub(super) fn add_user(&mut self) {
        self.users += 1;
        if let Query::Destroyed(_) = self.query {
            self.query = Query::None;
        }
    }

    /// Whether either device still waits for the files of one that has sent its hello.
    pub fn awaits_files(&self) -> bool {
        self.owes_files() || (self.heard.is_some() && self.peer.is_none())
    }

    pub(super) fn owes_files(&self) -> bool {
        self.status == Status::Open && self.sent.is_some_and(|sent| !sent.has_files)
    }

    pub(super) fn greet(
        &mut self,
        host: &Host,
        name: &Name,
        serial: Serial,
        withholds_files: bool,
    ) -> io::Result<()> {
        let user = self.checked_as.own;
        let send = |with_files| {
            host.greet(&self.socket, name, user, serial, with_files).map(|()| with_files)
        };
        let sent = match send(!withholds_files) {
            Err(Errno::TOOMANYREFS) => send(false),
            sent => sent,
        };
        // The next poll finds that the socket has been hung up, after any hello that is in it.
        let has_files = if let Err(Errno::PIPE | Errno::CONNRESET) = sent { false } else { sent? };
        self.sent = Some(Sent { serial, has_files });
        Ok(())
    }

    pub(super) fn take(&mut self, greeting: Greeting) {
        self.heard = self.heard.max(Some(greeting.serial));
        self.peer = self.peer.take().or(greeting.peer);
        if greeting.wants_receipt {
            // Without it, the files come again when they can.
            let _ = socket::send(&self.socket, &[hello::RECEIPT]);
        }
    }

    /// Reads the socket, and sets `has_news` for what concerns a QP. Returns the status that the
    /// link should have, or `None` if a hello must wait for descriptors or address space.
    pub(super) fn read(
        &mut self,
        host: &Host,
        spares: &mut Spares,
        kernel_copies: bool,
        has_news: &mut bool,
    ) -> Option<Status> {
        // A peer that sends without end must not keep us here.
        for _ in 0..1024 {
            let socket = self.mirror.as_ref().unwrap_or(&self.socket);
            let with_files = || hello::receive_with_files(socket, self.owner, kernel_copies);
            let message = match self.peer {
                Some(_) => hello::receive(socket),
                None => spares.spend_on(with_files),
            };
            match message {
                Ok(Message::Wakeup) => continue,
                Ok(Message::Receipt) => self.sent.iter_mut().for_each(|sent| sent.has_files = true),
                Ok(Message::Query(number)) => {
                    let is_destroyed = channel::is_given_back(&host.heap.segment, number);
                    let answer = if is_destroyed { hello::QP_DESTROYED } else { hello::QP_EXISTS };
                    // If this fails, the caller has gone.
                    let _ = socket::send(socket, &[answer]);
                    continue;
                }
                Ok(Message::QpExists) => {
                    self.query = Query::None;
                    continue;
                }
                Ok(Message::QpDestroyed) => {
                    if let Query::Unanswered(number) = self.query {
                        self.query = Query::Destroyed(number);
                    }
                }
                Ok(Message::Hello(greeting)) if greeting.name == self.name => self.take(greeting),
                Err(Errno::AGAIN) => break,
                Err(Errno::MFILE | Errno::NOMEM) => return None,
                Err(Errno::PIPE) if self.heard.is_some() => return Some(Status::HungUp),
                _ => return Some(Status::Dead),
            }
            *has_news = true;
        }
        Some(Status::Open)
    }

    pub(super) fn has_exited(&self) -> bool {
        self.pidfd.as_ref().is_some_and(owner::has_ended)
    }
}
