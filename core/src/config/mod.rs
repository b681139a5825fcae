//! The settings of an iface and of a worker.

mod fields;
mod number;
pub mod settings;
#[cfg(test)]
mod tests;
mod timers;
mod units;
mod validate;

pub use fields::{Config, WorkerConfig};
pub use timers::{AckTimeout, RnrTimer};
pub(crate) use validate::within;

flags! {
    /// The directions that `progress` serves.
    pub struct Progress: u8 {
        /// Completions, pending requests and failed endpoints.
        const SEND = 1 << 0;
        /// Messages and grants.
        const RECEIVE = 1 << 1;
    }
}

impl Config {
    /// Four endpoints and 1 KiB messages, sized for a microcontroller.
    pub const fn small() -> Self {
        Self {
            max_endpoints: 4,
            max_completions: 8,
            max_pending: 4,
            max_registrations: 4,
            max_kept: 1,
            segment_size: 1024,
            max_am_header: 48,
            tx_queue_len: 8,
            tx_cq_len: 16,
            tx_buffers: 4,
            rx_queue_len: 4,
            worker: WorkerConfig {
                memory_budget: 0,
                max_requests: 8,
                unexpected_messages: 4,
                unexpected_bytes: 512,
                protocol_tables: 2,
                ..WorkerConfig::new()
            },
            ..Self::new()
        }
    }
}

/// What a fence does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum FenceMode {
    /// Nothing.
    None,
    /// The next operation waits for earlier gets and atomics, and the next put is placed after
    /// earlier puts.
    Weak,
}

/// What a flush or a check sends when it needs an acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum FlushMode {
    /// An empty write, which needs nothing of the peer's program.
    #[doc(alias = "write0")]
    EmptyWrite,
    /// A flow-control grant, which takes one of the peer's receive buffers.
    #[doc(alias = "fc")]
    Grant,
    /// An empty write if the device can send one, and otherwise a grant.
    Auto,
}

/// The sizes for which a protocol is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Threshold {
    /// Wherever the cost model finds it cheapest.
    Auto,
    /// Only where no other protocol can serve.
    #[doc(alias = "inf")]
    Never,
    /// From this many bytes up, and below that only where no other can serve. Of two that are
    /// both due, rendezvous beats zero-copy, which beats copying.
    From(u64),
}

/// How a rendezvous moves its payload. Where that is not possible, it goes as active messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum RendezvousScheme {
    /// Whichever way the cost model finds cheapest.
    Auto,
    /// The receiver gets it.
    Get,
    /// The sender puts it.
    Put,
    /// The sender puts one half while the receiver gets the other.
    Split,
    /// The sender copies it into active messages.
    Messages,
}

/// The severity of a log line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum LogLevel {
    /// It is not logged.
    Off,
    /// An error.
    Error,
    /// A warning.
    Warn,
    /// Ordinary news.
    Info,
    /// Detail for debugging.
    Debug,
}

/// The largest payload of one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Mtu {
    /// 256 bytes.
    Bytes256 = 1,
    /// 512 bytes.
    Bytes512,
    /// 1,024 bytes, the most that fits an ordinary Ethernet frame.
    Bytes1024,
    /// 2,048 bytes.
    Bytes2048,
    /// 4,096 bytes.
    Bytes4096,
}

impl Mtu {
    /// The MTU with this InfiniBand code, 1 to 5.
    pub const fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            1 => Self::Bytes256,
            2 => Self::Bytes512,
            3 => Self::Bytes1024,
            4 => Self::Bytes2048,
            5 => Self::Bytes4096,
            _ => return None,
        })
    }

    /// The InfiniBand code, as in `ibv_mtu`.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The size in bytes.
    pub const fn bytes(self) -> usize {
        128 << self.code()
    }
}
