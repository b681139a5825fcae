//! The server's word, to which each iteration of an atomic test adds one.

use anyhow::{Result, ensure};
use rclink::Region;

use super::plan::Plan;

/// What the word holds after so many iterations. It starts from a value that fills every byte.
#[inline]
pub fn after(plan: &Plan, iterations: u64) -> u64 {
    truncate(plan, plan.seed.wrapping_add(iterations))
}

#[inline]
fn truncate(plan: &Plan, value: u64) -> u64 {
    if plan.size == 4 { (value as u32).into() } else { value }
}

pub fn start(plan: &Plan, region: &mut Region) -> Result<()> {
    let start = after(plan, 0);
    Ok(if plan.size == 4 { region.store(0, start as u32) } else { region.store(0, start) }?)
}

/// In a verified run, checks what the iteration with this number `found`.
#[inline]
pub fn check_fetched(plan: &Plan, number: u64, found: u64) -> Result<()> {
    let expected = after(plan, number);
    ensure!(
        found == expected || !plan.verify,
        "verification failed: operation {number} fetched {found:#x}, not {expected:#x}"
    );
    Ok(())
}

pub fn check_total(plan: &Plan, region: &Region) -> Result<()> {
    let word = if plan.size == 4 { region.load::<u32>(0)?.into() } else { region.load(0)? };
    let (counted, total) = (truncate(plan, u64::wrapping_sub(word, plan.seed)), plan.total());
    ensure!(counted == truncate(plan, total), "the server counted {counted} of {total}");
    Ok(())
}
