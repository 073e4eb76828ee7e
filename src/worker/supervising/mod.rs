//! The supervisor. It takes its hosts' jobs, each on a thread, and owns every other process.

#![forbid(unsafe_code)]

mod attempt;
mod budget;
mod checkpoints;
mod fast_path;
mod hosts;
mod intake;
mod jobs;
mod link_root;
mod permits;
mod probes;
mod process;
mod recovery;
mod route;
mod serving;
mod watch;
mod zygote;

use super::startup::JobSource;
use crate::error::{Error, ErrorKind};
use crate::protocol::{Channel, FOREVER, TimeLeft, View, handshake};
use budget::{Budget, Supply};
use checkpoints::Checkpoints;
use hosts::{Hosts, LINGER};
use intake::Intake;
use parking_lot::{Mutex, MutexGuard};
use permits::Permits;
use rustix::event::{PollFd, PollFlags, poll};
use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};
use watch::Watch;
use zygote::Zygotes;

/// How often the main thread checks whether the hosts are still alive.
const TICK: Duration = Duration::from_millis(200);
const BUDGET_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Supervisor {
    hosts: Hosts,
    intake: Intake,
    permits: Arc<Permits>,
    checkpoints: Checkpoints,
    zygotes: Zygotes,
}

pub fn main(source: JobSource, first_host: i32) {
    let supervisor = &Supervisor::default();
    // Kills from before this supervisor must not count as new.
    watch::has_seen_a_new_oom_kill();
    supervisor.revise_budget();
    supervisor.hosts.stay_for(&supervisor.hosts.find_or_add(first_host), LINGER);
    thread::scope(|scope| {
        match source {
            JobSource::Shared(listener, view) => {
                supervisor.serve_all(scope, &listener, &view.into())
            }
            JobSource::Private(control, ids) => {
                supervisor.serve_one(scope, &control, first_host, ids)
            }
        }
        supervisor.hosts.end_all();
    });
}

impl Supervisor {
    /// Accepts jobs from any host that has this view.
    fn serve_all<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        listener: &UnixListener,
        view: &Arc<View>,
    ) {
        self.while_wanted(scope, LINGER, || {
            let _ =
                poll(&mut [PollFd::new(listener, PollFlags::IN)], TICK.try_into().ok().as_ref());
            match listener.accept() {
                Ok((socket, _)) => {
                    let channel = Channel(socket.into());
                    if let Ok(process) = handshake::peer_of_same_user(&channel) {
                        self.take(channel, process, Some(view.clone()));
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // There are no descriptors left until a job ends.
                Err(_) => thread::sleep(TICK),
            }
            true
        });
    }

    /// Takes jobs from the one host at the other end of `control`.
    fn serve_one<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        control: &Channel,
        host: i32,
        ids: (u32, u32),
    ) {
        self.while_wanted(scope, Duration::ZERO, || {
            if !control.is_readable(TICK) {
                return true;
            }
            let Ok(((), passed)) = control.receive_with(FOREVER) else { return false };
            let has_kept_its_ids =
                |job: &Channel| job.peer().is_ok_and(|peer| (peer.uid, peer.gid) == ids);
            for channel in passed.into_iter().map(Channel).filter(has_kept_its_ids) {
                self.take(channel, host, None);
            }
            true
        });
        control.hang_up();
    }

    /// Repeats `step` until it gives `false`, or no host wants the supervisor any more.
    fn while_wanted<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        linger: Duration,
        mut step: impl FnMut() -> bool,
    ) {
        let (mut last_tick, mut last_budget) = (Instant::now(), Instant::now());
        while step() {
            self.dispatch(scope);
            if last_budget.elapsed() >= BUDGET_INTERVAL {
                last_budget = Instant::now();
                self.revise_budget();
            }
            if last_tick.elapsed() >= TICK {
                last_tick = Instant::now();
                if !self.hosts.is_anyone_left(linger) {
                    return;
                }
            }
        }
    }

    fn revise_budget(&self) {
        let (bytes, processes) = self.checkpoints.held();
        // Each job has a thread and a fork.
        let supply = Supply::measure(bytes, processes + 2 * self.intake.threads());
        self.checkpoints.set_budget(Budget::of(supply));
    }
}

fn cannot_start(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Unavailable.because(format!("cannot start the compiler's process: {cause}"))
}

/// Locks the mutex, or returns `None` if the time runs out first.
fn lock_within<'a, T>(mutex: &'a Mutex<T>, time_left: TimeLeft) -> Option<MutexGuard<'a, T>> {
    loop {
        if let Some(guard) = mutex.try_lock_for(time_left()?) {
            return Some(guard);
        }
    }
}
