//! A close ends as soon as the other side has heard, however soon that side's endpoint goes.

use std::thread;
use std::time::Duration;

use rclink::{Error, Event};
use rclink_host::connection::connect;
use rclink_host::{Backend, DeviceName, open_worker};
use rclink_tests::host::{patient_listener, untimed_config};
use rclink_tests::process::PATIENCE;

const ROUNDS: usize = 100;

/// No timer can end a close here, so one that needs a timer never ends.
fn closes_need_no_timer(devices: [DeviceName; 2]) {
    let mut config = untimed_config();
    config.worker.cancel_timeout = Duration::from_secs(3600);
    let [mut server, mut client] = devices.map(|device| open_worker([device], &config).unwrap());
    let mut listener = patient_listener();
    let address = listener.local_addr();
    let serving = thread::spawn(move || {
        for _ in 0..ROUNDS {
            let peer = listener.accept(&mut server, PATIENCE).unwrap();
            assert_eq!(server.wait_event(PATIENCE), Ok(Event::PeerEnded(peer, Error::Closed)));
            server.close(peer, PATIENCE).unwrap();
        }
    });
    for _ in 0..ROUNDS {
        let peer = connect(&mut client, address, PATIENCE).unwrap();
        let close = client.start_close(peer).unwrap();
        assert_eq!(client.wait(close, PATIENCE).unwrap().status, Ok(()));
    }
    serving.join().unwrap();
}

#[test]
fn a_close_on_roce_is_prompt_when_the_other_side_closes_at_once() {
    closes_need_no_timer([Backend::Roce.into(), Backend::Roce.into()]);
}

mod verbs {
    use super::*;

    #[test]
    #[ignore = "needs rxe0 and rxe1"]
    fn a_close_is_prompt_when_the_other_side_closes_at_once() {
        closes_need_no_timer(["rxe0", "rxe1"].map(|name| Backend::Verbs.device(name)));
    }
}
