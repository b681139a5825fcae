//! Where the kills landed, and how long the survivor took to learn of them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::plot::{Activity, Plot};

/// What the survivor was told, and how long after the kill.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    PeerLost(Duration),
    HandshakeFailed(Duration),
    /// The victim had not asked to connect yet, or the close had succeeded.
    NothingToTell,
}

#[derive(Debug, Default)]
pub struct Tally {
    kills: BTreeMap<String, usize>,
    delays: BTreeMap<String, Vec<Duration>>,
    untold: usize,
}

impl Tally {
    pub fn add(&mut self, plot: &Plot, outcome: Outcome) {
        let activity = match plot.activity {
            Activity::Rendezvous => format!("Rendezvous({:?})", plot.scheme),
            other => format!("{other:?}"),
        };
        let survivor_leads = match plot.activity {
            Activity::Handshake => !plot.survivor_listens,
            _ => plot.survivor.leads,
        };
        let leader = if survivor_leads { "survivor" } else { "victim" };
        *self.kills.entry(format!("{activity} by the {leader}")).or_default() += 1;
        let (group, delay) = match outcome {
            Outcome::PeerLost(delay) => (format!("{:?}", plot.survivor.manner), delay),
            Outcome::HandshakeFailed(delay) => ("Connecting".into(), delay),
            Outcome::NothingToTell => return self.untold += 1,
        };
        for group in [group, "All".into()] {
            self.delays.entry(group).or_default().push(delay);
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kills.iter().try_for_each(|(kind, count)| writeln!(f, "  {count:>4} in {kind}"))?;
        writeln!(f, "  {:>4} of those came before a request or after a close", self.untold)?;
        for (group, delays) in &self.delays {
            let mut delays = delays.clone();
            delays.sort();
            let (count, median, worst) =
                (delays.len(), delays[delays.len() / 2], delays[delays.len() - 1]);
            writeln!(f, "  {group:<10} {count:>4} errors, median {median:.1?}, worst {worst:.1?}")?;
        }
        Ok(())
    }
}
