//! The host does not notice us. The scenarios are in `tests/c/host.c`.

use crate::support::*;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

static HOST: LazyLock<PathBuf> = LazyLock::new(|| build_host("host", &[]));

fn build_host(name: &str, flags: &[&str]) -> PathBuf {
    build_c("host.c", name, &[flags, &[OURS.join("libhiprtc.so").to_str().unwrap()]].concat())
}

/// A shared supervisor that does not stay long, and a private one that would.
const SUPERVISORS: [[(&str, &str); 2]; 2] = [
    [("HIPRTC_SHARE_WORKERS", "1"), ("HIPRTC_WORKER_IDLE", "0.5")],
    [("HIPRTC_SHARE_WORKERS", "0"), ("HIPRTC_WORKER_IDLE", "1000")],
];

fn start(command: &mut Command) -> Child {
    command.env("HIPRTC_WORKERS", "2").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
}

/// Waits until the host calls `pause_for_the_test`, runs `inspect`, and lets the host go on.
fn while_paused<T>(host: &mut Child, inspect: impl FnOnce() -> T) {
    host.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    inspect();
    host.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
}

fn assert_nothing_remains(sandbox: &Sandbox) {
    sandbox.wait_for_the_workers_to_leave();
    assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
    assert_eq!(fs::read_dir(sandbox.path("work")).unwrap().count(), 0);
}

#[test]
fn the_host_may_do_as_it_likes() {
    let scenarios = "forks ignores_children reaps_children finds_no_child_and_no_handler closes_descriptors \
        forks_while_a_thread_walks_the_libraries gets_its_pipe_back fills_its_disk uses_the_extensions";
    for scenario in scenarios.split(' ') {
        for supervisor in SUPERVISORS {
            let sandbox = Sandbox::new();
            succeed(sandbox.on_ours(&HOST).arg(scenario).envs(supervisor));
            assert_nothing_remains(&sandbox);
        }
    }
}

#[test]
fn a_running_compile_ends_with_its_caller() {
    for scenario in [
        "cancels",
        "cancels_those_that_wait",
        "destroys_during_a_compile",
        "exits_during_a_compile",
    ] {
        let sandbox = Sandbox::new();
        let mut host = start(sandbox.on_ours(&HOST).arg(scenario).envs(SUPERVISORS[0]));
        while_paused(&mut host, || sandbox.long_compile());
        assert!(host.wait().unwrap().success(), "{scenario}");
        assert_nothing_remains(&sandbox);
    }
}

#[test]
fn nothing_remains_of_a_killed_host_whose_child_holds_the_socket() {
    for supervisor in SUPERVISORS {
        let sandbox = Sandbox::new();
        let mut host =
            start(sandbox.on_ours(&HOST).arg("is_killed_and_leaves_a_child").envs(supervisor));
        while_paused(&mut host, || sandbox.long_compile());
        let _input = host.stdin.take();
        // Nobody has reaped the host yet.
        assert_nothing_remains(&sandbox);
        assert_eq!(host.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
}

#[test]
fn killed_workers_raise_no_sigpipe_and_leave_no_files() {
    let sandbox = Sandbox::new();
    let mut host = start(sandbox.on_ours(&HOST).arg("survives_dead_workers").envs(SUPERVISORS[0]));
    while_paused(&mut host, || {
        sandbox.settle();
        sandbox.workers().iter().for_each(|worker| worker.kill());
        sandbox.wait_for_the_workers_to_leave();
    });
    assert!(host.wait().unwrap().success());
    assert_nothing_remains(&sandbox);
}

#[test]
fn control_c_reaches_the_host_alone() {
    let sandbox = Sandbox::new();
    let mut host = start(sandbox.on_ours(&HOST).arg("handles_control_c"));
    let mut compiler = None;
    while_paused(&mut host, || compiler = Some(sandbox.long_compile()));
    // The host has sent the signal by now, and the same fork goes on compiling.
    while_paused(&mut host, || compiler.unwrap().wait_for_more_ticks(5));
    assert!(host.wait().unwrap().success());
}

#[test]
fn dlclose_leaves_us_loaded_and_private_workers_leave_when_idle() {
    let sandbox = Sandbox::new();
    let mut host = start(
        sandbox
            .command(build_c("unload.c", "unload", &[]))
            .arg(OURS.join("libhiprtc.so"))
            .envs(SUPERVISORS[1])
            .env("HIPRTC_WORKER_IDLE", "0.5"),
    );
    host.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert_nothing_remains(&sandbox);
    assert!(host.try_wait().unwrap().is_none() && host.wait().unwrap().success());
}

#[test]
fn a_sanitizer_and_a_preloaded_library_stay_with_the_host() {
    let sandbox = Sandbox::new();
    let sanitized = build_host("host-sanitized", &["-fsanitize=address,undefined"]);
    succeed(
        sandbox
            .on_ours(&sanitized)
            .arg("uses_the_extensions")
            .env("ASAN_OPTIONS", "detect_leaks=0"),
    );

    sandbox.dismiss_the_workers();
    let preloaded = sandbox.path("libpreloaded.so");
    fs::copy(FAKE_RUNTIME.join("libamdhip64.so"), &preloaded).unwrap();
    let mut ours = sandbox.ours(&[("LD_PRELOAD", preloaded.to_str().unwrap())]);
    ours.compile(&Job::fresh()).ok();
    sandbox.settle();
    let maps = fs::read_to_string(format!(
        "/proc/{}/maps",
        sandbox.processes(Role::Zygote).pop().unwrap().id
    ))
    .unwrap();
    assert!(ours.has_loaded("libpreloaded") && !maps.contains("libpreloaded"));
}
