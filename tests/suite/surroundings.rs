//! Upgrades, limits, containers and other users: protection is never lost without a word.

use crate::support::*;
use hiprtc::ServedBy::*;
use rustix::process::{Resource, Rlimit, prlimit};
use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Our library in `prefix/lib`, and the worker in `prefix/bin`.
fn install(sandbox: &Sandbox) -> (PathBuf, PathBuf) {
    let copy = |file: &str, folder: &str| {
        sandbox.install(&OURS.join(file), sandbox.path(&format!("work/prefix/{folder}/{file}")))
    };
    (copy("libhiprtc.so", "lib"), copy("hiprtc", "bin"))
}

fn script(sandbox: &Sandbox, name: &str, text: &str) -> PathBuf {
    sandbox.write_program(name, format!("#!/bin/sh\n{text}\n"))
}

#[test]
fn a_program_keeps_the_worker_that_it_began_with() {
    let sandbox = Sandbox::new();
    let (library, worker) = install(&sandbox);
    let mut ours = Driver::start(
        &sandbox,
        &library,
        &[("HIPRTC_WORKER_IDLE", "0.05"), ("HIPRTC_MODE", "plain")],
    );
    fs::rename(script(&sandbox, "newer", "exit 1"), worker).unwrap();
    for _ in 0..2 {
        ours.compile(&Job::fresh()).ok().by(Plain);
        sandbox.wait_for_the_workers_to_leave();
    }
}

#[test]
fn a_transient_failure_to_start_a_worker_is_an_error() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.plain();
    let id = ours.id();
    let usual = rustix::process::getrlimit(Resource::Nofile);
    let open = ours.open_files() as u64;
    prlimit(Some(id), Resource::Nofile, Rlimit { current: Some(open + 1), ..usual }).unwrap();
    ours.compile(&Job::fresh()).fails(COMPILATION, "open files (ulimit -n)");
    prlimit(Some(id), Resource::Nofile, usual).unwrap();
    ours.compile(&Job::fresh()).ok().by(Plain);
    assert!(!ours.has_loaded("comgr"));
}

#[test]
fn no_file_is_run_that_others_could_have_put_there() {
    for (mode, is_run) in [(0o755, true), (0o1777, false), (0o757, false)] {
        let sandbox = Sandbox::new();
        let (library, worker) = install(&sandbox);
        fs::rename(script(&sandbox, "planted", ": >was-run"), &worker).unwrap();
        fs::set_permissions(worker.parent().unwrap(), Permissions::from_mode(mode)).unwrap();
        let mut ours = Driver::start(&sandbox, &library, &[LOG]);
        ours.compile(&Job::fresh()).ok().by(InProcess);
        assert_eq!(
            (sandbox.path("work/was-run").exists(), !ours.errors().contains("others can write")),
            (is_run, is_run)
        );
    }
}

#[test]
fn when_memory_runs_out_the_compiler_is_what_goes() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    ours.limit(Resource::Data, 1 << 30);
    ours.compile(&Job::fresh()).ok();
    let workers = sandbox.workers().into_iter().filter(|worker| worker.role != Role::Supervisor);
    let scores: Vec<_> = workers.filter_map(|worker| worker.read("oom_score_adj")).collect();
    assert!(!scores.is_empty() && scores.iter().all(|score| score == "1000\n"), "{scores:?}");
    let runaway = "template <long... I> struct Grow : Grow<I..., I...> {}; Grow<1> grow;";
    ours.compile(&Job::new(runaway))
        .fails(COMPILATION, "memory ran out at the limit of 1.0 GiB of data");
    ours.compile(&Job::fresh()).ok();
}

#[test]
fn a_host_that_inherits_orphans_is_left_no_zombies() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox
        .ours(&[("HIPRTC_WORKER_IDLE", "0.05"), ("HIPRTC_CACHE_DIR", &sandbox.unusable_folder())]);
    ours.inherit_orphans();
    for level in ["-O1", "-O2", "-O3", "-Os"] {
        (0..3).for_each(|_| drop(ours.compile(&Job::fresh().with(&[level])).ok()));
        sandbox.wait_for_the_workers_to_leave();
    }
    assert_eq!(ours.children(), 1, "only the last supervisor");
}

#[test]
fn workers_need_no_temporary_folder() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    ours.compile(&Job::fresh()).ok();
    fs::remove_dir(sandbox.path("tmp")).unwrap();
    ours.compile(&Job::fresh().header("a.h", "")).ok().by(PrecompiledHeader);
}

#[test]
fn no_search_leaves_our_folders() {
    let sandbox = Sandbox::new();
    sandbox.write("a/b/c/keep", "");
    sandbox.write("a/v.h", "#warning the user's own");
    fs::write(sandbox.path("tmp/v.h"), "#error planted").unwrap();
    let planted = sandbox.write("planted.h", "#error planted");
    let mut ours = sandbox.ours(&[]);
    let job = |name: &str| Job::new(format!("#include \"{name}\"")).with(&["-Ia/b/c", "-nostdinc"]);
    ours.compile(&job("../../v.h")).fails(SUCCESS, "the user's own");
    for climbs in 1..5 {
        let name = "../".repeat(climbs) + &planted.to_str().unwrap()[1..];
        // COMGR 6.4 adds the system's folder even so, for AMD's library too.
        let log = ours.compile(&job(&name)).log;
        assert!(log.contains("file not found") || log.contains("\n/usr/include/../"), "{log}");
    }
}

#[test]
fn users_text_stays_whole_in_the_log() {
    let sandbox = Sandbox::new();
    for words in ["see /opt/comgr-notes/x", "see /tmp/comgr-12ab34/input/x and /hiprtc/include/y"] {
        sandbox
            .ours(&[])
            .compile(&Job::new(format!("#warning {words}")))
            .fails(SUCCESS, &format!("warning: {words} ["));
    }
}

#[test]
fn a_name_in_a_temporary_folder_hits_and_the_log_shows_this_runs() {
    let sandbox = Sandbox::new();
    let job = Job::new("#include <a.h>\n__device__ char file[] = __FILE__;\n#warning b")
        .header("a.h", "#warning a");
    let [first, second] = ["/tmp/tmpone/k.cu", "/tmp/tmptwo/k.cu"]
        .map(|name| sandbox.ours(&[]).compile(&job.clone().named(name)).ok());
    assert!(second.is_hit() && first.code == second.code && !text(&second.code).contains("tmpone"));
    assert_eq!(second.log, first.log.replace("tmpone", "tmptwo"));
    assert_eq!(second.log.matches("/tmp/tmptwo/k.cu:").count(), 2);
    assert!(!sandbox.ours(&[]).compile(&job.named("/tmp/tmptwo/other.cu")).ok().is_hit());
}

/// Each path that a fork hands to the kernel must be on record, so that a change there is a miss.
#[test]
fn the_observer_sees_every_path_that_the_kernel_does() {
    let sandbox = Sandbox::new();
    sandbox.write("include/a.h", "#if __has_include(<absent.h>)\n#endif\n#include <limits>");
    sandbox.write("data", "x");
    sandbox.write("k.hip", "#include <a.h>\n__global__ void k() { asm(\".pushsection .rodata\\n.incbin \\\"data\\\"\\n.popsection\"); }");
    let mut strace = sandbox.command("strace");
    strace
        .args(["-ff", "-o", "trace", "-e", "trace=%file,fchdir", "-s", "4096"])
        .arg(OURS.join("hiprtc"));
    succeed(
        strace
            .args(["compile", "k.hip", "-t", "gfx90a", "-Iinclude"])
            .env("HIPRTC_SHARE_WORKERS", "0"),
    );
    let traces =
        fs::read_dir(sandbox.path("work")).unwrap().flatten().map(|file| fs::read(file.path()));
    let trace = traces
        .flatten()
        .map(|trace| text(&trace))
        .find(|trace| trace.contains("include/absent.h") && trace.contains("chdir("))
        .unwrap();
    // The link that follows reads only what is in memory.
    let compile = &trace[..trace.rfind("\"data\"").unwrap() + 6];
    let paths: BTreeSet<_> = compile.lines().filter_map(|line| line.split('"').nth(1)).collect();
    let entry = text(&fs::read(&sandbox.entries("hiprtc-result")[0]).unwrap());
    let is_ours =
        |path: &str| path.starts_with("/proc/self/") || path == "/dev/urandom" || path == "/";
    // `realpath` asks about each folder on its way.
    let is_known =
        |path: &str| entry.contains(path) || sandbox.path("work").starts_with(Path::new(path));
    let unseen: Vec<_> = paths.iter().filter(|path| !is_ours(path) && !is_known(path)).collect();
    assert!(paths.len() > 30 && unseen.is_empty(), "{unseen:?}");
}
