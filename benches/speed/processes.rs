//! Work that is spread over many processes, or done by one that has only just started.

use crate::cases::time_in_new_process;
use crate::clients::if_clients_can_run;
use crate::cost::{BUSY, Cost, Library, race, with_every_core_busy};
use crate::support::clients::{Client, hiprtc_run};
use crate::support::{Driver, Job, Sandbox, succeed};
use crate::{Goal, Row, descendants, kernels};
use std::thread;
use std::time::Instant;

const RANKS: usize = 8;

fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    drop(work());
    start.elapsed().as_secs_f64()
}

/// A new process that has compiled `jobs` back to back.
fn process(library: Library, sandbox: &Sandbox, jobs: &[Job]) -> Driver {
    let mut driver = library.start(sandbox);
    driver.batch(1, jobs).0.into_iter().for_each(|result| drop(result.ok()));
    driver
}

/// The clients themselves, from start to end, with the threads and processes that they choose.
pub fn whole_clients() -> Vec<Row> {
    let rows = |(client, name): (Client, &str)| {
        // The workloads are built at their first use, which must not be counted.
        drop(client.command(&Sandbox::new(), &[]));
        let run = |library| {
            let launcher = match library {
                Library::Amds => Vec::new(),
                Library::Ours => hiprtc_run(&[]),
            };
            Cost::of(|sandbox| {
                let mut command = client.command(sandbox, &launcher);
                seconds(|| succeed(command.env("AMD_COMGR_CACHE", "0")))
            })
        };
        let (costs, busy) = (race(1, run), with_every_core_busy(|| race(1, run)));
        [costs.waited(name, Goal::None), costs.processor(Goal::None), busy.waited(BUSY, Goal::None)]
    };
    let clients = [
        (Client::RocFft, "rocFFT itself, at its defaults"),
        (Client::MiGraphX, "MIGraphX itself, in one process"),
        (Client::MiGraphXWithDriver, "MIGraphX itself, with its driver for each kernel"),
    ];
    if_clients_can_run(|| clients.into_iter().flat_map(rows).collect())
}

/// Clients' recorded compiles, in processes that follow each other with no pause.
pub fn short_processes() -> Vec<Row> {
    let run = |jobs: &[Job], in_each: usize| {
        race(1, |library| {
            let one = |sandbox: &Sandbox, jobs| drop(process(library, sandbox, jobs));
            Cost::of(|sandbox| seconds(|| jobs.chunks(in_each).for_each(|jobs| one(sandbox, jobs))))
        })
    };
    if_clients_can_run(|| {
        let transforms = Client::RocFft.jobs();
        let (rocfft, busy) = (run(&transforms, 1), with_every_core_busy(|| run(&transforms, 1)));
        let (cupy, migraphx) = (run(&Client::CuPy.jobs(), 3), run(&Client::MiGraphX.jobs(), 1));
        vec![
            rocfft.waited("rocFFT's compiles, a process for each", Goal::Ratio(2.2)),
            rocfft.processor(Goal::None),
            busy.waited(BUSY, Goal::Ratio(2.2)),
            busy.processor(Goal::None),
            cupy.waited("CuPy's compiles, three to a process", Goal::Ratio(3.0)),
            cupy.processor(Goal::Ratio(2.5)),
            migraphx.waited("MIGraphX's compiles, a process for each", Goal::Ratio(1.3)),
            migraphx.processor(Goal::None),
        ]
    })
}

/// CuPy's recorded compiles, dealt out to processes that start together and end together.
pub fn ranks() -> Vec<Row> {
    if_clients_can_run(|| {
        let jobs = Client::CuPy.jobs();
        let run = |library, sandbox: &Sandbox| {
            let share = |rank| jobs.iter().skip(rank).step_by(RANKS).cloned().collect::<Vec<_>>();
            thread::scope(|scope| {
                let start = |rank| scope.spawn(move || process(library, sandbox, &share(rank)));
                let ranks: Vec<_> = (0..RANKS).map(start).collect();
                ranks.into_iter().map(|rank| rank.join().unwrap()).collect::<Vec<_>>()
            })
        };
        let costs = race(3, |library| Cost::of(|sandbox| seconds(|| run(library, sandbox))));
        let [amds, ours] = [Library::Amds, Library::Ours].map(|library| {
            let sandbox = Sandbox::for_timing();
            descendants::peak(|| drop(run(library, &sandbox)))
        });
        let counts = (amds.processes as f64, ours.processes as f64);
        let sizes = (amds.bytes as f64 / 1e6, ours.bytes as f64 / 1e6);
        vec![
            costs.waited("Eight ranks at once, each with its own CuPy kernels", Goal::Ratio(2.5)),
            costs.processor(Goal::None),
            Row {
                unit: "",
                ..Row::new("  most processes, with the ranks", counts, Goal::Under(33.0))
            },
            Row { unit: "MB", ..Row::new("  most memory", sizes, Goal::Ratio(1.0)) },
        ]
    })
}

/// Small kernels. The wait is for the library to load and for the compile.
pub fn first_compiles() -> Vec<Row> {
    let small = kernels::small();
    let first = |library: Library, sandbox: &Sandbox, job: &Job| {
        time_in_new_process(library.start(sandbox), &job.unique()) / 1e3
    };
    // One process, and then one for each of `followers`, of which it gives the sum.
    let series = |library, followers: &[Job]| {
        Cost::of(|sandbox| {
            first(library, sandbox, &Job::fresh());
            descendants::wait_until_quiet();
            followers.iter().map(|job| first(library, sandbox, job)).sum()
        })
    };
    let following = race(3, |library| {
        let (all, leader) = (series(library, &small), series(library, &[]));
        let count = small.len() as f64;
        Cost { waited: all.waited / count, processor: (all.processor - leader.processor) / count }
    });
    // Both libraries get the same kernel in a round.
    let mut jobs = small.iter().cycle().flat_map(|job| [job; 2]);
    let ever = race(9, |library| Cost::of(|sandbox| first(library, sandbox, jobs.next().unwrap())));
    [
        following.waited("First compile of a process that follows another", Goal::Ratio(4.5)),
        following.processor(Goal::None),
        ever.waited("First compile ever", Goal::Ratio(0.95)),
        ever.processor(ever.at_most_more(0.25)),
    ]
    .map(Row::in_milliseconds)
    .into()
}
