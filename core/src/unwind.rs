//! Staying consistent when the program's own code unwinds through ours.

struct Guard<'a, T, F: FnOnce(&mut T)> {
    subject: &'a mut T,
    repair: Option<F>,
}

impl<T, F: FnOnce(&mut T)> Drop for Guard<'_, T, F> {
    #[inline]
    fn drop(&mut self) {
        if let Some(repair) = self.repair.take() {
            repair(self.subject);
        }
    }
}

/// Runs `action`, and `repair` only if that unwinds.
#[cfg_attr(target_os = "none", inline)]
#[cfg_attr(not(target_os = "none"), inline(always))]
pub fn guarded<T, R>(
    subject: &mut T,
    action: impl FnOnce(&mut T) -> R,
    repair: impl FnOnce(&mut T),
) -> R {
    let mut guard = Guard { subject, repair: Some(repair) };
    let result = action(guard.subject);
    guard.repair = None;
    result
}
