//! A second try for programs that fail for want of a header or a name.
//!
//! What AMD's library compiles must keep its code, so nothing is supplied until a compile has
//! failed for the lack of it. Each further attempt is an ordinary request with more in it.

mod headers;
mod need;
mod packages;
mod supply;

use super::Run;
use crate::codec::digest;
use crate::compiler::advice::errors;
use crate::error::ErrorKind;
use crate::model::options::{Flag, split_words};
use crate::model::{Options, Outcome, Request, Task};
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
    let mut needs = Needs::new(compile, rocm.hip_version);
    // It ends, because there are only so many needs and each attempt has a new one.
    while outcome.failure == Some(ErrorKind::Compilation) && needs.learn(&outcome.output.log) {
        let task = Task::Compile(supply::helped(compile, &needs));
        let attempt = run(&Arc::new(Request { context: request.context.clone(), task }));
        outcome = joined(outcome, attempt);
    }
    let log = &mut outcome.output.log;
    match outcome.failure {
        None => *log += &format!("note: hiprtc-rs supplied {needs}\n"),
        Some(ErrorKind::Compilation) => {
            let advice = packages::advice(log, rocm).unwrap_or_default();
            *log = uncured(first_log, &needs, log) + &advice;
        }
        Some(_) => {}
    }
    outcome
}

/// The later outcome, which also depends on all that made the earlier attempt fail.
fn joined(earlier: Outcome, later: Outcome) -> Outcome {
    let inputs = earlier.inputs.zip(later.inputs).map(|(earlier, later)| {
        let mut seen = HashSet::new();
        earlier.into_iter().chain(later).filter(|input| seen.insert(digest(input))).collect()
    });
    Outcome {
        inputs,
        compile_time: earlier.compile_time + later.compile_time,
        remarks: [earlier.remarks, later.remarks].concat(),
        miss: earlier.miss,
        ..later
    }
}

/// The first failure's log, and what still stood in the way of the last attempt.
fn uncured(mut log: String, needs: &Needs, last_log: &str) -> String {
    if let Some(error) = errors(last_log).first().filter(|_| !needs.is_empty()) {
        log += &format!("note: hiprtc-rs can supply {needs}, but then: {}\n", error.line);
    }
    // Clang's own notes have a place, or else are in brackets.
    let is_advice = |line: &&str| line.starts_with("note: ") && !line.starts_with("note: (");
    for advice in last_log.split_inclusive('\n').filter(is_advice) {
        if !log.contains(advice) {
            log += advice;
        }
    }
    log
}

fn flags(words: &str) -> Vec<Flag> {
    let parsed = Options::parse_alone(&split_words(words.as_bytes()));
    parsed.expect("our own options are valid").options.flags
}
