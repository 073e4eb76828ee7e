//! One request's caller: how long it waits, and whom it keeps waiting.

use super::GLANCE;
use crate::cache::Lock;
use crate::error::{Error, ErrorKind, Result};
use crate::machine;
use crate::model::Context;
use crate::protocol::{Attributes, Job, Work};
use crate::settings::Settings;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// Ends a running compile from another thread. It has no effect on later ones.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<AtomicBool>);

impl Canceller {
    /// Makes the running compile fail with [`ErrorKind::Cancelled`].
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn reset(&self) {
        self.0.store(false, Ordering::Relaxed);
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(ErrorKind::Cancelled.because("the compile was cancelled")),
            false => Ok(()),
        }
    }
}

pub struct Caller<'a> {
    pub context: &'a Context,
    pub settings: &'a Settings,
    pub canceller: &'a Canceller,
    /// The timeout counts from when the request's first job has a seat.
    started: OnceLock<Instant>,
    /// Other processes that have the same request wait while this is held.
    lock: OnceLock<Lock>,
}

impl<'a> Caller<'a> {
    pub fn new(context: &'a Context, settings: &'a Settings, canceller: &'a Canceller) -> Self {
        Self { context, settings, canceller, started: OnceLock::new(), lock: OnceLock::new() }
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

    pub fn start_the_clock(&self) {
        self.started.get_or_init(Instant::now);
    }

    pub fn patience(&self) -> Option<Duration> {
        let is_late = self
            .started
            .get()
            .zip(self.settings.timeout)
            .is_some_and(|(start, timeout)| start.elapsed() >= timeout);
        (self.canceller.check().is_ok() && !is_late).then_some(GLANCE)
    }

    pub fn why_it_gave_up(&self) -> Error {
        let seconds = self.settings.timeout.unwrap_or_default().as_secs_f64();
        let late = format!("the compile timed out after {seconds} seconds (HIPRTC_TIMEOUT)");
        self.canceller.check().err().unwrap_or(ErrorKind::Compilation.because(late))
    }

    pub fn hold(&self, lock: Lock) {
        let _ = self.lock.set(lock);
    }

    pub fn show_progress(&self) {
        self.lock.get().inspect(|lock| lock.show_progress());
    }
}

/// The system call cannot read it without changing it.
fn umask() -> Option<u32> {
    let digits = machine::number("/proc/thread-self/status".as_ref(), "\nUmask:")?;
    u32::from_str_radix(&digits.to_string(), 8).ok()
}
