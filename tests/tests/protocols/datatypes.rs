//! Buffers, scatter lists and the program's own types, in any pairing.

use rclink::{Access, AtomicMode, Pack, Unpack};

use crate::prelude::*;

on_every_backend!(
    any_layout_can_be_received_into_any_other,
    any_layout_can_be_put_and_fetched,
    lists_of_slices_are_sent_and_received_by_the_blocking_calls,
    an_unpack_error_becomes_the_status_of_the_receive,
    a_datatype_is_finished_once_however_its_request_ends,
);

without_rma!(any_layout_can_be_put_and_fetched,);

/// A datatype that checks how it is called.
#[derive(Debug, Default)]
struct Custom {
    bytes: Vec<u8>,
    unpacked: usize,
    fails_beyond: Option<usize>,
    has_failed: bool,
    starts: u32,
    finishes: u32,
}

impl Custom {
    fn leak(bytes: &[u8]) -> &'static mut Self {
        Box::leak(Box::new(Self { bytes: bytes.to_vec(), ..Self::default() }))
    }

    fn begin(&mut self) -> usize {
        self.starts += 1;
        self.bytes.len()
    }

    #[track_caller]
    fn ended(&self) -> Vec<u8> {
        assert_eq!((self.starts, self.finishes), (1, 1));
        self.bytes.clone()
    }
}

impl Pack for Custom {
    fn start(&mut self) -> usize {
        self.begin()
    }

    fn pack(&mut self, offset: usize, into: &mut [u8]) {
        assert_eq!((self.starts, self.finishes), (1, 0));
        into.copy_from_slice(&self.bytes[offset..][..into.len()]);
    }

    fn finish(&mut self) {
        self.finishes += 1;
    }
}

impl Unpack for Custom {
    fn start(&mut self) -> usize {
        self.begin()
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        assert_eq!((self.starts, self.finishes, self.has_failed), (1, 0, false));
        assert_eq!(offset, self.unpacked);
        self.unpacked += bytes.len();
        self.has_failed = self.fails_beyond.is_some_and(|limit| self.unpacked > limit);
        self.bytes[offset..self.unpacked].copy_from_slice(bytes);
        if self.has_failed { Err(Error::Unpack) } else { Ok(()) }
    }

    fn finish(&mut self) {
        self.finishes += 1;
    }
}

#[derive(Clone, Copy, Debug)]
enum Layout {
    Registered,
    Scattered,
    ScatteredAndRegistered,
    Custom,
}

/// Gives a request's status and the bytes of its data, once it has ended.
type Taker = Box<dyn Fn(&mut Station) -> Option<(Result<(), Error>, Vec<u8>)>>;

fn taker<T: rclink::Returned + 'static>(
    request: Request<T>,
    bytes: fn(&mut Station, T) -> Vec<u8>,
) -> Taker {
    Box::new(move |w| w.take(request).unwrap().map(|ended| (ended.status, bytes(w, ended.data))))
}

fn joined<const N: usize>(_: &mut Station, buffers: [Buffer; N]) -> Vec<u8> {
    buffers.map(|buffer| buffer.to_vec()).concat()
}

fn deregistered<const N: usize>(w: &mut Station, mut buffers: [Buffer; N]) -> Vec<u8> {
    buffers.iter_mut().for_each(|buffer| w.deregister(buffer).unwrap());
    joined(w, buffers)
}

/// Starts to send `bytes` in a layout, or with no peer to receive over them.
fn start(w: &mut Station, to: Option<Peer>, layout: Layout, bytes: &[u8]) -> Taker {
    macro_rules! start {
        ($data:expr) => {{
            let data = $data;
            match to {
                Some(to) => w.start_send(to, TAG, data).unwrap(),
                None => w.start_receive(TAG, data).unwrap(),
            }
        }};
    }
    // The two sides cut at different places, and one part is empty.
    let (head, tail) = bytes.split_at(bytes.len() / if to.is_some() { 3 } else { 2 });
    let (middle, tail) = tail.split_at(tail.len().min(1));
    let parts = [head, &[], middle, tail];
    match layout {
        Layout::Registered => taker(start!(w.registered(bytes)), |w, one| deregistered(w, [one])),
        Layout::Scattered => taker(start!(parts.map(plain)), joined),
        Layout::ScatteredAndRegistered => {
            taker(start!(parts.map(|part| w.registered(part))), deregistered)
        }
        Layout::Custom => taker(start!(Custom::leak(bytes)), |_, custom| custom.ended()),
    }
}

fn any_layout_can_be_received_into_any_other(rig: &Rig) {
    use Layout::*;
    const LAYOUTS: [Layout; 4] = [Registered, Scattered, ScatteredAndRegistered, Custom];
    for protocol in rig.protocols(Protocol::ALL).skip(1) {
        let mut p = protocol.duo(rig);
        for (from, into) in LAYOUTS.into_iter().flat_map(|from| LAYOUTS.map(|into| (from, into))) {
            for (len, is_expected) in [(0, true), (30, false), (SEVERAL, true), (SEVERAL, false)] {
                println!("{len} bytes from {from:?} into {into:?}");
                let bytes = pattern(len as u64, len);
                let send = start(&mut p.a, Some(p.ab), from, &bytes);
                if !is_expected {
                    p.until_stored(1);
                }
                let receive = start(&mut p.b, None, into, &vec![0; len]);
                let expected = (Ok(()), bytes);
                assert!(p.until_some("the receive", |p| receive(&mut p.b)) == expected);
                assert!(p.until_some("the send", |p| send(&mut p.a)) == expected);
            }
        }
        p.until_idle();
    }
}

fn lists_of_slices_are_sent_and_received_by_the_blocking_calls(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    for len in [0, 20, SEVERAL, LARGE] {
        let (bytes, mut room) = (pattern(0, len), vec![0; len]);
        let (receive, parts) = (p.b.ask(TAG, len), Vec::from_iter(bytes.chunks(333)));
        p.a.send_packed(p.ab, TAG, &mut &parts[..], driving(&mut p.b)).unwrap();
        assert_received(p.on_b(receive), &bytes);

        let (send, mut parts) =
            (p.a.offer(p.ab, TAG, &bytes), Vec::from_iter(room.chunks_mut(777)));
        let envelope = p.b.receive_unpacked(TAG, &mut &mut parts[..], driving(&mut p.a)).unwrap();
        assert!(envelope.len == len && room == bytes);
        assert_eq!(p.on_a(send).status, Ok(()));
    }
}

fn an_unpack_error_becomes_the_status_of_the_receive(rig: &Rig) {
    for protocol in rig.protocols(Protocol::ALL) {
        let (mut p, len) = (protocol.duo(rig), protocol.typical_len());
        for (limit, is_expected) in [(0, true), (0, false), (len / 2, true), (len - 1, false)] {
            let send = p.a.offer(p.ab, TAG, &pattern(0, len));
            if !is_expected {
                p.until_stored(1);
            }
            let sink = Custom::leak(&vec![0; len]);
            sink.fails_beyond = Some(limit);
            let receive = p.b.start_receive(TAG, sink).unwrap();
            let received = p.on_b(receive);
            assert_eq!(
                (received.status, received.envelope.unwrap().len),
                (Err(Error::Unpack), len)
            );
            received.data.ended();
            assert_eq!(p.on_a(send).status, Ok(()));
        }
        assert_works(&mut p);
    }
}

fn a_datatype_is_finished_once_however_its_request_ends(rig: &Rig) {
    let mut p = rig.duo(&defaults());
    let canceled = p.b.start_receive(TAG, Custom::leak(&[0; 8])).unwrap();
    p.b.cancel(canceled).unwrap();
    p.on_b(canceled).data.ended();

    let truncated = p.b.start_receive(TAG, Custom::leak(&[0; 8])).unwrap();
    p.a.try_send(p.ab, TAG, &[1; 9]).unwrap();
    let received = p.on_b(truncated);
    assert_eq!((received.status, received.data.ended()), (Err(Error::Truncated), vec![1; 8]));

    let aborted = p.a.start_send(p.ab, TAG, Custom::leak(&[0; LARGE])).unwrap();
    p.a.abort(p.ab).unwrap();
    p.on_a(aborted).data.ended();

    let refused = p.a.start_send(p.ab, TAG, Custom::leak(&[])).unwrap_err();
    assert_eq!((refused.error, refused.returned.starts, refused.returned.finishes), (STALE, 0, 0));
}

fn any_layout_can_be_put_and_fetched(rig: &Rig) {
    let (mut p, bytes) = (rig.duo(&defaults()), pattern(0, LARGE));
    let (region, key) = p.b.region(&[0; 2 * LARGE], AtomicMode::Device, Access::all());
    let pieces = |bytes: &[u8]| [plain(&bytes[..3]), plain(&bytes[3..])];
    let packed = p.a.start_put(p.ab, &key, 0, Custom::leak(&bytes)).unwrap();
    let gathered = p.a.start_put(p.ab, &key, LARGE as u64, pieces(&bytes)).unwrap();
    p.a.flush(p.ab, driving(&mut p.b)).unwrap();
    assert!(p.on_a(packed).into_result().unwrap().ended() == bytes);
    assert!(p.on_a(gathered).status.is_ok() && contents(&region) == bytes.repeat(2));

    let failing = Custom::leak(&[0; LARGE]);
    failing.fails_beyond = Some(SEVERAL);
    let failing = p.a.start_get(p.ab, &key, 0, failing).unwrap();
    let unpacked = p.a.start_get(p.ab, &key, 0, Custom::leak(&[0; LARGE])).unwrap();
    let scattered = p.a.start_get(p.ab, &key, 0, pieces(&[0; LARGE])).unwrap();
    assert_eq!(p.on_a(failing).status, Err(Error::Unpack));
    assert!(p.on_a(unpacked).into_result().unwrap().ended() == bytes);
    let [head, rest] = p.on_a(scattered).into_result().unwrap();
    assert!([&head[..], &rest[..]].concat() == bytes);
}
