//! Finding an RDMA NIC that would take a UDP link's packets for itself.

use std::fs::{read_dir, read_to_string};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

/// Where Linux lists RDMA devices.
pub const DEVICES: &str = "/sys/class/infiniband";

/// Whether a port of one of `devices` has `address` as a GID. With RoCE on, a ConnectX steers UDP
/// port 4791 to its own transport, so a socket can be bound there and never hears anything.
pub fn has_gid(devices: &Path, address: Ipv4Addr) -> bool {
    let ports = entries(devices.into()).flat_map(|device| entries(device.join("ports")));
    let mut gids = ports.flat_map(|port| entries(port.join("gids")));
    let gid = |file| read_to_string(file).ok()?.trim().parse::<Ipv6Addr>().ok();
    gids.any(|file| gid(file) == Some(address.to_ipv6_mapped()))
}

fn entries(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_in_any_ports_table_as_linux_prints_it() {
        let devices = std::env::temp_dir().join(format!("rclink-gids-{}", std::process::id()));
        let gids = devices.join("mlx5_0/ports/1/gids");
        std::fs::create_dir_all(&gids).unwrap();
        std::fs::write(gids.join("0"), "0000:0000:0000:0000:0000:0000:0000:0000\n").unwrap();
        std::fs::write(gids.join("3"), "0000:0000:0000:0000:0000:ffff:c000:0201\n").unwrap();
        let found = [1, 2].map(|host| has_gid(&devices, Ipv4Addr::new(192, 0, 2, host)));
        std::fs::remove_dir_all(&devices).unwrap();
        assert_eq!(found, [true, false]);
    }
}
