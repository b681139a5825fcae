//! The device: its QPs, and the lists of those that need attention.

#[allow(unsafe_code)]
mod ops;
mod receive;
mod send;
#[cfg(test)]
mod tests;
mod watch;

pub use send::AdmittedSend;

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rclink::device::{DeviceEvent, Psn, QpIdentity, QpNumber, QpSlot, SendCompletion};
use rclink::{Fault, SetupError, SetupErrorKind};
use rustix::io::Errno;

use self::watch::Watch;
use crate::qp::{Qp, State};
use crate::socket::Socket;

/// A QP's number has its slot below this bit, and a count of creations above.
const SLOT_BITS: u32 = 14;

/// What a handshake has for a QP, through [`SocketOps::offer`](rclink::device::SocketOps::offer).
#[derive(Debug)]
#[non_exhaustive]
pub enum Offer {
    /// A socket will follow. Without this promise, the QP cannot be connected.
    Promise,
    /// A connected stream socket, at whose other end is the peer's QP. The QP takes it out.
    Socket(Option<OwnedFd>),
}

/// A device whose QPs each run over one TCP connection.
#[derive(Debug)]
pub struct Tcp {
    qps: Vec<Qp>,
    /// The QPs that have a frame or a readable socket, in their turns.
    ready: VecDeque<QpSlot>,
    /// The QPs whose output waits for the doorbell.
    batched: Vec<QpSlot>,
    /// The QPs that may be waiting for the peer's kernel.
    awaiting: VecDeque<QpSlot>,
    /// The QP of the latest arrival.
    current: QpSlot,
    completions: VecDeque<SendCompletion>,
    events: VecDeque<DeviceEvent>,
    watch: Watch,
    holds_doorbell: bool,
    /// The calls of `poll_receive` so far.
    polls: u64,
    segment: usize,
    /// The first byte of the long messages that it takes, if it takes any.
    long_header: Option<u8>,
    send_depth: usize,
    /// Twice what a peer's credits let it send. If the kernel here did not take all of that, a peer
    /// that exits meanwhile would take sends with it that had ended well.
    unread_bytes: usize,
    /// How long the peer's kernel may be silent.
    patience: Option<Duration>,
    creations: u32,
    process: u32,
}

impl Tcp {
    /// A device with no connection yet.
    ///
    /// # Errors
    /// If the process has no descriptor to spare.
    pub fn new() -> Result<Self, SetupError> {
        Ok(Self {
            qps: Vec::new(),
            ready: VecDeque::new(),
            batched: Vec::new(),
            awaiting: VecDeque::new(),
            current: QpSlot::default(),
            completions: VecDeque::new(),
            events: VecDeque::new(),
            watch: Watch::new().map_err(|errno| failed("opening the TCP device", errno))?,
            holds_doorbell: false,
            polls: 0,
            segment: 0,
            long_header: None,
            send_depth: 0,
            unread_bytes: 0,
            patience: None,
            creations: 0,
            process: std::process::id(),
        })
    }

    fn create(&mut self, slot: QpSlot) -> Result<QpIdentity, SetupError> {
        let Some(qp) = self.qps.get_mut(slot.index()).filter(|qp| qp.state == State::Vacant) else {
            let remedy = "its slot is taken, or does not exist";
            return Err(SetupError::new(SetupErrorKind::Invalid, "creating a QP", remedy));
        };
        self.creations = self.creations.wrapping_add(1);
        qp.state = State::Created;
        qp.number = QpNumber::new(self.creations << SLOT_BITS | u32::from(slot.get()));
        Ok(QpIdentity::new(qp.number, Psn::new(0)))
    }

    fn connect(&mut self, slot: QpSlot) -> Result<(), SetupError> {
        use SetupErrorKind::{Invalid, Unreachable};
        let (kind, remedy) = match self.qps.get_mut(slot.index()).map(|qp| &mut qp.state) {
            Some(state @ State::Promised) => {
                *state = State::Connected;
                return Ok(());
            }
            Some(State::Created) => (
                Unreachable,
                "TCP runs over the handshake's socket; use `listen` and `connect`, or names",
            ),
            _ => (Invalid, "the QP is not new"),
        };
        Err(SetupError::new(kind, "connecting a QP", remedy))
    }

    fn take_offer(&mut self, slot: QpSlot, offer: &mut Offer) -> bool {
        let Some(qp) = self.qps.get_mut(slot.index()).filter(|qp| qp.socket.is_none()) else {
            return false;
        };
        match (qp.state, offer) {
            (State::Created, Offer::Promise) => qp.state = State::Promised,
            (State::Promised | State::Connected, Offer::Promise) => {}
            (State::Connected, Offer::Socket(socket)) => {
                let Some(socket) = socket.take() else { return false };
                let socket = Socket::new(socket);
                socket.make_room(self.unread_bytes);
                qp.attach(socket, self.segment, self.send_depth);
                if self.watch.add(slot, qp).is_err() {
                    self.fail(slot, Fault::Device);
                }
                self.note_room(slot);
            }
            _ => return false,
        }
        true
    }

    /// Stops a QP, and returns whether it had been running.
    fn stop(&mut self, slot: QpSlot, fault: Fault) -> bool {
        let is_running = |qp: &&mut Qp| !matches!(qp.state, State::Vacant | State::Stopped);
        let Some(qp) = self.qps.get_mut(slot.index()).filter(is_running) else { return false };
        qp.stop(fault, &mut self.completions);
        self.watch.update(slot, qp);
        // The iface takes the next empty poll to mean that it has had the QP's last messages.
        if qp.interest.is_some() {
            self.mark_readable(slot);
        }
        self.watch.wake();
        true
    }

    /// Stops a QP, and reports that in the next tick.
    fn fail(&mut self, slot: QpSlot, fault: Fault) {
        if self.stop(slot, fault) {
            self.events.push_back(DeviceEvent::QpFailed(slot, fault));
        }
    }

    fn destroy(&mut self, slot: QpSlot) {
        self.stop(slot, Fault::Flushed);
        let Some(qp) = self.qps.get_mut(slot.index()) else { return };
        self.watch.remove(slot, qp);
        let listings = std::mem::take(qp).listings;
        if listings.ready {
            self.ready.retain(|other| *other != slot);
        }
        if listings.batched {
            self.batched.retain(|other| *other != slot);
        }
        if listings.awaiting {
            self.awaiting.retain(|other| *other != slot);
        }
        self.events.retain(|event| !matches!(event, DeviceEvent::QpFailed(qp, _) if *qp == slot));
    }
}

fn failed(step: &'static str, errno: Errno) -> SetupError {
    let (kind, remedy) = match errno {
        Errno::MFILE | Errno::NFILE => {
            (SetupErrorKind::Exhausted, "too many files are open; raise `ulimit -n`")
        }
        _ => (SetupErrorKind::Device, "the system call failed"),
    };
    SetupError::new(kind, step, remedy).with_os_error(errno.raw_os_error())
}
