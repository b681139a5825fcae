//! A worker's name: where it listens, and the token that a caller must show.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};
use std::str::FromStr;

use rclink::{Error, Invalid};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::connection::token::Token;

/// As in rclink's other formats, a letter and then a version.
const FORMAT: [u8; 2] = [b'N', 1];

/// All that another worker needs in order to reach this one.
///
/// Whoever has it can connect, so hand it only to the workers of the job. As text it is 32
/// hexadecimal digits, `@` and the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    address: SocketAddr,
    pub(super) token: Token,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Packed {
    format: [u8; 2],
    port: U16,
    /// An IPv4 address is mapped.
    ip: [u8; 16],
    scope: U32,
    token: [u8; Token::LEN],
}

impl Name {
    /// The bytes in a packed name.
    pub const LEN: usize = 40;

    pub(super) fn new(address: SocketAddr, token: Token) -> Self {
        let address = match (address, address.ip().to_canonical()) {
            (SocketAddr::V6(v6), ip) if ip.is_ipv6() => {
                SocketAddrV6::new(*v6.ip(), v6.port(), 0, v6.scope_id()).into()
            }
            (_, ip) => SocketAddr::new(ip, address.port()),
        };
        Self { address, token }
    }

    /// The name of a server that is known by its address alone. It has no secret, so whoever can reach
    /// a worker that [listens as](super::ByName::listen_as) this can connect.
    pub fn public(address: SocketAddr) -> Self {
        Self::new(address, Token::default())
    }

    /// Where its worker listens.
    pub const fn address(&self) -> SocketAddr {
        self.address
    }

    /// Packs the name, to be sent to the others by any means.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let (ip, scope) = match self.address {
            SocketAddr::V4(address) => (address.ip().to_ipv6_mapped(), 0),
            SocketAddr::V6(address) => (*address.ip(), address.scope_id()),
        };
        let (port, scope) = (self.address.port().into(), scope.into());
        transmute!(Packed { format: FORMAT, port, ip: ip.octets(), scope, token: self.token.0 })
    }

    /// Unpacks what [`to_bytes`](Self::to_bytes) made.
    ///
    /// # Errors
    /// [`Invalid::Malformed`] or [`Invalid::UnknownVersion`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        match *bytes {
            [letter, version, ..] if letter == FORMAT[0] && version != FORMAT[1] => {
                Err(Invalid::UnknownVersion(version).into())
            }
            _ => {
                let packed = Packed::read_from_bytes(bytes).ok().filter(|it| it.format == FORMAT);
                let Packed { port, ip, scope, token, .. } = packed.ok_or(Invalid::Malformed)?;
                let address = SocketAddrV6::new(Ipv6Addr::from(ip), port.get(), 0, scope.get());
                Ok(Self::new(address.into(), Token(token)))
            }
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}@{}", u128::from_be_bytes(self.token.0), self.address)
    }
}

/// White space round a name is ignored, and so is a file's byte-order mark.
impl FromStr for Name {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let (digits, address) = text.split_once('@').ok_or(BadName("it has no `@`"))?;
        let is_hex =
            digits.len() == 2 * Token::LEN && digits.bytes().all(|it| it.is_ascii_hexdigit());
        let token = u128::from_str_radix(digits, 16).ok().filter(|_| is_hex);
        let token = token.ok_or(BadName("it does not start with 32 hexadecimal digits"))?;
        let address = address
            .parse()
            .map_err(|_| BadName("it does not end with an IP address and a port"))?;
        Ok(Self::new(address, Token(token.to_be_bytes())))
    }
}

/// Text that is no [`Name`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadName(&'static str);

impl fmt::Display for BadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this is not a worker's name: {}", self.0)
    }
}

impl std::error::Error for BadName {}
