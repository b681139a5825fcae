//! Sleeping until a descriptor is readable or a deadline comes.

use std::io;
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rclink::Instant;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::unix::AsyncFd;
use tokio::time::{Sleep, sleep};

use crate::descriptor::{Watched, watch};

/// A later deadline is approached in steps, so that adding it to the time cannot overflow.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

/// What of a descriptor ends a sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trigger {
    /// Being readable.
    Level,
    /// Each new event. Its owner may leave it readable, which saves system calls on both sides.
    Edge,
}

#[derive(Debug)]
pub struct Alarm {
    /// Copies, so that the owners can close theirs at any time.
    descriptors: Vec<Option<(AsyncFd<Watched>, Trigger)>>,
    timer: Pin<Box<Sleep>>,
    /// The deadline that the timer is set for, until it goes off.
    set_for: Option<Instant>,
}

impl Alarm {
    pub fn new<'a>(descriptors: impl IntoIterator<Item = BorrowedFd<'a>>) -> io::Result<Self> {
        tokio::runtime::Handle::try_current().map_err(io::Error::other)?;
        let descriptors = descriptors
            .into_iter()
            .map(|one| Ok(Some((watch(one)?, Trigger::Level))))
            .collect::<io::Result<_>>()?;
        Ok(Self { descriptors, timer: Box::pin(sleep(LONGEST_SLEEP)), set_for: None })
    }

    /// Watches one more descriptor.
    pub fn add(&mut self, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        self.descriptors.push(Some((watch(descriptor)?, Trigger::Level)));
        Ok(())
    }

    /// Stops watching the descriptor that was given at `index`.
    pub fn forget(&mut self, index: usize) {
        self.descriptors[index] = None;
    }

    /// Has only the edges of the descriptor that was given at `index` end a sleep.
    pub fn use_edges(&mut self, index: usize) {
        if let Some((_, trigger)) = &mut self.descriptors[index] {
            *trigger = Trigger::Edge;
        }
    }

    /// Forgets the edges that have come, because the caller is about to look for their work.
    pub fn take_edges(&mut self, context: &mut Context<'_>) {
        for (descriptor, trigger) in self.descriptors.iter().flatten() {
            if *trigger == Trigger::Edge
                && let Poll::Ready(Ok(mut edge)) = descriptor.poll_read_ready(context)
            {
                edge.clear_ready();
            }
        }
    }

    /// Ready while a descriptor is readable, or once `deadline` has come by the clock `now`. It may
    /// be early. It fails only when the runtime is shutting down.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        deadline: Option<Instant>,
        now: impl FnOnce() -> Instant,
    ) -> Poll<io::Result<()>> {
        for (descriptor, trigger) in self.descriptors.iter().flatten() {
            let rung = match trigger {
                Trigger::Level => poll_readable(descriptor, context),
                Trigger::Edge => descriptor.poll_read_ready(context).map_ok(drop),
            };
            if rung.is_ready() {
                return rung;
            }
        }
        let Some(deadline) = deadline else { return Poll::Pending };
        if self.set_for != Some(deadline) {
            let left = deadline.since(now());
            if left.is_zero() {
                return Poll::Ready(Ok(()));
            }
            self.timer.as_mut().reset(tokio::time::Instant::now() + left.min(LONGEST_SLEEP));
            self.set_for = Some(deadline);
        }
        ready!(self.timer.as_mut().poll(context));
        self.set_for = None;
        Poll::Ready(Ok(()))
    }
}

/// Tokio tells only of edges, and none comes for what the descriptor's owner has left unread. So an
/// edge stands until the descriptor is seen not to be readable.
fn poll_readable(descriptor: &AsyncFd<Watched>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
    loop {
        let mut edge = ready!(descriptor.poll_read_ready(context))?;
        let mut watched = [PollFd::new(descriptor.get_ref(), PollFlags::IN)];
        if poll(&mut watched, Some(&Timespec::default())) != Ok(0) {
            return Poll::Ready(Ok(()));
        }
        edge.clear_ready();
    }
}
