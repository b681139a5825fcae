//! Messages, one-sided operations and sleep.

use rclink::prelude::*;
use rclink::transport::{Completion, Endpoint, Interest, RemoteKey};
use rclink::{Atomic, Error, Word};
use rclink_tests::{Done, Drive, ID, Node, pattern};

use crate::process::{Line, Memory, PATIENCE, Role, deny, node, node_with};

const KERNEL_COPIES: [libc::c_long; 2] = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
/// Several rings' worth, and no multiple of anything.
const LONG: usize = 1_000_003;

/// Runs of one line, between messages of every length.
fn message(number: u64) -> Vec<u8> {
    pattern(number, if number % 5000 < 4500 { 8 } else { number as usize * 37 % 8256 })
}

fn send(node: &mut Node, to: Endpoint, number: u64) -> Result<(), Error> {
    let bytes = message(number);
    node.am_bcopy(to, ID, bytes.len(), |room| room.copy_from_slice(&bytes))
}

#[track_caller]
fn assert_received(node: &Node, count: u64) {
    let payloads = node.seen.messages.iter().map(|message| &message.payload[..]);
    assert_eq!(payloads.len() as u64, count);
    assert_eq!((0..).zip(payloads).find(|(number, bytes)| message(*number) != *bytes), None);
}

#[test]
fn messages_of_every_length_cross_both_ways_in_order() {
    const COUNT: u64 = 20_000;
    let exchange = |line: &mut Line| {
        let mut node = node();
        let peer = line.connect(&mut node);
        (0..COUNT).for_each(|number| node.retry(|node| send(node, peer, number)));
        node.until("the messages", |node| node.seen.messages.len() as u64 == COUNT);
        assert_received(&node, COUNT);
        line.say(&[]);
        line.hear();
    };
    let mut child = Role::new(exchange).spawn();
    exchange(&mut child.line);
    child.join();
}

/// Makes progress only when woken.
#[track_caller]
fn sleep_until(node: &mut Node, mut is_done: impl FnMut(&mut Node) -> bool) {
    while !is_done(node) {
        assert_eq!(node.seen.errors, []);
        assert_eq!(rclink_host::sleep_iface(&mut **node, Interest::all(), &[], PATIENCE), Ok(true));
        node.poll();
    }
}

/// One side streams until it is refused, and now and then waits for an answer.
fn converse_asleep(line: &mut Line, mut node: Node, is_first: bool) {
    const COUNT: u64 = 15_000;
    // No timer comes to the rescue.
    node.clock().set_pace(rclink_tests::Pace::Frozen);
    let peer = line.connect(&mut node);
    let pauses = (0..COUNT).filter(|number| number % 1000 < 100 || *number == COUNT - 1);
    let mut sent = 0;
    for (turn, pause) in pauses.enumerate() {
        if is_first {
            for number in std::mem::replace(&mut sent, pause + 1)..=pause {
                sleep_until(&mut node, |node| send(node, peer, number).is_ok());
            }
            sleep_until(&mut node, |node| node.seen.messages.len() > turn);
        } else {
            sleep_until(&mut node, |node| node.seen.messages.len() as u64 > pause);
            sleep_until(&mut node, |node| node.send(peer, 0).is_ok());
        }
    }
    if !is_first {
        assert_received(&node, COUNT);
    }
    line.say(&[]);
    line.hear();
}

#[test]
fn two_processes_that_sleep_lose_no_wakeup() {
    let mut child = Role::new(|line| converse_asleep(line, node(), false)).spawn();
    converse_asleep(&mut child.line, node(), true);
    child.join();
}

#[test]
fn nor_do_they_where_membarrier_is_denied_before_or_after_opening() {
    let before = Role::new(|line| {
        deny(&[libc::SYS_membarrier]);
        converse_asleep(line, node(), false);
    });
    let after = Role::new(|line| {
        let node = node();
        deny(&[libc::SYS_membarrier]);
        converse_asleep(line, node, false);
    });
    for role in [before, after] {
        let mut child = role.spawn();
        converse_asleep(&mut child.line, node(), true);
        child.join();
    }
}

#[track_caller]
fn finish(node: &mut Node, completion: Completion) -> Done {
    let done = node.until_some("an operation", |node| node.try_finish(completion));
    assert_eq!(done.status, Ok(()));
    done
}

/// Puts and gets, all posted before any is awaited, each of which must see the one before.
fn put_and_get(node: &mut Node, peer: Endpoint, key: RemoteKey) {
    let lengths = [1, 8, 4096, 16_361, 70_000, LONG];
    let started = lengths.map(|len| {
        let [front, back] = [0..len / 3, len / 3..len].map(|part| pattern(1, len)[part].to_vec());
        let source = [node.buffer(&front), node.buffer(&back)];
        let (target, at) = (node.buffer(&vec![0; len]), key.at((LONG - len) as u64));
        [node.put_zcopy(peer, at, source).unwrap(), node.get_zcopy(peer, at, target).unwrap()]
    });
    for (len, [put, get]) in lengths.into_iter().zip(started) {
        finish(node, put);
        assert!(*finish(node, get).into_buffer() == pattern(1, len), "{len} bytes");
    }
    node.retry(|node| node.put_short(peer, key, b"short"));
    let get = node.retry(|node| node.get_short(peer, key, 5));
    assert_eq!(finish(node, get).bytes, b"short");
}

fn every_atomic<W: Word + From<u8>>(node: &mut Node, peer: Endpoint, key: RemoteKey) {
    let word = W::from;
    node.retry(|node| node.atomic_post(peer, key, Atomic::Add(word(1))));
    let steps = [
        (Atomic::Swap(word(0b1100)), 1),
        (Atomic::Add(word(1)), 0b1100),
        (Atomic::And(word(0b0111)), 0b1101),
        (Atomic::Or(word(0b0011)), 0b0101),
        (Atomic::Xor(word(0b1001)), 0b0111),
        (Atomic::CompareSwap { expected: word(0), new: word(9) }, 0b1110),
        (Atomic::CompareSwap { expected: word(0b1110), new: word(9) }, 0b1110),
        (Atomic::Swap(word(0)), 9),
    ];
    for (atomic, old) in steps {
        let fetch = node.retry(|node| node.atomic_fetch(peer, key, atomic));
        assert_eq!(finish(node, fetch).value, Ok(old));
    }
}

fn do_everything(line: &mut Line, mut node: Node) {
    let (peer, key) = (line.connect(&mut node), line.hear_key());
    every_atomic::<u32>(&mut node, peer, key.at(4));
    every_atomic::<u64>(&mut node, peer, key);
    put_and_get(&mut node, peer, key);
}

/// Lets `role` loose on `memory`, and checks what it leaves there.
fn be_target(role: &Role, mut node: Node, memory: Memory, polls: bool) {
    let mut child = role.spawn();
    child.line.connect(&mut node);
    let (region, key) = memory.expose(&mut node, LONG);
    child.line.say(&key.to_bytes());
    if polls {
        child.serve(&mut node)
    } else {
        child.join()
    }
    let mut bytes = vec![0; LONG];
    region.read(0, &mut bytes).unwrap();
    assert!(bytes[..5] == *b"short" && bytes[5..] == pattern(1, LONG)[5..]);
}

#[test]
fn own_memory_needs_neither_its_program_nor_the_kernel() {
    let role = Role::new(|line| {
        deny(&KERNEL_COPIES);
        do_everything(line, node());
    });
    be_target(&role, node(), Memory::Own, false);
}

#[test]
fn heap_memory_takes_every_operation() {
    be_target(&Role::new(|line| do_everything(line, node())), node(), Memory::Heap, true);
}

/// The parent reaches into the child, which Yama's default allows.
#[test]
fn the_kernel_copies_heap_memory_while_its_program_is_away() {
    let role = Role::new(|line| {
        let mut node = node();
        line.connect(&mut node);
        let (_region, key) = Memory::Heap.expose(&mut node, LONG);
        line.say(&key.to_bytes());
        line.hear();
    });
    let (mut child, mut node) = (role.spawn(), node());
    let (peer, key) = (child.line.connect(&mut node), child.line.hear_key());
    put_and_get(&mut node, peer, key);
}

#[test]
fn heap_memory_works_where_the_kernel_refuses_to_copy() {
    let [neither, no_writes] = [&KERNEL_COPIES[..], &KERNEL_COPIES[1..]].map(|calls| {
        move |line: &mut Line| {
            deny(calls);
            do_everything(line, node());
        }
    });
    for role in [Role::new(neither), Role::new(no_writes)] {
        be_target(&role, node(), Memory::Heap, true);
    }
}

#[test]
fn without_kernel_copies_a_get_waits_for_its_target_and_wakes_it() {
    let role = Role::new(|line| {
        let mut node = node();
        let (peer, key) = (line.connect(&mut node), line.hear_key());
        let target = node.buffer(&vec![1; LONG]);
        let get = node.get_zcopy(peer, key, target).unwrap();
        node.settle();
        assert_eq!(node.is_finished(get), Ok(false));
        line.say(&[]);
        sleep_until(&mut node, |node| node.is_finished(get).unwrap());
        assert!(*finish(&mut node, get).into_buffer() == vec![0; LONG]);
        node.send(peer, 0).unwrap();
        line.hear();
    });
    let (mut child, mut node) = (role.spawn(), node_with(false));
    child.line.connect(&mut node);
    let (_region, key) = Memory::Heap.expose(&mut node, LONG);
    child.line.say(&key.to_bytes());
    child.line.hear();
    sleep_until(&mut node, |node| !node.seen.messages.is_empty());
}

#[test]
fn adds_from_several_processes_are_all_counted() {
    const EACH: u64 = 5000;
    let role = Role::new(|line| {
        let mut node = node();
        let (peer, key) = (line.connect(&mut node), line.hear_key());
        (0..EACH).for_each(|_| node.retry(|node| node.atomic_post(peer, key, Atomic::Add(1_u64))));
        node.until("the flush", |node| node.poll_flush(peer).unwrap());
    });
    for memory in [Memory::Own, Memory::Heap] {
        let (mut children, mut node) = ([(); 3].map(|()| role.spawn()), node());
        let (region, key) = memory.expose(&mut node, 8);
        children.iter_mut().for_each(|child| _ = child.line.connect(&mut node));
        children.iter_mut().for_each(|child| child.line.say(&key.to_bytes()));
        children.into_iter().for_each(|child| child.serve(&mut node));
        assert_eq!(region.load(0), Ok(3 * EACH));
    }
}
