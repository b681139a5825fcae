//! What the futures of [`task`](crate::task) need of requests and peers.

use core::task::{Poll, Waker};

use crate::ops::IfaceOps;
use crate::worker::request::Phase;
use crate::worker::{Peer, Request, Worker};
use crate::{Buffer, Error};

impl<I: IfaceOps> Worker<I> {
    /// Takes a request that has ended, and gives its old value. Its buffer goes to `home`.
    pub(crate) fn poll_erased(
        &mut self,
        request: Request<()>,
        home: &mut Buffer,
        waker: &Waker,
    ) -> Poll<Result<u64, Error>> {
        match self.take_erased(request, home) {
            Some(result) => Poll::Ready(result),
            None => self.set_waker(request, waker).map(|()| Poll::Pending)?,
        }
    }

    /// Gives up a request. If it has ended, its buffer goes to `home`.
    pub(crate) fn abandon_erased(&mut self, request: Request<()>, home: &mut Buffer) {
        if self.take_erased(request, home).is_none() && self.is_finished(request).is_ok() {
            self.state.abandon(request.0.slot());
        }
    }

    fn take_erased(
        &mut self,
        request: Request<()>,
        home: &mut Buffer,
    ) -> Option<Result<u64, Error>> {
        self.state.tasks.release_if(request.0, |task| {
            let Phase::Done(status) = task.phase else { return None };
            if let Some(buffer) = task.data.pop_one_of(1) {
                *home = buffer;
            }
            Some(status.map(|()| task.data.word))
        })
    }

    pub(crate) fn free_requests(&self) -> usize {
        self.state.tasks.available()
    }

    pub(crate) fn running_requests(&self, peer: Peer) -> u16 {
        self.state.peer(peer).map_or(0, |peer| peer.tasks)
    }

    /// Whether the peer has as many requests running as it may.
    pub(crate) fn has_whole_share(&self, peer: Peer) -> bool {
        self.state.is_whole_share(self.running_requests(peer))
    }

    /// Whether a peer has ended since the last call.
    pub(crate) fn take_lost_peer(&mut self) -> bool {
        core::mem::take(&mut self.state.has_lost_peer)
    }

    /// Whether [`next_event`](Self::next_event) has something to give.
    pub(crate) fn has_event(&self) -> bool {
        self.state.store.next_unannounced().is_some() || !self.state.ended.is_empty()
    }

    /// Wakes every request's task, whether or not the request has ended.
    pub(crate) fn wake_all(&mut self) {
        let tasks = &mut self.state.tasks;
        tasks.slots().filter_map(|slot| tasks[slot].waker.take()).for_each(Waker::wake);
    }
}
