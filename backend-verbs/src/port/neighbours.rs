//! Finding a RoCE peer's Ethernet address without blocking.
//!
//! Linux looks for it inside `ibv_modify_qp`, waits for up to a second, and gives up before its second
//! ARP request. So an empty datagram goes to the peer's discard port first. It stays charged to its
//! socket until the kernel has the address, and reading that charge needs no privilege.

use std::net::{IpAddr, UdpSocket};
use std::time::{Duration, Instant};

use rclink::device::Resolution;

use super::gid::GidEntry;
use crate::sys::{queued_bytes, send_through};

const DISCARD_PORT: u16 = 9;
/// Linux asks three times, a second apart, and then starts again for the next datagram.
const PATIENCE: Duration = Duration::from_millis(3500);
/// The least time that the second datagram has, however late the first is seen to have left.
const SECOND_CHANCE: Duration = Duration::from_millis(100);
/// How long an outcome stands.
const LIFETIME: Duration = Duration::from_secs(1);
/// Each takes a socket. A further peer waits for its turn.
const MAX_PENDING: usize = 64;

enum State {
    /// The kernel also drops a datagram when it gives up, so the first one's leaving proves nothing.
    AwaitingFirst(UdpSocket),
    AwaitingSecond(UdpSocket),
    Over(Resolution),
}

struct Neighbour {
    ip: IpAddr,
    state: State,
    began: Instant,
    /// When the search fails or, once it is over, its outcome lapses.
    deadline: Instant,
}

#[derive(Default)]
pub struct Neighbours(Vec<Neighbour>);

impl Neighbours {
    /// Starts or goes on with the search for `ip`, as seen from `own`.
    pub fn resolve(&mut self, own: &GidEntry, ip: IpAddr) -> Resolution {
        self.expire();
        if !self.0.iter().any(|neighbour| neighbour.ip == ip) {
            if self.0.iter().filter(|neighbour| neighbour.is_pending()).count() == MAX_PENDING {
                return Resolution::Pending;
            }
            // Where no datagram can be sent, the kernel's own search is all that there is.
            let state =
                ask(own, ip).map_or(State::Over(Resolution::Resolved), State::AwaitingFirst);
            let began = Instant::now();
            self.0.push(Neighbour { ip, state, began, deadline: began + PATIENCE });
        }
        let found = self.0.iter_mut().find(|neighbour| neighbour.ip == ip);
        found.map_or(Resolution::Resolved, |neighbour| neighbour.poll(own))
    }

    /// How long the search for `ip` has been going on.
    pub fn age(&self, ip: IpAddr) -> Option<Duration> {
        self.0
            .iter()
            .find(|neighbour| neighbour.ip == ip)
            .map(|neighbour| neighbour.began.elapsed())
    }

    /// Has the next question about `ip` start a new search.
    pub fn forget(&mut self, ip: IpAddr) {
        self.0.retain(|neighbour| neighbour.ip != ip);
    }

    /// Drops old outcomes, and closes the sockets of searches that nobody has asked about since.
    pub fn expire(&mut self) {
        self.0.retain(|neighbour| {
            let grace = if neighbour.is_pending() { PATIENCE } else { Duration::ZERO };
            Instant::now() < neighbour.deadline + grace
        });
    }
}

impl Neighbour {
    const fn is_pending(&self) -> bool {
        !matches!(self.state, State::Over(_))
    }

    fn poll(&mut self, own: &GidEntry) -> Resolution {
        let has_left = |socket: &UdpSocket| queued_bytes(socket).unwrap_or(0) == 0;
        let outcome = match &self.state {
            State::Over(outcome) => return *outcome,
            State::AwaitingFirst(socket) if has_left(socket) => {
                self.state = ask(own, self.ip)
                    .map_or(State::Over(Resolution::Resolved), State::AwaitingSecond);
                self.deadline = self.deadline.max(Instant::now() + SECOND_CHANCE);
                return self.poll(own);
            }
            State::AwaitingSecond(socket) if has_left(socket) => Resolution::Resolved,
            _ if Instant::now() >= self.deadline => Resolution::Failed,
            _ => return Resolution::Pending,
        };
        self.state = State::Over(outcome);
        self.deadline = Instant::now() + LIFETIME;
        outcome
    }
}

/// Sends an empty datagram along the route that RoCE packets from `own` would take.
fn ask(own: &GidEntry, ip: IpAddr) -> Option<UdpSocket> {
    let socket = own.bind()?;
    socket.set_nonblocking(true).ok()?;
    send_through(&socket, ip.is_ipv4(), own.interface).ok()?;
    socket.send_to(&[], own.socket_address(ip, DISCARD_PORT)).ok()?;
    Some(socket)
}
