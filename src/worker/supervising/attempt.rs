//! One order to one fork, and the checkpoints that it leaves.

use super::Watch;
use super::checkpoints::{Checkpoint, Checkpoints, Paused, RootClaim};
use super::process::{FORK_TIMEOUT, Fork, Forker, Process};
use super::recovery::Setback;
use crate::compiler::log::last_words;
use crate::machine::limits;
use crate::model::Outcome;
use crate::protocol::{Broken, Channel, TimeLeft, within};
use crate::reuse::tree::{self, Opening, Program};
use crate::worker::messages::{ForkReply, NewCheckpoint, Order};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;

/// Where a compile is in the tree. It moves down as the compile leaves checkpoints.
#[derive(Default)]
pub struct Position<'a> {
    pub checkpoint: Option<Checkpoint>,
    pub _root_claim: Option<RootClaim<'a>>,
}

impl Position<'_> {
    pub fn move_to(
        &mut self,
        (new, forker): (NewCheckpoint, Forker),
        program: &Arc<Program>,
        checkpoints: &Checkpoints,
    ) {
        let NewCheckpoint { slot, step, staged_lookups, size, cost } = new;
        let checkpoint = Arc::new(tree::Checkpoint {
            process: Paused::new(forker),
            opening: Opening { program: program.clone(), slot, cut: step.cut, macros: step.macros },
            parent: self.checkpoint.take(),
            staged_lookups,
            size,
            cost,
            uses: Default::default(),
        });
        checkpoints.add(&checkpoint);
        *self = Self { checkpoint: Some(checkpoint), _root_claim: None };
    }
}

impl Fork {
    /// Gives the order, and waits for the outcome. `meanwhile` runs once the order is sent, and
    /// again with each checkpoint that the fork leaves.
    pub fn carry_out(
        &mut self,
        order: &Order,
        watch: &Watch,
        mut meanwhile: impl FnMut(Option<(NewCheckpoint, Forker)>),
    ) -> Result<Outcome, Setback> {
        let time_left = || watch.time_left_with(&self.process);
        let folder: Vec<_> = watch.folder.iter().map(AsFd::as_fd).collect();
        let last = self
            .channel
            .send_with(&(order, &watch.principal), &folder, &time_left)
            .and_then(|()| {
                meanwhile(None);
                self.final_reply(&time_left, |left| meanwhile(Some(left)))
            });
        match last {
            Ok(ForkReply::Done(outcome)) => Ok(*outcome),
            Ok(ForkReply::Objects(objection, reason)) => Err(Setback::Objection(objection, reason)),
            Ok(_) => unreachable!("a fork answers the order that it got"),
            Err(Broken::GaveUp) => {
                // It may have left a checkpoint just now, which must be reaped too.
                self.process.kill();
                let _ = self.final_reply(&within(FORK_TIMEOUT), drop);
                Err(watch.why_it_gave_up())
            }
            Err(Broken::Closed) => Err(self.cause_of_death(watch)),
        }
    }

    /// Reads replies up to the last, and passes each checkpoint on the way to `keep`.
    fn final_reply(
        &self,
        time_left: TimeLeft,
        mut keep: impl FnMut((NewCheckpoint, Forker)),
    ) -> Result<ForkReply, Broken> {
        loop {
            let (reply, mut passed) = self.channel.receive_with(time_left)?;
            let ForkReply::Checkpoint(new) = reply else { return Ok(reply) };
            if let Some(control) = passed.pop().map(Channel)
                && let Ok(process) = Process::announced_on(&control)
            {
                keep((new, Forker { control, _process: process }));
            }
        }
    }

    fn cause_of_death(&mut self, watch: &Watch) -> Setback {
        const NO_MEMORY: [&str; 3] = ["out of memory", "bad_alloc", "memory allocation of"];
        // If the fault was at our end of the channel, the fork is still alive.
        if !self.channel.is_closed() {
            self.process.kill();
        }
        let status = self.process.wait();
        let last_words = last_words(&self.printed());
        match status.signal() {
            Some(libc::SIGKILL) if super::watch::has_seen_a_new_oom_kill() => {
                watch.out_of_memory(limits::memory().limit)
            }
            Some(libc::SIGKILL | libc::SIGTERM | libc::SIGINT | libc::SIGHUP) => {
                Setback::Killed(status)
            }
            _ if NO_MEMORY.iter().any(|words| last_words.contains(words)) => {
                watch.out_of_memory(limits::on_allocation())
            }
            _ => Setback::Crashed(status, last_words),
        }
    }
}
