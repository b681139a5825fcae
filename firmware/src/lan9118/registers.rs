//! The LAN9118's three banks of registers.

#[derive(Clone, Copy)]
pub enum Register {
    ReceiveData = 0x00,
    TransmitData = 0x20,
    ReceiveStatus = 0x40,
    InterruptConfig = 0x54,
    InterruptStatus = 0x58,
    InterruptEnable = 0x5c,
    ByteTest = 0x64,
    InterruptLevels = 0x68,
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

    pub fn read(self) -> u32 {
        // SAFETY: the board has this register, and the controller touches no memory.
        unsafe { self.address().read_volatile() }
    }

    pub fn write(self, value: u32) {
        // SAFETY: as in `read`.
        unsafe { self.address().write_volatile(value) }
    }
}

/// The registers that are reached through `MacCommand`.
#[derive(Clone, Copy)]
pub enum MacRegister {
    Control = 1,
    AddressHigh = 2,
    AddressLow = 3,
    PhyAccess = 6,
    PhyData = 7,
}

impl MacRegister {
    const BUSY: u32 = 1 << 31;

    pub fn read(self) -> u32 {
        const READ: u32 = 1 << 30;
        self.command(READ);
        Register::MacData.read()
    }

    pub fn write(self, value: u32) {
        Register::MacData.write(value);
        self.command(0);
    }

    fn command(self, direction: u32) {
        Register::MacCommand.write(Self::BUSY | direction | self as u32);
        while Register::MacCommand.read() & Self::BUSY != 0 {}
    }
}

/// The registers of the internal PHY, which are reached through `PhyAccess`.
#[derive(Clone, Copy)]
pub enum PhyRegister {
    Control = 0,
    Status = 1,
    InterruptSource = 29,
    InterruptMask = 30,
}

impl PhyRegister {
    pub fn read(self) -> u32 {
        self.command(0);
        MacRegister::PhyData.read()
    }

    pub fn write(self, value: u32) {
        const WRITE: u32 = 1 << 1;
        MacRegister::PhyData.write(value);
        self.command(WRITE);
    }

    fn command(self, direction: u32) {
        const INTERNAL_PHY: u32 = 1 << 11;
        const BUSY: u32 = 1 << 0;
        MacRegister::PhyAccess.write(INTERNAL_PHY | (self as u32) << 6 | direction | BUSY);
        while MacRegister::PhyAccess.read() & BUSY != 0 {}
    }
}
