//! The devices that this one sends to. All the QPs to one device share one window, because it is
//! that device's buffer which the window protects. Those that find it full take turns.
//!
//! No window is shared between devices, so one that has stopped holds up nothing but its own QPs.

use core::net::Ipv4Addr;

use rclink::SetupError;
use rclink::device::QpSlot;
use rclink::storage::{Arena, Table};

use super::ready_list::{Links, Queue};

struct Destination {
    address: Ipv4Addr,
    /// The QPs that have a [`Seat`] here. With none, the entry is free.
    qps: u16,
    /// The most packets in flight.
    window: u16,
    in_flight: u32,
    waiting: Queue,
    /// The seats that have been given out.
    seats: u32,
    /// The seats up to this one are with a device that has closed. A later one may be with its
    /// successor at the same address.
    closed_through: u32,
}

impl Destination {
    fn new(address: Ipv4Addr) -> Self {
        let waiting = Queue::default();
        Self { address, qps: 0, window: 0, in_flight: 0, waiting, seats: 0, closed_through: 0 }
    }
}

/// A QP's part in its destination.
pub struct Seat {
    index: u16,
    number: u32,
    /// The packets that the destination counts as this QP's.
    in_flight: u32,
}

pub struct Destinations {
    table: Table<Destination>,
    /// No entry from here on has been used.
    used: u16,
    links: Links,
}

impl Destinations {
    pub const fn storage_bytes(qps: usize) -> usize {
        Arena::table_bytes::<Destination>(qps) + Links::storage_bytes(qps)
    }

    pub fn new(arena: &mut Arena, qps: usize) -> Result<Self, SetupError> {
        let table = arena.table(qps, |_| Destination::new(Ipv4Addr::UNSPECIFIED))?;
        Ok(Self { table, used: 0, links: Links::new(arena, qps)? })
    }

    /// There is an entry for each QP, so a QP that has no seat always gets one.
    pub fn join(&mut self, address: Ipv4Addr, window: u16) -> Option<Seat> {
        let used = || self.table.iter().take(self.used.into());
        let known = used().position(|entry| entry.address == address);
        let index = known.or_else(|| used().position(|entry| entry.qps == 0));
        let index = index.map_or(self.used, |index| index as u16);
        let entry = self.table.get_mut(usize::from(index))?;
        if entry.qps == 0 {
            *entry = Destination::new(address);
        }
        entry.qps += 1;
        entry.window = window;
        entry.seats = entry.seats.saturating_add(1);
        self.used = self.used.max(index + 1);
        Some(Seat { index, number: entry.seats, in_flight: 0 })
    }

    /// Returns the QP whose turn that makes it.
    pub fn leave(&mut self, slot: QpSlot, mut seat: Seat) -> Option<QpSlot> {
        let entry = self.table.at_mut(seat.index.into());
        entry.qps -= 1;
        entry.waiting.remove(slot, &mut self.links);
        self.settle(&mut seat, 0)
    }

    /// The most packets that a QP may have in flight now: none while it is another's turn.
    #[inline]
    pub fn share(&self, slot: QpSlot, seat: &Seat) -> u32 {
        let entry = self.table.at(seat.index.into());
        if entry.waiting.first(&self.links).is_some_and(|first| first != slot) {
            return 0;
        }
        u32::from(entry.window).saturating_sub(entry.in_flight - seat.in_flight)
    }

    /// Ends the turn of a QP that has had room.
    #[inline]
    pub fn end_turn(&mut self, slot: QpSlot, seat: &Seat) {
        let waiting = &mut self.table.at_mut(seat.index.into()).waiting;
        if waiting.first(&self.links) == Some(slot) {
            waiting.pop(&mut self.links);
        }
    }

    pub fn await_turn(&mut self, slot: QpSlot, seat: &Seat) {
        self.table.at_mut(seat.index.into()).waiting.push(slot, &mut self.links);
    }

    /// Counts the packets that a QP has in flight. Returns the QP whose turn it is, if there is room.
    #[inline]
    pub fn settle(&mut self, seat: &mut Seat, in_flight: u32) -> Option<QpSlot> {
        let entry = self.table.at_mut(seat.index.into());
        entry.in_flight = entry.in_flight - seat.in_flight + in_flight;
        seat.in_flight = in_flight;
        entry.waiting.first(&self.links).filter(|_| entry.in_flight < entry.window.into())
    }

    /// The device has closed since `seat` was taken. A host reports that for only a few packets a
    /// second, so one report must do for every QP.
    pub fn close(&mut self, seat: &Seat) {
        let entry = self.table.at_mut(seat.index.into());
        entry.closed_through = entry.closed_through.max(seat.number);
    }

    pub fn is_closed(&self, seat: &Seat) -> bool {
        seat.number <= self.table.at(seat.index.into()).closed_through
    }
}
