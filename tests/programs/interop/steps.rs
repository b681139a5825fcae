//! The steps, each of which has its counterpart in tests/interop/peer.c.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rclink::prelude::*;
use rclink::transport::{Interest, RemoteKey};
use rclink::{Atomic, Error, Fault};
use rclink_tests::os::is_readable;

use crate::link::{Link, PATIENCE};
use crate::script::Side::{self, Rclink, Ucx};
use crate::script::{
    ADDEND, ADDS, AREA, BURST, FIRST_WORD, Form, LAYOUTS, Layout, SWAPPED, transfers,
};

/// Has `sender` send so many messages, and the other side receive them.
pub fn stream(link: &mut Link, sender: Side, messages: usize) {
    if sender == Ucx {
        link.expected += messages;
        return link.until(|link| link.received >= link.expected);
    }
    for n in link.sent..link.sent + messages {
        let (layout, id, bytes) = Rclink.message(link.limits, n);
        match layout {
            Layout::Short => {
                let (word, rest) = bytes.split_first_chunk().unwrap();
                link.post(|iface, to| iface.am_short(to, id, u64::from_le_bytes(*word), rest));
            }
            Layout::ShortIov => {
                let (head, tail) = bytes.split_at(bytes.len() / 3);
                link.post(|iface, to| iface.am_short_iov(to, id, &[head, tail]));
            }
            Layout::Bcopy => {
                let fill = |room: &mut [u8]| room.copy_from_slice(bytes);
                link.post(|iface, to| iface.am_bcopy(to, id, bytes.len(), fill));
            }
            Layout::Zcopy => {
                let (header, rest) = bytes.split_at(bytes.len().min(n % 128));
                link.zero_copy(rest, |iface, to, buffers| iface.am_zcopy(to, id, header, buffers));
            }
        }
    }
    link.sent += messages;
}

/// Grants ride on the replies.
pub fn converse(link: &mut Link, initiator: Side, messages: usize) {
    for _ in 0..messages / 4 / BURST {
        stream(link, initiator, BURST);
        stream(link, if initiator == Ucx { Rclink } else { Ucx }, BURST);
    }
}

pub fn put(link: &mut Link, initiator: Side) {
    let mut expected = vec![0; AREA];
    link.area.write(0, &expected).unwrap();
    link.meet();
    for (n, (form, offset, len)) in transfers().enumerate() {
        let (bytes, key) = (initiator.pattern(n, len), link.peer_area.at(offset as u64));
        if initiator == Ucx {
            expected[offset..][..len].copy_from_slice(bytes);
            continue;
        }
        if n % 2 == 1 {
            link.iface.fence(link.endpoint).unwrap();
        }
        let fill = |room: &mut [u8]| room.copy_from_slice(bytes);
        match form {
            Form::Short => link.post(|iface, to| iface.put_short(to, key, bytes)),
            Form::Bcopy => link.post(|iface, to| iface.put_bcopy(to, key, len, fill)),
            Form::Zcopy => {
                _ = link.zero_copy(bytes, |iface, to, from| iface.put_zcopy(to, key, from))
            }
        }
    }
    link.flush();
    link.meet();
    let mut found = vec![0; AREA];
    link.area.read(0, &mut found).unwrap();
    assert!(found == expected, "the area is not what the puts should have left");
}

pub fn get(link: &mut Link, initiator: Side) {
    link.area.write(0, Rclink.pattern(0, AREA)).unwrap();
    link.meet();
    for (form, offset, len) in transfers().filter(|_| initiator == Rclink) {
        let key = link.peer_area.at(offset as u64);
        let is_short = len <= link.iface.capabilities().max_get_short;
        let found = match form {
            Form::Zcopy => {
                link.zero_copy(&vec![0; len], |iface, from, into| iface.get_zcopy(from, key, into))
            }
            Form::Short if is_short => {
                link.complete(|iface, from| iface.get_short(from, key, len)).bytes().unwrap().into()
            }
            _ => {
                link.complete(|iface, from| iface.get_bcopy(from, key, len)).bytes().unwrap().into()
            }
        };
        assert!(found == Ucx.pattern(0, AREA)[offset..][..len], "a {form:?} get of {len}");
    }
}

/// Runs `atomics` if it is our turn, on the second of three words, which they leave `changed`.
fn on_word(link: &mut Link, initiator: Side, changed: u64, atomics: fn(&mut Link, RemoteKey)) {
    link.area.write(0, [0, FIRST_WORD, 0].map(u64::to_le_bytes).as_flattened()).unwrap();
    link.meet();
    if initiator == Rclink {
        atomics(link, link.peer_area.at(8));
        link.flush();
    }
    link.meet();
    let found = [0, 8, 16].map(|offset| link.area.load::<u64>(offset).unwrap());
    assert_eq!(found, [0, if initiator == Ucx { changed } else { FIRST_WORD }, 0]);
}

fn fetch(link: &mut Link, word: RemoteKey, atomic: Atomic<u64>) -> u64 {
    link.complete(|iface, to| iface.atomic_fetch(to, word, atomic)).value().unwrap()
}

pub fn fetch_add(link: &mut Link, initiator: Side) {
    on_word(link, initiator, FIRST_WORD.wrapping_add(ADDS * ADDEND), |link, word| {
        for adds in (0..ADDS).step_by(2) {
            let old = fetch(link, word, Atomic::Add(ADDEND));
            assert_eq!(old, FIRST_WORD.wrapping_add(adds * ADDEND));
            link.post(|iface, to| iface.atomic_post(to, word, Atomic::Add(ADDEND)));
        }
    });
}

pub fn compare_swap(link: &mut Link, initiator: Side) {
    on_word(link, initiator, SWAPPED, |link, word| {
        // A miss, a hit, and a miss that shows the hit.
        for (expected, new, old) in
            [(ADDEND, 1, FIRST_WORD), (FIRST_WORD, SWAPPED, FIRST_WORD), (FIRST_WORD, 2, SWAPPED)]
        {
            assert_eq!(fetch(link, word, Atomic::CompareSwap { expected, new }), old);
        }
    });
}

/// The target makes no progress until the flushes have ended.
pub fn flush(link: &mut Link, initiator: Side) {
    if initiator == Ucx {
        link.await_signal();
        return stream(link, Ucx, 2);
    }
    stream(link, Rclink, 1);
    link.flush();
    stream(link, Rclink, 1);
    link.until(|link| link.iface.poll_flush_all());
    link.signal();
}

/// Each message is sent once the target has armed, and no timer ends its sleep.
pub fn wake(link: &mut Link, initiator: Side) {
    for _ in LAYOUTS {
        if initiator == Rclink {
            link.await_signal();
        } else {
            // SAFETY: the descriptor is open for as long as the iface is.
            let event =
                unsafe { BorrowedFd::borrow_raw(link.iface.event_descriptor().unwrap().get()) };
            link.until(|link| {
                link.post(|iface, _| iface.arm(Interest::RECEIVE));
                !is_readable(event, Duration::ZERO)
            });
            link.signal();
            assert!(is_readable(event, PATIENCE), "the message did not end the sleep");
        }
        stream(link, initiator, 1);
        link.flush();
    }
}

/// Sleeps and sends nothing, so that it is keepalive which finds out.
pub fn notice_death(link: &mut Link) {
    let start = Instant::now();
    while link.iface.status(link.endpoint).is_ok() {
        assert!(start.elapsed() < PATIENCE, "UCX's death went unnoticed");
        rclink_host::sleep_iface(&mut link.iface, Interest::all(), &[], PATIENCE).unwrap();
        while link.progress() > 0 {}
    }
    assert_eq!(link.iface.status(link.endpoint), Err(Error::ConnectionLost(Fault::Unreachable)));
}
