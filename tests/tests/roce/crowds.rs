//! Many endpoints on one device.

use std::time::Duration;

use rclink::transport::{Context, Endpoint, Handler, Message, RcIface, Resume};
use rclink_host::{allocate, connect_ifaces};

use crate::bench::*;

/// The packets that a link on the switch keeps in flight to one device.
const WINDOW: usize = 16;

fn crowd(count: u16) -> (Bench, Vec<Endpoint>) {
    let mut bench = Bench::new(&roomy(count));
    let endpoints = (1..count).map(|_| connect_ifaces(&mut bench.a, &mut bench.b).unwrap().0);
    let endpoints = endpoints.collect();
    // Each connection has asked by ARP.
    bench.rounds(10);
    bench.frames();
    (bench, endpoints)
}

fn roomy(count: u16) -> Config {
    config(|c| (c.max_endpoints, c.tx_cq_len) = (count, 4 * u32::from(count) + 256))
}

#[test]
fn a_burst_on_thousands_of_endpoints_overruns_nothing() {
    let (mut bench, endpoints) = crowd(2000);
    let lost = bench.switch.dealt().lost;
    for &endpoint in &endpoints {
        bench.a.am_short(endpoint, ID, 0, &[]).unwrap();
    }
    assert_eq!(bench.opcodes().len(), WINDOW);
    bench.until(|bench| (bench.messages.len() == endpoints.len()).then_some(()));
    let counters = bench.a.device().counters();
    assert_eq!((bench.switch.dealt().lost - lost, counters.timeouts), (0, 0));
    assert!(counters.retransmitted < 100, "{counters:?}");
}

/// Sends one copied message on each endpoint that asks, and counts the tries.
#[derive(Default)]
struct Sender {
    tries: usize,
}

impl Handler<Iface> for Sender {
    fn on_pending(&mut self, context: &mut Context<'_, Iface>, to: Endpoint, _: u64) -> Resume {
        self.tries += 1;
        let sent = context.am_bcopy(to, ID, 500, |room| room.fill(1));
        sent.map_or(Resume::Blocked, |()| Resume::Done)
    }
}

#[test]
fn thousands_that_wait_for_a_send_buffer_are_each_tried_a_few_times() {
    let (mut bench, endpoints) = crowd(2000);
    endpoints.iter().for_each(|&endpoint| _ = bench.a.pending_add(endpoint, 0).unwrap());
    let (mut sender, mut messages) = (Sender::default(), 0);
    for _ in 0..20_000 {
        bench.pass(Duration::from_micros(10));
        bench.a.progress(&mut sender);
        bench.b.progress(&mut |_: &mut Context<_>, _: Message| messages += 1);
    }
    assert_eq!(messages, endpoints.len());
    assert!(sender.tries <= 3 * endpoints.len(), "{} tries", sender.tries);
}

#[test]
fn a_stopped_device_gets_no_storm_and_holds_up_no_other() {
    let (mut bench, endpoints) = crowd(2000);
    for &endpoint in &endpoints[1..] {
        bench.a.am_short(endpoint, ID, 0, &[]).unwrap();
    }
    for _ in 0..100 {
        bench.pass(Duration::from_millis(20));
        bench.a.progress(&mut ());
    }
    let sent = bench.opcodes().len();
    assert!(sent <= 101 * WINDOW, "{sent} packets");

    // It takes the place of the endpoint that has sent nothing.
    bench.a.destroy_endpoint(endpoints[0]).unwrap();
    (0..10).for_each(|_| _ = bench.a.progress(&mut ()));
    let config = &roomy(1);
    let healthy = device(bench.switch.link(config), config, bench.switch.seed());
    let storage = allocate(config.iface_storage_bytes()).unwrap();
    let mut healthy = RcIface::open(healthy, config, storage, &rclink::Instant::default).unwrap();
    let (endpoint, _) = connect_ifaces(&mut bench.a, &mut healthy).unwrap();
    let (_region, key) = region(&mut healthy, &[7; 8], Access::READ);
    let get = bench.a.get_short(endpoint, key, 8).unwrap();
    // No time passes.
    (0..5).for_each(|_| _ = healthy.progress(&mut ()) + bench.a.progress(&mut ()));
    assert_eq!(Done::from(bench.a.take(get).unwrap().unwrap()).bytes, [7; 8]);

    bench.until(|bench| (bench.messages.len() == endpoints.len() - 1).then_some(()));
}

#[test]
fn endpoints_that_end_in_line_for_the_window_leave_it_to_the_others() {
    let (mut bench, endpoints) = crowd(200);
    for &endpoint in &endpoints {
        bench.a.am_short(endpoint, ID, 0, &[]).unwrap();
    }
    for &endpoint in endpoints[WINDOW..].iter().rev().step_by(2) {
        bench.a.destroy_endpoint(endpoint).unwrap();
    }
    (0..100).for_each(|_| _ = bench.a.progress(&mut ()));
    let expected = WINDOW + (endpoints.len() - WINDOW) / 2;
    bench.until(|bench| (bench.messages.len() == expected).then_some(()));
}
