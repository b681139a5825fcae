//! A driver for the board's LAN9118. It knows nothing of RDMA. It has met only QEMU's model, so it
//! leaves the PHY's negotiation alone.

mod embassy;
mod polled;
mod registers;

use static_cell::ConstStaticCell;

use self::registers::{MacRegister, PhyRegister, Register};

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
    mac: [u8; 6],
    /// What the PHY said after its latest interrupt, or `None` before those have been set up.
    is_link_up: Option<bool>,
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
        Some(Self { incoming, outgoing, mac, is_link_up: None })
    }

    /// Has the PHY return every frame, and put none on the wire.
    pub fn loop_back(&mut self) {
        const LOOPBACK_AT_100_FULL: u32 = 1 << 14 | 1 << 13 | 1 << 8;
        PhyRegister::Control.write(LOOPBACK_AT_100_FULL);
    }

    fn has_frame(&self) -> bool {
        Register::ReceiveLevels.read() >> 16 & 0xff != 0
    }

    fn has_room(&self) -> bool {
        (Register::TransmitLevels.read() & 0xffff) as usize >= COMMANDS_LEN + size_of::<Frame>()
    }
}

/// The right to take the frame that waits.
pub struct Incoming<'a>(&'a mut Frame);

impl<'a> Incoming<'a> {
    /// A damaged or overlong frame is given as an empty one.
    fn read(self) -> &'a mut [u8] {
        const DAMAGED: u32 = 1 << 15;
        let status = Register::ReceiveStatus.read();
        let len = (status >> 16 & 0x3fff) as usize;
        for index in 0..len.div_ceil(4) {
            let word = Register::ReceiveData.read();
            if let Some(place) = self.0.get_mut(index) {
                *place = word.to_le_bytes();
            }
        }
        let frame = self.0.as_flattened_mut().get_mut(..len.saturating_sub(CHECKSUM_LEN));
        frame.filter(|_| status & DAMAGED == 0).unwrap_or_default()
    }
}

/// The right to send one frame.
pub struct Outgoing<'a>(&'a mut Frame);

impl Outgoing<'_> {
    fn send<R>(self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let len = if len < MAX_FRAME { len } else { MAX_FRAME };
        let result = fill(self.0.as_flattened_mut().get_mut(..len).unwrap_or_default());
        self.write(len);
        result
    }

    fn write(self, len: usize) {
        const FIRST_AND_LAST: u32 = 1 << 13 | 1 << 12;
        Register::TransmitData.write(FIRST_AND_LAST | len as u32);
        Register::TransmitData.write(len as u32);
        for &word in self.0.iter().take(len.div_ceil(4)) {
            Register::TransmitData.write(u32::from_le_bytes(word));
        }
    }
}
