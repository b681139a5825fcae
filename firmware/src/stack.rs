//! The stack's high-water mark. `cortex-m-rt` paints the stack at reset.

use cortex_m_rt::STACK_PAINT_VALUE;

unsafe extern "C" {
    static _stack_start: u32;
    static _stack_end: u32;
}

/// The most bytes of stack that have been in use since reset, interrupts included.
pub fn peak() -> usize {
    let (top, bottom) = ((&raw const _stack_start).addr(), (&raw const _stack_end).addr());
    let is_used = |&address: &usize| {
        let word = core::ptr::with_exposed_provenance::<u32>(address);
        // SAFETY: it is an aligned word of RAM, and the search ends before any that is in use now.
        unsafe { word.read_volatile() != STACK_PAINT_VALUE }
    };
    top - (bottom / 4..top / 4).map(|word| word * 4).find(is_used).unwrap_or(top)
}
