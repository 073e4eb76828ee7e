//! One supervisor for a user's processes: what they share, what they do not, and what remains.

use crate::case::stored;
use crate::support::*;
use hiprtc::ServedBy::*;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use std::fs;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

fn with_opening() -> Job {
    Job::new("#include <a.h>\n__device__ int stored = A, other = UNIQUE;")
        .header("a.h", "#define A 1")
}

fn supervisor(sandbox: &Sandbox) -> Pid {
    let supervisors = sandbox.processes(Role::Supervisor);
    assert_eq!(supervisors.len(), 1);
    Pid::from_raw(supervisors[0].id).unwrap()
}

fn links(process: i32) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let paths =
        descriptors.map(|entry| entry.path()).chain([format!("/proc/{process}/cwd").into()]);
    paths.flat_map(fs::read_link).map(|link| link.display().to_string()).collect()
}

/// Where the sandbox's shared supervisor listens.
pub fn address(sandbox: &Sandbox) -> SocketAddr {
    let links = links(supervisor(sandbox).as_raw_pid());
    let sockets = fs::read_to_string("/proc/net/unix").unwrap();
    let name = sockets.lines().find_map(|line| {
        let (start, name) = line.split_once(" @")?;
        links.contains(&format!("socket:[{}]", start.rsplit(' ').next()?)).then_some(name)
    });
    SocketAddr::from_abstract_name(name.unwrap()).unwrap()
}

#[test]
fn a_process_goes_on_from_the_checkpoints_of_one_that_has_ended() {
    let sandbox = Sandbox::new();
    sandbox.ours(&[]).compile(&with_opening().unique()).ok().by(Plain);
    let job = with_opening().unique();
    sandbox.ours(&[]).compile(&job).ok().by(Preamble).assert_same(&sandbox.plain().compile(&job));
    supervisor(&sandbox);

    let apart = sandbox.path("apart");
    for variable in [("HIPRTC_CACHE_DIR", apart.to_str().unwrap()), ("HIPRTC_SHARE_WORKERS", "0")] {
        sandbox.ours(&[variable]).compile(&with_opening().unique()).ok().by(Plain);
    }
    wait_until("the private one has left", || sandbox.processes(Role::Supervisor).len() == 2);
}

#[test]
fn ranks_that_start_together_get_one_supervisor_and_one_root() {
    let sandbox = Sandbox::new();
    let mut ranks: Vec<_> = (0..8).map(|_| (sandbox.ours(&[LOG]), Job::fresh())).collect();
    ranks.iter_mut().for_each(|(rank, job)| rank.begin(job));
    let paths: Vec<_> =
        ranks.iter_mut().map(|(rank, job)| rank.finish(job).ok().served_by).collect();
    assert_eq!(paths.iter().filter(|path| **path == Some(Plain)).count(), 1, "{paths:?}");
    supervisor(&sandbox);
}

#[test]
fn no_folder_variable_header_or_log_passes_between_hosts() {
    let sandbox = Sandbox::new();
    let source = "#include <here.h>\n#include <path.h>\n#include <own.h>\n\
        __device__ int stored[] = {HERE, PATH, OWN}, other = UNIQUE;";
    let mut hosts = [[1, 1, 1], [2, 1, 1], [1, 2, 1], [1, 1, 2]].map(|[here, path, own]| {
        sandbox.write(&format!("here{here}/here.h"), format!("#define HERE {here}"));
        let header = sandbox.write(&format!("path{path}/path.h"), format!("#define PATH {path}"));
        let mut host = sandbox.ours(&[("CPATH", header.parent().unwrap().to_str().unwrap())]);
        host.change_folder(&sandbox.path(&format!("work/here{here}")));
        let header = format!("#define OWN {own}\n#warning of {own}");
        (host, Job::new(source).header("own.h", header).with(&["-I."]), [here, path, own])
    });
    for _ in 0..3 {
        for (host, job, expected) in &mut hosts {
            let compiled = host.compile(&job.unique()).ok();
            assert_eq!(stored(&compiled), *expected);
            assert_eq!(compiled.log.matches(&format!("warning: of {}", expected[2])).count(), 1);
        }
    }
    supervisor(&sandbox);
}

#[test]
fn a_compile_has_its_own_hosts_umask_and_cores() {
    let sandbox = Sandbox::new();
    let all = sched_getaffinity(None).unwrap();
    let one = first_cores(1);
    for (umask, mode, cores) in [("077", 0o600, one), ("002", 0o664, all), ("027", 0o640, one)] {
        let mut host = sandbox.ours(&[]);
        host.change(&["umask", umask]);
        sched_setaffinity(Some(host.id()), &cores).unwrap();
        host.compile(&Job::fresh().with(&[
            "-Xclang",
            "-serialize-diagnostic-file",
            "-Xclang",
            umask,
        ]))
        .ok();
        assert_eq!(sandbox.path("work").join(umask).metadata().unwrap().mode() & 0o777, mode);

        host.begin(&endless());
        let fork = sandbox.long_compile();
        assert_eq!(sched_getaffinity(Pid::from_raw(fork.id)).unwrap(), cores);
        host.process.kill().unwrap();
        fork.wait_until_gone();
    }
    supervisor(&sandbox);
}

#[test]
fn no_other_hosts_end_stop_timeout_or_crash_disturbs_a_compile() {
    let sandbox = Sandbox::new();
    sandbox.write("endless.hip", endless().source);
    let mut first = sandbox.hiprtc(&[
        "compile",
        "endless.hip",
        "-t",
        "gfx90a",
        "--",
        "-fconstexpr-steps=2000000000",
    ]);
    let mut first = first.process_group(0).stderr(Stdio::null()).spawn().unwrap();
    sandbox.long_compile();
    let (before, job) = (supervisor(&sandbox), slow(20));
    let mut bystander = sandbox.ours(&[LOG]);
    bystander.begin(&job);

    kill_process_group(Pid::from_child(&first), Signal::STOP).unwrap();
    sandbox.ours(&[("HIPRTC_TIMEOUT", "0.3")]).compile(&endless()).fails(COMPILATION, "timed out");
    let crash = Job::new("#pragma clang __debug crash\n");
    sandbox.ours(&[]).compile(&crash).fails(COMPILATION, "the compiler crashed");
    kill_process_group(Pid::from_child(&first), Signal::KILL).unwrap();
    first.wait().unwrap();

    bystander.finish(&job).ok();
    assert!(
        !bystander.errors().contains("not shared") && !bystander.errors().contains("started again")
    );
    assert_eq!(supervisor(&sandbox), before);
}

#[test]
fn compiles_that_never_end_take_nobody_elses_turn() {
    let sandbox = Sandbox::new();
    let cores = core_count().min(4);
    let allowed = first_cores(cores);
    let mut hosts: Vec<_> = (0..=cores).map(|_| sandbox.ours(&[])).collect();
    hosts.iter().for_each(|host| sched_setaffinity(Some(host.id()), &allowed).unwrap());
    let (last, greedy) = hosts.split_last_mut().unwrap();
    greedy.iter_mut().for_each(|host| host.begin(&endless()));
    let running = || sandbox.long_compiles().len();
    wait_until("each core is taken", || running() == cores);
    (0..3).for_each(|_| drop(last.compile(&Job::fresh()).ok()));
    assert_eq!(running(), cores);
    greedy.iter_mut().for_each(|host| host.process.kill().unwrap());
}

#[test]
fn a_stopped_supervisor_costs_only_a_private_one() {
    let sandbox = Sandbox::new();
    let (mut waiting, job) = (sandbox.ours(&[LOG]), slow(10));
    waiting.begin(&job);
    sandbox.long_compile();
    kill_process(supervisor(&sandbox), Signal::STOP).unwrap();
    let mut later = sandbox.ours(&[LOG]);
    later.compile(&Job::fresh()).ok().by(Plain);
    waiting.finish(&job).ok();
    assert!(
        later.errors().contains("it does not answer")
            && waiting.errors().contains("killed or stopped")
    );
}

#[test]
fn a_stranger_at_the_address_learns_nothing_and_costs_only_a_private_supervisor() {
    let sandbox = Sandbox::new();
    sandbox.ours(&[]).compile(&Job::fresh()).ok();
    let address = address(&sandbox);
    sandbox.dismiss_the_workers();
    let stranger = wait_for("the address is free", || UnixListener::bind_addr(&address).ok());
    let (heard, hearing) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let huge = u64::MAX.to_le_bytes().to_vec();
        let plausible = [&34_u64.to_le_bytes()[..], &[0; 34]].concat();
        for (answer, socket) in
            [vec![], plausible].into_iter().chain(std::iter::repeat(huge)).zip(stranger.incoming())
        {
            let (mut socket, mut told) = (socket.unwrap(), Vec::new());
            let _ = socket.write_all(&answer);
            let _ = socket.read_to_end(&mut told);
            heard.send(told).unwrap();
        }
    });
    for reason in ["does not answer", "cannot read our descriptors", "no supervisor stays"] {
        let mut host = sandbox.ours(&[LOG]);
        host.compile(&Job::fresh()).ok().by(Plain);
        host.compile(&Job::fresh()).ok().by(PrecompiledHeader);
        assert!(host.errors().contains(reason), "{}", host.errors());
    }
    let mut told = Vec::new();
    wait_until("the stranger has heard each host out", || {
        told.extend(hearing.try_iter());
        told.len() >= 3
    });
    assert!(told.iter().all(|bytes| bytes.len() < 16), "{told:?}");
    let report = text(&succeed(&mut sandbox.hiprtc(&["doctor"])).stdout);
    assert!(
        report.contains("each process has its own workers, as no supervisor stays"),
        "{report}"
    );
}

#[test]
fn garbage_at_the_address_harms_nobody() {
    let sandbox = Sandbox::new();
    let mut host = sandbox.ours(&[]);
    host.compile(&Job::fresh()).ok();
    let (address, before) = (address(&sandbox), supervisor(&sandbox));
    let mut noise = vec![0; 1 << 20];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    let names_no_secret = [&1_u64.to_le_bytes()[..], &[2]].concat();
    let _silent: Vec<_> = (0..50).map(|_| UnixStream::connect_addr(&address).unwrap()).collect();
    for garbage in
        [&noise[..], &(1_u64 << 31).to_le_bytes(), &u64::MAX.to_le_bytes(), &names_no_secret]
    {
        let mut socket = UnixStream::connect_addr(&address).unwrap();
        let _ = socket.write_all(garbage);
        let _ = socket.read_to_end(&mut Vec::new());
        host.compile(&Job::fresh()).ok().by(PrecompiledHeader);
    }
    assert_eq!(supervisor(&sandbox), before);
    assert!(Driver::memory_of(before.as_raw_pid()) < 100 << 20);
}

#[test]
fn nothing_of_an_ended_host_is_held_and_the_supervisor_leaves_by_itself() {
    let sandbox = Sandbox::new();
    let header = sandbox.write("a.h", "#define A 1");
    let mut host = sandbox.ours(&[("HIPRTC_WORKER_IDLE", "1000")]);
    host.change(&["open", header.to_str().unwrap()]);
    let job = Job::new("#include <a.h>\n__device__ int a = UNIQUE;").with(&["-I."]);
    (0..4).for_each(|_| drop(host.compile(&job.unique()).ok()));
    drop(host);
    sandbox.settle();
    let own_folder = sandbox.mark().to_str().unwrap();
    for worker in sandbox.workers() {
        let maps = fs::read_to_string(format!("/proc/{}/maps", worker.id)).unwrap();
        let links = links(worker.id).join("\n");
        assert!(!(maps + &links).contains(own_folder) && !links.contains("pipe:"), "{links}");
    }
    assert!(sandbox.processes(Role::Fork).len() >= 2);
    let _ = fs::remove_dir_all(sandbox.cache());
    sandbox.wait_for_the_workers_to_leave();
    assert!(!sandbox.cache().exists());
}

#[test]
fn a_burst_of_programs_leaves_one_zombie_where_nobody_reaps() {
    let sandbox = Sandbox::new();
    sandbox.write("k.hip", "__device__ int a = A;");
    let mut first_process = sandbox.ours(&[("HIPRTC_WORKER_IDLE", "3")]);
    first_process.inherit_orphans();
    let hiprtc = OURS.join("hiprtc");
    let burst = format!(
        "for a in 1 2 3 4 5 6; do {hiprtc:?} compile k.hip -t gfx90a -o $a -DA=$a 2>&- & done; wait"
    );
    first_process.change(&["run", &burst]);
    sandbox.wait_for_the_workers_to_leave();
    wait_until("one is left", || first_process.children() == 1);
    assert!(sandbox.path("work/6").exists());
}

#[test]
fn the_summary_counts_processes_and_says_why_they_had_no_checkpoint() {
    let sandbox = Sandbox::new();
    sandbox.write("k.hip", "__device__ int a = A;");
    let hiprtc = OURS.join("hiprtc");
    let script = format!(
        "for a in 1 2 3; do {hiprtc:?} compile k.hip -t gfx90a -DA=$a -- -fno-show-column; done"
    );
    let summary = text(&succeed(&mut sandbox.hiprtc(&["run", "--", "sh", "-c", &script])).stderr);
    assert!(summary.contains("waited, in 3 processes\n"), "{summary}");
    assert!(
        summary.contains(
            "3 compiles had no checkpoint, each because it has the option -fno-show-column"
        )
    );
    let report = text(&succeed(&mut sandbox.hiprtc(&["doctor"])).stdout);
    assert!(report.contains("processes share their workers"), "{report}");
}
