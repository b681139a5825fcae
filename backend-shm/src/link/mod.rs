//! The other devices that this one knows.
//!
//! The first of two devices to need the other calls it, and sends a hello with its files. The other
//! answers on the same socket when it has a QP for the caller. Neither waits. If their calls cross,
//! both keep that of the lower name. After that the socket only wakes a sleeper, and a device that
//! has no QP left on it hangs up.
//!
//! Files pass only between processes of one user. Each end checks that alone, when it connects a QP,
//! and both come to the same answer. So whichever connects first can still choose another device.

mod channel;
mod hello;
#[allow(unsafe_code)]
mod owner;
mod socket;
mod spares;
mod state;
mod user;

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

pub use channel::{Channels, CloseReason, Incoming, Outgoing};
pub use hello::{Host, VERSION};
use rclink::{SetupError, SetupErrorKind};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::{self, Errno};
pub use socket::Name;
pub use state::{Link, Status};
pub use user::User;

use self::hello::{Greeting, Message, Serial};
use self::owner::Owner;
use self::spares::Spares;
use self::state::Users;
use self::user::Identity;
use crate::error::failed;

/// What epoll reports, besides the index of a link, which has `EXIT` added for its pidfd.
const CALLER: u64 = u64::MAX;
const ALARM: u64 = u64::MAX - 1;
const EXIT: u64 = 1 << 32;
/// So that a call or a hello that cannot be taken yet does not keep a sleeper awake.
const EDGES: EventFlags = EventFlags::IN.union(EventFlags::ET);
/// The most links with no QP that are kept for the sake of QPs that have yet to connect.
const MAX_IDLE: usize = 16;
/// With this many hellos unanswered, further calls keep their files out of flight if they can.
const MAX_UNANSWERED: usize = 2;
const CALLING: &str = "calling the peer's device";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(usize);

/// What a device's peers are told of it.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub name: Name,
    /// By its number in the device's own user namespace, so it is not compared with a peer's.
    pub user: User,
}

#[derive(Debug)]
pub struct Links {
    /// Boxed, because peers look for it at its address.
    name: Box<Name>,
    identity: Identity,
    pub kernel_copies: bool,
    /// From when the device is opened.
    pub host: Option<Host>,
    epoll: OwnedFd,
    alarm: OwnedFd,
    listener: Option<OwnedFd>,
    /// A call or a hello may be waiting, for want of a descriptor or of address space.
    is_behind: bool,
    /// Some link may have to send its files again.
    owes_files: bool,
    /// A peer has sent its hello or gone, and the QPs have not been looked at since.
    pub has_news: bool,
    spares: Spares,
    /// Calls whose hello has not been read yet.
    callers: Vec<OwnedFd>,
    links: Vec<Option<Link>>,
    /// The open links whose last QP has gone, the oldest first.
    idle: heapless::Vec<LinkId, MAX_IDLE>,
    serial: Serial,
}

impl Links {
    pub fn new() -> io::Result<Self> {
        let name = Box::new(Name::random()?);
        let identity = Identity::new();
        let (epoll, listener) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, name.listen()?);
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &listener, EventData::new_u64(CALLER), EDGES)?;
        epoll::add(&epoll, &alarm, EventData::new_u64(ALARM), EDGES)?;
        Ok(Self {
            name,
            identity,
            kernel_copies: true,
            host: None,
            epoll,
            alarm,
            listener: Some(listener),
            is_behind: false,
            owes_files: false,
            has_news: false,
            spares: Spares::default(),
            callers: Vec::with_capacity(8),
            links: Vec::new(),
            idle: heapless::Vec::new(),
            serial: Serial::default(),
        })
    }

    pub fn name(&self) -> Name {
        *self.name
    }

    /// The address under the present user, which callers are shown from now on.
    pub fn address(&self) -> Address {
        self.show_present_user();
        Address { name: *self.name, user: self.identity.user() }
    }

    /// Lets callers see that the program has changed its user since it began to listen.
    pub fn show_present_user(&self) {
        // A forked child would put itself in the place of its parent, whose listener it shares.
        if let (Some(listener), Some(host)) = (&self.listener, &self.host)
            && !host.heap.is_inherited()
        {
            // If this is forbidden, callers go on seeing the earlier user.
            let _ = socket::listen(listener);
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.epoll.as_raw_fd()
    }

    /// Makes the descriptor readable until the next [`poll`](Self::poll).
    pub fn sound_alarm(&self) {
        // The count cannot reach its limit.
        let _ = io::write(&self.alarm, &1_u64.to_ne_bytes());
    }

    /// Whether something must be tried again, which no event will announce.
    pub const fn must_retry(&self) -> bool {
        self.is_behind || self.owes_files
    }

    #[inline]
    pub fn get(&mut self, id: LinkId) -> Option<&mut Link> {
        self.links.get_mut(id.0)?.as_mut()
    }

    pub fn knows(&self, name: Name) -> bool {
        self.find(name).is_some()
    }

    /// Counts a new user of the link to `peer`, and greets that device if this is the first.
    pub fn join(&mut self, peer: Address) -> Result<LinkId, SetupError> {
        let users = Users { own: self.address().user, peer: peer.user };
        let found = match self.find(peer.name) {
            Some(id) => self.check_users_again(id, users).map(|()| id),
            None => self.call(peer.name, users),
        };
        let joined = found.and_then(|id| self.greet(id).map(|()| id).map_err(failed(CALLING)));
        if let Ok(id) = joined {
            self.idle.retain(|idle| *idle != id);
        }
        self.restock();
        joined
    }

    pub fn leave(&mut self, id: LinkId) {
        let Some(link) = self.get(id) else { return };
        link.users -= 1;
        if link.users > 0 {
            return;
        } else if link.status != Status::Open {
            self.links[id.0] = None;
            return;
        }
        if self.idle.is_full() {
            self.end(self.idle[0], Status::HungUp);
        }
        let _ = self.idle.push(id);
    }

    pub fn has_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    /// Hangs up on the devices that this one no longer has a QP for.
    pub fn drop_idle(&mut self) {
        while let Some(id) = self.idle.pop() {
            self.end(id, Status::HungUp);
        }
    }

    /// Clears the descriptor, and acts on what made it readable. Returns whether anything had.
    pub fn poll(&mut self) -> bool {
        let mut was_readable = false;
        if std::mem::take(&mut self.is_behind) {
            self.take_calls();
            (0..self.links.len()).for_each(|index| self.check(LinkId(index)));
        }
        let mut space = [MaybeUninit::uninit(); 64];
        let room = space.len();
        for _ in 0..=self.links.len() / room * 2 + 1 {
            let waited = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()));
            let Ok((events, _)) = waited else { break };
            was_readable |= !events.is_empty();
            for event in &*events {
                match { event.data }.u64() {
                    ALARM => {}
                    CALLER => self.take_calls(),
                    index @ ..EXIT => self.check(LinkId(index as usize)),
                    index => self.check_exit(LinkId((index - EXIT) as usize)),
                }
            }
            if events.len() < room {
                break;
            }
        }
        was_readable
    }

    /// Sends the files that did not go with their hellos, to the devices that have answered.
    pub fn resend_files(&mut self) {
        let (true, Some(host)) = (std::mem::take(&mut self.owes_files), &self.host) else { return };
        for link in self.links.iter_mut().flatten().filter(|link| link.owes_files()) {
            let Some(sent) = &mut link.sent else { continue };
            let user = link.checked_as.own;
            sent.has_files = link.heard.is_some()
                && host.greet(&link.socket, &self.name, user, sent.serial, true).is_ok();
            self.has_news |= sent.has_files;
            self.owes_files |= !sent.has_files;
        }
    }

    /// Hangs up on every peer.
    pub fn close(&mut self) {
        let links = std::mem::take(&mut self.links);
        links.into_iter().flatten().for_each(|link| self.hang_up(&link.socket));
        std::mem::take(&mut self.callers).iter().for_each(|socket| self.hang_up(socket));
        if let Some(listener) = self.listener.take() {
            self.hang_up(&listener);
            // A forked child's copy of the listener would keep these calls waiting.
            while socket::accept(&listener).is_ok() {}
        }
        self.idle.clear();
        self.restock();
    }

    fn call(&mut self, name: Name, users: Users) -> Result<LinkId, SetupError> {
        let hellos = self.awaited_hellos() + 1;
        self.spares.stock(&self.alarm, hellos).map_err(failed(CALLING))?;
        let (socket, owner) = call_own_user(name, users)?;
        let id = self.vacancy();
        let added = epoll::add(&self.epoll, &socket, EventData::new_u64(id.0 as u64), EDGES);
        added.map_err(failed(CALLING))?;
        self.links[id.0] = Some(Link::new(name, owner, users, socket));
        Ok(id)
    }

    /// A link outlives a change of user at either end, but takes a new QP only if they are still one.
    fn check_users_again(&mut self, id: LinkId, users: Users) -> Result<(), SetupError> {
        let Some(link) = self.get(id) else { return Ok(()) };
        if link.checked_as == users && link.owner.present_user(users.own) == users.own {
            return Ok(());
        }
        // The link's own socket shows the user of the time when it was connected.
        match call_own_user(link.name, users) {
            Ok((socket, _)) => {
                socket::shut_down(&socket);
                link.checked_as = users;
                Ok(())
            }
            Err(error) => {
                // The other device has called, and would wait for an answer that cannot come.
                if link.sent.is_none() && error.kind() == SetupErrorKind::Unreachable {
                    self.end(id, Status::Dead);
                }
                Err(error)
            }
        }
    }

    /// Adds a user to a link. For the first, it watches the other process and sends the hello.
    fn greet(&mut self, id: LinkId) -> io::Result<()> {
        let is_crowded = self.awaited_hellos() >= MAX_UNANSWERED;
        let (Some(link), Some(host)) = (&mut self.links[id.0], &self.host) else {
            return Err(Errno::PIPE);
        };
        if link.sent.is_none() {
            self.serial.0 += 1;
            let greeted = link.owner.watch(&link.socket).and_then(|pidfd| {
                let data = EventData::new_u64(id.0 as u64 + EXIT);
                pidfd.iter().try_for_each(|pidfd| epoll::add(&self.epoll, pidfd, data, EDGES))?;
                link.pidfd = pidfd;
                let withholds_files =
                    is_crowded && link.heard.is_none() && link.owner.shares_proc();
                link.greet(host, &self.name, self.serial, withholds_files)
            });
            if greeted.is_err() {
                // A call from the other device stays, so that connecting can be tried again.
                if link.heard.is_none() || greeted == Err(Errno::CONNREFUSED) {
                    self.end(id, Status::Dead);
                }
                return greeted;
            }
            self.owes_files |= link.owes_files();
        }
        link.add_user();
        Ok(())
    }

    fn awaited_hellos(&self) -> usize {
        let open = self.links.iter().flatten().filter(|link| link.status == Status::Open);
        open.filter(|link| link.sent.is_some() && link.peer.is_none()).count()
    }

    fn restock(&mut self) {
        // A hello that then finds too few waits until the process has more.
        let hellos = self.awaited_hellos();
        let _ = self.spares.stock(&self.alarm, hellos);
    }

    /// Hangs up on whoever is another user, or sends no proper hello.
    fn take_calls(&mut self) {
        for _ in 0..self.callers.len() {
            let socket = self.callers.remove(0);
            self.hear(socket);
        }
        // Bounded, because anyone can call.
        for left in (0..1024).rev() {
            let Some(listener) = &self.listener else { break };
            let accepted = self.spares.spend_on(|| socket::accept(listener));
            self.is_behind |=
                accepted.as_ref().map_or_else(|errno| *errno != Errno::AGAIN, |_| left == 0);
            let Ok(socket) = accepted else { break };
            if epoll::add(&self.epoll, &socket, EventData::new_u64(CALLER), EDGES).is_ok() {
                self.hear(socket);
            }
        }
        self.restock();
    }

    fn hear(&mut self, socket: OwnedFd) {
        let own = self.identity.user();
        let Some(owner) = Owner::of(&socket, own) else { return self.hang_up(&socket) };
        let receive = || hello::receive_with_files(&socket, owner, self.kernel_copies);
        match self.spares.spend_on(receive) {
            Ok(Message::Hello(greeting)) => self.admit(socket, owner, own, greeting),
            Err(errno @ (Errno::AGAIN | Errno::MFILE | Errno::NOMEM)) => {
                self.is_behind |= errno != Errno::AGAIN;
                self.callers.push(socket);
            }
            _ => self.hang_up(&socket),
        }
    }

    /// Gives a call to a new link, or to the one whose own call it has crossed.
    fn admit(&mut self, mut socket: OwnedFd, owner: Owner, own: User, greeting: Greeting) {
        self.has_news = true;
        // A device that calls again has hung up on its earlier link.
        if let Some(id) = self.find(greeting.name)
            && self.read(id) == Some(Status::HungUp)
        {
            self.end(id, Status::HungUp);
        }
        let id = self.find(greeting.name).unwrap_or_else(|| self.vacancy());
        if epoll::modify(&self.epoll, &socket, EventData::new_u64(id.0 as u64), EDGES).is_err() {
            return self.hang_up(&socket);
        }
        let Some(link) = &mut self.links[id.0] else {
            let users = Users { own, peer: greeting.user };
            let link = Link::new(greeting.name, owner, users, socket);
            return self.links[id.0].insert(link).take(greeting);
        };
        if link.name == *self.name {
            link.mirror = Some(socket);
            // It has its own files, whether or not they could be passed.
            link.sent.iter_mut().for_each(|sent| sent.has_files |= greeting.peer.is_some());
            return link.take(greeting);
        } else if link.name < *self.name {
            std::mem::swap(&mut link.socket, &mut socket);
        }
        link.take(greeting);
        self.hang_up(&socket);
    }

    fn read(&mut self, id: LinkId) -> Option<Status> {
        let link = self.links.get_mut(id.0)?.as_mut().filter(|link| link.status == Status::Open)?;
        let was_unmapped = link.peer.is_none();
        let host = self.host.as_ref()?;
        let status = link.read(host, &mut self.spares, self.kernel_copies, &mut self.has_news);
        self.is_behind |= status.is_none();
        if was_unmapped {
            self.restock();
        }
        status
    }

    fn check(&mut self, id: LinkId) {
        if self.read(id).is_none_or(|status| status == Status::Open) {
            return;
        }
        // A call of the peer's may take this socket's place, or hold the hello that it sent before
        // it went.
        self.take_calls();
        let may_have_called =
            self.is_behind && self.get(id).is_some_and(|link| link.heard.is_none());
        match self.read(id) {
            None | Some(Status::Open) => {}
            Some(_) if may_have_called => {}
            Some(status) => self.end(id, status),
        }
    }

    fn check_exit(&mut self, id: LinkId) {
        // It may have sent its hello, and messages, before it went.
        self.take_calls();
        self.read(id);
        if self.get(id).is_some_and(|link| link.has_exited()) {
            self.end(id, Status::Dead);
        }
    }

    /// The link stays until its QPs have left it.
    fn end(&mut self, id: LinkId, status: Status) {
        let Some(mut link) = self.links[id.0].take() else { return };
        link.status = status;
        [Some(&link.socket), link.mirror.as_ref()]
            .iter()
            .flatten()
            .for_each(|end| self.hang_up(end));
        link.pidfd.take().iter().for_each(|pidfd| _ = epoll::delete(&self.epoll, pidfd));
        self.has_news |= link.users > 0;
        self.links[id.0] = Some(link).filter(|link| link.users > 0);
        self.idle.retain(|idle| *idle != id);
        self.restock();
    }

    /// Closing would neither leave the epoll set nor tell the peer, while a forked child has a copy.
    fn hang_up(&self, socket: &OwnedFd) {
        let _ = epoll::delete(&self.epoll, socket);
        socket::shut_down(socket);
    }

    fn find(&self, name: Name) -> Option<LinkId> {
        let is_it = |link: &Link| link.name == name && link.status == Status::Open;
        self.links.iter().position(|link| link.as_ref().is_some_and(is_it)).map(LinkId)
    }

    fn vacancy(&mut self) -> LinkId {
        LinkId(self.links.iter().position(Option::is_none).unwrap_or_else(|| {
            self.links.push(None);
            self.links.len() - 1
        }))
    }
}

/// Calls a device, and keeps the socket only if that device will also take this one for its user.
fn call_own_user(name: Name, users: Users) -> Result<(OwnedFd, Owner), SetupError> {
    let unreachable = |remedy| SetupError::new(SetupErrorKind::Unreachable, CALLING, remedy);
    let socket = name.call().map_err(|errno| match errno {
        Errno::PERM | Errno::ACCESS => {
            unreachable("a security policy forbids calling its Unix socket; allow that")
                .with_os_error(errno.raw_os_error())
        }
        _ => failed(CALLING)(errno),
    })?;
    // A peer that cannot tell users apart takes calls only from its own process.
    let is_ambiguous = users.own == User::AMBIGUOUS || users.peer == User::AMBIGUOUS;
    let own = if is_ambiguous { User::AMBIGUOUS } else { users.own };
    if let Some(owner) = Owner::of(&socket, own) {
        return Ok((socket, owner));
    }
    socket::shut_down(&socket);
    Err(unreachable(match users {
        Users { own: User::AMBIGUOUS, .. } => {
            "this process's user namespace shows other users under its own uid, that of `nobody`; \
             run it as another uid that is mapped"
        }
        Users { peer: User::AMBIGUOUS, .. } => {
            "the peer's user namespace shows other users under its own uid, that of `nobody`; \
             run it as another uid that is mapped"
        }
        _ => "it belongs to another user; run both as one",
    }))
}
