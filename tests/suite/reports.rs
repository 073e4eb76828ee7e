//! Where the time went: misses, summaries and traces.

use crate::support::*;
use hiprtc::ServedBy;
use hiprtc::internal::TALLY_VARIABLE;
use hiprtc::internal::tally::{Tally, TallyRow};
use serde_json::Value;
use std::fs;
use std::time::{Duration, Instant};

/// Compiles in a process of its own, as a new run would, and gives the log's reason for the miss.
fn miss_in_a_new_run(sandbox: &Sandbox, job: &Job, variables: &[(&str, &str)]) -> String {
    miss(sandbox, &mut sandbox.ours(&[&[LOG], variables].concat()), job)
}

fn miss(sandbox: &Sandbox, ours: &mut Driver, job: &Job) -> String {
    ours.compile(job);
    // The request is remembered after the answer.
    sandbox.settle();
    let log = ours.errors();
    let line = log.lines().last().unwrap();
    let reason = line.split_once("(miss: ").unwrap_or_else(|| panic!("{line}")).1;
    reason.split_once(')').unwrap().0.into()
}

#[test]
fn a_miss_says_what_changed() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG]);
    let first = Job::new("#include <a.h>\n__device__ int v = X;").header("a.h", "");
    let mut job = first.with(&["-DX=1", "-O2", "-DY"]);
    assert_eq!(miss(&sandbox, &mut ours, &job), "new request");
    type Edit = fn(&mut Job);
    let steps: [(Edit, &str); 13] = [
        (|job| job.options[1] = "-DX=2".into(), "option -DX=1 became -DX=2"),
        (|job| job.options[2] = "-O1".into(), "option -O2 became -O1"),
        (|job| job.headers[0].1 = "int a;".into(), "header a.h changed"),
        (|job| job.headers.push(("b\n.h".into(), "".into())), "header b .h was added"),
        (|job| job.source.push(b' '), "the source changed"),
        (|job| job.options.swap(1, 3), "the order of the options changed"),
        (|job| _ = job.options.remove(1), "option -DY was removed"),
        (|job| job.options.extend(["-D".into(), "Z=1".into()]), "option -D Z=1 was added"),
        (|job| job.expressions.push("&v".into()), "the name expressions changed"),
        (|job| job.name = "other.cu".into(), "the name mine.cu became other.cu"),
        (|job| job.options[0] = "--offload-arch=gfx906".into(), "the target gfx90a became gfx906"),
        (
            |job| job.options.extend((0..5).map(|number| format!("-DN{number}"))),
            "option -DN0 was added, option -DN1 was added, option -DN2 was added, and 2 more",
        ),
        (|job| job.source = "oops".into(), "the source changed"),
    ];
    for (edit, change) in steps {
        edit(&mut job);
        assert_eq!(miss(&sandbox, &mut ours, &job), format!("new request: {change}"));
    }
    // A failure is never stored. The request is not compared with itself.
    assert_eq!(miss(&sandbox, &mut ours, &job), "new request: the source changed");
    let change = miss_in_a_new_run(&sandbox, &job, &[("CPATH", "/absent")]);
    assert_eq!(change, "new request: variable CPATH was added");
}

#[test]
fn among_many_programs_of_one_source_the_nearest_of_an_earlier_run_is_found() {
    let sandbox = Sandbox::new();
    let job = |shape: usize, run: usize| {
        let sizes = (0..4).map(|bit| format!("-DSIZE{bit}={}", shape >> bit & 1));
        // As MIOpen does, it gives an option twice.
        let options: Vec<_> =
            sizes.chain([(); 2].map(|()| format!("-DSEED={run}{shape}"))).collect();
        Job::new("__device__ int v = SEED;").with(&options)
    };
    let mut earlier: Vec<_> = (0..16).map(|shape| job(shape, 1)).collect();
    earlier.extend((0..20).map(|_| Job::fresh()));
    sandbox.ours(&[]).batch(2, &earlier);
    sandbox.settle();
    for shape in [0, 6, 13] {
        assert_eq!(
            miss_in_a_new_run(&sandbox, &job(shape, 2), &[]),
            format!("new request: option -DSEED=1{shape} became -DSEED=2{shape}")
        );
    }
}

#[test]
fn the_jobs_that_serve_a_request_are_not_taken_for_earlier_requests() {
    let kernels = "__global__ void a(int* x) { *x = SEED; } __global__ void b(int* x) { *x = 2; }";
    let lacks_a_header = Job::new(format!("#include <cuda_runtime.h>\n{kernels}"));
    for job in [lacks_a_header, Job::new(kernels).with(&["--split-compile=2"])] {
        let sandbox = Sandbox::new();
        let miss = |seed| miss_in_a_new_run(&sandbox, &job.clone().with(&[seed]), &[]);
        assert_eq!(miss("-DSEED=1"), "new request");
        assert_eq!(miss("-DSEED=2"), "new request: option -DSEED=1 became -DSEED=2");
    }
}

#[test]
fn what_is_remembered_of_a_huge_request_is_small() {
    let sandbox = Sandbox::new();
    let job = |last: usize| {
        let mut options: Vec<_> =
            (0..3000).map(|n| format!("-DM{n}={}", "1".repeat(200))).collect();
        options.push(format!("-DLAST={last}"));
        Job::new("oops").with(&options)
    };
    miss_in_a_new_run(&sandbox, &job(1), &[]);
    assert!(miss_in_a_new_run(&sandbox, &job(2), &[]).ends_with("past the first 400 changed"));
    let notes = sandbox.entries("hiprtc-note");
    assert!(notes.iter().map(|note| note.metadata().unwrap().len()).sum::<u64>() < 100_000);
}

fn row(start: u64, end: u64) -> TallyRow {
    TallyRow {
        no_checkpoint: None,
        start: Duration::from_secs(start),
        end: Duration::from_secs(end),
        process: 1,
        thread: 1,
        title: format!("from {start} to {end}"),
        served_by: ServedBy::Plain,
        miss: None,
        has_failed: false,
        would_gain_by_split: false,
    }
}

#[test]
fn compiles_that_overlap_are_waited_for_once() {
    for (intervals, waited) in [
        (&[][..], 0),
        (&[(1, 3), (5, 6)], 3),
        (&[(2, 3), (4, 5), (1, 9)], 8),
        (&[(1, 4), (3, 6), (3, 6), (6, 7), (10, 11)], 7),
    ] {
        let rows = intervals.iter().map(|(start, end)| row(*start, *end)).collect();
        assert_eq!(Tally { rows }.waited(), Duration::from_secs(waited), "{intervals:?}");
    }
}

/// What `hiprtc run` says of a program whose library writes these rows.
fn summary_of(rows: &[TallyRow]) -> String {
    let sandbox = Sandbox::new();
    let file = sandbox.write("rows", "");
    rows.iter().for_each(|row| row.append_to(&file).unwrap());
    let program = format!("cat rows >>\"${TALLY_VARIABLE}\"");
    text(&succeed(&mut sandbox.hiprtc(&["run", "--", "sh", "-c", &program])).stderr)
}

#[test]
fn the_summary_names_the_slowest_and_advises_splitting_only_where_it_matters() {
    let hit = TallyRow { served_by: ServedBy::Cache, ..row(20, 21) };
    let mut rows = [row(0, 1), row(0, 9), row(1, 4), row(2, 4), hit];
    rows[0].would_gain_by_split = true;
    let summary = summary_of(&rows);
    let lines: Vec<_> =
        summary.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    assert_eq!(
        lines,
        [
            "hiprtc: 5 compiles, 1 cache hit, 10.000 s waited",
            "served by 1.000 s cache hit (1)",
            "9.000 s plain compile (4)",
            "slowest 9.000 s from 0 to 9",
            "3.000 s from 1 to 4",
            "2.000 s from 2 to 4",
        ]
    );
    rows[1].would_gain_by_split = true;
    assert!(summary_of(&rows).contains("--split-compile"));
}

#[test]
fn the_summary_and_the_trace_cover_all_threads_and_processes() {
    let sandbox = Sandbox::new();
    for number in 0..4 {
        sandbox.write(&format!("\"{number}\".cu"), format!("__device__ int v = {number};"));
    }
    sandbox.write("wrong.cu", "oops");
    // Two processes at once, of which one has a thread for each target; then a hit and a failure.
    let program = r#"compile() { "$0" compile -o out/ -t gfx90a "$@" 2>/dev/null; }
        compile -t gfx906 \"[012]\".cu & compile \"3\".cu; wait; compile \"3\".cu; compile wrong.cu"#;
    let mut run = sandbox.hiprtc(&["run", "--trace", "trace.json", "--", "sh", "-c", program]);
    let start = Instant::now();
    let output = run.arg(OURS.join("hiprtc")).output().unwrap();
    let (elapsed, summary) = (start.elapsed().as_secs_f64(), text(&output.stderr));
    assert_eq!(output.status.code(), Some(1));
    let rest = summary.strip_prefix("hiprtc: 9 compiles, 1 cache hit, 1 failed, ");
    let waited: f64 = rest.expect(&summary).split(' ').next().unwrap().parse().unwrap();

    let trace: Value =
        serde_json::from_slice(&fs::read(sandbox.path("work/trace.json")).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let seconds = |event: &Value, field: &str| event[field].as_f64().unwrap() / 1e6;
    let lengths = || events.iter().map(|event| seconds(event, "dur"));
    assert!(lengths().all(|length| length < waited) && waited < elapsed, "{summary}");
    assert!(waited < 0.9 * lengths().sum::<f64>(), "{summary}");
    assert!(events.iter().all(|event| event["ph"] == "X" && seconds(event, "ts") < elapsed));
    let processes: std::collections::HashSet<_> =
        events.iter().map(|event| &event["pid"]).collect();
    assert_eq!((events.len(), processes.len()), (9, 4));
    let hit = events.iter().find(|event| event["args"]["served by"] == "cache hit").unwrap();
    assert_eq!(hit["name"], "\"3\".cu for gfx90a");

    let output =
        succeed(&mut sandbox.hiprtc(&["run", "--trace", "absent/trace.json", "--", "true"]));
    assert!(text(&output.stderr).contains("cannot write the trace absent/trace.json"));
}
