//! Following each operation from its start to its one end.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Wake;

use rclink::{Buffer, Envelope, Error, Finished, Invalid, Request, Tag};

use crate::model::mail::{Class, Moment, Pattern};
use crate::model::memory::{Effect, Version};
use crate::network::Network;
use crate::payload::{self, Custom};
use crate::tally::Count;
use crate::world::{Worker, World, now};

/// What an operation is for. A version is that of the peer's region when it started.
#[derive(Clone, Copy, Debug)]
#[expect(dead_code, reason = "some fields are only for the trace")]
pub enum Purpose {
    Send { message: usize, class: Class, tag: Tag, len: usize },
    Receive { pattern: Pattern, room: usize },
    ReceiveClaimed { room: usize },
    Put { at: Version, offset: usize, len: usize },
    Get { at: Version, offset: usize, len: usize },
    Atomic(Version),
    PostAtomic,
    Flush(Version),
    Close(Version),
}

#[derive(Clone, Copy, Debug)]
pub enum Handle {
    Buffer(Request<Buffer>),
    Scatter(Request<[Buffer; 3]>),
    Custom(Request<&'static mut Custom>),
    Narrow(Request<u32>),
    Wide(Request<u64>),
    Unit(Request<()>),
}

/// Evaluates the expression with the request inside, whatever its type.
macro_rules! with {
    ($handle:expr, $request:ident => $call:expr) => {
        match $handle {
            Handle::Buffer($request) => $call,
            Handle::Scatter($request) => $call,
            Handle::Custom($request) => $call,
            Handle::Narrow($request) => $call,
            Handle::Wide($request) => $call,
            Handle::Unit($request) => $call,
        }
    };
}

impl Handle {
    fn take<N: Network>(self, worker: &mut Worker<N>) -> Outcome {
        macro_rules! take {
            ($request:expr, $data:pat => $bytes:expr) => {{
                let Finished { status, envelope, data: $data, .. } =
                    worker.take($request).unwrap().unwrap();
                Outcome { status, envelope, bytes: $bytes }
            }};
        }
        let outcome = match self {
            Self::Buffer(request) => take!(request, data => payload::empty([data], worker)),
            Self::Scatter(request) => take!(request, data => payload::empty(data, worker)),
            Self::Custom(request) => take!(request, data => data.empty()),
            Self::Narrow(request) => take!(request, old => old.to_ne_bytes().to_vec()),
            Self::Wide(request) => take!(request, old => old.to_ne_bytes().to_vec()),
            Self::Unit(request) => take!(request, () => Vec::new()),
        };
        let again = with!(self, request => worker.take(request).err());
        assert_eq!(again, Some(Invalid::StaleHandle.into()), "a request could be taken twice");
        outcome
    }
}

/// How an operation ended, and the bytes that it handed back.
pub struct Outcome {
    pub status: Result<(), Error>,
    pub envelope: Option<Envelope>,
    pub bytes: Vec<u8>,
}

impl Outcome {
    pub fn of(status: Result<(), Error>, bytes: &[u8]) -> Self {
        Self { status, envelope: None, bytes: bytes.to_vec() }
    }
}

#[derive(Default)]
struct Wakes(AtomicU32);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

pub struct Operation {
    pub node: usize,
    /// `None` for a receive from any peer.
    pub end: Option<usize>,
    pub purpose: Purpose,
    pub moment: Moment,
    /// A message that it accepts has gone to a later receive.
    pub must_match: bool,
    pub is_cancelled: bool,
    pub has_deadline: bool,
    handle: Option<Handle>,
    wakes: Option<Arc<Wakes>>,
}

impl Operation {
    pub fn is_finished<N: Network>(&self, worker: &Worker<N>) -> bool {
        with!(self.handle.unwrap(), request => worker.is_finished(request)).unwrap()
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { moment, node, end, purpose, .. } = self;
        write!(f, "{moment:?} at node {node}, end {end:?}: {purpose:?}")
    }
}

impl<N: Network> World<N> {
    fn accept(&mut self, node: usize, end: Option<usize>, purpose: Purpose) -> Operation {
        self.tally.note(Count::Operation);
        let (moment, handle, wakes) = (self.next_moment(), None, None);
        let (must_match, is_cancelled, has_deadline) = (false, false, false);
        Operation {
            node,
            end,
            purpose,
            moment,
            must_match,
            is_cancelled,
            has_deadline,
            handle,
            wakes,
        }
    }

    /// Enters what a `start_` call gave, and returns whether that was a request.
    pub fn start(
        &mut self,
        node: usize,
        end: Option<usize>,
        purpose: Purpose,
        started: Result<Handle, Error>,
    ) -> bool {
        let Ok(handle) = started.map_err(|error| self.on_refusal(end, error)) else { return false };
        let mut operation = Operation { handle: Some(handle), ..self.accept(node, end, purpose) };
        trace!(self, "starts {operation}, {}", format!("{handle:?}").split('(').next().unwrap());
        if self.dice.one_in(4) {
            let waker = Arc::clone(operation.wakes.insert(Arc::default())).into();
            with!(handle, request => self.nodes[node].worker().set_waker(request, &waker)).unwrap();
        }
        self.operations.push(operation);
        true
    }

    /// The same, for a call that is over once it has been accepted.
    pub fn conclude_at_once(
        &mut self,
        end: usize,
        purpose: Purpose,
        status: Result<(), Error>,
        bytes: &[u8],
    ) -> bool {
        if let Err(error) = status {
            self.on_refusal(Some(end), error);
        } else {
            let operation = self.accept(self.ends[end].node, Some(end), purpose);
            self.judge(&operation, Outcome::of(status, bytes));
        }
        status.is_ok()
    }

    /// The same, for a blocking call.
    pub fn conclude_blocking(
        &mut self,
        node: usize,
        end: Option<usize>,
        purpose: Purpose,
        outcome: Outcome,
    ) -> bool {
        if outcome.status.is_err_and(Error::is_try_again) {
            self.tally.note(Count::Refusal);
            return false;
        }
        let operation = Operation { has_deadline: true, ..self.accept(node, end, purpose) };
        self.note_interruption(end, purpose);
        self.judge(&operation, outcome);
        true
    }

    pub fn on_refusal(&mut self, end: Option<usize>, error: Error) {
        match end {
            _ if error.is_try_again() => self.tally.note(Count::Refusal),
            Some(end) => self.excuse_request(end, error),
            None => panic!("a receive from any peer was refused: {error}"),
        }
    }

    /// Takes each of a worker's requests that has ended.
    pub fn reap(&mut self, node: usize) {
        let mut index = 0;
        while let Some(operation) = self.operations.get(index) {
            let worker = self.nodes[node].quietly();
            if operation.node != node {
                index += 1;
                continue;
            }
            let is_finished = operation.is_finished::<N>(worker);
            if let Some(wakes) = &operation.wakes {
                assert_eq!(wakes.0.load(Relaxed), is_finished.into(), "the wakes of {operation}");
            }
            if is_finished {
                let operation = self.operations.remove(index);
                let outcome = operation.handle.unwrap().take::<N>(worker);
                self.judge(&operation, outcome);
            } else {
                index += 1;
            }
        }
    }

    /// Cancels some request, gives it a deadline, or abandons it.
    pub fn meddle(&mut self) {
        let Some(index) = self.dice.find(self.operations.len(), |_| true) else { return };
        let operation = &mut self.operations[index];
        let Operation { node, end, purpose, handle, is_cancelled, has_deadline, .. } = *operation;
        let worker = self.nodes[node].worker();
        match (self.dice.below(4), purpose, handle.unwrap()) {
            (0, Purpose::Send { .. } | Purpose::Put { .. }, Handle::Buffer(request))
                if !is_cancelled && !has_deadline =>
            {
                trace!(self, "abandons {operation}");
                worker.abandon(request).unwrap();
                self.operations.remove(index);
                self.tally.note(Count::Abandon);
            }
            (0 | 1, _, handle) => {
                let deadline = now() + self.tick * self.dice.below(40) as u32;
                trace!(self, "sets {deadline:?} for {operation}");
                with!(handle, request => worker.set_deadline(request, deadline)).unwrap();
                operation.has_deadline = true;
                self.note_interruption(end, purpose);
            }
            _ => self.cancel(index),
        }
    }

    pub fn cancel(&mut self, index: usize) {
        let operation = &mut self.operations[index];
        trace!(self, "cancels {operation}");
        let Operation { node, end, purpose, handle, .. } = *operation;
        operation.is_cancelled = true;
        with!(handle.unwrap(), request => self.nodes[node].worker().cancel(request)).unwrap();
        self.note_interruption(end, purpose);
    }

    fn note_interruption(&mut self, end: Option<usize>, purpose: Purpose) {
        let Some(end) = end else { return };
        match purpose {
            Purpose::Send { message, .. } => self.ends[end].mail.0[message].is_interrupted = true,
            Purpose::Put { at, .. } | Purpose::Atomic(at) => {
                self.ends[end].memory.set_effect(at, Effect::Unknown);
            }
            Purpose::Close(_) => self.break_connection(end),
            _ => {}
        }
    }
}
