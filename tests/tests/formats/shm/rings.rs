//! A ring's records: a stamp, which is the position; a length, with the kind in its top four bits;
//! and the body.

use super::stranger::*;
use crate::prelude::*;

/// A message with id 7 that takes `lines` whole lines, and its payload.
fn record(position: u64, lines: u64) -> (String, Vec<u8>) {
    let len = lines as u32 * 64 - 8;
    let payload = pattern(position, len as usize - 1);
    let [stamp, len] = [position as u32, len].map(|word| hex(&word.to_le_bytes()));
    (format!("{stamp} {len} 07 {}", hex(&payload)), payload)
}

fn send(s: &mut Stranger, payload: &[u8]) -> Result<(), Error> {
    s.node.am_bcopy(s.endpoint, ID, payload.len(), |to| to.copy_from_slice(payload)).map(drop)
}

#[test]
fn records_start_at_line_1_and_take_whole_lines() {
    let (mut s, long) = (Stranger::new(), [0x55; 56]);
    for (position, layout, payload) in [
        (1, "01000000 06000000 07 'hello'".into(), &b"hello"[..]),
        (2, format!("02000000 39000000 07 {}", hex(&long)), &long),
        (4, "04000000 01000000 07".into(), &[]),
    ] {
        send(&mut s, payload).unwrap();
        s.back().line(position).holds(&layout);
        s.publish(position, &layout);
        let message = s.node.seen.messages.pop().unwrap();
        assert_eq!((message.id, &message.payload[..]), (ID, payload));
    }
}

/// The record at 1021 runs past the end into the spare lines, and the next starts at line 12.
#[test]
fn the_writer_waits_for_room_and_wraps() {
    let mut s = Stranger::with(&config(|config| config.fc_enable = false));
    for position in (1..1050).step_by(15) {
        let (layout, payload) = record(position, 15);
        if position == 1021 {
            assert!(matches!(send(&mut s, &payload), Err(Error::TryAgain(_))));
            s.node.settle();
            s.node.arm(rclink::transport::Interest::all()).unwrap();
            // It is waiting, and the reader says how far it has come.
            s.back().at(12).holds("01000000");
            s.back().at(128).write("fd03000000000000");
            s.ring();
        }
        send(&mut s, &payload).unwrap();
        s.back().line(position).holds(&layout);
        s.node.settle();
    }
}

/// A writer counts on room being given back once a quarter of the lines have been taken.
#[test]
fn the_reader_gives_room_back_and_wraps() {
    let mut s = Stranger::new();
    Place(&s.ours.shared, 0).write("0000000000000000");
    s.out().at(12).write("01000000");
    for position in (1..1050).step_by(15) {
        let (layout, payload) = record(position, 15);
        s.publish(position, &layout);
        assert_eq!(s.node.seen.messages.pop().unwrap().payload, payload);
        if position == 241 {
            s.out().at(128).holds("0001000000000000");
            s.out().at(12).holds("00000000");
            Place(&s.ours.shared, 0).holds("0400000000000000");
        }
    }
}
