//! Which user this process is, and whether that number can be compared with a peer's.
//!
//! The kernel gives a peer's user as a number of this process's user namespace, so equal numbers
//! mean one user wherever the two run. The exception is the overflow uid, which stands for every
//! user that the namespace does not map. See user_namespaces(7).

use std::ffi::CStr;
use std::io::IoSlice;
use std::mem::MaybeUninit;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::{self, Errno};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, UCred};
use rustix::process::{Uid, getegid, geteuid, getpid};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::socket;

const DEFAULT_OVERFLOW: User = User(65_534);

/// An effective user, by its number in the namespace of the process that gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct User(pub u32);

impl User {
    pub const ROOT: Self = Self(0);
    /// That of a process which cannot tell its own user from others. No user has this number.
    pub const AMBIGUOUS: Self = Self(u32::MAX);
}

/// Finds this process's user, which the program may change at any time.
#[derive(Debug)]
pub struct Identity {
    overflow: User,
    /// The answer when the device was made, for times when there is no descriptor to ask with.
    maps_every_user: bool,
}

impl Identity {
    pub fn new() -> Self {
        let mut room = [0; 16];
        let text = read(c"/proc/sys/kernel/overflowuid", &mut room);
        let overflow = text.and_then(|text| text.trim().parse().ok());
        Self {
            overflow: overflow.map_or(DEFAULT_OVERFLOW, User),
            maps_every_user: maps_every_user().unwrap_or(false),
        }
    }

    pub fn user(&self) -> User {
        let user = User(geteuid().as_raw());
        if user != self.overflow || maps_every_user().unwrap_or(self.maps_every_user) {
            return user;
        }
        User::AMBIGUOUS
    }
}

/// Whether this process's namespace has a number for every user, as the initial one has.
fn maps_every_user() -> Option<bool> {
    let mut room = [0; 512];
    let Some(map) = read(c"/proc/self/uid_map", &mut room) else {
        return maps_highest_user().ok();
    };
    // Each line ends with the length of a range, and ranges cannot overlap. A map that is too long
    // for the room can only be found to have too few.
    let lengths = map.split_ascii_whitespace().skip(2).step_by(3);
    let mapped: u64 = lengths.filter_map(|length| length.parse::<u64>().ok()).sum();
    Some(mapped == u64::from(u32::MAX))
}

/// The sign to go by without `/proc`: a container is given ranges of low numbers, and not this one.
///
/// The kernel rejects credentials as invalid if their user is not mapped, before it asks whether
/// the sender may claim them. They go to a socket that nothing reads.
fn maps_highest_user() -> io::Result<bool> {
    let (socket, _other) = socket::pair()?;
    let highest = UCred { pid: getpid(), uid: Uid::from_raw(u32::MAX - 1), gid: getegid() };
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !control.push(SendAncillaryMessage::ScmCredentials(highest)) {
        return Err(Errno::NOBUFS);
    }
    match net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL) {
        Ok(_) | Err(Errno::PERM) => Ok(true),
        Err(Errno::INVAL) => Ok(false),
        Err(errno) => Err(errno),
    }
}

/// The start of a file. It goes into `room`, because a poll must not allocate.
fn read<'a>(path: &CStr, room: &'a mut [u8]) -> Option<&'a str> {
    let file = fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let len = io::retry_on_intr(|| io::read(&file, &mut *room)).ok()?;
    str::from_utf8(&room[..len]).ok()
}
