//! What a device has seen.

/// The packets and setbacks of a device since it was made. Each count wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Counters {
    /// Packets given to the link.
    pub sent: u32,
    /// Those of them that were requests which had been sent before.
    pub retransmitted: u32,
    /// Packets taken from the link.
    pub received: u32,
    /// Those of them that were malformed, or not from the peer of a QP.
    pub ignored: u32,
    /// Requests that came a second time.
    pub duplicates: u32,
    /// Requests that came before their turn.
    pub out_of_sequence: u32,
    /// Sends that found no receive buffer here.
    pub not_ready: u32,
    /// Requests that were invalid or broke the rules of a key, and so ended their connection.
    pub refused: u32,
    /// Waits for an answer that ran out.
    pub timeouts: u32,
    /// NAKs for a loss that only a NIC's silence showed.
    pub unprompted_naks: u32,
    /// Congestion notification packets (CNPs) with which it answered ECN marks.
    pub cnps_sent: u32,
    /// CNPs from its peers.
    pub cnps_received: u32,
}

#[inline]
pub const fn count(counter: &mut u32) {
    *counter = counter.wrapping_add(1);
}
