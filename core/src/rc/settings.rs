//! What a configuration comes to on a given device.

use super::state::Share;
use super::state::flow_control::Policy;
use crate::config::within;
use crate::device::{DeviceFeatures, DeviceInfo};
use crate::memory::MAX_GATHER;
use crate::ops::{Capabilities, Operations};
use crate::{Config, FenceMode, FlushMode, LogLevel, Mtu, SetupError, SetupErrorKind};

/// Short operations take this much even from a device that inlines less, through a send buffer.
const MIN_SHORT: usize = 64;

#[derive(Debug)]
pub struct Settings {
    pub cq_share: Share,
    pub buffer_share: Share,
    pub completion_share: Share,
    pub window: Policy,
    /// Messages keep within a window. A device that completes on post pushes back instead.
    pub fc_enable: bool,
    pub completes_on_post: bool,
    /// The device keeps within a peer's window, so the iface need not.
    pub device_paces: bool,
    pub segment_size: u32,
    pub max_inline: usize,
    pub send_queue_len: u16,
    pub moderation: u16,
    pub tx_max_poll: usize,
    pub rx_max_poll: usize,
    pub poll_always: bool,
    pub fences: bool,
    /// The device waits at a fence, so the iface need not.
    pub device_fences: bool,
    /// The device takes a bind behind other work.
    pub device_queues_binds: bool,
    /// Flush WRs are empty writes, not grants.
    pub flushes_by_write: bool,
    pub big_endian_replies: bool,
    pub mtu: Mtu,
    pub read_depth: u8,
    pub qp_receive_depth: Option<u16>,
    pub failure_log_level: LogLevel,
}

impl Settings {
    pub fn new(config: &Config, device: &DeviceInfo) -> Self {
        let completes_on_post = device.features.contains(DeviceFeatures::COMPLETES_ON_POST);
        Self {
            cq_share: Share::of_cq(config),
            buffer_share: Share::of_send_buffers(config),
            completion_share: Share::of_completions(config),
            window: Policy::new(config),
            fc_enable: config.fc_enable && !completes_on_post,
            completes_on_post,
            device_paces: device.features.contains(DeviceFeatures::KEEPS_PEER_WINDOW),
            segment_size: config.segment_size,
            max_inline: device.max_inline.min(config.segment_size) as usize,
            send_queue_len: config.tx_queue_len,
            moderation: config.tx_cq_moderation.min(config.tx_queue_len / 4),
            tx_max_poll: config.tx_max_poll.into(),
            rx_max_poll: config.rx_max_poll.into(),
            poll_always: config.tx_poll_always,
            fences: config.fence_mode != FenceMode::None,
            device_fences: !device.features.contains(DeviceFeatures::NO_FENCE),
            device_queues_binds: !device.features.contains(DeviceFeatures::NO_QUEUED_BIND),
            flushes_by_write: config.flush_mode != FlushMode::Grant
                && device.features.contains(DeviceFeatures::EMPTY_WRITE),
            big_endian_replies: device.features.contains(DeviceFeatures::BIG_ENDIAN_ATOMIC_REPLY),
            mtu: config.path_mtu.unwrap_or(device.mtu),
            read_depth: config.max_rd_atomic.unwrap_or(device.max_read_depth),
            qp_receive_depth: device.qp_receive_depth,
            failure_log_level: config.failure_log_level,
        }
    }
}

pub fn capabilities(
    config: &Config,
    device: &DeviceInfo,
    max_get_short: usize,
    has_events: bool,
) -> Capabilities {
    let has = |feature| device.features.contains(feature);
    let (put, get) = (has(DeviceFeatures::WRITE), has(DeviceFeatures::READ));
    // The header takes an SGE of its own.
    let am_zcopy = device.max_spans > 1;
    let mut operations = Operations::empty();
    operations.set(Operations::AM_ZCOPY, am_zcopy);
    operations.set(Operations::PUT, put);
    operations.set(Operations::GET, get);
    operations.set(Operations::CPU_ATOMICS, has(DeviceFeatures::CPU_ATOMICS));
    operations.set(Operations::EVENTS, has_events);
    operations.set(Operations::DMA, has(DeviceFeatures::DMA));
    operations.set(Operations::MEMORY_WINDOWS, has(DeviceFeatures::MEMORY_WINDOWS));

    let only = |present, limit| if present { limit } else { 0 };
    let segment = config.segment_size as usize;
    let short = (device.max_inline as usize).max(MIN_SHORT).min(segment);
    let gather = MAX_GATHER.min(config.max_completions.into());
    let get_zcopy = device.max_message.min(config.max_get_zcopy.unwrap_or(u32::MAX));
    Capabilities {
        backend: device.backend,
        operations,
        atomics32: device.atomics32,
        atomics64: device.atomics64,
        max_am_short: short - 1,
        max_am_bcopy: segment - 1,
        max_am_zcopy: only(am_zcopy, segment - 1),
        max_am_header: usize::from(config.max_am_header) - 1,
        max_am_gather: gather.min(device.max_spans.saturating_sub(1).into()),
        max_put_short: only(put, short),
        max_put_bcopy: only(put, segment),
        max_put_zcopy: only(put, device.max_message as usize),
        max_get_short: only(get, max_get_short.min(segment)),
        max_get_bcopy: only(get, segment),
        max_get_zcopy: only(get, get_zcopy as usize),
        max_gather: only(put || get, gather.min(device.max_spans.into())),
        max_endpoints: config.max_endpoints.into(),
        performance: device.performance,
    }
}

/// Refuses what `device` would otherwise have to ignore.
pub fn validate_for(config: &Config, device: &DeviceInfo) -> Result<(), SetupError> {
    const NO_DEVX: &str = "only mlx5's DEVX interface can apply it; leave it at its default";
    const NOT_HERE: &str = "this device cannot apply it; leave it at its default";
    use DeviceFeatures as Has;
    let demands = [
        ("ooo_rw", config.ooo_rw, Has::DEVX, NO_DEVX),
        ("log_ack_req_freq", config.log_ack_req_freq.is_some(), Has::DEVX, NO_DEVX),
        ("exp_backoff", config.exp_backoff != 0, Has::DEVX, NO_DEVX),
        ("tx_inline_resp", config.tx_inline_resp.is_some(), Has::DEVX, NO_DEVX),
        ("rx_inline", config.rx_inline.is_some(), Has::DEVX, NO_DEVX),
        ("relaxed_ordering", config.relaxed_ordering, Has::RELAXED_ORDERING, NOT_HERE),
        ("flush_mode", config.flush_mode == FlushMode::EmptyWrite, Has::EMPTY_WRITE, NOT_HERE),
        ("gid_index", config.gid_index.is_some(), Has::ROUTING, NOT_HERE),
        ("pkey", config.pkey.is_some(), Has::ROUTING, NOT_HERE),
        ("service_level", config.service_level.is_some(), Has::ROUTING, NOT_HERE),
        ("traffic_class", config.traffic_class.is_some(), Has::ROUTING, NOT_HERE),
        ("hop_limit", config.hop_limit != Config::new().hop_limit, Has::ROUTING, NOT_HERE),
    ];
    for (name, demanded, feature, remedy) in demands {
        if demanded && !device.features.contains(feature) {
            return Err(SetupError::new(SetupErrorKind::Unsupported, name, remedy));
        }
    }
    let read_depth = config.max_rd_atomic.unwrap_or(0);
    within("max_rd_atomic", read_depth.into(), 0, device.max_read_depth.into())?;
    within("segment_size", config.segment_size.into(), 0, device.max_message.into())?;
    let mtu = config.path_mtu.unwrap_or(device.mtu);
    within("path_mtu", mtu.bytes() as u64, 0, device.mtu.bytes() as u64)
}
