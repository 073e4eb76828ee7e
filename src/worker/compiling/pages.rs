//! The pages that a checkpoint's forks use.

use std::ops::Range;

#[derive(Clone, Copy)]
pub struct WorkingSet;

impl WorkingSet {
    pub fn new() -> Option<Self> {
        Some(Self)
    }
    pub fn map(self, _: Range<usize>, _: impl Fn() -> bool) {}
    pub fn record(self) {}
}

/// The bytes that this process has written, and shares with no other.
pub fn private_bytes() -> u64 {
    let rollup = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap_or_default();
    let kibibytes = rollup
        .split_once("Private_Dirty:")
        .and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<u64>().ok());
    kibibytes.map_or(64 << 20, |count| count << 10)
}
