//! What `hiprtc run` says at its end.

mod trace;

use crate::Result;
use crate::output::counted;
use hiprtc::internal::tally::{Tally, TallyRow};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

const SLOWEST_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Write a timeline of the compiles, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

/// Reports on the compiles that the program wrote into `tally`.
pub fn report(arguments: &Arguments, tally: &std::fs::File) -> Result<()> {
    let tally = Tally::read(tally)?;
    eprint!("{}", summary(&tally));
    // The program's exit status matters more than the trace, so this is no failure of the command.
    if let Some(file) = &arguments.trace
        && let Err(error) = trace::write(file, &tally)
    {
        eprintln!("hiprtc: cannot write the trace {}: {error}", file.display());
    }
    Ok(())
}

fn summary(tally: &Tally) -> String {
    if tally.rows.is_empty() {
        return "hiprtc: the program never used the library to compile\n".into();
    }
    let failed = match tally.rows.iter().filter(|compile| compile.has_failed).count() {
        0 => String::new(),
        count => format!("{count} failed, "),
    };
    let processes =
        match BTreeSet::from_iter(tally.rows.iter().map(|compile| compile.process)).len() {
            1 => String::new(),
            count => format!(", in {count} processes"),
        };
    let mut text = format!(
        "hiprtc: {}, {}, {failed}{:.3} s waited{processes}\n",
        counted(tally.compiles(), "compile"),
        counted(tally.hits(), "cache hit"),
        tally.waited().as_secs_f64()
    );
    text += &served_by(tally);
    if tally.compiles() > 1 {
        text += &slowest(tally);
    }
    text += &no_checkpoint(tally).unwrap_or_default();
    text + &split_advice(tally).unwrap_or_default()
}

fn row(heading: &str, index: usize, time: Duration, what: &str) -> String {
    let heading = if index == 0 { heading } else { "" };
    format!("  {heading:9} {:8.3} s  {what}\n", time.as_secs_f64())
}

fn served_by(tally: &Tally) -> String {
    let paths: BTreeSet<_> = tally.rows.iter().map(|compile| compile.served_by).collect();
    let line = |(index, path)| {
        let is_served = |compile: &TallyRow| compile.served_by == path;
        let count = tally.rows.iter().filter(|compile| is_served(compile)).count();
        row("served by", index, tally.waited_for(is_served), &format!("{path} ({count})"))
    };
    paths.into_iter().enumerate().map(line).collect()
}

fn slowest(tally: &Tally) -> String {
    let mut compiled: Vec<_> =
        tally.rows.iter().filter(|compile| !compile.served_by.is_hit()).collect();
    compiled.sort_by_key(|compile| Reverse(compile.time()));
    let line = |(index, compile): (_, &TallyRow)| {
        let miss = compile.miss.map(|miss| format!(" (miss: {miss})")).unwrap_or_default();
        row("slowest", index, compile.time(), &format!("{}{miss}", compile.title))
    };
    compiled.into_iter().take(SLOWEST_SHOWN).enumerate().map(line).collect()
}

/// The most common reason, unless it is that of a single compile.
fn no_checkpoint(tally: &Tally) -> Option<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for reason in tally.rows.iter().filter_map(|compile| compile.no_checkpoint.as_ref()) {
        *counts.entry(reason).or_default() += 1;
    }
    let (reason, count) = counts.into_iter().max_by_key(|(_, count)| *count)?;
    (count > 1).then(|| format!("  {count} compiles had no checkpoint, each because {reason}\n"))
}

/// Given if the programs that would gain took a quarter of the wait.
fn split_advice(tally: &Tally) -> Option<String> {
    let time = tally.waited_for(|compile| compile.would_gain_by_split);
    (time * 4 > tally.waited()).then(|| {
        format!(
            "  {:.3} s went to programs with many kernels, which can use several cores: \
             pass --split-compile=0, or set HIPRTC_SPLIT_COMPILE=0\n",
            time.as_secs_f64()
        )
    })
}
