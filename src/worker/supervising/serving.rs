//! From a request to its outcome: attempts, each simpler than the last, until one gives it.

use super::attempt::Position;
use super::checkpoints::Checkpoints;
use super::fast_path::{FastPath, StartingPoint};
use super::process::Fork;
use super::recovery::{Attempts, Repair, Setback, recover};
use super::route::{Ambition, Route};
use super::zygote::Zygote;
use super::{Supervisor, Watch, link_root};
use crate::model::{Assumption, Outcome, Request, Task};
use crate::reuse::Declined;
use crate::reuse::cuts::Cut;
use crate::reuse::tree::{Opening, Program};
use crate::worker::messages::{Objection, Order};
use std::sync::Arc;
use std::time::Instant;

/// What the attempts of a request run on.
#[derive(Clone, Copy)]
pub struct Server<'a> {
    pub supervisor: &'a Supervisor,
    pub checkpoints: &'a Checkpoints,
    /// The assumptions that do not hold for the compiler.
    pub broken: &'a [Assumption],
    pub watch: &'a Watch<'a>,
}

/// The state of one request, across its attempts.
struct Serving<'a> {
    server: Server<'a>,
    request: &'a Arc<Request>,
    zygote: Arc<Zygote>,
    /// It is worked out once for each root.
    fast_path: Option<Result<FastPath<'a>, Declined>>,
    link: Option<Arc<Program>>,
    remarks: Vec<String>,
    used_forks: Vec<Fork>,
}

/// How far an attempt has come.
struct Progress<'a> {
    route: Route,
    position: Position<'a>,
    cuts: Vec<Cut>,
}

impl<'a> Server<'a> {
    /// Returns the forks too, to be reaped after the reply. Any setback but
    /// [`Setback::ForkUnsupported`] ends up in the outcome's log.
    pub fn serve(
        self,
        request: &'a Arc<Request>,
        zygote: Arc<Zygote>,
        ambition: Ambition,
    ) -> Result<(Outcome, Vec<Fork>), Setback> {
        let mut serving = Serving {
            server: self,
            request,
            zygote,
            fast_path: None,
            link: None,
            remarks: Vec::new(),
            used_forks: Vec::new(),
        };
        let outcome = match serving.run(ambition) {
            Ok(outcome) => outcome,
            Err(Setback::ForkUnsupported) => return Err(Setback::ForkUnsupported),
            Err(setback) => Outcome::failed(setback.into_error()),
        };
        Ok((Outcome { remarks: serving.remarks, ..outcome }, serving.used_forks))
    }
}

impl<'a> Serving<'a> {
    fn run(&mut self, ambition: Ambition) -> Result<Outcome, Setback> {
        let mut attempts = Attempts::first(ambition);
        loop {
            let position = Position::default();
            let mut progress = Progress { route: Route::Plain, position, cuts: Vec::new() };
            let setback = match self.attempt(attempts.ambition, &mut progress) {
                Ok(outcome) => return Ok(outcome),
                Err(setback) => setback,
            };
            let watch = self.server.watch;
            watch.was_disturbed.update(|so_far| so_far || setback.is_transient());
            let (repair, next) = recover(progress.route, &setback, attempts, watch.is_alone());
            self.used_forks.clear();
            self.repair(repair, setback.reason().unwrap_or(Declined::Lost), progress)?;
            let Some(next) = next else { return Err(setback) };
            self.remark("started again", setback.reason());
            attempts = next;
        }
    }

    fn attempt(
        &mut self,
        ambition: Ambition,
        progress: &mut Progress<'a>,
    ) -> Result<Outcome, Setback> {
        let Server { supervisor, checkpoints, watch, .. } = self.server;
        let StartingPoint { route, checkpoint, root_claim, order, declined } =
            self.start(ambition)?;
        let no_checkpoint = match route {
            Route::Plain => declined.as_ref().map(ToString::to_string),
            Route::NewRoot if self.link.is_some() => None,
            Route::NewRoot => Some(Declined::FirstOfItsKind.to_string()),
            Route::FromRoot | Route::FromOpening => None,
        };
        self.remark(
            if order.is_some() { "no deeper checkpoint" } else { "no checkpoint" },
            declined,
        );
        let cuts = match &order {
            Some(Order::Compile(plan)) => plan.steps.iter().map(|step| step.cut).collect(),
            _ => Vec::new(),
        };
        *progress =
            Progress { route, position: Position { checkpoint, _root_claim: root_claim }, cuts };

        let start = Instant::now();
        let time_left = &|| watch.time_left();
        let mut fork = match &progress.position.checkpoint {
            Some(checkpoint) if let Some(spare) = checkpoints.take_spare(checkpoint) => spare,
            Some(checkpoint) => checkpoint.process.forker.fork(false, time_left)?,
            None => self.zygote.forker.fork(false, time_left)?,
        };
        let order = match order {
            Some(order) => order,
            None if ambition == Ambition::Frugal => Order::Frugal(self.request.clone()),
            None => Order::Plain(self.request.clone()),
        };
        let result = fork.carry_out(&order, watch, |left| {
            if let Some((left, program)) = left.zip(self.program()) {
                progress.position.move_to(left, program, checkpoints);
            }
            // The next request is likely to need the last checkpoint that this one passes.
            let is_last = |reached: &Opening| {
                progress.cuts.last().is_none_or(|last| reached.slot > 0 && reached.cut == *last)
            };
            if let Some(checkpoint) = &progress.position.checkpoint
                && is_last(&checkpoint.opening)
                && let Some(most) = supervisor.permits.room_for_spares()
            {
                checkpoints.prepare_spare(checkpoint, most, time_left);
            }
        });
        let printed = fork.printed();
        self.used_forks.push(fork);
        let outcome = result?;
        progress.position.checkpoint.iter().for_each(|last| last.process.forget_doubts());
        let inputs = outcome.inputs.filter(|_| printed.is_empty() && self.request.is_repeatable());
        Ok(Outcome { inputs, no_checkpoint, compile_time: start.elapsed(), ..outcome }
            .with_printed(printed))
    }

    fn start(&mut self, ambition: Ambition) -> Result<StartingPoint<'a>, Setback> {
        let Server { checkpoints, broken, watch, .. } = self.server;
        let compile = match &self.request.task {
            Task::Compile(compile) if ambition > Ambition::Plain => compile,
            Task::Link(link) if ambition > Ambition::Plain => {
                self.link = link_root::program(self.request, link, &self.zygote, broken);
                let start = |program| link_root::start(checkpoints, self.request, program);
                return Ok(self.link.as_deref().map_or(StartingPoint::plain(None), start));
            }
            _ => return Ok(StartingPoint::plain(None)),
        };
        let examine = || FastPath::new(checkpoints, self.request, compile, &self.zygote, broken);
        match self.fast_path.get_or_insert_with(examine) {
            Ok(fast_path) => fast_path.start(ambition, &|| watch.time_left()),
            Err(reason) => Ok(StartingPoint::plain(Some(reason.clone()))),
        }
    }

    fn program(&self) -> Option<&Arc<Program>> {
        match &self.fast_path {
            Some(Ok(fast_path)) => Some(&fast_path.program),
            _ => self.link.as_ref(),
        }
    }

    fn repair(
        &mut self,
        repair: Repair,
        reason: Declined,
        progress: Progress,
    ) -> Result<(), Setback> {
        let Server { supervisor, checkpoints, watch, .. } = self.server;
        let reached = progress.position.checkpoint.as_ref();
        let refuse = |slot, cut| {
            if let Some(program) = self.program() {
                checkpoints.refuse(Opening { slot, cut, ..Opening::root(program) }, reason.clone());
            }
        };
        match repair {
            Repair::ReplaceZygote => {
                supervisor.zygotes.remove(&self.zygote);
                self.zygote = supervisor.zygotes.loaded(&self.request.context, watch)?;
                self.fast_path = None;
            }
            Repair::DropCheckpoint | Repair::Heed(Objection::Stale) => {
                reached.into_iter().for_each(|checkpoint| checkpoints.remove(checkpoint));
            }
            Repair::MakeRoom => {
                drop(progress);
                watch.make_room()?;
            }
            Repair::Heed(Objection::BadRoot) => refuse(0, Cut::default()),
            Repair::Heed(Objection::BadCut(cut)) => refuse(1, cut),
            Repair::RefuseNextCut => {
                let offset = reached.map_or(usize::MAX, |reached| reached.opening.cut.offset);
                if let Some(cut) = progress.cuts.iter().find(|cut| cut.offset > offset) {
                    refuse(1, *cut);
                }
            }
            Repair::Heed(Objection::Doubtful) => {
                if let Some((checkpoint, program)) = reached.zip(self.program()) {
                    checkpoints.doubt(checkpoint, program, reason);
                }
            }
            Repair::Heed(Objection::MacroInRoot) => {
                if let Declined::MacroSeen(name) = reason {
                    self.zygote.keep_on_command_line(name);
                    self.fast_path = None;
                }
            }
            Repair::Heed(Objection::RareFunction) => {
                let root = self.program().map(|program| program.root);
                checkpoints.too_pruned.lock().extend(root);
                self.fast_path = None;
            }
            Repair::Heed(Objection::MacroInOpening) | Repair::None => {}
        }
        Ok(())
    }

    /// Records why a fast path was skipped, for `HIPRTC_LOG`.
    fn remark(&mut self, what: &str, reason: Option<Declined>) {
        let remark = reason.map(|reason| format!("{what}, as {reason}"));
        self.remarks.extend(remark.filter(|remark| !self.remarks.contains(remark)));
    }
}
