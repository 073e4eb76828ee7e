//! A call that waits takes no processor time, and ends at its deadline.

use crate::support::*;
use std::fs;
use std::time::Duration;

const TIMED_OUT: &str = "timed out after 1 seconds";

/// How often the threads of a process have gone to sleep.
fn sleeps(driver: &Driver) -> u64 {
    let count = |thread: fs::DirEntry| {
        let status = fs::read_to_string(thread.path().join("status")).ok()?;
        status
            .split_once("\nvoluntary_ctxt_switches:")?
            .1
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
    };
    fs::read_dir(format!("/proc/{}/task", driver.id())).unwrap().flatten().filter_map(count).sum()
}

#[test]
fn ranks_that_wait_seldom_wake() {
    let sandbox = Sandbox::new();
    let (mut ranks, job) = ([(); 2].map(|()| sandbox.ours(&[])), endless());
    ranks.iter_mut().for_each(|rank| rank.begin(&job));
    sandbox.long_compile();
    // The interval at which the lock is polled grows to its longest in this time.
    std::thread::sleep(Duration::from_secs(1));
    let (start, before) = (std::time::Instant::now(), ranks.each_ref().map(sleeps));
    std::thread::sleep(Duration::from_secs(2));
    let mut rates = [0, 1]
        .map(|rank| (sleeps(&ranks[rank]) - before[rank]) as f64 / start.elapsed().as_secs_f64());
    ranks.iter_mut().for_each(|rank| rank.process.kill().unwrap());
    rates.sort_by(f64::total_cmp);
    // One hears from the supervisor every second, and the other polls the cache's lock.
    assert!(rates[0] < 3.0 && rates[1] < 12.0, "{rates:?}");
}

#[test]
fn the_timeout_covers_the_wait_for_another_process() {
    let sandbox = Sandbox::new();
    let (mut holder, job) = (sandbox.ours(&[]), endless());
    holder.begin(&job);
    sandbox.long_compile();
    let late = sandbox.ours(&[("HIPRTC_TIMEOUT", "1")]).compile(&job);
    holder.process.kill().unwrap();
    late.fails(COMPILATION, TIMED_OUT);
}

#[test]
fn the_timeout_covers_the_wait_for_other_threads() {
    let sandbox = Sandbox::new();
    let mut host = sandbox.ours(&[("HIPRTC_WORKERS", "1")]);
    // This compile has no timeout, and keeps the only worker until the others have returned.
    let holder = endless();
    host.begin_in_background(&holder);
    sandbox.long_compile();
    host.set_variable("HIPRTC_TIMEOUT", "1");
    // They wait for the holder's result, for each other's, and for the worker.
    let distinct = (0..8).map(|_| endless()).collect();
    let jobs = [vec![holder.clone(); 8], vec![endless(); 8], distinct].concat();
    for late in host.batch(jobs.len(), &jobs).0 {
        late.fails(COMPILATION, TIMED_OUT);
    }
    host.cancel(&holder).fails(COMPILATION, "cancelled");
}
