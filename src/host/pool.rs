//! The host's supervisor, started on demand, and the limit on how many of its compiles run at once.

use super::Caller;
use super::launch::{self, NoWorker, Supervisor};
use super::per_process::PerProcess;
use crate::error::{ErrorKind, Result};
use crate::machine;
use crate::protocol::{Broken, Channel, Job, Reply, Work};
use std::os::fd::AsFd;
use std::sync::Arc;

#[derive(Default)]
struct Seats {
    taken: usize,
    /// By the machine's cores and memory, once a second seat is wanted.
    capacity: Option<usize>,
}

static SEATS: PerProcess<Seats> = PerProcess::new();
static SUPERVISOR: PerProcess<Option<Arc<Supervisor>>> = PerProcess::new();

/// The right to run a compile.
pub struct Seat(());

impl Seat {
    pub fn take(caller: &Caller) -> Result<Self> {
        let mut seats = SEATS.get().lock();
        loop {
            caller.canceller.check()?;
            let capacity = match caller.settings.workers {
                Some(chosen) => chosen.get(),
                None if seats.taken == 0 => 1,
                None => *seats.capacity.get_or_insert_with(machine::workers),
            };
            if seats.taken < capacity {
                seats.taken += 1;
                return Ok(Self(()));
            }
            caller.show_progress();
            seats = SEATS.get().pause(seats);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        SEATS.get().lock().taken -= 1;
        SEATS.get().changed.notify_one();
    }
}

pub fn dismiss_the_supervisor() {
    if let Some(supervisor) = SUPERVISOR.existing() {
        supervisor.lock().take();
    }
}

/// Gives the supervisor's answer. A job whose supervisor is killed is tried once more.
pub fn ask(work: Work, caller: &Caller) -> Result<Reply, NoWorker> {
    let job = caller.job(work);
    let mut has_been_killed = false;
    loop {
        let (supervisor, is_new) = supervisor(caller)?;
        let channel = HangsUp(hand_over(&supervisor, &job, caller)?);
        let mut has_worked = false;
        let broken = loop {
            match channel.0.receive(&|| caller.patience()) {
                Ok(Reply::Working) => (has_worked = true, caller.show_progress()).1,
                Ok(reply) => return Ok(reply),
                Err(broken) => break broken,
            }
        };
        if broken == Broken::GaveUp {
            return Err(NoWorker::Failed(caller.why_it_gave_up()));
        }
        SUPERVISOR.get().lock().take_if(|current| Arc::ptr_eq(current, &supervisor));
        // An older one may have left for being idle, just as the job came.
        if (is_new || has_worked) && std::mem::replace(&mut has_been_killed, true) {
            return Err(NoWorker::Failed(
                ErrorKind::Compilation.because("the worker was killed twice"),
            ));
        }
    }
}

/// For work that has no answer. It is dropped if the supervisor has left.
pub fn tell(work: Work, caller: &Caller) {
    let supervisor = SUPERVISOR.get().lock().clone();
    let _ = supervisor
        .filter(|known| known.is_there())
        .map(|known| hand_over(&known, &caller.job(work), caller));
}

/// The supervisor, and whether it was started just now.
fn supervisor(caller: &Caller) -> Result<(Arc<Supervisor>, bool), NoWorker> {
    launch::reap_orphans();
    let mut current = SUPERVISOR.get().lock();
    match current.clone().filter(|known| known.is_there() && known.is_the_chosen_one()) {
        Some(known) => Ok((known, false)),
        None => Ok((current.insert(Supervisor::start(caller.context)?.into()).clone(), true)),
    }
}

/// A failure to send shows in the answer.
fn hand_over(supervisor: &Supervisor, job: &Job, caller: &Caller) -> Result<Channel, NoWorker> {
    let (ours, theirs) = Channel::pair().map_err(NoWorker::cannot_start)?;
    let patience = || caller.patience();
    let sent = supervisor.control().send_with(&(), &[theirs.as_fd()], &patience);
    drop(theirs);
    let _ = sent.and_then(|()| ours.send(job, &patience));
    Ok(ours)
}

struct HangsUp(Channel);

impl Drop for HangsUp {
    fn drop(&mut self) {
        self.0.hang_up();
    }
}
