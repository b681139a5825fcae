//! The settings of an iface.

mod timers;
mod validate;
mod worker;

use core::time::Duration;

pub use timers::{AckTimeout, RnrTimer};
pub(crate) use validate::within;
pub use worker::{RendezvousScheme, Threshold, WorkerConfig};

flags! {
    /// The directions that `progress` serves.
    pub struct Progress: u8 {
        /// Completions, pending requests and failed endpoints.
        const SEND = 1 << 0;
        /// Messages and grants.
        const RECEIVE = 1 << 1;
    }
}

/// The settings of a [`Worker`](crate::Worker), its [ifaces](crate::rc::RcIface) and their devices.
///
/// Start from [`Config::new`] or [`Config::small`], and assign fields. Opening checks them all,
/// and refuses what the device cannot apply. `None` means automatic unless a field says otherwise.
///
/// ```
/// const CONFIG: rclink::Config = {
///     let mut config = rclink::Config::small();
///     config.max_endpoints = 2;
///     config
/// };
/// assert!(CONFIG.validate().is_ok());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Config {
    /// The most endpoints at once, and so the most peers of a worker.
    #[doc(alias = "MAX_NUM_EPS")]
    pub max_endpoints: u16,
    /// The most completions, running or unclaimed. Each buffer of a gather list takes one.
    pub max_completions: u16,
    /// The most pending requests, beyond the one that each endpoint can always queue.
    pub max_pending: u16,
    /// The most registered buffers and exposed regions.
    pub max_registrations: u16,
    /// The most received messages kept past their handler.
    pub max_kept: u16,
    /// Bytes in a send or receive buffer, including the one-byte header of an active message.
    #[doc(alias = "SEG_SIZE")]
    pub segment_size: u32,
    /// Bytes for the header of a zero-copy active message, including that same byte.
    #[doc(alias = "MAX_AM_HDR")]
    pub max_am_header: u16,
    /// The directions that `progress` serves at first. No receive buffer is posted until
    /// [`Progress::RECEIVE`] is enabled.
    pub progress: Progress,

    /// Operations in flight on one endpoint.
    #[doc(alias = "TX_MAX_WR")]
    pub tx_queue_len: u16,
    /// Operations in flight on all endpoints together.
    pub tx_cq_len: u32,
    /// Send buffers, shared by all endpoints.
    pub tx_buffers: u16,
    /// The longest run of operations that ask the device for no completion. At most a quarter of
    /// `tx_queue_len` is used.
    pub tx_cq_moderation: u16,
    /// Send completions handled by one `progress`.
    pub tx_max_poll: u16,
    /// Look for send completions in every `progress`, even one that found messages.
    pub tx_poll_always: bool,
    /// The inline bytes to ask a NIC for. What it grants becomes the limit of short operations.
    pub tx_min_inline: u16,
    /// The gather entries to ask a NIC for. What it grants limits gather lists.
    pub tx_min_sge: u8,
    /// Bytes of gets in flight, past which an endpoint that has any waits, whatever its operation.
    /// So each endpoint can exceed it by one get. `None` is no limit.
    #[doc(alias = "TX_NUM_GET_BYTES")]
    pub tx_get_bytes: Option<u64>,
    /// The longest zero-copy get. The device's own limit applies if it is lower.
    pub max_get_zcopy: Option<u32>,
    /// Gets and atomics that the device keeps on the wire for one endpoint.
    pub max_rd_atomic: Option<u8>,
    /// Bytes of a reply that a NIC may place in the completion itself. Needs mlx5's DEVX.
    pub tx_inline_resp: Option<u16>,

    /// Posted receive buffers, shared by all endpoints.
    pub rx_queue_len: u16,
    /// Messages handled by one `progress`.
    pub rx_max_poll: u16,
    /// Receive buffers posted at a time. At most a quarter of `rx_queue_len` is used.
    pub rx_max_batch: u16,
    /// Bytes of a message that a NIC may place in the completion itself. Needs mlx5's DEVX.
    pub rx_inline: Option<u16>,

    /// Limit unanswered active messages to a window. A peer's requests are answered either way.
    pub fc_enable: bool,
    /// Active messages in a window. At most `rx_queue_len` is used.
    #[doc(alias = "FC_WND_SIZE")]
    pub fc_window: u16,
    /// The percentage of the window left when the peer is asked to add a grant to its next message.
    #[doc(alias = "FC_SOFT_THRESH")]
    pub fc_soft_percent: u8,
    /// The percentage of the window left when the peer is asked for a grant at once.
    #[doc(alias = "FC_HARD_THRESH")]
    pub fc_hard_percent: u8,

    /// What a fence does.
    #[doc(alias = "FENCE")]
    pub fence_mode: FenceMode,
    /// What a flush or a check sends when it needs an acknowledgement.
    pub flush_mode: FlushMode,
    /// Let the device reorder writes into exposed regions, except the first after a fence.
    #[doc(alias = "PCI_RELAXED_ORDERING")]
    pub relaxed_ordering: bool,

    /// How long the device waits for an acknowledgement. `None` is for ever.
    pub timeout: Option<Duration>,
    /// Retransmissions before the peer counts as dead, up to 7. Soft-RoCE takes 7 as no limit.
    pub retry_count: u8,
    /// How long a peer waits to retry when no receive buffer is posted here.
    pub rnr_timeout: Duration,
    /// Retries when the peer has no receive buffer posted, up to 7, which is no limit.
    pub rnr_retry_count: u8,
    /// The longest time between an endpoint's checks that its peer is there. `None` is never.
    pub keepalive: Option<Duration>,
    /// Fail an endpoint whose peer is alive but takes nothing for this long. `None` is never.
    pub stall_timeout: Option<Duration>,
    /// The level at which a failed endpoint is logged.
    #[doc(alias = "FAILURE")]
    pub failure_log_level: LogLevel,

    /// The largest packet payload. Peers settle on the smaller of theirs.
    pub path_mtu: Option<Mtu>,
    /// The entry of the port's GID table to use.
    pub gid_index: Option<u8>,
    /// The InfiniBand partition key.
    pub pkey: Option<u16>,
    /// The InfiniBand service level, up to 15.
    #[doc(alias = "SL")]
    pub service_level: Option<u8>,
    /// The traffic class: on RoCE v2, the IP header's DSCP and ECN bits.
    pub traffic_class: Option<u8>,
    /// The hop limit of routed packets.
    pub hop_limit: u8,
    /// Let a NIC place reads and writes out of order. Needs mlx5's DEVX.
    pub ooo_rw: bool,
    /// Ask for an acknowledgement every 2 to this power packets. Needs mlx5's DEVX.
    pub log_ack_req_freq: Option<u8>,
    /// The exponent by which `timeout` grows on each retry, or 0. Needs mlx5's DEVX.
    pub exp_backoff: u8,

    /// The settings of a [`Worker`](crate::Worker) on this iface.
    pub worker: WorkerConfig,
}

impl Config {
    /// The defaults, sized for a server.
    pub const fn new() -> Self {
        Self {
            max_endpoints: 256,
            max_completions: 1024,
            max_pending: 4096,
            max_registrations: 1024,
            max_kept: 64,
            segment_size: 8256,
            max_am_header: 128,
            progress: Progress::all(),
            tx_queue_len: 256,
            tx_cq_len: 4096,
            tx_buffers: 256,
            tx_cq_moderation: 64,
            tx_max_poll: 16,
            tx_poll_always: false,
            tx_min_inline: 64,
            tx_min_sge: 5,
            tx_get_bytes: None,
            max_get_zcopy: None,
            max_rd_atomic: None,
            tx_inline_resp: None,
            rx_queue_len: 1024,
            rx_max_poll: 16,
            rx_max_batch: 16,
            rx_inline: None,
            fc_enable: true,
            fc_window: 512,
            fc_soft_percent: 50,
            fc_hard_percent: 25,
            fence_mode: FenceMode::Weak,
            flush_mode: FlushMode::Auto,
            relaxed_ordering: false,
            timeout: Some(Duration::from_secs(1)),
            retry_count: 6,
            rnr_timeout: Duration::from_millis(1),
            rnr_retry_count: 7,
            keepalive: Some(Duration::from_secs(1)),
            stall_timeout: None,
            failure_log_level: LogLevel::Warn,
            path_mtu: None,
            gid_index: None,
            pkey: None,
            service_level: None,
            traffic_class: None,
            hop_limit: 255,
            ooo_rw: false,
            log_ack_req_freq: None,
            exp_backoff: 0,
            worker: WorkerConfig::DEFAULT,
        }
    }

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
            worker: WorkerConfig::SMALL,
            ..Self::new()
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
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

impl LogLevel {
    #[cfg(feature = "log")]
    pub(crate) const fn to_log(self) -> Option<log::Level> {
        match self {
            Self::Off => None,
            Self::Error => Some(log::Level::Error),
            Self::Warn => Some(log::Level::Warn),
            Self::Info => Some(log::Level::Info),
            Self::Debug => Some(log::Level::Debug),
        }
    }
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
