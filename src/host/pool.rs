//! The host's workers: started on demand, reused, and replaced when they die.

use super::per_process::PerProcess;
use super::{Canceller, GLANCE, capacity};
use crate::codec::{Digest, as_path, digest};
use crate::compiler::log::last_words;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Outcome, ServedBy};
use crate::settings::Settings;
use crate::worker::launch::{Launch, Worker};
use crate::worker::protocol::{self, Broken, Job, Reply, Way};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

#[derive(Default)]
struct Pool {
    /// Each with the digest of what it can serve. The most recently used come last.
    idle: Vec<(Digest, Worker)>,
    busy: usize,
    capacity: Option<usize>,
}

static POOL: PerProcess<Pool> = PerProcess::new();

/// A place among the busy workers.
struct Seat(Option<(Digest, Worker)>);

impl Drop for Seat {
    fn drop(&mut self) {
        let mut pool = POOL.get().lock();
        pool.busy -= 1;
        pool.idle.extend(self.0.take());
        POOL.get().changed.notify_one();
    }
}

pub fn dismiss_idle_workers() {
    if let Some(pool) = POOL.existing() {
        pool.lock().idle.clear();
    }
}

/// Fails, with the reason, only if no worker can start.
pub fn run(mut job: Job, settings: &Settings, canceller: &Canceller) -> Result<Outcome, String> {
    let failed = |error| Ok(Outcome::new(ServedBy::Plain, Err(error)));
    let launch = Launch::for_context(&job.request.context);
    let kind = kind(&job, &launch);
    let (mut seat, mut waiting) = match take_seat(kind, settings, canceller) {
        Ok(taken) => taken,
        Err(error) => return failed(error),
    };
    let mut is_last_try = false;
    loop {
        let is_reused = waiting.is_some();
        let worker = waiting.take().map_or_else(|| launch.start(Some(std::process::id())), Ok)?;
        let start = Instant::now();
        let is_in_time = || settings.timeout.is_none_or(|timeout| start.elapsed() < timeout);
        let patience = || (canceller.check().is_ok() && is_in_time()).then_some(GLANCE);
        let sent = protocol::write(worker.socket(), &job, &patience);
        let (status, printed) = match sent.and_then(|()| protocol::read(worker.socket(), &patience))
        {
            Ok(Reply::Done { outcome, is_retiring }) => {
                seat.0 = (!is_retiring).then_some((kind, worker));
                return Ok(outcome);
            }
            Err(Broken::GaveUp) => {
                let seconds = settings.timeout.unwrap_or_default().as_secs_f64();
                let late =
                    format!("the compile timed out after {seconds} seconds (HIPRTC_TIMEOUT)");
                return failed(
                    canceller.check().err().unwrap_or(ErrorKind::Compilation.because(late)),
                );
            }
            Ok(Reply::Died { wait_status, printed }) => {
                (ExitStatus::from_raw(wait_status), last_words(&printed))
            }
            // It left for being idle, just as the job came.
            _ if is_reused => continue,
            _ => (ExitStatus::from_raw(libc::SIGKILL), String::new()),
        };
        let was_killed = matches!(
            status.signal(),
            Some(libc::SIGKILL | libc::SIGTERM | libc::SIGINT | libc::SIGHUP)
        );
        if is_last_try || !was_killed && matches!(job.way, Way::Plain) {
            return failed(death(status, was_killed, printed));
        }
        is_last_try = true;
        if !was_killed {
            job.way = Way::Plain;
        }
    }
}

fn death(status: ExitStatus, was_killed: bool, printed: String) -> Error {
    let cause = match status.signal() {
        _ if was_killed => format!("the compiler was killed twice ({status}); is memory short?"),
        Some(libc::SIGSEGV) => {
            format!("the compiler crashed ({status}); too deep a nesting can cause that")
        }
        Some(_) => format!("the compiler crashed ({status})"),
        None => format!("the compiler stopped without a result ({status})"),
    };
    Error::from_log(ErrorKind::Compilation, format!("{printed}error: {cause}\n"))
}

/// LLVM reads its environment once, and keeps the state of some options for good.
fn kind(job: &Job, launch: &Launch) -> Digest {
    let rocm = &job.request.context.rocm;
    let version = |path| {
        as_path(path)
            .metadata()
            .ok()
            .map(|file| (path, file.ino(), file.ctime(), file.ctime_nsec()))
    };
    let options: Vec<_> = job.request.unfamiliar_options().collect();
    digest(&(
        launch,
        version(&rocm.comgr),
        version(&rocm.header_library),
        options,
        &job.cache.folder,
    ))
}

fn take_seat(
    kind: Digest,
    settings: &Settings,
    canceller: &Canceller,
) -> Result<(Seat, Option<Worker>)> {
    let mut pool = POOL.get().lock();
    loop {
        canceller.check()?;
        pool.idle.retain(|(_, worker)| worker.is_waiting());
        let capacity = match settings.workers {
            Some(chosen) => chosen.get(),
            None if pool.busy + pool.idle.len() == 0 => 1,
            None => *pool.capacity.get_or_insert_with(capacity::workers),
        };
        if pool.busy < capacity {
            let fitting = pool.idle.iter().rposition(|(idle, _)| *idle == kind);
            let worker = fitting.map(|index| pool.idle.remove(index).1);
            pool.busy += 1;
            let excess = (pool.busy + pool.idle.len()).saturating_sub(capacity);
            pool.idle.drain(..excess);
            return Ok((Seat(None), worker));
        }
        pool = POOL.get().pause(pool);
    }
}
