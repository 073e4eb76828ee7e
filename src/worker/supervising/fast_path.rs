//! A request that checkpoints can serve, and the plan for each of its attempts.

use super::checkpoints::{Checkpoint, Checkpoints, RootClaim, Search};
use super::recovery::Setback;
use super::route::{self, Ambition, Choice, Route, Stock};
use super::zygote::Zygote;
use crate::codec::digest;
use crate::compiler::stage::Stage;
use crate::compiler::unit::{self, Unit};
use crate::model::{Assumption, Compile, Request, Role, cxx};
use crate::protocol::Patience;
use crate::reuse::cuts::Cut;
use crate::reuse::eligibility::{self, Openings};
use crate::reuse::macros::Macros;
use crate::reuse::plan::{self, Agreement, Step};
use crate::reuse::tree::{Opening, Program};
use crate::reuse::{Declined, parts};
use crate::worker::messages::{Order, Plan};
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
}

/// How an attempt sets out.
pub struct Start<'a> {
    pub route: Route,
    pub checkpoint: Option<Checkpoint>,
    pub root_claim: Option<RootClaim<'a>>,
    /// A plain compile has none.
    pub order: Option<Order>,
    /// Why it reuses no more than it does.
    pub declined: Option<Declined>,
}

impl Start<'_> {
    pub fn plain(declined: Option<Declined>) -> Self {
        Self { route: Route::Plain, checkpoint: None, root_claim: None, order: None, declined }
    }
}

impl<'a> FastPath<'a> {
    pub fn new(
        checkpoints: &'a Checkpoints,
        (request, compile): (&'a Arc<Request>, &'a Compile),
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
        let macros = Macros::movable(compile, |name| !can_move || zygote.root_needs(name));
        let skips_clean_up = !broken.contains(&Assumption::SkippedCleanUp);
        let unit = Unit::padded(compile, macros.other_flags(compile), size, skips_clean_up);
        let root = digest(&(
            zygote.serial,
            &request.context.working_folder,
            &compile.target,
            compile.product,
            size,
            unit.command_line(&stage),
        ));
        let (name, text) = (source.name.clone(), source.text.as_slice().into());
        let program = Arc::new(Program { root, name, text, macros });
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
        })
    }

    pub fn start(&self, ambition: Ambition, patience: Patience) -> Result<Start<'a>, Setback> {
        let (checkpoints, program) = (self.checkpoints, &self.program);
        loop {
            let refusal = checkpoints.tree.lock().refusal(program);
            // The claim comes first, so that no root can appear unseen between the two.
            let root_claim = checkpoints.claim_missing_root(program.root);
            let is_root_only = ambition == Ambition::RootOnly;
            let search = checkpoints.search(program, &self.stage, is_root_only, patience)?;
            let stock = Stock {
                is_root_refused: refusal.as_ref().is_some_and(|(opening, _)| opening.slot == 0),
                deepest: search.deepest.as_ref().map(|found| found.opening.slot),
                is_root_under_way: root_claim.is_none(),
            };
            let (refused, reason) = refusal.unzip();
            match route::choose(stock) {
                Choice::WaitForRoot => checkpoints.wait_for_root(program.root, patience)?,
                Choice::Take(Route::Plain) => return Ok(Start::plain(reason)),
                Choice::Take(route) => {
                    let refused = refused.map_or(usize::MAX, |opening| opening.cut.offset);
                    let refused = if is_root_only { 0 } else { refused };
                    let (cuts, left_out) = self.cuts(&search, refused);
                    let plan = Plan {
                        request: self.request.clone(),
                        macros: program.macros.clone(),
                        steps: self.steps(&search, &cuts, ambition, patience).into(),
                        skips_clean_up: self.skips_clean_up,
                    };
                    let declined = reason.or(search.passed_over).or(left_out);
                    let checkpoint = search.deepest;
                    let order = Some(Order::Compile(plan));
                    return Ok(Start { route, checkpoint, root_claim, order, declined });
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
    fn cuts(&self, search: &Search, refused: usize) -> (Vec<Cut>, Option<Declined>) {
        let (start, text) = (self.opening(search), &self.program.text);
        let mut left_out = match &self.openings {
            Openings::Any => None,
            Openings::OnlyDirectives(reason) | Openings::None(reason) => Some(reason.clone()),
        };
        let mut cuts = plan::cuts(text, &start, self.agreement, &self.openings, refused);
        cuts.retain(|cut| {
            parts::check_warnings(text, *cut).map_err(|why| left_out = Some(why)).is_ok()
        });
        if start.slot == 0 && self.has_forced_includes() && refused > 0 {
            cuts.insert(0, Cut::default());
        }
        (cuts, left_out)
    }

    fn steps(
        &self,
        search: &Search,
        cuts: &[Cut],
        ambition: Ambition,
        patience: Patience,
    ) -> Vec<Step> {
        let may_read_the_users_files =
            self.compile.options.has(&Role::IncludeFolder) || self.has_forced_includes();
        let headers_need = |cut: Cut, name: &[u8]| {
            if ambition == Ambition::EarlyMacros {
                true
            } else if cut.includes == 0 && !self.has_forced_includes() {
                false
            } else if let Some(is_needed) = search.recall(cut, name, patience) {
                is_needed
            } else {
                // A macro that comes too early costs a later program its opening, but one that
                // comes too late costs this one a second parse.
                let mut in_memory = self.compile.source.headers.values();
                may_read_the_users_files
                    || cut.follows_computed_include
                    || in_memory.any(|text| cxx::mentions(text, name))
            }
        };
        plan::steps(&self.program, &self.opening(search).macros, cuts, headers_need)
    }
}
