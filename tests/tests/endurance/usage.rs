//! What this process takes from the system. A test that looks runs in a process of its own.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::{fmt, fs};

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub resident_kib: u64,
    /// The part of that which no file backs. The kernel drops and reloads code as it likes.
    pub private_kib: u64,
    /// The pages in the shared files that it holds open, whether or not it maps them.
    pub shared_kib: u64,
    pub mappings: usize,
    pub shared_mappings: usize,
    pub descriptors: usize,
}

impl Usage {
    pub fn now() -> Self {
        let totals = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
        let kib = |name| {
            let total = totals.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            total.trim_end_matches("kB").trim().parse().unwrap()
        };
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let files: Vec<_> =
            fs::read_dir("/proc/self/fd").unwrap().map(|file| file.unwrap().path()).collect();
        let shared = files.iter().filter(|file| {
            fs::read_link(file).is_ok_and(|to| to.to_string_lossy().starts_with("/memfd:"))
        });
        let shared = shared.map(|file| fs::metadata(file).unwrap());
        let blocks: BTreeMap<_, _> = shared.map(|file| (file.ino(), file.blocks())).collect();
        Self {
            resident_kib: kib("Rss:"),
            private_kib: kib("Anonymous:"),
            shared_kib: blocks.values().sum::<u64>() / 2,
            mappings: maps.lines().count(),
            shared_mappings: maps.matches("/memfd:").count(),
            // One was the directory's.
            descriptors: files.len() - 1,
        }
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let counts =
            [self.mappings, self.shared_mappings, self.descriptors].map(|count| count as u64);
        let words =
            [self.resident_kib, self.private_kib, self.shared_kib].into_iter().chain(counts);
        words.flat_map(u64::to_le_bytes).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        Self {
            resident_kib: word(0),
            private_kib: word(1),
            shared_kib: word(2),
            mappings: word(3) as usize,
            shared_mappings: word(4) as usize,
            descriptors: word(5) as usize,
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resident_kib, private_kib, shared_kib, mappings, descriptors, .. } = self;
        write!(
            f,
            "{resident_kib} KiB resident, {private_kib} private, {shared_kib} in shared files; "
        )?;
        write!(f, "{mappings} mappings, {descriptors} descriptors")
    }
}
