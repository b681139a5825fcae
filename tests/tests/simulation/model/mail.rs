//! Messages: each is received at most once, and by MPI's rules of order.

use rclink::{Error, Tag};

/// The tags that a receive, a claim or an event accepts.
#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    Masked { tag: Tag, mask: u64 },
    Active,
}

impl Pattern {
    pub const ANY: Self = Self::Masked { tag: Tag(0), mask: 0 };

    pub fn accepts(self, message: &Message) -> bool {
        match self {
            Self::Masked { tag, mask } => {
                message.class != Class::Active && (tag.0 ^ message.tag.0) & mask == 0
            }
            Self::Active => message.class == Class::Active,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Tagged,
    Synchronous,
    Active,
}

/// A place in the order of all that the programs of a run do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(pub u32);

/// What a receive accepts, and the first and the last moment that concern it.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub pattern: Pattern,
    pub from: Moment,
    pub to: Moment,
}

impl Wait {
    fn could_hold(&self, message: &Message, moment: Moment) -> bool {
        self.pattern.accepts(message) && self.from < moment && message.started < self.to
    }
}

#[derive(Debug)]
pub struct Message {
    pub class: Class,
    pub tag: Tag,
    pub data: Option<u32>,
    pub bytes: &'static [u8],
    /// When its send was started.
    pub started: Moment,
    /// The writes that a fence has put before it.
    pub follows: super::memory::Version,
    /// It was cancelled, or given a deadline.
    pub is_interrupted: bool,
    /// How its send ended, if the program saw that.
    pub sent: Option<(Moment, Result<(), Error>)>,
    /// The receive that matched it in the end, with the span in which that took its place in the
    /// order of matching. For most, that is the moment at which they were started.
    pub matched: Option<Wait>,
    /// How that receive ended. Truncating and discarding are successes.
    pub received: Option<Result<(), Error>>,
    pub is_discarded: bool,
}

impl Message {
    /// Whether its send may have ended well at a timeout, without an ATS.
    pub fn may_be_given_up(&self) -> bool {
        self.is_interrupted && matches!(self.sent, Some((_, Ok(()))))
    }

    /// Whether its sender has no reason to think that it was stopped.
    pub fn is_promised(&self) -> bool {
        self.sent.map_or(!self.is_interrupted, |(_, status)| status.is_ok())
    }
}

/// The messages of one sender, in order. No two have the same tag and length, so an envelope
/// says which one it is.
#[derive(Debug, Default)]
pub struct Mail {
    pub messages: Vec<Message>,
    /// The receives that may have matched one of them, and then put it back.
    pub put_backs: Vec<Wait>,
    /// The plain receives that may have done so by yielding, which upsets no order.
    pub yields: Vec<Wait>,
}

impl Mail {
    pub fn find(&self, tag: Tag, len: usize) -> Option<usize> {
        self.messages.iter().position(|message| (message.tag, message.bytes.len()) == (tag, len))
    }

    /// Whether a receive from before `moment` may have had `message` for a while.
    pub fn may_have_been_held(&self, message: &Message, moment: Moment) -> bool {
        self.put_backs.iter().any(|receive| receive.could_hold(message, moment))
    }

    /// Checks that no message was passed over by a receive that accepted it. `may_be_gone` says
    /// which of those that were never matched may have been refused or dropped.
    pub fn check_order(&self, may_be_gone: impl Fn(&Message) -> bool) {
        for (index, message) in self.messages.iter().enumerate() {
            let Some(receive) = message.matched else { continue };
            for earlier in self.messages[..index].iter().filter(|m| receive.pattern.accepts(m)) {
                let was_out_of_the_way = match earlier.matched {
                    Some(taker) => taker.from < receive.to,
                    None => !earlier.is_promised() || may_be_gone(earlier),
                };
                assert!(
                    was_out_of_the_way || self.may_have_been_held(earlier, receive.to),
                    "{} overtook {}",
                    name(message),
                    name(earlier)
                );
            }
            if let (Class::Synchronous, Some((ended, Ok(())))) = (message.class, message.sent) {
                let was_matched = receive.from < ended
                    || self.may_have_been_held(message, ended)
                    || self.yields.iter().any(|receive| receive.could_hold(message, ended));
                assert!(was_matched, "{} ended before its receive began", name(message));
            }
        }
    }

    /// Checks that both sides agree, on a connection that lasted as long as the receiver listened.
    pub fn check_delivery(&self) {
        for message in &self.messages {
            if message.is_promised() {
                assert_eq!(message.received, Some(Ok(())), "{} was lost", name(message));
            } else if message.sent.is_some() {
                let has_come = message.received == Some(Ok(())) && !message.is_discarded;
                assert!(!has_come, "{} was stopped, yet came", name(message));
            }
        }
    }
}

fn name(message: &Message) -> String {
    format!(
        "the {:?} message of {} bytes with {:?}",
        message.class,
        message.bytes.len(),
        message.tag
    )
}
