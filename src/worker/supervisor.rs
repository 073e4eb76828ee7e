//! The process that outlives a compiler: it reports how that died, and cleans up after it.

use super::protocol::{self, Reply, is_ready, within};
use super::scratch::Scratch;
use super::server::{self, ORDERLY_EXIT};
use crate::codec::BUILD_ID;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::process::{self, Pid, Signal, WaitOptions};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// Time for a compiler whose host has gone to finish what follows a reply.
const GRACE: Duration = Duration::from_millis(500);
const LONGEST_CHORES_SECONDS: u32 = 300;
/// Low, but not so low that a program which keeps every core busy never gets its shortcuts.
const CHORES_NICENESS: i32 = 5;

/// Runs `hiprtc worker`, whose standard input is its socket. It needs a process with one thread.
pub fn main(build_id: &str, host: Option<i32>) -> io::Result<()> {
    if build_id != BUILD_ID {
        return Err(io::Error::other("this worker belongs to another version of the library"));
    }
    forget_the_host()?;
    if fork()?.is_some() {
        return Ok(());
    }
    let scratch = Scratch::create();
    let printed = File::from(memfd_create("printed", MemfdFlags::CLOEXEC)?);
    fcntl_setfl(&printed, OFlags::APPEND)?;
    let (life_watch, life) = io::pipe()?;
    let socket = rustix::stdio::stdin();

    let Some(compiler) = fork()? else {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if host.is_none() {
            let _ = process::setpriority_process(None, CHORES_NICENESS);
            // SAFETY: it has no preconditions.
            unsafe { libc::alarm(LONGEST_CHORES_SECONDS) };
        }
        let status = server::serve(scratch.as_ref(), &printed).map_or(1, |()| ORDERLY_EXIT);
        // SAFETY: it has no preconditions. It skips LLVM's slow destructors, and `scratch`'s.
        unsafe { libc::_exit(status) };
    };
    drop(life);
    std::env::set_current_dir("/")?;
    scratch.iter().for_each(Scratch::sweep_neighbours);
    if let Some(host) = host.and_then(Pid::from_raw) {
        wait_for_an_end(life_watch.as_fd(), socket, host);
        if !is_ready(life_watch.as_fd(), PollFlags::IN, GRACE) {
            process::kill_process(compiler, Signal::KILL)?;
        }
    }
    let ending = process::waitpid(Some(compiler), WaitOptions::empty())?;
    drop(scratch);
    if let Some((_, status)) =
        ending.filter(|(_, status)| status.exit_status() != Some(ORDERLY_EXIT))
    {
        let reply =
            Reply::Died { wait_status: status.as_raw(), printed: server::take_printed(&printed) };
        let _ = protocol::write(socket, &reply, &within(GRACE));
    }
    Ok(())
}

/// Returns when the compiler ends, the host hangs up, or the host dies with its socket still open.
fn wait_for_an_end(compiler_life: BorrowedFd, socket: BorrowedFd, host: Pid) {
    let mut watched =
        [PollFd::new(&compiler_life, PollFlags::IN), PollFd::new(&socket, PollFlags::RDHUP)];
    let interval = Timespec { tv_sec: 1, tv_nsec: 0 };
    while poll(&mut watched, Some(&interval)).unwrap_or(0) == 0
        && process::test_kill_process(host) != Err(rustix::io::Errno::SRCH)
    {}
}

/// Drops what was inherited: open files, ignored and blocked signals, and the right to dump core.
fn forget_the_host() -> io::Result<()> {
    let numbers = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let numbers: Vec<i32> = numbers.collect();
    // SAFETY: nothing in this process owns a descriptor above 2 or relies on a signal's action
    // yet, and a zeroed set is an empty one.
    unsafe {
        for number in numbers.into_iter().filter(|number| *number > 2) {
            libc::close(number);
        }
        for signal in (1..32).filter(|signal| ![libc::SIGPIPE, libc::SIGXFSZ].contains(signal)) {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
    }
    let no_core = process::Rlimit { current: Some(0), maximum: Some(0) };
    Ok(process::setrlimit(process::Resource::Core, no_core)?)
}

/// The child's id in the parent, and `None` in the child.
fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the process has one thread, so the child finds no lock held.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        id => Ok(Pid::from_raw(id)),
    }
}
