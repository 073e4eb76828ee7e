//! When a call stops waiting: at `HIPRTC_TIMEOUT` after its start, or when it is cancelled.

use crate::error::{Error, ErrorKind, Result};
use crate::per_process::PerProcess;
use crate::protocol::Channel;
use rustix::thread::futex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// A futex that counts the calls of [`wake_all`]. Unlike a condition variable, it has
/// no lock that a fork could leave held.
static CHANGES: AtomicU32 = AtomicU32::new(0);

/// The channels on which calls wait for an answer.
static CHANNELS: PerProcess<Vec<(Canceller, Weak<Channel>)>> = PerProcess::new();

/// Ends a running compile from another thread. It has no effect on later ones.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<AtomicBool>);

impl Canceller {
    /// Makes the running compile fail with [`ErrorKind::Cancelled`].
    pub fn cancel(&self) {
        self.0.store(true, SeqCst);
        if let Some(channels) = CHANNELS.existing() {
            let own = channels.iter().filter(|(of, _)| Arc::ptr_eq(&of.0, &self.0));
            own.filter_map(|(_, channel)| channel.upgrade()).for_each(|channel| channel.hang_up());
        }
        wake_all();
    }
}

#[derive(Clone)]
pub struct Deadline {
    canceller: Canceller,
    start: Instant,
    timeout: Option<Duration>,
}

impl Deadline {
    /// For a call that begins now. It forgets any earlier cancelling.
    pub fn new(timeout: Option<Duration>, canceller: &Canceller) -> Self {
        canceller.0.store(false, SeqCst);
        Self { canceller: canceller.clone(), start: Instant::now(), timeout }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// The time that is left, or the error with which the call ends.
    pub fn check(&self) -> Result<Duration> {
        if self.canceller.0.load(SeqCst) {
            return Err(ErrorKind::Cancelled.because("the compile was cancelled"));
        }
        let Some(timeout) = self.timeout else { return Ok(Duration::MAX) };
        timeout.checked_sub(self.elapsed()).ok_or_else(|| timed_out(timeout))
    }

    /// Blocks until `attempt` gives a value, or `longest` has passed. It is tried again after each
    /// [`wake_all`].
    pub fn wait_for<T>(
        &self,
        longest: Duration,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        let start = Instant::now();
        loop {
            let seen = CHANGES.load(SeqCst);
            let left = self.check()?;
            if let Some(value) = attempt() {
                return Ok(Some(value));
            }
            let Some(wait) = longest.checked_sub(start.elapsed()) else { return Ok(None) };
            let timeout = wait.min(left).try_into().ok();
            let _ = futex::wait(&CHANGES, futex::Flags::PRIVATE, seen, timeout.as_ref());
        }
    }

    pub fn sleep(&self, span: Duration) -> Result<()> {
        self.wait_for(span, || None::<()>).map(drop)
    }

    /// From now on, cancelling hangs up on the channel, which ends any wait on it.
    pub fn hang_up_if_cancelled(&self, channel: &Arc<Channel>) {
        let mut channels = CHANNELS.lock();
        channels.retain(|(_, channel)| channel.strong_count() > 0);
        channels.push((self.canceller.clone(), Arc::downgrade(channel)));
    }
}

/// Makes each thread that is in [`Deadline::wait_for`] try again.
pub fn wake_all() {
    CHANGES.fetch_add(1, SeqCst);
    let _ = futex::wake(&CHANGES, futex::Flags::PRIVATE, i32::MAX as u32);
}

fn timed_out(timeout: Duration) -> Error {
    let seconds = timeout.as_secs_f64();
    ErrorKind::Compilation
        .because(format!("the compile timed out after {seconds} seconds (HIPRTC_TIMEOUT)"))
}
