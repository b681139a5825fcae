//! Finding a port, and what it can do.

mod gid;
mod list;
mod neighbours;
mod quirks;
mod route;
mod speed;
mod sysfs;

use std::path::PathBuf;

pub use list::{active_names, find, survey};
pub use quirks::Quirks;
use rclink::device::{DeviceFeatures, DeviceInfo};
use rclink::transport::AtomicKinds;
use rclink::{Mtu, SetupError, SetupErrorKind};
pub use route::Route;

use crate::sys::*;

/// An active port of an open device.
pub struct Port {
    pub post_send: PostSend,
    pub context: Context,
    /// As `device:number`.
    pub name: String,
    pub number: u8,
    /// The device's directory under `/sys`.
    pub sysfs: PathBuf,
    pub numa_distance: u8,
    pub limits: ibv_device_attr,
    pub attributes: ibv_port_attr,
    pub quirks: Quirks,
    /// Whether to receive through a shared receive queue.
    pub shares_receives: bool,
    /// Whether to use memory windows if there are any.
    pub uses_windows: bool,
}

const DOWN: SetupError = SetupError::new(
    SetupErrorKind::Unavailable,
    "opening the RDMA port",
    "no such port is active; check `rdma link`, the cable and, on InfiniBand, the subnet manager",
);

const NO_MESSAGES: SetupError = SetupError::new(
    SetupErrorKind::Unsupported,
    "opening the RDMA port",
    "its driver allows no message of any size, as MANA's does",
);

/// The attributes of a port, if it is active and carries messages.
fn query_active(context: &Context, number: u8) -> Result<ibv_port_attr, SetupError> {
    let attributes =
        context.query_port(number).map_err(|errno| errno.during("querying the RDMA port"))?;
    match attributes {
        ibv_port_attr { state: IBV_PORT_ACTIVE, max_msg_sz: 0, .. } => Err(NO_MESSAGES),
        ibv_port_attr { state: IBV_PORT_ACTIVE, .. } => Ok(attributes),
        _ => Err(DOWN),
    }
}

impl Port {
    /// Reads the attributes again, since the subnet manager or an administrator may change them.
    pub fn refresh(&mut self) -> Result<(), SetupError> {
        self.attributes = query_active(&self.context, self.number)?;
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

    /// Whether the device and its provider claim memory windows of type 2.
    pub fn claims_windows(&self) -> bool {
        let kinds = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
        self.uses_windows
            && self.limits.device_cap_flags & kinds != 0
            && self.limits.max_mw > 0
            && !self.quirks.cannot_bind
    }

    /// The most SGEs that sends, writes and reads all take.
    pub fn max_spans(&self) -> u8 {
        let ibv_device_attr { max_sge, max_sge_rd, .. } = self.limits;
        // Drivers with no separate limit for reads leave it at zero.
        (if max_sge_rd > 0 { max_sge.min(max_sge_rd) } else { max_sge }).clamp(1, 255) as u8
    }

    /// All that is known without creating a QP.
    pub fn info(&self) -> DeviceInfo {
        use DeviceFeatures as Has;
        let mut info = DeviceInfo::new("verbs");
        info.features =
            Has::WRITE | Has::EMPTY_WRITE | Has::RELAXED_ORDERING | Has::ROUTING | Has::DMA;
        info.features.set(Has::MEMORY_WINDOWS, self.claims_windows());
        info.performance.numa_distance = self.numa_distance;
        info.features.set(Has::READ, self.read_depth() > 0);
        info.features.set(Has::NO_FENCE, self.quirks.fence_hangs);
        info.features.set(Has::NO_QUEUED_BIND, self.quirks.repeats_binds);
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
