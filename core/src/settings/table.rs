//! The table of settings.

use core::fmt::{self, Formatter};
use core::time::Duration;

use super::Setting;
use super::units::{Bits, Choice, Count, Crossover, Fraction, Or, PacketSize, Size, Time, Unit};
use crate::ops::Progress;
use crate::{Config, FenceMode, FlushMode, LogLevel, RendezvousScheme, WorkerConfig};

/// Rows are `NAME: field = unit, "meaning";`.
macro_rules! settings {
    (
        iface { $($name:ident: $field:ident = $unit:expr, $meaning:literal;)* }
        worker { $($w_name:ident: $w_field:ident = $w_unit:expr, $w_meaning:literal;)* }
    ) => {
        pub(super) static SETTINGS: &[Setting] = &[
            $(settings!(@row $name, $field, [$field], $unit, $meaning),)*
            $(settings!(@row $w_name, $w_field, [worker.$w_field], $w_unit, $w_meaning),)*
        ];

        // A field that has no row fails to compile here.
        const _: () = {
            let Config { $($field: _,)* worker: WorkerConfig { $($w_field: _,)* } } = Config::new();
        };
    };
    (@row $name:ident, $field:ident, [$($path:tt)+], $unit:expr, $meaning:literal) => {
        Setting {
            name: stringify!($name),
            field: stringify!($field),
            meaning: $meaning,
            describe: |f| describe(&$unit, |config| config.$($path)+, f),
            parse: |config, text| $unit.parse(text).map(|value| config.$($path)+ = value),
            print: |config, f| $unit.print(config.$($path)+, f),
        }
    };
}

/// `_field` only tells the compiler which of a unit's types is meant.
fn describe<T>(
    unit: &impl Unit<T>,
    _field: fn(&Config) -> T,
    f: &mut Formatter<'_>,
) -> fmt::Result {
    unit.describe(f)
}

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
    iface {
        MAX_NUM_EPS: max_endpoints = Count(1..=16_384),
            "The most endpoints at once";
        MAX_COMPLETIONS: max_completions = Count(2..=65_534),
            "The most completions, running or unclaimed";
        MAX_PENDING: max_pending = Count(0..=65_532),
            "The most pending requests, beyond one for each endpoint";
        MAX_REGISTRATIONS: max_registrations = Count(0..=65_533),
            "The most registered buffers and exposed regions";
        MAX_KEPT: max_kept = Count(0..=65_533),
            "The most received messages kept past their handler";
        SEG_SIZE: segment_size = Size(64..=1 << 24),
            "Bytes in a send or receive buffer, with the one-byte header";
        MAX_AM_HDR: max_am_header = Size(1..=65_535),
            "Bytes for the header of a zero-copy active message, up to SEG_SIZE";
        PROGRESS: progress = DIRECTIONS,
            "The directions that progress serves at first";
        TX_QUEUE_LEN: tx_queue_len = Count(2..=16_384),
            "Operations in flight on one endpoint";
        TX_CQ_LEN: tx_cq_len = Count(2..=1 << 22),
            "Operations in flight on all endpoints together";
        TX_BUFFERS: tx_buffers = Count(2..=65_534),
            "Send buffers, shared by all endpoints";
        TX_CQ_MODERATION: tx_cq_moderation = Count(0..=65_535),
            "The longest run of operations that ask for no completion";
        TX_MAX_POLL: tx_max_poll = Count(1..=1024),
            "Send completions handled by one progress call";
        TX_POLL_ALWAYS: tx_poll_always = SWITCH,
            "Look for send completions even in a call that found messages";
        TX_MIN_INLINE: tx_min_inline = Size(0..=65_535),
            "Inline bytes to ask a NIC for, which limit short operations";
        TX_MIN_SGE: tx_min_sge = Count(1..=255),
            "Gather entries to ask a NIC for";
        TX_NUM_GET_BYTES: tx_get_bytes = Or(Size(1..=i64::MAX as u64), &["inf", "auto"]),
            "Bytes of gets in flight, past which an endpoint that has any waits";
        MAX_GET_ZCOPY: max_get_zcopy = Or(Size(1..=u32::MAX as u64), &["auto", "inf"]),
            "The longest zero-copy get";
        MAX_RD_ATOMIC: max_rd_atomic = Or(Count(1..=255), AUTO),
            "Gets and atomics on the wire for one endpoint";
        TX_INLINE_RESP: tx_inline_resp = Or(Size(0..=65_535), AUTO),
            "Bytes of a reply placed in its completion; needs mlx5's DEVX";
        RX_QUEUE_LEN: rx_queue_len = Count(1..=65_534),
            "Posted receive buffers, shared by all endpoints";
        RX_MAX_POLL: rx_max_poll = Count(1..=1024),
            "Messages handled by one progress call";
        RX_MAX_BATCH: rx_max_batch = Count(1..=1024),
            "Receive buffers posted at a time";
        RX_INLINE: rx_inline = Or(Size(0..=65_535), AUTO),
            "Bytes of a message placed in its completion; needs mlx5's DEVX";
        FC_ENABLE: fc_enable = SWITCH,
            "Limit unanswered active messages to a window";
        FC_WND_SIZE: fc_window = Count(1..=32_767),
            "Active messages in a window";
        FC_SOFT_THRESH: fc_soft_percent = Fraction(2..=99),
            "The part of the window left when a grant is first asked for";
        FC_HARD_THRESH: fc_hard_percent = Fraction(1..=98),
            "The part left when one is asked for at once, below FC_SOFT_THRESH";
        FENCE: fence_mode = FENCES,
            "What a fence does";
        FLUSH_MODE: flush_mode = FLUSHES,
            "What a flush sends for an acknowledgement: an empty write or a grant";
        PCI_RELAXED_ORDERING: relaxed_ordering = SWITCH,
            "Let the device reorder writes into exposed regions";
        TIMEOUT: timeout = Or(ANY_TIME, NEVER),
            "How long the device waits for an acknowledgement";
        RETRY_COUNT: retry_count = Count(0..=7),
            "Retransmissions before the peer counts as dead";
        RNR_TIMEOUT: rnr_timeout = ANY_TIME,
            "How long a peer waits to retry when no receive buffer is posted";
        RNR_RETRY_COUNT: rnr_retry_count = Count(0..=7),
            "Retries when the peer has no receive buffer posted; 7 is no limit";
        KEEPALIVE_INTERVAL: keepalive = Or(PERIOD, NEVER),
            "The longest time between checks that a peer is there";
        STALL_TIMEOUT: stall_timeout = Or(PERIOD, NEVER),
            "Fail a live peer that takes nothing for this long";
        FAILURE: failure_log_level = LOG_LEVELS,
            "The level at which a failed endpoint is logged";
        PATH_MTU: path_mtu = Or(PacketSize, &["auto", "default"]),
            "The largest packet payload";
        GID_INDEX: gid_index = Or(Count(0..=255), AUTO),
            "The entry of the port's GID table to use";
        PKEY: pkey = Or(Bits, AUTO),
            "The InfiniBand partition key";
        SL: service_level = Or(Count(0..=15), AUTO),
            "The InfiniBand service level";
        TRAFFIC_CLASS: traffic_class = Or(Count(0..=255), AUTO),
            "The traffic class: on RoCE v2, the DSCP and ECN bits";
        HOP_LIMIT: hop_limit = Count(0..=255),
            "The hop limit of routed packets";
        OOO_RW: ooo_rw = SWITCH,
            "Place reads and writes out of order; needs mlx5's DEVX";
        LOG_ACK_REQ_FREQ: log_ack_req_freq = Or(Count(0..=8), AUTO),
            "Log2 of the packets between acknowledgements; needs mlx5's DEVX";
        EXP_BACKOFF: exp_backoff = Count(0..=255),
            "The exponent by which TIMEOUT grows on each retry; needs mlx5's DEVX";
    }
    worker {
        MEMORY_BUDGET: memory_budget = Size(0..=1 << 40),
            "Bytes that a worker's requests and unexpected messages may borrow";
        MAX_REQUESTS: max_requests = Count(2..=u32::MAX as u64),
            "A worker's most requests, running or untaken";
        UNEXPECTED_MESSAGES: unexpected_messages = Count(1..=65_535),
            "Messages that each peer can always have waiting for a receive";
        UNEXPECTED_BYTES: unexpected_bytes = Size(0..=u32::MAX as u64),
            "Each peer's storage for the payloads of those messages";
        TAG_MASK: tag_mask = Or(Bits, AUTO),
            "The mask that masked receives use, which always matches in constant time";
        PROTOCOL_TABLES: protocol_tables = Count(1..=255),
            "Protocol tables that are cached";
        BCOPY_THRESH: bcopy_threshold = Crossover,
            "The size from which to copy instead of sending short";
        ZCOPY_THRESH: zcopy_threshold = Crossover,
            "The size from which to send, put or get with no copy";
        RNDV_THRESH: rendezvous_threshold = Crossover,
            "The size from which a message goes by rendezvous, and moves once matched";
        RNDV_SCHEME: rendezvous_scheme = SCHEMES,
            "How a rendezvous moves its payload";
        CANCEL_TIMEOUT: cancel_timeout = ANY_TIME,
            "How long a transfer that must end may stall";
    }
}
