//! The supervisor. It takes its hosts' jobs, each on a thread, and owns every other process.

mod attempt;
mod checkpoints;
mod fast_path;
mod hosts;
mod jobs;
mod permits;
mod probes;
mod process;
mod recovery;
mod route;
mod serving;
mod startup;
mod watch;
mod zygote;

pub use startup::forget_the_host;

use crate::error::{Error, ErrorKind};
use crate::model::{Outcome, ServedBy};
use crate::protocol::{Channel, FOREVER, Job, Reply, View, handshake, within};
use checkpoints::Checkpoints;
use hosts::{Host, Hosts, LINGER};
use permits::Permits;
use rustix::event::{PollFd, PollFlags, poll};
use startup::Door;
use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};
use watch::Watch;
use zygote::Zygotes;

/// How often the main thread looks whether the hosts are still there.
const TICK: Duration = Duration::from_millis(200);
/// It has room for the largest link.
const LONGEST_JOB: usize = 2 << 30;

#[derive(Default)]
struct Supervisor {
    hosts: Hosts,
    permits: Permits,
    checkpoints: Checkpoints,
    zygotes: Zygotes,
}

pub fn main(control: Channel, first_host: i32) -> io::Result<()> {
    let Some(door) = startup::detach(control)? else { return Ok(()) };
    let supervisor = &Supervisor::default();
    watch::has_seen_a_new_oom_kill();
    supervisor.hosts.stay_for(&supervisor.hosts.find_or_add(first_host), LINGER);
    thread::scope(|scope| {
        match door {
            Door::Shared(listener, view) => supervisor.serve_all(scope, &listener, &view.into()),
            Door::Private(control, ids) => supervisor.serve_one(scope, &control, first_host, ids),
        }
        supervisor.hosts.end_all();
    });
    Ok(())
}

impl Supervisor {
    fn serve_all<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        listener: &UnixListener,
        view: &Arc<View>,
    ) {
        self.while_wanted(LINGER, || {
            let _ =
                poll(&mut [PollFd::new(listener, PollFlags::IN)], TICK.try_into().ok().as_ref());
            match listener.accept() {
                Ok((socket, _)) => {
                    let channel = Channel(socket.into());
                    if let Ok(process) = handshake::peer_of_same_user(&channel) {
                        self.take(scope, channel, process, Some(view.clone()));
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // There are no descriptors left until a job ends.
                Err(_) => thread::sleep(TICK),
            }
            true
        });
    }

    fn serve_one<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        control: &Channel,
        host: i32,
        ids: (u32, u32),
    ) {
        self.while_wanted(Duration::ZERO, || {
            if !control.has_news(TICK) {
                return true;
            }
            let Ok(((), passed)) = control.receive_with(FOREVER) else { return false };
            let has_kept_its_ids =
                |job: &Channel| job.peer().is_ok_and(|peer| (peer.uid, peer.gid) == ids);
            for channel in passed.into_iter().map(Channel).filter(has_kept_its_ids) {
                self.take(scope, channel, host, None);
            }
            true
        });
        control.hang_up();
    }

    /// Repeats `step` until it gives `false`, or no host wants the supervisor any more.
    fn while_wanted(&self, linger: Duration, mut step: impl FnMut() -> bool) {
        let mut last_look = Instant::now();
        while step() {
            if last_look.elapsed() >= TICK {
                last_look = Instant::now();
                if !self.hosts.is_anyone_left(linger) {
                    return;
                }
            }
        }
    }

    /// With a view, the host must first show that it has the same.
    fn take<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        channel: Channel,
        process: i32,
        view: Option<Arc<View>>,
    ) {
        let (channel, host) = (Arc::new(channel), self.hosts.find_or_add(process));
        let (own, is_private) = (channel.clone(), view.is_none());
        let work = move || {
            if view.is_none_or(|view| handshake::admit(&own, process, &view).is_ok()) {
                self.receive_job(&own, &host);
            }
        };
        // A shared supervisor's host turns to a private one when it is hung up on.
        if let (Err(error), true) = (thread::Builder::new().spawn_scoped(scope, work), is_private) {
            let _ = channel.receive::<Job>(&within(TICK));
            let outcome = Outcome::new(ServedBy::Plain, Err(cannot_start(error)));
            let _ = channel.send(&Reply::Served(outcome.into()), &within(TICK));
        }
    }

    fn receive_job(&self, channel: &Channel, host: &Arc<Host>) {
        let while_it_lives = || (!host.has_ended()).then_some(TICK);
        if let Ok((job, mut folder)) = channel.receive_at_most::<Job>(LONGEST_JOB, &while_it_lives)
        {
            self.work(&job, &Watch::new(channel, host, &job, folder.pop()));
            self.hosts.stay_for(host, job.idle);
        }
    }
}

fn cannot_start(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Unavailable.because(format!(
        "cannot start the compiler's process: {cause}; is there a limit on processes or memory?"
    ))
}
