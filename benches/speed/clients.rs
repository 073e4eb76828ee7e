//! Real clients' first runs: their compiles, back to back in one process, from an empty cache.
//!
//! COMGR's own cache is off for AMD's library, as it can only slow a first run.

use crate::cost::{BUSY, Cost, Library, race, with_every_core_busy};
use crate::support::clients::Client;
use crate::support::{Job, Sandbox};
use crate::{Goal, Row};
use bstr::BString;
use hiprtc::internal::comgr::{Action, Comgr, Data, DataKind};
use hiprtc::internal::context;
use std::time::Instant;

/// The name of the row that follows a client's own.
pub const BOUND: &str = "  bound: optimiser and code generator alone";

/// The seconds of processor time that we may use beyond AMD's.
const PROCESSOR_ALLOWANCE: f64 = 0.25;

/// The client, its name, the ratio to reach, and the rounds, of which a short run needs more.
const CLIENTS: [(Client, &str, Goal, usize); 7] = [
    (Client::CuPy, "CuPy", Goal::Ratio(4.5), 1),
    (Client::RocFft, "rocFFT", Goal::Ratio(2.5), 1),
    (Client::Jiterator, "Like PyTorch's jiterator", Goal::Ratio(2.3), 3),
    (Client::OpenMm, "OpenMM", Goal::Ratio(2.0), 3),
    (Client::MiOpen, "MIOpen", Goal::Ratio(1.45), 1),
    (Client::MiGraphX, "MIGraphX", Goal::Ratio(1.4), 1),
    (Client::Futhark, "Futhark", Goal::Ratio(1.0), 3),
];

pub fn rows() -> Vec<Row> {
    if_clients_can_run(|| CLIENTS.into_iter().flat_map(client_rows).collect())
}

pub fn if_clients_can_run(rows: impl FnOnce() -> Vec<Row>) -> Vec<Row> {
    if !Client::can_run() {
        eprintln!("A case with real clients is left out, as they need ROCM=7.2.");
        return Vec::new();
    }
    rows()
}

fn client_rows((client, name, goal, rounds): (Client, &str, Goal, usize)) -> [Row; 4] {
    let jobs = client.jobs();
    let run = |library| first_run(&jobs, library);
    let costs = race(rounds, run);
    let busy = with_every_core_busy(|| race(1, run));

    let name = format!("{name}, {} program{}", jobs.len(), if jobs.len() == 1 { "" } else { "s" });
    [
        costs.waited(&name, goal).charted(),
        Row::in_seconds(BOUND, (costs.amds.waited, back_end_seconds(&jobs)), Goal::None),
        costs.processor(costs.at_most_more(PROCESSOR_ALLOWANCE)),
        busy.waited(BUSY, Goal::None),
    ]
}

/// It waits for the library to load, and for each compile.
pub fn first_run(jobs: &[Job], library: Library) -> Cost {
    Cost::of(|sandbox| {
        let mut driver = library.start(sandbox);
        // A batch leaves no pause in which the next program is sent.
        let (results, milliseconds) = driver.batch(1, jobs);
        results.into_iter().for_each(|result| drop(result.ok()));
        (driver.load_milliseconds + milliseconds) / 1e3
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

    // SAFETY: the benchmark has one thread.
    unsafe { std::env::set_var("AMD_COMGR_CACHE", "0") };
    let comgr = Comgr::load(&context::current().unwrap().rocm).unwrap();
    let seconds = |(job, bitcode): (&Job, &Vec<u8>)| {
        let (target, options) = job.options.split_first().unwrap();
        let target = target.strip_prefix("--offload-arch=").unwrap().parse().unwrap();
        let own = ["-O3", "-Qunused-arguments", "-mllvm", "-amdgpu-internalize-symbols"];
        let options: Vec<_> =
            own.into_iter().chain(options.iter().map(String::as_str)).map(BString::from).collect();
        let module = Data { kind: DataKind::Bitcode, name: "module.bc", bytes: bitcode };
        let start = Instant::now();
        let step = comgr.run(Action::BitcodeToRelocatable, &target, &options, &[module]);
        assert!(step.product.is_some(), "{}", step.log);
        start.elapsed().as_secs_f64()
    };
    jobs.iter().zip(&modules).map(seconds).sum()
}
