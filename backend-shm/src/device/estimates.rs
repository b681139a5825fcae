//! What shared memory costs, for the choice of protocol. `tools/compare --protocols` checks it.

use rclink::device::Performance;

/// Intel's cores pass cache lines at half the rate of AMD's, and enter the kernel for half the
/// price, which moves every crossing. The figures are from a Xeon and from an EPYC.
pub fn performance(has_kernel_copies: bool) -> Performance {
    let is_intel = is_intel();
    let pick = |intel, other| if is_intel { intel } else { other };
    let mut performance = Performance::new();
    performance.latency_ns = pick(150, 100);
    performance.overhead_ns = pick(40, 25);
    performance.bandwidth_mb_s = pick(10_500, 21_000);
    performance.copy_mb_s = pick(25_000, 100_000);
    performance.own_memory_mb_s = pick(35_000, 23_000);
    if has_kernel_copies {
        performance.rma_mb_s = pick(19_000, 10_500);
        performance.rma_overhead_ns = pick(900, 2800);
    } else {
        // Requests go through the ring.
        performance.rma_mb_s = performance.bandwidth_mb_s / 10 * 9;
        performance.rma_overhead_ns = 400;
    }
    performance.cpu_copies = has_kernel_copies;
    // With the cache misses that a peer takes to check the new key.
    performance.registration_ns = pick(400, 700);
    performance.registration_ns_per_kib = 0;
    performance
}

#[cfg(target_arch = "x86_64")]
fn is_intel() -> bool {
    std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu"
}

#[cfg(not(target_arch = "x86_64"))]
fn is_intel() -> bool {
    false
}
