//! Workers: how many, how long, and what happens without them.

use crate::support::*;
use hiprtc::ServedBy::*;
use std::fs;
use std::os::unix::fs::PermissionsExt;

/// About a second of work.
fn slow() -> Job {
    let spin = "constexpr long spin(long n) { long x = 0; while (x < 30000) x++; return x + n; }\n";
    Job::new(format!(
        "{spin}{}__device__ int x = UNIQUE;",
        "static_assert(spin(1), \"\");\n".repeat(60)
    ))
    .unique()
}

#[test]
fn workers_start_on_demand_up_to_the_limit_and_the_host_loads_no_compiler() {
    for (limit, threads, expected) in [("3", 1, 1), ("3", 8, 3), ("1", 4, 1)] {
        let sandbox = Sandbox::new();
        let mut ours = sandbox.ours(&[("HIPRTC_WORKERS", limit), ("HIPRTC_MODE", "plain")]);
        let jobs: Vec<_> = (0..8).map(|_| Job::fresh()).collect();
        ours.batch(threads, &jobs).0.into_iter().for_each(|compiled| drop(compiled.ok()));
        assert_eq!(sandbox.compilers().len(), expected);
        assert!(!ours.has_loaded("comgr"));
    }
}

#[test]
fn an_idle_worker_leaves_and_another_comes() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[("HIPRTC_WORKER_IDLE", "0.05"), ("HIPRTC_MODE", "plain")]);
    for _ in 0..2 {
        ours.compile(&Job::fresh()).ok().by(Plain);
        wait_until("it leaves", || sandbox.workers().is_empty());
    }
}

#[test]
fn a_worker_that_has_grown_large_is_replaced() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.plain();
    ours.compile(&Job::fresh()).ok();
    let first = sandbox.compilers();
    ours.compile(&Job::fresh()).ok();
    assert_eq!(sandbox.compilers(), first);
    ours.compile(&Job::fresh().header("large.h", " ".repeat(180 << 20))).ok();
    ours.compile(&Job::fresh()).ok();
    assert!(sandbox.compilers().iter().any(|compiler| !first.contains(compiler)));
}

#[test]
fn identical_requests_that_arrive_together_are_compiled_once() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[("HIPRTC_CACHE", "0"), ("HIPRTC_WORKERS", "4")]);
    let (results, _) = ours.batch(6, &vec![slow(); 6]);
    assert_eq!(results.iter().filter(|compiled| compiled.served_by == Some(Shared)).count(), 5);
    results.iter().for_each(|compiled| compiled.assert_same(&results[0]));
}

#[test]
fn a_killed_worker_is_tried_once_more() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.plain();
    let mut killed = Vec::new();
    let mut kill_the_next = || {
        let next = || {
            sandbox
                .workers()
                .into_iter()
                .find(|worker| worker.is_compiler && !killed.contains(&worker.id))
        };
        wait_until("a compile runs", || next().is_some());
        let worker = next().unwrap();
        worker.kill();
        killed.push(worker.id);
    };
    let job = slow();
    ours.begin(&job);
    kill_the_next();
    kill_the_next();
    ours.finish(&job).fails(COMPILATION, "killed twice");
    ours.begin(&job);
    kill_the_next();
    ours.finish(&job).ok().by(Plain);
}

#[test]
fn a_library_that_was_copied_alone_compiles_in_the_host_and_says_so() {
    let sandbox = Sandbox::new();
    let library = sandbox.write("a/b/libhiprtc.so", fs::read(OURS.join("libhiprtc.so")).unwrap());
    let mut ours = Driver::start(&sandbox, &library, &[("HIPRTC_LOG", "1")]);
    ours.compile(&Job::fresh()).ok().by(InProcess);
    ours.compile(&Job::new("wrong")).fails(COMPILATION, "mine.cu:1:1: error");
    assert!(
        ours.errors().contains("no worker can start")
            && ours.errors().contains("in the host process")
    );
    assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
}

#[test]
fn a_worker_of_another_version_is_not_trusted() {
    let sandbox = Sandbox::new();
    let id = hiprtc::internal::BUILD_ID;
    let other_id: String = id.chars().rev().collect();
    let other =
        bstr::ByteSlice::replace(&fs::read(OURS.join("hiprtc")).unwrap()[..], id, &other_id);
    let liar = format!(
        "#!/bin/sh\nexec {} worker {other_id} \"$3\"\n",
        sandbox.path("work/other").display()
    );
    for (name, program) in [("other", other), ("liar", liar.into())] {
        let worker = sandbox.write(name, program);
        fs::set_permissions(&worker, fs::Permissions::from_mode(0o755)).unwrap();
        sandbox
            .ours(&[("HIPRTC_WORKER", worker.to_str().unwrap())])
            .compile(&Job::fresh())
            .ok()
            .by(InProcess);
    }
}
