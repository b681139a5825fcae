//! Pairing the messages in the store with the futures that wait for one.

use core::task::Waker;

use super::errand::{Errand, Step};
use super::hub::Hub;
use super::line::Line;
use crate::ops::IfaceOps;
use crate::{Claimed, Error, Filter, Peer, Tag, Wanted};

/// The peer and the tag that a receive names, so that a message has only four queues to look in.
pub type Interest = (Option<Peer>, Option<Tag>);

pub struct Receiver {
    pub filter: Filter,
    /// What the hub has reserved for it.
    pub message: Option<Claimed>,
}

impl<I: IfaceOps> Hub<I> {
    /// Reserves a message for the earliest future that waits for it.
    pub fn offer(&mut self, message: Claimed) {
        if self.receivers.is_empty() {
            return;
        }
        let (source, tag) = (message.envelope.source, message.envelope.tag);
        let interests = [None, Some(source)].map(|source| [(source, None), (source, Some(tag))]);
        let candidates = interests.into_iter().flatten().filter_map(|interest| {
            let accepts = |receiver: &Receiver| receiver.filter.accepts(tag, source);
            Some((self.receivers.find(interest, accepts)?, interest))
        });
        if let Some((ticket, interest)) = candidates.min()
            && let Some(mut waiter) = self.receivers.first_of(interest, ticket)
            && self.worker.reserve_offered(message)
        {
            waiter.note().message = Some(message);
            waiter.wake();
        }
    }

    /// Gives up a reservation.
    pub fn put_back(&mut self, message: Claimed) {
        self.worker.unreserve(message);
        self.offer(message);
    }

    /// Wakes the futures that wait for a peer that has ended.
    pub fn wake_bereft(&mut self) {
        let mut passed = None;
        while let Some(waiter) = self.receivers.seek(|((source, _), _)| source > passed) {
            let ((source, _), _) = waiter.position();
            match source.map(|source| self.worker.may_hear_from(source)) {
                Some(Err(_)) => waiter.wake(),
                _ => passed = source,
            }
        }
    }
}

/// Waits for a message, and reserves it.
pub struct Match(pub Wanted);

impl<I: IfaceOps> Errand<I> for Match {
    type Key = Interest;
    type Note = Receiver;
    type Output = Result<Claimed, Error>;

    fn line(hub: &mut Hub<I>) -> &mut Line<Interest, Receiver> {
        &mut hub.receivers
    }

    fn step(&mut self, note: &mut Receiver, hub: &mut Hub<I>, _: &Waker) -> Step<Self::Output> {
        // It chooses afresh, because an earlier message may have been put back since.
        let offered = note.message.take().inspect(|&message| hub.worker.unreserve(message));
        let found = hub.worker.reserve(&self.0);
        if let Some(message) = offered.filter(|&message| found != Ok(Some(message))) {
            hub.offer(message);
        }
        match (found.transpose(), hub.status) {
            (Some(found), _) => Step::Done(found),
            (None, Err(error)) => Step::Done(Err(error)),
            (None, Ok(())) => Step::Queue,
        }
    }

    fn quit(&mut self, note: &mut Receiver, hub: &mut Hub<I>) {
        if let Some(message) = note.message {
            hub.put_back(message);
        }
    }
}
