//! Where an endpoint listens, and what a node and a service stand for.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};

use if_addrs::Interface;

use crate::abi::*;
use crate::errno::{Errno, Result};
use crate::settings::variable;

const NO_DATA: Errno = Errno(FI_ENODATA);

/// An address of this host's, and the name of its interface.
#[derive(Clone, Debug)]
pub struct Local {
    pub interface: String,
    pub ip: IpAddr,
}

/// The addresses that others could reach, in libfabric's order: the fastest link first, and the
/// loopback last. IPv4 comes before IPv6.
fn locals() -> Vec<Local> {
    let speed = |interface: &Interface| {
        let text = std::fs::read_to_string(format!("/sys/class/net/{}/speed", interface.name));
        text.ok().and_then(|text| text.trim().parse::<u32>().ok()).unwrap_or(0)
    };
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.retain(|it| (it.is_oper_up() || it.is_loopback()) && !it.is_link_local());
    interfaces.sort_by_cached_key(|it| (it.is_loopback(), it.ip().is_ipv6(), !speed(it)));
    interfaces.into_iter().map(|it| Local { ip: it.ip(), interface: it.name }).collect()
}

/// The address to listen on. `given` is the program's own choice, `interface` the domain that it has
/// named, and `destination` a peer that it has named.
pub fn choose(
    given: Option<IpAddr>,
    interface: Option<&str>,
    destination: Option<SocketAddr>,
) -> Result<Local> {
    let mut locals = locals();
    locals.retain(|local| interface.is_none_or(|name| local.interface == name));
    let owning = |ip: IpAddr| {
        // All of 127.0.0.0/8 is the loopback interface's.
        let owns = |it: &&Local| it.ip == ip || (it.ip.is_loopback() && ip.is_loopback());
        locals.iter().find(owns).map(|local| Local { ip, ..local.clone() })
    };
    if let Some(ip) = given.filter(|ip| !ip.is_unspecified()) {
        return owning(ip).ok_or(NO_DATA);
    }
    if let Some(wanted) = variable("FI_RCLINK_IFACE").filter(|_| interface.is_none()) {
        let named = || locals.iter().find(|local| local.interface == wanted).cloned();
        return wanted.parse().map_or_else(|_| named(), owning).ok_or_else(|| {
            log::warn!(
                "FI_RCLINK_IFACE: no interface that is up has the name or address {wanted:?}"
            );
            NO_DATA
        });
    }
    let of_family = |local: &&Local| given.is_none_or(|any| any.is_ipv6() || local.ip.is_ipv4());
    let routed = destination.and_then(source_for).and_then(owning);
    routed.or_else(|| locals.iter().find(of_family).cloned()).ok_or(NO_DATA)
}

/// The address from which the kernel would send to `destination`. Nothing is sent.
fn source_for(destination: SocketAddr) -> Option<IpAddr> {
    let socket =
        UdpSocket::bind(if destination.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect((destination.ip(), destination.port().max(1))).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// A service is a port's number. With no service the port is 0.
pub fn resolve(node: &str, service: Option<&str>) -> Result<SocketAddr> {
    let port = service.map_or(Ok(0), |text| text.trim().parse()).map_err(|_| NO_DATA)?;
    let found = (node.trim(), port).to_socket_addrs().map_err(|_| NO_DATA)?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or(NO_DATA)
}
