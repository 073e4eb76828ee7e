//! Starting a worker, and the host's end of its socket.

use super::protocol::{self, Reply, within};
use crate::codec::{BUILD_ID, as_path, os_bytes};
use crate::model::Context;
use crate::settings::{folders, variable};
use crate::toolchain::loaded;
use bstr::{BString, ByteSlice};
use rustix::event::PollFlags;
use serde::Serialize;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io};

/// The heap stays mapped between compiles, and frees go to the quickest lists.
const ALLOCATOR_TUNING: &str = "glibc.malloc.arena_max=1:glibc.malloc.top_pad=0x100000:\
    glibc.malloc.trim_threshold=0x4000000:glibc.malloc.mmap_threshold=0x1000000:glibc.malloc.tcache_count=1000";
const START_PATIENCE: Duration = Duration::from_secs(10);

/// How a worker is started.
#[derive(Serialize)]
pub struct Launch {
    /// The first of these that is of this build is used.
    executables: Vec<BString>,
    environment: BTreeMap<BString, BString>,
}

impl Launch {
    /// A worker sees only the variables that the request names, so no other can change a result.
    pub fn for_context(context: &Context) -> Self {
        let mut environment = context.environment.clone();
        let comgr_folder = os_bytes(as_path(&context.rocm.comgr).with_file_name(""));
        let library_path =
            [&context.rocm.library_path, &comgr_folder].into_iter().filter(|part| !part.is_empty());
        environment.insert("LD_LIBRARY_PATH".into(), bstr::join(":", library_path).into());
        // COMGR's own cache would mistake a precompiled header for an object file.
        environment.insert("AMD_COMGR_CACHE".into(), "0".into());
        environment.insert("GLIBC_TUNABLES".into(), ALLOCATOR_TUNING.into());
        let temporary = variable("TMPDIR").and_then(|folder| std::path::absolute(folder).ok());
        environment.extend(temporary.map(|folder| ("TMPDIR".into(), os_bytes(folder))));
        Self { executables: executables().into_iter().map(os_bytes).collect(), environment }
    }

    /// For a worker that starts another like itself.
    pub fn like_this_process() -> Self {
        let environment = env::vars_os().map(|(name, value)| (os_bytes(name), os_bytes(value)));
        Self {
            executables: env::current_exe().into_iter().map(os_bytes).collect(),
            environment: environment.collect(),
        }
    }

    /// A worker with no host does its chores and ends by itself.
    pub fn start(&self, host: Option<u32>) -> Result<Worker, String> {
        let mut failure = None;
        let existing =
            self.executables.iter().map(|path| as_path(path)).filter(|path| path.is_file());
        // Twice, as a worker can be killed from outside while it starts.
        for executable in existing.flat_map(|path| [path; 2]) {
            match self.spawn(executable, host) {
                Ok(worker) => return Ok(worker),
                Err(error) => {
                    failure = failure.or(Some(format!("{}: {error}", executable.display())));
                }
            }
        }
        let first = self.executables.first().map_or("hiprtc".into(), |path| path.to_str_lossy());
        Err(failure.unwrap_or(format!("{first} does not exist")))
    }

    fn spawn(&self, executable: &Path, host: Option<u32>) -> io::Result<Worker> {
        let (ours, theirs) = UnixStream::pair()?;
        // A host that has closed its standard streams may still write to them.
        let socket = rustix::io::fcntl_dupfd_cloexec(&ours, 3)?;
        drop(ours);
        let variables =
            self.environment.iter().map(|(name, value)| (as_path(name), as_path(value)));
        let mut launcher = Command::new(executable)
            .args(["worker", BUILD_ID])
            .args(host.map(|id| id.to_string()))
            .env_clear()
            .envs(variables)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of the terminal's group, so that Ctrl-C is the host's alone.
            .process_group(0)
            .spawn()?;
        let greeting = protocol::read(socket.as_fd(), &within(START_PATIENCE));
        let is_ready = matches!(greeting, Ok(Reply::Ready));
        if !is_ready && matches!(launcher.try_wait(), Ok(None)) {
            let _ = launcher.kill();
        }
        // The launcher ends at once, so the host has no child. It may have been reaped already.
        let _ = launcher.wait();
        if !is_ready {
            return Err(io::Error::other("it did not answer as a worker of this version"));
        }
        let identity = identity(socket.as_fd());
        Ok(Worker { socket: ManuallyDrop::new(socket), identity, executable: executable.into() })
    }
}

fn executables() -> Vec<PathBuf> {
    if let Some(chosen) = variable("HIPRTC_WORKER") {
        return std::path::absolute(chosen).into_iter().collect();
    }
    let own_file = loaded::own_file().unwrap_or_default();
    let own_folder = own_file.parent().unwrap_or(&own_file);
    let mut places: Vec<_> =
        ["", "../bin", "../../bin"].iter().map(|place| own_folder.join(place)).collect();
    if loaded::own_library().is_none() {
        // Cargo puts tests and examples one folder below the programs.
        places.push(own_folder.join(".."));
        places.extend(folders("PATH").filter(|folder| folder.is_absolute()));
    }
    let candidates = places.into_iter().map(|folder| folder.join("hiprtc"));
    IS_THE_COMMAND.get().map(|()| own_file.clone()).into_iter().chain(candidates).collect()
}

/// Set by the `hiprtc` command, which is its own worker under any name.
pub static IS_THE_COMMAND: std::sync::OnceLock<()> = std::sync::OnceLock::new();

/// Dropping it ends the worker.
pub struct Worker {
    socket: ManuallyDrop<OwnedFd>,
    identity: Option<(u64, u64)>,
    pub executable: PathBuf,
}

fn identity(socket: BorrowedFd) -> Option<(u64, u64)> {
    rustix::fs::fstat(socket).ok().map(|status| (status.st_dev, status.st_ino))
}

impl Worker {
    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Whether it is alive and waiting. One that has left or died has something to read.
    pub fn is_waiting(&self) -> bool {
        self.is_still_ours() && !protocol::is_ready(self.socket(), PollFlags::IN, Duration::ZERO)
    }

    /// The host may have closed the descriptor, and opened a file of its own under that number.
    fn is_still_ours(&self) -> bool {
        identity(self.socket()) == self.identity
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.is_still_ours() {
            // Reaches the worker even if a forked child holds a copy of the socket.
            let _ = rustix::net::shutdown(self.socket(), rustix::net::Shutdown::Both);
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.socket) };
        }
    }
}
