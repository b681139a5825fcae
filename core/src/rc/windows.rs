//! Ending the access that one transfer was given, by a memory window or a registration.
//!
//! ```text
//! Bound -> Due -> Invalidating -> Invalid     the device keeps it for the next transfer
//!   '-------'----------'--------> Orphaned    its endpoint has ended, so the device destroys it
//! ```
//!
//! An invalidation is control traffic, so queued data and a closed flow-control window do not hold
//! it up.

use super::RcIface;
use super::state::{BoundWindow, PendingControl, Seq, WindowState};
use crate::collections::Slot;
use crate::device::DeviceOps;
use crate::ops::Handler;

pub const HAS_WINDOWS: bool = !crate::IS_MICROCONTROLLER;

/// What has come of ending a transfer's access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Ended,
    /// The handler will hear [`on_window_closed`](Handler::on_window_closed). Ask again then.
    Invalidating,
    /// The device or a peer is still using the memory. Ask again later.
    Refused,
}

impl<D: DeviceOps> RcIface<D> {
    /// Ends the registration or the window in `slot`, or begins to.
    pub(crate) fn end_transfer(&mut self, slot: Slot, user_data: u64) -> Ending {
        let window = self.registry[slot].window.filter(|_| HAS_WINDOWS);
        match window.map(|window| (window.state, window.endpoint)) {
            Some((WindowState::Due | WindowState::Invalidating(_), _)) => Ending::Invalidating,
            Some((WindowState::Invalid, _)) => {
                self.device.release_window(slot.into());
                self.registry.remove(slot);
                Ending::Ended
            }
            Some((WindowState::Bound, endpoint))
                if self.connections.get(endpoint).is_some_and(|it| it.is_connected) =>
            {
                let due = BoundWindow { endpoint, state: WindowState::Due, user_data };
                self.registry[slot].window = Some(due);
                self.connections[endpoint.slot()].windows_due.push_back(&mut self.registry, slot);
                self.send_control(endpoint.slot(), PendingControl::INVALIDATE);
                Ending::Invalidating
            }
            _ if self.deregister_slot(slot).is_ok() => Ending::Ended,
            _ => Ending::Refused,
        }
    }

    pub(crate) fn is_window(&self, slot: Slot) -> bool {
        HAS_WINDOWS && self.registry[slot].window.is_some()
    }

    /// The invalidation of the endpoint's first due window has been posted as `seq`.
    pub(super) fn sent_invalidation(&mut self, slot: Slot, seq: Seq) {
        let connection = &mut self.connections[slot];
        if let Some(window) = connection.windows_due.pop_front(&mut self.registry) {
            connection.windows_closing.push_back(&mut self.registry, window);
            self.set_window_state(window, WindowState::Invalidating(seq));
            self.sends_due = true;
        }
    }

    /// Reports the windows whose invalidations are up to `last`, or all those of an endpoint whose
    /// work has failed.
    #[inline]
    pub(super) fn retire_windows(
        &mut self,
        slot: Slot,
        last: Seq,
        has_succeeded: bool,
        handler: &mut impl Handler<Self>,
    ) {
        if !HAS_WINDOWS {
            return;
        }
        let connection = &mut self.connections[slot];
        if !has_succeeded {
            connection.windows_closing.prepend(&mut self.registry, &mut connection.windows_due);
        }
        while let Some(first) = self.connections[slot].windows_closing.front()
            && let Some(window) = self.registry[first].window
        {
            let state = match window.state {
                _ if !has_succeeded => WindowState::Orphaned,
                WindowState::Invalidating(seq) if seq.is_up_to(last) => WindowState::Invalid,
                _ => return,
            };
            self.connections[slot].windows_closing.pop_front(&mut self.registry);
            self.set_window_state(first, state);
            handler.on_window_closed(window.user_data);
        }
    }

    fn set_window_state(&mut self, slot: Slot, state: WindowState) {
        self.registry[slot].window.iter_mut().for_each(|window| window.state = state);
    }
}
