//! Long runs: no leak, no bad access, and no lost result while workers die.

mod support;

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;
use support::*;

#[test]
fn the_c_suite_is_clean_under_valgrind() {
    let sandbox = Sandbox::new();
    let suite = build_against_amd("suite.c", "suite", &[]);
    // The second run is served by the cache.
    for _ in 0..2 {
        let mut valgrind = sandbox.on_ours("valgrind".as_ref());
        valgrind.args(["--error-exitcode=9", "--leak-check=full", "--child-silent-after-fork=yes"]);
        // The real runtime, which a link asks for the device, is not clean itself.
        valgrind.env("LD_PRELOAD", FAKE_RUNTIME.join("libamdhip64.so"));
        let report = text(&succeed(valgrind.arg(&suite).arg("ours")).stderr);
        assert!(report.contains("ERROR SUMMARY: 0 errors"), "{report}");
    }
}

const ROUNDS: usize = 20;
const COMPILES_IN_A_ROUND: usize = 500;

/// Every fifth program is one that came before.
fn numbered(index: usize) -> (String, Job) {
    let number = if index % 5 == 4 { index / 2 } else { index };
    let name = format!("kernel_{number}");
    let job =
        Job::new(format!("extern \"C\" __global__ void {name}(int* x) {{ *x *= {number}; }}"));
    (name, job)
}

/// Kills any of the sandbox's workers now and then, and gives their count. The pause leaves a
/// request time for its one more try.
fn kill_at_random(sandbox: &Sandbox, is_over: &AtomicBool) -> usize {
    let mut random = blake3::Hasher::new().finalize_xof();
    let mut kills = 0;
    while !is_over.load(Relaxed) {
        let mut dice = [0; 2];
        random.fill(&mut dice);
        thread::sleep(Duration::from_millis(700 + 2 * u64::from(dice[0])));
        let workers = sandbox.workers();
        if let Some(worker) = workers.get(usize::from(dice[1]) % workers.len().max(1)) {
            worker.kill();
            kills += 1;
        }
    }
    kills
}

#[test]
fn a_soak_loses_nothing_and_leaks_nothing() {
    let [sandbox, undisturbed] = [(); 2].map(|()| Sandbox::lasting(Duration::from_hours(2)));
    let (mut ours, mut plain) = (sandbox.ours(&[]), undisturbed.plain());
    let round = |round: usize| {
        let indexes = round * COMPILES_IN_A_ROUND..(round + 1) * COMPILES_IN_A_ROUND;
        let (names, jobs): (Vec<_>, Vec<_>) = indexes.map(numbered).unzip();
        for (index, compiled) in ours.batch(16, &jobs).0.into_iter().enumerate() {
            let compiled = compiled.ok();
            assert_eq!(hiprtc::inspect(&compiled.code).unwrap()[0].kernels[0].name, names[index]);
            if index % 49 == 0 {
                compiled.assert_same(&plain.compile(&jobs[index]));
            }
        }
        let descriptors = ours.open_files();
        println!("round {round}: {} KiB, {descriptors} descriptors", ours.memory() >> 10);
        (ours.memory(), descriptors)
    };
    let is_over = AtomicBool::new(false);
    let (sizes, kills) = thread::scope(|scope| {
        let killer = scope.spawn(|| kill_at_random(&sandbox, &is_over));
        let sizes = scope.spawn(|| (0..ROUNDS).map(round).collect::<Vec<_>>()).join();
        is_over.store(true, Relaxed);
        (sizes.unwrap(), killer.join().unwrap())
    });
    println!("{} compiles, {kills} workers killed", ROUNDS * COMPILES_IN_A_ROUND);
    let (early, late) = sizes.split_at(ROUNDS / 2);
    let most = |sizes: &[(u64, usize)]| {
        sizes.iter().fold((0, 0), |most, size| (size.0.max(most.0), size.1.max(most.1)))
    };
    assert!(kills > 0 && most(late).0 < most(early).0 + (2 << 20) && most(late).1 <= most(early).1);
}

/// Each lane starts one host after another, and kills every third in the middle of its work.
#[test]
fn a_soak_of_hosts_that_come_go_and_are_killed_gives_each_its_own_results() {
    const LANES: usize = 6;
    const HOSTS_IN_A_LANE: usize = 60;
    let (sandbox, undisturbed) =
        (Sandbox::lasting(Duration::from_hours(2)), Sandbox::lasting(Duration::from_hours(2)));
    let lane = |lane: usize| {
        let mut judge = undisturbed.ours(&[("HIPRTC_SHARE_WORKERS", "0"), ("HIPRTC_CACHE", "0")]);
        let job = Job::new("#include <own.h>\n__global__ void k(int* x) { *x = OWN * UNIQUE; }")
            .header("own.h", format!("#define OWN {lane}"));
        for number in 0..HOSTS_IN_A_LANE {
            let mut host = sandbox.ours(&[LOG]);
            for job in (0..=number % 4).map(|_| job.unique()) {
                host.compile(&job).ok().assert_same(&judge.compile(&job));
            }
            assert!(!host.errors().contains("not shared"), "{}", host.errors());
            if number % 3 == lane % 3 {
                host.begin(&slow(3));
                thread::sleep(Duration::from_millis(7 * number as u64));
                host.process.kill().unwrap();
            }
        }
    };
    thread::scope(|scope| (0..LANES).for_each(|index| drop(scope.spawn(move || lane(index)))));
    sandbox.settle();
    let [supervisor] = &sandbox.processes(Role::Supervisor)[..] else { panic!("one is shared") };
    let descriptors = fs::read_dir(format!("/proc/{}/fd", supervisor.id)).unwrap().count();
    let memory = Driver::memory_of(supervisor.id);
    println!(
        "{} hosts; the supervisor has {descriptors} descriptors and {memory} bytes",
        LANES * HOSTS_IN_A_LANE
    );
    assert!(descriptors < 40 && memory < 100 << 20);
    sandbox.wait_for_the_workers_to_leave();
}
