//! Frames come out as they went in, however the socket cuts the stream.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SEGMENT: usize = 40_000;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Sent {
    Message(Vec<u8>),
    Long(Vec<u8>, Vec<u8>),
    Ping,
}

fn bytes(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index * 31 + len) as u8).collect()
}

fn frame() -> impl Strategy<Value = Sent> {
    prop_oneof![
        prop_oneof![0..100_usize, 0..=SEGMENT].prop_map(|len| Sent::Message(bytes(len))),
        (1..=MAX_LONG_HEAD, prop_oneof![1..100_usize, 1..150_000_usize])
            .prop_map(|(head, payload)| Sent::Long(bytes(head), bytes(payload))),
        Just(Sent::Ping),
    ]
}

fn encode(frame: &Sent) -> Vec<u8> {
    match frame {
        Sent::Message(body) => [&Header::Message(body.len()).to_bytes(), &body[..]].concat(),
        Sent::Long(head, payload) => {
            let header = Header::Long { head: head.len(), payload: payload.len() };
            [&header.to_bytes(), &head[..], payload].concat()
        }
        Sent::Ping => Header::Ping.to_bytes().into(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn frames_survive_any_cuts(
        sent in prop::collection::vec(frame(), 1..12),
        cuts in prop::collection::vec(prop_oneof![1..9_usize, 1..200_000_usize], 1..20),
        bypasses: bool,
    ) {
        let wire = Vec::from_iter(sent.iter().flat_map(encode));
        let (mut rest, mut cuts) = (&wire[..], cuts.iter().chain(&[1000]).cycle());
        let mut take = |most: usize| {
            rest.split_off(..most.min(rest.len()).min(*cuts.next().unwrap())).unwrap()
        };
        let (mut input, mut received, mut payload) = (Input::new(SEGMENT), Vec::new(), Vec::new());
        while received.len() < sent.len() {
            let has_frame = input.has_frame();
            match input.next() {
                None => {
                    prop_assert!(!has_frame);
                    let len = input.fill(|room| {
                        let bytes = take(room.len());
                        room[..bytes.len()].copy_from_slice(bytes);
                        Ok::<_, ()>(bytes.len())
                    });
                    prop_assert_ne!(len, Ok(0));
                }
                Some(Frame::Message(body)) => received.push(Sent::Message(body.into())),
                Some(Frame::Ping) => received.push(Sent::Ping),
                Some(Frame::Piece(piece)) => {
                    let Sent::Long(head, _) = &sent[received.len()] else { panic!("no long one") };
                    let (head, piece) = piece.split_at(head.len());
                    let (head, before) = (head.to_vec(), payload.len());
                    payload.extend(piece);
                    let Piece { offset, mut left, .. } = input.piece().unwrap();
                    prop_assert_eq!(offset, before);
                    if bypasses {
                        left -= input.bypass(|most| {
                            let bytes = take(most);
                            payload.extend(bytes);
                            bytes.len()
                        });
                    }
                    if left == 0 {
                        received.push(Sent::Long(head, std::mem::take(&mut payload)));
                    }
                }
                Some(other) => panic!("{other:?} was not sent"),
            }
        }
        prop_assert!(received == sent);
    }
}
