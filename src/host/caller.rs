//! One request's caller: its settings, its deadline, and the cache's lock if it holds that.

use super::deadline::Deadline;
use super::gate::{Gate, Pass};
use crate::cache::Lock;
use crate::error::Result;
use crate::machine::{self, limits};
use crate::model::Context;
use crate::protocol::{Attributes, Job, Work};
use crate::settings::Settings;
use std::cell::LazyCell;
use std::sync::OnceLock;
use std::time::Duration;

/// How often a wait that cancelling cannot wake checks the deadline.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A job takes a few descriptors, and we leave most of the limit to the host.
const OPEN_FILES_PER_JOB: u64 = 16;

pub struct Caller<'a> {
    pub context: &'a Context,
    pub settings: &'a Settings,
    pub deadline: &'a Deadline,
    /// Other processes that have the same request wait while this is held.
    lock: OnceLock<Lock>,
}

impl<'a> Caller<'a> {
    pub fn new(context: &'a Context, settings: &'a Settings, deadline: &'a Deadline) -> Self {
        Self { context, settings, deadline, lock: OnceLock::new() }
    }

    pub fn job(&self, work: Work) -> Job {
        let Settings { cache, worker_idle: idle, workers, .. } = self.settings;
        let attributes =
            Attributes { umask: umask().unwrap_or(0o077), cores: machine::allowed_cores(None) };
        Job {
            work,
            cache: cache.clone(),
            idle: *idle,
            has_own_limit: workers.is_some(),
            attributes,
        }
    }

    /// Waits until the process may run one more compile.
    pub fn take_turn(&self) -> Result<Pass> {
        static COMPILES: Gate = Gate::new();
        let capacity = LazyCell::new(|| {
            let wanted = self.settings.workers.map_or_else(machine::workers, usize::from);
            wanted.min((limits::open_files() / OPEN_FILES_PER_JOB) as usize)
        });
        COMPILES.enter(self.deadline, || *capacity, || self.show_progress())
    }

    /// The next wait's length while a supervisor starts or shakes hands; `None` after the deadline.
    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.check().ok().map(|left| left.min(POLL_INTERVAL))
    }

    pub fn hold(&self, lock: Lock) {
        let _ = self.lock.set(lock);
    }

    /// Tells the processes that wait for the lock that its holder is alive.
    pub fn show_progress(&self) {
        if let Some(lock) = self.lock.get() {
            lock.show_progress();
        }
    }
}

/// From `/proc`, as the system call cannot read it without changing it. The digits are octal.
fn umask() -> Option<u32> {
    let digits = machine::number("/proc/thread-self/status".as_ref(), "\nUmask:")?;
    u32::from_str_radix(&digits.to_string(), 8).ok()
}
