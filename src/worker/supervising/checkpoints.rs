//! The checkpoints that all of a host's threads share, with their processes and spare forks.

use super::attempt::Position;
use super::process::{Fork, Forker};
use crate::codec::Digest;
use crate::compiler::stage::Stage;
use crate::machine;
use crate::protocol::Patience;
use crate::reuse::cuts::Cut;
use crate::reuse::macros::Vocabulary;
use crate::reuse::tree::{self, Opening, Program, Tree};
use crate::reuse::{Declined, parts};
use crate::worker::messages::{Order, Report};
use parking_lot::{Condvar, Mutex};
use std::collections::HashSet;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

/// Checkpoints take no more than this, nor more than a quarter of the memory that is to be had.
const LARGEST_BUDGET: u64 = 320 << 20;

pub struct Paused {
    pub forker: Forker,
    pub words: OnceLock<Result<Vocabulary, Declined>>,
}

pub type Checkpoint = Arc<tree::Checkpoint<Paused>>;

/// A process takes milliseconds to reap, so none is dropped under these locks.
#[derive(Default)]
pub struct Checkpoints {
    pub tree: Mutex<Tree<Paused>>,
    /// The oldest come first.
    spares: Mutex<Vec<(Checkpoint, Fork)>>,
    /// The last checkpoint that the last compile passed.
    latest: Mutex<Weak<tree::Checkpoint<Paused>>>,
    roots_under_way: Mutex<HashSet<Digest>>,
    root_ended: Condvar,
}

/// The right to make a root. Others who need it wait until this is dropped.
pub struct RootClaim<'a>(&'a Checkpoints, Digest);

impl Drop for RootClaim<'_> {
    fn drop(&mut self) {
        self.0.roots_under_way.lock().remove(&self.1);
        self.0.root_ended.notify_all();
    }
}

impl Checkpoints {
    /// The deepest one from which the program can go on. `passed_over` gets why deeper ones cannot.
    pub fn deepest(
        &self,
        program: &Program,
        stage: &Stage,
        patience: Patience,
        passed_over: &mut Option<Declined>,
    ) -> Option<Checkpoint> {
        let candidates = self.tree.lock().candidates(program);
        let fits = |checkpoint: &Checkpoint| {
            let (opening, old) = (&checkpoint.opening, &checkpoint.opening.program.macros);
            checkpoint.check_headers(stage)?;
            if opening.slot == 0 {
                return Ok(());
            }
            parts::check_text(&program.text, opening.cut)?;
            match *old == program.macros {
                true => Ok(()),
                false => old.check_change(&program.macros, checkpoint.process.words(patience)?),
            }
        };
        let found = candidates.into_iter().find(|checkpoint| {
            let verdict = fits(checkpoint);
            *passed_over = passed_over.take().or(verdict.clone().err());
            verdict.is_ok()
        })?;
        self.tree.lock().mark_used(&found);
        Some(found)
    }

    pub fn claim_root(&self, root: Digest) -> Option<RootClaim<'_>> {
        self.roots_under_way.lock().insert(root).then(|| RootClaim(self, root))
    }

    pub fn wait_for_root(&self, root: Digest, patience: Patience) {
        let mut under_way = self.roots_under_way.lock();
        while let Some(wait) = patience().filter(|_| under_way.contains(&root)) {
            self.root_ended.wait_for(&mut under_way, wait);
        }
    }

    pub fn add(&self, checkpoint: &Checkpoint) {
        let held = self.tree.lock().size();
        let budget = LARGEST_BUDGET.min(machine::available_memory().saturating_add(held) / 4);
        // One that cannot stay must not push the others out first.
        if checkpoint.size_with_ancestors() <= budget {
            let evicted = self.tree.lock().add(checkpoint, budget);
            self.dismiss(&evicted);
        }
    }

    pub fn remove(&self, checkpoint: &Checkpoint) {
        let removed = self.tree.lock().remove(checkpoint);
        self.dismiss(&removed);
    }

    /// With no cut, the program's macros or options rule out even the root.
    pub fn refuse(&self, position: Position, cut: Option<Cut>, reason: Declined) {
        let opening = Opening {
            program: position.program,
            slot: cut.is_some().into(),
            cut: cut.unwrap_or_default(),
        };
        let removed = self.tree.lock().refuse(opening, reason);
        self.dismiss(&removed);
    }

    pub fn drop_all(&self) {
        let evicted = self.tree.lock().shrink_to(0);
        self.dismiss(&evicted);
    }

    fn dismiss(&self, gone: &[Checkpoint]) {
        let is_gone =
            |(of, _): &mut (Checkpoint, Fork)| gone.iter().any(|gone| Arc::ptr_eq(gone, of));
        let spares: Vec<_> = self.spares.lock().extract_if(.., is_gone).collect();
        drop(spares);
    }

    pub fn take_spare(&self, checkpoint: &Checkpoint) -> Option<Fork> {
        let mut spares = self.spares.lock();
        let at = spares.iter().position(|(of, _)| Arc::ptr_eq(of, checkpoint))?;
        let (_, spare) = spares.remove(at);
        drop(spares);
        // One that was killed has closed its channel.
        (!spare.channel.has_news(Duration::ZERO)).then_some(spare)
    }

    /// Forks ahead of the next request, so that the page faults fall on a core that is idle now.
    /// There are at most `most` spares then, as each takes memory.
    pub fn prepare_spare(&self, checkpoint: &Checkpoint, most: usize, patience: Patience) {
        // A spare that is not used slows the compile beside it, so the need must have recurred.
        let before = std::mem::replace(&mut *self.latest.lock(), Arc::downgrade(checkpoint));
        if before.as_ptr() != Arc::as_ptr(checkpoint) {
            return;
        }
        let Ok(spare) = checkpoint.process.forker.fork(true, patience) else { return };
        let mut spares = self.spares.lock();
        spares.push((checkpoint.clone(), spare));
        let excess = spares.len().saturating_sub(most);
        let oldest: Vec<_> = spares.drain(..excess).collect();
        drop(spares);
        drop(oldest);
    }
}

impl Paused {
    /// The words of all that it has read. Only a change of macros needs them.
    fn words(&self, patience: Patience) -> Result<&Vocabulary, Declined> {
        let ask = || {
            let fork = self.forker.fork(false, patience).or(Err(Declined::Lost))?;
            let sent = fork.channel.send(&Order::ListWords, patience);
            match sent.and_then(|()| fork.channel.receive(patience)) {
                Ok(Report::Words(words)) => Ok(words),
                _ => Err(Declined::Lost),
            }
        };
        self.words.get_or_init(ask).as_ref().map_err(Clone::clone)
    }
}
