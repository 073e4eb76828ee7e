//! A process that has loaded COMGR and compiled nothing. LLVM reads its environment once, so each
//! installation and set of variables has its own.

use super::process::{Forker, Process};
use super::recovery::Setback;
use super::{Watch, lock_within};
use crate::cache::Store;
use crate::codec::{BUILD_ID, Digest, as_path, digest, os_bytes};
use crate::compiler::stage::TEMPORARY_ROOT;
use crate::model::assumptions::TESTED_LLVM;
use crate::model::{Assumption, Context, Installation, cxx};
use crate::protocol::{Broken, Channel, FOREVER, TimeLeft};
use crate::worker::messages::{Loaded, Toolchain};
use bstr::{BString, ByteSlice};
use parking_lot::Mutex;
use std::collections::HashSet;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::{env, io};

const MOST_ZYGOTES: usize = 4;

/// The most recently used come last.
#[derive(Default)]
pub struct Zygotes(Mutex<Vec<Arc<Zygote>>>);

pub struct Zygote {
    key: Digest,
    /// Tells it from every earlier one with that key.
    pub serial: u64,
    pub forker: Forker,
    rocm: Installation,
    loaded: OnceLock<Result<Toolchain, Setback>>,
    /// Held by the thread that reads `loaded` from the control channel.
    loading: Mutex<()>,
    identity: Mutex<Option<Digest>>,
    /// The words of the built-in header, and other names that roots have turned out to need.
    root_names: OnceLock<Mutex<HashSet<BString>>>,
    /// The assumptions that do not hold, once the probes have run.
    pub broken: Mutex<Option<Vec<Assumption>>>,
}

impl Zygotes {
    /// Returns a zygote that has loaded COMGR. It tries twice, as a failure may be transient.
    pub fn loaded(&self, context: &Context, watch: &Watch) -> Result<Arc<Zygote>, Setback> {
        self.load(context, watch).or_else(|setback| {
            if let Setback::Shortage(_) = setback {
                watch.make_room()?;
            }
            self.load(context, watch)
        })
    }

    fn load(&self, context: &Context, watch: &Watch) -> Result<Arc<Zygote>, Setback> {
        let zygote = self.find_or_start(context).map_err(|error| Setback::refused(&error))?;
        // Read the built-in header while the zygote loads COMGR.
        zygote.root_names();
        match zygote.wait_until_loaded(&|| watch.time_left()).ok_or(Setback::Cancelled)? {
            Ok(_) => Ok(zygote),
            Err(setback) => Err(setback.clone()),
        }
    }

    fn find_or_start(&self, context: &Context) -> io::Result<Arc<Zygote>> {
        let key = Zygote::key(context);
        let mut zygotes = self.0.lock();
        let known =
            zygotes.iter().position(|zygote| zygote.key == key).map(|at| zygotes.remove(at));
        let zygote = match known.filter(|zygote| !zygote.is_outdated()) {
            Some(zygote) => zygote,
            None => Zygote::start(context)?.into(),
        };
        let excess = zygotes.len().saturating_sub(MOST_ZYGOTES - 1);
        zygotes.drain(..excess);
        zygotes.push(zygote.clone());
        Ok(zygote)
    }

    pub fn remove(&self, zygote: &Arc<Zygote>) {
        self.0.lock().retain(|known| !Arc::ptr_eq(known, zygote));
    }
}

impl Zygote {
    fn key(context: &Context) -> Digest {
        let Installation { comgr, header_library, library_path, hip_version, .. } = &context.rocm;
        digest(&(comgr, header_library, library_path, hip_version, &context.environment))
    }

    /// It sees only the variables that the request names, so no other can change a result.
    fn start(context: &Context) -> io::Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let rocm = context.rocm.clone();
        let comgr_folder = os_bytes(as_path(&rocm.comgr).with_file_name(""));
        let library_path =
            [&rocm.library_path, &comgr_folder].into_iter().filter(|part| !part.is_empty());
        let (control, theirs) = Channel::pair()?;
        // By this path it is the supervisor's own program, even after an upgrade.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(env::args_os().next().unwrap_or_default())
            .args(["worker", BUILD_ID])
            .env_clear()
            .env("TMPDIR", TEMPORARY_ROOT)
            .envs(context.environment.iter().map(|(name, value)| (as_path(name), as_path(value))))
            .env("LD_LIBRARY_PATH", as_path(&bstr::join(":", library_path)))
            // COMGR's own cache would preprocess each program first.
            .env("AMD_COMGR_CACHE", "0")
            .stdin(theirs);
        let process = Process::spawn(command)?;
        if control.send(&rocm, FOREVER).is_err() {
            control.hang_up();
        }
        Ok(Self {
            key: Self::key(context),
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            forker: Forker { control, _process: process },
            rocm,
            loaded: OnceLock::new(),
            loading: Mutex::default(),
            identity: Mutex::default(),
            root_names: OnceLock::new(),
            broken: Mutex::default(),
        })
    }

    /// Returns `None` if the time runs out first.
    fn wait_until_loaded(&self, time_left: TimeLeft) -> Option<&Result<Toolchain, Setback>> {
        let _loading = lock_within(&self.loading, time_left)?;
        if let Some(loaded) = self.loaded.get() {
            return Some(loaded);
        }
        let loaded = match self.forker.control.receive::<Loaded>(time_left) {
            Ok(loaded) => loaded.map_err(Setback::Failed),
            Err(Broken::GaveUp) => return None,
            Err(Broken::Closed) => Err(Setback::ZygoteDied { comgr: self.rocm.comgr.clone() }),
        };
        Some(self.loaded.get_or_init(|| loaded))
    }

    fn toolchain(&self) -> Option<&Toolchain> {
        self.loaded.get()?.as_ref().ok()
    }

    /// Whether it has failed to load, or holds libraries that have been replaced.
    fn is_outdated(&self) -> bool {
        self.loaded.get().is_some()
            && !self.toolchain().is_some_and(|own| own.libraries.are_untouched())
    }

    /// Whether the suite has run on a compiler as new as this, so that it needs no probes.
    pub fn is_tested(&self) -> bool {
        let llvm = self.toolchain().and_then(|own| own.llvm_version);
        self.rocm.hip_version.is_tested() && llvm.is_none_or(|llvm| llvm <= TESTED_LLVM)
    }

    pub fn identity(&self, store: &Store) -> Result<Digest, String> {
        let mut known = self.identity.lock();
        if let Some(identity) = *known {
            return Ok(identity);
        }
        let libraries = &self.toolchain().ok_or("COMGR is not loaded")?.libraries;
        let identity = libraries.identity(store, &self.rocm).map_err(|error| error.to_string())?;
        Ok(*known.insert(identity))
    }

    /// Whether the identity is known, or another thread is working it out.
    pub fn has_identity(&self) -> bool {
        self.identity.try_lock().is_none_or(|identity| identity.is_some())
    }

    /// Guesses whether a root looks this name up. Its identifier table is checked later.
    pub fn root_needs(&self, name: &[u8]) -> bool {
        self.root_names().lock().contains(name.as_bstr())
    }

    pub fn keep_on_command_line(&self, name: BString) {
        self.root_names().lock().insert(name);
    }

    fn root_names(&self) -> &Mutex<HashSet<BString>> {
        self.root_names.get_or_init(|| {
            // If the header cannot be read, the zygote says so.
            let header = self.rocm.builtin_header().unwrap_or_default();
            let names: HashSet<_> = cxx::identifiers(&header).collect();
            Mutex::new(names.into_iter().map(BString::from).collect())
        })
    }
}
