//! The two halves of every test, and the loops that run them.
//!
//! The client's half is straight-line code. The server's never waits, so the client can step it
//! from its own waits, and one thread can run both.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::control::{self, Control, Message};
use super::meter::{Meter, Timing};
use super::plan::Plan;
use super::report::Report;
use crate::wait::{PATIENCE, Spin};

/// How often a client tells its server, which may see none of its traffic, that it is running.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// Steps after which even a server that is never idle reads its control connection.
const STEPS_PER_READ: u32 = 1 << 20;

/// The half of a test that is timed.
pub trait Client {
    /// Runs the iteration with this number. They count from zero, through the warm-up.
    fn iterate(&mut self, number: u64, peer: &mut impl Peer) -> Result<()>;

    /// Waits until all `count` iterations so far have had their effect.
    fn drain(&mut self, _count: u64, _peer: &mut impl Peer) -> Result<()> {
        Ok(())
    }
}

/// The half of a test that answers.
pub trait Server {
    /// Does what can be done without waiting, and says whether there was anything.
    fn step(&mut self) -> Result<bool>;

    /// Checks the state that the client's last iteration must have left.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A server, as its client sees it.
pub trait Peer {
    /// Called on every turn of a wait.
    fn turn(&mut self) -> Result<()>;

    /// Called now and then, for what is too slow to do on every turn.
    fn attend(&mut self) -> Result<()>;
}

/// A server on the client's own thread.
pub struct Local<S>(pub S);

impl<S: Server> Peer for Local<S> {
    #[inline]
    fn turn(&mut self) -> Result<()> {
        self.0.step().map(drop)
    }

    fn attend(&mut self) -> Result<()> {
        // A client that never has to wait would otherwise starve it.
        self.turn()
    }
}

/// A server in another process.
pub struct Remote<'a> {
    control: &'a mut Control,
    last_heartbeat: Instant,
}

impl<'a> Remote<'a> {
    pub fn new(control: &'a mut Control) -> Self {
        Self { control, last_heartbeat: Instant::now() }
    }
}

impl Peer for Remote<'_> {
    #[inline]
    fn turn(&mut self) -> Result<()> {
        Ok(())
    }

    #[cold]
    fn attend(&mut self) -> Result<()> {
        if let Some(message) = self.control.poll()? {
            return Err(message.out_of_turn());
        }
        if self.last_heartbeat.elapsed() >= HEARTBEAT {
            self.last_heartbeat = Instant::now();
            self.control.send_alive()?;
        }
        Ok(())
    }
}

/// Warms up, and then times the plan's iterations.
#[inline(never)]
pub fn measure(
    client: &mut impl Client,
    peer: &mut impl Peer,
    plan: &Plan,
    show_progress: bool,
) -> Result<Timing> {
    // The bar hides itself unless standard error is a terminal, and clears itself when dropped.
    let bar = if show_progress { ProgressBar::new(plan.total()) } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left")?);
    let mut meter = Meter::new()?;
    for phase in [0..plan.warmup, plan.warmup..plan.total()] {
        meter.restart();
        for number in phase.clone() {
            client.iterate(number, peer)?;
            if meter.lap() {
                bar.set_position(number);
                peer.attend()?;
            }
        }
        client.drain(phase.end, peer)?;
    }
    Ok(meter.stop(plan.test.legs()))
}

/// Answers a client in another process until it reports its result.
#[inline(never)]
pub fn serve(server: &mut impl Server, control: &mut Control) -> Result<Report> {
    let mut last_heard = Instant::now();
    let mut spin = Spin::default();
    loop {
        for _ in 0..STEPS_PER_READ {
            if server.step()? {
                spin = Spin::default();
            } else if spin.is_tired() {
                // The client may need this CPU.
                thread::yield_now();
                break;
            }
        }
        while let Some(message) = control.poll()? {
            match message {
                Message::Alive => last_heard = Instant::now(),
                Message::Done(report) => return server.finish().map(|()| report),
                other => return Err(other.out_of_turn()),
            }
        }
        if last_heard.elapsed() >= PATIENCE {
            return Err(control::silence());
        }
    }
}
