//! A tally as a timeline in Chrome's Trace Event format, with a track for each thread.

use hiprtc::internal::tally::{Tally, TallyRow};
use serde_json::json;
use std::path::Path;
use std::{fs, io};

pub fn write(file: &Path, tally: &Tally) -> io::Result<()> {
    let origin = tally.entries.iter().map(|entry| entry.start).min().unwrap_or_default();
    let event = |entry: &TallyRow| {
        json!({
            "name": entry.title,
            "cat": entry.served_by.to_string(),
            // A complete event, with its start and length in microseconds.
            "ph": "X",
            "ts": (entry.start - origin).as_micros() as u64,
            "dur": entry.time().as_micros() as u64,
            "pid": entry.process,
            "tid": entry.thread,
            "args": {
                "served by": entry.served_by.to_string(),
                "miss": entry.miss.map(|miss| miss.to_string()),
                "failed": entry.has_failed,
            },
        })
    };
    let events: Vec<_> = tally.entries.iter().map(event).collect();
    fs::write(file, json!({ "traceEvents": events, "displayTimeUnit": "ms" }).to_string())
}
