//! Rootless containers that share the host's network namespace.

use rclink_tests::process::Role;

use crate::program::*;

/// The user is root in it, and it has its own processes and mounts.
const ROOTLESS: &str = "unshare --map-root-user --pid --kill-child --mount-proc";
/// In these two, a process has the same number as all the users that it cannot see.
const AS_NOBODY: &str = "unshare --map-user=65534 --map-group=65534";
const UNMAPPED: &str = "unshare --user";

const CONFINEMENTS: [&[&str]; 3] =
    [&[], &["cover /proc"], &["deny optional calls", "deny a socket's pidfd", "cover /proc"]];

fn open_confined(program: &mut Program, orders: &[&str]) {
    for order in orders {
        program.order(order);
    }
    program.order("open");
}

fn contained(role: &Role, orders: &[&str]) -> Program {
    let mut program = Program::start(role, ALICE, ROOTLESS);
    open_confined(&mut program, orders);
    program
}

#[test]
#[ignore = "needs root and user namespaces"]
fn two_processes_of_one_container_talk() {
    let role = role();
    for orders in CONFINEMENTS {
        assert_talk_whoever_calls(|| {
            let first = Program::start(&role, ALICE, ROOTLESS);
            let id = first.id();
            let enter = format!(
                "nsenter --target {id} --user --mount --pid=/proc/{id}/ns/pid_for_children \
                 --preserve-credentials"
            );
            let mut programs = [first, Program::start(&role, ALICE, &enter)];
            programs.iter_mut().for_each(|program| open_confined(program, orders));
            programs
        });
    }
}

#[test]
#[ignore = "needs root and user namespaces"]
fn a_container_talks_with_its_user_outside() {
    let role = role();
    for orders in CONFINEMENTS {
        assert_talk_whoever_calls(|| [contained(&role, orders), Program::open(&role, ALICE, "")]);
    }
}

#[test]
#[ignore = "needs root and user namespaces"]
fn two_containers_of_one_user_talk() {
    let role = role();
    for orders in CONFINEMENTS {
        assert_talk_whoever_calls(|| [contained(&role, orders), contained(&role, orders)]);
    }
}

/// With calls unanswered, a device leaves a peer to open its files through `/proc` if that can.
#[test]
#[ignore = "needs root and user namespaces"]
fn a_container_gets_the_files_of_a_caller_that_has_many_calls_out_and_then_is_away() {
    let role = role();
    let mut outside = Program::open(&role, ALICE, "");
    let mut containers = [(); 3].map(|()| contained(&role, &[]));
    let mut address = Vec::new();
    for container in &mut containers {
        address = outside.order("create a peer");
        assert_eq!(outside.connect(&container.order("create a peer")), Ok(()));
    }
    let [.., last] = &mut containers;
    assert_eq!(last.order("count the files in flight"), [2]);
    outside.order("send");
    assert_eq!(last.connect(&address), Ok(()));
    last.order("receive");
}

#[test]
#[ignore = "needs root and user namespaces"]
fn a_peer_that_a_policy_forbids_calling_is_unreachable() {
    let role = role();
    let mut confined = contained(&role, &["deny calling"]);
    let mut outside = Program::open(&role, ALICE, "");
    confined.order("create a peer");
    confined.assert_refuses(&outside.order("create a peer"), "security policy");
}

/// Each container's user is root in it, so the numbers alone would say that they are one.
#[test]
#[ignore = "needs root and user namespaces"]
fn a_container_refuses_other_users_and_their_containers() {
    let role = role();
    for (user, wrapper) in [(ROOT, ""), (BOB, ""), (NOBODY, ""), (BOB, ROOTLESS), (ROOT, ROOTLESS)]
    {
        let mut other = Program::open(&role, user, wrapper);
        assert_strangers(&mut contained(&role, &[]), &mut other, "another user");
    }
}

#[test]
#[ignore = "needs root and user namespaces"]
fn a_process_that_cannot_tell_users_apart_refuses_and_is_refused_by_all() {
    let role = role();
    let others = [(BOB, AS_NOBODY), (BOB, UNMAPPED), (NOBODY, ""), (ROOT, ""), (ALICE, "")];
    for wrapper in [AS_NOBODY, UNMAPPED] {
        for (user, others_wrapper) in others {
            let mut other = Program::open(&role, user, others_wrapper);
            let mut blind = Program::open(&role, ALICE, wrapper);
            assert_strangers(&mut blind, &mut other, "user namespace");
            blind.order("deny files");
            assert_refusal(&mut blind, &mut other, "user namespace");
        }
    }
}

/// Its address says that it is not to be called, but its own check must not depend on that.
#[test]
#[ignore = "needs root and user namespaces"]
fn a_process_that_cannot_tell_users_apart_maps_nothing_from_a_call() {
    let role = role();
    let [mut blind, mut caller] = [AS_NOBODY, ""].map(|way| Program::open(&role, ALICE, way));
    let mut address = blind.order("create a peer");
    // The user follows the length of the device's address and the version.
    let user = address.windows(6).position(|bytes| bytes == [21, 5, 255, 255, 255, 255]).unwrap();
    address[user + 2..][..4].copy_from_slice(&ALICE.to_le_bytes());
    caller.order("create a peer");
    assert_eq!(caller.connect(&address), Ok(()));
    blind.order("check that no file is mapped");
}

#[test]
#[ignore = "needs root and user namespaces"]
fn a_process_that_cannot_tell_users_apart_still_reaches_itself() {
    Program::open(&role(), ALICE, UNMAPPED).order("reach another worker here");
}
