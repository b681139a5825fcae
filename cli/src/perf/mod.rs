//! `rclink perf`: latency and bandwidth tests after the manner of `ucx_perftest`.
//!
//! A test is a [`Client`] and a [`Server`], paired in [`Session::run`]. All that follows that
//! `match` is compiled for the one test, so the measured loop has no dynamic dispatch.

mod control;
mod link;
mod meeting;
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
use rclink::Config;
use rclink_host::connection::listen;
use rclink_host::{Backend, Iface};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use control::{Control, Message};
use link::{Joined, Layer, Link, Side};
use meeting::{Means, Meeting};
pub use options::Options;
use plan::{Plan, Test};
use report::Report;
use roles::{Client, Local, Remote, Server};
use transport::{am, atomic, get, put};
use worker::{remote, tag};

use crate::{output, settings};

pub fn run(options: &Options) -> Result<()> {
    // First, so that memory is allocated near that CPU.
    options.cpu.map_or(Ok(()), pin_to)?;
    let (config, backends) = (&settings::config(), &options.devices.backends()?);
    let nearest = *backends.first().context("there is no backend")?;
    ensure!(
        options.local || nearest != Backend::Loopback,
        "the loopback backend cannot reach another process; \
         add -l to run both ends in this one, or choose another backend with -b"
    );

    let (plan, show_progress) = (options.plan(RandomState::new().hash_one(())), !options.json);
    let means = Means { backends, config, open: &|backend| options.devices.open(backend, config) };
    let report = if options.local {
        let plan = plan.context("-l needs a test; name one with -t")?;
        let ifaces = options.devices.open_pair(nearest, config)?;
        Session { backend: nearest, show_progress }.run_both(ifaces, config, [&plan; 2])?
    } else if let (Some(host), Some(plan)) = (&options.host, plan) {
        Session::run_apart(means.call(host, options.port, plan)?, Side::Client, show_progress)?
    } else {
        // A device or a plan that cannot work is refused before anybody waits for it.
        match ((means.open)(nearest)?, plan) {
            (iface, Some(plan)) => drop(Layer::new(iface, config, &plan)?),
            (iface, None) => drop(iface),
        }
        let listener = listen((options.listen, options.port))?;
        output::note(format_args!("Waiting for a client on {}", listener.local_addr()));
        Session::run_apart(means.receive(listener, options.verify)?, Side::Server, show_progress)?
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
    Both([Joined; 2], &'a Plan),
    Client(Joined, &'a mut Control),
    Server(Joined, &'a mut Control),
}

impl Session {
    fn run_both(self, [a, b]: [Iface; 2], config: &Config, plans: [&Plan; 2]) -> Result<Report> {
        let [client, server] = plans;
        let joined = Layer::new(a, config, client)?.join(Layer::new(b, config, server)?)?;
        self.run(client, Ends::Both(joined, server))
    }

    fn run_apart(meeting: Meeting, side: Side, show_progress: bool) -> Result<Report> {
        let Meeting { joined, backend, plan, mut control } = meeting;
        let ends = match side {
            Side::Client => Ends::Client(joined, &mut control),
            Side::Server => Ends::Server(joined, &mut control),
        };
        Self { backend, show_progress }.run(&plan, ends).inspect_err(|error| control.give_up(error))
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
            Ends::Both([client, server], server_plan) => {
                let (mut client, client_card) = L::open(client, plan, Side::Client)?;
                let (mut server, server_card) = L::open(server, server_plan, Side::Server)?;
                let (method, _) = (client.settle(&server_card)?, server.settle(&client_card)?);
                let (mut client, mut peer) = (new_client(client)?, Local(new_server(server)?));
                let timing = roles::measure(&mut client, &mut peer, plan, self.show_progress)?;
                peer.0.finish()?;
                Ok(Report::new(plan, self.backend, method, timing))
            }
            Ends::Client(joined, control) => {
                let (end, method) = set_up(joined, plan, Side::Client, control)?;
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
            Ends::Server(joined, control) => {
                let (end, _) = set_up(joined, plan, Side::Server, control)?;
                let mut server = new_server(end)?;
                start_together(control)?;
                let report = roles::serve(&mut server, control)?;
                control.send(&Message::Confirmed)?;
                Ok(report)
            }
        }
    }
}

/// Returns the end, and the name of its layout or protocol.
fn set_up<L: Link>(
    joined: Joined,
    plan: &Plan,
    side: Side,
    control: &mut Control,
) -> Result<(L, String)> {
    let (mut end, card) = L::open(joined, plan, side)?;
    control.send(&Message::Card(card))?;
    match control.receive()? {
        Message::Card(card) => end.settle(&card).map(|method| (end, method)),
        other => Err(other.out_of_turn()),
    }
}

fn start_together(control: &mut Control) -> Result<()> {
    control.send(&Message::Ready)?;
    match control.receive()? {
        Message::Ready => Ok(()),
        other => Err(other.out_of_turn()),
    }
}
