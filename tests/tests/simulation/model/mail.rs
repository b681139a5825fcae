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

#[derive(Debug)]
pub struct Message {
    pub class: Class,
    pub tag: Tag,
    pub bytes: &'static [u8],
    /// The writes that a fence has put before it.
    pub follows: super::memory::Version,
    /// It was cancelled, or given a deadline.
    pub is_interrupted: bool,
    /// How its send ended, if the program saw that.
    pub sent: Option<(Moment, Result<(), Error>)>,
    /// When the receive that matched it was started, and for what.
    pub matched: Option<(Moment, Pattern)>,
    /// How that receive ended. Truncating and discarding are successes.
    pub received: Option<Result<(), Error>>,
}

impl Message {
    /// Whether its sender has no reason to think that it was stopped.
    pub fn is_promised(&self) -> bool {
        self.sent.map_or(!self.is_interrupted, |(_, status)| status.is_ok())
    }
}

/// The messages of one sender, in order. No two have the same tag and length, so an envelope
/// says which one it is.
#[derive(Debug, Default)]
pub struct Mail(pub Vec<Message>);

impl Mail {
    pub fn find(&self, tag: Tag, len: usize) -> Option<usize> {
        self.0.iter().position(|message| (message.tag, message.bytes.len()) == (tag, len))
    }

    /// Checks that no message was passed over by a receive that accepted it.
    pub fn check_order(&self) {
        for (index, message) in self.0.iter().enumerate() {
            let Some((moment, pattern)) = message.matched else { continue };
            for earlier in self.0[..index].iter().filter(|earlier| pattern.accepts(earlier)) {
                let was_out_of_the_way = match earlier.matched {
                    Some((taken, _)) => taken < moment,
                    None => earlier.is_interrupted && !earlier.is_promised(),
                };
                assert!(was_out_of_the_way, "{} overtook {}", name(message), name(earlier));
            }
            if let (Class::Synchronous, Some((ended, Ok(())))) = (message.class, message.sent) {
                assert!(moment < ended, "{} ended before its receive began", name(message));
            }
        }
    }

    /// Checks that both sides agree, on a connection that lasted as long as the receiver listened.
    pub fn check_delivery(&self) {
        for message in &self.0 {
            if message.is_promised() {
                assert_eq!(message.received, Some(Ok(())), "{} was lost", name(message));
            } else if message.sent.is_some() {
                assert!(message.matched.is_none(), "{} was stopped, yet came", name(message));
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
