//! A peer with several lanes, on loopback ports that imitate NICs.

use rclink::device::Performance;
use rclink::{Access, AtomicMode, RendezvousScheme};
use rclink_loopback::Fabric;

use crate::prelude::*;

const LEN: usize = 1 << 20;

/// Rails of these speeds in MB/s, each a fabric of its own.
struct Rails<const N: usize>([(Fabric, u32); N]);

impl<const N: usize> Rails<N> {
    fn new(speeds: [u32; N]) -> Self {
        Self(speeds.map(|speed| (rclink_host::loopback::fabric().unwrap(), speed)))
    }

    fn station(&self, rig: &Rig, config: &Config) -> Station {
        let ifaces = self.0.each_ref().map(|(fabric, speed)| {
            let mut port = rclink_host::loopback::port(fabric, config).unwrap();
            let mut performance = Performance::new();
            (performance.bandwidth_mb_s, performance.rma_mb_s) = (*speed, *speed);
            port.imitate_nic(performance);
            rig.open(Wrapper::new(backend::AnyDevice::Host(port.into())), config).unwrap().iface
        });
        Station::new(ifaces, config, rig.clock)
    }

    fn duo(&self, adjust: impl FnOnce(&mut Config)) -> Duo {
        let (rig, config) = (loopback_rig(), worker_config(adjust));
        let mut p = Duo::new(self.station(&rig, &config), self.station(&rig, &config));
        p.settle();
        p
    }
}

/// The percentage of [`LEN`] that each of a worker's devices has read or written since the last call.
fn shares(worker: &Station, last: &mut Vec<u64>) -> Vec<u64> {
    let now = Vec::from_iter(worker.ifaces().iter().map(|it| it.device().tally().rma_bytes));
    last.resize(now.len(), 0);
    let percent = |(now, last): (&u64, &u64)| ((now - last) * 100 + LEN as u64 / 2) / LEN as u64;
    let shares = now.iter().zip(&*last).map(percent).collect();
    *last = now;
    shares
}

fn start(p: &mut Duo) -> [Request<Buffer>; 2] {
    let (data, room) = (p.a.registered(&pattern(1, LEN)), p.b.registered(&vec![0; LEN]));
    let receive = p.b.start_receive(Filter::from(TAG).only_from(p.ba), room).unwrap();
    [p.a.start_send(p.ab, TAG, data).unwrap(), receive]
}

#[test]
fn sends_puts_and_gets_are_shared_by_bandwidth() {
    for scheme in [RendezvousScheme::Get, RendezvousScheme::Put] {
        let rails = Rails::new([5000, 12_500, 7500]);
        let mut p = rails.duo(|config| config.worker.rendezvous_scheme = scheme);
        let [send, receive] = start(&mut p);
        assert_received(p.on_b(receive), &pattern(1, LEN));
        let data = p.on_a(send).into_result().unwrap();
        let mut last = Vec::new();
        let (by_a, by_b) = (shares(&p.a, &mut last), shares(&p.b, &mut Vec::new()));
        assert_eq!(if scheme == RendezvousScheme::Get { by_b } else { by_a }, [20, 50, 30]);

        let (region, key) = p.b.region(&vec![0; LEN], AtomicMode::Device, Access::all());
        let put = p.a.start_put(p.ab, &key, 0, data).unwrap();
        let mut room = p.on_a(put).into_result().unwrap();
        assert!(contents(&region) == pattern(1, LEN));
        assert_eq!(shares(&p.a, &mut last), [20, 50, 30]);
        room.fill(0);
        let get = p.a.start_get(p.ab, &key, 0, room).unwrap();
        assert!(p.on_a(get).into_result().unwrap()[..] == pattern(1, LEN)[..]);
        assert_eq!(shares(&p.a, &mut last), [20, 50, 30]);
    }
}

#[test]
fn messages_keep_to_the_fastest_lane_and_a_much_slower_port_gets_none() {
    let mut p = Rails::new([3000, 10_000, 12_500]).duo(|_| {});
    assert_eq!(p.a.state(p.ab).lanes, 2);
    let sends = |p: &Duo| Vec::from_iter(p.a.ifaces().iter().map(|it| it.device().tally().sends));
    let before = sends(&p);
    (0..10).for_each(|_| transfer(&mut p, TAG, 8, true));
    assert_eq!(sends(&p)[..2], before[..2]);
    assert!(sends(&p)[2] >= before[2] + 10);
}

#[test]
fn max_lanes_of_either_side_is_kept() {
    let (rig, rails) = (loopback_rig(), Rails::new([12_500; 4]));
    for (limit, lanes) in [(4, 4), (2, 2), (1, 1)] {
        let lesser = worker_config(|config| config.worker.max_lanes = limit);
        let mut p = Duo::new(rails.station(&rig, &defaults()), rails.station(&rig, &lesser));
        p.settle();
        assert_eq!([p.a.state(p.ab).lanes, p.b.state(p.ba).lanes], [lanes; 2]);
    }
}

#[test]
fn a_flush_a_later_message_and_a_close_wait_for_a_slow_stripe() {
    let mut p = Rails::new([12_500; 2]).duo(|_| {});
    let (region, key) = p.b.region(&vec![0; LEN], AtomicMode::Device, Access::all());
    let data = p.a.registered(&pattern(1, LEN));
    p.a.ifaces()[1].device().block_posts(true);
    let put = p.a.start_put(p.ab, &key, 0, data).unwrap();
    let (flush, _) = (p.a.start_flush(p.ab).unwrap(), p.a.offer(p.ab, TAG, b"done"));
    let close = p.a.start_close(p.ab).unwrap();
    p.settle();
    assert_eq!([p.a.is_finished(flush), p.a.is_finished(close)], [Ok(false); 2]);
    assert_eq!((p.b.stored(), contents(&region)[LEN - 1]), (0, 0));

    p.a.ifaces()[1].device().block_posts(false);
    p.until_stored(1);
    assert!(contents(&region) == pattern(1, LEN));
    assert_eq!([p.on_a(put).status, p.on_a(flush).status, p.on_a(close).status], [Ok(()); 3]);
}

#[test]
fn a_cancelled_send_leaves_no_window_on_any_lane() {
    let mut p = Rails::new([12_500; 3]).duo(|_| {});
    let data = p.a.registered(&pattern(1, LEN));
    let send = p.a.start_send(p.ab, TAG, data).unwrap();
    p.until_stored(1);
    assert!(p.a.ifaces().iter().all(|iface| iface.device().tally().windows == 1));
    p.a.cancel(send).unwrap();
    let mut cancelled = p.on_a(send);
    assert_eq!(cancelled.status, Err(Error::Canceled));
    p.a.deregister(&mut cancelled.data).unwrap();
    p.until_idle();
}

#[test]
fn a_lane_that_fails_in_a_transfer_ends_the_peer_and_both_buffers_come_back() {
    // The ABORT may be lost with its QP, so the sender learns by keepalive.
    let mut p = Rails::new([12_500; 2]).duo(|config| config.keepalive = Some(SECOND));
    p.b.ifaces()[1].device().fail_completion(0, Fault::Unreachable);
    let [send, receive] = start(&mut p);
    let received = p.on_b(receive);
    p.clock().advance(3 * SECOND);
    let sent = p.on_a(send);
    assert_eq!(received.status, Err(Error::ConnectionLost(Fault::Unreachable)));
    assert!(matches!(sent.status, Err(Error::ConnectionLost(_))), "{:?}", sent.status);
    assert_eq!((received.data.len(), sent.data.len()), (LEN, LEN));
}

#[test]
fn a_rail_that_does_not_reach_the_peer_costs_nothing() {
    let (rig, rails) = (loopback_rig(), Rails::new([12_500; 2]));
    let [a, b] = [(); 2].map(|()| rails.station(&rig, &defaults()));
    for worker in [&a, &b] {
        worker.ifaces()[1].device().fail_post(0, Fault::Unreachable);
    }
    let mut p = Duo::new(a, b);
    let [send, receive] = start(&mut p);
    assert_received(p.on_b(receive), &pattern(1, LEN));
    assert_eq!((p.on_a(send).status, p.a.state(p.ab).lanes), (Ok(()), 1));
    assert_eq!(shares(&p.b, &mut Vec::new()), [100, 0]);
}
