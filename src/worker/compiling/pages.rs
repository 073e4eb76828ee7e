//! The pages that a checkpoint's forks use.
//!
//! A third of a small compile in a fresh fork is page faults. So the first forks record which pages
//! they touched, and a spare maps those while it waits for its request.

use super::memory::{Mapping, private_mappings};
use crate::worker::heap;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MOST_RUNS: usize = 4096;
/// How many forks record their pages. A spare has mapped the earlier record, so the set grows.
const RECORDERS: usize = 3;
/// A larger compile takes so long that its faults do not matter.
pub const MOST_FRESH_HEAP: usize = 16 << 20;

/// Bits of an entry in `/proc/self/pagemap`.
const PRESENT: u64 = 1 << 63;
const FILE_BACKED: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;

/// Memory that a checkpoint shares with its forks. A torn record does no harm, as mapping a page
/// changes no byte.
pub struct WorkingSet {
    recorders: AtomicUsize,
    count: AtomicUsize,
    /// A start, and a length whose lowest bit says that the run is written to.
    runs: [[AtomicUsize; 2]; MOST_RUNS],
}

impl WorkingSet {
    pub fn new() -> io::Result<&'static Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping touches nothing else. It is never removed, and zeroes are an empty set.
        Ok(unsafe {
            &*mmap_anonymous(std::ptr::null_mut(), size_of::<Self>(), access, MapFlags::SHARED)?
                .cast()
        })
    }

    /// Maps the pages that earlier forks used, until `is_needed` says that the request has come.
    pub fn prefault(&self, is_needed: impl Fn() -> bool) {
        let runs = &self.runs[..self.count.load(Relaxed).min(MOST_RUNS)];
        for batch in runs.chunks(32).take_while(|_| !is_needed()) {
            for [start, length] in
                batch.iter().map(|run| run.each_ref().map(|word| word.load(Relaxed)))
            {
                let advice = if length & 1 == 1 {
                    Advice::LinuxPopulateWrite
                } else {
                    Advice::LinuxPopulateRead
                };
                // SAFETY: this advice changes no contents, and fails for what is not mapped.
                let _ = unsafe { madvise(start as _, length & !1, advice) };
            }
        }
    }

    /// Records the pages that this fork has touched. It is called after the reply has been sent.
    pub fn record(&self) -> io::Result<()> {
        if self.recorders.fetch_add(1, Relaxed) >= RECORDERS {
            return Ok(());
        }
        let pagemap = File::open("/proc/self/pagemap")?;
        let page = rustix::param::page_size();
        let own_heap = heap::own_range();
        let mut runs =
            vec![(own_heap.start..own_heap.end.min(own_heap.start + MOST_FRESH_HEAP), true)];
        let maps = fs::read_to_string("/proc/self/maps")?;
        for Mapping { mut range, is_writable, .. } in private_mappings(&maps) {
            if range.contains(&own_heap.start) {
                range.end = own_heap.start;
            }
            let mut entries = vec![0; range.len() / page * 8];
            pagemap.read_exact_at(&mut entries, (range.start / page * 8) as u64)?;
            let wanted = if is_writable { PRESENT | EXCLUSIVE } else { PRESENT | FILE_BACKED };
            let is_used =
                |entry: &[u8; 8]| u64::from_ne_bytes(*entry) & (wanted | FILE_BACKED) == wanted;
            let mut start = range.start;
            for run in entries.as_chunks().0.chunk_by(|left, right| is_used(left) == is_used(right))
            {
                runs.extend(
                    is_used(&run[0]).then(|| (start..start + run.len() * page, is_writable)),
                );
                start += run.len() * page;
            }
        }
        for ([start, length], (run, is_written)) in self.runs.iter().zip(&runs) {
            start.store(run.start, Relaxed);
            length.store(run.len() | usize::from(*is_written), Relaxed);
        }
        self.count.store(runs.len(), Relaxed);
        Ok(())
    }
}

/// The bytes that this process has written, and shares with no other.
pub fn private_bytes() -> u64 {
    const IF_UNKNOWN: u64 = 64 << 20;
    let kibibytes = crate::machine::number("/proc/self/smaps_rollup".as_ref(), "Private_Dirty:");
    kibibytes.map_or(IF_UNKNOWN, |count| count << 10)
}
