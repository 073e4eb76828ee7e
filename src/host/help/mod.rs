//! A second try for programs that fail for want of a header or a name.
//!
//! What AMD's library compiles must keep its code, so nothing is supplied until a compile has
//! failed for the lack of it. Each further attempt is an ordinary request with more in it.

#![forbid(unsafe_code)]

mod headers;
mod need;
mod packages;
mod supply;

use super::Run;
use crate::compiler::advice::errors;
use crate::error::ErrorKind;
use crate::model::options::{Flag, split_words};
use crate::model::{Compile, Input, Options, Outcome, Request, Task};
use need::Needs;
use std::collections::HashSet;
use std::sync::Arc;

pub fn compile(request: &Arc<Request>, run: Run) -> Outcome {
    let mut outcome = run(request);
    let (Task::Compile(compile), Some(ErrorKind::Compilation)) = (&request.task, outcome.failure)
    else {
        return outcome;
    };
    let rocm = &request.context.rocm;
    let first_log = outcome.output.log.clone();
    let attempt = |helped| {
        run(&Arc::new(Request { context: request.context.clone(), task: Task::Compile(helped) }))
    };
    let has_failed = |outcome: &Outcome| outcome.failure == Some(ErrorKind::Compilation);
    let mut needs = Needs::new(compile, rocm.hip_version);
    // The loop ends, as the needs are finite and each attempt adds one.
    while has_failed(&outcome) && needs.learn(&outcome.output.log) {
        outcome = joined(outcome, attempt(with_all_errors(supply::helped(compile, &needs))));
    }
    let note = format!("note: hiprtc-rs supplied {needs}\n");
    if outcome.failure.is_none() {
        outcome.output.log += &note;
    } else if has_failed(&outcome) {
        if cures_any(&first_log, &outcome.output.log) {
            if may_pass_error_limit(compile, &outcome.output.log) {
                outcome = joined(outcome, attempt(supply::helped(compile, &needs)));
            }
            outcome.output.log += &note;
        } else {
            outcome.output.log = first_log;
        }
        let log = &mut outcome.output.log;
        log.extend(packages::advice(log, rocm).or_else(|| packages::left_out(log, &needs)));
    }
    outcome
}

/// Raises clang's limit on errors. The first twenty could all be about one name, and hide the others.
fn with_all_errors(mut compile: Compile) -> Compile {
    compile.options.flags.extend(flags("-ferror-limit=1000"));
    compile
}

/// Whether a log from [`with_all_errors`] may have errors that the caller's own limit would hide.
fn may_pass_error_limit(compile: &Compile, log: &str) -> bool {
    const CLANGS_LIMIT: usize = 19;
    errors(log).len() > CLANGS_LIMIT
        || compile.options.words().any(|word| word.starts_with(b"-ferror-limit"))
}

/// Whether an error of the first log is gone from the last.
fn cures_any(first_log: &str, last_log: &str) -> bool {
    let remaining: HashSet<_> = errors(last_log).iter().map(|error| error.line).collect();
    errors(first_log).iter().any(|error| !remaining.contains(error.line))
}

/// The later outcome, which also depends on all that made the earlier attempt fail.
fn joined(earlier: Outcome, later: Outcome) -> Outcome {
    Outcome {
        inputs: Input::union(earlier.inputs, later.inputs),
        compile_time: earlier.compile_time + later.compile_time,
        remarks: [earlier.remarks, later.remarks].concat(),
        miss: earlier.miss,
        ..later
    }
}

fn flags(words: &str) -> Vec<Flag> {
    let parsed = Options::parse_alone(&split_words(words.as_bytes()));
    parsed.expect("our own options are valid").options.flags
}
