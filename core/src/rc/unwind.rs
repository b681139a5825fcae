//! Keeping an iface consistent when the program's handler unwinds through it.

use super::RcIface;
use crate::device::DeviceOps;

struct Guard<'a, D: DeviceOps, F: FnOnce(&mut RcIface<D>)> {
    iface: &'a mut RcIface<D>,
    repair: Option<F>,
}

impl<D: DeviceOps, F: FnOnce(&mut RcIface<D>)> Drop for Guard<'_, D, F> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(repair) = self.repair.take() {
            repair(self.iface);
        }
    }
}

impl<D: DeviceOps> RcIface<D> {
    /// Runs `action`, and `repair` only if that unwinds. `repair` calls no handler.
    #[inline(always)]
    pub(super) fn guarded<R>(
        &mut self,
        action: impl FnOnce(&mut Self) -> R,
        repair: impl FnOnce(&mut Self),
    ) -> R {
        let mut guard = Guard { iface: self, repair: Some(repair) };
        let result = action(guard.iface);
        guard.repair = None;
        result
    }
}
