//! A request that checkpoints can serve, and the plan for each of its attempts.

use super::checkpoints::{Checkpoint, Checkpoints, Recalled, RootClaim, Search};
use super::recovery::Setback;
use super::route::{self, Ambition, Choice, Inventory, Route};
use super::zygote::Zygote;
use crate::codec::digest;
use crate::compiler::stage::Stage;
use crate::compiler::unit::{self, Unit};
use crate::model::{Assumption, Compile, Request, Role};
use crate::protocol::TimeLeft;
use crate::reuse::cuts::Cut;
use crate::reuse::eligibility::{self, Openings};
use crate::reuse::includes::Includes;
use crate::reuse::macros::Macros;
use crate::reuse::plan::{self, Agreement, Step};
use crate::reuse::tree::{Opening, Program};
use crate::reuse::{Declined, parts};
use crate::worker::messages::{Order, Plan};
use std::collections::HashMap;
use std::sync::Arc;

pub struct FastPath<'a> {
    checkpoints: &'a Checkpoints,
    request: &'a Arc<Request>,
    compile: &'a Compile,
    pub program: Arc<Program>,
    stage: Stage,
    openings: Openings,
    agreement: Agreement,
    skips_clean_up: bool,
    prunes_libraries: bool,
}

/// Where an attempt starts, and with which order.
pub struct StartingPoint<'a> {
    pub route: Route,
    pub checkpoint: Option<Checkpoint>,
    pub root_claim: Option<RootClaim<'a>>,
    /// A plain compile has none.
    pub order: Option<Order>,
    /// Why it reuses no more than it does.
    pub declined: Option<Declined>,
}

impl StartingPoint<'_> {
    pub fn plain(declined: Option<Declined>) -> Self {
        Self { route: Route::Plain, checkpoint: None, root_claim: None, order: None, declined }
    }
}

impl<'a> FastPath<'a> {
    pub fn new(
        checkpoints: &'a Checkpoints,
        request: &'a Arc<Request>,
        compile: &'a Compile,
        zygote: &Zygote,
        broken: &[Assumption],
    ) -> Result<Self, Declined> {
        let source = &compile.source;
        let openings = eligibility::for_checkpoints(request, compile, broken)?;
        let size = unit::padded_size(source).ok_or(Declined::TooLong)?;
        let stage = Stage::in_memory(source).or(Err(Declined::BadHeaderName))?;
        if !stage.has_builtin_header() {
            return Err(Declined::NoBuiltinHeader);
        }
        let can_move = !broken.contains(&Assumption::IdentifierTable);
        let header_needs = |name: &[u8]| !can_move || zygote.root_needs(name);
        let mut macros = Macros::movable(compile, header_needs);
        if openings.may_define_macros() {
            macros.add_settings(compile, header_needs);
        }
        let skips_clean_up = !broken.contains(&Assumption::SkippedCleanUp);
        let unit = Unit::padded(compile, macros.other_flags(compile), size, skips_clean_up);
        let whole = digest(&(
            zygote.serial,
            &request.context.working_folder,
            &compile.target,
            compile.product,
            size,
            unit.command_line(&stage),
        ));
        let pruned = digest(&(whole, "pruned"));
        let prunes_libraries = eligibility::for_pruning(compile, broken)
            && !checkpoints.too_pruned.lock().contains(&pruned);
        let root = if prunes_libraries { pruned } else { whole };
        let text = macros.taken_out_of(&source.text).into();
        let program = Arc::new(Program { root, name: source.name.clone(), text, macros });
        let agreement = checkpoints.recent.lock().agreement(&program);
        Ok(Self {
            checkpoints,
            request,
            compile,
            program,
            stage,
            openings,
            agreement,
            skips_clean_up,
            prunes_libraries,
        })
    }

    pub fn start(
        &self,
        ambition: Ambition,
        time_left: TimeLeft,
    ) -> Result<StartingPoint<'a>, Setback> {
        let (checkpoints, program) = (self.checkpoints, &self.program);
        loop {
            let refusal = checkpoints.tree.lock().refusal(program);
            // The claim comes first, so that no root can appear unseen between the two.
            let root_claim = checkpoints.claim_missing_root(program.root);
            let is_root_only = ambition == Ambition::RootOnly;
            let search = checkpoints.search(program, &self.stage, is_root_only, time_left)?;
            let inventory = Inventory {
                is_root_refused: refusal.as_ref().is_some_and(|(opening, _)| opening.slot == 0),
                deepest: search.deepest.as_ref().map(|found| found.opening.slot),
                is_root_under_way: root_claim.is_none(),
            };
            let (refused, reason) = refusal.unzip();
            match route::choose(inventory) {
                Choice::WaitForRoot => checkpoints.wait_for_root(program.root, time_left)?,
                Choice::Take(Route::Plain) => return Ok(StartingPoint::plain(reason)),
                Choice::Take(route) => {
                    let refused = refused.map(|opening| opening.cut.offset);
                    let refused = if is_root_only { Some(0) } else { refused };
                    let (mut steps, left_out) = self.steps(&search, refused);
                    self.place_macros(&mut steps, &search, ambition, time_left);
                    let plan = Plan {
                        request: self.request.clone(),
                        macros: program.macros.clone(),
                        steps: steps.into(),
                        skips_clean_up: self.skips_clean_up,
                        prunes_libraries: self.prunes_libraries,
                    };
                    let declined = reason.or(search.passed_over).or(left_out);
                    let checkpoint = search.deepest;
                    let order = Some(Order::Compile(plan));
                    return Ok(StartingPoint { route, checkpoint, root_claim, order, declined });
                }
            }
        }
    }

    fn opening(&self, search: &Search) -> Opening {
        let found = search.deepest.as_ref().map(|found| found.opening.clone());
        found.unwrap_or_else(|| Opening::root(&self.program))
    }

    fn has_forced_includes(&self) -> bool {
        self.compile.options.has(&Role::ForcedInclude)
    }

    /// Where to leave checkpoints, all before `refused`, and why there are no more.
    fn steps(&self, search: &Search, refused: Option<usize>) -> (Vec<Step>, Option<Declined>) {
        let start = self.opening(search);
        let text = &self.program.text;
        let mut left_out = self.openings.reason().cloned();
        let volatile = search.volatile_from(&self.checkpoints.recent.lock());
        let mut steps = plan::steps(text, &start, self.agreement, &self.openings, refused);
        steps.retain(|Step { cut, .. }| {
            if cut.offset >= volatile {
                return false;
            }
            let Err(reason) = parts::check_warnings(text, *cut) else { return true };
            left_out = Some(reason);
            false
        });
        if start.slot == 0 && self.has_forced_includes() && refused != Some(0) {
            steps.insert(0, Step::default());
        }
        (steps, left_out)
    }

    /// Chooses the step that defines each macro. If that is too early, a program with another value
    /// cannot share the opening. If it is too late, this program must be parsed again.
    fn place_macros(
        &self,
        steps: &mut [Step],
        search: &Search,
        ambition: Ambition,
        time_left: TimeLeft,
    ) {
        let program = &self.program;
        let Compile { source, options, .. } = self.compile;
        if steps.is_empty() || program.macros.is_empty() {
            return;
        }
        let includes = Includes::of(&program.text, source, options.has(&Role::IncludeFolder));
        let first_needs: HashMap<_, _> =
            program.macros.names().map(|name| (&name[..], includes.first_to_need(name))).collect();
        let guess =
            |cut: Cut, name: &[u8]| self.has_forced_includes() || first_needs[name] < cut.offset;
        let headers_need = |cut: Cut, name: &[u8]| {
            if ambition == Ambition::EarlyMacros {
                return true;
            } else if cut.includes == 0 && !self.has_forced_includes() {
                return false;
            }
            match search.recall(cut, name, time_left) {
                Some(Recalled::NotNeeded) => false,
                // If the guess cannot say where, it may be anywhere.
                Some(Recalled::NeededBefore(end)) => guess(cut, name) || !guess(end, name),
                None => guess(cut, name),
            }
        };
        plan::place_macros(program, &self.opening(search).macros, steps, headers_need);
    }
}
