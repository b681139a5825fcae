//! An Ethernet switch in memory, with seeded faults. Forwarding allocates nothing.

use std::collections::VecDeque;
use std::fmt;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rclink::{Config, Mtu};
use rclink_host::allocate;
use rclink_roce::{Ethernet, Interface, Mac, Port, Seed};

use crate::dice::Dice;

/// The frames that can wait at a port. More are lost.
const DEPTH: usize = 96;
/// The most that a frame holds besides its payload.
const HEADERS: usize = 74;

/// How often each fault strikes a frame: the N of "one in N", where 0 is never.
#[derive(Clone, Copy, Debug)]
pub struct Faults {
    /// It is lost.
    pub loss: usize,
    /// It arrives twice.
    pub duplication: usize,
    /// Later frames overtake it.
    pub delay: usize,
    /// One bit of it is flipped.
    pub corruption: usize,
    /// Its port has no room for it yet.
    pub congestion: usize,
}

impl Faults {
    /// A perfect network.
    pub const NONE: Self = Self { loss: 0, duplication: 0, delay: 0, corruption: 0, congestion: 0 };
    /// A bad one.
    pub const ALL: Self =
        Self { loss: 30, duplication: 30, delay: 30, corruption: 50, congestion: 50 };
}

/// How many frames each fault has struck.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Dealt {
    /// By chance, or for want of room at a port.
    pub lost: u64,
    pub repeated: u64,
    pub delayed: u64,
    pub corrupted: u64,
}

/// Sees each frame that is sent, and says whether it goes on.
type Tap = Box<dyn FnMut(&[u8]) -> bool + Send>;

struct Queue {
    mac: Mac,
    /// Each with the number of polls for which it is still held back.
    frames: VecDeque<(u64, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
}

struct State {
    queues: Vec<Option<Queue>>,
    jacks: u16,
    faults: Faults,
    dealt: Dealt,
    dice: Dice,
    tap: Option<Tap>,
}

impl State {
    /// A port gets its own frames too, so that an iface can connect to itself.
    fn forward(&mut self, frame: &[u8]) {
        let Self { queues, faults, dealt, dice, tap, .. } = self;
        if tap.as_mut().is_some_and(|tap| !tap(frame)) {
            return;
        }
        let is_for = |queue: &&mut Queue| frame[..6] == queue.mac.0 || frame[..6] == [0xff; 6];
        for queue in queues.iter_mut().flatten().filter(is_for) {
            let copies = if dice.one_in(faults.loss) {
                0
            } else {
                1 + u8::from(dice.one_in(faults.duplication))
            };
            let copies = usize::from(copies).min(queue.spare.len());
            dealt.lost += u64::from(copies == 0);
            dealt.repeated += u64::from(copies == 2);
            for _ in 0..copies {
                let Some(mut copy) = queue.spare.pop() else { break };
                copy.clear();
                copy.extend(frame);
                if dice.one_in(faults.corruption) {
                    dealt.corrupted += 1;
                    copy[dice.below(frame.len())] ^= 1 << dice.below(8);
                }
                let polls = if dice.one_in(faults.delay) { 2 << dice.below(8) } else { 0 };
                dealt.delayed += u64::from(polls > 0);
                queue.frames.push_back((polls, copy));
            }
        }
    }
}

/// The switch. Clones are the same one.
#[derive(Clone)]
pub struct Switch(Arc<Mutex<State>>);

impl Switch {
    /// A switch with no ports yet.
    pub fn new(seed: u64, faults: Faults) -> Self {
        let (queues, dealt, dice) = (Vec::new(), Dealt::default(), Dice(seed));
        Self(Arc::new(Mutex::new(State { queues, jacks: 0, faults, dealt, dice, tap: None })))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new port, and settings with addresses of its own. The first is 198.18.0.1.
    pub fn plug(&self, max_frame: usize) -> (Jack, Interface) {
        let mut state = self.lock();
        state.jacks += 1;
        let [high, low] = state.jacks.to_be_bytes();
        let mac = Mac([2, 0, 0, 0, high, low]);
        let spare = (0..DEPTH).map(|_| Vec::with_capacity(max_frame)).collect();
        let queue = Queue { mac, frames: VecDeque::with_capacity(DEPTH), spare };
        let index = super::occupy(&mut state.queues, queue);
        let mut interface = Interface::new(mac, Ipv4Addr::new(198, 18, high, low), 16);
        interface.window = 16;
        (Jack { switch: self.clone(), index, frame: vec![0; max_frame] }, interface)
    }

    /// A link on a new port. Its MTU is `path_mtu` or else 512, so that ordinary messages take
    /// several frames.
    pub fn link(&self, config: &Config) -> Ethernet<Jack> {
        let (jack, interface) =
            self.plug(config.path_mtu.unwrap_or(Mtu::Bytes512).bytes() + HEADERS);
        let storage = allocate(interface.storage_bytes(config)).unwrap();
        Ethernet::new(jack, interface, config, storage).unwrap()
    }

    /// What its faults have done so far.
    pub fn dealt(&self) -> Dealt {
        self.lock().dealt
    }

    /// A seed that follows from the switch's own.
    pub fn seed(&self) -> Seed {
        Seed::new(u128::from(self.lock().dice.roll()).to_le_bytes())
    }

    /// Shows `tap` each frame before any fault strikes. One for which it gives `false` is lost.
    pub fn set_tap(&self, tap: impl FnMut(&[u8]) -> bool + Send + 'static) {
        self.lock().tap = Some(Box::new(tap));
    }

    /// Forwards a frame that no port sent.
    pub fn inject(&self, frame: &[u8]) {
        self.lock().forward(frame);
    }
}

impl fmt::Debug for Switch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Switch({:?})", self.lock().faults)
    }
}

/// A port of a [`Switch`].
#[derive(Debug)]
pub struct Jack {
    switch: Switch,
    index: usize,
    frame: Vec<u8>,
}

impl Jack {
    /// Lets no more than so many `frames` wait at a port that is new.
    pub fn hold_at_most(&self, frames: usize) {
        self.switch.lock().queues[self.index].as_mut().unwrap().spare.truncate(frames);
    }
}

impl Port for Jack {
    fn max_frame(&self) -> usize {
        self.frame.len()
    }

    fn transmit(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let state = &mut *self.switch.lock();
        let has_room = !state.dice.one_in(state.faults.congestion);
        if has_room {
            // A driver's buffer holds whatever was there before.
            self.frame[..len].fill(0xa5);
            fill(&mut self.frame[..len]);
            state.forward(&self.frame[..len]);
        }
        has_room
    }

    fn receive(&mut self, take: impl FnOnce(&[u8])) -> bool {
        let mut state = self.switch.lock();
        let Queue { frames, spare, .. } = state.queues[self.index].as_mut().unwrap();
        let due = frames.iter_mut().position(|(polls, _)| {
            *polls = polls.saturating_sub(1);
            *polls == 0
        });
        let Some((_, frame)) = due.and_then(|index| frames.remove(index)) else { return false };
        take(&frame);
        spare.push(frame);
        true
    }
}

impl Drop for Jack {
    fn drop(&mut self) {
        self.switch.lock().queues[self.index] = None;
    }
}
