//! The caller's side of a request: the cache, then a worker, or this process if none is installed.

mod caching;
mod caller;
pub mod connection;
pub mod context;
pub mod executable;
mod flights;
mod help;
mod in_process;
pub mod journal;
mod launch;
mod per_process;
mod pool;
mod scratch;
mod seats;
mod split;
pub mod tally;

pub use caller::Canceller;

use crate::cache::Store;
use crate::compiler::log;
use crate::error::{Error, ErrorKind};
use crate::model::{Assumption, Context, Miss, Outcome, Request, ServedBy};
use crate::protocol::{Reply, Way, Work};
use crate::settings::{Mode, Settings};
use caching::Lookup;
use caller::Caller;
pub use launch::NoWorker;
use seats::Seat;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often a waiting caller looks for a cancellation.
const GLANCE: Duration = Duration::from_millis(20);

/// Serves the requests in parallel, and gives their outcomes in order.
pub fn serve_all(
    requests: Vec<Request>,
    settings: &Settings,
    canceller: &Canceller,
) -> Vec<Outcome> {
    let requests: Vec<_> = requests.into_iter().map(Arc::new).collect();
    // Scoped threads would leave a destructor in the caller's thread, to run after a `dlclose`.
    let spawn = |(index, request): (usize, &Arc<Request>)| {
        let (request, settings, canceller) =
            (index > 0).then(|| (request.clone(), settings.clone(), canceller.clone()))?;
        std::thread::Builder::new().spawn(move || serve(&request, &settings, &canceller)).ok()
    };
    let threads: Vec<_> = requests.iter().enumerate().map(spawn).collect();
    let outcome = |(request, thread): (_, Option<std::thread::JoinHandle<_>>)| {
        thread
            .and_then(|thread| thread.join().ok())
            .unwrap_or_else(|| serve(request, settings, canceller))
    };
    requests.iter().zip(threads).map(outcome).collect()
}

fn serve(given: &Arc<Request>, settings: &Settings, canceller: &Canceller) -> Outcome {
    let start = Instant::now();
    let request = &given
        .without_temporary_folder(&context::temporary_folders())
        .map_or(given.clone(), Arc::new);
    let caller = || Caller::new(&request.context, settings, canceller);
    let plain = || Outcome { miss: Some(Miss::CacheOff), ..run(request, Way::Plain, &caller()) };
    let mut outcome = match settings.mode {
        Mode::Plain => plain(),
        Mode::Fast => fast(request, &caller()),
        Mode::Verify => {
            let fast = fast(request, &caller());
            let plain = plain();
            journal::compare(request, settings, &fast, &plain);
            plain
        }
    };
    if let Some((short, full)) =
        request.program_name().zip(given.program_name()).filter(|(short, full)| short != full)
    {
        outcome.output.log =
            log::renamed(&outcome.output.log, &short.to_string(), &full.to_string());
    }
    journal::note(given, settings, &outcome, start.elapsed());
    outcome
}

fn fast(request: &Arc<Request>, caller: &Caller) -> Outcome {
    let (start, key, cache) = (Instant::now(), request.key(), &caller.settings.cache);
    let store = Store::open(cache);
    let compile = || run(request, Way::Fast, caller);
    let outcome = if cache.keeps_results && request.is_repeatable() {
        let lookup = Lookup::new(&store, key, caller);
        lookup.in_folders().unwrap_or_else(|_| {
            flights::share(key, caller.canceller, || lookup.or_compile(compile))
        })
    } else {
        let miss = if cache.keeps_results { Miss::NotRepeatable } else { Miss::CacheOff };
        flights::share(key, caller.canceller, || Outcome { miss: Some(miss), ..compile() })
    };
    journal::count(&store, request, &outcome, start.elapsed());
    outcome
}

/// Serves one request by one job of a worker, with no cache.
type Run<'a> = &'a (dyn Fn(&Arc<Request>) -> Outcome + Sync);

fn run(request: &Arc<Request>, way: Way, caller: &Caller) -> Outcome {
    let job = |request: &Arc<Request>| run_job(request, way, caller);
    help::compile(request, &|request| split::compile(request, &job))
}

fn run_job(request: &Arc<Request>, way: Way, caller: &Caller) -> Outcome {
    let reply = Seat::take(caller).map_err(NoWorker::Failed).and_then(|_seat| {
        caller.start_the_clock();
        pool::ask(Work::Serve(request.clone(), way), caller)
    });
    let in_process = |why: String| {
        let mut outcome = in_process::run(request);
        outcome.remarks.push(format!("no worker can start: {why}"));
        outcome
    };
    let error = match reply {
        Ok(Reply::Served(outcome)) => return *outcome,
        Ok(Reply::Unfit(broken)) => return in_process(format!("the probe of {broken} fails")),
        Err(NoWorker::Absent(why)) => return in_process(why),
        Ok(_) => unexpected_reply(),
        Err(NoWorker::Failed(error)) => error,
    };
    Outcome::new(ServedBy::Plain, Err(error))
}

/// Reaches a supervisor as a compile would. It gives why that is not shared, if it should be.
pub fn reach_supervisor(
    context: &Context,
    settings: &Settings,
) -> Result<Option<String>, NoWorker> {
    let canceller = Canceller::default();
    let connection =
        connection::Connection::open(&Caller::new(context, settings, &canceller), true)?;
    Ok(connection.obstacle().map(Into::into))
}

/// Runs every probe on the compiler, and gives the assumptions that do not hold for it.
pub fn probe(context: &Context, settings: &Settings) -> Result<Vec<Assumption>, NoWorker> {
    let canceller = Canceller::default();
    match pool::ask(Work::Probe(context.clone()), &Caller::new(context, settings, &canceller))? {
        Reply::Probed(broken) => broken.map_err(NoWorker::Failed),
        _ => Err(NoWorker::Failed(unexpected_reply())),
    }
}

fn unexpected_reply() -> Error {
    ErrorKind::Unavailable.because("the worker answered another question")
}
