//! Finding peers on Ethernet, and leaving the rest of the traffic to a network stack.

use std::net::Ipv4Addr;

use rclink_host::allocate;
use rclink_roce::{Ethernet, Interface, Port};

use crate::bench::*;

/// A bench whose interfaces `adjust` has changed.
fn bench_with(adjust: impl FnOnce(&mut Interface, &mut Interface)) -> Bench {
    let (config, switch) = (config(|_| {}), Switch::new(0, Faults::NONE));
    let [mut a, mut b] = [(); 2].map(|()| switch.plug(1514));
    adjust(&mut a.1, &mut b.1);
    let [a, b] = [a, b].map(|(jack, interface)| {
        let storage = allocate(interface.storage_bytes(&config)).unwrap();
        device(Ethernet::new(jack, interface, &config, storage).unwrap(), &config, switch.seed())
    });
    Bench::of(switch, a, b, &config)
}

fn assert_works(bench: &mut Bench) {
    let (_region, key) = region(&mut bench.b, &[9; 8], Access::READ);
    assert_eq!(bench.get(key, 8), [9; 8]);
}

#[test]
fn arp_is_repeated_until_it_is_answered() {
    let switch = Switch::new(0, Faults::NONE);
    switch.set_tap(|_| false);
    assert_works(&mut Bench::on(switch, &config(|_| {})));
}

#[test]
fn a_peer_beyond_the_subnet_is_sent_to_through_the_gateway() {
    let gateway = Ipv4Addr::new(198, 18, 0, 3);
    let mut bench = bench_with(|a, b| {
        (a.gateway, b.address) = (Some(gateway), Ipv4Addr::new(198, 19, 0, 2));
    });
    let mut router = bench.switch.link(&config(|_| {}));
    bench.a.am_short_iov(bench.ab, ID, &[b"far"]).unwrap();
    let frame = bench.until(|bench| {
        rclink_roce::Link::receive(&mut router, |_, _| {});
        bench.frames().into_iter().find(|frame| opcode(frame).is_some())
    });
    assert_eq!((&frame[..6], &frame[30..34]), (&[2, 0, 0, 0, 0, 3][..], &[198, 19, 0, 2][..]));
}

#[test]
fn other_frames_wait_in_the_backlog_until_it_is_full() {
    let mut bench = bench_with(|_, b| b.backlog = 3 * (100 + 2));
    let take_all = |bench: &Bench| {
        let mut share = bench.b.device().link().share().unwrap();
        assert!(bench.b.device().link().share().is_none());
        Vec::from_iter(std::iter::from_fn(|| share.next_frame().map(|frame| frame.to_vec())))
    };
    assert!(take_all(&bench).iter().all(|frame| frame[12..14] == [8, 6]));

    let frames = [1, 2, 3, 4].map(|seed| [&[0xff; 6][..], &pattern(seed, 94)].concat());
    for round in 1..=2 {
        frames.iter().for_each(|frame| bench.switch.inject(frame));
        assert_works(&mut bench);
        assert_eq!(take_all(&bench), frames[..3]);
        assert_eq!(bench.b.device().link().counters().unshared, round);
    }
    bench.frames();
    let mut share = bench.b.device().link().share().unwrap();
    assert!(share.port().transmit(100, |frame| frame.copy_from_slice(&frames[0])));
    assert_eq!(bench.frames(), frames[..1]);
}

#[test]
fn a_link_that_could_not_work_is_refused() {
    let (config, switch) = (config(|_| {}), Switch::new(0, Faults::NONE));
    let refusal = |max_frame, adjust: fn(&mut Interface)| {
        let (jack, mut interface) = switch.plug(max_frame);
        adjust(&mut interface);
        let link = Ethernet::new(jack, interface, &config, allocate(1024).unwrap());
        link.err().map(|error| error.step())
    };
    assert_eq!(refusal(330, |_| {}), None);
    assert_eq!(refusal(329, |_| {}), Some("opening an Ethernet link"));
    assert_eq!(refusal(1514, |it| it.address = Ipv4Addr::UNSPECIFIED), Some("address"));
    assert_eq!(refusal(1514, |it| it.prefix_len = 33), Some("prefix_len"));
    assert_eq!(refusal(1514, |it| it.window = 0), Some("window"));
    assert_eq!(refusal(1514, |it| it.backlog = 1024), Some("laying out the storage"));
}
