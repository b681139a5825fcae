//! Copying the bytes of a message.

/// `copy_nonoverlapping`, with no call for the lengths at which the call would cost the most.
///
/// # Safety
/// As for [`core::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy_message(from: &[u8], to: *mut u8) {
    let (from, len) = (from.as_ptr(), from.len());
    // SAFETY: the caller's promise. The two words, which may overlap, lie within the length.
    unsafe {
        if (8..=16).contains(&len) {
            to.copy_from_nonoverlapping(from, 8);
            to.add(len - 8).copy_from_nonoverlapping(from.add(len - 8), 8);
        } else if len > 0 {
            core::hint::cold_path();
            to.copy_from_nonoverlapping(from, len);
        }
    }
}
