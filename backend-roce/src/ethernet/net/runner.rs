//! The task that drives a worker and embassy-net.
//!
//! Both run in one task because a driver keeps only one waker for each event. Each poll gives each
//! of them a bounded turn. The task then sleeps only if something will wake it for all that waits:
//!
//! | What waits | Who wakes the task |
//! |---|---|
//! | a frame from the wire, room in the driver, or a change of the link | the driver |
//! | a sender's turn | the arbiter |
//! | the frames behind one that is for the stack | the stack's driver, when that one is taken |
//! | another task's operation | the worker or the socket |
//! | a deadline | embassy-time |

use core::cell::RefCell;
use core::fmt;
use core::future::poll_fn;
use core::pin::pin;
use core::task::{Context, Poll, Waker};

use embassy_net::{Stack, StackResources};
use embassy_net_driver::Driver;
use embassy_time::Timer;
use rclink::task::{Local, Lock, SharedWorker};
use rclink::{Instant, SetupError, Worker};

use super::arbiter::{Arbiter, Assignment};
use super::stack_driver::{StackDriver, StackPort};
use super::{Iface, LENGTH_PREFIX, link, with_share};
use crate::invalid;

/// The frame of the longest datagram that every IPv4 host must accept, and that DHCP may send.
const MIN_FRAME: usize = 590;

/// The memory of a stack with `SOCKETS` sockets, of which DHCP takes one.
///
/// `FRAME` is the stack's longest frame: 1514 for all of Ethernet's, or as little as 590 for a program
/// that needs only DHCP and the handshake. It does not limit RoCE's frames.
pub struct Resources<const SOCKETS: usize, const FRAME: usize> {
    stack: StackResources<SOCKETS>,
    outgoing: RefCell<heapless::Vec<u8, FRAME>>,
}

impl<const SOCKETS: usize, const FRAME: usize> Resources<SOCKETS, FRAME> {
    /// Memory that no stack uses yet.
    pub const fn new() -> Self {
        const { assert!(FRAME >= MIN_FRAME, "IPv4 needs frames of 590 bytes") };
        Self { stack: StackResources::new(), outgoing: RefCell::new(heapless::Vec::new()) }
    }
}

impl<const SOCKETS: usize, const FRAME: usize> Default for Resources<SOCKETS, FRAME> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const SOCKETS: usize, const FRAME: usize> fmt::Debug for Resources<SOCKETS, FRAME> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resources").finish_non_exhaustive()
    }
}

/// Makes a stack on the driver of `worker`, as `embassy_net::new` does on a driver of its own.
/// From then on, neither of them receives anything unless the [`Runner`] is running.
///
/// # Errors
/// If the driver has a stack already, or the interface's backlog cannot hold a frame of the stack.
pub fn share<'d, D: Driver + Send, L: Lock, const SOCKETS: usize, const FRAME: usize>(
    worker: &'d SharedWorker<Iface<D>, L>,
    config: embassy_net::Config,
    resources: &'d mut Resources<SOCKETS, FRAME>,
    random_seed: u64,
) -> Result<(Stack<'d>, Runner<'d, D, L>), SetupError> {
    const STEP: &str = "sharing a driver with embassy-net";
    const TAKEN: SetupError = invalid(STEP, "another stack has it");
    let port = StackPort { worker, outgoing: &resources.outgoing };
    let driver = worker.inspect(|worker| {
        let link = link(worker).ok_or(TAKEN)?;
        let mut share = link.share().filter(|share| share.0.0.arbiter.is_none()).ok_or(TAKEN)?;
        let mut capabilities = share.port().driver().capabilities();
        capabilities.max_transmission_unit = capabilities.max_transmission_unit.min(FRAME);
        let needed = capabilities.max_transmission_unit + LENGTH_PREFIX;
        if link.interface.backlog < needed {
            let error = invalid(STEP, "raise Interface::backlog to hold one of the stack's frames");
            return Err(error
                .with_value(link.interface.backlog as u64, "bytes")
                .with_limit(needed as u64));
        }
        share.port().arbiter = Some(Arbiter::new());
        Ok(StackDriver { port, mac: link.interface.mac.0, capabilities })
    })?;
    let (stack, stack_runner) = embassy_net::new(driver, config, &mut resources.stack, random_seed);
    let mut worker_runner = WorkerRunner { port, stack, assignment: None };
    // A static address is usable at once.
    worker_runner.follow_address(Waker::noop());
    Ok((stack, Runner { stack_runner, worker_runner }))
}

/// Drives a worker and the stack that [shares](share) its driver. It takes the place of
/// `embassy_net::Runner`.
pub struct Runner<'d, D: Driver + Send, L: Lock = Local> {
    stack_runner: embassy_net::Runner<'d, StackDriver<'d, D, L>>,
    worker_runner: WorkerRunner<'d, D, L>,
}

impl<D: Driver + Send, L: Lock> Runner<'_, D, L> {
    /// Runs both, and sleeps whenever neither has work. Give it a task of its own.
    pub async fn run(&mut self) -> ! {
        let mut stack = pin!(self.stack_runner.run());
        poll_fn(|context| {
            // The program may have set the address since the last turn, and DHCP may set it in this one.
            self.worker_runner.follow_address(context.waker());
            self.worker_runner.poll(context);
            let Poll::Pending = stack.as_mut().poll(context);
            self.worker_runner.port.flush();
            self.worker_runner.follow_address(context.waker());
            Poll::Pending
        })
        .await
    }
}

impl<D: Driver + Send, L: Lock> fmt::Debug for Runner<'_, D, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").finish_non_exhaustive()
    }
}

/// The worker's half of a [`Runner`].
struct WorkerRunner<'d, D: Driver + Send, L> {
    port: StackPort<'d, D, L>,
    stack: Stack<'d>,
    /// What the port was last told of the stack's address.
    assignment: Option<Assignment>,
}

impl<D: Driver + Send, L: Lock> WorkerRunner<'_, D, L> {
    /// Gives the worker a turn, and sees to the wake-up for its next.
    fn poll(&self, context: &mut Context<'_>) {
        let worker = self.port.worker;
        with_share(worker, &mut |share| share.port().set_waker(context.waker()));
        self.with_arbiter(&mut Arbiter::forget_roce);
        match worker.rest(context.waker()) {
            Ok(Some(deadline)) => wake_after(worker.inspect(Worker::now), deadline, context),
            Ok(None) => {}
            // There was work. A software device neither fails nor, once shared, refuses to be armed.
            Err(_) => context.waker().wake_by_ref(),
        }
    }

    /// Passes on a change of the stack's address. The device has taken it up when this returns, so
    /// a task that the stack has woken for it cannot hand the old one to a peer.
    fn follow_address(&mut self, runner: &Waker) {
        let assignment = self.stack.config_v4().map(|config| Assignment {
            address: config.address.address(),
            prefix_len: config.address.prefix_len(),
            gateway: config.gateway,
        });
        if core::mem::replace(&mut self.assignment, assignment) == assignment {
            return;
        }
        self.with_arbiter(&mut |arbiter| arbiter.assign(assignment));
        // The device looks at its next tick, which is due as soon as the worker has been armed.
        loop {
            let mut has_offer = false;
            self.with_arbiter(&mut |arbiter| has_offer = arbiter.has_offer());
            if !has_offer {
                break;
            }
            _ = self.port.worker.rest(runner);
        }
        runner.wake_by_ref();
    }

    fn with_arbiter(&self, action: &mut dyn FnMut(&mut Arbiter)) {
        with_share(self.port.worker, &mut |share| {
            _ = share.port().arbiter.as_mut().map(&mut *action)
        });
    }
}

/// Has the task woken by `deadline`. The two times are the worker's, whose clock need not be Embassy's.
fn wake_after(now: Instant, deadline: Instant, context: &mut Context<'_>) {
    // A deadline of "never" would overflow Embassy's ticks, so a long sleep is taken in parts.
    let micros = deadline.as_nanos().saturating_sub(now.as_nanos()).div_ceil(1000);
    // The wake-up stays scheduled when the timer is dropped.
    if pin!(Timer::after_micros(micros.min(u32::MAX.into()))).poll(context).is_ready() {
        context.waker().wake_by_ref();
    }
}
