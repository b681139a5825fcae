//! The names of things on a device.

use crate::slot::Slot;

/// Defines an index that the iface chooses, so that a device needs no allocator of its own.
macro_rules! slot {
    ($(#[$doc:meta])* $name:ident) => {
        name!($(#[$doc])* $name(u16));

        impl $name {
            /// The integer, as an index.
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl From<Slot> for $name {
            #[inline]
            fn from(slot: Slot) -> Self {
                Self(slot.index() as u16)
            }
        }
    };
}

slot! {
    /// A QP's index, below [`Queues::qps`](super::Queues::qps).
    QpSlot
}
slot! {
    /// A registration's index, below [`Queues::registrations`](super::Queues::registrations).
    MemorySlot
}
slot! {
    /// A buffer's index in the [`ReceivePool`](super::ReceivePool).
    ReceiveSlot
}
name! {
    /// The number by which peers know a QP. Only the low 24 bits are kept.
    QpNumber(u32) & 0xff_ffff
}
name! {
    /// A packet sequence number. Only the low 24 bits are kept.
    Psn(u32) & 0xff_ffff
}
name! {
    /// The iface's name for a work request, which the device only hands back.
    WrId(u64)
}
name! {
    /// A file descriptor to poll for reading. It belongs to the device: do not read or close it.
    Descriptor(i32)
}
name! {
    /// A family of devices that share a form of address. Values from 128 up are for third parties.
    LinkKind(u8)
}

impl LinkKind {
    /// An in-process fabric.
    pub const LOOPBACK: Self = Self(1);
    /// InfiniBand or RoCE, with an [`RdmaAddress`](super::RdmaAddress).
    pub const RDMA: Self = Self(2);
    /// Shared memory on one host.
    pub const SHARED_MEMORY: Self = Self(3);
    /// TCP, over the socket of the handshake.
    pub const TCP: Self = Self(5);
}

record! {
    /// What a peer needs to know of a new QP.
    #[derive(Default, PartialEq, Eq)]
    #[cfg_attr(feature = "defmt", derive(defmt::Format))]
    pub struct QpIdentity {
        /// Its number.
        pub number: QpNumber,
        /// The sequence number of the first packet that it will send.
        pub first_psn: Psn,
    }
}

/// How peers find a device: its kind, and bytes that only devices of that kind read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(alias = "uct_device_addr_t")]
pub struct DeviceAddress {
    kind: LinkKind,
    len: u8,
    bytes: [u8; Self::MAX_LEN],
}

impl DeviceAddress {
    /// The most bytes in an address.
    pub const MAX_LEN: usize = 48;

    /// An address of a fixed length.
    pub fn new<const N: usize>(kind: LinkKind, bytes: [u8; N]) -> Self {
        const { assert!(N <= Self::MAX_LEN) };
        Self::truncated(kind, &bytes)
    }

    /// An address of any length up to [`MAX_LEN`](Self::MAX_LEN).
    pub fn from_slice(kind: LinkKind, bytes: &[u8]) -> Option<Self> {
        (bytes.len() <= Self::MAX_LEN).then(|| Self::truncated(kind, bytes))
    }

    pub(super) fn truncated(kind: LinkKind, bytes: &[u8]) -> Self {
        let len = bytes.len().min(Self::MAX_LEN);
        let mut address = Self { kind, len: len as u8, bytes: [0; Self::MAX_LEN] };
        // `copy_from_slice` would keep its panic in a build for size.
        address.bytes.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        address
    }

    /// The family of the device.
    pub const fn kind(&self) -> LinkKind {
        self.kind
    }

    /// The bytes.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len.into()).unwrap_or_default()
    }
}
