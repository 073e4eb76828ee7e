//! A home, a cache and a temporary folder for one test, and the workers that run in them.

use super::{Driver, OURS, ROCM, amd_library, wait_until};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{env, fs, thread};
use tempfile::TempDir;

pub struct Sandbox {
    root: TempDir,
    has_own_tmpdir: bool,
    /// Dropping it calls the deadline off.
    _deadline: Sender<()>,
}

pub struct Process {
    pub id: i32,
    pub role: Role,
    pub is_asleep: bool,
    /// Of processor time, in hundredths of a second.
    pub ticks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Supervisor,
    Zygote,
    /// A checkpoint, a spare or a compile.
    Fork,
}

impl Role {
    /// `None` if that process or thread is no worker's.
    pub fn of(id: i32) -> Option<Self> {
        let arguments = super::text(&fs::read(format!("/proc/{id}/cmdline")).ok()?);
        let arguments: Vec<_> = arguments.split_terminator('\0').collect();
        (arguments.get(1) == Some(&"worker")).then_some(())?;
        let has_own_output =
            fs::read_link(format!("/proc/{id}/fd/1")).ok()? != Path::new("/dev/null");
        Some(match (arguments.len(), has_own_output) {
            (4.., _) => Self::Supervisor,
            (_, false) => Self::Zygote,
            (_, true) => Self::Fork,
        })
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self::lasting(Duration::from_secs(900))
    }

    /// A test that holds it for longer has hung, and ends the whole run with its name.
    pub fn lasting(limit: Duration) -> Self {
        let (_deadline, dropped) = mpsc::channel();
        let test = thread::current().name().unwrap_or("a test's thread").to_owned();
        thread::spawn(move || {
            if dropped.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                // The test harness would hold back what `eprintln!` writes.
                let _ = writeln!(io::stderr(), "\n{test} has hung: it is not done after {limit:?}");
                std::process::exit(1);
            }
        });
        let sandbox = Self { root: tempfile::tempdir().unwrap(), has_own_tmpdir: true, _deadline };
        for folder in ["tmp", "work"] {
            fs::create_dir(sandbox.path(folder)).unwrap();
        }
        sandbox
    }

    /// It leaves `TMPDIR` unset, as most users do.
    pub fn for_timing() -> Self {
        let mut sandbox = Self::lasting(Duration::from_secs(4 * 3600));
        sandbox.has_own_tmpdir = false;
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Workers inherit this in `AMD_COMGR_MARK`, which tells them from those of other tests.
    pub fn mark(&self) -> &Path {
        self.root.path()
    }

    pub fn cache(&self) -> PathBuf {
        self.path(".cache/hiprtc")
    }

    /// A cache folder that cannot be made. Sandboxes with the same one would share their workers.
    pub fn unusable_folder(&self) -> String {
        format!("/proc/absent{}", self.mark().display())
    }

    /// Writes a file in the working folder.
    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path("work").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let kept = env::vars_os().filter(|(name, _)| {
            ["PATH", "ROCM_PATH", "ROCM_HOME", "HIPRTC_ROCM_PATH"].iter().any(|kept| name == kept)
        });
        command.env_clear().envs(kept).current_dir(self.path("work"));
        command.env("AMD_COMGR_MARK", self.mark()).env("HOME", self.root.path());
        command.envs(self.has_own_tmpdir.then(|| ("TMPDIR", self.path("tmp"))));
        command
    }

    pub fn hiprtc(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(OURS.join("hiprtc"));
        command.args(arguments);
        command
    }

    /// A program that is linked to AMD's library, switched over to ours.
    pub fn on_ours(&self, program: &Path) -> Command {
        let mut command = self.command(program);
        command.env("LD_LIBRARY_PATH", &*OURS);
        command
    }

    pub fn on_amds(&self, program: &Path) -> Command {
        let mut command = self.command(program);
        command.env("LD_LIBRARY_PATH", &ROCM.folder).env("AMD_COMGR_CACHE", "0");
        command
    }

    pub fn ours(&self, variables: &[(&str, &str)]) -> Driver {
        Driver::start(self, &OURS.join("libhiprtc.so"), variables)
    }

    pub fn plain(&self) -> Driver {
        self.ours(&[("HIPRTC_MODE", "plain")])
    }

    pub fn amds(&self, variables: &[(&str, &str)]) -> Driver {
        Driver::start(self, &amd_library(), &[&[("AMD_COMGR_CACHE", "0")], variables].concat())
    }

    /// The live processes of the workers that this sandbox's programs started.
    pub fn workers(&self) -> Vec<Process> {
        let mark = format!("AMD_COMGR_MARK={}\0", self.mark().display());
        let process = |entry: fs::DirEntry| {
            let read =
                |file| fs::read(entry.path().join(file)).ok().map(|bytes| super::text(&bytes));
            let id = entry.file_name().to_str()?.parse().ok()?;
            let role = Role::of(id)?;
            read("environ")?.contains(&mark).then_some(())?;
            let threads = fs::read_dir(entry.path().join("task")).ok()?.flatten();
            let mut states =
                threads.flat_map(|thread| fs::read_to_string(thread.path().join("stat")));
            let is_asleep = states.all(|state| state.contains(") S "));
            let ticks = read("stat")?.rsplit(')').next()?.split(' ').nth(12)?.parse().ok()?;
            Some(Process { id, role, is_asleep, ticks })
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(process).collect()
    }

    pub fn processes(&self, role: Role) -> Vec<Process> {
        self.workers().into_iter().filter(|worker| worker.role == role).collect()
    }

    /// Waits for a fork that is running, and has done more than parse the built-in header.
    pub fn long_compile(&self) -> Process {
        let mut found = None;
        wait_until("a compile runs", || {
            found = self
                .processes(Role::Fork)
                .into_iter()
                .find(|fork| !fork.is_asleep && fork.ticks > 35);
            found.is_some()
        });
        found.unwrap()
    }

    /// Waits until no worker is at work.
    pub fn settle(&self) {
        let mut quiet_looks = 0;
        wait_until("the background work ends", || {
            let is_quiet = self.workers().iter().all(|worker| worker.is_asleep);
            quiet_looks = if is_quiet { quiet_looks + 1 } else { 0 };
            quiet_looks > 2
        });
    }

    /// Lets them finish their work, and spares the wait until they leave by themselves.
    pub fn dismiss_the_workers(&self) {
        self.settle();
        self.end_the_workers();
    }

    fn end_the_workers(&self) {
        wait_until("the workers end", || {
            let workers = self.workers();
            workers.iter().for_each(Process::kill);
            workers.is_empty()
        });
    }

    pub fn wait_for_the_workers_to_leave(&self) {
        wait_until("the workers leave", || self.workers().is_empty());
    }

    /// The bytes that all of the workers hold, with shared pages counted once.
    pub fn memory_of_workers(&self) -> u64 {
        let size = |worker: &Process| {
            let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", worker.id)).ok()?;
            rollup.split_once("Pss:")?.1.split_whitespace().next()?.parse::<u64>().ok()
        };
        self.workers().iter().filter_map(size).sum::<u64>() << 10
    }

    /// The cache's files with this extension.
    pub fn entries(&self, extension: &str) -> Vec<PathBuf> {
        let shards = fs::read_dir(self.cache()).into_iter().flatten().flatten();
        let files = shards
            .flat_map(|shard| fs::read_dir(shard.path()))
            .flatten()
            .flatten()
            .map(|file| file.path());
        files.filter(|file| file.extension().is_some_and(|own| own == extension)).collect()
    }
}

impl Drop for Sandbox {
    /// Ends the workers that this sandbox's programs left, so that none writes to it afterwards.
    fn drop(&mut self) {
        self.end_the_workers();
    }
}

impl Process {
    pub fn kill(&self) {
        let id = rustix::process::Pid::from_raw(self.id).unwrap();
        let _ = rustix::process::kill_process(id, rustix::process::Signal::KILL);
    }
}
