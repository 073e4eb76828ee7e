//! One system call fails, or one worker is killed. Nothing hangs, no result is wrong, the next
//! compile succeeds, and nothing is left behind.
//!
//! Each trial injects its fault at a call that no earlier trial chose. With `FAULTS=all`, which
//! `make faults` sets, that is every call. Otherwise it is the 1st, 8th and 64th of each kind.

mod injector;

use crate::case::stored;
use crate::support::*;
use hiprtc::ServedBy::*;
use injector::{Call, Chooser, Fault, Injector};
use libc::*;
use std::collections::{HashSet, VecDeque};
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The kernel has no reason to refuse these, or the C library ends the process if it does.
const INFALLIBLE: [c_long; 29] = [
    SYS_brk,
    SYS_clock_nanosleep,
    SYS_close,
    SYS_exit,
    SYS_exit_group,
    SYS_futex,
    SYS_getegid,
    SYS_geteuid,
    SYS_getpid,
    SYS_getrandom,
    SYS_gettid,
    SYS_getuid,
    SYS_kill,
    SYS_madvise,
    SYS_mprotect,
    SYS_mremap,
    SYS_munmap,
    SYS_prctl,
    SYS_prlimit64,
    SYS_rseq,
    SYS_rt_sigaction,
    SYS_rt_sigprocmask,
    SYS_sched_yield,
    SYS_set_robust_list,
    SYS_set_tid_address,
    SYS_shutdown,
    SYS_sigaltstack,
    SYS_uname,
    SYS_wait4,
];

fn failure(call: &Call) -> Option<Fault> {
    #[allow(non_upper_case_globals, reason = "these are the C library's names")]
    Some(Fault::Error(match call.number {
        number if INFALLIBLE.contains(&number) => return None,
        // The driver talks to the test by these.
        SYS_read | SYS_write if call.role.is_none() && call.first_argument < 2 => return None,
        SYS_clone | SYS_clone3 => EAGAIN,
        SYS_socket | SYS_socketpair | SYS_accept4 | SYS_memfd_create | SYS_pipe2 => EMFILE,
        SYS_mmap | SYS_execve | SYS_sendmsg | SYS_recvmsg | SYS_connect | SYS_bind => ENOMEM,
        _ => EIO,
    }))
}

/// The calls that have had a fault: the system call's number, and which of its uses that was.
type Tried = Arc<Mutex<Vec<(c_long, u32)>>>;

fn next_untried(role: Option<Role>, fault: fn(&Call) -> Option<Fault>, tried: &Tried) -> Chooser {
    let (tried, is_exhaustive) = (tried.clone(), std::env::var_os("FAULTS").is_some());
    let known: HashSet<_> = tried.lock().unwrap().iter().copied().collect();
    let mut counts = [0; 1024];
    Box::new(move |call| {
        if call.role != role {
            return None;
        }
        let fault = fault(call)?;
        counts[call.number as usize] += 1;
        let count = counts[call.number as usize];
        let is_sampled = is_exhaustive || [1, 8, 64].contains(&count);
        if !is_sampled || known.contains(&(call.number, count)) {
            return None;
        }
        tried.lock().unwrap().push((call.number, count));
        Some(fault)
    })
}

/// It stores `100 + number`. If a failed look-up of `near/v.h` were taken for a missing file, it
/// would get the 200 of `far/v.h`.
fn program(number: u32) -> Job {
    let source = format!("#include <v.h>\n__device__ int stored = VALUE + {number};");
    Job::new(source).with(&["-Inear", "-Ifar", "-nogpulib"])
}

/// Compiles with one fault, and then without. `None` if no call was left to choose. The caller
/// checks later that the workers leave, so that the next trial need not wait for it.
fn trial(chooser: Chooser, notes: &Sandbox, tried: &Tried) -> Option<(Sandbox, Injector)> {
    let sandbox = Sandbox::lasting(Duration::from_secs(300));
    sandbox.write("near/v.h", "#define VALUE 100");
    sandbox.write("far/v.h", "#define VALUE 200");
    let notes = notes.cache().display().to_string();
    let variables = [("HIPRTC_WORKER_IDLE", "0.4"), ("HIPRTC_READONLY_CACHE", &notes)];
    let (injector, mut host) = Injector::around(|| sandbox.ours(&variables));
    let at_first = host.open_files();
    let what = || format!("{:?}", tried.lock().unwrap().last());
    injector.arm(chooser);
    // The first makes the checkpoints, the second uses them, the third a spare, the last the cache.
    for number in [1, 2, 3, 3].into_iter().take_while(|_| !injector.has_injected()) {
        let compiled = host.compile(&program(number));
        assert_eq!(compiled.status, SUCCESS, "{}: {}", what(), compiled.log);
        assert_eq!(stored(&compiled), [100 + number], "{}", what());
    }
    let has_injected = injector.disarm();
    for number in [4, 5] {
        let compiled = host.compile(&program(number));
        assert_eq!(compiled.status, SUCCESS, "after {}: {}", what(), compiled.log);
        assert!(
            compiled.served_by != Some(InProcess) && stored(&compiled) == [100 + number],
            "after {}",
            what()
        );
    }

    // It may have a private supervisor now.
    assert!(host.open_files() <= at_first + 1 && host.children() == 0, "after {}", what());
    drop(host);
    if !has_injected {
        sandbox.wait_for_the_workers_to_leave();
    }
    has_injected.then_some((sandbox, injector))
}

fn inject_at_each_call(role: Option<Role>, fault: fn(&Call) -> Option<Fault>) {
    let notes = Sandbox::for_timing();
    notes.ours(&[]).compile(&Job::fresh()).ok();
    notes.dismiss_the_workers();
    let (tried, mut leaving) = (Tried::default(), VecDeque::new());
    let check = |(sandbox, _injector): (Sandbox, Injector)| {
        sandbox.wait_for_the_workers_to_leave();
        assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
    };
    while let Some(done) = trial(next_untried(role, fault, &tried), &notes, &tried) {
        leaving.push_back(done);
        leaving.drain(..leaving.len().saturating_sub(4)).for_each(check);
    }
    leaving.into_iter().for_each(check);
    let count = tried.lock().unwrap().len();
    println!("{count} trials");
    assert!(count > 10);
}

#[test]
fn each_call_of_the_host_fails() {
    inject_at_each_call(None, failure);
}

#[test]
fn each_call_of_the_supervisor_fails() {
    inject_at_each_call(Some(Role::Supervisor), failure);
}

#[test]
fn the_supervisor_is_killed_at_each_call() {
    inject_at_each_call(Some(Role::Supervisor), |_| Some(Fault::Kill));
}

#[test]
fn the_zygote_is_killed_at_each_call() {
    inject_at_each_call(Some(Role::Zygote), |_| Some(Fault::Kill));
}

#[test]
fn a_checkpoint_or_a_compile_is_killed_at_each_call() {
    inject_at_each_call(Some(Role::Fork), |_| Some(Fault::Kill));
}
