//! What the provider offers, and how that is fitted to a program's hints, as fi_getinfo(3) lays down.

use std::ffi::c_int;

use rclink::Config;

use crate::abi::*;
use crate::endpoint::{MAX_ATOMIC_BYTES, MAX_PARTS, UNTAGGED};
use crate::errno::{Result, ensure};

pub const PROVIDER_VERSION: u32 = version(0, 1);
pub const FABRIC_NAME: &str = "rclink";

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
pub const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;
const MESSAGE_MODIFIERS: u64 = FI_SEND | FI_RECV;
const ONE_SIDED_MODIFIERS: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const TX_CAPS: u64 = MESSAGES | ONE_SIDED | FI_SEND | FI_READ | FI_WRITE;
const RX_CAPS: u64 = MESSAGES
    | ONE_SIDED
    | FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_DIRECTED_RECV
    | FI_MULTI_RECV
    | FI_SOURCE
    | FI_RMA_EVENT;
const CAPS: u64 = TX_CAPS | RX_CAPS | REACH;

pub const TX_FLAGS: u64 = FI_COMPLETION
    | FI_INJECT
    | FI_INJECT_COMPLETE
    | FI_TRANSMIT_COMPLETE
    | FI_DELIVERY_COMPLETE
    | FI_MATCH_COMPLETE;
pub const RX_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;
const ORDER: u64 = FI_ORDER_SAS
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAR
    | FI_ORDER_ATOMIC_WAW;

/// A key is never used twice, so a peer can keep what it has learnt of one. A NIC pins what is exposed.
const NEEDED_MR_MODE: c_int = FI_MR_PROV_KEY | FI_MR_ALLOCATED;
pub const BASIC_MR_MODE: c_int = NEEDED_MR_MODE | FI_MR_VIRT_ADDR;

/// Queues grow within `memory_budget`, whose default has room for more than the larger of these.
const QUEUE_SIZE: usize = 16_384;
const MAX_QUEUE_SIZE: usize = 1 << 18;
/// The bytes of a segment that a message's headers take.
const HEADER_BYTES: usize = 14;

/// The attributes of an `fi_info`, without its pointers. In hints, zero means anything.
#[derive(Clone, Copy, Debug)]
pub struct Attributes {
    pub caps: u64,
    pub tx: fi_tx_attr,
    pub rx: fi_rx_attr,
    pub ep: fi_ep_attr,
    pub domain: fi_domain_attr,
}

/// The longest message that `fi_inject` takes.
pub fn inject_size(config: &Config) -> usize {
    (config.segment_size as usize - HEADER_BYTES).min(8192)
}

impl Attributes {
    pub const fn any() -> Self {
        // SAFETY: the structs hold only numbers and raw pointers.
        unsafe { std::mem::zeroed() }
    }

    /// The hints of a program that has given none, and so takes every mode.
    pub const fn unhinted() -> Self {
        let mut hints = Self::any();
        hints.domain.mr_mode = BASIC_MR_MODE;
        hints
    }

    /// What the provider offers for these hints.
    ///
    /// # Errors
    /// `FI_ENODATA` if they ask for anything that it lacks.
    pub fn offer(&self, api_version: u32, config: &Config) -> Result<Self> {
        let mr_mode = self.mr_mode(api_version);
        let caps = self.caps(mr_mode.is_some())?;
        let mut offer = Self { caps, ..Self::any() };
        offer.offer_contexts(self, config)?;
        offer.offer_endpoint(&self.ep)?;
        offer.offer_domain(&self.domain, config)?;
        offer.domain.mr_mode = mr_mode.filter(|_| caps & ONE_SIDED != 0).unwrap_or(0);
        if api_version < version(1, 5) && self.domain.mr_mode & !3 == 0 {
            // Before 1.5 the mode is an enumerator, of which 0 is no answer.
            offer.domain.mr_mode = mr_mode.unwrap_or(self.domain.mr_mode);
        }
        Ok(offer)
    }

    /// The mode in which memory can be exposed, if the program takes one.
    const fn mr_mode(&self, api_version: u32) -> Option<c_int> {
        match self.domain.mr_mode {
            0 if api_version < version(1, 5) => Some(FI_MR_BASIC),
            mode if mode & FI_MR_BASIC != 0 && mode & NEEDED_MR_MODE == 0 => Some(FI_MR_BASIC),
            mode if mode & NEEDED_MR_MODE == NEEDED_MR_MODE => Some(mode & BASIC_MR_MODE),
            _ => None,
        }
    }

    /// Primary capabilities are given only if they are asked for, or if none is.
    fn caps(&self, can_expose: bool) -> Result<u64> {
        let one_sided = ONE_SIDED | ONE_SIDED_MODIFIERS | FI_RMA_EVENT;
        let possible = if can_expose { CAPS } else { CAPS & !one_sided };
        let mut caps = self.caps | self.tx.caps | self.rx.caps | self.domain.caps;
        ensure(caps & !possible == 0, FI_ENODATA)?;
        if caps & (MESSAGES | ONE_SIDED) == 0 {
            caps |= possible & !(MESSAGE_MODIFIERS | ONE_SIDED_MODIFIERS);
        }
        for (kind, modifiers) in [(MESSAGES, MESSAGE_MODIFIERS), (ONE_SIDED, ONE_SIDED_MODIFIERS)] {
            if caps & kind != 0 && self.caps & modifiers == 0 {
                caps |= modifiers;
            }
        }
        Ok(caps | REACH | if caps & FI_MSG == 0 { 0 } else { FI_MULTI_RECV })
    }

    fn offer_contexts(&mut self, hints: &Self, config: &Config) -> Result {
        let (tx, rx) = (&hints.tx, &hints.rx);
        ensure(tx.op_flags & !TX_FLAGS == 0 && rx.op_flags & !RX_FLAGS == 0, FI_ENODATA)?;
        ensure((tx.msg_order | rx.msg_order) & !ORDER == 0, FI_ENODATA)?;
        ensure(tx.comp_order | rx.comp_order == 0, FI_ENODATA)?;
        self.tx = fi_tx_attr {
            caps: self.caps & TX_CAPS,
            mode: 0,
            msg_order: ORDER,
            inject_size: limit(tx.inject_size, inject_size(config))?,
            size: limit(tx.size, MAX_QUEUE_SIZE).map(|_| tx.size.max(QUEUE_SIZE))?,
            iov_limit: limit(tx.iov_limit, MAX_PARTS)?,
            rma_iov_limit: limit(tx.rma_iov_limit, 1)?,
            ..*tx
        };
        self.rx = fi_rx_attr {
            caps: self.caps & RX_CAPS,
            mode: 0,
            msg_order: ORDER,
            total_buffered_recv: 0,
            size: limit(rx.size, MAX_QUEUE_SIZE).map(|_| rx.size.max(QUEUE_SIZE))?,
            iov_limit: limit(rx.iov_limit, MAX_PARTS)?,
            ..*rx
        };
        Ok(())
    }

    fn offer_endpoint(&mut self, hints: &fi_ep_attr) -> Result {
        const PROTOCOL: u32 = FI_PROV_SPECIFIC | u32::from_be_bytes(*b"\0RCL");
        /// Fields of one bit each, which is how fi_endpoint(3) says that any mask will do.
        const ANY_TAG_FORMAT: u64 = 0x5555_5555_5555_5555;
        ensure([0, FI_EP_RDM].contains(&hints.r#type), FI_ENODATA)?;
        ensure([0, PROTOCOL].contains(&hints.protocol), FI_ENODATA)?;
        ensure(hints.auth_key_size == 0 && hints.mem_tag_format & UNTAGGED == 0, FI_ENODATA)?;
        self.ep = fi_ep_attr {
            r#type: FI_EP_RDM,
            protocol: PROTOCOL,
            protocol_version: limit(hints.protocol_version as usize, 1)? as u32,
            max_msg_size: limit(hints.max_msg_size, isize::MAX as usize)?,
            max_order_raw_size: limit(hints.max_order_raw_size, MAX_ATOMIC_BYTES)?,
            max_order_war_size: limit(hints.max_order_war_size, MAX_ATOMIC_BYTES)?,
            max_order_waw_size: limit(hints.max_order_waw_size, MAX_ATOMIC_BYTES)?,
            mem_tag_format: match hints.mem_tag_format {
                0 => ANY_TAG_FORMAT,
                format => format,
            },
            tx_ctx_cnt: limit(hints.tx_ctx_cnt, 1)?,
            rx_ctx_cnt: limit(hints.rx_ctx_cnt, 1)?,
            ..self.ep
        };
        Ok(())
    }

    fn offer_domain(&mut self, hints: &fi_domain_attr, config: &Config) -> Result {
        /// A domain has no limit on its objects but the process's memory and descriptors.
        const MANY: usize = 1 << 16;
        let or = |hint: c_int, default| if hint == 0 { default } else { hint };
        ensure(hints.data_progress != FI_PROGRESS_AUTO && hints.auth_key_size == 0, FI_ENODATA)?;
        ensure((FI_AV_UNSPEC..=FI_AV_TABLE).contains(&hints.av_type), FI_ENODATA)?;
        self.domain = fi_domain_attr {
            domain: hints.domain,
            threading: or(hints.threading, FI_THREAD_SAFE),
            // Every control operation ends in its call.
            control_progress: or(hints.control_progress, FI_PROGRESS_AUTO),
            data_progress: FI_PROGRESS_MANUAL,
            resource_mgmt: FI_RM_ENABLED,
            av_type: hints.av_type,
            mr_key_size: limit(hints.mr_key_size, size_of::<u64>())?,
            cq_data_size: limit(hints.cq_data_size, size_of::<u32>())?,
            cq_cnt: limit(hints.cq_cnt, MANY)?,
            ep_cnt: limit(hints.ep_cnt, MANY)?,
            tx_ctx_cnt: limit(hints.tx_ctx_cnt, MANY)?,
            rx_ctx_cnt: limit(hints.rx_ctx_cnt, MANY)?,
            max_ep_tx_ctx: limit(hints.max_ep_tx_ctx, 1)?,
            max_ep_rx_ctx: limit(hints.max_ep_rx_ctx, 1)?,
            max_ep_stx_ctx: limit(hints.max_ep_stx_ctx, 0)?,
            max_ep_srx_ctx: limit(hints.max_ep_srx_ctx, 0)?,
            cntr_cnt: limit(hints.cntr_cnt, MANY)?,
            mr_iov_limit: limit(hints.mr_iov_limit, 1)?,
            caps: REACH,
            // Transfers may take half of the registrations.
            mr_cnt: limit(hints.mr_cnt, usize::from(config.max_registrations) / 2)?,
            ..self.domain
        };
        Ok(())
    }
}

/// The provider's limit, if that is at least what is `wanted`.
fn limit(wanted: usize, most: usize) -> Result<usize> {
    ensure(wanted <= most, FI_ENODATA).map(|()| most)
}
