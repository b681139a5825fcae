//! The greeting, the doorbell, and a ring's state. `stranger` has the address and the socket's name.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use rclink::transport::Interest;
use rustix::fs::{self, SealFlags};
use rustix::net::{self, RecvFlags, SendFlags};

use super::stranger::*;
use crate::prelude::*;

#[test]
fn a_greeting_has_72_bytes_and_two_sealed_files() {
    let s = Stranger::new();
    let user = hex(&rustix::process::geteuid().as_raw().to_le_bytes());
    let layout = format!(
        "????????????????????????????????  # the name
         ????????????????                  # where the name lies in the sender's memory
         00040000                          # lines in a ring
         0500                              # version
         ??00                              # whether it has the heavy barrier
         0100000000000000                  # the serial of the link
         ???????? ????????                 # the sender's descriptors of the files
         ???????????????? ???????????????? # and their inodes
         {user} 00000000                   # the sender's user",
    );
    let free = fit(&s.greeting, &layout);
    let mut mark = [0; 16];
    let mark_address = u64::from_le_bytes(free[16..24].try_into().unwrap());
    File::open("/proc/self/mem").unwrap().read_exact_at(&mut mark, mark_address).unwrap();
    assert!(mark == free[..16] && free[24] <= 1);

    let Files { shared, table } = &s.theirs;
    let front = (DIRECTORY_AT + (8 << 16)).next_multiple_of(rustix::param::page_size() as u64);
    let entries = u64::from(config(|_| {}).max_registrations) + 2;
    let lens = [shared, table].map(|file| file.metadata().unwrap().len());
    // The two bulk buffers come before the first ring.
    let ring = front + (2 << 20);
    assert_eq!((lens, s.back().1), ([ring + stride(), 64 * entries], ring));
    for (index, file) in [shared, table].into_iter().enumerate() {
        assert!(fs::fcntl_get_seals(file).unwrap().contains(SealFlags::SHRINK));
        let descriptor = u32::from_le_bytes(*s.greeting[40 + 4 * index..].first_chunk().unwrap());
        let inode = u64::from_le_bytes(*s.greeting[48 + 8 * index..].first_chunk().unwrap());
        let named = std::fs::metadata(format!("/proc/self/fd/{descriptor}")).unwrap();
        assert_eq!([named.ino(), file.metadata().unwrap().ino()], [inode; 2]);
    }
}

#[test]
fn a_query_is_answered_by_whether_its_qp_exists() {
    let mut s = Stranger::new();
    let third = s.node.create_endpoint().unwrap();
    let ask = |s: &mut Stranger| {
        net::send(&s.socket, &bytes("02 030000"), SendFlags::NOSIGNAL).unwrap();
        s.node.pass(Duration::from_secs(1));
        let mut answer = [0xff; 2];
        let (len, _) = net::recv(&s.socket, &mut answer, RecvFlags::DONTWAIT).unwrap();
        hex(&answer[..len])
    };
    assert_eq!(ask(&mut s), "03");
    s.node.destroy_and_wait(third);
    assert_eq!(ask(&mut s), "04");
}

#[test]
fn a_sleeper_is_rung_and_nudged() {
    let mut s = Stranger::new();
    // Button 133 is bit 5 of word 2, and so bit 2 of the summary that comes first.
    let words = "0000000000000000 0000000000000000 2000000000000000";
    Place(&s.ours.shared, 0).holds(&format!("0400000000000000 {words}"));

    // The summary's top bit says that its owner sleeps. An attention of 2 asks for the doorbell.
    Place(&s.ours.shared, 0).write(&format!("0000000000000080 {}", "00".repeat(24)));
    s.back().at(8).write("02000000");
    s.node.send(s.endpoint, 0).unwrap();
    Place(&s.ours.shared, 0).holds(&format!("0400000000000080 {words}"));
    s.back().at(8).holds("00000000");
    let mut nudge = [0xff; 2];
    let (len, _) = net::recv(&s.socket, &mut nudge, RecvFlags::DONTWAIT).unwrap();
    fit(&nudge[..len], "00");

    // An attention of 0 or 1 says that the reader polls.
    for attention in ["00000000", "01000000"] {
        Place(&s.ours.shared, 0).write("0000000000000000");
        s.back().at(8).write(attention);
        s.node.send(s.endpoint, 0).unwrap();
        Place(&s.ours.shared, 0).holds("0000000000000000");
    }
}

#[test]
fn a_sleeper_asks_for_its_doorbell_and_answers_it() {
    let mut s = Stranger::new();
    s.node.arm(Interest::all()).unwrap();
    Place(&s.theirs.shared, 0).holds("0000000000000080 0000000000000000");
    s.out().at(8).holds("02000000");

    s.publish(1, "01000000 09000000 07 2a00000000000000");
    assert_eq!(s.node.numbers(), [42]);
    Place(&s.theirs.shared, 0).holds("0000000000000000 0000000000000000");
    s.out().at(8).holds("00000000");
}

/// The flags are 1 open, 2 attached, 4 the writer has left and 8 the reader has. Then comes why the
/// writer stopped, the serial of its link, and the reader's QP.
#[test]
fn a_rings_state_follows_its_two_ends() {
    let mut s = Stranger::new();
    s.out().holds("03 00 090000 020000");
    s.back().holds("01 00 010000 030000");
    s.back().write("03");
    s.node.destroy_and_wait(s.endpoint);
    s.back().holds("07 01 010000 030000");
    s.out().holds("0b 00 090000 020000");

    // A record of an unknown kind. `memory` has the causes 3 and 4, and an iface never says 2.
    let mut s = Stranger::new();
    s.publish(1, "01000000 000000f0");
    s.back().at(1).holds("05");
}

#[test]
fn each_cause_for_stopping_is_understood() {
    use Fault::*;
    for (cause, fault) in [
        ("01", None),
        ("02", Some(Unreachable)),
        ("03", Some(RemoteAccess)),
        ("04", Some(RemoteOperation)),
        ("05", Some(Protocol)),
    ] {
        let mut s = Stranger::new();
        s.out().at(1).write(cause);
        s.ring();
        assert_eq!(s.node.status(s.endpoint).err(), fault.map(Error::ConnectionLost), "{cause}");
    }
}
