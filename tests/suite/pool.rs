//! Workers: how many, how long, and what happens without them.

use crate::support::*;
use hiprtc::ServedBy::*;
use std::fs;

#[test]
fn compiles_run_at_once_up_to_the_limit_under_one_supervisor() {
    for (limit, threads, expected) in [("3", 1, 1), ("3", 6, 3), ("1", 3, 1)] {
        let sandbox = Sandbox::new();
        let mut ours = sandbox.ours(&[("HIPRTC_WORKERS", limit), ("HIPRTC_MODE", "plain")]);
        let jobs: Vec<_> = (0..threads).map(|_| slow(2)).collect();
        let mut most = 0;
        std::thread::scope(|scope| {
            let batch =
                scope.spawn(|| ours.batch(threads, &jobs).0.into_iter().map(Compiled::ok).count());
            while !batch.is_finished() {
                // One that has answered may not have ended yet, but it has not only just begun.
                let forks = sandbox.processes(Role::Fork);
                most = most.max(forks.iter().filter(|fork| fork.ticks > 3).count());
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        });
        assert_eq!((most, sandbox.processes(Role::Supervisor).len()), (expected, 1));
        assert!(!ours.has_loaded("comgr"));
    }
}

#[test]
fn an_idle_worker_leaves_and_another_comes() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[("HIPRTC_WORKER_IDLE", "0.05"), ("HIPRTC_MODE", "plain")]);
    for _ in 0..2 {
        ours.compile(&Job::fresh()).ok().by(Plain);
        sandbox.wait_for_the_workers_to_leave();
    }
}

#[test]
fn a_large_compile_leaves_no_process_larger() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.plain();
    ours.compile(&Job::new("#include <large.h>").header("large.h", " ".repeat(180 << 20))).ok();
    wait_until("its memory is free", || sandbox.memory_of_workers() < 170 << 20);
}

#[test]
fn identical_requests_that_arrive_together_are_compiled_once() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[("HIPRTC_CACHE", "0"), ("HIPRTC_WORKERS", "4")]);
    let (results, _) = ours.batch(6, &vec![slow(10); 6]);
    assert_eq!(results.iter().filter(|compiled| compiled.served_by == Some(Shared)).count(), 5);
    assert_eq!(results[0].status, SUCCESS, "{}", results[0].log);
    results.iter().for_each(|compiled| compiled.assert_same(&results[0]));
}

#[test]
fn a_killed_worker_is_tried_once_more() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.plain();
    let kill_the_next = || {
        let compiler = sandbox.long_compile();
        compiler.kill();
        compiler.wait_until_gone();
    };
    let job = slow(15);
    ours.begin(&job);
    kill_the_next();
    kill_the_next();
    ours.finish(&job).fails(COMPILATION, "killed twice");
    ours.begin(&job);
    kill_the_next();
    ours.finish(&job).ok().by(Plain);

    ours.begin(&job);
    sandbox.long_compile();
    sandbox.processes(Role::Supervisor)[0].kill();
    ours.finish(&job).ok().by(Plain);
}

#[test]
fn a_library_that_was_copied_alone_compiles_in_the_host_and_says_so() {
    let sandbox = Sandbox::new();
    let library = sandbox.write("a/b/libhiprtc.so", fs::read(OURS.join("libhiprtc.so")).unwrap());
    let mut ours = Driver::start(&sandbox, &library, &[LOG]);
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
        let worker = sandbox.write_program(name, program);
        sandbox
            .ours(&[("HIPRTC_WORKER", worker.to_str().unwrap())])
            .compile(&Job::fresh())
            .ok()
            .by(InProcess);
    }
}

#[test]
#[ignore = "only root can trace a process that it did not start"]
fn a_fork_outlives_a_parent_that_is_killed_before_it_can_announce_it() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    ours.compile(&Job::fresh()).ok();
    wait_until("only the root is left", || sandbox.processes(Role::Fork).len() == 1);
    let root = sandbox.processes(Role::Fork)[0].id.to_string();
    // A checkpoint sends nothing but the ids of its forks.
    let mut strace = std::process::Command::new("strace");
    strace.args(["-qqq", "-o", "/dev/null", "-e", "inject=sendmsg:signal=KILL", "-p", &root]);
    let mut strace = strace.spawn().unwrap();
    wait_until("it is traced", || {
        !fs::read_to_string(format!("/proc/{root}/status")).unwrap().contains("TracerPid:\t0")
    });
    ours.compile(&Job::fresh()).ok().by(PrecompiledHeader);
    strace.wait().unwrap();
    ours.compile(&Job::fresh()).ok().by(Plain);
    wait_until("the root is reaped", || !fs::exists(format!("/proc/{root}")).unwrap());
}
