//! What the device makes of bytes that are already in its socket.

use std::io::Write;
use std::os::unix::net::UnixStream;

use rclink::device::{DeviceOps, Path, Queues, SocketOps};
use rclink::{Config, Mtu};

use super::*;
use crate::frame::Header;

const QP: QpSlot = QpSlot::new(0);

/// A device with one QP, to which `bytes` have come, and the other end of its socket.
fn device_with(bytes: &[u8]) -> (Tcp, UnixStream) {
    let (mut device, config) = (Tcp::new().unwrap(), Config::small());
    device.open(&config, &Queues::of(&config)).unwrap();
    let path = Path::new(device.address(), device.create_qp(QP).unwrap(), Mtu::Bytes1024, 1);
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    assert!(device.offer(QP, &mut Offer::Promise));
    device.connect_qp(QP, &path).unwrap();
    assert!(device.offer(QP, &mut Offer::Socket(Some(ours.into()))));
    theirs.set_nonblocking(true).unwrap();
    theirs.write_all(bytes).unwrap();
    (device, theirs)
}

#[test]
fn a_stopped_qp_gives_its_last_message_before_any_empty_poll() {
    // They take more than one read.
    let pongs = Header::Pong.to_bytes().repeat(20_000);
    let (mut device, _peer) =
        device_with(&[&pongs, &Header::Message(1).to_bytes()[..], &[7]].concat());
    device.stop_qp(QP);
    let arrivals = std::iter::from_fn(|| device.poll_receive());
    assert_eq!(Vec::from_iter(arrivals.map(|arrival| arrival.bytes.len())), [1]);
    assert!(device.is_idle());
}

#[test]
fn a_long_message_fails_its_qp_unless_its_header_is_accepted() {
    let frame = [&Header::Long { head: 1, payload: 1 }.to_bytes()[..], &[31, 0]].concat();
    let refused = Some(Fault::Protocol);
    for (accepted, fault) in [(None, refused), (Some(30), refused), (Some(31), None)] {
        let (mut device, _peer) = device_with(&frame);
        accepted.into_iter().for_each(|header| device.accept_long(header));
        assert_eq!(device.poll_receive().unwrap().fault, fault);
    }
}
