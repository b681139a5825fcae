//! The process at the other end of a socket.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{self, Errno};
use rustix::process::{DumpableBehavior, Pid, PidfdFlags, dumpable_behavior, pidfd_open};

use super::user::User;

/// Its number is 0 if it is in a hidden namespace, which rustix's type cannot hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(pub libc::pid_t);

impl Owner {
    /// `None` unless it is known to run as `own`, which is this process's user.
    pub fn of(socket: &OwnedFd, own: User) -> Option<Self> {
        let unknown = libc::ucred { pid: 0, uid: 0, gid: 0 };
        // SAFETY: any bytes are a valid `ucred`.
        let peer = unsafe { option(socket, libc::SO_PEERCRED, unknown) }.ok()?;
        let owner = Self(peer.pid);
        let is_own = owner.present_user(User(peer.uid)) == own && own != User::AMBIGUOUS;
        (is_own || owner.is_this_process(socket)).then_some(owner)
    }

    /// The user that it is now, as far as can be seen, given that it has been `earlier`.
    ///
    /// A socket shows the user that called `listen` or `connect`, who may since have given up root.
    /// Only root is followed in this way: any user could become another by running a set-user-ID
    /// program, and leave the socket with a child.
    pub fn present_user(self, earlier: User) -> User {
        if earlier != User::ROOT || !proc_has_our_numbers() {
            return earlier;
        }
        // Unlike the files in it, the directory is its user's even when it is not dumpable.
        fs::stat(&*self.path("")).map_or(earlier, |stat| User(stat.st_uid))
    }

    /// The number alone could be that of a process which has ended, and left the socket to a child.
    fn is_this_process(self, socket: &OwnedFd) -> bool {
        self.0.cast_unsigned() == std::process::id()
            && peer_pidfd(socket).is_ok_and(|pidfd| !has_ended(&pidfd))
    }

    /// A descriptor that is readable once it has ended. Its socket cannot tell that, since a forked
    /// child may hold a copy. There is none for this process, nor where the system has no pidfds.
    pub fn watch(self, socket: &OwnedFd) -> io::Result<Option<OwnedFd>> {
        if self.0.cast_unsigned() == std::process::id() {
            return Ok(None);
        }
        let by_number =
            |errno| pidfd_open(Pid::from_raw(self.0).ok_or(errno)?, PidfdFlags::empty());
        match peer_pidfd(socket).or_else(by_number) {
            Ok(pidfd) if has_ended(&pidfd) => Err(Errno::CONNREFUSED),
            Ok(pidfd) => Ok(Some(pidfd)),
            Err(Errno::SRCH) => Err(Errno::CONNREFUSED),
            Err(errno @ (Errno::MFILE | Errno::NFILE)) => Err(errno),
            Err(_) => Ok(None),
        }
    }

    /// Whether it is likely to be able to [`open`](Self::open) this process's descriptors.
    pub fn shares_proc(self) -> bool {
        // A process in a container can be seen from outside, but cannot itself look out.
        let shares = |kind| {
            let inode = |path: &str| fs::stat(path).ok().map(|stat| stat.st_ino);
            let this = Self(std::process::id().cast_signed());
            inode(&self.path(kind)) == inode(&this.path(kind))
        };
        dumpable_behavior() == Ok(DumpableBehavior::Dumpable)
            && proc_has_our_numbers()
            && ["ns/user", "ns/pid"].into_iter().all(shares)
            && fs::access(&*self.path("fd"), fs::Access::READ_OK).is_ok()
    }

    /// Opens one of its descriptors through `/proc`, if that is the file with this `inode`.
    pub fn open(self, descriptor: u32, inode: u64) -> io::Result<OwnedFd> {
        let path = self.path(format_args!("fd/{descriptor}"));
        // Opening a device or a pipe could have effects, so the file is examined before and after.
        let check = |stat: fs::Stat| {
            let is_it = fs::FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_ino == inode;
            is_it.then_some(()).ok_or(Errno::NOENT)
        };
        check(fs::stat(&*path)?)?;
        let flags = OFlags::RDWR | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
        let file = fs::open(&*path, flags, Mode::empty())?;
        check(fs::fstat(&file)?).map(|()| file)
    }

    /// Whether it is known to have been stopped by a signal or a debugger.
    pub fn is_stopped(self) -> bool {
        let stat = std::fs::read(&*self.path("stat")).unwrap_or_default();
        // The state follows the name, which is in parentheses and may hold any byte.
        matches!(stat.rsplit(|byte| *byte == b')').next(), Some([b' ', b'T' | b't', ..]))
    }

    /// It is on the stack, because a poll must not allocate.
    fn path(self, entry: impl std::fmt::Display) -> heapless::String<40> {
        heapless::format!("/proc/{}/{entry}", self.0).unwrap_or_default()
    }
}

/// A `/proc` that was mounted for another PID namespace has other processes under the same numbers.
fn proc_has_our_numbers() -> bool {
    let mut room = [0; 16];
    let len = fs::readlinkat_raw(fs::CWD, c"/proc/self", &mut room).unwrap_or(0);
    str::from_utf8(&room[..len]).is_ok_and(|number| number.parse() == Ok(std::process::id()))
}

/// Linux 6.5 added this option, which also works between namespaces.
fn peer_pidfd(socket: &OwnedFd) -> io::Result<OwnedFd> {
    // SAFETY: any bytes are a valid number, which is a new descriptor if the call succeeds.
    unsafe { option(socket, libc::SO_PEERPIDFD, -1).map(|pidfd| OwnedFd::from_raw_fd(pidfd)) }
}

pub fn has_ended(pidfd: &OwnedFd) -> bool {
    let watched = &mut [PollFd::new(pidfd, PollFlags::IN)];
    io::retry_on_intr(|| poll(watched, Some(&Timespec::default()))) == Ok(1)
}

/// # Safety
/// Any bytes are a valid `T`.
unsafe fn option<T>(socket: &OwnedFd, name: libc::c_int, mut value: T) -> io::Result<T> {
    let (place, mut len) = ((&raw mut value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes.
    match unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, place, &mut len) } {
        0 => Ok(value),
        _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}
