//! A whole iface on the fake library.

use core::time::Duration;

use rclink::prelude::*;
use rclink::storage::Lease;
use rclink::transport::{AmId, Context, Endpoint, Handler, Message, RcIface};
use rclink::{Atomic, Buffer, Error, Fault, Region, ucx};

use super::*;
use crate::sys::*;

pub type Iface = RcIface<Verbs>;

pub const ID: AmId = AmId::of::<3>();

/// Each reading is a millisecond after the last, so nothing that waits for time can hang.
pub fn clock() -> Instant {
    thread_local!(static NOW: core::cell::Cell<Instant> = const { core::cell::Cell::new(Instant::from_nanos(0)) });
    NOW.replace(NOW.get() + Duration::from_millis(1))
}

/// Memory that outlives everything declared after it.
pub struct Memory(Vec<u64>);

impl Memory {
    pub fn new(len: usize) -> Self {
        Self(vec![0; len.div_ceil(8)])
    }

    pub fn lend(&mut self) -> Buffer {
        let start = NonNull::new(self.0.as_mut_ptr()).unwrap().cast();
        // SAFETY: each test lends it once, and drops it last.
        unsafe {
            Buffer::from_raw(NonNull::slice_from_raw_parts(start, 8 * self.0.len()), Lease::STATIC)
        }
    }
}

pub fn storage() -> Memory {
    Memory::new(config().iface_storage_bytes())
}

pub fn open_iface(storage: &mut Memory) -> Result<Iface, SetupError> {
    RcIface::open(Verbs::with_library(&FUNCTIONS, None)?, &config(), storage.lend(), &clock)
}

/// Two endpoints of one iface, connected to each other.
pub fn pair(iface: &mut Iface) -> Result<[Endpoint; 2], SetupError> {
    let (a, b) = (iface.create_endpoint()?, iface.create_endpoint()?);
    iface.connect(a, &iface.address(b).unwrap())?;
    iface.connect(b, &iface.address(a).unwrap())?;
    Ok([a, b])
}

pub fn qp_of(iface: &Iface, endpoint: Endpoint) -> u32 {
    iface.snapshot().endpoint(endpoint).unwrap().qp_number.get()
}

fn last_posted() -> fake::Posted {
    nic(|nic| nic.doorbells.last().unwrap().last().unwrap().clone())
}

#[derive(Default)]
pub struct Seen {
    pub messages: Vec<(Endpoint, Vec<u8>)>,
    pub errors: Vec<(Endpoint, Error)>,
}

impl Handler<Iface> for Seen {
    fn on_message(&mut self, _: &mut Context<'_, Iface>, message: Message<'_>) {
        self.messages.push((message.source, message.payload.into()));
    }

    fn on_error(&mut self, _: &mut Context<'_, Iface>, endpoint: Endpoint, error: Error) {
        self.errors.push((endpoint, error));
    }
}

pub fn settle(iface: &mut Iface) -> Seen {
    let mut seen = Seen::default();
    (0..4096).for_each(|_| _ = iface.progress(&mut seen));
    seen
}

#[test]
fn an_error_amid_arrivals_fails_one_endpoint_and_loses_no_buffer() {
    let (_fake, mut storage) = (Fake::install(unchanged), storage());
    let mut iface = open_iface(&mut storage).unwrap();
    let [a, b] = pair(&mut iface).unwrap();
    let (qp_a, qp_b) = (qp_of(&iface, a), qp_of(&iface, b));
    nic(|nic| {
        nic.deliver(qp_a, b"\x03before", true);
        nic.complete_receive(qp_b, IBV_WC_LOC_LEN_ERR, 0, 0);
        nic.deliver(qp_a, b"\x03after", true);
        (3..BUFFERS).for_each(|_| nic.complete_receive(qp_b, IBV_WC_WR_FLUSH_ERR, 0, 0));
        nic.raise(IBV_EVENT_QP_LAST_WQE_REACHED, Some(qp_b));
    });
    let seen = settle(&mut iface);
    assert_eq!(seen.messages, [(a, b"before".into()), (a, b"after".into())]);
    assert_eq!(seen.errors, [(b, Error::ConnectionLost(Fault::Protocol))]);
    assert_eq!(nic(|nic| (nic.qps.len(), nic.receives.len())), (1, BUFFERS.into()));
}

#[test]
fn an_error_amid_send_completions_ends_each_operation_with_its_own_result() {
    let (_fake, mut storage) = (Fake::install(|nic| nic.imitate(fake::Model::BnxtRe)), storage());
    let mut iface = open_iface(&mut storage).unwrap();
    let ([a, b], [c, _]) = (pair(&mut iface).unwrap(), pair(&mut iface).unwrap());
    let flushes = [(a, IBV_WC_SUCCESS), (b, IBV_WC_RETRY_EXC_ERR), (c, IBV_WC_SUCCESS)].map(
        |(endpoint, status)| {
            iface.am_short(endpoint, ID, 0, &[]).unwrap();
            let flush = iface.flush(endpoint).unwrap().unwrap();
            let posted = last_posted();
            nic(|nic| nic.complete_send(posted.qp, posted.request.wr_id, status));
            flush
        },
    );
    let lost = Error::ConnectionLost(Fault::Unreachable);
    assert_eq!(settle(&mut iface).errors, [(b, lost)]);
    assert_eq!(
        flushes.map(|flush| iface.take(flush).unwrap().unwrap().status()),
        [Ok(()), Err(lost), Ok(())]
    );
    assert_eq!(nic(|nic| nic.qps.len()), 3, "the failed QP is destroyed with no last event");
}

#[test]
fn a_device_with_no_inline_data_one_sge_and_no_atomics_works_or_says_so() {
    let _fake = Fake::install(|nic| {
        nic.max_cap.max_inline_data = 0;
        nic.max_cap.max_send_sge = 1;
        nic.limits.max_sge = 1;
        nic.limits.atomic_cap = IBV_ATOMIC_NONE;
    });
    let (mut storage, mut memory) = (storage(), Memory::new(8));
    let mut iface = open_iface(&mut storage).unwrap();
    let [a, _] = pair(&mut iface).unwrap();
    assert_eq!(iface.capabilities().max_gather, 1);
    iface.am_bcopy(a, ID, 2, |bytes| bytes.copy_from_slice(b"hi")).unwrap();
    assert_eq!(last_posted().bytes, b"\x03hi");

    let mut region = Region::new(memory.lend());
    let key = iface.expose(&mut region, Access::all()).unwrap();
    iface.put_bcopy(a, key, 2, |bytes| bytes.copy_from_slice(b"ho")).unwrap();
    assert_eq!(last_posted().bytes, b"ho");
    assert_eq!(iface.atomic_post(a, key, Atomic::Add(1u64)), Err(Error::Unsupported));

    // A peer's request for credit is answered, though a grant is usually sent inline.
    nic(|nic| nic.deliver(qp_of(&iface, a), b"\x43", true));
    iface.progress(&mut ());
    assert_eq!((iface.status(a), last_posted().bytes), (Ok(()), vec![0xe0]));
}

#[test]
fn peers_with_different_mtus_settle_on_the_smaller() {
    let (_fake, mut storages) = (Fake::install(unchanged), [storage(), storage()]);
    let mut mtus = [IBV_MTU_1024, IBV_MTU_4096].into_iter();
    let mut sides = storages.each_mut().map(|storage| {
        nic(|nic| nic.port.active_mtu = mtus.next().unwrap());
        let mut iface = open_iface(storage).unwrap();
        (iface.create_endpoint().unwrap(), iface)
    });
    let addresses = sides.each_ref().map(|(endpoint, iface)| iface.address(*endpoint).unwrap());
    for ((endpoint, iface), peer) in sides.iter_mut().zip(addresses.iter().rev()) {
        iface.connect(*endpoint, peer).unwrap();
        assert_eq!(nic(|nic| nic.qps[&qp_of(iface, *endpoint)].attributes.path_mtu), IBV_MTU_1024);
    }
}

#[test]
fn a_failed_device_fails_every_endpoint() {
    let (_fake, mut storage) = (Fake::install(unchanged), storage());
    let mut iface = open_iface(&mut storage).unwrap();
    let endpoints = pair(&mut iface).unwrap();
    nic(|nic| nic.raise(IBV_EVENT_DEVICE_FATAL, None));
    assert_eq!(
        settle(&mut iface).errors,
        endpoints.map(|it| (it, Error::ConnectionLost(Fault::Device)))
    );
}

/// The fake checks that nothing is left.
#[test]
fn each_step_of_opening_and_connecting_fails_in_turn_and_nothing_leaks() {
    let run = |failing_call| {
        let (_fake, mut storage) =
            (Fake::install(|nic| nic.failing_call = failing_call), storage());
        let mut iface = open_iface(&mut storage)?;
        pair(&mut iface).map(|_| nic(|nic| nic.calls.clone()))
    };
    let calls = run(None).unwrap();
    let probe = calls.iter().position(|&call| call == "create_qp").unwrap();
    for (number, call) in calls.into_iter().enumerate().filter(|&(_, call)| call != "destroy_qp") {
        let survives = number == probe;
        assert_eq!(run(Some(number)).is_ok(), survives, "{number}: {call}");
    }
}

#[test]
fn a_ucx_peer_is_refused_below_its_segment_size_and_then_connected_from_psn_zero() {
    let _fake = Fake::install(unchanged);
    let mut storage = storage();
    let mut iface = open_iface(&mut storage).unwrap();
    let endpoint = iface.create_endpoint().unwrap();
    let port = iface.device_address();
    let peer = ucx::Addresses::from_bytes(port.bytes(), &[], &[0, 77, 0, 0]).unwrap();

    let mut theirs = ucx::PeerConfig::new();
    let refusal = iface.connect_ucx(endpoint, &peer, &theirs).unwrap_err().to_string();
    assert!(refusal.starts_with("segment_size (1024, limit 8256)"), "{refusal}");

    theirs.segment_size = 512;
    theirs.max_rd_atomic = Some(1);
    iface.connect_ucx(endpoint, &peer, &theirs).unwrap();
    assert_eq!(iface.endpoint_capabilities(endpoint).unwrap().max_am_bcopy, 511);
    let number = qp_of(&iface, endpoint);
    let qp = nic(|nic| nic.qps[&number].attributes);
    assert_eq!((qp.dest_qp_num, qp.sq_psn, qp.rq_psn, qp.max_rd_atomic), (77, 0, 0, 1));
}
