//! From a host's connection to a thread that does its job. Where threads are short, jobs wait.

use super::hosts::Host;
use super::{Supervisor, TICK, Watch};
use crate::protocol::{Channel, Job, View, handshake};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Scope};

/// It has room for the largest link.
const LONGEST_JOB: usize = 2 << 30;

#[derive(Default)]
pub struct Intake {
    backlog: Mutex<VecDeque<Arc<Arrival>>>,
    threads: AtomicUsize,
}

struct Arrival {
    channel: Channel,
    host: Arc<Host>,
    /// The host of a shared supervisor must show that it has this view.
    view: Option<Arc<View>>,
    is_admitted: OnceLock<bool>,
}

impl Arrival {
    fn admit(&self) -> bool {
        let admit =
            |view: &Arc<View>| handshake::admit(&self.channel, self.host.process, view).is_ok();
        *self.is_admitted.get_or_init(|| self.view.as_ref().is_none_or(admit))
    }
}

impl Intake {
    pub fn threads(&self) -> usize {
        self.threads.load(Relaxed)
    }

    fn next(&self) -> Option<Arc<Arrival>> {
        self.backlog.lock().pop_front()
    }
}

impl Supervisor {
    pub(super) fn take(&self, channel: Channel, process: i32, view: Option<Arc<View>>) {
        let host = self.hosts.find_or_add(process);
        let mut backlog = self.intake.backlog.lock();
        backlog.retain(|waiting| !waiting.channel.is_closed());
        // A host that a shared supervisor hangs up on turns to a private one.
        if view.is_none() || backlog.len() < self.checkpoints.budget().backlog {
            backlog.push_back(Arrival { channel, host, view, is_admitted: OnceLock::new() }.into());
        }
    }

    /// Starts threads for waiting jobs, as far as the budget and the system allow.
    pub(super) fn dispatch<'a>(&'a self, scope: &'a Scope<'a, '_>) {
        let intake = &self.intake;
        while intake.threads() < self.checkpoints.budget().jobs
            && let Some(first) = intake.next()
        {
            let start = || self.start_thread(scope, first.clone());
            if start() || self.checkpoints.drop_all() && start() {
                continue;
            } else if intake.threads() > 0 {
                intake.backlog.lock().push_front(first);
                break;
            }
            // No running job will free a thread, so the main thread does this one.
            self.do_job(&first);
        }
        // A host waits for its answer as long as it takes, but not for the handshake.
        let waiting = intake.backlog.lock().clone();
        waiting.iter().filter(|one| !one.admit()).for_each(|refused| refused.channel.hang_up());
    }

    fn start_thread<'a>(&'a self, scope: &'a Scope<'a, '_>, first: Arc<Arrival>) -> bool {
        let intake = &self.intake;
        let work = move || {
            let later = std::iter::from_fn(|| intake.next());
            std::iter::once(first).chain(later).for_each(|arrival| self.do_job(&arrival));
            intake.threads.fetch_sub(1, Relaxed);
        };
        intake.threads.fetch_add(1, Relaxed);
        let started = thread::Builder::new().spawn_scoped(scope, work);
        if started.is_err() {
            intake.threads.fetch_sub(1, Relaxed);
        }
        started.is_ok()
    }

    fn do_job(&self, arrival: &Arrival) {
        let Arrival { channel, host, .. } = arrival;
        let while_it_lives = || (!host.has_ended()).then_some(TICK);
        if arrival.admit()
            && let Ok((job, mut folder)) =
                channel.receive_at_most::<Job>(LONGEST_JOB, &while_it_lives)
        {
            self.work(&job, &Watch::new(self, channel, host, &job, folder.pop()));
            self.hosts.stay_for(host, job.idle);
        }
        channel.hang_up();
    }
}
