//! Large programs with `--split-compile=0`, and an estimate for machines with more cores.

#[path = "../../tests/support/split.rs"]
mod check;

use crate::cases::{medians, time};
use crate::support::clients::{self, Client};
use crate::support::{Job, Sandbox, text};
use crate::{Goal, Row};

const ROUNDS: usize = 3;
const ALL_CORES: (&str, &str) = ("HIPRTC_SPLIT_COMPILE", "0");
const NO_RESULTS: (&str, &str) = ("HIPRTC_CACHE", "0");

pub fn rows() -> Vec<Row> {
    let others = ["m00000_a3-pure", "m00100_a3-pure"].map(clients::hashcat);
    let hashcat = clients::hashcat("m01400_a3-pure");
    let mut rows = one_program("hashcat's m01400_a3-pure, after others", &others, &hashcat);
    if !Client::can_run() {
        eprintln!("MIOpen and Futhark are left out, as they need ROCM=7.2.");
        return rows;
    }
    let miopen = Client::MiOpen.jobs();
    let naive = miopen.iter().find(|job| text(&job.name) == "naive_conv.cpp").unwrap();
    rows.extend(one_program("MIOpen's naive_conv.cpp", &[], naive));
    rows.extend(one_program("a Futhark program", &[], &Client::Futhark.jobs()[0]));
    rows.push(first_run("MIOpen's first run", &miopen));
    rows
}

/// The time of `job` in a process that has compiled a small kernel and then `others`.
fn one_program(name: &str, others: &[Job], job: &Job) -> Vec<Row> {
    let before = || [Job::fresh()].into_iter().chain(others.iter().cloned());
    let sandbox = Sandbox::for_timing();
    let mut amds = sandbox.amds(&[]);
    time(&mut amds, &Job::fresh());
    let (amds, ours) = medians(ROUNDS, || {
        let mut ours = sandbox.ours(&[ALL_CORES, NO_RESULTS]);
        before().for_each(|other| drop(ours.compile(&other).ok()));
        sandbox.settle();
        (time(&mut amds, job), time(&mut ours, job))
    });

    // With one worker the groups take turns, so each has a core to itself and its time is its
    // processor time. With a core for each, only the slowest would be waited for.
    let estimate = |cores| {
        let mut ours = sandbox.ours(&[NO_RESULTS, ("HIPRTC_WORKERS", "1"), ("HIPRTC_LOG", "1")]);
        before().for_each(|other| drop(ours.compile(&other).ok()));
        sandbox.settle();
        let (compiled, line) = check::logged(&mut ours, &check::in_groups(job, cores));
        let times: Vec<_> = check::groups(&line).into_iter().map(|(_, time)| time).collect();
        let slowest = times.iter().copied().reduce(f64::max).expect(&line);
        let waited = compiled.ok().milliseconds - times.iter().sum::<f64>() + slowest;
        let name = format!("  estimate for {cores} cores, in {} groups", times.len());
        Row::new(&name, (amds, waited), Goal::None)
    };
    let measured = Row::new(&format!("Split: {name}"), (amds, ours), Goal::Ratio(1.6));
    vec![measured, estimate(8), estimate(32)]
}

/// Back to back in a new process, from an empty cache.
fn first_run(name: &str, jobs: &[Job]) -> Row {
    let times = medians(ROUNDS, || {
        let sandbox = Sandbox::for_timing();
        let [amds, ours] = [sandbox.amds(&[]), sandbox.ours(&[ALL_CORES])].map(|mut driver| {
            let (results, milliseconds) = driver.batch(1, jobs);
            results.into_iter().for_each(|result| drop(result.ok()));
            driver.load_milliseconds + milliseconds
        });
        (amds, ours)
    });
    Row::new(&format!("Split: {name}"), times, Goal::Ratio(1.45))
}
