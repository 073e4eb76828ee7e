//! How much memory and how many processes and descriptors the supervisor may hold, given that its
//! hosts need them too. It is worked out again every second.

use crate::machine::limits;

const MOST_CHECKPOINT_BYTES: u64 = 320 << 20;
const MOST_CHECKPOINTS: u64 = 64;
/// Checkpoints take at most one part in this many of the available memory or processes.
const PART: u64 = 4;
/// With less room for checkpoints, there is none for spares, whose memory is not counted.
const LEAST_BYTES_FOR_SPARES: u64 = 128 << 20;

/// What is available: what is free, plus what the supervisor holds now.
pub struct Supply {
    pub bytes: u64,
    pub processes: u64,
    pub open_files: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    pub checkpoint_bytes: u64,
    pub checkpoints: usize,
    pub spares: usize,
    /// Each has a thread, a fork, and up to a dozen descriptors.
    pub jobs: usize,
    /// Jobs that wait for a thread. Each has one descriptor.
    pub backlog: usize,
}

impl Supply {
    pub fn measure(held_bytes: u64, held_processes: usize) -> Self {
        Self {
            bytes: limits::memory().free.saturating_add(held_bytes),
            processes: limits::processes().free.saturating_add(held_processes as u64),
            open_files: limits::open_files(),
        }
    }
}

impl Budget {
    pub fn of(Supply { bytes, processes, open_files }: Supply) -> Self {
        let checkpoint_bytes = MOST_CHECKPOINT_BYTES.min(bytes / PART);
        let checkpoints = MOST_CHECKPOINTS.min(processes / PART).min(open_files / 8) as usize;
        Self {
            checkpoint_bytes,
            checkpoints,
            spares: if checkpoint_bytes < LEAST_BYTES_FOR_SPARES { 0 } else { checkpoints / 4 },
            jobs: (processes / PART).min(open_files / 24).max(1) as usize,
            backlog: (open_files / 4) as usize,
        }
    }
}

impl Default for Budget {
    /// That of a machine with no limits.
    fn default() -> Self {
        Self::of(Supply { bytes: u64::MAX, processes: u64::MAX, open_files: u64::MAX })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scarcest_supply_sets_each_share() {
        const PLENTY: u64 = 1 << 40;
        for (bytes, processes, open_files, megabytes, counts) in [
            (PLENTY, 4000, 24_000, 320, [64, 16, 1000]),
            (PLENTY, 100, PLENTY, 320, [25, 6, 25]),
            (PLENTY, PLENTY, 64, 320, [8, 2, 2]),
            (400 << 20, 40, PLENTY, 100, [10, 0, 10]),
            (0, 3, 16, 0, [0, 0, 1]),
        ] {
            let budget = Budget::of(Supply { bytes, processes, open_files });
            assert_eq!(budget.checkpoint_bytes, megabytes << 20);
            assert_eq!([budget.checkpoints, budget.spares, budget.jobs], counts);
        }
    }
}
