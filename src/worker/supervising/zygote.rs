//! A process that has loaded COMGR and compiled nothing. LLVM reads its environment once, so each
//! installation and set of variables has its own.

use super::process::{Forker, Process};
use crate::cache::Store;
use crate::cache::toolchain::Libraries;
use crate::codec::{BUILD_ID, Digest, as_path, digest, os_bytes};
use crate::compiler::stage::TEMPORARY_ROOT;
use crate::error::{ErrorKind, Result};
use crate::model::{Context, Installation};
use crate::protocol::{Channel, FOREVER};
use crate::reuse::macros::Vocabulary;
use crate::worker::messages::Loaded;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, io};

pub struct Zygote {
    pub key: Digest,
    /// Tells it from every earlier one with that key.
    pub serial: u64,
    pub forker: Forker,
    rocm: Installation,
    libraries: OnceLock<Loaded>,
    identity: OnceLock<Result<Digest, String>>,
    header_words: OnceLock<Result<Vocabulary>>,
}

impl Zygote {
    pub fn key(context: &Context) -> Digest {
        let Installation { comgr, header_library, library_path, .. } = &context.rocm;
        digest(&(comgr, header_library, library_path, &context.environment))
    }

    /// It sees only the variables that the request names, so no other can change a result.
    pub fn start(context: &Context) -> io::Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let rocm = context.rocm.clone();
        let comgr_folder = os_bytes(as_path(&rocm.comgr).with_file_name(""));
        let library_path =
            [&rocm.library_path, &comgr_folder].into_iter().filter(|part| !part.is_empty());
        let keeps_files = context.is_set("AMD_COMGR_SAVE_TEMPS");
        let (control, theirs) = Channel::pair()?;
        // By this path it is the supervisor's own program, even after an upgrade.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(env::args_os().next().unwrap_or_default())
            .args(["worker", BUILD_ID])
            .env_clear()
            .envs(context.environment.iter().map(|(name, value)| (as_path(name), as_path(value))))
            .env("LD_LIBRARY_PATH", as_path(&bstr::join(":", library_path)))
            .env("TMPDIR", if keeps_files { env::temp_dir() } else { TEMPORARY_ROOT.into() })
            // COMGR's own cache would preprocess each program first.
            .env("AMD_COMGR_CACHE", "0")
            .stdin(theirs);
        let process = Process::spawn(command)?;
        let _ = control.send(&rocm, FOREVER);
        Ok(Self {
            key: Self::key(context),
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            forker: Forker { control, _process: process },
            rocm,
            libraries: OnceLock::new(),
            identity: OnceLock::new(),
            header_words: OnceLock::new(),
        })
    }

    /// Waits until COMGR is loaded, which must come before the first fork. If the zygote has died,
    /// the error is of the kind `Compilation`, and another zygote is worth a try.
    pub fn libraries(&self) -> Result<&Libraries> {
        let died = || {
            Err(ErrorKind::Compilation.because(format!(
                "the worker crashed or was killed twice as it loaded {}",
                self.rocm.comgr
            )))
        };
        let loaded = self
            .libraries
            .get_or_init(|| self.forker.control.receive(FOREVER).unwrap_or_else(|_| died()));
        loaded.as_ref().map_err(Clone::clone)
    }

    /// Whether it has failed to load, or holds libraries that have been replaced.
    pub fn is_outdated(&self) -> bool {
        self.libraries
            .get()
            .is_some_and(|loaded| !loaded.as_ref().is_ok_and(Libraries::are_untouched))
    }

    pub fn identity(&self, store: &Store) -> Result<Digest, String> {
        let identify = || {
            let libraries = self.libraries().map_err(|error| error.to_string())?;
            libraries.identity(store, &self.rocm).map_err(|error| error.to_string())
        };
        self.identity.get_or_init(identify).clone()
    }

    pub fn has_identity(&self) -> bool {
        self.identity.get().is_some()
    }

    pub fn header_words(&self) -> Result<&Vocabulary> {
        let read = || Ok(Vocabulary::of([&self.rocm.builtin_header()?[..]]));
        self.header_words.get_or_init(read).as_ref().map_err(Clone::clone)
    }
}
