//! From a request to its outcome: the fastest way that is sound, and another if that one fails us.

use super::attempt::{Ending, Position};
use super::precompiling::{self, Build, Stored};
use super::process::{Fork, NoFork};
use super::zygote::Zygote;
use super::{Supervisor, Watch, cannot_start};
use crate::cache::Store;
use crate::codec::{Digest, digest};
use crate::compiler::log::last_words;
use crate::compiler::stage::Stage;
use crate::compiler::unit::{self, Unit};
use crate::error::{Error, ErrorKind, Result};
use crate::machine;
use crate::model::{Compile, Outcome, Request, ServedBy, Task};
use crate::reuse::eligibility::{self, Openings};
use crate::reuse::macros::Macros;
use crate::reuse::tree::{self, Agreement, Opening, Program};
use crate::reuse::{Declined, parts, precompiled};
use crate::worker::messages::{Order, Plan, Report};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

/// After this many, a request is compiled plainly. Each one makes the next way a simpler one.
const MOST_FAST_ATTEMPTS: usize = 8;
/// The built-in header is too small a share of a longer compile to be worth precompiling.
const SHORT_COMPILE: Duration = Duration::from_secs(1);

/// A request that checkpoints can serve.
struct Eligible<'a> {
    compile: &'a Compile,
    program: Arc<Program>,
    stage: Stage,
    openings: Openings,
    agreement: Agreement,
    /// The key of the precompiled header, while that may serve.
    header: Option<Digest>,
}

enum Route<'a> {
    Plain,
    Precompiled(File),
    /// From the position's checkpoint, or from the zygote if it has none.
    Checkpoints(Position<'a>, Plan),
}

/// A request on its way through the supervisor.
struct Serving<'a, 'w> {
    supervisor: &'a Supervisor,
    request: &'w Arc<Request>,
    watch: &'w Watch<'w>,
    remarks: Vec<String>,
    spent: Vec<Fork>,
    has_lost_a_process: bool,
}

impl Supervisor {
    /// With no store it compiles plainly. It gives the forks back, to be reaped after the reply.
    pub(super) fn serve<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        request: &Arc<Request>,
        store: Option<&Store>,
        watch: &Watch,
    ) -> (Outcome, Vec<Fork>) {
        let mut serving = Serving {
            supervisor: self,
            request,
            watch,
            remarks: Vec::new(),
            spent: Vec::new(),
            has_lost_a_process: false,
        };
        let outcome = serving
            .run(scope, store)
            .unwrap_or_else(|error| Outcome::new(ServedBy::Plain, Err(error)));
        serving.remarks.dedup();
        (Outcome { remarks: serving.remarks, ..outcome }, serving.spent)
    }
}

impl<'a, 'w> Serving<'a, 'w> {
    fn run(&mut self, scope: &'a Scope<'a, '_>, store: Option<&Store>) -> Result<Outcome> {
        let (supervisor, request) = (self.supervisor, self.request);
        let mut zygote = supervisor.zygote(&request.context)?;
        let mut eligible = match (store, &request.task) {
            (Some(_), Task::Compile(compile)) => self.examine(compile, &zygote)?,
            _ => None,
        };
        if let Some(store) = store.filter(|_| !zygote.has_identity()) {
            // A new toolchain's libraries are read while the first compile runs.
            let (zygote, store) = (zygote.clone(), store.clone());
            let _ =
                thread::Builder::new().spawn_scoped(scope, move || drop(zygote.identity(&store)));
        }
        for attempt in 0.. {
            let route = match eligible.as_mut().zip(store).filter(|_| attempt < MOST_FAST_ATTEMPTS)
            {
                Some((eligible, store)) => self.choose(scope, eligible, store, &zygote),
                None => Route::Plain,
            };
            let start = Instant::now();
            match self.try_route(route, &mut eligible, &zygote)? {
                Some(outcome) => {
                    let toolchain = store.and_then(|store| zygote.identity(store).ok());
                    let compile_time = start.elapsed();
                    if let (Some(Eligible { header: Some(key), program, .. }), Some(store)) =
                        (eligible, store)
                        && outcome.served_by == ServedBy::Plain
                        && outcome.failure.is_none()
                        && compile_time < SHORT_COMPILE
                    {
                        let order = Order::Precompile(request.clone(), program.macros.clone());
                        supervisor.precompiler.want(Build {
                            key,
                            order,
                            zygote,
                            store: store.clone(),
                        });
                    }
                    return Ok(Outcome { toolchain, compile_time, ..outcome });
                }
                None if self.has_lost_a_process => zygote = supervisor.zygote(&request.context)?,
                None => {}
            }
        }
        unreachable!("a plain compile is tried twice at most")
    }

    fn examine(&mut self, compile: &'w Compile, zygote: &Zygote) -> Result<Option<Eligible<'w>>> {
        let (context, source) = (&self.request.context, &compile.source);
        let allowed = eligibility::for_checkpoints(self.request, compile).and_then(|openings| {
            Ok((openings, unit::padded_size(source).ok_or(Declined::TooLong)?))
        });
        let (openings, size) = match allowed {
            Ok(allowed) => allowed,
            Err(reason) => return Ok(self.remark("no checkpoint", &reason)),
        };
        let stage = Stage::in_memory(source)?;
        let macros = Macros::movable(compile, zygote.header_words()?);
        let unit = Unit {
            compile,
            flags: macros.other_flags(compile),
            padded_size: Some(size),
            extra: Vec::new(),
        };
        let line = unit.command_line(&stage);
        let root = digest(&(
            zygote.serial,
            &context.working_folder,
            &compile.target,
            compile.product,
            size,
            line,
        ));
        let header = eligibility::for_precompiled_header(compile)
            .ok()
            .map(|()| precompiled::key(context, compile, &macros));
        let program = Arc::new(Program {
            root,
            name: source.name.clone(),
            text: source.text.as_slice().into(),
            macros,
        });
        let agreement = self.supervisor.checkpoints.tree.lock().agreement(&program);
        Ok(Some(Eligible { compile, program, stage, openings, agreement, header }))
    }

    fn choose(
        &mut self,
        scope: &'a Scope<'a, '_>,
        eligible: &mut Eligible,
        store: &Store,
        zygote: &Arc<Zygote>,
    ) -> Route<'a> {
        let (checkpoints, program, watch) =
            (&self.supervisor.checkpoints, &eligible.program, self.watch);
        let patience = &|| watch.patience();
        let refusal = checkpoints.tree.lock().refusal(program);
        if let Some((Opening { slot: 0, .. }, reason)) = &refusal {
            return self.remark("no checkpoint", reason).unwrap_or(Route::Plain);
        }
        let mut passed_over = None;
        let mut deepest =
            || checkpoints.deepest(program, &eligible.stage, patience, &mut passed_over);
        let mut position =
            Position { program: program.clone(), checkpoint: deepest(), root_claim: None };
        let mut plan = Plan {
            request: self.request.clone(),
            macros: program.macros.clone(),
            cuts: Vec::new(),
            ends_at_root: false,
        };
        if position.checkpoint.is_none() {
            position.root_claim = checkpoints.claim_root(program.root);
            let stored = eligible
                .header
                .map(|key| precompiling::load(store, &self.request.context.rocm, &key));
            // A process that compiles only once has no use for a root. For the next ones it is made
            // on another core, if there is one.
            let has_idle_core = self.supervisor.compiles.load(Relaxed) < machine::cores();
            let wants_root = position.root_claim.is_some() && eligible.agreement.has_root_in_common;
            match stored {
                Some(Stored::Ready(header)) if !wants_root => return Route::Precompiled(header),
                Some(Stored::Ready(header)) if has_idle_core => {
                    plan.ends_at_root = true;
                    self.supervisor.make_root(scope, zygote.clone(), position, plan);
                    return Route::Precompiled(header);
                }
                Some(Stored::Refused(reason)) => {
                    eligible.header = self.remark("no precompiled header", &reason)
                }
                Some(Stored::Ready(_)) => eligible.header = None,
                Some(Stored::Missing) | None => {}
            }
            if position.root_claim.is_none() {
                checkpoints.wait_for_root(program.root, patience);
                position.checkpoint = deepest();
            }
        }

        let start = position
            .checkpoint
            .as_ref()
            .map_or_else(|| Opening::root(program), |found| found.opening.clone());
        let refused = refusal.as_ref().map_or(usize::MAX, |(opening, _)| opening.cut.offset);
        plan.cuts =
            tree::plan(&program.text, &start, eligible.agreement, &eligible.openings, refused);
        plan.cuts.retain(|cut| {
            let verdict = parts::check_text(&eligible.compile.source.text, *cut);
            verdict.map_err(|reason| passed_over = Some(reason)).is_ok()
        });
        let by_options = match &eligible.openings {
            Openings::Any => None,
            Openings::OnlyDirectives(reason) | Openings::None(reason) => Some(reason.clone()),
        };
        if let Some(reason) = refusal.map(|(_, reason)| reason).or(passed_over).or(by_options) {
            self.remark::<()>("no deeper checkpoint", &reason);
        }
        Route::Checkpoints(position, plan)
    }

    /// `None` if another attempt is due.
    fn try_route(
        &mut self,
        route: Route,
        eligible: &mut Option<Eligible>,
        zygote: &Arc<Zygote>,
    ) -> Result<Option<Outcome>> {
        let (supervisor, watch, request) = (self.supervisor, self.watch, self.request.clone());
        let checkpoints = &supervisor.checkpoints;
        let origin = if let Route::Checkpoints(position, _) = &route {
            position.checkpoint.clone()
        } else {
            None
        };
        match zygote.libraries() {
            Err(died) if died.kind() == ErrorKind::Compilation => return self.once_more(died),
            loaded => loaded?,
        };
        let forker =
            origin.as_ref().map_or(&zygote.forker, |checkpoint| &checkpoint.process.forker);
        let spare = origin.as_ref().and_then(|checkpoint| checkpoints.take_spare(checkpoint));
        let mut fork =
            match (spare.map_or_else(|| forker.fork(false, &|| watch.patience()), Ok), &origin) {
                (Ok(fork), _) => fork,
                (Err(NoFork::GaveUp), _) => return Err(abandoned()),
                (Err(NoFork::Lost), Some(checkpoint)) => {
                    checkpoints.remove(checkpoint);
                    return Ok(self.remark("checkpoint dropped", &Declined::Lost));
                }
                (Err(NoFork::Lost), None) => {
                    supervisor.zygotes.lock().retain(|known| !Arc::ptr_eq(known, zygote));
                    return self.once_more(cannot_start("it was killed twice"));
                }
                (Err(NoFork::Refused(cause)), _) => {
                    checkpoints.drop_all();
                    *eligible = None;
                    return self.once_more(cannot_start(cause));
                }
            };

        let is_plain = matches!(route, Route::Plain);
        let cuts =
            if let Route::Checkpoints(_, plan) = &route { plan.cuts.clone() } else { vec![] };
        let (ending, position) = match route {
            Route::Plain => (fork.carry_out(&Order::Plain(request), &[], watch, drop), None),
            Route::Precompiled(header) => {
                let macros = eligible.as_ref().map(|eligible| eligible.program.macros.clone());
                let order = Order::UsePrecompiled(request, macros.unwrap_or_default());
                (fork.carry_out(&order, &[header.as_fd()], watch, drop), None)
            }
            Route::Checkpoints(mut position, plan) => (
                supervisor.follow(&mut fork, &Order::Compile(plan), &mut position, watch),
                Some(position),
            ),
        };
        let printed = fork.printed();
        if !matches!(ending, Ending::Abandoned) {
            self.spent.push(fork);
        }
        match (ending, position) {
            // Only a compile that parsed the header is known to have the right errors.
            (Ending::Reported(Report::Done(outcome)), None)
                if !is_plain && outcome.failure.is_some() =>
            {
                eligible.iter_mut().for_each(|eligible| eligible.header = None);
                Ok(self.remark("no precompiled header", &Declined::ProgramFails))
            }
            (Ending::Reported(Report::Done(outcome)), _) => {
                let inputs =
                    outcome.inputs.filter(|_| printed.is_empty() && self.request.is_repeatable());
                Ok(Some(Outcome { inputs, ..*outcome }.with_printed(printed)))
            }
            (Ending::Reported(Report::Stale(reason)), _) => {
                origin.inspect(|checkpoint| checkpoints.remove(checkpoint));
                Ok(self.remark("checkpoint dropped", &reason))
            }
            (Ending::Reported(Report::Unsound(cut, reason)), Some(position)) => {
                checkpoints.refuse(position, cut, reason);
                Ok(None)
            }
            (Ending::Reported(_), _) => unreachable!("a fork answers the order that it got"),
            (Ending::Abandoned, _) if watch.ran_out_of_memory.get() => Err(out_of_memory(watch)),
            (Ending::Abandoned, _) => Err(abandoned()),
            (Ending::Died(status), position) => match status.signal() {
                Some(libc::SIGKILL) if supervisor.has_seen_a_new_oom_kill() => {
                    checkpoints.drop_all();
                    if watch.is_large() {
                        Err(out_of_memory(watch))
                    } else {
                        self.once_more(out_of_memory(watch))
                    }
                }
                Some(libc::SIGKILL | libc::SIGTERM | libc::SIGINT | libc::SIGHUP) => self
                    .once_more(
                        ErrorKind::Compilation
                            .because(format!("the compiler was killed twice ({status})")),
                    ),
                // Clang may have read the guarded main file.
                Some(libc::SIGSEGV) if !is_plain => {
                    let unreached = position.and_then(|position| {
                        let reached = position.checkpoint.as_ref()?.opening.cut.offset;
                        Some((*cuts.iter().find(|cut| cut.offset > reached)?, position))
                    });
                    if let Some((cut, position)) = unreached {
                        checkpoints.refuse(position, Some(cut), Declined::Crashed);
                        return Ok(None);
                    }
                    *eligible = None;
                    Ok(self.remark("no checkpoint", &Declined::Crashed))
                }
                _ => Err(crash(status, &last_words(&printed))),
            },
        }
    }

    fn once_more(&mut self, if_again: Error) -> Result<Option<Outcome>> {
        if std::mem::replace(&mut self.has_lost_a_process, true) { Err(if_again) } else { Ok(None) }
    }

    /// Notes for the log what the request goes without, and gives that: nothing.
    fn remark<T>(&mut self, what: &str, reason: &Declined) -> Option<T> {
        self.remarks.push(format!("{what}, as {reason}"));
        None
    }
}

impl Supervisor {
    fn make_root<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        zygote: Arc<Zygote>,
        mut position: Position<'a>,
        plan: Plan,
    ) {
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            let watch = Watch::new(None, &self.host_has_left);
            let fork = zygote
                .libraries()
                .ok()
                .and_then(|_| zygote.forker.fork(false, &|| watch.patience()).ok());
            let ending = fork.map(|mut fork| {
                self.follow(&mut fork, &Order::Compile(plan), &mut position, &watch)
            });
            if let Some(Ending::Reported(Report::Unsound(cut, reason))) = ending {
                self.checkpoints.refuse(position, cut, reason);
            }
        });
    }
}

fn abandoned() -> Error {
    ErrorKind::Cancelled.because("the compile was cancelled")
}

fn out_of_memory(watch: &Watch) -> Error {
    let size = bytesize::ByteSize(watch.size.get());
    ErrorKind::Compilation.because(format!(
        "memory ran out when the compiler had taken {size}; runaway templates can cause that"
    ))
}

fn crash(status: ExitStatus, printed: &str) -> Error {
    let cause = match status.signal() {
        _ if ["out of memory", "bad_alloc", "memory allocation of"]
            .iter()
            .any(|words| printed.contains(words)) =>
        {
            "memory ran out in the compiler".into()
        }
        Some(libc::SIGSEGV) => {
            format!("the compiler crashed ({status}); too deep a nesting can cause that")
        }
        Some(_) => format!("the compiler crashed ({status})"),
        None => format!("the compiler stopped without a result ({status})"),
    };
    Error::from_log(ErrorKind::Compilation, format!("{printed}error: {cause}\n"))
}
