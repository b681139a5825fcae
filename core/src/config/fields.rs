//! The table of settings, from which come [`Config`], its defaults and its form as text.

use core::time::Duration;

use super::settings::Setting;
use super::units::Number::{Count, Fraction, Size};
use super::units::{Bits, Choice, Crossover, Or, PacketSize, Time, Unit};
use super::{FenceMode, FlushMode, LogLevel, Mtu, Progress, RendezvousScheme, Threshold};

/// Defines [`Config`], [`WorkerConfig`] and a [`Setting`] for each of their fields. A row is
/// `field: Type = default, "NAME" as unit;`. The first line of its documentation is the setting's
/// [meaning](Setting::meaning), which a settings file shows.
macro_rules! settings {
    (
        $(#[$meta:meta])* pub struct Config {$(
            #[doc = $meaning:literal] $(#[$more:meta])*
            $field:ident: $type:ty = $default:expr, $name:literal as $unit:expr;
        )*}
        $(#[$w_meta:meta])* pub struct WorkerConfig {$(
            #[doc = $w_meaning:literal] $(#[$w_more:meta])*
            $w_field:ident: $w_type:ty = $w_default:expr, $w_name:literal as $w_unit:expr;
        )*}
    ) => {
        with_defaults! {
            $(#[$meta])*
            pub struct Config {
                $(#[doc = $meaning] $(#[$more])* #[doc(alias = $name)]
                pub $field: $type = $default,)*
                /// The settings of a [`Worker`](crate::Worker) on this iface.
                pub worker: WorkerConfig = WorkerConfig::new(),
            }
        }
        with_defaults! {
            $(#[$w_meta])*
            pub struct WorkerConfig {
                $(#[doc = $w_meaning] $(#[$w_more])* #[doc(alias = $w_name)]
                pub $w_field: $w_type = $w_default,)*
            }
        }
        pub(super) static SETTINGS: &[Setting] = &[
            $(settings!(@row $name, $field, [$field], $type, $unit, $meaning),)*
            $(settings!(@row $w_name, $w_field, [worker.$w_field], $w_type, $w_unit, $w_meaning),)*
        ];
    };
    (@row $name:literal, $field:ident, [$($path:tt)+], $type:ty, $unit:expr, $meaning:literal) => {
        Setting {
            name: $name,
            field: stringify!($field),
            meaning: $meaning,
            describe: |f| Unit::<$type>::describe(&$unit, f),
            parse: |config, text| $unit.parse(text).map(|value| config.$($path)+ = value),
            print: |config, f| $unit.print(config.$($path)+, f),
        }
    };
}

/// Storage that is not touched is free only where there is virtual memory, and address space for it.
const DEFAULT_BUDGET: u64 = match (cfg!(target_os = "none"), usize::BITS) {
    (true, _) => 0,
    (false, 64) => 512 << 20,
    (false, _) => 32 << 20,
};

const AUTO: &[&str] = &["auto"];
const NEVER: &[&str] = &["inf", "never", "off"];
const ANY_TIME: Time = Time(Duration::ZERO);
const PERIOD: Time = Time(Duration::from_millis(1));

const SWITCH: Choice<bool> =
    Choice(&[(true, &["y", "yes", "on", "true", "1"]), (false, &["n", "no", "off", "false", "0"])]);

const DIRECTIONS: Choice<Progress> = Choice(&[
    (Progress::all(), &["both"]),
    (Progress::SEND, &["send"]),
    (Progress::RECEIVE, &["receive"]),
    (Progress::empty(), &["none"]),
]);

const FENCES: Choice<FenceMode> =
    Choice(&[(FenceMode::None, &["none"]), (FenceMode::Weak, &["weak", "auto"])]);

const FLUSHES: Choice<FlushMode> = Choice(&[
    (FlushMode::EmptyWrite, &["write0"]),
    (FlushMode::Grant, &["fc"]),
    (FlushMode::Auto, AUTO),
]);

const LOG_LEVELS: Choice<LogLevel> = Choice(&[
    (LogLevel::Off, &["off"]),
    (LogLevel::Error, &["error"]),
    (LogLevel::Warn, &["warn"]),
    (LogLevel::Info, &["info", "diag"]),
    (LogLevel::Debug, &["debug"]),
]);

const SCHEMES: Choice<RendezvousScheme> = Choice(&[
    (RendezvousScheme::Get, &["get_zcopy", "get"]),
    (RendezvousScheme::Put, &["put_zcopy", "put"]),
    (RendezvousScheme::Split, &["split"]),
    (RendezvousScheme::Messages, &["am"]),
    (RendezvousScheme::Auto, AUTO),
]);

// Tests check that `Config::validate` allows both ends of each range.
settings! {
    /// The settings of a [`Worker`](crate::Worker), its [ifaces](crate::rc::RcIface) and their
    /// devices.
    ///
    /// Start from [`Config::new`], which is sized for a server, or [`Config::small`], and assign
    /// fields. Opening checks them all, and refuses what the device cannot apply. `None` means
    /// automatic unless a field says otherwise.
    ///
    /// ```
    /// const CONFIG: rclink::Config = {
    ///     let mut config = rclink::Config::small();
    ///     config.max_endpoints = 2;
    ///     config
    /// };
    /// assert!(CONFIG.validate().is_ok());
    /// ```
    pub struct Config {
        /// The most endpoints at once.
        /// It is also the most peers of a worker.
        max_endpoints: u16 = 256, "MAX_NUM_EPS" as Count(1..=16_384);
        /// The most completions, running or unclaimed.
        /// Each buffer of a gather list takes one.
        max_completions: u16 = 1536, "MAX_COMPLETIONS" as Count(2..=65_534);
        /// The most pending requests, beyond one for each endpoint.
        max_pending: u16 = 4096, "MAX_PENDING" as Count(0..=65_532);
        /// The most registered buffers and exposed regions.
        max_registrations: u16 = 1024, "MAX_REGISTRATIONS" as Count(0..=65_533);
        /// The most received messages kept past their handler.
        max_kept: u16 = 16, "MAX_KEPT" as Count(0..=65_533);
        /// Bytes in a send or receive buffer, with the one-byte header.
        segment_size: u32 = 8256, "SEG_SIZE" as Size(64..=1 << 24);
        /// Bytes for the header of a zero-copy active message, up to SEG_SIZE.
        /// The active message's one-byte header counts too.
        max_am_header: u16 = 128, "MAX_AM_HDR" as Size(1..=65_535);
        /// The directions that progress serves at first.
        /// No receive buffer is posted until [`Progress::RECEIVE`] is enabled.
        progress: Progress = Progress::all(), "PROGRESS" as DIRECTIONS;

        /// Operations in flight on one endpoint.
        #[doc(alias = "TX_MAX_WR")]
        tx_queue_len: u16 = 256, "TX_QUEUE_LEN" as Count(2..=16_384);
        /// Operations in flight on all endpoints together.
        tx_cq_len: u32 = 4096, "TX_CQ_LEN" as Count(2..=1 << 22);
        /// Send buffers, shared by all endpoints.
        /// One is kept for each endpoint, and most of those are registered only once needed.
        tx_buffers: u16 = 320, "TX_BUFFERS" as Count(2..=65_534);
        /// The longest run of operations that ask for no completion.
        /// At most a quarter of `tx_queue_len` is used.
        tx_cq_moderation: u16 = 64, "TX_CQ_MODERATION" as Count(0..=65_535);
        /// Send completions handled by one progress call.
        tx_max_poll: u16 = 16, "TX_MAX_POLL" as Count(1..=1024);
        /// Look for send completions even in a call that found messages.
        tx_poll_always: bool = false, "TX_POLL_ALWAYS" as SWITCH;
        /// Inline bytes to ask a NIC for, which limit short operations.
        /// The limit is what the NIC grants.
        tx_min_inline: u16 = 64, "TX_MIN_INLINE" as Size(0..=65_535);
        /// Gather entries to ask a NIC for.
        /// What it grants limits gather lists.
        tx_min_sge: u8 = 5, "TX_MIN_SGE" as Count(1..=255);
        /// Bytes of gets in flight, past which an endpoint that has any waits.
        /// It waits whatever its operation is, so each endpoint can exceed the limit by one get.
        /// `None` is no limit.
        tx_get_bytes: Option<u64> = None,
            "TX_NUM_GET_BYTES" as Or(Size(1..=i64::MAX as u64), &["inf", "auto"]);
        /// The longest zero-copy get.
        /// The device's own limit applies if it is lower.
        max_get_zcopy: Option<u32> = None,
            "MAX_GET_ZCOPY" as Or(Size(1..=u32::MAX as u64), &["auto", "inf"]);
        /// Gets and atomics on the wire for one endpoint.
        max_rd_atomic: Option<u8> = None, "MAX_RD_ATOMIC" as Or(Count(1..=255), AUTO);
        /// Bytes of a reply placed in its completion; needs mlx5's DEVX.
        tx_inline_resp: Option<u16> = None, "TX_INLINE_RESP" as Or(Size(0..=65_535), AUTO);

        /// Posted receive buffers, shared by all endpoints.
        rx_queue_len: u16 = 272, "RX_QUEUE_LEN" as Count(1..=65_534);
        /// Messages handled by one progress call.
        rx_max_poll: u16 = 16, "RX_MAX_POLL" as Count(1..=1024);
        /// Receive buffers posted at a time.
        /// At most a quarter of `rx_queue_len` is used.
        rx_max_batch: u16 = 16, "RX_MAX_BATCH" as Count(1..=1024);
        /// Bytes of a message placed in its completion; needs mlx5's DEVX.
        rx_inline: Option<u16> = None, "RX_INLINE" as Or(Size(0..=65_535), AUTO);

        /// Limit unanswered active messages to a window.
        /// A peer's requests are answered either way.
        fc_enable: bool = true, "FC_ENABLE" as SWITCH;
        /// Active messages in a window.
        /// At most `rx_queue_len` is used.
        fc_window: u16 = 512, "FC_WND_SIZE" as Count(1..=32_767);
        /// The part of the window left when a grant is first asked for.
        /// It is a percentage. The peer adds that grant to its next message.
        fc_soft_percent: u8 = 50, "FC_SOFT_THRESH" as Fraction(2..=99);
        /// The part left when one is asked for at once, below FC_SOFT_THRESH.
        /// It is a percentage too.
        fc_hard_percent: u8 = 25, "FC_HARD_THRESH" as Fraction(1..=98);

        /// What a fence does.
        fence_mode: FenceMode = FenceMode::Weak, "FENCE" as FENCES;
        /// What a flush sends for an acknowledgement: an empty write or a grant.
        /// A check sends the same.
        flush_mode: FlushMode = FlushMode::Auto, "FLUSH_MODE" as FLUSHES;
        /// Let the device reorder its writes to this host's memory.
        /// The first write after a fence is not reordered.
        relaxed_ordering: bool = false, "PCI_RELAXED_ORDERING" as SWITCH;

        /// How long the device waits for an acknowledgement.
        /// `None` is for ever.
        timeout: Option<Duration> = Some(Duration::from_secs(1)), "TIMEOUT" as Or(ANY_TIME, NEVER);
        /// Retransmissions before the peer counts as dead.
        /// Soft-RoCE takes 7, which is the most, as no limit.
        retry_count: u8 = 6, "RETRY_COUNT" as Count(0..=7);
        /// How long software RoCE waits for a software peer that is not polling.
        /// `None` is for ever. It waits for at least `timeout` times its tries.
        silence_timeout: Option<Duration> = Some(Duration::from_secs(600)),
            "SILENCE_TIMEOUT" as Or(ANY_TIME, NEVER);
        /// How long a peer waits to retry when no receive buffer is posted.
        rnr_timeout: Duration = Duration::from_millis(1), "RNR_TIMEOUT" as ANY_TIME;
        /// Retries when the peer has no receive buffer posted; 7 is no limit.
        rnr_retry_count: u8 = 7, "RNR_RETRY_COUNT" as Count(0..=7);
        /// The longest time between checks that a peer is there.
        /// At most 1,024 idle peers are checked in each period, in turn. `None` is never.
        keepalive: Option<Duration> = Some(Duration::from_secs(1)),
            "KEEPALIVE_INTERVAL" as Or(PERIOD, NEVER);
        /// Fail a live peer that takes nothing for this long.
        /// `None` is never.
        stall_timeout: Option<Duration> = None, "STALL_TIMEOUT" as Or(PERIOD, NEVER);
        /// The level at which a failed endpoint is logged.
        failure_log_level: LogLevel = LogLevel::Warn, "FAILURE" as LOG_LEVELS;

        /// The largest packet payload.
        /// Peers settle on the smaller of theirs.
        path_mtu: Option<Mtu> = None, "PATH_MTU" as Or(PacketSize, &["auto", "default"]);
        /// The entry of the port's GID table to use.
        gid_index: Option<u8> = None, "GID_INDEX" as Or(Count(0..=255), AUTO);
        /// The InfiniBand partition key.
        pkey: Option<u16> = None, "PKEY" as Or(Bits, AUTO);
        /// The InfiniBand service level.
        service_level: Option<u8> = None, "SL" as Or(Count(0..=15), AUTO);
        /// The traffic class: on RoCE v2, the DSCP and ECN bits.
        traffic_class: Option<u8> = None, "TRAFFIC_CLASS" as Or(Count(0..=255), AUTO);
        /// The hop limit of routed InfiniBand packets.
        /// On RoCE, Linux takes it from the IP route.
        hop_limit: u8 = 255, "HOP_LIMIT" as Count(0..=255);
        /// Place reads and writes out of order; needs mlx5's DEVX.
        ooo_rw: bool = false, "OOO_RW" as SWITCH;
        /// Log2 of the packets between acknowledgements; needs mlx5's DEVX.
        log_ack_req_freq: Option<u8> = None, "LOG_ACK_REQ_FREQ" as Or(Count(0..=8), AUTO);
        /// The exponent by which TIMEOUT grows on each retry; needs mlx5's DEVX.
        exp_backoff: u8 = 0, "EXP_BACKOFF" as Count(0..=255);
    }

    /// The settings of a [`Worker`](crate::Worker), as the `worker` field of a [`Config`].
    pub struct WorkerConfig {
        /// Bytes that a worker's requests and unexpected messages may borrow.
        /// They come on top of what the next three settings put aside. They are touched only when
        /// needed, and on a host go back to the system after a burst.
        memory_budget: u64 = DEFAULT_BUDGET, "MEMORY_BUDGET" as Size(0..=1 << 40);
        /// A worker's most requests, running or untaken.
        /// Up to 16,384 have storage of their own, and the others borrow.
        max_requests: u32 = u32::MAX, "MAX_REQUESTS" as Count(2..=u32::MAX as u64);
        /// Messages that each peer can always have waiting for a receive.
        /// More of them borrow.
        unexpected_messages: u16 = 1024, "UNEXPECTED_MESSAGES" as Count(1..=65_535);
        /// Each peer's storage for the payloads of those messages.
        /// Payloads of up to 16 bytes need none.
        unexpected_bytes: u32 = 256 * 1024, "UNEXPECTED_BYTES" as Size(0..=u32::MAX as u64);
        /// The mask that masked receives use, which always matches in constant time.
        /// That holds however many other [masks](crate::Filter::masked) are in use.
        #[doc(alias = "tag_sender_mask")]
        tag_mask: Option<u64> = None, "TAG_MASK" as Or(Bits, AUTO);
        /// Protocol tables that are cached.
        /// One that is dropped is built again when needed.
        protocol_tables: u8 = 64, "PROTOCOL_TABLES" as Count(1..=255);
        /// The size from which to copy instead of sending short.
        bcopy_threshold: Threshold = Threshold::Auto, "BCOPY_THRESH" as Crossover;
        /// The size from which to send, put or get with no copy.
        zcopy_threshold: Threshold = Threshold::Auto, "ZCOPY_THRESH" as Crossover;
        /// The size from which a message goes by rendezvous, and moves once matched.
        rendezvous_threshold: Threshold = Threshold::Auto, "RNDV_THRESH" as Crossover;
        /// How a rendezvous moves its payload.
        rendezvous_scheme: RendezvousScheme = RendezvousScheme::Auto, "RNDV_SCHEME" as SCHEMES;
        /// The most NIC ports that one peer uses.
        /// Large transfers are striped over them. Peers settle on the smaller of theirs.
        #[doc(alias("MAX_RNDV_RAILS", "MAX_RMA_RAILS"))]
        max_lanes: u8 = 4, "MAX_LANES" as Count(1..=4);
        /// Use TCP for a peer that no other device reaches.
        /// If it is off on either side, connecting fails instead. A worker that has no other device
        /// uses TCP either way.
        tcp_fallback: bool = true, "TCP_FALLBACK" as SWITCH;
        /// How long a transfer that must end may stall.
        /// That is one on borrowed memory whose time is up, or one with a peer that has closed.
        /// After this long the peer is failed.
        cancel_timeout: Duration = Duration::from_secs(2), "CANCEL_TIMEOUT" as ANY_TIME;
    }
}
