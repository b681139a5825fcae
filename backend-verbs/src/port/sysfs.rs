//! What only `/sys` says of a device. A container may hide any of it.

use std::fs::read_to_string;
use std::path::Path;

use crate::sys::numa_node;

/// The distance of a NUMA node from itself, and the usual one from another.
const LOCAL_DISTANCE: u8 = 10;
const REMOTE_DISTANCE: u8 = 20;

/// How much further a device is from this thread's CPU than that CPU's own memory is.
pub fn numa_distance(device: &Path) -> u8 {
    // A device that belongs to no node has -1.
    let theirs = read_to_string(device.join("device/numa_node")).ok();
    let theirs = theirs.and_then(|text| text.trim().parse::<usize>().ok());
    let Some((own, theirs)) = numa_node().zip(theirs).filter(|(own, theirs)| own != theirs) else {
        return 0;
    };
    let table = read_to_string(format!("/sys/devices/system/node/node{own}/distance")).ok();
    let distance = table.and_then(|table| table.split_whitespace().nth(theirs)?.parse().ok());
    distance.unwrap_or(REMOTE_DISTANCE).saturating_sub(LOCAL_DISTANCE)
}

/// The traffic class that an administrator has set for a whole port, which NVIDIA's driver allows.
pub fn global_traffic_class(device: &Path, port: u8) -> Option<u8> {
    let rules = read_to_string(device.join(format!("tc/{port}/traffic_class"))).ok()?;
    rules.lines().find_map(|rule| rule.trim().strip_prefix("Global tclass=")?.parse().ok())
}
