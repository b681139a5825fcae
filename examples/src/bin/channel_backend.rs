//! A minimal backend: two devices joined by a pair of channels. It only sends, and a worker on it
//! still moves messages of any size, and puts and gets.

use std::collections::{HashMap, VecDeque};
use std::ptr::NonNull;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use rclink::device::{
    Arrival, DeviceAddress, DeviceFeatures, DeviceInfo, DeviceOps, LinkKind, MemoryKeys,
    MemorySlot, Path, PostError, Psn, QpIdentity, QpNumber, QpSlot, Queues, SendCompletion, Work,
    WorkFlags,
};
use rclink::{Access, Config, Fault, MemoryOps, Region, SetupError, Tag};
use rclink_host::{connect_workers, iface_on, worker_on};

/// Kinds from 128 up are for third parties.
const KIND: LinkKind = LinkKind::new(128);

/// The QP that a message is for, and its bytes. A real device would not allocate them.
type Packet = (QpNumber, Vec<u8>);

struct Channel {
    side: u8,
    /// The iface's flow control bounds what waits here.
    outgoing: Sender<Packet>,
    incoming: Receiver<Packet>,
    /// The last message received, which the iface reads in place.
    current: Vec<u8>,
    /// Where each connected QP sends.
    peers: HashMap<QpSlot, QpNumber>,
    qps_created: u32,
    completions: VecDeque<SendCompletion>,
}

fn channel_pair() -> [Channel; 2] {
    let [(to_b, from_a), (to_a, from_b)] = [channel(), channel()];
    [(0, to_b, from_b), (1, to_a, from_a)].map(|(side, outgoing, incoming)| {
        let (current, peers, completions) = Default::default();
        Channel { side, outgoing, incoming, current, peers, qps_created: 0, completions }
    })
}

// SAFETY: it reads spans only during `post`, gives peers no access to memory, and leaves an
// arrival's bytes alone until the next `poll_receive`.
unsafe impl DeviceOps for Channel {
    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("channel");
        info.features = DeviceFeatures::RECEIVES_IN_PLACE;
        info
    }

    fn open(&mut self, _: &Config, _: &Queues) -> Result<(), SetupError> {
        self.completions.clear();
        Ok(())
    }

    fn close(&mut self) -> Result<(), SetupError> {
        Ok(())
    }

    fn address(&self) -> DeviceAddress {
        DeviceAddress::new(KIND, [self.side])
    }

    fn reaches(&self, peer: &DeviceAddress) -> bool {
        *peer == DeviceAddress::new(KIND, [1 - self.side])
    }

    unsafe fn register(
        &mut self,
        _: MemorySlot,
        _: NonNull<[u8]>,
        _: Access,
    ) -> Result<MemoryKeys, SetupError> {
        Ok(MemoryKeys::default())
    }

    fn deregister(&mut self, _: MemorySlot) -> Result<(), SetupError> {
        Ok(())
    }

    fn create_qp(&mut self, _: QpSlot) -> Result<QpIdentity, SetupError> {
        self.qps_created += 1;
        Ok(QpIdentity::new(QpNumber::new(self.qps_created), Psn::new(0)))
    }

    fn connect_qp(&mut self, slot: QpSlot, path: &Path) -> Result<(), SetupError> {
        self.peers.insert(slot, path.qp.number);
        Ok(())
    }

    fn stop_qp(&mut self, slot: QpSlot) {
        self.peers.remove(&slot);
    }

    fn destroy_qp(&mut self, slot: QpSlot) -> Result<(), SetupError> {
        self.stop_qp(slot);
        Ok(())
    }

    unsafe fn post(&mut self, slot: QpSlot, batch: &[Work<'_>]) -> Result<(), PostError> {
        let peer = *self.peers.get(&slot).ok_or(PostError::Failed(Fault::Flushed))?;
        // Each is a send, since the device has declared nothing else.
        for work in batch {
            let mut bytes = Vec::new();
            for span in work.spans {
                // SAFETY: the caller keeps a span valid and unchanged until it has completed.
                bytes.extend_from_slice(unsafe { span.bytes().as_ref() });
            }
            self.outgoing.send((peer, bytes)).map_err(|_| PostError::Failed(Fault::Unreachable))?;
            if work.flags.contains(WorkFlags::SIGNALED) {
                self.completions.push_back(SendCompletion::new(work.id, Ok(())));
            }
        }
        Ok(())
    }

    fn poll_receive(&mut self) -> Option<Arrival> {
        let qp;
        (qp, self.current) = self.incoming.try_recv().ok()?;
        Some(Arrival::message(qp, None, NonNull::from(&self.current[..]), true))
    }

    fn poll_send(&mut self) -> Option<SendCompletion> {
        self.completions.pop_front()
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (config, patience) = (&Config::new(), Duration::from_secs(60));
    let [a, b] = channel_pair().map(|device| worker_on([iface_on(device, config)?], config));
    let (mut a, mut b) = (a?, b?);
    let (to_b, _) = connect_workers(&mut a, &mut b)?;

    let message: Vec<u8> = (0..=250).cycle().take(5 << 20).collect();
    let receive = b.start_receive(Tag(1), rclink_host::allocate(message.len())?)?;
    a.send(to_b, Tag(1), &message, (patience, || _ = b.progress()))?;
    let received = b.wait(receive, (patience, || _ = a.progress()))?.into_result()?;
    assert!(received[..] == message[..]);

    // The device has no write, so the put goes in messages, and `b` stores it as it makes progress.
    let mut region = Region::new(rclink_host::allocate(64)?);
    let key = b.expose(&mut region, Access::WRITE)?;
    a.put(to_b, &key, 8, b"put", (patience, || _ = b.progress()))?;
    a.flush(to_b, (patience, || _ = b.progress()))?;
    let mut stored = [0; 3];
    region.read(8, &mut stored)?;
    assert_eq!(&stored, b"put");

    a.close(to_b, (patience, || _ = b.progress()))?;
    println!("{} bytes crossed the channel", received.len());
    Ok(())
}
