//! A program's compiles, one row each, in a file that all of its processes append to.

use crate::model::{Miss, Outcome, ServedBy};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

/// In characters. A program's name can be as long as its source.
const LONGEST_TEXT: usize = 300;

/// One compile or link, for one target.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TallyRow {
    /// On the monotonic clock, which all processes of a machine share.
    pub start: Duration,
    pub end: Duration,
    pub process: u32,
    pub thread: i32,
    pub title: String,
    pub served_by: ServedBy,
    pub miss: Option<Miss>,
    pub no_checkpoint: Option<String>,
    pub has_failed: bool,
    /// It has many kernels, and `--split-compile` would have shortened it.
    pub would_gain_by_split: bool,
}

impl TallyRow {
    /// For a request that the calling thread has just waited `time` for.
    pub fn ending_now(title: &str, outcome: &Outcome, time: Duration) -> Self {
        let end = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        let shorten = |text: &str| text.chars().take(LONGEST_TEXT).collect();
        Self {
            start: end.saturating_sub(time),
            end,
            process: std::process::id(),
            thread: rustix::thread::gettid().as_raw_pid(),
            title: shorten(title),
            served_by: outcome.served_by,
            miss: outcome.miss,
            no_checkpoint: outcome.no_checkpoint.as_deref().map(shorten),
            has_failed: outcome.failure.is_some(),
            would_gain_by_split: false,
        }
    }

    /// One write, so that the rows of several processes never mix.
    pub fn append_to(&self, tally: &Path) -> io::Result<()> {
        let bytes = postcard::to_stdvec(self).map_err(io::Error::other)?;
        File::options().append(true).open(tally)?.write_all(&bytes)
    }

    pub fn time(&self) -> Duration {
        self.end.saturating_sub(self.start)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// In the order in which they ended.
    pub rows: Vec<TallyRow>,
}

impl Tally {
    /// All that has been written so far, wherever the file's position is.
    pub fn read(file: &File) -> io::Result<Self> {
        let mut bytes = vec![0; file.metadata()?.len() as usize];
        file.read_exact_at(&mut bytes, 0)?;
        let mut rows = Vec::new();
        let mut unread = &bytes[..];
        // A process that still runs may be half-way through the last row.
        while let Ok((row, rest)) = postcard::take_from_bytes(unread) {
            rows.push(row);
            unread = rest;
        }
        Ok(Self { rows })
    }

    pub fn compiles(&self) -> usize {
        self.rows.len()
    }

    pub fn hits(&self) -> usize {
        self.rows.iter().filter(|row| row.served_by.is_hit()).count()
    }

    /// For how long at least one compile was under way. Those that overlap count once.
    pub fn waited(&self) -> Duration {
        self.waited_for(|_| true)
    }

    /// The same, for some of the compiles.
    pub fn waited_for(&self, is_counted: impl Fn(&TallyRow) -> bool) -> Duration {
        let counted = self.rows.iter().filter(|row| is_counted(row));
        let mut intervals: Vec<_> = counted.map(|row| (row.start, row.end)).collect();
        intervals.sort();
        let (mut waited, mut covered_until) = (Duration::ZERO, Duration::ZERO);
        for (start, end) in intervals {
            waited += end.saturating_sub(start.max(covered_until));
            covered_until = covered_until.max(end);
        }
        waited
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compiles_that_overlap_are_waited_for_once() {
        let outcome = Outcome::new(ServedBy::Plain, Ok(Default::default()));
        let row = |&(start, end): &(u64, u64)| TallyRow {
            start: Duration::from_secs(start),
            end: Duration::from_secs(end),
            ..TallyRow::ending_now("", &outcome, Duration::ZERO)
        };
        for (intervals, seconds) in [
            (&[][..], 0),
            (&[(1, 2), (5, 7)], 3),
            (&[(1, 4), (3, 6)], 5),
            (&[(2, 3), (4, 5), (1, 9)], 8),
        ] {
            let tally = Tally { rows: intervals.iter().map(row).collect() };
            assert_eq!(tally.waited().as_secs(), seconds, "{intervals:?}");
        }
    }
}
