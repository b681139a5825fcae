//! The UDP link, with the system's clock and real sleep.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use rclink::SetupErrorKind;
use rclink::transport::{Address, Context, Endpoint, Interest, Message};
use rclink_host::{Backend, Device};
use rclink_roce::{Link, Udp};
use rclink_tests::UNREACHABLE;
use rclink_tests::process::{Line, Role};

use crate::bench::*;

const LONG: Duration = Duration::from_secs(60);

fn address_of(iface: &rclink_host::Iface) -> Ipv4Addr {
    let Device::Roce(device) = iface.device() else { unreachable!() };
    device.link().info().address
}

/// Neither gives the other up, however long a loaded machine keeps it from running.
fn open_pair() -> [rclink_host::Iface; 2] {
    [(); 2].map(|()| rclink_host::open_iface(Backend::Roce, &config(|c| c.timeout = None)).unwrap())
}

fn sleep(iface: &mut rclink_host::Iface) {
    assert!(rclink_host::sleep_iface(iface, Interest::all(), &[], LONG).unwrap(), "never woken");
}

#[test]
fn a_sleeping_target_is_woken_to_serve_writes_and_reads() {
    let [mut a, mut b] = open_pair();
    let (ab, _) = rclink_host::connect_ifaces(&mut a, &mut b).unwrap();
    let bytes = pattern(0, 1 << 20);
    let (_region, key) = region(&mut b, &vec![0; bytes.len()], Access::all());
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                sleep(&mut b);
                b.progress(&mut |_: &mut Context<_>, _: Message| is_done.store(true, Relaxed));
            }
        });
        let [source, sink] = [&bytes, &vec![0; bytes.len()]].map(|bytes| registered(&mut a, bytes));
        let _ = a.put_zcopy(ab, key, source).unwrap();
        let get = a.get_zcopy(ab, key, sink).unwrap();
        while !a.is_finished(get).unwrap() {
            sleep(&mut a);
            a.progress(&mut ());
        }
        a.am_short(ab, ID, 0, &[]).unwrap();
        assert!(Done::from(a.take(get).unwrap().unwrap()).into_buffer()[..] == bytes);
    });
}

#[test]
fn a_sleeping_sender_retransmits_by_its_deadline_until_its_peer_has_connected() {
    let [mut a, mut b] = open_pair();
    let (ab, ba) = (a.create_endpoint().unwrap(), b.create_endpoint().unwrap());
    a.connect(ab, &b.address(ba).unwrap()).unwrap();
    a.am_short(ab, ID, 0, &[]).unwrap();
    while !matches!(a.device(), Device::Roce(device) if device.counters().retransmitted >= 3) {
        sleep(&mut a);
        a.progress(&mut ());
    }

    b.connect(ba, &a.address(ab).unwrap()).unwrap();
    let mut messages = 0;
    while !a.poll_flush(ab).unwrap() {
        b.progress(&mut |_: &mut Context<_>, _: Message| messages += 1);
        a.progress(&mut ());
    }
    b.progress(&mut |_: &mut Context<_>, _: Message| messages += 1);
    assert_eq!(messages, 1);
}

/// Sleeps until `a`'s flush has ended. Its timeout is for ever, so only news can fail it.
fn flushed(a: &mut rclink_host::Iface, endpoint: Endpoint) -> Result<(), Error> {
    a.am_short(endpoint, ID, 0, &[])?;
    let flush = a.flush(endpoint)?.unwrap();
    let start = std::time::Instant::now();
    while !a.is_finished(flush).unwrap() {
        assert!(start.elapsed() < LONG, "it never heard");
        sleep(a);
        a.progress(&mut ());
    }
    Done::from(a.take(flush).unwrap().unwrap()).status
}

#[test]
fn a_closed_port_fails_its_endpoints_but_only_after_their_last_messages() {
    let [mut a, mut b] = open_pair();
    let ends = [(); 3].map(|()| rclink_host::connect_ifaces(&mut a, &mut b).unwrap());
    for _ in 0..40 {
        b.am_short(ends[0].1, ID, 0, &[]).unwrap();
    }
    drop(b);
    a.am_short(ends[0].0, ID, 0, &[]).unwrap();
    let mut messages = 0;
    for _ in 0..10 {
        a.progress(&mut |_: &mut Context<_>, _: Message| messages += 1);
    }
    assert_eq!(messages, 40);
    for (endpoint, _) in ends {
        assert_eq!(flushed(&mut a, endpoint), Err(UNREACHABLE));
    }
}

#[test]
fn a_device_that_takes_a_dead_one_s_address_is_not_blamed_for_it() {
    let [mut a, mut b] = open_pair();
    let (old, _) = rclink_host::connect_ifaces(&mut a, &mut b).unwrap();
    let name = Backend::Roce.device(address_of(&b).to_string());
    drop(b);
    a.am_short(old, ID, 0, &[]).unwrap();
    // Another test's child may hold the socket between its fork and its exec.
    let open = || rclink_host::open_iface(name.clone(), &config(|_| {})).ok();
    let mut b = std::iter::repeat_with(open).take(100_000).flatten().next().unwrap();
    let (new, _) = rclink_host::connect_ifaces(&mut a, &mut b).unwrap();
    a.am_short(new, ID, 0, &[]).unwrap();
    while !matches!(a.device(), Device::Roce(device) if device.counters().retransmitted >= 3) {
        sleep(&mut a);
        a.progress(&mut ());
    }
    while !a.poll_flush(new).unwrap() {
        b.progress(&mut ());
        a.progress(&mut ());
    }
}

#[test]
fn a_killed_peer_is_found_out_though_its_child_holds_its_socket() {
    let open = || rclink_host::open_iface(Backend::Roce, &config(|c| c.timeout = None)).unwrap();
    let connect = |iface: &mut rclink_host::Iface, line: &mut Line| {
        let endpoint = iface.create_endpoint().unwrap();
        line.say(&iface.address(endpoint).unwrap().to_bytes());
        iface.connect(endpoint, &Address::from_bytes(&line.hear()).unwrap()).unwrap();
        endpoint
    };
    let peer = Role::new(|line| {
        let mut iface = open();
        connect(&mut iface, line);
        // SAFETY: the child makes only system calls. It ends when the test closes the line.
        unsafe {
            if libc::fork() == 0 {
                libc::read(0, [0_u8].as_mut_ptr().cast(), 1);
                libc::_exit(0);
            }
            libc::raise(libc::SIGKILL);
        }
    });
    let (mut a, mut child) = (open(), peer.spawn());
    let endpoint = connect(&mut a, &mut child.line);
    assert_eq!(flushed(&mut a, endpoint), Err(UNREACHABLE));
}

#[test]
fn datagrams_that_are_empty_short_or_too_long_are_dropped() {
    let [mut a, mut b] = open_pair();
    let (ab, _) = rclink_host::connect_ifaces(&mut a, &mut b).unwrap();
    let stranger = UdpSocket::bind((address_of(&a), 0)).unwrap();
    for len in [0, 3, 4, 15, 16, 9000] {
        stranger.send_to(&vec![0; len], (address_of(&b), 4791)).unwrap();
    }
    a.am_short_iov(ab, ID, &[b"intact"]).unwrap();
    let mut messages = Vec::new();
    while messages.is_empty() {
        sleep(&mut b);
        b.progress(&mut |_: &mut Context<_>, it: Message| messages.push(it.payload.to_vec()));
    }
    assert_eq!(messages, [b"intact"]);
}

#[test]
fn an_address_that_cannot_be_used_is_refused_with_the_reason() {
    let first = Udp::bind_local().unwrap();
    let taken = first.info().address.to_string();
    for (name, kind, reason) in [
        (&taken[..], SetupErrorKind::Unavailable, "port 4791 is taken"),
        ("0.0.0.0", SetupErrorKind::Invalid, "one address of this host"),
        ("eth0", SetupErrorKind::Unavailable, "by an IPv4 address"),
    ] {
        let error =
            rclink_host::open_iface(Backend::Roce.device(name), &Config::small()).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(reason), "{error}");
    }
}
