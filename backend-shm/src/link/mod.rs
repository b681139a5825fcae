//! The other devices that this one knows.
//!
//! Each of two devices calls the other once, and sends a hello with its files. Neither waits for
//! the other. After that the sockets only wake a sleeper, and tell when the other end has gone.

mod channel;
mod hello;
mod socket;
mod spares;

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

pub use channel::{Channels, CloseReason};
pub use hello::{Host, Peer, VERSION};
use rclink::device::DeviceKey;
use rclink::{SetupError, SetupErrorKind};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::{self, Errno};
pub use socket::Name;

use self::spares::Spares;
use crate::error::failed;
use crate::memory::{Intent, process_of_same_user};
use crate::segment::{Rights, Shared};

/// What epoll reports, besides the index of a link.
const CALLER: u64 = u64::MAX;
const ALARM: u64 = u64::MAX - 1;
/// So that a call that cannot be taken yet does not keep a sleeper awake.
const EDGES: EventFlags = EventFlags::IN.union(EventFlags::ET);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(usize);

/// All that this device shares with one other. It lasts until that is gone and no QP uses it.
#[derive(Debug)]
pub struct Link {
    name: Name,
    /// From when this device has called.
    pub own: Option<Own>,
    /// From when the other's hello has been read.
    pub peer: Option<Peer>,
    outgoing: Option<OwnedFd>,
    incoming: Option<OwnedFd>,
    pub is_dead: bool,
    users: usize,
}

/// This device's half of a link.
#[derive(Debug)]
pub struct Own {
    pub channels: Channels,
    intent: Shared<Intent>,
}

impl Link {
    /// Has the peer look at one of its QPs.
    pub fn ring(&self, doorbell_bit: usize) {
        if let (Some(peer), Some(socket)) = (&self.peer, &self.outgoing)
            && peer.doorbell.ring(doorbell_bit)
        {
            socket::send_wakeup(socket);
        }
    }
}

#[derive(Debug)]
pub struct Links {
    /// Boxed, because peers look for it at its address.
    name: Box<Name>,
    pub kernel_copies: bool,
    epoll: OwnedFd,
    alarm: OwnedFd,
    listener: Option<OwnedFd>,
    /// A call or a hello may be waiting, for want of a descriptor.
    pub is_behind: bool,
    spares: Spares,
    /// Calls whose hello has not been read yet.
    callers: Vec<OwnedFd>,
    links: Vec<Option<Link>>,
}

impl Links {
    pub fn new() -> io::Result<Self> {
        let name = Box::new(Name::random()?);
        let (epoll, listener) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, name.listen()?);
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &listener, EventData::new_u64(CALLER), EDGES)?;
        epoll::add(&epoll, &alarm, EventData::new_u64(ALARM), EDGES)?;
        let (listener, callers, links) = (Some(listener), Vec::with_capacity(8), Vec::new());
        let (kernel_copies, is_behind, spares) = (true, false, Spares::default());
        Ok(Self { name, kernel_copies, epoll, alarm, listener, is_behind, spares, callers, links })
    }

    pub fn name(&self) -> Name {
        *self.name
    }

    pub fn descriptor(&self) -> RawFd {
        self.epoll.as_raw_fd()
    }

    /// Makes the descriptor readable until the next [`poll`](Self::poll).
    pub fn sound_alarm(&self) {
        // The count cannot reach its limit.
        let _ = io::write(&self.alarm, &1_u64.to_ne_bytes());
    }

    #[inline]
    pub fn get(&mut self, id: LinkId) -> Option<&mut Link> {
        self.links.get_mut(id.0)?.as_mut()
    }

    pub fn knows(&self, name: Name) -> bool {
        self.find(name).is_some()
    }

    /// Counts a new user of the link to `name`, and calls that device if this is the first.
    pub fn join(&mut self, name: Name, host: &Host<'_>) -> Result<LinkId, SetupError> {
        let found = self.find(name);
        let id = found.unwrap_or_else(|| self.vacancy());
        if self.get(id).is_none_or(|link| link.own.is_none()) {
            self.call(id, name, host).inspect_err(|_| self.restock())?;
        }
        self.entry(id, name).users += 1;
        Ok(id)
    }

    pub fn leave(&mut self, id: LinkId) {
        if let Some(link) = self.get(id) {
            link.users -= 1;
            self.links[id.0].take_if(|link| link.is_dead && link.users == 0);
        }
    }

    /// Whether some peer is in the middle of a write with `key`, which has been revoked.
    pub fn is_writing(&self, key: DeviceKey) -> bool {
        self.links.iter().flatten().any(|link| {
            link.own.as_ref().is_some_and(|own| own.intent.is_on(key))
                && link.outgoing.as_ref().is_some_and(|socket| !socket::has_hung_up(socket))
        })
    }

    /// Clears the descriptor. Returns whether a peer has sent its hello or gone.
    pub fn poll(&mut self) -> bool {
        let mut has_news = self.is_behind && self.take_calls();
        let mut space = [MaybeUninit::uninit(); 64];
        let room = space.len();
        for _ in 0..=self.links.len() / room * 2 + 1 {
            let waited = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()));
            let Ok((events, _)) = waited else { break };
            for event in &*events {
                has_news |= match { event.data }.u64() {
                    ALARM => false,
                    CALLER => self.take_calls(),
                    index => self.check(LinkId(index as usize)),
                };
            }
            if events.len() < room {
                break;
            }
        }
        has_news
    }

    /// Hangs up on every peer.
    pub fn close(&mut self) {
        self.listener = None;
        self.callers = Vec::new();
        self.links = Vec::new();
        self.restock();
    }

    fn call(&mut self, id: LinkId, name: Name, host: &Host<'_>) -> Result<(), SetupError> {
        const STEP: &str = "calling the peer's device";
        let is_unheard = self.get(id).is_none_or(|link| link.peer.is_none());
        let hellos = self.awaited_hellos() + usize::from(is_unheard);
        self.spares.stock(&self.alarm, hellos).map_err(failed(STEP))?;
        let socket = name.call().map_err(failed(STEP))?;
        if process_of_same_user(&socket).is_none() {
            let remedy = "it belongs to another user; run both as one";
            return Err(SetupError::new(SetupErrorKind::Unreachable, STEP, remedy));
        }
        let own = self.send_hello(id, &socket, host).map_err(failed(STEP))?;
        let link = self.entry(id, name);
        link.own = Some(own);
        link.outgoing = Some(socket);
        Ok(())
    }

    fn awaited_hellos(&self) -> usize {
        self.links.iter().flatten().filter(|link| !link.is_dead && link.peer.is_none()).count()
    }

    fn restock(&mut self) {
        // A hello that then finds too few waits until the process has more.
        let hellos = self.awaited_hellos();
        let _ = self.spares.stock(&self.alarm, hellos);
    }

    fn send_hello(&self, id: LinkId, socket: &OwnedFd, host: &Host<'_>) -> io::Result<Own> {
        let channels = Channels::create(host.shape)?;
        let intent = Shared::map(&channels.segment, Rights::ReadWrite)?;
        epoll::add(&self.epoll, socket, EventData::new_u64(id.0 as u64), EventFlags::IN)?;
        hello::send(socket, &self.name, host, &channels, self.kernel_copies)?;
        Ok(Own { channels, intent })
    }

    /// Hangs up on whoever is another user, or sends no proper hello.
    fn take_calls(&mut self) -> bool {
        let mut has_news = false;
        self.is_behind = false;
        for index in (0..self.callers.len()).rev() {
            let socket = self.callers.swap_remove(index);
            has_news |= self.hear(socket);
        }
        // Bounded, because anyone can call.
        for left in (0..1024).rev() {
            let Some(listener) = &self.listener else { break };
            let accepted = self.spares.spend_on(|| socket::accept(listener));
            self.is_behind |=
                accepted.as_ref().map_or_else(|errno| *errno != Errno::AGAIN, |_| left == 0);
            let Ok(socket) = accepted else { break };
            if epoll::add(&self.epoll, &socket, EventData::new_u64(CALLER), EDGES).is_ok() {
                has_news |= self.hear(socket);
            }
        }
        self.restock();
        has_news
    }

    fn hear(&mut self, socket: OwnedFd) -> bool {
        match self.spares.spend_on(|| hello::receive(&socket, self.kernel_copies)) {
            Err(errno @ (Errno::AGAIN | Errno::MFILE)) => {
                self.is_behind |= errno == Errno::MFILE;
                self.callers.push(socket);
            }
            Err(_) => {}
            Ok((name, peer)) => {
                let id = self.find(name).unwrap_or_else(|| self.vacancy());
                let data = EventData::new_u64(id.0 as u64);
                if self.get(id).is_none_or(|link| link.peer.is_none())
                    && epoll::modify(&self.epoll, &socket, data, EventFlags::IN).is_ok()
                {
                    let link = self.entry(id, name);
                    link.peer = Some(peer);
                    link.incoming = Some(socket);
                    return true;
                }
            }
        }
        false
    }

    /// Returns whether the peer has just been found gone.
    fn check(&mut self, id: LinkId) -> bool {
        let Some(link) = self.get(id) else { return false };
        if ![&link.incoming, &link.outgoing].into_iter().flatten().any(socket::has_hung_up) {
            return false;
        }
        // It may have sent its hello, and messages, before it went.
        self.take_calls();
        if let Some(link) = self.get(id) {
            link.is_dead = true;
            link.incoming = None;
            link.outgoing = None;
        }
        self.links[id.0].take_if(|link| link.users == 0);
        self.restock();
        true
    }

    fn find(&self, name: Name) -> Option<LinkId> {
        let is_it = |link: &Link| link.name == name && !link.is_dead;
        self.links.iter().position(|link| link.as_ref().is_some_and(is_it)).map(LinkId)
    }

    fn vacancy(&mut self) -> LinkId {
        LinkId(self.links.iter().position(Option::is_none).unwrap_or_else(|| {
            self.links.push(None);
            self.links.len() - 1
        }))
    }

    fn entry(&mut self, id: LinkId, name: Name) -> &mut Link {
        self.links[id.0].get_or_insert_with(|| Link {
            name,
            own: None,
            peer: None,
            outgoing: None,
            incoming: None,
            is_dead: false,
            users: 0,
        })
    }
}
