//! The built-in header's precompiled form, which serves a process until it has a root.

use crate::support::*;
use hiprtc::ServedBy::*;
use std::fs;

const SHORTCUT: &str = "hiprtc-shortcut";

/// A cache that an earlier program has used once.
fn warm_cache() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.ours(&[]).compile(&Job::fresh()).ok().by(Plain);
    sandbox.wait_for_the_workers_to_leave();
    assert_eq!(sandbox.entries(SHORTCUT).len(), 1);
    sandbox
}

#[test]
fn it_serves_each_first_compile_of_a_process_and_leaves_no_checkpoint() {
    let sandbox = warm_cache();
    let mut plain = sandbox.plain();
    for (name, source) in corpus() {
        let job = Job::new(format!("#include <a.h>\n{source}"))
            .header("a.h", "")
            .named(name)
            .with(&["-DNEW=1"]);
        plain.begin(&job);
        let mut ours = sandbox.ours(&[]);
        ours.compile(&job).by(PrecompiledHeader).assert_same(&plain.finish(&job));
        wait_until("no fork is left", || sandbox.processes(Role::Fork).is_empty());
    }
}

#[test]
fn a_process_that_goes_on_compiling_gets_checkpoints() {
    let sandbox = warm_cache();
    let mut ours = sandbox.ours(&[]);
    let job = Job::new("#include <a.h>\n__device__ int x = UNIQUE;").header("a.h", "");
    ours.warm(&sandbox, &job);
    ours.compile(&job.unique()).ok().by(Preamble);
}

#[test]
fn it_serves_no_bitcode_debug_information_or_failure() {
    let sandbox = warm_cache();
    for options in [["-fgpu-rdc"], ["-g"], ["-O0"], ["-DthreadIdx=threadIdx"]] {
        sandbox.ours(&[]).compile(&Job::fresh().with(&options)).ok().by(Plain);
    }
    let deferred = "void on_host(); inline __host__ __device__ void both() { on_host(); } __global__ void k() { both(); }";
    sandbox
        .ours(&[])
        .compile(&Job::new(deferred))
        .by(Plain)
        .fails(COMPILATION, "__host__ function");
}

#[test]
fn a_damaged_one_means_a_plain_compile_and_a_new_one() {
    let sandbox = warm_cache();
    let entry = sandbox.entries(SHORTCUT).remove(0);
    let mut bytes = fs::read(&entry).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(entry, bytes).unwrap();
    for path in [Plain, PrecompiledHeader] {
        sandbox.ours(&[]).compile(&Job::fresh()).ok().by(path);
        sandbox.wait_for_the_workers_to_leave();
    }
}

#[test]
fn it_is_built_only_where_it_can_be_stored() {
    for (variable, value, is_built) in [
        ("HIPRTC_CACHE_DIR", "/proc", false),
        ("HIPRTC_CACHE_SIZE", "1MB", false),
        ("HIPRTC_CACHE", "0", true),
    ] {
        let sandbox = Sandbox::new();
        let mut ours = sandbox.ours(&[(variable, value), ("HIPRTC_WORKER_IDLE", "1")]);
        ours.compile(&Job::fresh()).ok();
        let mut has_seen_a_builder = false;
        wait_until("the workers leave", || {
            let niceness = |fork: &Process| {
                rustix::process::getpriority_process(rustix::process::Pid::from_raw(fork.id))
            };
            has_seen_a_builder |=
                sandbox.processes(Role::Fork).iter().any(|fork| niceness(fork) == Ok(19));
            sandbox.workers().is_empty()
        });
        assert_eq!(has_seen_a_builder, is_built, "{variable}");
    }
}
