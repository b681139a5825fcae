//! The invariant CRC, which covers all of an IP packet that no router may change.

pub const ICRC_LEN: usize = 4;
/// An IPv4 header with no options, and a UDP header.
pub const IP_UDP_LEN: usize = 28;

/// InfiniBand's local route header, which RoCE lacks, counts as ones.
const ROUTE_HEADER: usize = 8;
const BASE_HEADER: usize = 12;
/// The bytes that count as ones, from the IP header's start: the type of service, the time to
/// live, both checksums, and the congestion bits of the base transport header.
const VARIANT: [usize; 7] = [1, 8, 10, 11, 26, 27, IP_UDP_LEN + 4];

/// The ICRC of `packet` behind `headers`, or `None` if it has no base transport header.
pub fn icrc(headers: &[u8; IP_UDP_LEN], packet: &[u8]) -> Option<[u8; ICRC_LEN]> {
    let (base, rest) = packet.split_first_chunk::<BASE_HEADER>()?;
    let mut masked = [0xff; ROUTE_HEADER + IP_UDP_LEN + BASE_HEADER];
    *masked.get_mut(ROUTE_HEADER..)?.first_chunk_mut()? = *headers;
    *masked.last_chunk_mut()? = *base;
    for offset in VARIANT {
        *masked.get_mut(ROUTE_HEADER + offset)? = 0xff;
    }
    Some(crc32([&masked, rest]).to_le_bytes())
}

#[cfg(feature = "std")]
fn crc32(parts: [&[u8]; 2]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    parts.into_iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// With a table of 1 KiB, where `crc32fast` has 16.
#[cfg(not(feature = "std"))]
fn crc32(parts: [&[u8]; 2]) -> u32 {
    static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
    let mut digest = CRC.digest();
    parts.into_iter().for_each(|part| digest.update(part));
    digest.finalize()
}
