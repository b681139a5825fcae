//! A port's bandwidth, from the codes for its speed and width.

use rclink::Mtu;

/// The local route header, the transport header and both checksums.
const INFINIBAND_OVERHEAD: u64 = 8 + 12 + 4 + 2;
/// Ethernet's framing and gap, the IP, UDP and transport headers, and the checksum.
const ROCE_OVERHEAD: u64 = 38 + 20 + 8 + 12 + 4;

/// The megabytes of payload that fit the link each second, if the codes are known ones.
pub fn payload_mb_s(speed: u8, width: u8, mtu: Mtu, ethernet: bool) -> Option<u32> {
    // Ethernet ports use the code with their nominal rate, which is already net of line coding.
    let lane_mbit_s: u64 = match speed {
        1 | 2 | 4 => u64::from(speed) * if ethernet { 2500 } else { 2000 },
        8 => 10_000,
        16 => 13_636,
        32 => 25_000,
        64 => 50_000,
        128 => 100_000,
        _ => return None,
    };
    let lanes = match width {
        1 => 1,
        2 => 4,
        4 => 8,
        8 => 12,
        16 => 2,
        _ => return None,
    };
    let payload = mtu.bytes() as u64;
    let packet = payload + if ethernet { ROCE_OVERHEAD } else { INFINIBAND_OVERHEAD };
    u32::try_from(lane_mbit_s * lanes * payload / packet / 8).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_that_of_the_lanes_less_coding_and_headers() {
        let (qdr, edr, one_lane, four_lanes) = (4, 32, 1, 2);
        assert_eq!(payload_mb_s(edr, four_lanes, Mtu::Bytes4096, false), Some(12_421));
        assert_eq!(payload_mb_s(qdr, four_lanes, Mtu::Bytes4096, false), Some(3974));
        assert_eq!(payload_mb_s(qdr, one_lane, Mtu::Bytes1024, true), Some(1157));
        assert_eq!(payload_mb_s(0, four_lanes, Mtu::Bytes4096, true), None);
        assert_eq!(payload_mb_s(edr, 0, Mtu::Bytes4096, true), None);
    }
}
