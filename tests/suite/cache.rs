//! The cache folder: what it keeps, whom it trusts and how large it grows.

use crate::support::*;
use hiprtc::ServedBy::*;
use rustix::process::Signal;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

const RESULT: &str = "hiprtc-result";

#[test]
fn a_hit_is_whole_and_starts_no_worker() {
    let sandbox = Sandbox::new();
    let job = Job::new("#warning kept\ntemplate <int> __global__ void k() {}").expression("k<1>");
    let first = sandbox.ours(&[]).compile(&job).ok();
    assert!(first.log.contains("kept") && first.names == ["_Z1kILi1EEvv"]);
    sandbox.dismiss_the_workers();
    let mut ours = sandbox.ours(&[LOG]);
    ours.compile(&job).by(Cache).assert_same(&first);
    assert!(sandbox.workers().is_empty() && !ours.has_loaded("comgr"));
    assert!(ours.errors().starts_with("hiprtc: mine.cu for gfx90a: cache hit, "));
}

#[test]
fn a_damaged_entry_is_a_miss_and_is_replaced() {
    let sandbox = Sandbox::new();
    let (mut ours, job) = (sandbox.ours(&[LOG]), Job::fresh());
    let first = ours.compile(&job).ok();
    let entry = sandbox.entries(RESULT).remove(0);
    let whole = fs::read(&entry).unwrap();
    ours.compile(&Job::fresh()).ok();
    let foreign =
        fs::read(sandbox.entries(RESULT).into_iter().find(|other| *other != entry).unwrap())
            .unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [flipped, whole[..whole.len() - 1].to_vec(), vec![0], foreign] {
        fs::write(&entry, damaged).unwrap();
        let again = ours.compile(&job);
        assert!(!again.is_hit() && ours.errors().ends_with("(miss: damaged entry)\n"));
        again.assert_same(&first);
        ours.compile(&job).by(Cache);
    }
}

#[test]
fn the_folder_is_private_and_a_default_one_that_is_not_goes_unused() {
    let sandbox = Sandbox::new();
    let (mut ours, job) = (sandbox.ours(&[]), Job::fresh());
    ours.compile(&job).ok();
    for path in [sandbox.cache(), sandbox.entries(RESULT).remove(0)] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }
    fs::set_permissions(sandbox.cache(), fs::Permissions::from_mode(0o777)).unwrap();
    assert!(!ours.compile(&job).ok().is_hit());
    ours.set_variable("HIPRTC_CACHE_DIR", sandbox.cache().to_str().unwrap());
    ours.compile(&job).by(Cache);
}

#[test]
fn xdg_cache_home_moves_the_default_folder() {
    let sandbox = Sandbox::new();
    sandbox
        .ours(&[("XDG_CACHE_HOME", sandbox.path("xdg").to_str().unwrap())])
        .compile(&Job::fresh())
        .ok();
    assert!(sandbox.path("xdg/hiprtc").exists() && !sandbox.cache().exists());
}

#[test]
fn switching_results_off_leaves_checkpoints_on_and_plain_mode_uses_neither() {
    let sandbox = Sandbox::new();
    let job = Job::fresh();
    sandbox.plain().compile(&job).ok();
    assert!(!sandbox.cache().exists());
    let mut ours = sandbox.ours(&[("HIPRTC_CACHE", "0")]);
    ours.warm(&sandbox, &job);
    ours.compile(&job).ok().by(PrecompiledHeader);
    assert!(sandbox.entries(RESULT).is_empty());
    sandbox.ours(&[]).compile(&job).ok();
    ours.compile(&job).ok().by(PrecompiledHeader);
    sandbox.plain().compile(&job).ok().by(Plain);
}

fn bulky() -> Job {
    Job::new("__device__ int table[100000] = {UNIQUE};").unique()
}

#[test]
fn the_least_recently_used_go_first_and_only_our_own() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[("HIPRTC_CACHE_SIZE", "6MB")]);
    let (favourite, forgotten) = (bulky(), bulky());
    ours.compile(&favourite).ok();
    ours.compile(&forgotten).ok();
    let shard = sandbox.entries(RESULT)[0].with_file_name("");
    let strangers = [
        sandbox.cache().join("notes.txt"),
        shard.join("thesis.tex"),
        sandbox.cache().join("a.hiprtc-result"),
    ];
    for stranger in &strangers {
        fs::write(stranger, vec![0; 7 << 20]).unwrap();
        File::open(stranger).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    for _ in 0..16 {
        ours.compile(&bulky()).ok();
        ours.compile(&favourite).by(Cache);
        sandbox.settle();
    }
    let entries = [RESULT, "hiprtc-shortcut", "hiprtc-note"]
        .into_iter()
        .flat_map(|kind| sandbox.entries(kind));
    assert!(entries.map(|entry| fs::metadata(entry).unwrap().len()).sum::<u64>() <= 6_000_000);
    assert!(!ours.compile(&forgotten).ok().is_hit());
    succeed(&mut sandbox.hiprtc(&["cache", "clear"]));
    assert!(strangers.iter().all(|stranger| stranger.exists()));
}

#[test]
fn processes_that_miss_together_compile_once() {
    let sandbox = Sandbox::new();
    let job = Job::fresh();
    let mut drivers: Vec<_> = (0..5).map(|_| sandbox.ours(&[])).collect();
    drivers.iter_mut().for_each(|driver| driver.begin(&job));
    assert_eq!(
        drivers
            .iter_mut()
            .map(|driver| driver.finish(&job).ok())
            .filter(|compiled| !compiled.is_hit())
            .count(),
        1
    );
}

#[test]
fn a_holder_that_hangs_or_dies_does_not_block_the_rest() {
    for dies in [false, true] {
        let (sandbox, job) = (Sandbox::new(), slow(10));
        let mut holder = sandbox.ours(&[]);
        holder.begin(&job);
        sandbox.long_compile().signal(Signal::STOP);
        if dies {
            holder.process.kill().unwrap();
        }
        assert!(!sandbox.ours(&[]).compile(&job).ok().is_hit());
        holder.process.kill().unwrap();
    }
}

#[test]
fn a_holder_that_works_is_waited_for_however_long_it_takes() {
    let (sandbox, job) = (Sandbox::new(), slow(30));
    let (mut holder, mut rival) = (sandbox.ours(&[]), sandbox.ours(&[]));
    holder.begin(&job);
    let compiler = sandbox.long_compile();
    rival.begin(&job);
    // It makes a little progress each second, for longer than the ten that a holder may stall.
    for _ in 0..16 {
        compiler.signal(Signal::STOP);
        std::thread::sleep(Duration::from_millis(950));
        compiler.signal(Signal::CONT);
        compiler.wait_for_more_ticks(2);
    }
    rival.finish(&job).by(Cache).assert_same(&holder.finish(&job).ok());
}

#[test]
fn a_crowd_of_processes_with_kills_and_eviction_gets_no_wrong_result() {
    let sandbox = Sandbox::new();
    let jobs: Vec<_> = (0..10).map(|_| bulky()).collect();
    let mut ours = sandbox.ours(&[("HIPRTC_CACHE", "0")]);
    ours.warm(&sandbox, &bulky());
    let expected: Vec<_> = jobs.iter().map(|job| ours.compile(job).ok()).collect();
    let mut drivers: Vec<_> =
        (0..32).map(|_| sandbox.ours(&[("HIPRTC_CACHE_SIZE", "2500kB")])).collect();
    let (mut hits, mut kills) = (0, 0);
    for round in 1..=3 {
        std::thread::scope(|scope| {
            let work = |(index, driver): (usize, _)| {
                let (driver, jobs, expected): (&mut Driver, _, _) = (driver, &jobs, &expected);
                scope.spawn(move || {
                    let mut turn = |turn: usize| {
                        let which = (index * 7 + turn * 3) % jobs.len();
                        let compiled = driver.compile(&jobs[which]);
                        if !compiled.log.contains("killed twice") {
                            compiled.assert_same(&expected[which]);
                        }
                        compiled.is_hit()
                    };
                    (0..3).filter(|number| turn(*number)).count()
                })
            };
            let threads: Vec<_> = drivers.iter_mut().enumerate().map(work).collect();
            while !threads.iter().all(|thread| thread.is_finished()) {
                let busy = sandbox.workers().into_iter().filter(|worker| !worker.is_asleep);
                kills += busy.take(4 * round - kills).inspect(Process::kill).count();
                std::thread::sleep(Duration::from_millis(1));
            }
            hits += threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>();
        });
        sandbox.settle();
    }
    assert!(kills >= 4 && (1..32 * 9 - jobs.len()).contains(&hits), "{hits} hits, {kills} kills");
}
