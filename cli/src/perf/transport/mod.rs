//! The tests of the transport layer, and the connected end on which they run.

pub mod am;
pub mod atomic;
pub mod get;
pub mod put;
mod source;

use anyhow::{Context as _, Result, bail};
use rclink::prelude::*;
use rclink::transport::{
    AmId, Completion, Context, Endpoint, Handler, Message, Outcome, RemoteKey,
};
use rclink::{Access, Error, Region};
use rclink_host::Iface;

use super::control::Card;
use super::link::{Joined, Link, Side};
use super::pattern::{self, Pattern};
use super::plan::{Layout, Plan, Test};
use super::roles::Peer;
use crate::wait::{Spin, accepted};

/// A measured message.
const DATA: AmId = AmId::of::<0>();
/// An empty message, by which one end tells the other how far it has come.
const NOTICE: AmId = AmId::of::<1>();

impl Link for End {
    fn open(joined: Joined, plan: &Plan, side: Side) -> Result<(Self, Card)> {
        let Joined::Transport(iface, endpoint) = joined else { bail!("the test needs an iface") };
        let mut iface = *iface;
        let access = match (plan.test, side) {
            (Test::PutLat, _) | (Test::PutBw, Side::Server) => Some(Access::WRITE),
            (Test::Get, Side::Server) => Some(Access::READ),
            (Test::Fadd | Test::Cswap, Side::Server) => Some(Access::ATOMIC),
            _ => None,
        };
        let (mut region, mut key) = (Region::new(Default::default()), None);
        if let Some(access) = access {
            let len = (Slots::of(plan).count as usize).saturating_mul(plan.size).max(1);
            region = Region::new(crate::settings::allocator().allocate_for(&mut iface, len)?);
            key = Some(iface.expose(&mut region, access)?.to_bytes().to_vec());
        }
        let pattern = plan.verify.then(|| Pattern::new(plan.seed, plan.size));
        let end = Self {
            layout: plan.fit(&iface.endpoint_capabilities(endpoint)?)?,
            key: None,
            inbox: Inbox { pattern, messages: 0, notices: 0, failure: None },
            notices_owed: 0,
            iface,
            endpoint,
            region,
            plan: *plan,
            pattern,
        };
        Ok((end, Card { key }))
    }

    fn settle(&mut self, peer: &Card) -> Result<String> {
        let key = peer.key.as_deref().map(RemoteKey::from_bytes).transpose();
        self.key = key.context("the peer's key")?;
        Ok(self.layout.to_string())
    }
}

/// One end of a connection, set up for a plan.
pub struct End {
    iface: Iface,
    endpoint: Endpoint,
    /// What the peer can reach here. It is empty if the test needs nothing.
    region: Region,
    key: Option<RemoteKey>,
    plan: Plan,
    layout: Layout,
    /// The data to send and to expect, if the run is verified.
    pattern: Option<Pattern>,
    inbox: Inbox,
    notices_owed: u64,
}

impl End {
    fn peer_key(&self) -> Result<RemoteKey> {
        self.key.context("the peer sent no key to its memory")
    }

    /// Sends a notice, behind all that has been sent, as soon as there is room.
    fn notify(&mut self) -> Result<()> {
        self.notices_owed += 1;
        self.catch_up()
    }

    /// Makes progress, and says whether there was any to make.
    #[inline]
    fn progress(&mut self) -> Result<bool> {
        let events = self.iface.progress(&mut self.inbox);
        if self.inbox.failure.is_some() || self.notices_owed > 0 {
            self.catch_up()?;
        }
        Ok(events > 0)
    }

    #[cold]
    fn catch_up(&mut self) -> Result<()> {
        self.inbox.failure.take().map_or(Ok(()), Err)?;
        while self.notices_owed > 0
            && accepted(self.iface.am_short_iov(self.endpoint, NOTICE, &[]))?.is_some()
        {
            self.notices_owed -= 1;
        }
        Ok(())
    }

    /// Makes progress until `poll` gives something.
    #[inline]
    fn wait_for<T>(
        &mut self,
        peer: &mut impl Peer,
        mut poll: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut spin = Spin::default();
        loop {
            if let Some(value) = poll(self)? {
                return Ok(value);
            }
            peer.turn()?;
            self.progress()?;
            if spin.is_tired() {
                peer.attend()?;
                spin.rest()?;
            }
        }
    }

    /// Makes progress until `done` is true.
    #[inline]
    fn wait_until(
        &mut self,
        peer: &mut impl Peer,
        mut done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        self.wait_for(peer, |end| Ok(done(end)?.then_some(())))
    }

    #[inline]
    fn outcome(&mut self, completion: Completion, peer: &mut impl Peer) -> Result<Outcome<'_>> {
        self.wait_until(peer, |end| Ok(end.iface.is_finished(completion)?))?;
        self.iface.take(completion)?.context("the operation has no outcome")
    }
}

/// Counts what arrives.
struct Inbox {
    pattern: Option<Pattern>,
    messages: u64,
    notices: u64,
    failure: Option<anyhow::Error>,
}

impl Inbox {
    #[cold]
    fn fail(&mut self, error: anyhow::Error) {
        self.failure.get_or_insert(error);
    }
}

impl Handler<Iface> for Inbox {
    #[inline]
    fn on_message(&mut self, _: &mut Context<'_, Iface>, message: Message<'_>) {
        if message.id == NOTICE {
            self.notices += 1;
            return;
        }
        if let Err(error) = pattern::read(self.pattern.as_ref(), self.messages, message.payload) {
            self.fail(error);
        }
        self.messages += 1;
    }

    fn on_error(&mut self, _: &mut Context<'_, Iface>, _: Endpoint, error: Error) {
        self.fail(error.into());
    }
}

/// The places in a region that the iterations use in turn. A plain run has one. A verified run
/// has several, so that puts can be in flight while others are checked, and each get differs from
/// the last.
#[derive(Clone, Copy)]
struct Slots {
    count: u64,
    size: u64,
}

impl Slots {
    fn of(plan: &Plan) -> Self {
        let size = plan.size as u64;
        let count = if plan.verify { ((1 << 20) / size.max(1)).clamp(2, 31) } else { 1 };
        Self { count, size }
    }

    #[inline]
    fn index(self, number: u64) -> u64 {
        if self.count == 1 { 0 } else { number % self.count }
    }

    #[inline]
    fn offset(self, number: u64) -> u64 {
        self.index(number) * self.size
    }
}
