//! The first byte of a message, which is the same on every backend. A ring shows it bare.

use rclink::transport::AmId;

use super::stranger::*;
use crate::prelude::*;

/// A record of nothing but the header.
fn record(position: u64, header: &str) -> String {
    format!("{position:02x}000000 01000000 {header}")
}

fn send(s: &mut Stranger, id: u8) -> Result<(), Error> {
    s.node.am_bcopy(s.endpoint, AmId::new(id).unwrap(), 0, |_| {}).map(drop)
}

fn ids(s: &Stranger) -> Vec<u8> {
    s.node.seen.messages.iter().map(|message| message.id.get()).collect()
}

#[test]
fn the_low_five_bits_are_the_id() {
    let mut s = Stranger::new();
    for (position, id, header) in [(1, 0, "00"), (2, 21, "15"), (3, 31, "1f")] {
        send(&mut s, id).unwrap();
        s.back().line(position).holds(&record(position, header));
        s.publish(position, &record(position, header));
    }
    assert_eq!(ids(&s), [0, 21, 31]);
}

#[test]
fn a_sender_asks_with_20_and_40_and_is_granted_by_80_or_e0() {
    for (grant, delivered) in [("83", &[3][..]), ("e0", &[])] {
        let mut s = Stranger::with_window(&config(|config| {
            (config.fc_window, config.fc_soft_percent, config.fc_hard_percent) = (8, 50, 25);
        }));
        for (position, header) in (1..).zip(["03", "03", "03", "03", "23", "03", "43", "03"]) {
            send(&mut s, 3).unwrap();
            s.back().line(position).holds(&record(position, header));
        }
        assert!(matches!(send(&mut s, 3), Err(Error::TryAgain(_))));
        s.publish(1, &record(1, grant));
        assert_eq!((send(&mut s, 3), &ids(&s)[..]), (Ok(()), delivered));
    }
}

#[test]
fn a_receiver_grants_on_its_next_message_or_at_once() {
    let mut s = Stranger::new();
    s.publish(1, &record(1, "23"));
    send(&mut s, 5).unwrap();
    s.back().line(1).holds(&record(1, "85"));
    s.publish(2, &record(2, "44"));
    s.back().line(2).holds(&record(2, "e0"));
    assert_eq!(ids(&s), [3, 4]);
}
