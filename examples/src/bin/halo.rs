//! Heat flow in a plate whose rows are shared out among ranks that know only each other's names.
//!
//! ```text
//! halo            starts four ranks on this host
//! halo ADDRESS    is one rank: it prints its name, and reads the names of all, one to a line
//! ```
//!
//! In each step a rank swaps its edge rows with its two neighbours. Nothing connects them but that.

use std::io::{BufRead, BufReader, Write, stdin};
use std::process::{Command, Stdio};
use std::time::Duration;

use rclink::{Config, Filter, Peer, Tag};
use rclink_host::names::{ByName, Name};
use rclink_host::{Sleeping, Worker, auto_devices, open_worker};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const RANKS: usize = 4;
const COLUMNS: usize = 512;
/// The rows that each rank owns. It also keeps a halo row above them, and one below.
const ROWS: usize = 16;
const STEPS: u64 = 50;
const WAIT: Sleeping = Sleeping(Duration::from_secs(60));

fn main() -> Result {
    match std::env::args().nth(1) {
        Some(address) => take_part(&address),
        None => launch(),
    }
}

/// Sends the first and last of the rank's own rows, and receives its halo rows, all in place.
fn exchange(worker: &mut Worker, sides: [Option<Peer>; 2], tag: Tag, rows: &mut [f64]) -> Result {
    let (above, rest) = rows.split_at_mut(COLUMNS);
    let (own, below) = rest.split_at_mut(ROWS * COLUMNS);
    let edges = [(&own[..COLUMNS], above), (&own[(ROWS - 1) * COLUMNS..], below)];
    Ok(worker.scope(WAIT, |scope| {
        for (side, (edge, halo)) in sides.into_iter().zip(edges) {
            let Some(neighbour) = side else { continue };
            scope.start_receive(Filter::from_peer(neighbour, tag), halo)?;
            scope.start_send(neighbour, tag, edge)?;
        }
        Ok(())
    })?)
}

/// One Jacobi step. The outermost rows and columns stay as they are.
fn relax(rows: &mut [f64]) {
    let old = rows.to_vec();
    for at in COLUMNS..rows.len() - COLUMNS {
        if (1..COLUMNS - 1).contains(&(at % COLUMNS)) {
            rows[at] = (old[at - 1] + old[at + 1] + old[at - COLUMNS] + old[at + COLUMNS]) / 4.0;
        }
    }
}

fn take_part(address: &str) -> Result {
    let worker = &mut open_worker(auto_devices()?, &Config::new())?;
    let own = worker.listen_by_name(address)?;
    println!("{own}");
    let names = stdin().lines().map(|line| Ok(line?.parse()?)).collect::<Result<Vec<Name>>>()?;
    let rank = names.iter().position(|name| *name == own).ok_or("this rank is not in the list")?;
    let mut neighbour = |rank: Option<usize>| {
        rank.and_then(|rank| names.get(rank)).map(|name| worker.peer_named(name)).transpose()
    };
    let sides = [neighbour(rank.checked_sub(1))?, neighbour(Some(rank + 1))?];

    // Each rank also works out the whole plate by itself, only to check its part.
    let cells = (names.len() * ROWS + 2) * COLUMNS;
    let mut plate = Vec::from_iter((0..cells).map(|cell| (cell * 7919 % 101) as f64));
    let part = rank * ROWS * COLUMNS..((rank + 1) * ROWS + 2) * COLUMNS;
    let mut rows = plate[part.clone()].to_vec();
    for step in 0..STEPS {
        relax(&mut rows);
        exchange(worker, sides, Tag(step), &mut rows)?;
        relax(&mut plate);
    }
    if rows != plate[part] {
        return Err("the rows differ from those of the whole plate".into());
    }
    sides.into_iter().flatten().try_for_each(|peer| Ok(worker.close(peer, WAIT)?))
}

/// Does what a job launcher would: starts the ranks, and gives each the names of all.
fn launch() -> Result {
    let (mut ranks, mut names) = (Vec::new(), String::new());
    for _ in 0..RANKS {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("127.0.0.1:0").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        BufReader::new(child.stdout.take().ok_or("no pipe")?).read_line(&mut names)?;
        ranks.push(child);
    }
    for child in &mut ranks {
        child.stdin.take().ok_or("no pipe")?.write_all(names.as_bytes())?;
    }
    for mut child in ranks {
        if !child.wait()?.success() {
            return Err("a rank failed".into());
        }
    }
    println!("{RANKS} ranks agree with the whole plate after {STEPS} steps");
    Ok(())
}
