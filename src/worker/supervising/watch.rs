//! What the supervisor looks after while a job waits for a fork.

use super::process::Process;
use crate::machine;
use crate::protocol::{Channel, Reply, within};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const GLANCE: Duration = Duration::from_millis(50);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A compile this large is ended when so little memory is left. That is sooner than the kernel would
/// act, which in a container may kill the host along with it.
const LARGE: u64 = 256 << 20;
const LAST_RESERVE: u64 = 96 << 20;

pub struct Watch<'a> {
    /// Background work has none.
    host: Option<&'a Channel>,
    host_has_left: &'a AtomicBool,
    last_heartbeat: Cell<(Instant, u64)>,
    last_glance: Cell<Instant>,
    /// The resident bytes of the fork, at the last glance.
    pub size: Cell<u64>,
    pub ran_out_of_memory: Cell<bool>,
}

impl<'a> Watch<'a> {
    pub fn new(host: Option<&'a Channel>, host_has_left: &'a AtomicBool) -> Self {
        let (last_heartbeat, last_glance) =
            (Cell::new((Instant::now(), 0)), Cell::new(Instant::now()));
        Self {
            host,
            host_has_left,
            last_heartbeat,
            last_glance,
            size: Cell::new(0),
            ran_out_of_memory: Cell::new(false),
        }
    }

    /// It lasts until the host hangs up.
    pub fn patience(&self) -> Option<Duration> {
        let has_hung_up = self.host.is_some_and(|host| host.has_news(Duration::ZERO));
        (!has_hung_up && !self.host_has_left.load(Relaxed)).then_some(GLANCE)
    }

    /// The same, and until memory runs out. It tells the host while the process works.
    pub fn patience_with(&self, process: &Process) -> Option<Duration> {
        if self.last_glance.get().elapsed() >= GLANCE {
            self.last_glance.set(Instant::now());
            let ((ticks, size), (told_at, told_ticks)) =
                (process.usage(), self.last_heartbeat.get());
            self.size.set(size);
            if size > LARGE && machine::available_memory() < LAST_RESERVE {
                self.ran_out_of_memory.set(true);
                return None;
            }
            if let Some(host) =
                self.host.filter(|_| told_at.elapsed() >= HEARTBEAT && ticks != told_ticks)
            {
                let _ = host.send(&Reply::Working, &within(GLANCE));
                self.last_heartbeat.set((Instant::now(), ticks));
            }
        }
        self.patience()
    }

    pub fn is_large(&self) -> bool {
        self.size.get() > LARGE
    }
}
