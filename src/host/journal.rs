//! Telling what happened: the log line, the cache's counters and the tally of `hiprtc run`.

use crate::cache::Store;
use crate::model::{Miss, Outcome, Request, ServedBy, Task};
use crate::settings::Settings;
use std::fs::File;
use std::io::Write;
use std::time::Duration;

/// One write, without std's lock, which a fork can leave held.
pub fn say(line: &str) {
    let _ = rustix::io::write(rustix::stdio::stderr(), format!("hiprtc: {line}\n").as_bytes());
}

pub fn note(request: &Request, settings: &Settings, outcome: &Outcome, time: Duration) {
    // Only options and variables that ask for it make the compiler print.
    if !outcome.printed.is_empty() {
        let _ = rustix::io::write(rustix::stdio::stderr(), &outcome.printed);
    }
    if let Task::ListTargets = request.task {
        return;
    }
    if settings.log {
        let libraries = if outcome.aids.pruned_libraries { " and pruned libraries" } else { "" };
        let early = if outcome.aids.head_start { ", head start" } else { "" };
        let failed = if outcome.failure.is_some() { ", failed" } else { "" };
        let miss = outcome.miss.map(|miss| format!(" (miss: {miss})")).unwrap_or_default();
        let remarks: String =
            outcome.remarks.iter().map(|refusal| format!("; {refusal}")).collect();
        let milliseconds = time.as_secs_f64() * 1e3;
        say(&format!(
            "{}: {}{libraries}{early}{failed}, {milliseconds:.1} ms{miss}{remarks}",
            request.title(),
            outcome.served_by
        ));
    }
    if let Some(Ok(mut tally)) =
        settings.tally.as_ref().map(|path| File::options().append(true).open(path))
    {
        let _ = tally
            .write_all(format!("{} {}\n", outcome.served_by.is_hit(), time.as_micros()).as_bytes());
    }
}

pub fn count(store: &Store, request: &Request, outcome: &Outcome, time: Duration) {
    if matches!(request.task, Task::ListTargets) || outcome.miss == Some(Miss::CacheOff) {
        return;
    }
    store.count(|counters| {
        counters.hits += u64::from(outcome.served_by.is_hit());
        counters.remote_hits += u64::from(outcome.served_by == ServedBy::RemoteCache);
        if outcome.served_by.is_hit() {
            counters.time_saved += outcome.compile_time.saturating_sub(time);
        }
        if let Some(miss) = outcome.miss {
            *counters.misses.entry(miss).or_default() += 1;
        }
    });
}

/// Reports any difference between the two ways, whether or not the log is on.
pub fn compare(request: &Request, settings: &Settings, fast: &Outcome, plain: &Outcome) {
    let parts = [
        ("success", fast.failure != plain.failure),
        ("code", fast.output.code != plain.output.code),
        ("lowered names", fast.output.lowered_names != plain.output.lowered_names),
        ("log", fast.output.log != plain.output.log),
    ];
    let different: Vec<_> =
        parts.iter().filter(|(_, differs)| *differs).map(|(part, _)| *part).collect();
    let (title, path) = (request.title(), fast.served_by);
    if !different.is_empty() {
        say(&format!(
            "verify: {title}: MISMATCH in {} between {path} and plain compile",
            different.join(", ")
        ));
    } else if settings.log {
        say(&format!("verify: {title}: {path} gives the same as a plain compile"));
    }
}
