//! `hiprtc replay --compare`: a recording on AMD's library and on ours.

use super::Surroundings;
use super::timed_run::{Answer, Job, Product, Side};
use crate::Result;
use crate::output::{self, Format, counted, milliseconds, without_label};
use hiprtc::Target;
use hiprtc::internal::record::{Call, Record};
use indicatif::ProgressBar;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Same,
    SameInAnotherOrder,
    Bitcode,
    TemporaryPath,
    BothFail,
    OnlyAmdsFails,
    OnlyOursFails,
    Different,
}

/// A recorded compile for one target.
struct Case {
    job: Job,
    title: String,
    /// AMD's library puts the kernels of several name expressions in a random order.
    has_random_order: bool,
}

#[derive(Serialize)]
struct Comparison {
    file: String,
    name: String,
    amd_milliseconds: f64,
    our_milliseconds: f64,
    verdict: Verdict,
    amd_error: Option<String>,
    our_error: Option<String>,
}

#[derive(Serialize)]
struct Totals {
    compiles: Vec<Comparison>,
    links_left_out: usize,
    /// These two add up the compiles that succeed on both libraries.
    amd_seconds: f64,
    our_seconds: f64,
}

pub fn main(files: &[PathBuf], targets: &[Target], format: Format) -> Result {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut links_left_out = 0;
    for file in files {
        let record = Record::read(file)
            .map_err(|error| format!("{}: {}", file.display(), without_label(&error)))?;
        // AMD's library links only for the GPU that it runs on.
        let Call::Compile { name_expressions, .. } = &record.call else {
            links_left_out += 1;
            continue;
        };
        let case = |target: &Target| Case {
            job: Job {
                file: file.as_os_str().as_encoded_bytes().into(),
                target: target.to_string(),
            },
            title: format!("{} for {target}", record.title().replace(char::is_control, " ")),
            has_random_order: name_expressions.len() > 1,
        };
        let cases = groups.entry(Surroundings::of(&record)).or_default();
        cases.extend(record.targets_or(targets)?.iter().map(case));
    }
    let report = Totals::new(run(groups)?, links_left_out);
    format.print(&report, &report.text())?;
    let is_fault = |verdict| matches!(verdict, Verdict::Different | Verdict::OnlyOursFails);
    Ok(output::status(!report.compiles.iter().any(|compile| is_fault(compile.verdict))))
}

/// AMD's library runs all cases first, so that none of our background work can slow it.
fn run(groups: BTreeMap<Surroundings, Vec<Case>>) -> Result<Vec<Comparison>> {
    let bar = ProgressBar::new(2 * groups.values().map(Vec::len).sum::<usize>() as u64);
    let start = std::env::current_dir()?;
    let answers = |side: Side| -> Result<Vec<Answer>> {
        let mut answers = Vec::new();
        for (surroundings, cases) in &groups {
            surroundings.enter(&start)?;
            let jobs: Vec<_> = cases.iter().map(|case| case.job.clone()).collect();
            answers.extend(side.run(&jobs, &bar)?);
        }
        Ok(answers)
    };
    let (amds, ours) = (Side::amds()?, Side::ours()?);
    let pairs = answers(amds)?.into_iter().zip(answers(ours)?);
    bar.finish_and_clear();
    let cases = groups.into_values().flatten();
    Ok(cases.zip(pairs).map(|(case, (amds, ours))| Comparison::new(case, &amds, &ours)).collect())
}

impl Comparison {
    fn new(case: Case, amds: &Answer, ours: &Answer) -> Self {
        let verdict = match (&amds.product, &ours.product) {
            (Product::Code(amds), Product::Code(ours)) => {
                if amds.whole == ours.whole {
                    Verdict::Same
                } else if amds.holds_temporary_path {
                    Verdict::TemporaryPath
                } else if case.has_random_order && amds.symbols == ours.symbols {
                    Verdict::SameInAnotherOrder
                } else {
                    Verdict::Different
                }
            }
            (Product::Bitcode, Product::Bitcode) => Verdict::Bitcode,
            (Product::Failure(_), Product::Failure(_)) => Verdict::BothFail,
            (Product::Failure(_), _) => Verdict::OnlyAmdsFails,
            (_, Product::Failure(_)) => Verdict::OnlyOursFails,
            _ => Verdict::Different,
        };
        let error = |answer: &Answer| match &answer.product {
            Product::Failure(log) => Some(log.clone()),
            _ => None,
        };
        Self {
            file: case.job.file.to_string(),
            name: case.title,
            amd_milliseconds: milliseconds(amds.time),
            our_milliseconds: milliseconds(ours.time),
            verdict,
            amd_error: error(amds),
            our_error: error(ours),
        }
    }

    fn text(&self) -> String {
        let Self { name, amd_milliseconds: amds, our_milliseconds: ours, .. } = self;
        let mut text = format!("{amds:7.0} ms {ours:7.0} ms  {name}: {}\n", self.verdict.text());
        if let Some(log) = self.our_error.as_ref().or(self.amd_error.as_ref()) {
            let first_error = log.lines().find(|line| line.contains("error"));
            text += &format!("{:23}{}\n", "", first_error.unwrap_or(log.trim_end()));
        }
        text
    }
}

impl Totals {
    fn new(compiles: Vec<Comparison>, links_left_out: usize) -> Self {
        let seconds = |time: fn(&Comparison) -> f64| {
            let timed = compiles.iter().filter(|c| c.amd_error.is_none() && c.our_error.is_none());
            timed.fold(0.0, |sum, compile| sum + time(compile) / 1e3)
        };
        Self {
            amd_seconds: seconds(|compile| compile.amd_milliseconds),
            our_seconds: seconds(|compile| compile.our_milliseconds),
            compiles,
            links_left_out,
        }
    }

    fn text(&self) -> String {
        let mut text = format!("{:>10} {:>10}\n", "AMD's", "ours");
        text.extend(self.compiles.iter().map(Comparison::text));
        let (amds, ours) = (self.amd_seconds, self.our_seconds);
        if ours > 0.0 {
            let speed = amds / ours;
            text +=
                &format!("{amds:8.2} s {ours:8.2} s  in all: ours is {speed:.2} times as fast\n");
        }
        let mut counts = BTreeMap::<_, usize>::new();
        self.compiles.iter().for_each(|compile| *counts.entry(compile.verdict).or_default() += 1);
        text.push('\n');
        for (verdict, count) in counts {
            text += &format!("{}: {}\n", counted(count, "compile"), verdict.text());
        }
        if self.links_left_out > 0 {
            text += &format!("{}: left out\n", counted(self.links_left_out, "link"));
        }
        text
    }
}

impl Verdict {
    fn text(self) -> &'static str {
        match self {
            Self::Same => "same code",
            Self::SameInAnotherOrder => "same functions and variables; AMD's order is random",
            Self::Bitcode => "bitcode, which is not compared",
            Self::TemporaryPath => "not compared, as AMD's code holds a random path",
            Self::BothFail => "fails on both",
            Self::OnlyAmdsFails => "fails on AMD's library only",
            Self::OnlyOursFails => "FAILS on ours only",
            Self::Different => "DIFFERENT code",
        }
    }
}
