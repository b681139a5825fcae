//! The random token by which a connection proves that it was asked for.

use std::fmt;

use rustix::io::{self, Errno};
use rustix::rand::{GetRandomFlags, getrandom};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Token(pub [u8; Self::LEN]);

impl Token {
    pub const LEN: usize = 16;

    pub fn random() -> Result<Self, Errno> {
        let mut bytes = [0; Self::LEN];
        io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
        Ok(Self(bytes))
    }

    /// Compares in a time that does not tell a stranger how much of a guess was right.
    pub fn is_proved_by(self, guess: Self) -> bool {
        u128::from_ne_bytes(self.0) ^ u128::from_ne_bytes(guess.0) == 0
    }
}

/// It is a secret, so it stays out of logs.
impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
