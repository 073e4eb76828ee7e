//! The caller's side of a request: the cache, then a worker, or this process if none is installed.

mod caching;
mod caller;
pub mod connection;
pub mod context;
mod deadline;
pub mod executable;
mod flights;
mod gate;
mod help;
mod in_process;
pub mod journal;
mod launch;
mod orphans;
pub mod parallel;
mod pool;
mod scratch;
mod split;
pub mod tally;
mod trust;

pub use deadline::{Canceller, Deadline};
pub use launch::NoWorker;

use crate::cache::Store;
use crate::compiler::log;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Assumption, Context, Miss, Outcome, Request};
use crate::protocol::{Reply, Way, Work};
use crate::settings::{Mode, Settings};
use caching::Lookup;
use caller::Caller;
use gate::Gate;
use std::sync::Arc;
use std::time::Instant;

/// The requests that have missed the cache. One that lacks something, such as a descriptor, may
/// lack it only because of the others. So it tries once more, alone.
static MISSES: Gate = Gate::new();

/// What a request takes from this process. A failure is retried alone, as for `MISSES`.
pub fn find_context(deadline: &Deadline) -> Result<Context> {
    context::current().or_else(|_| {
        let _alone = MISSES.enter_alone(deadline)?;
        context::current()
    })
}

/// Serves the requests in parallel, and gives their outcomes in order.
pub fn serve_all(requests: Vec<Request>, settings: &Settings, deadline: &Deadline) -> Vec<Outcome> {
    let requests: Vec<_> = requests.into_iter().map(Arc::new).collect();
    parallel::map(&requests, requests.len(), |request| serve(request, settings, deadline))
}

fn serve(given: &Arc<Request>, settings: &Settings, deadline: &Deadline) -> Outcome {
    let start = Instant::now();
    let request = &given
        .without_temporary_folder(&context::temporary_folders())
        .map_or(given.clone(), Arc::new);
    let plain = || {
        let caller = Caller::new(&request.context, settings, deadline);
        let outcome = retrying_alone(deadline, || run(request, Way::Plain, &caller));
        Outcome { miss: Some(Miss::CacheOff), ..outcome }
    };
    let mut outcome = match settings.mode {
        Mode::Plain => plain(),
        Mode::Fast => fast(request, settings, deadline),
        Mode::Verify => {
            let fast = fast(request, settings, deadline);
            let plain = plain();
            journal::compare(request, settings, &fast, &plain);
            plain
        }
    };
    // The log gets back the temporary folder that was taken out of the name.
    if let Some((short, full)) =
        request.program_name().zip(given.program_name()).filter(|(short, full)| short != full)
    {
        outcome.output.log =
            log::renamed(&outcome.output.log, &short.to_string(), &full.to_string());
    }
    journal::note(given, settings, &outcome, start.elapsed());
    outcome
}

fn fast(request: &Arc<Request>, settings: &Settings, deadline: &Deadline) -> Outcome {
    let start = Instant::now();
    let key = request.key();
    let cache = &settings.cache;
    let store = Store::open(cache);
    let caller = || Caller::new(&request.context, settings, deadline);
    // Each try has its own caller, which lets go of the cache's lock before the next one waits.
    let after_a_miss = |serve: &dyn Fn(&Caller) -> Outcome| {
        retrying_alone(deadline, || flights::share(key, deadline, || serve(&caller())))
    };
    let compile = |caller: &Caller| run(request, Way::Fast, caller);
    let outcome = if cache.keeps_results && request.is_repeatable() {
        Lookup::new(&store, key, &caller()).in_folders().unwrap_or_else(|_| {
            after_a_miss(&|caller| Lookup::new(&store, key, caller).or_compile(|| compile(caller)))
        })
    } else {
        let miss = if cache.keeps_results { Miss::NotRepeatable } else { Miss::CacheOff };
        after_a_miss(&|caller| Outcome { miss: Some(miss), ..compile(caller) })
    };
    journal::count(&store, request, &outcome, start.elapsed());
    outcome
}

/// Serves a request beside the other [`MISSES`]. If it lacks a resource, serves it again alone.
fn retrying_alone(deadline: &Deadline, serve: impl Fn() -> Outcome) -> Outcome {
    let outcome =
        MISSES.enter(deadline, || usize::MAX, || {}).map_or_else(Outcome::failed, |_pass| serve());
    if outcome.failure != Some(ErrorKind::Unavailable) {
        return outcome;
    }
    MISSES.enter_alone(deadline).map_or_else(Outcome::failed, |_pass| serve())
}

/// Serves one request by one job of a worker, with no cache.
type Run<'a> = &'a (dyn Fn(&Arc<Request>) -> Outcome + Sync);

fn run(request: &Arc<Request>, way: Way, caller: &Caller) -> Outcome {
    let job = |request: &Arc<Request>| run_job(request, way, caller);
    help::compile(request, &|request| split::compile(request, &job))
}

fn run_job(request: &Arc<Request>, way: Way, caller: &Caller) -> Outcome {
    let turn = caller.take_turn().map_err(NoWorker::Failed);
    let reply = turn.and_then(|_pass| pool::ask(Work::Serve(request.clone(), way), caller));
    let in_process = |why: String| {
        let mut outcome = in_process::run(request);
        outcome.remarks.push(format!("no worker can start: {why}"));
        outcome
    };
    let error = match reply {
        Ok(Reply::Served(outcome)) => return *outcome,
        Ok(Reply::Unfit(why)) | Err(NoWorker::Absent(why)) => return in_process(why),
        Ok(_) => unexpected_reply(),
        Err(NoWorker::Failed(error)) => error,
    };
    Outcome::failed(error)
}

/// Connects to a supervisor as a compile would. If sharing is on but that one is private, gives why.
pub fn reach_supervisor(
    context: &Context,
    settings: &Settings,
) -> Result<Option<String>, NoWorker> {
    let deadline = Deadline::new(settings.timeout, &Canceller::default());
    let connection =
        connection::Connection::open(&Caller::new(context, settings, &deadline), true)?;
    Ok(connection.obstacle().map(Into::into))
}

/// Runs every probe on the compiler, and gives the assumptions that do not hold for it.
pub fn probe(context: &Context, settings: &Settings) -> Result<Vec<Assumption>, NoWorker> {
    let deadline = Deadline::new(settings.timeout, &Canceller::default());
    match pool::ask(Work::Probe(context.clone()), &Caller::new(context, settings, &deadline))? {
        Reply::Probed(broken) => broken.map_err(NoWorker::Failed),
        _ => Err(NoWorker::Failed(unexpected_reply())),
    }
}

fn unexpected_reply() -> Error {
    ErrorKind::Unavailable.because("the worker answered another question")
}
