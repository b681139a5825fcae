//! Finding a port, and what it can do.

mod gid;
mod list;
mod route;
mod speed;

pub use list::{active_names, find};
use rclink::device::{DeviceFeatures, DeviceInfo};
use rclink::{AtomicKinds, Mtu, SetupError, SetupErrorKind};
pub use route::Route;

use crate::error::Errno;
use crate::owned::Owned;
use crate::sys::*;

/// An active port of an open device.
pub struct Port {
    pub library: Functions,
    pub provider: Provider,
    pub context: Owned<ibv_context>,
    /// As `device:number`.
    pub name: String,
    pub number: u8,
    pub limits: ibv_device_attr,
    pub attributes: ibv_port_attr,
}

/// The calls that the header makes inline, straight to the device's provider.
#[derive(Clone, Copy)]
pub struct Provider {
    pub post_send: PostSend,
    pub post_receive: PostReceive,
    pub poll_cq: PollCq,
    pub notify_cq: NotifyCq,
}

impl Provider {
    fn of(context: &Owned<ibv_context>) -> Result<Self, SetupError> {
        // SAFETY: the context is open.
        let ops = unsafe { (*context.as_ptr()).ops };
        let missing = |name| {
            SetupError::new(SetupErrorKind::Unsupported, name, "the device's provider lacks it")
        };
        Ok(Self {
            post_send: ops.post_send.ok_or(missing("ibv_post_send"))?,
            post_receive: ops.post_srq_recv.ok_or(NO_SRQ)?,
            poll_cq: ops.poll_cq.ok_or(missing("ibv_poll_cq"))?,
            notify_cq: ops.req_notify_cq.ok_or(missing("ibv_req_notify_cq"))?,
        })
    }
}

pub const NO_SRQ: SetupError = SetupError::new(
    SetupErrorKind::Unsupported,
    "creating the shared receive queue",
    "this device has no shared receive queue (SRQ), which rclink needs; use another device",
);

const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;

const DOWN: SetupError = SetupError::new(
    SetupErrorKind::Unavailable,
    "opening the RDMA port",
    "no such port is active; check `rdma link`, the cable and, on InfiniBand, the subnet manager",
);

/// The attributes of a port, if it is active.
fn query_active(
    library: &Functions,
    context: &Owned<ibv_context>,
    number: u8,
) -> Result<ibv_port_attr, SetupError> {
    let mut attributes = ibv_port_attr::default();
    // SAFETY: the context is open, and the structure is at least as long as the call expects.
    Errno::check(unsafe { (library.ibv_query_port)(context.as_ptr(), number, &mut attributes) })
        .map_err(|errno| errno.during("querying the RDMA port"))?;
    if attributes.state == IBV_PORT_ACTIVE { Ok(attributes) } else { Err(DOWN) }
}

impl Port {
    /// Reads the attributes again, since the subnet manager or an administrator may change them.
    pub fn refresh(&mut self) -> Result<(), SetupError> {
        self.attributes = query_active(&self.library, &self.context, self.number)?;
        Ok(())
    }

    pub fn is_ethernet(&self) -> bool {
        u32::from(self.attributes.link_layer) == IBV_LINK_LAYER_ETHERNET
    }

    pub fn mtu(&self) -> Mtu {
        let code = u8::try_from(self.attributes.active_mtu).ok();
        code.and_then(Mtu::from_code).unwrap_or(Mtu::Bytes256)
    }

    /// The most reads and atomics on the wire, whichever side starts them.
    fn read_depth(&self) -> u8 {
        self.limits.max_qp_rd_atom.min(self.limits.max_qp_init_rd_atom).clamp(0, 255) as u8
    }

    pub fn has_atomics(&self) -> bool {
        self.limits.atomic_cap != IBV_ATOMIC_NONE && self.read_depth() > 0
    }

    /// The most spans that sends, writes and reads all take.
    pub fn max_spans(&self) -> u8 {
        let ibv_device_attr { max_sge, max_sge_rd, .. } = self.limits;
        // Drivers with no separate limit for reads leave it at zero.
        (if max_sge_rd > 0 { max_sge.min(max_sge_rd) } else { max_sge }).clamp(1, 255) as u8
    }

    /// All that is known without creating a QP.
    pub fn info(&self) -> DeviceInfo {
        use DeviceFeatures as Has;
        let mut info = DeviceInfo::new("verbs");
        info.features = Has::WRITE | Has::EMPTY_WRITE | Has::RELAXED_ORDERING | Has::ROUTING;
        info.features.set(Has::READ, self.read_depth() > 0);
        // To retransmit a fenced work, Soft-RoCE waits for reads and atomics that are behind it.
        info.features.set(Has::NO_FENCE, self.limits.vendor_id == SOFT_ROCE_VENDOR);
        if self.has_atomics() {
            info.atomics64 = AtomicKinds::ADD | AtomicKinds::COMPARE_SWAP;
            info.features.set(Has::CPU_ATOMICS, self.limits.atomic_cap == IBV_ATOMIC_GLOB);
        }
        info.max_spans = self.max_spans();
        // InfiniBand allows no more, whatever a driver says.
        info.max_message = self.attributes.max_msg_sz.min(1 << 31);
        info.max_read_depth = self.read_depth();
        info.mtu = self.mtu();
        let ibv_port_attr { active_speed, active_width, .. } = self.attributes;
        if let Some(rate) =
            speed::payload_mb_s(active_speed, active_width, info.mtu, self.is_ethernet())
        {
            info.performance.bandwidth_mb_s = rate;
            info.performance.rma_mb_s = rate;
        }
        info
    }
}
