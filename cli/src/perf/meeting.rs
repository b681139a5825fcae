//! How a client and a server find each other, and agree on a backend and a plan.
//!
//! The private data of a request is `rclink-perf VERSION BACKEND PLAN`, with the plan in JSON. That
//! of an acceptance says whether the server wants verification.

use std::collections::VecDeque;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rclink::{Clock, Config};
use rclink_host::connection::{ConnectError, Connecting, Error, Listener, Request};
use rclink_host::{Backend, Iface, SystemClock};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::control::Control;
use super::link::{Joined, Layer, Made, Polled};
use super::plan::Plan;
use crate::output;
use crate::wait::PATIENCE;

const GREETING: &str = "rclink-perf";
const VERSION: &str = "3";
const VERIFY: &[u8] = b"verify";

/// How long a client keeps trying, so that both sides can be started together.
const CONNECT_TIME: Duration = Duration::from_secs(5);
const CONNECT_INTERVAL: Duration = Duration::from_millis(50);

/// Accepted clients that may be unfinished at once. Each has an iface of its own.
const MAX_SUITORS: usize = 4;

/// What this side can run on.
pub struct Means<'a> {
    /// Nearest first.
    pub backends: &'a [Backend],
    pub config: &'a Config,
    pub open: &'a dyn Fn(Backend) -> Result<Iface>,
}

/// One side of a run that has been agreed.
pub struct Meeting {
    pub joined: Joined,
    pub backend: Backend,
    pub plan: Plan,
    pub control: Control,
}

/// An accepted client that has not finished its handshake.
struct Suitor {
    connecting: Connecting,
    layer: Layer,
    backend: Backend,
    plan: Plan,
}

impl Means<'_> {
    /// Offers the server each backend in turn.
    pub fn call(&self, host: &str, port: u16, mut plan: Plan) -> Result<Meeting> {
        ensure!(port != 0, "a client needs the server's port, from 1 to 65535");
        let addresses: Vec<_> = (host, port)
            .to_socket_addrs()
            .with_context(|| format!("cannot resolve the host '{host}'"))?
            .collect();
        let mut refusals = Vec::new();
        for &backend in self.backends {
            let layer = Layer::new((self.open)(backend)?, self.config, &plan)?;
            let error = match offer(layer, &addresses, &request(backend, &plan)?)? {
                Ok(Made { joined, data, control }) => {
                    plan.verify |= data == VERIFY;
                    return Ok(Meeting { joined, backend, plan, control });
                }
                Err(error) => error,
            };
            match error.cause() {
                None => {
                    bail!("no server answered at {host} port {port} in {CONNECT_TIME:?}: {error}")
                }
                Some(ConnectError::Rejected | ConnectError::Unreachable) => {
                    refusals.push(format!("on {backend}, {error}"));
                }
                Some(_) => return Err(error.into()),
            }
        }
        bail!("{}", refusals.join("; "))
    }

    /// Waits for the first client that finishes its handshake, whatever others do.
    pub fn receive(&self, mut listener: Listener, verify: bool) -> Result<Meeting> {
        let mut suitors = VecDeque::new();
        loop {
            if let Some(request) = listener.poll_request() {
                suitors.extend(self.answer(request, verify));
                suitors.drain(..suitors.len().saturating_sub(MAX_SUITORS));
            }
            for mut suitor in std::mem::take(&mut suitors) {
                match suitor.layer.poll(&mut suitor.connecting)? {
                    Polled::Pending(layer) => suitors.push_back(Suitor { layer, ..suitor }),
                    Polled::Made(Made { joined, control, .. }) => {
                        let Suitor { backend, plan, .. } = suitor;
                        return Ok(Meeting { joined, backend, plan, control });
                    }
                    Polled::Failed(_, error) => {
                        output::note(format_args!("No run on {}: {error}", suitor.backend));
                    }
                }
            }
            let waits = suitors
                .iter()
                .map(|Suitor { connecting, .. }| (connecting.as_fd(), connecting.next_deadline()));
            sleep(waits.chain([(listener.as_fd(), listener.next_deadline())]))?;
        }
    }

    fn answer(&self, request: Request, verify: bool) -> Option<Suitor> {
        match self.prepare(request.data(), verify) {
            Ok((layer, backend, plan)) => {
                let connecting = request.accept(if verify { VERIFY } else { &[] }).ok()?;
                Some(Suitor { connecting, layer, backend, plan })
            }
            Err(error) => {
                let reason = format!("{error:#}").replace(char::is_control, " ");
                output::note(format_args!("Rejected {}: {reason}", request.remote_addr()));
                request.reject(&reason);
                None
            }
        }
    }

    fn prepare(&self, request: &[u8], verify: bool) -> Result<(Layer, Backend, Plan)> {
        let words: Vec<_> = str::from_utf8(request).unwrap_or_default().splitn(4, ' ').collect();
        let (theirs, plan) = match words[..] {
            [GREETING, VERSION, backend, plan] => (backend, plan),
            [GREETING, version, ..] => bail!(
                "the client speaks version {version} of the perf protocol, and the server \
                 version {VERSION}; run the same release on both"
            ),
            _ => bail!("this port is for rclink perf"),
        };
        let mut plan: Plan = serde_json::from_str(plan).context("cannot understand the plan")?;
        plan.verify |= verify;
        let Some(&backend) = self.backends.iter().find(|ours| wire(ours.name()) == wire(theirs))
        else {
            let ours: Vec<_> = self.backends.iter().map(|backend| backend.name()).collect();
            bail!("the client's backend is {theirs}, and the server's {}", ours.join(" or "));
        };
        Ok((Layer::new((self.open)(backend)?, self.config, &plan)?, backend, plan))
    }
}

/// Calls until a server answers, or the time is up. The outer error is this side's own.
fn offer(
    mut layer: Layer,
    addresses: &[SocketAddr],
    request: &[u8],
) -> Result<Result<Made, Error>> {
    let deadline = Instant::now() + CONNECT_TIME;
    let mut connecting = Connecting::start(addresses, request, PATIENCE)?;
    loop {
        layer = match layer.poll(&mut connecting)? {
            Polled::Pending(layer) => layer,
            Polled::Made(made) => return Ok(Ok(made)),
            Polled::Failed(layer, Error::Io { .. }) if Instant::now() < deadline => {
                thread::sleep(CONNECT_INTERVAL);
                connecting = Connecting::start(addresses, request, PATIENCE)?;
                layer
            }
            Polled::Failed(_, error) => return Ok(Err(error)),
        };
        sleep([(connecting.as_fd(), connecting.next_deadline())])?;
    }
}

pub fn request(backend: Backend, plan: &Plan) -> Result<Vec<u8>> {
    Ok(format!("{GREETING} {VERSION} {backend} {}", serde_json::to_string(plan)?).into())
}

/// Backends that can be each other's peer have the same one.
fn wire(backend: &str) -> &str {
    if backend == Backend::Roce.name() { Backend::Verbs.name() } else { backend }
}

/// Sleeps until one of the descriptors is readable, or one of the deadlines has come.
fn sleep<'a>(
    waits: impl IntoIterator<Item = (BorrowedFd<'a>, Option<rclink::Instant>)>,
) -> Result<()> {
    let (mut watched, deadlines): (Vec<_>, Vec<_>) = waits
        .into_iter()
        .map(|(descriptor, due)| (PollFd::from_borrowed_fd(descriptor, PollFlags::IN), due))
        .unzip();
    let first = deadlines.into_iter().flatten().min();
    let limit = first.and_then(|due| Timespec::try_from(due.since(SystemClock.now())).ok());
    match poll(&mut watched, limit.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(errno).context("waiting for the peer"),
    }
}
