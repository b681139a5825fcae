//! How many packets may be in flight: it halves on loss or congestion, and grows back as TCP's does.

#[derive(Default)]
pub struct Window {
    size: u16,
    /// Below this it doubles in each round trip. From here up it gains one packet.
    threshold: u16,
    /// Packets answered towards that one.
    answered: u32,
    /// The packets still in flight that were sent before congestion last halved it.
    stale: u32,
}

impl Window {
    pub const fn new(limit: u16) -> Self {
        Self { size: limit, threshold: limit, answered: 0, stale: 0 }
    }

    pub const fn size(&self) -> u32 {
        self.size as u32
    }

    #[inline]
    pub fn grow(&mut self, packets: u32, limit: u16) {
        if self.stale > 0 {
            self.stale = self.stale.saturating_sub(packets);
        } else if self.size < self.threshold {
            self.size = (self.size() + packets).min(self.threshold.into()) as u16;
        } else if self.size < limit {
            self.answered += packets;
            if self.answered >= self.size() {
                self.size += 1;
                self.answered = 0;
            }
        }
    }

    pub fn halve(&mut self) {
        // With two in flight, the second can show that the first was lost.
        *self = Self::new((self.threshold.max(self.size) / 2).max(self.threshold.min(2)));
    }

    /// Halves it at most once in a round trip, since no sooner can that show any effect.
    pub fn on_congestion(&mut self, in_flight: u32) {
        if self.stale == 0 {
            *self = Self { stale: in_flight, ..Self::new((self.size / 2).max(1)) };
        }
    }

    /// Lets one packet try alone.
    pub fn restart(&mut self) {
        self.threshold = self.threshold.max(self.size);
        self.size = 1;
    }
}
