//! What has happened so far.

use core::fmt;
use core::ops::AddAssign;

use crate::features::HAS_STATS;

/// A running total, which takes no room and stays zero without the feature `stats`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count([u64; HAS_STATS as usize]);

impl AddAssign<u64> for Count {
    #[inline(always)]
    fn add_assign(&mut self, amount: u64) {
        if let Some(total) = self.0.first_mut() {
            *total = total.wrapping_add(amount);
        }
    }
}

/// Defines a public struct of counters. With `kept in`, it also defines the form that does the counting.
macro_rules! counters {
    ($(#[$doc:meta])* $name:ident kept in $kept:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        counters! { $(#[$doc])* $name { $($(#[$field_doc])* $field,)* } }

        #[derive(Debug, Default)]
        pub struct $kept {
            $(pub $field: Count,)*
        }

        impl $kept {
            pub fn read(&self) -> $name {
                $name { $($field: self.$field.0.iter().sum(),)* }
            }
        }
    };
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: u64,)*
        }

        impl $name {
            /// Each counter's name and value.
            pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($field), self.$field)),*].into_iter()
            }
        }

        /// The counters that are not zero.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut counted = self.iter().filter(|&(_, value)| value != 0);
                let Some((name, value)) = counted.next() else { return f.write_str("all zero") };
                write!(f, "{name}={value}")?;
                counted.try_for_each(|(name, value)| write!(f, " {name}={value}"))
            }
        }
    };
}

counters! {
    /// The counters of one endpoint. Without the feature `stats` they stay zero.
    EndpointCounters kept in EndpointCounts {
        /// Active messages sent.
        am,
        /// Puts.
        put,
        /// Gets.
        get,
        /// Atomic operations.
        atomic,
        /// Memory windows bound.
        bind,
        /// Bytes of short operations.
        bytes_short,
        /// Bytes of copied operations.
        bytes_bcopy,
        /// Bytes of zero-copy operations.
        bytes_zcopy,
        /// Operations told to try again.
        no_res,
        /// Flushes that found nothing to wait for.
        flush,
        /// Flushes that had to wait.
        flush_wait,
        /// Pending requests queued.
        pending,
        /// Fences.
        fence,
        /// Messages refused because the window was closed.
        fc_no_credit,
        /// Soft requests sent.
        fc_tx_soft_request,
        /// Hard requests sent.
        fc_tx_hard_request,
        /// Grants sent on a message.
        fc_tx_grant,
        /// Grants sent alone.
        fc_tx_pure_grant,
        /// Soft requests received.
        fc_rx_soft_request,
        /// Hard requests received.
        fc_rx_hard_request,
        /// Grants received on a message.
        fc_rx_grant,
        /// Grants received alone.
        fc_rx_pure_grant,
    }
}

counters! {
    /// The counters of an iface.
    IfaceCounters {
        /// Active messages received.
        rx_am,
        /// Those of them that had no handler.
        rx_unhandled,
        /// The bytes of them all.
        rx_am_bytes,
        /// Receive completions: messages, pure grants and failures.
        rx_completion,
        /// Send completions.
        tx_completion,
        /// Operations refused for lack of a send buffer.
        tx_no_desc,
        /// Operations refused for lack of CQ credits.
        no_cqe,
        /// Operations refused for lack of read credits.
        no_reads,
        /// Flushes of the whole iface that found nothing to wait for.
        flush,
        /// Those that had to wait.
        flush_wait,
        /// Fences of the whole iface.
        fence,
    }
}
