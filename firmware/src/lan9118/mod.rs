//! A polled driver for the board's LAN9118, as an ordinary smoltcp device. It knows nothing of
//! RDMA. It has met only QEMU's model, so it leaves the PHY's negotiation alone.

use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::time::Instant;
use static_cell::ConstStaticCell;

const MAX_FRAME: usize = 1514;
const CHECKSUM_LEN: usize = 4;
/// The two commands that go before a frame.
const COMMANDS_LEN: usize = 8;

/// The controller is read and written in words.
type Frame = [[u8; 4]; MAX_FRAME.div_ceil(4)];

/// The controller. There is only one.
pub struct Lan9118 {
    incoming: &'static mut Frame,
    outgoing: &'static mut Frame,
}

impl Lan9118 {
    /// Starts the controller with this address. Gives `None` if it is absent or already taken.
    pub fn take(mac: [u8; 6]) -> Option<Self> {
        const BYTE_ORDER: u32 = 0x8765_4321;
        const TRANSMITTER_ON: u32 = 1 << 1;
        const STATUS_MAY_OVERRUN: u32 = 1 << 2;
        const RECEIVE_AND_TRANSMIT: u32 = 1 << 2 | 1 << 3;
        // Not in the struct, which is moved several times on its way into an iface.
        static FRAMES: ConstStaticCell<[Frame; 2]> = ConstStaticCell::new([[[0; 4]; _]; 2]);

        let [incoming, outgoing] = FRAMES.try_take()?;
        if Register::ByteTest.read() != BYTE_ORDER {
            return None;
        }
        let [a, b, c, d, e, f] = mac;
        MacRegister::AddressLow.write(u32::from_le_bytes([a, b, c, d]));
        MacRegister::AddressHigh.write(u32::from_le_bytes([e, f, 0, 0]));
        Register::TransmitConfig.write(TRANSMITTER_ON | STATUS_MAY_OVERRUN);
        MacRegister::Control.write(RECEIVE_AND_TRANSMIT);
        Some(Self { incoming, outgoing })
    }

    /// Has the PHY return every frame, and put none on the wire.
    pub fn loop_back(&mut self) {
        const LOOPBACK_AT_100_FULL: u32 = 1 << 14 | 1 << 13 | 1 << 8;
        const WRITE_PHY_CONTROL: u32 = 1 << 11 | 1 << 1 | 1;
        MacRegister::PhyData.write(LOOPBACK_AT_100_FULL);
        MacRegister::PhyAccess.write(WRITE_PHY_CONTROL);
    }

    fn has_frame(&self) -> bool {
        Register::ReceiveLevels.read() >> 16 & 0xff != 0
    }

    fn has_room(&self) -> bool {
        (Register::TransmitLevels.read() & 0xffff) as usize >= COMMANDS_LEN + size_of::<Frame>()
    }
}

impl phy::Device for Lan9118 {
    type RxToken<'a> = Incoming<'a>;
    type TxToken<'a> = Outgoing<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Incoming<'_>, Outgoing<'_>)> {
        let is_ready = self.has_frame() && self.has_room();
        is_ready.then_some((Incoming(self.incoming), Outgoing(self.outgoing)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Outgoing<'_>> {
        self.has_room().then_some(Outgoing(self.outgoing))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = MAX_FRAME;
        capabilities
    }
}

/// The right to take the frame that waits.
pub struct Incoming<'a>(&'a mut Frame);

impl phy::RxToken for Incoming<'_> {
    /// A damaged or overlong frame is given as an empty one.
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        const DAMAGED: u32 = 1 << 15;
        let status = Register::ReceiveStatus.read();
        let len = (status >> 16 & 0x3fff) as usize;
        for index in 0..len.div_ceil(4) {
            let word = Register::ReceiveData.read();
            if let Some(place) = self.0.get_mut(index) {
                *place = word.to_le_bytes();
            }
        }
        let frame = self.0.as_flattened().get(..len.saturating_sub(CHECKSUM_LEN));
        take(frame.filter(|_| status & DAMAGED == 0).unwrap_or_default())
    }
}

/// The right to send one frame.
pub struct Outgoing<'a>(&'a mut Frame);

impl phy::TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        const FIRST_AND_LAST: u32 = 1 << 13 | 1 << 12;
        let len = if len < MAX_FRAME { len } else { MAX_FRAME };
        let result = fill(self.0.as_flattened_mut().get_mut(..len).unwrap_or_default());
        Register::TransmitData.write(FIRST_AND_LAST | len as u32);
        Register::TransmitData.write(len as u32);
        for &word in self.0.iter().take(len.div_ceil(4)) {
            Register::TransmitData.write(u32::from_le_bytes(word));
        }
        result
    }
}

#[derive(Clone, Copy)]
enum Register {
    ReceiveData = 0x00,
    TransmitData = 0x20,
    ReceiveStatus = 0x40,
    ByteTest = 0x64,
    TransmitConfig = 0x70,
    ReceiveLevels = 0x7c,
    TransmitLevels = 0x80,
    MacCommand = 0xa4,
    MacData = 0xa8,
}

impl Register {
    const BASE: usize = 0x4020_0000;

    fn address(self) -> *mut u32 {
        core::ptr::with_exposed_provenance_mut(Self::BASE + self as usize)
    }

    fn read(self) -> u32 {
        // SAFETY: the board has this register, and the controller touches no memory.
        unsafe { self.address().read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as in `read`.
        unsafe { self.address().write_volatile(value) }
    }
}

/// The registers that are reached through `MacCommand`.
#[derive(Clone, Copy)]
enum MacRegister {
    Control = 1,
    AddressHigh = 2,
    AddressLow = 3,
    PhyAccess = 6,
    PhyData = 7,
}

impl MacRegister {
    fn write(self, value: u32) {
        const BUSY: u32 = 1 << 31;
        Register::MacData.write(value);
        Register::MacCommand.write(BUSY | self as u32);
        while Register::MacCommand.read() & BUSY != 0 {}
    }
}
