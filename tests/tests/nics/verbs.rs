//! One rail: rxe0 and rxe1.

use rclink::WorkerAddress;
use rclink::transport::{Address, AmId, RemoteKey};

use crate::prelude::*;
use crate::{MIB, count, port_counter, registered_pair, send_between};

fn rig() -> Rig {
    Rig::new(backend::Verbs::default())
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn a_mebibyte_between_registered_buffers_is_read_in_place_with_no_registration() {
    const ROUNDS: u64 = 3;
    let mut p = rig().duo(&Config::new());
    let mut buffers = registered_pair(&mut p);
    let registered = |p: &Duo| [&p.a, &p.b].map(|worker| worker.device().tally().registered);
    let before = registered(&p);
    for round in 0..ROUNDS {
        buffers = send_between(&mut p, buffers, round);
    }
    assert_eq!(registered(&p), before);
    assert_eq!(count(&p.a, |counters| counters.bind), ROUNDS);
    assert_eq!(p.b.device().tally().rma_bytes, ROUNDS * MIB as u64);
    for worker in [&p.a, &p.b] {
        let copied = count(worker, |counters| counters.bytes_short + counters.bytes_bcopy);
        assert!(copied < ROUNDS * 100, "{copied} bytes were copied");
    }
}

/// The receiver is a bare iface, which keeps the key that an RTS has given it. Soft-RoCE checks an
/// access against the registration under a window, so the window's bounds are tested on the fake.
#[test]
#[ignore = "needs rxe0 and rxe1"]
fn the_key_of_a_send_is_dead_afterwards_even_while_its_window_serves_the_next() {
    const ATS: AmId = AmId::new(10).unwrap();
    const ADDRESS_AT: usize = 27;
    for sends_again in [false, true] {
        let (rig, config) = (rig(), Config::new());
        let mut s = Keeper { worker: rig.station(&config), node: rig.node(&config) };
        let (peer, endpoint) = (s.worker.create_peer().unwrap(), s.node.create_endpoint().unwrap());
        let packed = s.worker.address(peer).unwrap().to_bytes();
        let (head, address) = packed.split_at(ADDRESS_AT);
        s.node.connect(endpoint, &Address::from_bytes(address).unwrap()).unwrap();
        let forged = [head, &s.node.address(endpoint).unwrap().to_bytes()].concat();
        s.worker.connect(peer, &WorkerAddress::from_bytes(&forged).unwrap()).unwrap();

        let bytes = pattern(1, MIB);
        let data = s.worker.registered(&bytes);
        let send = s.worker.start_send(peer, TAG, data).unwrap();
        let rts = s.until_some("the RTS", |s| s.node.seen.messages.pop()).payload;
        // A packed key with the RTS's rkey and address.
        let len = (MIB as u64).to_le_bytes();
        let key = [b"K\x01\x01\x00\0\0", &rts[31..35], &rts[31..43], &len].concat();
        let key = RemoteKey::from_bytes(&key).unwrap();
        let read = |s: &mut Keeper| {
            let get = s.node.get_bcopy(endpoint, key, 8).unwrap();
            let done = s.until_some("the get", |s| s.node.try_finish(get));
            done.status.map(|()| done.bytes)
        };
        assert_eq!(read(&mut s).unwrap(), bytes[..8]);

        s.node.am_short_iov(endpoint, ATS, &[&rts[21..29], &[0]]).unwrap();
        let sent = s.until_some("the send", |s| s.worker.take(send).unwrap());
        let data = sent.into_result().unwrap();
        if sends_again {
            let _ = s.worker.start_send(peer, TAG, data).unwrap();
            s.until("the next RTS", |s| !s.node.seen.messages.is_empty());
        }
        assert_eq!(read(&mut s), Err(Error::ConnectionLost(Fault::RemoteAccess)));
    }
}

struct Keeper {
    worker: Station,
    node: Node,
}

impl Drive for Keeper {
    fn poll(&mut self) -> usize {
        self.worker.poll() + self.node.poll()
    }

    fn clock(&self) -> &'static TestClock {
        self.worker.clock()
    }

    fn describe(&self) -> String {
        format!("{}{}", self.worker.describe(), self.node.describe())
    }
}

#[test]
#[ignore = "needs rxe0 and rxe1"]
fn without_a_shared_receive_queue_a_burst_never_finds_the_receiver_not_ready() {
    const COUNT: usize = 200;
    let (rig, config) = (rig(), Config::new());
    let [a, b] = ["rxe0", "rxe1"].map(|name| {
        let device = rclink_verbs::Verbs::new(Some(name)).unwrap().without_shared_receive_queue();
        let device = Wrapper::new(backend::AnyDevice::Host(device.into()));
        Station::new([rig.open(device, &config).unwrap().iface], &config, rig.clock)
    });
    let (mut p, before) = (Duo::new(a, b), port_counter("rxe0", "rcvd_rnr_err"));
    let sends = Vec::from_iter((0..COUNT).map(|_| p.a.offer(p.ab, TAG, &[7; 100])));
    // The receiver is away while the sender posts all that it may.
    (0..2000).for_each(|_| _ = p.a.poll());
    p.until_stored(COUNT);
    sends.into_iter().for_each(|send| p.on_a(send).status.unwrap());
    assert_eq!(port_counter("rxe0", "rcvd_rnr_err"), before);
}
