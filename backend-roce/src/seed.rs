//! Numbers that a peer cannot guess.

use core::fmt;
use core::hash::Hasher;

use siphasher::sip::SipHasher13;

/// The secret from which a device draws its keys, QP numbers and first sequence numbers.
///
/// Any bytes work. Only bytes from a random source keep a peer from guessing keys, and keep a
/// restarted device from accepting packets that were meant for its earlier self.
pub struct Seed {
    secret: [u8; 16],
    drawn: u64,
}

impl Seed {
    /// A seed of these bytes.
    pub const fn new(secret: [u8; 16]) -> Self {
        Self { secret, drawn: 0 }
    }

    /// A seed from the operating system.
    ///
    /// # Errors
    /// If the system has no random source.
    #[cfg(feature = "std")]
    pub fn from_os() -> Result<Self, rclink::SetupError> {
        use rustix::rand::{GetRandomFlags, getrandom};
        let mut secret = [0; 16];
        // A request this short is never cut short.
        rustix::io::retry_on_intr(|| getrandom(&mut secret, GetRandomFlags::empty())).map_err(
            |errno| {
                let (kind, remedy) = (rclink::SetupErrorKind::Device, "allow getrandom");
                rclink::SetupError::new(kind, "seeding a RoCE device", remedy)
                    .with_os_error(errno.raw_os_error())
            },
        )?;
        Ok(Self::new(secret))
    }

    #[inline(never)]
    pub(crate) fn draw(&mut self) -> u32 {
        self.drawn = self.drawn.wrapping_add(1);
        let mut hasher = SipHasher13::new_with_key(&self.secret);
        hasher.write_u64(self.drawn);
        hasher.finish() as u32
    }
}

impl fmt::Debug for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Seed(..)")
    }
}
