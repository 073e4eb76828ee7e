//! Reports on a request: the log line, the cache's counters and the tally of `hiprtc run`.

use super::tally::TallyRow;
use crate::cache::{Store, nearest};
use crate::error::Error;
use crate::model::{Miss, Outcome, Request, ServedBy, Task};
use crate::settings::Settings;
use rustix::io::retry_on_intr;
use rustix::stdio::stderr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

pub fn say(line: &str) {
    print(stderr(), format!("hiprtc: {line}\n").as_bytes());
}

/// It avoids std's lock on the stream, which a fork can leave held.
fn print(stream: BorrowedFd, mut text: &[u8]) {
    while !text.is_empty()
        && let Ok(written @ 1..) = retry_on_intr(|| rustix::io::write(stream, text))
    {
        text = &text[written..];
    }
}

/// Prints what the compiler printed, and adds the request to the tally and the log.
pub fn note(request: &Request, settings: &Settings, outcome: &Outcome, time: Duration) {
    // Only options and variables that ask for it make the compiler print.
    print(stderr(), &outcome.printed);
    if let Some(stream) = settings.log_stream {
        print(stream, outcome.output.log.as_bytes());
    }
    if let Task::ListTargets = request.task {
        return;
    }
    tally(settings, || TallyRow {
        would_gain_by_split: super::split::would_gain(request, outcome),
        ..TallyRow::ending_now(&request.title(), outcome, time)
    });
    if settings.log {
        say(&log_line(request, settings, outcome, time));
    }
}

/// For a compile that could not even be asked for, as where no ROCm is found.
pub fn note_failure(title: &str, settings: &Settings, error: &Error) {
    let outcome = Outcome::failed(error.clone());
    tally(settings, || TallyRow::ending_now(title, &outcome, Duration::ZERO));
    if settings.log {
        say(&format!("{title}: failed: {}", error.log().trim_end()));
    }
}

fn tally(settings: &Settings, row: impl FnOnce() -> TallyRow) {
    if let Some(path) = &settings.tally {
        // A tally that cannot be written must not fail the compile.
        let _ = row().append_to(path);
    }
}

fn log_line(request: &Request, settings: &Settings, outcome: &Outcome, time: Duration) -> String {
    let failed = if outcome.failure.is_some() { ", failed" } else { "" };
    let milliseconds = time.as_secs_f64() * 1e3;
    let miss = match outcome.miss {
        Some(miss @ Miss::New) if let Some(change) = nearest_change(request, settings) => {
            format!(" (miss: {miss}: {change})")
        }
        Some(miss) => format!(" (miss: {miss})"),
        None => String::new(),
    };
    let remarks: String = outcome.remarks.iter().map(|remark| format!("; {remark}")).collect();
    let title = request.title();
    format!("{title}: {}{failed}, {milliseconds:.1} ms{miss}{remarks}", outcome.served_by)
}

fn nearest_change(request: &Request, settings: &Settings) -> Option<nearest::Change> {
    let as_compiled = request.without_temporary_folder(&super::context::temporary_folders());
    nearest::explain(&Store::open(&settings.cache), as_compiled.as_ref().unwrap_or(request))
}

/// Updates the cache's counters.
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

/// Reports any difference between the fast and the plain outcome, whether or not the log is on.
pub fn compare(request: &Request, settings: &Settings, fast: &Outcome, plain: &Outcome) {
    let parts = [
        ("success", fast.failure != plain.failure),
        ("code", fast.output.code != plain.output.code),
        ("lowered names", fast.output.lowered_names != plain.output.lowered_names),
        ("log", fast.output.log != plain.output.log),
    ];
    let different: Vec<_> =
        parts.iter().filter(|(_, differs)| *differs).map(|(part, _)| *part).collect();
    let title = request.title();
    let path = fast.served_by;
    if !different.is_empty() {
        say(&format!(
            "verify: {title}: MISMATCH in {} between {path} and plain compile",
            different.join(", ")
        ));
    } else if settings.log {
        say(&format!("verify: {title}: {path} gives the same as a plain compile"));
    }
}
