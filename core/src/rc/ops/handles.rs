//! The names that an iface gives out. A handle that has ended, or that came from another iface,
//! is refused with [`Invalid::StaleHandle`](crate::Invalid::StaleHandle).

use crate::collections::Token;

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name(pub(crate) Token);
    };
}

handle! {
    /// One end of a connection.
    #[doc(alias = "uct_ep_h")]
    Endpoint
}
handle! {
    /// An operation that ends later. [`take`](super::EndpointOps::take) its outcome, or
    /// [`abandon`](super::EndpointOps::abandon) it: until then it holds one of `max_completions`.
    #[doc(alias = "uct_completion_t")]
    #[must_use = "take its outcome or abandon it, or it holds one of max_completions for ever"]
    Completion
}
handle! {
    /// A request in an endpoint's pending queue.
    #[doc(alias = "uct_pending_req_t")]
    Pending
}
handle! {
    /// A received message that was kept past its handler.
    #[must_use = "release it, or it holds one of max_kept for ever"]
    Kept
}

impl Endpoint {
    /// A number below `max_endpoints` that no other live endpoint of the iface has, by which a
    /// program can index its own table.
    #[inline]
    pub const fn index(self) -> usize {
        self.0.slot().index()
    }
}

/// Which of the 32 kinds of active message a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct AmId(u8);

impl AmId {
    /// The number of ids.
    pub const COUNT: usize = 32;

    /// The id `ID`. From 32 up it does not compile.
    ///
    /// ```compile_fail,E0080
    /// const TOO_HIGH: rclink::transport::AmId = rclink::transport::AmId::of::<32>();
    /// ```
    pub const fn of<const ID: u8>() -> Self {
        const { Self::new(ID).expect("active message ids are below 32") }
    }

    /// The id, if it is below 32.
    pub const fn new(id: u8) -> Option<Self> {
        if (id as usize) < Self::COUNT { Some(Self(id)) } else { None }
    }

    /// The id in the low five bits of `bits`.
    pub(crate) const fn from_low_bits(bits: u8) -> Self {
        Self(bits % Self::COUNT as u8)
    }

    /// The id as a number.
    pub const fn get(self) -> u8 {
        self.0
    }
}
