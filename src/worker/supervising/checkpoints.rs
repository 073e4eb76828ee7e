//! The checkpoints that all requests share, with their processes and spare forks.

use super::budget::Budget;
use super::process::{Fork, Forker};
use super::recovery::Setback;
use crate::codec::Digest;
use crate::compiler::stage::Stage;
use crate::protocol::TimeLeft;
use crate::reuse::cuts::Cut;
use crate::reuse::macros::Identifiers;
use crate::reuse::plan::RecentPrograms;
use crate::reuse::tree::{self, Opening, Program, Size, Tree};
use crate::reuse::{Declined, parts};
use crate::worker::messages::{ForkReply, Objection, Order, Principal};
use parking_lot::{Condvar, Mutex};
use std::collections::HashSet;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

/// A checkpoint goes when this many programs in a row had to be compiled again without it.
const MOST_DOUBTS: usize = 3;

pub struct Paused {
    pub forker: Forker,
    identifiers: OnceLock<Identifiers>,
    /// Those programs, by the digests of their texts.
    doubts: Mutex<HashSet<Digest>>,
}

pub type Checkpoint = Arc<tree::Checkpoint<Paused>>;

/// A process takes milliseconds to reap, so none is dropped under these locks.
#[derive(Default)]
pub struct Checkpoints {
    pub tree: Mutex<Tree<Paused>>,
    budget: Mutex<Budget>,
    pub recent: Mutex<RecentPrograms>,
    /// The roots whose device libraries lack a function that a program has called.
    pub too_pruned: Mutex<HashSet<Digest>>,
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

/// What the tree has for a program.
#[derive(Default)]
pub struct Search {
    /// The deepest checkpoint from which it can go on.
    pub deepest: Option<Checkpoint>,
    /// Why a deeper one does not fit.
    pub passed_over: Option<Declined>,
    /// Those that have read more of its text, but under other macros or files. The deepest come first.
    deeper: Vec<Checkpoint>,
}

/// What became of a macro when a text was read before.
pub enum Recalled {
    NotNeeded,
    NeededBefore(Cut),
}

impl Search {
    /// Whether the text up to `cut` needed this macro when it was last read. The answer comes from
    /// the nearest checkpoint at or after `cut`, if there is one.
    pub fn recall(&self, cut: Cut, name: &[u8], time_left: TimeLeft) -> Option<Recalled> {
        let ends = self.deeper.iter().map(|checkpoint| checkpoint.opening.cut);
        let end = ends.filter(|end| end.offset >= cut.offset).min_by_key(|end| end.offset)?;
        let mut witnesses = self.deeper.iter().filter(|one| one.opening.cut == end);
        let newest = witnesses.next()?.process.identifiers(time_left).ok()?;
        let mut older = witnesses.filter_map(|one| one.process.identifiers.get());
        Some(match newest.may_need(name) || older.any(|identifiers| identifiers.may_need(name)) {
            true => Recalled::NeededBefore(end),
            false => Recalled::NotNeeded,
        })
    }

    /// The offset from which no checkpoint is worth leaving, as macros or headers seem to differ in
    /// each program: two recent programs have left checkpoints there that were never used.
    pub fn volatile_from(&self, recent: &RecentPrograms) -> usize {
        let mut unused = self.deeper.iter().rev().filter(|checkpoint| {
            !checkpoint.has_served() && recent.has(&checkpoint.opening.program)
        });
        let Some(first) = unused.next() else { return usize::MAX };
        let second = unused.find(|one| !Arc::ptr_eq(&one.opening.program, &first.opening.program));
        second.map_or(usize::MAX, |checkpoint| checkpoint.opening.cut.offset)
    }
}

impl Checkpoints {
    /// Finds the deepest checkpoint that fits the program, and marks it as used.
    pub fn search(
        &self,
        program: &Program,
        stage: &Stage,
        is_root_only: bool,
        time_left: TimeLeft,
    ) -> Result<Search, Setback> {
        let mut search = Search::default();
        let candidates = self.tree.lock().candidates(program);
        for checkpoint in candidates {
            let is_root = checkpoint.opening.slot == 0;
            if is_root_only && !is_root {
                continue;
            }
            let Err(reason) = check_fit(&checkpoint, program, stage, time_left) else {
                self.tree.lock().mark_used(&checkpoint);
                return Ok(Search { deepest: Some(checkpoint), ..search });
            };
            match reason {
                _ if time_left().is_none() => return Err(Setback::Cancelled),
                Declined::MacroSeen(_) if is_root => {
                    return Err(Setback::Objection(Objection::MacroInRoot, reason));
                }
                Declined::Lost => self.remove(&checkpoint),
                _ if is_root => return Err(Setback::Objection(Objection::BadRoot, reason)),
                _ => search.deeper.push(checkpoint),
            }
            search.passed_over.get_or_insert(reason);
        }
        Ok(search)
    }

    /// There is no claim if the root exists, or another request is making it.
    pub fn claim_missing_root(&self, root: Digest) -> Option<RootClaim<'_>> {
        let mut under_way = self.roots_under_way.lock();
        (!self.tree.lock().has_root(root) && under_way.insert(root)).then(|| RootClaim(self, root))
    }

    pub fn wait_for_root(&self, root: Digest, time_left: TimeLeft) -> Result<(), Setback> {
        let mut under_way = self.roots_under_way.lock();
        while under_way.contains(&root) {
            self.root_ended.wait_for(&mut under_way, time_left().ok_or(Setback::Cancelled)?);
        }
        Ok(())
    }

    pub fn budget(&self) -> Budget {
        *self.budget.lock()
    }

    pub fn set_budget(&self, budget: Budget) {
        *self.budget.lock() = budget;
        self.shrink_to(budget.into(), budget.spares);
    }

    /// The bytes and the processes that checkpoints and spares take.
    pub fn held(&self) -> (u64, usize) {
        let Size { bytes, count } = self.tree.lock().size();
        (bytes, count + self.spares.lock().len())
    }

    pub fn add(&self, checkpoint: &Checkpoint) {
        let most = self.budget().into();
        // One that cannot stay must not push the others out first.
        if checkpoint.size_with_ancestors().fits_in(most) {
            let evicted = self.tree.lock().add(checkpoint, most);
            self.drop_spares_of(&evicted);
        }
    }

    pub fn remove(&self, checkpoint: &Checkpoint) {
        let removed = self.tree.lock().remove(checkpoint);
        self.drop_spares_of(&removed);
    }

    /// Counts a program whose result the checkpoint may have changed. Most often the program has a
    /// fault of its own, such as an `#if` that it never closes.
    pub fn doubt(&self, checkpoint: &Checkpoint, program: &Program, reason: Declined) {
        let mut doubts = checkpoint.process.doubts.lock();
        doubts.insert(blake3::hash(&program.text));
        if doubts.len() >= MOST_DOUBTS && checkpoint.opening.slot > 0 {
            self.refuse(checkpoint.opening.clone(), reason);
        }
    }

    pub fn refuse(&self, opening: Opening, reason: Declined) {
        let removed = self.tree.lock().refuse(opening, reason);
        self.drop_spares_of(&removed);
    }

    /// Drops all checkpoints and spares, and tells whether there were any.
    pub fn drop_all(&self) -> bool {
        let (_, processes) = self.held();
        self.shrink_to(Size::default(), 0);
        processes > 0
    }

    fn shrink_to(&self, most: Size, most_spares: usize) {
        let evicted = self.tree.lock().shrink_to(most);
        self.drop_spares_of(&evicted);
        self.keep_spares(most_spares);
    }

    /// Drops the oldest spares until at most `most` remain.
    fn keep_spares(&self, most: usize) {
        let mut spares = self.spares.lock();
        let excess = spares.len().saturating_sub(most);
        let oldest: Vec<_> = spares.drain(..excess).collect();
        drop(spares);
        drop(oldest);
    }

    /// Drops the spares of checkpoints that have left the tree.
    fn drop_spares_of(&self, gone: &[Checkpoint]) {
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
        (!spare.channel.is_readable(Duration::ZERO)).then_some(spare)
    }

    /// Forks ahead of the next request, so that the page faults fall on a core that is idle now.
    /// There are at most `most` spares then, as each takes memory.
    pub fn prepare_spare(&self, checkpoint: &Checkpoint, most: usize, time_left: TimeLeft) {
        // A spare that is not used slows the compile beside it, so one is made only when two
        // compiles in a row have ended at this checkpoint.
        let before = std::mem::replace(&mut *self.latest.lock(), Arc::downgrade(checkpoint));
        let most = most.min(self.budget().spares);
        if before.as_ptr() != Arc::as_ptr(checkpoint) || most == 0 {
            return;
        }
        let Ok(spare) = checkpoint.process.forker.fork(true, time_left) else { return };
        self.spares.lock().push((checkpoint.clone(), spare));
        self.keep_spares(most);
    }
}

impl From<Budget> for Size {
    fn from(budget: Budget) -> Self {
        Self { bytes: budget.checkpoint_bytes, count: budget.checkpoints }
    }
}

/// Fails unless the program's macros and in-memory headers agree with what the checkpoint has read.
fn check_fit(
    checkpoint: &Checkpoint,
    program: &Program,
    stage: &Stage,
    time_left: TimeLeft,
) -> Result<(), Declined> {
    let Opening { cut, macros: defined, .. } = &checkpoint.opening;
    if let Some(name) = defined.changed_in(&program.macros).next() {
        return Err(Declined::MacroChanged(name.clone()));
    }
    checkpoint.check_headers(stage)?;
    if cut.offset > 0 {
        parts::check_warnings(&program.text, *cut)?;
    }
    let pending = program.macros.without(defined);
    if !pending.is_empty()
        && let Some(name) = pending.first_seen(checkpoint.process.identifiers(time_left)?)
    {
        return Err(Declined::MacroSeen(name.clone()));
    }
    Ok(())
}

impl Paused {
    pub fn new(forker: Forker) -> Self {
        Self { forker, identifiers: OnceLock::new(), doubts: Mutex::default() }
    }

    pub fn forget_doubts(&self) {
        self.doubts.lock().clear();
    }

    fn identifiers(&self, time_left: TimeLeft) -> Result<&Identifiers, Declined> {
        if let Some(known) = self.identifiers.get() {
            return Ok(known);
        }
        let fork = self.forker.fork(false, time_left).or(Err(Declined::Lost))?;
        let sent = fork.channel.send(&(Order::ListIdentifiers, Principal::default()), time_left);
        match sent.and_then(|()| fork.channel.receive(time_left)) {
            Ok(ForkReply::Identifiers(found)) => Ok(self.identifiers.get_or_init(|| found)),
            Ok(ForkReply::Objects(_, reason)) => Err(reason),
            _ => Err(Declined::Lost),
        }
    }
}
