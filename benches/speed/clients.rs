//! Real clients' first runs: their compiles, back to back in one process, from an empty cache.
//!
//! COMGR's own cache is off for AMD's library, as it can only slow a first run.

use crate::support::clients::Client;
use crate::support::{Driver, Job, Sandbox};
use crate::{Goal, Row};
use bstr::BString;
use hiprtc::internal::comgr::{Action, Comgr, Data, Kind};
use hiprtc::internal::{as_path, context};
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

/// The name of the row that follows a client's own.
pub const BOUND: &str = "  bound: optimiser and code generator alone";

/// The seconds of processor time that we may use beyond AMD's.
const PROCESSOR_ALLOWANCE: f64 = 0.5;

/// The client, its name, the ratio to reach, and the rounds, of which a short run needs more.
const CLIENTS: [(Client, &str, f64, usize); 6] = [
    (Client::CuPy, "CuPy", 3.5, 1),
    (Client::RocFft, "rocFFT", 2.5, 1),
    (Client::Jiterator, "Like PyTorch's jiterator", 2.0, 3),
    (Client::OpenMm, "OpenMM", 1.8, 3),
    (Client::MiOpen, "MIOpen", 1.25, 1),
    (Client::Futhark, "Futhark", 0.95, 3),
];

pub fn rows() -> Vec<Row> {
    if !Client::can_run() {
        eprintln!("The clients are left out, as they need ROCM=7.2.");
        return Vec::new();
    }
    // Workers are not their host's children. They become ours, so that their time is counted.
    set_child_subreaper(Some(getpid())).unwrap();
    let rows = CLIENTS.into_iter().flat_map(client_rows).collect();
    set_child_subreaper(None).unwrap();
    rows
}

fn client_rows((client, name, goal, rounds): (Client, &str, f64, usize)) -> [Row; 4] {
    let jobs = client.jobs();
    let race = || {
        (
            first_run(&jobs, |sandbox| sandbox.amds(&[])),
            first_run(&jobs, |sandbox| sandbox.ours(&[])),
        )
    };
    let (amds, ours) = (0..rounds).map(|_| race()).unzip();
    let (amds, ours) = (Cost::median(amds), Cost::median(ours));
    let (busy_amds, busy_ours) = with_every_core_busy(race);

    let row = |name: &str, seconds, goal| Row { unit: "s", ..Row::new(name, seconds, goal) };
    let name = format!("{name}, {} program{}", jobs.len(), if jobs.len() == 1 { "" } else { "s" });
    let allowed = ((amds.processor + PROCESSOR_ALLOWANCE) * 100.0).floor() / 100.0;
    [
        row(&name, (amds.waited, ours.waited), Goal::Ratio(goal)).charted(),
        row(BOUND, (amds.waited, back_end_seconds(&jobs)), Goal::None),
        row("  processor time", (amds.processor, ours.processor), Goal::Under(allowed)),
        row("  every core busy", (busy_amds.waited, busy_ours.waited), Goal::None),
    ]
}

/// In seconds.
#[derive(Clone, Copy)]
struct Cost {
    /// For the library to load, and for each compile.
    waited: f64,
    /// Of the program and of every process that it caused, until the last has ended.
    processor: f64,
}

impl Cost {
    fn median(mut costs: Vec<Self>) -> Self {
        costs.sort_by(|a, b| a.waited.total_cmp(&b.waited));
        costs[costs.len() / 2]
    }
}

fn first_run(jobs: &[Job], start: fn(&Sandbox) -> Driver) -> Cost {
    let sandbox = Sandbox::for_timing();
    // The driver is built at its first use, which must not be counted.
    drop(sandbox.amds(&[]));
    let before = reap_children();
    let mut driver = start(&sandbox);
    // A batch leaves no pause in which the next program is sent.
    let (results, milliseconds) = driver.batch(1, jobs);
    let waited = (driver.load_milliseconds + milliseconds) / 1e3;
    drop(driver);
    results.into_iter().for_each(|result| drop(result.ok()));
    Cost { waited, processor: reap_children() - before }
}

/// Waits until no descendant is left, and gives the processor seconds of all that there ever were.
fn reap_children() -> f64 {
    while wait(WaitOptions::empty()).is_ok() {}
    // SAFETY: zeros are a valid `rusage`, and the pointer is to that local value.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    seconds(usage.ru_utime) + seconds(usage.ru_stime)
}

/// Runs `work` while a thread for each core spins, as a cluster node's other ranks do.
fn with_every_core_busy<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let result = scope.spawn(work).join();
        is_done.store(true, Ordering::Relaxed);
        result.unwrap()
    })
}

/// What is left of these compiles if parsing, the device libraries and linking cost nothing.
fn back_end_seconds(jobs: &[Job]) -> f64 {
    let modules: Vec<_> = {
        let sandbox = Sandbox::for_timing();
        let mut front_end = sandbox.ours(&[]);
        let unoptimised = ["-fgpu-rdc", "-Xclang", "-disable-llvm-passes"];
        jobs.iter()
            .map(|job| front_end.compile(&job.clone().with(&unoptimised)).ok().bitcode)
            .collect()
    };
    reap_children();

    // SAFETY: the benchmark has one thread.
    unsafe { std::env::set_var("AMD_COMGR_CACHE", "0") };
    let comgr = Comgr::load(as_path(&context::current().unwrap().rocm.comgr)).unwrap();
    let seconds = |(job, bitcode): (&Job, &Vec<u8>)| {
        let (target, options) = job.options.split_first().unwrap();
        let target = target.strip_prefix("--offload-arch=").unwrap().parse().unwrap();
        let own = ["-O3", "-Qunused-arguments", "-mllvm", "-amdgpu-internalize-symbols"];
        let options: Vec<_> =
            own.into_iter().chain(options.iter().map(String::as_str)).map(BString::from).collect();
        let module = Data { kind: Kind::Bitcode, name: "module.bc", bytes: bitcode };
        let start = Instant::now();
        let step = comgr.run(Action::BitcodeToRelocatable, &target, &options, &[module]);
        assert!(step.product.is_some(), "{}", step.log);
        start.elapsed().as_secs_f64()
    };
    jobs.iter().zip(&modules).map(seconds).sum()
}
