//! The supervisor: one for each host. It takes jobs, each on a thread, and owns every other process.

mod attempt;
mod checkpoints;
mod fast_path;
mod jobs;
mod probes;
mod process;
mod recovery;
mod route;
mod serving;
mod watch;
mod zygote;

use crate::cache::remote::Remote;
use crate::codec::BUILD_ID;
use crate::error::{Error, ErrorKind};
use crate::model::{Outcome, ServedBy};
use crate::protocol::{Channel, FOREVER, Greeting, Job, Reply, within};
use checkpoints::Checkpoints;
use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit, test_kill_process};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io, thread};
use watch::Watch;
use zygote::Zygotes;

/// How often the main thread looks whether the host is still there, and has paused.
const TICK: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Supervisor {
    zygotes: Zygotes,
    checkpoints: Checkpoints,
    remote: Remote,
    /// For the log line of the next compile.
    failed_upload: Mutex<Option<String>>,
    jobs: AtomicUsize,
    compiles: AtomicUsize,
    /// When the last job ended, and how long to wait for another.
    rest: Mutex<Option<(Instant, Duration)>>,
    host_has_left: AtomicBool,
}

pub fn main(control: &Channel, host: i32) -> io::Result<()> {
    // The process that the host started ends here, so that the host has no child to be surprised by.
    // SAFETY: the process has one thread, so the child finds no lock held.
    match unsafe { libc::fork() } {
        -1 => {
            let _ = control.send(&Greeting::Err(io::Error::last_os_error().to_string()), FOREVER);
            return Ok(());
        }
        0 => std::env::set_current_dir("/")?,
        _ => return Ok(()),
    }
    let _ = control.send(&Greeting::Ok(BUILD_ID.into()), FOREVER);
    let supervisor = &Supervisor::default();
    watch::has_seen_a_new_oom_kill();
    let is_alive = || {
        Pid::from_raw(host).is_some_and(|id| test_kill_process(id) != Err(rustix::io::Errno::SRCH))
    };
    thread::scope(|scope| {
        while is_alive() {
            if control.has_news(TICK) {
                let Ok(((), passed)) = control.receive_with(FOREVER) else { break };
                passed.into_iter().for_each(|socket| supervisor.take(scope, Channel(socket)));
            } else if let (0, Some((since, idle))) =
                (supervisor.jobs.load(Relaxed), *supervisor.rest.lock())
                && since.elapsed() >= idle
            {
                break;
            }
        }
        control.hang_up();
        supervisor.host_has_left.store(true, Relaxed);
        supervisor.checkpoints.drop_all();
    });
    Ok(())
}

impl Supervisor {
    fn take<'a>(&'a self, scope: &'a thread::Scope<'a, '_>, host: Channel) {
        let host = Arc::new(host);
        let own = host.clone();
        self.jobs.fetch_add(1, Relaxed);
        let work = move || {
            if let Ok(job) = own.receive::<Job>(&within(Duration::from_secs(600))) {
                self.work(&job, &own);
                *self.rest.lock() = Some((Instant::now(), job.idle));
            }
            self.jobs.fetch_sub(1, Relaxed);
        };
        if let Err(error) = thread::Builder::new().spawn_scoped(scope, work) {
            self.jobs.fetch_sub(1, Relaxed);
            let _ = host.receive::<Job>(&within(TICK));
            let outcome = Outcome::new(ServedBy::Plain, Err(cannot_start(error)));
            let _ = host.send(&Reply::Served(outcome.into()), &within(TICK));
        }
    }

    /// How many spare forks there may be, if a core is idle to make one.
    fn room_for_spares(&self) -> Option<usize> {
        let compiles = self.compiles.load(Relaxed);
        (compiles < crate::machine::cores()).then_some(compiles + 1)
    }
}

fn cannot_start(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Unavailable.because(format!(
        "cannot start the compiler's process: {cause}; is there a limit on processes or memory?"
    ))
}

/// Drops what was inherited: open files and the soft limit on them, ignored and blocked signals,
/// and the right to dump core.
pub fn forget_the_host() -> io::Result<()> {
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
    let most_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files })?;
    Ok(setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?)
}
