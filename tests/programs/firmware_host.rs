//! The host of the sensor in `firmware/`: `firmware_host BACKEND:DEVICE [INTERFACE]`.
//!
//! It has the sensor stream into a ring in its memory, checks every byte, and sends commands
//! meanwhile. It hangs up in mid-stream, does it all again when the sensor calls back, and halts it.
//!
//! Given an interface, it is also the sensor's DHCP server there, by busybox's udhcpd. Before the
//! halt it then changes the address on offer, asks for the cable to be replugged, and checks a third
//! stream. The sensor calls for that only if its new address has ended the old connection.

#[path = "../../firmware/src/bin/sensor/protocol.rs"]
mod protocol;

use std::io::Write;
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use protocol::*;
use rclink::{Access, CargoFeature, Clock, Config, Error, Filter, MemoryOps, Peer, Region, Tag};
use rclink_host::connection::listen;
use rclink_host::{DeviceName, SystemClock, Worker, allocate, open_worker, sleep_worker};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const RING_BLOCKS: u32 = 8;
const BLOCKS: u32 = 256;
/// Both sides may be emulated, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);
const LEASES: [Ipv4Addr; 2] = [Ipv4Addr::new(192, 0, 2, 50), Ipv4Addr::new(192, 0, 2, 51)];

/// How a connection ends.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    HangUp,
    NewAddress,
    Halt,
}

fn main() -> Result {
    let mut arguments = std::env::args().skip(1);
    let device = arguments.next().ok_or("usage: firmware_host BACKEND:DEVICE [INTERFACE]")?;
    let interface = arguments.next();
    let mut config = Config::new();
    (config.max_endpoints, config.rx_queue_len, config.tx_buffers) = (4, 64, 16);
    (config.worker.max_requests, config.timeout) = (16, Some(Duration::from_secs(8)));
    let worker = &mut open_worker([device.parse::<DeviceName>()?], &config)?;
    let mut listener = listen(HOST)?.with_timeout(PATIENCE);
    println!("listening on {HOST}, with {device}");
    let offer = |lease| interface.as_deref().map(|name| DhcpServer::start(name, lease)).transpose();
    let mut dhcp = offer(LEASES[0])?;
    let mut abandoned = Vec::new();

    for ending in [Ending::HangUp, Ending::NewAddress, Ending::Halt] {
        if ending == Ending::NewAddress && dhcp.is_none() {
            continue;
        }
        let peer = listener.accept(worker, PATIENCE)?;
        let mut ring = Region::new(allocate(RING_BLOCKS as usize * BLOCK_LEN)?);
        let key = worker.expose(&mut ring, Access::WRITE)?.to_bytes();
        let mut sensor = Sensor { worker, peer };
        sensor.check_refusals()?;
        sensor.expect(STREAM, &key, STREAM, &[])?;
        sensor.check_stream(&ring)?;
        println!("{BLOCKS} blocks of {BLOCK_LEN} bytes arrived intact");

        let (written, peak_stack) = sensor.status()?;
        if written != BLOCKS {
            return Err(format!("the sensor counted {written} blocks").into());
        }
        match ending {
            Ending::HangUp => {
                sensor.send(GRANT, &u32::MAX.to_le_bytes())?;
                sensor.receive(FILLED)?;
            }
            Ending::NewAddress => {
                drop(dhcp);
                dhcp = offer(LEASES[1])?;
                println!("replug the sensor's cable");
                // The old connection stays open here, so that nothing but the address can end it.
                abandoned.push(ring);
                continue;
            }
            Ending::Halt => {
                println!("peak stack: {peak_stack}");
                sensor.expect(HALT, &[], HALT, &[])?;
            }
        }
        worker.close(peer, (PATIENCE, std::thread::yield_now))?;
        worker.revoke(&mut ring)?;
    }
    Ok(())
}

/// udhcpd, with one address to lease. It ends when this is dropped.
struct DhcpServer(Child);

impl DhcpServer {
    fn start(interface: &str, lease: Ipv4Addr) -> Result<Self> {
        let arguments = ["udhcpd", "-f", "-a", "100", "/dev/stdin"];
        let mut server =
            Self(Command::new("busybox").args(arguments).stdin(Stdio::piped()).spawn()?);
        let mut settings = server.0.stdin.take().ok_or("udhcpd has no input")?;
        writeln!(settings, "interface {interface}\nstart {lease}\nend {lease}\nmax_leases 1")?;
        writeln!(settings, "option subnet 255.255.255.0\nlease_file /dev/null")?;
        Ok(server)
    }
}

impl Drop for DhcpServer {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

struct Sensor<'a> {
    worker: &'a mut Worker,
    peer: Peer,
}

impl Sensor<'_> {
    fn check_refusals(&mut self) -> Result {
        self.expect(Tag(99), &[], REFUSED, &[])?;
        self.expect(STREAM, b"no key", REFUSED, &[])?;
        self.expect(GRANT, &1_u32.to_le_bytes(), REFUSED, &[])?;
        self.expect(ECHO, &[0; MAX_COMMAND + 1], REFUSED, &[])?;
        // The sensor's address says that it has no rendezvous, so this one never leaves the host.
        match self.worker.send(self.peer, ECHO, &[0; 1 << 16], PATIENCE) {
            Err(Error::PeerLacks(CargoFeature::Rndv)) => Ok(()),
            other => Err(format!("a command of 64 KiB ended with {other:?}").into()),
        }
    }

    fn check_stream(&mut self, ring: &Region) -> Result {
        let (mut found, mut expected) = ([0; BLOCK_LEN], [0; BLOCK_LEN]);
        let mut checked = 0;
        while checked < BLOCKS {
            self.send(GRANT, &BLOCKS.min(checked + RING_BLOCKS).to_le_bytes())?;
            let notice = self.receive(FILLED)?;
            let filled = u32::from_le_bytes(notice[..].try_into()?);
            for number in checked..filled {
                ring.read((number % RING_BLOCKS) as usize * BLOCK_LEN, &mut found)?;
                sample(number, &mut expected);
                if found != expected {
                    return Err(format!("block {number} is wrong").into());
                }
            }
            checked = filled;
            let words = &expected[..checked as usize * MAX_COMMAND / BLOCKS as usize];
            self.expect(ECHO, words, ECHO, words)?;
        }
        Ok(())
    }

    /// The blocks written, and the peak bytes of stack.
    fn status(&mut self) -> Result<(u32, u32)> {
        self.send(STATUS, &[])?;
        let answer = self.receive(STATUS)?;
        let (&[written, stack], []) = answer.as_chunks() else {
            return Err("a malformed status".into());
        };
        Ok((u32::from_le_bytes(written), u32::from_le_bytes(stack)))
    }

    fn expect(&mut self, command: Tag, body: &[u8], tag: Tag, answer: &[u8]) -> Result {
        self.send(command, body)?;
        let found = self.receive(tag)?;
        if found != answer {
            return Err(format!("{command:?} was answered with {found:?}").into());
        }
        Ok(())
    }

    fn send(&mut self, command: Tag, body: &[u8]) -> Result {
        Ok(self.worker.send(self.peer, command, body, (PATIENCE, std::thread::yield_now))?)
    }

    /// Sleeps until the message comes, since the emulators need the CPUs.
    fn receive(&mut self, tag: Tag) -> Result<Vec<u8>> {
        let room = allocate(MAX_COMMAND)?;
        let request = self.worker.start_receive(Filter::from_peer(self.peer, tag), room)?;
        self.worker.set_deadline(request, SystemClock.now() + PATIENCE)?;
        loop {
            let events = self.worker.progress();
            if let Some(finished) = self.worker.take(request)? {
                let len = finished.envelope.map_or(0, |envelope| envelope.len);
                return Ok(finished.into_result()?[..len].to_vec());
            } else if events == 0 {
                sleep_worker(self.worker, &[], PATIENCE)?;
            }
        }
    }
}
