//! A tally as a timeline in Chrome's Trace Event format, with a track for each thread.

use hiprtc::internal::tally::{Tally, TallyRow};
use serde_json::json;
use std::path::Path;
use std::{fs, io};

pub fn write(file: &Path, tally: &Tally) -> io::Result<()> {
    let origin = tally.rows.iter().map(|row| row.start).min().unwrap_or_default();
    let event = |row: &TallyRow| {
        json!({
            "name": row.title,
            "cat": row.served_by.to_string(),
            // A complete event, with its start and length in microseconds.
            "ph": "X",
            "ts": (row.start - origin).as_micros() as u64,
            "dur": row.time().as_micros() as u64,
            "pid": row.process,
            "tid": row.thread,
            "args": {
                "served by": row.served_by.to_string(),
                "miss": row.miss.map(|miss| miss.to_string()),
                "failed": row.has_failed,
            },
        })
    };
    let events: Vec<_> = tally.rows.iter().map(event).collect();
    fs::write(file, json!({ "traceEvents": events, "displayTimeUnit": "ms" }).to_string())
}
