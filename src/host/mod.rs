//! The caller's side of a request: the cache, then a worker, then this process as a last resort.

mod capacity;
pub mod context;
mod flights;
mod help;
mod in_process;
pub mod journal;
mod per_process;
pub mod pool;
mod split;
pub mod tally;

use crate::cache::{Store, results, toolchain};
use crate::model::{Miss, Outcome, Request};
use crate::settings::{Mode, Settings};
use crate::worker::protocol::{Job, Way};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// How often a waiting caller looks for a cancellation.
const GLANCE: Duration = Duration::from_millis(20);

/// Ends a running compile from another thread. It has no effect on later ones.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<AtomicBool>);

impl Canceller {
    /// Makes the running compile fail with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn reset(&self) {
        self.0.store(false, Ordering::Relaxed);
    }

    fn check(&self) -> crate::Result<()> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(crate::ErrorKind::Cancelled.because("the compile was cancelled")),
            false => Ok(()),
        }
    }
}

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

fn serve(request: &Arc<Request>, settings: &Settings, canceller: &Canceller) -> Outcome {
    let start = Instant::now();
    let plain =
        || Outcome { miss: Some(Miss::CacheOff), ..run(request, Way::Plain, settings, canceller) };
    let outcome = match settings.mode {
        Mode::Plain => plain(),
        Mode::Fast => fast(request, settings, canceller),
        Mode::Verify => {
            let (fast, plain) = (fast(request, settings, canceller), plain());
            journal::compare(request, settings, &fast, &plain);
            plain
        }
    };
    journal::note(request, settings, &outcome, start.elapsed());
    outcome
}

fn fast(request: &Arc<Request>, settings: &Settings, canceller: &Canceller) -> Outcome {
    let (start, key) = (Instant::now(), request.key());
    let store = Store::open(&settings.cache);
    let identity =
        std::cell::LazyCell::new(|| toolchain::remembered(&store, &request.context.rocm));
    let may_hit = settings.cache.keeps_results && request.is_repeatable();
    let hit = may_hit.then(|| results::find(&store, &key, &|| *identity).ok()).flatten();
    let compile = || run(request, Way::Fast, settings, canceller);
    let outcome = hit.unwrap_or_else(|| flights::share(key, canceller, compile));
    journal::count(&store, request, &outcome, start.elapsed());
    outcome
}

/// Serves one request by one job of a worker, with no cache.
type Run<'a> = &'a (dyn Fn(&Arc<Request>) -> Outcome + Sync);

fn run(request: &Arc<Request>, way: Way, settings: &Settings, canceller: &Canceller) -> Outcome {
    let job = |request: &Arc<Request>| run_job(request, way, settings, canceller);
    help::compile(request, &|request| split::compile(request, &job))
}

fn run_job(
    request: &Arc<Request>,
    way: Way,
    settings: &Settings,
    canceller: &Canceller,
) -> Outcome {
    let job = Job {
        request: request.clone(),
        way,
        cache: settings.cache.clone(),
        idle: settings.worker_idle,
    };
    pool::run(job, settings, canceller).unwrap_or_else(|why_no_worker| {
        if settings.log {
            journal::say(&format!("no worker can start: {why_no_worker}"));
        }
        in_process::run(request)
    })
}
