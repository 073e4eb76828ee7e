//! A job's tie to its host, and what the supervisor looks after while the job waits for a fork.

use super::hosts::Host;
use super::process::Process;
use super::recovery::Setback;
use crate::machine;
use crate::protocol::{Channel, Job, Reply};
use crate::worker::messages::Principal;
use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const GLANCE: Duration = Duration::from_millis(50);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A compile this large is ended when so little memory is left. That is sooner than the kernel would
/// act, which in a container may kill the host along with it.
const LARGE: u64 = 256 << 20;
const LAST_RESERVE: u64 = 96 << 20;

pub struct Watch<'a> {
    channel: &'a Channel,
    pub host: &'a Host,
    pub principal: Principal,
    /// The host's working folder.
    pub folder: Option<OwnedFd>,
    last_heartbeat: Cell<(Instant, u64)>,
    last_glance: Cell<Instant>,
    /// The resident bytes of the fork, at the last glance.
    size: Cell<u64>,
    ran_out_of_memory: Cell<bool>,
}

impl<'a> Watch<'a> {
    pub fn new(channel: &'a Channel, host: &'a Host, job: &Job, folder: Option<OwnedFd>) -> Self {
        let (last_heartbeat, last_glance) =
            (Cell::new((Instant::now(), 0)), Cell::new(Instant::now()));
        Self {
            channel,
            host,
            principal: Principal { process: host.process, attributes: job.attributes.clone() },
            folder,
            last_heartbeat,
            last_glance,
            size: Cell::new(0),
            ran_out_of_memory: Cell::new(false),
        }
    }

    /// It lasts until the host hangs up.
    pub fn patience(&self) -> Option<Duration> {
        let has_hung_up = self.channel.has_news(Duration::ZERO);
        (!has_hung_up && !self.host.has_ended()).then_some(GLANCE)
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
            if told_at.elapsed() >= HEARTBEAT && ticks != told_ticks {
                self.tell_of_progress();
                self.last_heartbeat.set((Instant::now(), ticks));
            }
        }
        self.patience()
    }

    /// A host that is stopped reads nothing, and must not get half a message.
    fn tell_of_progress(&self) {
        if self.channel.has_room() {
            self.reply(&Reply::Working);
        }
    }

    pub fn reply(&self, reply: &Reply) {
        let _ = self.channel.send(reply, &|| self.patience());
    }

    pub fn why_it_gave_up(&self) -> Setback {
        if self.ran_out_of_memory.get() { self.out_of_memory() } else { Setback::Cancelled }
    }

    pub fn out_of_memory(&self) -> Setback {
        Setback::OutOfMemory { size: self.size.get(), is_large: self.size.get() > LARGE }
    }
}

/// The kernel does not say whom it killed, so this is asked when a fork has been killed.
pub fn has_seen_a_new_oom_kill() -> bool {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let kills = machine::out_of_memory_kills();
    SEEN.swap(kills, Relaxed) < kills
}
