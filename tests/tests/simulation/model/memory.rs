//! A region that one peer writes: operations take effect in order, except that a put may overtake
//! a get unless a fence lies between them.

use rclink::Atomic;

use crate::tally::{Count, Tally};

pub const REGION_LEN: usize = 1400;
/// Atomics keep to the bytes below this.
pub const WORDS_LEN: usize = 16;

/// The number of steps that have been taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(usize);

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Put { offset: usize, bytes: &'static [u8] },
    Atomic { offset: usize, width: usize, atomic: Atomic<u64> },
    Fence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It takes effect before anything after it does.
    Certain,
    /// Nothing can be said of the region from here on.
    Unknown,
}

/// Bytes that were seen, each of which must be as it was in one of a range of versions.
#[derive(Debug)]
struct Sighting {
    offset: usize,
    bytes: Vec<u8>,
    oldest: Version,
    newest: Version,
    is_get: bool,
}

#[derive(Debug, Default)]
pub struct Memory {
    steps: Vec<(Step, Effect)>,
    sightings: Vec<Sighting>,
}

impl Memory {
    pub fn version(&self) -> Version {
        Version(self.steps.len())
    }

    /// The version at the latest fence.
    pub fn fenced(&self) -> Version {
        Version(self.steps.iter().rposition(|(step, _)| matches!(step, Step::Fence)).unwrap_or(0))
    }

    pub fn push(&mut self, step: Step) {
        self.steps.push((step, Effect::Certain));
    }

    /// Sets the effect of the step that was taken at version `at`.
    pub fn set_effect(&mut self, at: Version, effect: Effect) {
        self.steps[at.0].1 = effect;
    }

    /// A get that was started at version `at` has brought `bytes`.
    pub fn saw_get(&mut self, at: Version, offset: usize, bytes: Vec<u8>) {
        let unfenced = self.steps[at.0..].iter().take_while(|(s, _)| !matches!(s, Step::Fence));
        let newest = Version(at.0 + unfenced.count());
        self.sightings.push(Sighting { offset, bytes, oldest: at, newest, is_get: true });
    }

    /// The atomic that was started at version `at` has brought `old`.
    pub fn saw_old_value(&mut self, at: Version, old: Vec<u8>) {
        let (Step::Atomic { offset, .. }, _) = self.steps[at.0] else { unreachable!() };
        self.sightings.push(Sighting { offset, bytes: old, oldest: at, newest: at, is_get: false });
    }

    /// The region's owner has read it, when it should have reached version `oldest`.
    pub fn saw_region(&mut self, oldest: Version, bytes: Vec<u8>) {
        let newest = self.version();
        self.sightings.push(Sighting { offset: 0, bytes, oldest, newest, is_get: false });
    }

    pub fn check(&self, tally: &mut Tally) {
        let mut versions = vec![vec![0; REGION_LEN]];
        for (step, _) in self.steps.iter().take_while(|(_, effect)| *effect == Effect::Certain) {
            let mut region = versions[versions.len() - 1].clone();
            step.apply(&mut region);
            versions.push(region);
        }
        for Sighting { offset, bytes, oldest, newest, is_get } in &self.sightings {
            let Some(allowed) = versions.get(oldest.0..=newest.0) else { continue };
            tally.note(Count::Observation);
            if allowed[0][*offset..].starts_with(bytes) {
                continue;
            }
            tally.add(Count::Reordering, *is_get);
            for (at, &byte) in (*offset..).zip(bytes) {
                let is_explained = allowed.iter().any(|region| region[at] == byte);
                assert!(
                    is_explained,
                    "byte {at} of a region fits none of {oldest:?} to {newest:?}"
                );
            }
        }
    }
}

impl Step {
    fn apply(self, region: &mut [u8]) {
        match self {
            Self::Put { offset, bytes } => region[offset..][..bytes.len()].copy_from_slice(bytes),
            Self::Atomic { offset, width: 4, atomic } => {
                let word = region[offset..].first_chunk_mut().unwrap();
                *word = (outcome(atomic, u32::from_ne_bytes(*word).into()) as u32).to_ne_bytes();
            }
            Self::Atomic { offset, atomic, .. } => {
                let word = region[offset..].first_chunk_mut().unwrap();
                *word = outcome(atomic, u64::from_ne_bytes(*word)).to_ne_bytes();
            }
            Self::Fence => {}
        }
    }
}

fn outcome(atomic: Atomic<u64>, old: u64) -> u64 {
    match atomic {
        Atomic::Add(operand) => old.wrapping_add(operand),
        Atomic::And(operand) => old & operand,
        Atomic::Or(operand) => old | operand,
        Atomic::Xor(operand) => old ^ operand,
        Atomic::Swap(new) => new,
        Atomic::CompareSwap { expected, new } if old == expected => new,
        _ => old,
    }
}
