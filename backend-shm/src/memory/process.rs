//! The kernel's copies from and to another process.

use std::ptr::without_provenance_mut;
use std::time::{Duration, Instant};

use libc::iovec;
use rclink::device::Sge;

use super::sges;

/// How long reads go by an earlier check of the mark, which costs as much as a small read. The
/// kernel takes far longer than this to hand out a number again.
const RECENT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Some of the pages are of a kind that the kernel will not copy.
    ThisRange,
    Lasting,
}

/// A peer's process. Its number may pass to another once it ends, so copies first look for a mark
/// in its memory.
#[derive(Debug)]
pub struct Process {
    id: libc::pid_t,
    mark: [u8; 16],
    mark_address: u64,
    recognised: Option<Instant>,
}

impl Process {
    pub const fn new(id: libc::pid_t, mark: [u8; 16], mark_address: u64) -> Self {
        Self { id, mark, mark_address, recognised: None }
    }

    /// The process, if the system lets this one copy from it.
    pub fn if_readable(mut self) -> Option<Self> {
        self.recognise().ok().map(|()| self)
    }

    /// # Safety
    /// The SGEs can be written.
    pub unsafe fn read(&mut self, address: u64, sges: &[Sge], len: usize) -> Result<(), Failure> {
        if self.recognised.is_none_or(|at| at.elapsed() > RECENT) {
            self.recognise()?;
        }
        let (local, count) = describe(sges);
        // SAFETY: the kernel writes only the SGEs.
        let copied = unsafe {
            libc::process_vm_readv(self.id, local.as_ptr(), count, &far(address, len), 1, 0)
        };
        outcome(copied, len)
    }

    /// # Safety
    /// The peer, which may be this process, has granted the range.
    pub unsafe fn write(&mut self, address: u64, sges: &[Sge], len: usize) -> Result<(), Failure> {
        self.recognise()?;
        let (local, count) = describe(sges);
        let parts = ending_in_order(address, len);
        let (remote, remote_count) = (parts.as_ptr(), parts.len() as libc::c_ulong);
        // SAFETY: the kernel only reads here, and the rest is the caller's promise.
        let copied = unsafe {
            libc::process_vm_writev(self.id, local.as_ptr(), count, remote, remote_count, 0)
        };
        outcome(copied, len)
    }

    fn recognise(&mut self) -> Result<(), Failure> {
        self.recognised = Some(Instant::now());
        let mut mark = [0_u8; 16];
        let local = iovec { iov_base: mark.as_mut_ptr().cast(), iov_len: mark.len() };
        let remote = far(self.mark_address, mark.len());
        // SAFETY: the kernel writes only `mark`.
        unsafe { libc::process_vm_readv(self.id, &local, 1, &remote, 1, 0) };
        (mark == self.mark).then_some(()).ok_or(Failure::Lasting)
    }
}

fn outcome(copied: isize, len: usize) -> Result<(), Failure> {
    match usize::try_from(copied) {
        Ok(copied) if copied == len => Ok(()),
        Err(_) if std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT) => {
            Err(Failure::Lasting)
        }
        _ => Err(Failure::ThisRange),
    }
}

fn far(address: u64, len: usize) -> iovec {
    iovec { iov_base: without_provenance_mut(address as usize), iov_len: len }
}

/// The kernel copies one vector after another, but the bytes of each in any order. So the last
/// whole word has a vector of its own, and so has whatever follows it.
fn ending_in_order(address: u64, len: usize) -> heapless::Vec<iovec, 3> {
    let ragged = len.min((address.wrapping_add(len as u64) % 8) as usize);
    let word = (len - ragged).min(8);
    let body = len - ragged - word;
    let parts = [(0, body), (body, word), (body + word, ragged)].into_iter();
    let parts = parts.filter(|&(_, len)| len > 0);
    parts.map(|(offset, len)| far(address.wrapping_add(offset as u64), len)).collect()
}

fn describe(sges: &[Sge]) -> ([iovec; sges::MAX], libc::c_ulong) {
    let mut vectors = [far(0, 0); sges::MAX];
    for (sge, vector) in sges.iter().zip(&mut vectors) {
        *vector = iovec { iov_base: sge.start.as_ptr().cast(), iov_len: sge.len as usize };
    }
    (vectors, sges.len().min(sges::MAX) as libc::c_ulong)
}
