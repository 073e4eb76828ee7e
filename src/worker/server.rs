//! The process that compiles: one job after another, until it is idle or large.

use super::caching::{Identity, identify, through_caches};
use super::launch::Launch;
use super::protocol::{self, Job, Reply, Way, within};
use super::scratch::Scratch;
use crate::cache::remote::Remote;
use crate::cache::{Store, toolchain};
use crate::codec::{as_path, seal};
use crate::compiler::shortcuts::{Build, Needs, Shortcuts, Sources};
use crate::compiler::{Compiler, Stage};
use crate::error::Error;
use crate::model::{Outcome, Request, ServedBy};
use crate::toolchain::comgr::Comgr;
use bstr::BString;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};
use std::{env, io, thread};

/// LLVM can call `exit(0)` in mid-compile, so a planned end needs a status of its own.
pub const ORDERLY_EXIT: i32 = 75;

/// A precompiled header holds its files' paths, so the stage has the same one in every worker.
const STAGE_DESCRIPTOR: i32 = 40;
const LARGE: u64 = 350 << 20;
/// LLVM remembers each of its output files, and searches that list at every compile.
const MOST_JOBS: usize = 1000;
const MOST_PRINTED: u64 = 16 << 20;
const HOST_PATIENCE: Duration = Duration::from_secs(24 * 3600);

struct Server<'a> {
    socket: BorrowedFd<'a>,
    printed: &'a File,
    launch: Launch,
    compiler: Compiler,
    toolchain: Option<Identity>,
    shortcuts: Shortcuts,
    remote: Remote,
    failed_upload: Option<String>,
    jobs: usize,
}

pub fn serve(scratch: Result<&Scratch, &Error>, printed: &File) -> io::Result<()> {
    let socket = rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), 3)?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(printed)?;
    rustix::stdio::dup2_stderr(printed)?;
    let launch = Launch::like_this_process();
    let handle =
        scratch.map(|scratch| rustix::io::fcntl_dupfd_cloexec(&scratch.handle, STAGE_DESCRIPTOR));
    let handle = handle.map_or_else(|error| Ok(Err(error.clone())), |handle| handle.map(Ok))?;
    let root = handle.as_ref().map(|handle| format!("/proc/self/fd/{}", handle.as_raw_fd()));
    // SAFETY: the process still has one thread.
    root.iter().for_each(|root| unsafe { env::set_var("TMPDIR", root) });

    let socket = socket.as_fd();
    let _ = protocol::write(socket, &Reply::Ready, &within(HOST_PATIENCE));
    let Ok(mut job) = protocol::read::<Job>(socket, &within(HOST_PATIENCE)) else { return Ok(()) };
    if let Way::Chores(Some(Build::Libraries)) = job.way {
        // COMGR may otherwise keep its libraries in memory, where they cannot be copied.
        // SAFETY: the process still has one thread.
        unsafe { env::set_var("AMD_COMGR_USE_VFS", "0") };
    }
    let stage = root.map(|root| Stage::new(root.into())).map_err(Error::clone);
    let (compiler, shortcuts) = match stage.and_then(|stage| set_up(&job, stage)) {
        Ok(ready) => ready,
        Err(error) => {
            let reply = Reply::Done {
                outcome: Outcome::new(ServedBy::Plain, Err(error)),
                is_retiring: true,
            };
            let _ = protocol::write(socket, &reply, &within(HOST_PATIENCE));
            return Ok(());
        }
    };
    let remote = Remote::default();
    let mut server = Server {
        socket,
        printed,
        launch,
        compiler,
        toolchain: None,
        shortcuts,
        remote,
        failed_upload: None,
        jobs: 0,
    };
    while server.work(&job).is_some() {
        env::set_current_dir("/")?;
        match protocol::read(socket, &within(job.idle)) {
            Ok(next) => job = next,
            Err(_) => break,
        }
    }
    Ok(())
}

/// Loading COMGR takes as long as a small compile, so the first job's shortcuts are read meanwhile.
fn set_up(job: &Job, mut stage: Stage) -> Result<(Compiler, Shortcuts), Error> {
    let (request, mut shortcuts) = (&*job.request, Shortcuts::default());
    let rocm = &request.context.rocm;
    let load = || Comgr::load(as_path(&rocm.comgr));
    let comgr = thread::scope(|scope| {
        // The second call waits for the first, and finds the library loaded.
        let _loading = thread::Builder::new().spawn_scoped(scope, load);
        stage.furnish(rocm)?;
        if let (Way::Fast, Some(())) = (job.way, enter_working_folder(request)) {
            let store = &Store::open(&job.cache);
            let identity = toolchain::remembered(store, rocm);
            shortcuts.stock_up(&mut stage, &Sources { request, store, toolchain: &|| identity });
        }
        load()
    })?;
    Ok((Compiler::new(comgr, stage), shortcuts))
}

/// Where the host's folder is gone, no relative path leads anywhere; nor does one in the stand-in.
fn enter_working_folder(request: &Request) -> Option<()> {
    let folder = request.context.working_folder.as_ref();
    let entered = folder.and_then(|folder| env::set_current_dir(as_path(folder)).ok());
    entered.or_else(|| env::set_current_dir("/proc/self/fdinfo").ok())
}

impl Server<'_> {
    /// `None` if this was the last job.
    fn work(&mut self, job: &Job) -> Option<()> {
        let request = &*job.request;
        enter_working_folder(request)?;
        self.jobs += 1;
        let reply = |outcome| reply(self.socket, outcome, self.jobs);
        let timed = |compile: &mut dyn FnMut() -> Outcome| {
            let (start, outcome) = (Instant::now(), compile());
            let printed = take_printed(self.printed);
            let inputs = outcome.inputs.filter(|_| printed.is_empty() && request.is_repeatable());
            Outcome { inputs, compile_time: start.elapsed(), ..outcome }.with_printed(printed)
        };
        if !matches!(job.way, Way::Fast) {
            self.shortcuts.head_start.abandon();
        }
        if let Way::Plain = job.way {
            return reply(timed(&mut || self.compiler.plain(request)));
        }

        let store = &Store::open(&job.cache);
        let identity =
            &*self.toolchain.get_or_insert_with(|| identify(store, &request.context.rocm));
        let sources = Sources { request, store, toolchain: &|| **identity };
        match job.way {
            Way::Chores(build) => {
                build.and_then(|build| build.run(&mut self.compiler, &sources));
                store.needs_eviction().then(|| store.evict());
                return None;
            }
            Way::CutAt(cut_offset) => {
                Build::Preamble { cut_offset }.run(&mut self.compiler, &sources);
                return reply(
                    self.shortcuts.compile(&mut self.compiler, &sources, Some(cut_offset)).0,
                );
            }
            Way::Plain | Way::Fast => {}
        }

        let mut needs = Needs::default();
        let mut compile = || {
            let outcome;
            (outcome, needs) = self.shortcuts.compile(&mut self.compiler, &sources, None);
            outcome
        };
        let (mut outcome, upload) =
            through_caches(job, &sources, &self.remote, || timed(&mut compile));
        outcome.remarks.extend(self.failed_upload.take());
        let has_compiled = outcome.failure.is_none() && !outcome.served_by.is_hit();
        let goes_on = reply(outcome);

        let builds = if has_compiled { needs.choose_builds(&sources) } else { Vec::new() };
        let eviction = (builds.is_empty() && store.needs_eviction()).then_some(None);
        for build in builds.into_iter().map(Some).chain(eviction) {
            if let Ok(helper) = self.launch.start(None) {
                let chores = Job { way: Way::Chores(build), ..job.clone() };
                let _ = protocol::write(helper.socket(), &chores, &within(Duration::from_secs(5)));
            }
        }
        if let Some((url, entry)) = job.cache.remote.as_ref().zip(upload) {
            let key = request.key();
            let uploaded = self.remote.put(url, store, &key, &seal(&key, &entry));
            self.failed_upload = uploaded.err().map(|error| format!("earlier upload: {error}"));
        }
        goes_on.inspect(|()| self.shortcuts.head_start.begin(&self.compiler))
    }
}

/// `None` if the worker should now end.
fn reply(socket: BorrowedFd, outcome: Outcome, jobs: usize) -> Option<()> {
    let pages =
        || fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse::<u64>().ok();
    let is_retiring = jobs >= MOST_JOBS
        || pages().is_some_and(|pages| pages * rustix::param::page_size() as u64 > LARGE);
    let sent =
        protocol::write(socket, &Reply::Done { outcome, is_retiring }, &within(HOST_PATIENCE));
    (sent.is_ok() && !is_retiring).then_some(())
}

/// What the compiler has written to its standard streams since the last call.
pub fn take_printed(file: &File) -> BString {
    let mut printed =
        vec![0; file.metadata().map_or(0, |file| file.len()).min(MOST_PRINTED) as usize];
    if !printed.is_empty() {
        let _ = (file.read_exact_at(&mut printed, 0), file.set_len(0));
    }
    printed.into()
}
