//! One order to one fork, and how that ended.

use super::checkpoints::{Checkpoint, Paused, RootClaim};
use super::process::{Fork, Forker, Process};
use super::{Supervisor, Watch};
use crate::machine;
use crate::protocol::{Broken, Channel};
use crate::reuse::tree::{self, Opening, Program};
use crate::worker::messages::{NewCheckpoint, Order, Report};
use std::os::fd::BorrowedFd;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub enum Ending {
    Reported(Report),
    Died(ExitStatus),
    /// The watch has run out of patience.
    Abandoned,
}

/// Where a compile is in the tree. It moves down as the compile leaves checkpoints.
pub struct Position<'a> {
    pub program: Arc<Program>,
    pub checkpoint: Option<Checkpoint>,
    pub root_claim: Option<RootClaim<'a>>,
}

impl Fork {
    /// Gives the order, and waits for the last report. `meanwhile` runs once the order is sent, and
    /// again with each checkpoint that the fork leaves.
    pub fn carry_out(
        &mut self,
        order: &Order,
        files: &[BorrowedFd],
        watch: &Watch,
        mut meanwhile: impl FnMut(Option<(NewCheckpoint, Forker)>),
    ) -> Ending {
        let patience = || watch.patience_with(&self.process);
        let last = self.channel.send_with(order, files, &patience).and_then(|()| {
            meanwhile(None);
            loop {
                match self.channel.receive_with(&patience)? {
                    (Report::Checkpoint(new), mut passed) => {
                        let process = Process::adopt(new.process);
                        meanwhile(passed.pop().map(|socket| {
                            (new, Forker { control: Channel(socket), _process: process })
                        }));
                    }
                    (report, _) => return Ok(report),
                }
            }
        });
        match last {
            Ok(report) => Ending::Reported(report),
            Err(Broken::GaveUp) => Ending::Abandoned,
            Err(Broken::Closed) => Ending::Died(self.process.wait()),
        }
    }
}

impl Supervisor {
    /// Carries out an `Order::Compile`, and keeps the checkpoints that it leaves.
    pub(super) fn follow(
        &self,
        fork: &mut Fork,
        order: &Order,
        position: &mut Position,
        watch: &Watch,
    ) -> Ending {
        let Order::Compile(plan) = order else { unreachable!("only a compile has a position") };
        let mut is_spare_due = true;
        fork.carry_out(order, &[], watch, |left| {
            if let Some((NewCheckpoint { slot, cut, staged_looks, size, .. }, forker)) = left {
                let checkpoint = Arc::new(tree::Checkpoint {
                    process: Paused { forker, words: Default::default() },
                    opening: Opening { program: position.program.clone(), slot, cut },
                    parent: position.checkpoint.take(),
                    staged_looks,
                    size,
                });
                self.checkpoints.add(&checkpoint);
                (position.checkpoint, position.root_claim) = (Some(checkpoint), None);
            }
            // The next request is likely to need the last checkpoint that this one passes.
            let is_last =
                |at: &&Checkpoint| plan.cuts.last().is_none_or(|last| *last == at.opening.cut);
            let compiles = self.compiles.load(Relaxed);
            if let Some(checkpoint) = position.checkpoint.as_ref().filter(is_last)
                && std::mem::take(&mut is_spare_due)
                && compiles < machine::cores()
            {
                self.checkpoints.prepare_spare(checkpoint, compiles + 1, &|| watch.patience());
            }
        })
    }
}
