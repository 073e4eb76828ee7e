//! A home, a cache and a temporary folder for one test, and the workers that run in them.

use super::{Driver, OURS, Process, ROCM, Role, amd_library, succeed, wait_for, wait_until};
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
    /// Dropping it ends the thread that would report the test as hung.
    _deadline: Sender<()>,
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

    /// Copies a program or a library to `to`, with mode 755.
    ///
    /// Another process writes it. If we did, another test's fork could inherit the open file, and
    /// running the copy would fail with `ETXTBSY`.
    pub fn install(&self, from: &Path, to: PathBuf) -> PathBuf {
        succeed(self.command("install").arg("-D").arg(from).arg(&to));
        to
    }

    /// Writes a file that can be run in the working folder.
    pub fn write_program(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let source = self.write(&format!("{name}.source"), bytes);
        self.install(&source, self.path("work").join(name))
    }

    /// A copy of our command, for users who cannot enter the build folder.
    pub fn copy_of_hiprtc(&self) -> PathBuf {
        self.install(&OURS.join("hiprtc"), self.path("hiprtc"))
    }

    /// It runs in the working folder, and inherits only `PATH` and the variables that locate ROCm.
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

    /// A host with our library loaded.
    pub fn ours(&self, variables: &[(&str, &str)]) -> Driver {
        Driver::start(self, &OURS.join("libhiprtc.so"), variables)
    }

    /// A host with our library, which uses neither the cache nor checkpoints.
    pub fn plain(&self) -> Driver {
        self.ours(&[("HIPRTC_MODE", "plain")])
    }

    /// A host with AMD's library, and with COMGR's own cache turned off.
    pub fn amds(&self, variables: &[(&str, &str)]) -> Driver {
        Driver::start(self, &amd_library(), &[&[("AMD_COMGR_CACHE", "0")], variables].concat())
    }

    /// The live processes of the workers that this sandbox's programs started.
    pub fn workers(&self) -> Vec<Process> {
        let mark = format!("AMD_COMGR_MARK={}\0", self.mark().display());
        let process = |entry: fs::DirEntry| Process::of(entry.file_name().to_str()?.parse().ok()?);
        let is_ours =
            |worker: &Process| worker.read("environ").is_some_and(|all| all.contains(&mark));
        fs::read_dir("/proc").unwrap().flatten().filter_map(process).filter(is_ours).collect()
    }

    pub fn processes(&self, role: Role) -> Vec<Process> {
        self.workers().into_iter().filter(|worker| worker.role == role).collect()
    }

    /// The forks that are running, and have had more than this much processor time.
    pub fn running_forks(&self, ticks: u64) -> Vec<Process> {
        let mut forks = self.processes(Role::Fork);
        forks.retain(|fork| !fork.is_asleep && fork.ticks > ticks);
        forks
    }

    /// The forks that are running, and have done more than parse the built-in header.
    pub fn long_compiles(&self) -> Vec<Process> {
        self.running_forks(35)
    }

    /// Waits for the first of [`Sandbox::long_compiles`].
    #[track_caller]
    pub fn long_compile(&self) -> Process {
        wait_for("a compile runs", || self.long_compiles().into_iter().next())
    }

    /// Waits until all workers are asleep at three polls in a row.
    pub fn settle(&self) {
        let mut quiet_polls = 0;
        wait_until("the background work ends", || {
            let is_quiet = self.workers().iter().all(|worker| worker.is_asleep);
            quiet_polls = if is_quiet { quiet_polls + 1 } else { 0 };
            quiet_polls > 2
        });
    }

    /// Kills the workers once they are idle, which is quicker than waiting for them to leave.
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
        self.workers().iter().filter_map(|worker| worker.bytes("smaps_rollup", "Pss:")).sum()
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
