//! Descriptors that are set aside for hellos that have not come yet.
//!
//! A hello is read in a poll, which has nobody to tell that the process has run out. So its
//! descriptors are taken when the peer is called, which can fail in plain words.

use std::os::fd::OwnedFd;

use rustix::io;

/// What a link keeps of a hello: the shared file.
const KEPT: usize = 1;
/// The table of keys, which is closed once it is mapped, and the socket of a call that crossed ours.
const PASSING: usize = 2;

#[derive(Debug, Default)]
pub struct Spares(Vec<OwnedFd>);

impl Spares {
    /// Holds just enough copies of `model` for this many hellos.
    pub fn stock(&mut self, model: &OwnedFd, hellos: usize) -> io::Result<()> {
        let wanted = if hellos == 0 { 0 } else { hellos * KEPT + PASSING };
        self.0.truncate(wanted);
        while self.0.len() < wanted {
            self.0.push(io::fcntl_dupfd_cloexec(model, 0)?);
        }
        Ok(())
    }

    /// Runs `open`, and makes room for it for as long as it lacks descriptors.
    pub fn spend_on<T>(&mut self, mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match open() {
                Err(io::Errno::MFILE) if self.0.pop().is_some() => {}
                opened => return opened,
            }
        }
    }
}
