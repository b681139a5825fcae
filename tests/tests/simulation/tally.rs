//! How often each thing happened.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

macro_rules! counts {
    ($($name:ident $text:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Count { $($name),* }

        const TEXTS: &[&str] = &[$($text),*];
    };
}

counts! {
    LoopbackRun "seeds over loopback",
    RoceRun "seeds over roce",
    ShmRun "seeds over shm",
    RailsRun "seeds over several rails",
    SendOnlyRun "seeds whose devices only send",
    InMessages "puts and gets that were to go in messages",
    Window "memory windows bound",
    Striped "sends, puts and gets that were long enough for the lanes of their peer",
    CompletedOnPost "messages that completed on post",
    Operation "operations accepted",
    Blocking "operations that were blocking calls",
    Future "operations that were futures",
    FutureWaited "futures that found no request free",
    Reported "requests that came through the completion queue",
    Early "sends that waited for their peer to connect",
    Refusal "operations told to try again",
    Failed "operations that ended with their connection",
    Delivery "messages whose bytes were checked",
    Observation "gets, atomics and regions that were checked",
    EagerShort "sends planned as eager_short",
    EagerCopy "sends planned as eager_bcopy",
    EagerZeroCopy "sends planned as eager_zcopy",
    RendezvousGet "sends planned as rndv_get",
    RendezvousPut "sends planned as rndv_put",
    RendezvousSplit "sends planned as rndv_split",
    RendezvousMessages "sends planned as rndv_am",
    Connection "connections made",
    SecondIface "ends that connected through a worker's second iface",
    Unaided "blocking calls that ended on time while a peer was stopped",
    Served "receives that passed over the message of a stopped peer",
    Departed "messages that were received after their peer was closed",
    Evicted "ended peers whose place went to a new one",
    Dropped "messages of closed peers that were dropped to make room",
    Sleep "times that a worker slept",
    SleepChecked "times that a sleeper was seen to have nothing to do",
    Timeless "rounds with the clock stopped",
    Close "fault: close",
    Abort "fault: abort",
    Death "fault: death of a worker",
    Cancel "fault: request stopped by cancel",
    Deadline "fault: request stopped by its deadline",
    Abandon "fault: request abandoned",
    FutureDropped "fault: future dropped",
    Withdrawn "fault: claimed message withdrawn by its sender",
    Pause "fault: worker paused",
    Absence "fault: workers away for longer than cancel_timeout",
    Freeze "fault: workers stopped until all others had finished",
    Hold "fault: device that took no post for a while",
    Congestion "fault: lane whose work was overtaken by that of the others",
    FullQueue "fault: post refused by a full queue",
    Delay "fault: poll that a delay kept from its device",
    LoopbackNotReady "fault: loopback, receiver not ready",
    Reordering "fault: get overtaken by a later put",
    QpFailure "fault: QP, post, completion, arrival or device set to fail",
    SetupFailure "fault: registration or connection set to fail",
    Unanswered "fault: peer failed by cancel_timeout",
    Stalled "fault: peer failed by stall_timeout",
    NeverReady "fault: peer failed by rnr_retry_count",
    FrameLost "fault: roce, frame lost",
    FrameRepeated "fault: roce, frame repeated",
    FrameDelayed "fault: roce, frame delayed",
    FrameCorrupted "fault: roce, frame corrupted",
    NotReady "fault: roce, receiver not ready",
    Retransmission "fault: roce, packet sent again",
    Duplicate "fault: roce, packet that came twice",
    OutOfSequence "fault: roce, packet out of sequence",
    Timeout "fault: roce, wait that ran out",
}

#[derive(Debug, PartialEq, Eq)]
pub struct Tally {
    counts: [u64; TEXTS.len()],
    /// Of what ended when, and how.
    digest: u64,
}

impl Tally {
    pub fn add(&mut self, count: Count, amount: impl Into<u64>) {
        self.counts[count as usize] += amount.into();
    }

    pub fn note(&mut self, count: Count) {
        self.add(count, true);
    }

    pub fn get(&self, count: Count) -> u64 {
        self.counts[count as usize]
    }

    pub fn digest(&mut self, event: impl Hash) {
        let mut hasher = DefaultHasher::new();
        (self.digest, event).hash(&mut hasher);
        self.digest = hasher.finish();
    }

    pub fn merge(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(total, count)| *total += count);
    }

    /// What never happened.
    pub fn missed(&self) -> Vec<&'static str> {
        TEXTS.iter().zip(self.counts).filter(|(_, count)| *count == 0).map(|(t, _)| *t).collect()
    }
}

impl Default for Tally {
    fn default() -> Self {
        Self { counts: [0; _], digest: 0 }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TEXTS.iter().zip(self.counts).try_for_each(|(text, n)| writeln!(f, "{n:>12}  {text}"))
    }
}
