//! `rclink perf`: latency and bandwidth tests after the manner of `ucx_perftest`.
//!
//! A test is a [`Client`] and a [`Server`], paired in [`Session::run`]. All that follows that
//! `match` is compiled for the one test, so the measured loop has no dynamic dispatch.

mod control;
mod link;
mod meter;
mod options;
mod pattern;
mod plan;
mod protocol;
mod report;
mod roles;
#[cfg(test)]
mod tests;
mod transport;
mod word;
mod worker;

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, bail, ensure};
use rclink::prelude::*;
use rclink_host::{Backend, Iface};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use control::{Card, Control, Message};
use link::{Link, Side};
pub use options::Options;
use plan::{Plan, Test};
use report::Report;
use roles::{Client, Local, Remote, Server};
use transport::{am, atomic, get, put};
use worker::{remote, tag};

pub fn run(options: &Options) -> Result<()> {
    let backend = options.devices.backend;
    ensure!(
        options.local || backend != Backend::Loopback,
        "the loopback backend cannot reach another process; \
         add -l to run both ends in this one, or choose another backend with -b"
    );
    // First, so that memory is allocated near that CPU.
    options.cpu.map_or(Ok(()), pin_to)?;

    let plan = options.plan(RandomState::new().hash_one(()));
    let session = Session { backend, show_progress: !options.json };
    let report = if options.local {
        let plan = plan.context("-l needs a test; name one with -t")?;
        session.run_both(options.devices.open_pair()?, [&plan; 2])?
    } else {
        let iface = options.devices.open()?;
        // A plan that cannot work is refused before anybody waits for it.
        plan.map(|plan| plan.check(iface.capabilities())).transpose()?;
        let (mut control, plan) = match &options.host {
            Some(host) => (Control::connect(host, options.port)?, plan),
            None => (Control::accept((options.listen, options.port).into())?, None),
        };
        match plan {
            Some(plan) => session.run_client(iface, &mut control, plan),
            None => session.run_server(iface, &mut control, options.verify),
        }
        .inspect_err(|error| control.give_up(error))?
    };
    report.print(options.json)
}

fn pin_to(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    if cpu < CpuSet::MAX_CPU {
        only.set(cpu);
    }
    if sched_setaffinity(None, &only).is_err() {
        let allowed = sched_getaffinity(None).context("reading this process's CPUs")?;
        let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        bail!("cannot run on CPU {cpu}; this process can use {allowed:?}");
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Session {
    backend: Backend,
    show_progress: bool,
}

/// The ends that this process holds.
enum Ends<'a> {
    /// With the server's plan.
    Both(Box<[Iface; 2]>, &'a Plan),
    Client(Iface, &'a mut Control),
    Server(Iface, &'a mut Control),
}

impl Session {
    fn run_both(self, ifaces: [Iface; 2], [client, server]: [&Plan; 2]) -> Result<Report> {
        self.run(client, Ends::Both(ifaces.into(), server))
    }

    fn run_client(self, iface: Iface, control: &mut Control, mut plan: Plan) -> Result<Report> {
        control.send(&Message::Request { backend: self.backend.to_string(), plan })?;
        match control.receive()? {
            Message::Accepted { verify } => plan.verify |= verify,
            other => return Err(other.out_of_turn()),
        }
        self.run(&plan, Ends::Client(iface, control))
    }

    fn run_server(self, iface: Iface, control: &mut Control, verify: bool) -> Result<Report> {
        let (backend, mut plan) = match control.receive()? {
            Message::Request { backend, plan } => (backend, plan),
            other => return Err(other.out_of_turn()),
        };
        let ours = self.backend.to_string();
        ensure!(backend == ours, "the client's backend is {backend:?}, and the server's {ours:?}");
        plan.verify |= verify;
        control.send(&Message::Accepted { verify })?;
        self.run(&plan, Ends::Server(iface, control))
    }

    fn run(self, plan: &Plan, ends: Ends<'_>) -> Result<Report> {
        match plan.test {
            Test::AmLat => self.run_test(plan, ends, am::Ping::new, am::Pong::new),
            Test::AmBw => self.run_test(plan, ends, am::Stream::new, am::Sink::new),
            Test::PutLat => self.run_test(plan, ends, put::Ping::new, put::Pong::new),
            Test::PutBw => self.run_test(plan, ends, put::Stream::new, put::Sink::new),
            Test::Get => self.run_test(plan, ends, get::Reader::new, get::Library::new),
            Test::Fadd | Test::Cswap => {
                self.run_test(plan, ends, atomic::Counter::new, atomic::Tally::new)
            }
            Test::TagLat | Test::TagSyncLat => {
                self.run_test(plan, ends, tag::Ping::new, tag::Pong::new)
            }
            Test::TagBw => self.run_test(plan, ends, tag::Stream::new, tag::Sink::new),
            Test::UcpPutBw => self.run_test(plan, ends, remote::Writer::new, remote::Target::new),
            Test::UcpGet => self.run_test(plan, ends, remote::Reader::new, remote::Library::new),
            Test::UcpFadd => self.run_test(plan, ends, remote::Counter::new, remote::Tally::new),
        }
    }

    fn run_test<L: Link, C: Client, S: Server>(
        self,
        plan: &Plan,
        ends: Ends<'_>,
        new_client: fn(L) -> Result<C>,
        new_server: fn(L) -> Result<S>,
    ) -> Result<Report> {
        match ends {
            Ends::Both(ifaces, server_plan) => {
                let [client, server] = *ifaces;
                let (client, client_card) = open::<L>(client, plan, Side::Client)?;
                let (server, server_card) = open::<L>(server, server_plan, Side::Server)?;
                let mut client = L::connect(client, &server_card)?;
                let mut server = L::connect(server, &client_card)?;
                let (method, _) = (client.settle()?, server.settle()?);
                let (mut client, mut peer) = (new_client(client)?, Local(new_server(server)?));
                let timing = roles::measure(&mut client, &mut peer, plan, self.show_progress)?;
                peer.0.finish()?;
                Ok(Report::new(plan, self.backend, method, timing))
            }
            Ends::Client(iface, control) => {
                let (end, method) = connect(iface, plan, Side::Client, control)?;
                let mut client = new_client(end)?;
                start_together(control)?;
                let mut peer = Remote::new(control);
                let timing = roles::measure(&mut client, &mut peer, plan, self.show_progress)?;
                let report = Report::new(plan, self.backend, method, timing);
                control.send(&Message::Done(report.clone()))?;
                match control.receive()? {
                    Message::Confirmed => Ok(report),
                    other => Err(other.out_of_turn()),
                }
            }
            Ends::Server(iface, control) => {
                let (end, _) = connect(iface, plan, Side::Server, control)?;
                let mut server = new_server(end)?;
                start_together(control)?;
                let report = roles::serve(&mut server, control)?;
                control.send(&Message::Confirmed)?;
                Ok(report)
            }
        }
    }
}

fn open<L: Link>(iface: Iface, plan: &Plan, side: Side) -> Result<(L::Unconnected, Card)> {
    plan.check(iface.capabilities())?;
    L::open(iface, plan, side)
}

/// Returns the connected end, and the name of its layout or protocol.
fn connect<L: Link>(
    iface: Iface,
    plan: &Plan,
    side: Side,
    control: &mut Control,
) -> Result<(L, String)> {
    let (end, card) = open::<L>(iface, plan, side)?;
    control.send(&Message::Card(card))?;
    let mut end = match control.receive()? {
        Message::Card(card) => L::connect(end, &card)?,
        other => return Err(other.out_of_turn()),
    };
    // If this side failed and left sooner, the other would report only that it cannot connect.
    start_together(control)?;
    let method = end.settle()?;
    Ok((end, method))
}

fn start_together(control: &mut Control) -> Result<()> {
    control.send(&Message::Ready)?;
    match control.receive()? {
        Message::Ready => Ok(()),
        other => Err(other.out_of_turn()),
    }
}
