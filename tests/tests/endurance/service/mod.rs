//! A service with the default settings, whose clients time out, cancel, pause, fork, flood and are
//! killed.
//!
//! The run is in rounds. In each, several unruly clients come and go at once, beside a healthy one
//! for each server. One that is stopped stays so until the healthy ones have been served. After each
//! round the ledger is audited, and the service's memory and descriptors are counted.

mod async_client;
mod ledger;
mod message;
mod plain_client;
mod script;
mod server;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::unix::process::{ExitStatusExt, parent_id};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use rclink::Config;
use rclink_host::{Backend, Worker, open_worker};
use rclink_tests::backend::{self, Backend as _};
use rclink_tests::dice::Dice;
use rclink_tests::host::worker_with;
use rclink_tests::process::{Child, Line, Role};
use rustix::process::{Pid, Signal, kill_process, setpgid};

use self::ledger::{Exit, Fate, Ledger, Totals};
use self::message::{HEALTHY, Stream};
use self::script::Script;
use crate::usage::Usage;

/// The unruly clients at one time.
const CROWD: usize = 6;
const LONGEST_ROUND: Duration = Duration::from_secs(20);
/// How much more memory than in the first rounds the service may hold. Its fixed pools are touched
/// only as they are used.
const SLACK_KIB: u64 = 4096;
/// An iface's two bulk buffers, whose pages it keeps for longer each time that it needs them again.
const BULK_KIB: u64 = 2048;
/// The same for its mappings, some of which are the allocator's.
const SLACK_MAPPINGS: usize = 8;

#[test]
fn a_few_seconds_over_shm() {
    endure(Ground::Shm, Duration::from_secs(3));
}

#[test]
fn a_few_seconds_over_tcp() {
    endure(Ground::Tcp, Duration::from_secs(3));
}

#[test]
fn a_few_seconds_over_roce() {
    endure(Ground::Roce, Duration::from_secs(3));
}

#[test]
#[ignore = "takes ten minutes; tools/endure runs it"]
fn ten_minutes_over_shm() {
    endure(Ground::Shm, duration_or(600));
}

#[test]
#[ignore = "takes ten minutes; tools/endure runs it"]
fn ten_minutes_over_tcp() {
    endure(Ground::Tcp, duration_or(600));
}

#[test]
#[ignore = "takes ten minutes; tools/endure runs it"]
fn ten_minutes_over_roce() {
    endure(Ground::Roce, duration_or(600));
}

#[test]
#[ignore = "takes minutes and two verbs devices; tools/endure runs it"]
fn two_minutes_over_a_nic() {
    endure(Ground::Verbs, duration_or(120));
}

fn duration_or(seconds: u64) -> Duration {
    Duration::from_secs(env::var("RCLINK_SECONDS").map_or(seconds, |text| text.parse().unwrap()))
}

#[derive(Clone, Copy, Debug)]
enum Ground {
    Shm,
    Tcp,
    Roce,
    Verbs,
}

impl Ground {
    /// The service is side 0, and its clients side 1.
    fn worker(self, side: usize) -> Worker {
        let config = &Config::new();
        match self {
            Self::Shm => open_worker([Backend::Shm], config).unwrap(),
            // The service has the devices that any program gets, and its clients only the last.
            Self::Tcp => {
                open_worker([Backend::Shm, Backend::Tcp].into_iter().skip(side), config).unwrap()
            }
            Self::Roce => open_worker([Backend::Roce], config).unwrap(),
            Self::Verbs => worker_with(backend::Verbs::default().device(side, config), config),
        }
    }
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Mostly short, and now and then `longest`.
fn pause(dice: &mut Dice, longest: Duration) -> Duration {
    longest
        / if dice.one_in(40) { 1 } else { dice.pick(&[4, 30, 30, 100, 100, 300, 300, 1000, 3000]) }
}

/// The ledger of the test that is process `pid`. It is removed on drop.
struct LedgerFile(PathBuf);

fn ledger_path(ground: Ground, pid: u32) -> PathBuf {
    env::temp_dir().join(format!("rclink-ledger-{pid}-{ground:?}"))
}

impl Drop for LedgerFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn endure(ground: Ground, duration: Duration) {
    let round = LONGEST_ROUND.min(duration / 3);
    // In a long run, a pause outlasts every default timer but `silence_timeout`.
    let longest_pause = round / 2;
    let theirs = ledger_path(ground, parent_id());
    let service = Role::new(|line| server::serve(ground, &theirs, line));
    let client = Role::new(|line| {
        // A group with a stopped member gets SIGHUP when it is orphaned, as a background job's is.
        setpgid(None, None).unwrap();
        let (address, number) = (line.hear_address(), hear_number(line));
        let script = Script::new(number, seed_of(number), Ledger::open(&theirs), longest_pause);
        play_client(ground.worker(1), address, number, script, line);
    });

    let ledger = LedgerFile(ledger_path(ground, process::id()));
    fs::write(&ledger.0, []).unwrap();
    let mut service = service.spawn();
    let addresses = [(); 2].map(|()| service.line.hear_address());
    let healthy = addresses.map(|address| {
        let mut child = start(&client, address, HEALTHY);
        child.line.hear();
        Mutex::new(child)
    });
    let run = Run {
        ground,
        client,
        addresses,
        healthy,
        longest_pause,
        last_number: AtomicU32::new(HEALTHY),
    };

    let (mut totals, mut usages, start) = (Totals::default(), Vec::new(), Instant::now());
    while usages.len() < 3 || start.elapsed() < duration {
        // The children of those that forked live until these are dropped.
        let ended = run.round(round);
        service.line.say(b"settle");
        let usage = Usage::from_bytes(&service.line.hear());
        totals.audit(&ledger.0, &BTreeMap::from_iter(ended.iter().map(|it| (it.number, it.exit))));
        eprintln!("{ground:?}, {:.0?}: {usage}", start.elapsed());
        usages.push(usage);
    }
    let longest = run.healthy.map(|child| {
        let mut child = child.into_inner().unwrap();
        child.line.say(&[]);
        let micros = u64::from_le_bytes(child.line.hear().try_into().unwrap());
        child.join();
        Duration::from_micros(micros)
    });
    service.line.say(&[]);
    service.join();
    eprintln!("{totals}  the healthy clients' longest calls: {longest:.1?}");
    assert!(Stream::ALL.iter().all(|&stream| totals.count(stream, Fate::Received) > 0));
    assert_flat(&usages);
}

/// No later round may leave more than the first quarter of them did.
fn assert_flat(usages: &[Usage]) {
    let (early, late) = usages.split_at(usages.len().div_ceil(4));
    let most = |usages: &[Usage], of: fn(&Usage) -> u64| usages.iter().map(of).max().unwrap();
    let growth = |of| most(late, of).saturating_sub(most(early, of));
    assert_eq!(growth(|usage| usage.descriptors as u64), 0, "descriptors");
    assert!(growth(|usage| usage.mappings as u64) <= SLACK_MAPPINGS as u64, "mappings");
    assert!(growth(|usage| usage.private_kib + usage.shared_kib) <= SLACK_KIB + BULK_KIB, "memory");
}

fn seed_of(number: u32) -> u64 {
    let first = env::var("RCLINK_FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    Dice(u64::from(number).wrapping_add(first)).roll()
}

/// How a client means to end, which may not be how it does.
const fn exit_of(number: u32) -> Exit {
    [Exit::Tidy, Exit::Closes, Exit::Returns][number as usize % 3]
}

fn hear_number(line: &mut Line) -> u32 {
    u32::from_le_bytes(line.hear().try_into().unwrap())
}

fn start(client: &Role, address: SocketAddr, number: u32) -> Child {
    let mut child = client.spawn();
    child.line.say_address(address);
    child.line.say(&number.to_le_bytes());
    child
}

/// It says when it has connected.
fn play_client(worker: Worker, address: SocketAddr, number: u32, script: Script, line: &mut Line) {
    if number % 5 >= 3 {
        return runtime().block_on(async {
            let client = async_client::Client::connect(worker, address, script).await;
            line.say(&[]);
            client.misbehave(exit_of(number)).await;
        });
    }
    let client = plain_client::Client::connect(worker, address, script);
    line.say(&[]);
    if number == HEALTHY { client.behave(line) } else { client.misbehave(exit_of(number)) }
}

struct Run {
    ground: Ground,
    client: Role,
    addresses: [SocketAddr; 2],
    healthy: [Mutex<Child>; 2],
    longest_pause: Duration,
    last_number: AtomicU32,
}

struct Ended {
    number: u32,
    exit: Exit,
    _child: Option<Child>,
}

impl Run {
    fn round(&self, duration: Duration) -> Vec<Ended> {
        let end = Instant::now() + duration;
        let one_after_another = || {
            let mut ended = vec![self.host_client()];
            while Instant::now() < end {
                ended.push(self.host_client());
            }
            ended
        };
        thread::scope(|scope| {
            // A child is told which test to run by the name of the thread that starts it.
            let named = || thread::Builder::new().name(thread::current().name().unwrap().into());
            let threads = [(); CROWD].map(|()| named().spawn_scoped(scope, one_after_another));
            threads.into_iter().flat_map(|thread| thread.unwrap().join().unwrap()).collect()
        })
    }

    /// Takes one unruly client through its life.
    fn host_client(&self) -> Ended {
        let number = self.last_number.fetch_add(1, Relaxed) + 1;
        let dice = &mut Dice(!seed_of(number));
        let mut child = start(&self.client, dice.pick(&self.addresses), number);
        let pid = Pid::from_child(&child.process);
        let wait = |dice: &mut Dice, millis: usize| {
            thread::sleep(Duration::from_micros(dice.below(1000 * millis) as u64));
        };
        let mut is_doomed = dice.one_in(10);
        if !is_doomed {
            child.line.hear();
            is_doomed = dice.one_in(3);
            for _ in 0..=dice.below(4) {
                wait(dice, 200);
                kill_process(pid, Signal::STOP).unwrap();
                thread::sleep(pause(dice, self.longest_pause));
                self.see_healthy_served();
                kill_process(pid, Signal::CONT).unwrap();
            }
            wait(dice, 200);
            if !is_doomed || dice.one_in(3) {
                child.line.say(&[]);
            }
        }
        if is_doomed {
            // That is in its start, its handshake, its work or its close.
            wait(dice, 40);
            child.process.kill().unwrap();
        }
        let status = child.process.wait().unwrap();
        let is_killed = is_doomed && status.signal() == Some(libc::SIGKILL);
        assert!(is_killed || status.success(), "client {number}: {status}");
        // On verbs the kernel keeps a killed process's QPs, and answers for them, for as long as a
        // forked child has the device open. So there the child ends with its parent.
        let hides_death = is_killed && matches!(self.ground, Ground::Verbs);
        Ended {
            number,
            exit: if is_killed { Exit::Killed } else { exit_of(number) },
            _child: (!hides_death).then_some(child),
        }
    }

    fn see_healthy_served(&self) {
        for healthy in &self.healthy {
            let line = &mut healthy.lock().unwrap().line;
            line.say(b"served?");
            line.hear();
        }
    }
}
