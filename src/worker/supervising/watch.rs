//! A job's tie to its host, its permit, and the watchdog that runs while it waits for a fork.

use super::Supervisor;
use super::hosts::Host;
use super::permits::{Applicant, Permit, Seniority};
use super::process::Process;
use super::recovery::Setback;
use crate::machine::{self, limits};
use crate::protocol::{Channel, Job, Reply};
use crate::worker::messages::Principal;
use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const WATCHDOG_INTERVAL: Duration = Duration::from_millis(50);
const HEARTBEAT: Duration = Duration::from_secs(1);
const LEAVING_POLL_INTERVAL: Duration = Duration::from_millis(20);
const LEAVING_POLLS: usize = 25;
/// With less free memory, the checkpoints go, and then the youngest compile makes way.
const RESERVE: u64 = 96 << 20;
/// With less, a large compile is ended even if it runs alone. That is sooner than the kernel would
/// act, which in a container may kill the host along with it.
const LAST_RESERVE: u64 = 32 << 20;
const LARGE: u64 = 256 << 20;

pub struct Watch<'a> {
    supervisor: &'a Supervisor,
    channel: &'a Channel,
    pub host: &'a Host,
    pub principal: Principal,
    /// The host's working folder.
    pub folder: Option<OwnedFd>,
    applicant: Applicant,
    permit: RefCell<Option<Permit>>,
    /// With the clock ticks that the fork had used by then.
    last_heartbeat: Cell<(Instant, u64)>,
    last_check: Cell<Instant>,
    /// The resident bytes of the fork, at the last check.
    size: Cell<u64>,
    /// The limit on memory that has made the watchdog end the fork.
    exceeded: Cell<Option<limits::Limit>>,
    /// The machine, and not the compiler, has made an attempt fail.
    pub was_disturbed: Cell<bool>,
}

impl<'a> Watch<'a> {
    pub fn new(
        supervisor: &'a Supervisor,
        channel: &'a Channel,
        host: &'a Host,
        job: &Job,
        folder: Option<OwnedFd>,
    ) -> Self {
        let Job { attributes, has_own_limit, .. } = job;
        Self {
            supervisor,
            channel,
            host,
            principal: Principal { process: host.process, attributes: attributes.clone() },
            folder,
            applicant: Applicant {
                host: host.process,
                cores: attributes.cores.clone(),
                has_own_limit: *has_own_limit,
                is_exclusive: false,
            },
            permit: RefCell::default(),
            last_heartbeat: Cell::new((Instant::now(), 0)),
            last_check: Cell::new(Instant::now()),
            size: Cell::default(),
            exceeded: Cell::default(),
            was_disturbed: Cell::default(),
        }
    }

    /// Waits for a permit, unless the job has one.
    pub fn take_permit(&self) -> Result<(), Setback> {
        let has_one = self.permit.borrow().is_some();
        if has_one { Ok(()) } else { self.wait_for_permit(self.applicant.clone()) }
    }

    /// Waits until no other compile runs, and gives up all that is held for speed.
    pub fn make_room(&self) -> Result<(), Setback> {
        self.return_permit();
        self.supervisor.checkpoints.drop_all();
        self.wait_for_permit(Applicant { is_exclusive: true, ..self.applicant.clone() })?;
        self.supervisor.checkpoints.drop_all();
        self.let_finished_jobs_leave();
        Ok(())
    }

    /// A job keeps its thread and its forks for a moment after it has returned its permit, and
    /// those may be the last processes that the limit allows.
    fn let_finished_jobs_leave(&self) {
        let Supervisor { intake, permits, .. } = self.supervisor;
        for _ in 0..LEAVING_POLLS {
            let have_all_left = intake.threads() <= permits.applicants();
            // A thread stops being counted just before it ends, so there is always one pause.
            std::thread::sleep(LEAVING_POLL_INTERVAL);
            if have_all_left {
                return;
            }
        }
    }

    fn wait_for_permit(&self, applicant: Applicant) -> Result<(), Setback> {
        let permit = self.supervisor.permits.take(applicant, &|| self.time_left());
        self.permit.replace(Some(permit.ok_or(Setback::Cancelled)?));
        Ok(())
    }

    pub fn return_permit(&self) {
        self.permit.take();
    }

    pub fn is_alone(&self) -> bool {
        self.permit.borrow().as_ref().is_some_and(|permit| permit.seniority() == Seniority::Alone)
    }

    /// A `TimeLeft` that runs out when the host hangs up or ends.
    pub fn time_left(&self) -> Option<Duration> {
        let has_hung_up = self.channel.is_readable(Duration::ZERO);
        (!has_hung_up && !self.host.has_ended()).then_some(HEARTBEAT)
    }

    /// Like [`Self::time_left`], but it also runs out when `process` must end for lack of memory.
    /// It sends the host a heartbeat as long as the process uses the processor.
    pub fn time_left_with(&self, process: &Process) -> Option<Duration> {
        if self.last_check.get().elapsed() >= WATCHDOG_INTERVAL {
            self.last_check.set(Instant::now());
            let (ticks, size) = process.usage();
            let (told_at, told_ticks) = self.last_heartbeat.get();
            self.size.set(size);
            if let Some(limit) = self.limit_to_end_it_for() {
                self.exceeded.set(Some(limit));
                return None;
            }
            if told_at.elapsed() >= HEARTBEAT && ticks != told_ticks {
                self.tell_of_progress();
                self.last_heartbeat.set((Instant::now(), ticks));
            }
        }
        self.time_left().and(Some(WATCHDOG_INTERVAL))
    }

    fn limit_to_end_it_for(&self) -> Option<limits::Limit> {
        let memory = limits::memory();
        if memory.free >= RESERVE || self.supervisor.checkpoints.drop_all() {
            return None;
        }
        let must_end = match self.permit.borrow().as_ref()?.seniority() {
            Seniority::Youngest => true,
            Seniority::Older => false,
            Seniority::Alone => {
                self.size.get() > LARGE && memory.free < LAST_RESERVE && !limits::has_swap()
            }
        };
        must_end.then_some(memory.limit)
    }

    /// A host that is stopped reads nothing, and must not get half a message.
    fn tell_of_progress(&self) {
        if self.channel.has_room() {
            self.reply(&Reply::Working);
        }
    }

    pub fn reply(&self, reply: &Reply) {
        let _ = self.channel.send(reply, &|| self.time_left());
    }

    pub fn why_it_gave_up(&self) -> Setback {
        self.exceeded.take().map_or(Setback::Cancelled, |limit| self.out_of_memory(limit))
    }

    pub fn out_of_memory(&self, limit: limits::Limit) -> Setback {
        Setback::out_of_memory(self.size.get(), limit)
    }
}

/// The kernel does not say whom it killed, so this is asked when a fork has been killed.
pub fn has_seen_a_new_oom_kill() -> bool {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let kills = machine::out_of_memory_kills();
    SEEN.swap(kills, Relaxed) < kills
}
