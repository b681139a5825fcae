//! Keeping the sockets from forked children.
//!
//! The kernel ends a killed process's connection only once every copy of the socket is closed, and
//! answers for it until then. So a child's copy would hide its parent's death from the peer. Linux has
//! no close-on-fork flag, so a fork handler takes the copies away.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// A bit for each descriptor up to Linux's usual `fs.nr_open`. A fork handler can take no lock.
static MARKED: [AtomicU64; (1 << 20) / 64] = [const { AtomicU64::new(0) }; _];
/// The words of that which have ever had a bit.
static WORDS_USED: AtomicUsize = AtomicUsize::new(0);

/// A descriptor that a forked child does not get.
#[derive(Debug)]
pub struct Uninherited(pub OwnedFd);

impl Uninherited {
    pub fn new(descriptor: OwnedFd) -> Self {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler makes only calls that are async-signal-safe.
        HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(replace_marked)) });
        let marked = Self(descriptor);
        let (word, bit) = marked.place();
        if let Some(bits) = MARKED.get(word) {
            WORDS_USED.fetch_max(word + 1, SeqCst);
            bits.fetch_or(bit, SeqCst);
        }
        marked
    }

    fn place(&self) -> (usize, u64) {
        let number = self.0.as_raw_fd().unsigned_abs() as usize;
        (number / 64, 1 << (number % 64))
    }
}

/// It is unmarked before it is closed, so the handler never meets a number that has been reused.
impl Drop for Uninherited {
    fn drop(&mut self) {
        let (word, bit) = self.place();
        if let Some(bits) = MARKED.get(word) {
            bits.fetch_and(!bit, SeqCst);
        }
    }
}

/// Runs in the child. Each number stays open, on an eventfd, since the child's copy of the device may
/// yet close it.
extern "C" fn replace_marked() {
    let Ok(stand_in) = rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC) else {
        return;
    };
    for (word, bits) in MARKED.iter().enumerate().take(WORDS_USED.load(SeqCst)) {
        let bits = bits.swap(0, SeqCst);
        for bit in (0..64).filter(|bit| bits & 1 << bit != 0) {
            // SAFETY: an `Uninherited` owns the number, and in a child it is only ever closed.
            unsafe { libc::dup3(stand_in.as_raw_fd(), (word * 64 + bit) as _, libc::O_CLOEXEC) };
        }
    }
}
