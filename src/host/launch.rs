//! Starting a supervisor.

use super::Caller;
use super::executable::{self, Executable, FileId};
use crate::codec::{BUILD_ID, as_path};
use crate::error::{Error, ErrorKind};
use crate::machine::limits;
use crate::protocol::{Broken, Channel, Greeting, Start, Started, View, at_most, within};
use crate::settings::variable;
use std::ffi::OsString;
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, io};

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Once a worker has answered, the compiler never moves into the host.
pub(super) static HAS_HAD_A_WORKER: AtomicBool = AtomicBool::new(false);

#[derive(Debug, thiserror::Error)]
pub enum NoWorker {
    /// No worker of this version is installed.
    #[error("{0}")]
    Absent(String),
    #[error(transparent)]
    Failed(Error),
}

impl NoWorker {
    pub(super) fn cannot_start(error: &io::Error) -> Self {
        Self::does_not_start(limits::explain(error))
    }

    fn does_not_start(cause: impl std::fmt::Display) -> Self {
        Self::Failed(ErrorKind::Unavailable.because(format!("cannot start the worker: {cause}")))
    }
}

/// A private supervisor. Dropping it ends it, and all that it owns.
pub struct Supervisor {
    /// It is closed only if the descriptor is still ours.
    control: ManuallyDrop<Channel>,
    control_id: Option<FileId>,
    /// What `HIPRTC_WORKER` said.
    chosen: Option<OsString>,
    view: View,
    process: i32,
    /// Whether we could read its `/proc/PID/root` at its start. If that changes, the host has entered
    /// a sandbox that a [`View`] does not show.
    was_inspectable: bool,
    /// Why it is not shared, if it should have been.
    pub obstacle: Option<String>,
}

impl Supervisor {
    /// Tries each candidate program in turn. `None` means that a shared supervisor now listens at the
    /// address, so the caller should connect to that.
    pub fn start(caller: &Caller, start: &Start) -> Result<Option<Self>, NoWorker> {
        let mut absence = None;
        for executable in executable::candidates() {
            // Twice, as a worker can be killed from outside while it starts.
            let spawn = |executable: &Executable| {
                Self::spawn(executable, caller, start)
                    .or_else(|_| Self::spawn(executable, caller, start))
            };
            match executable.map_err(NoWorker::Absent).and_then(|executable| spawn(&executable)) {
                Err(NoWorker::Absent(why)) => absence = absence.or(Some(why)),
                started => return started.inspect(|_| HAS_HAD_A_WORKER.store(true, Relaxed)),
            }
        }
        let why =
            absence.unwrap_or("the `hiprtc` command is not installed with the library".into());
        Err(match HAS_HAD_A_WORKER.load(Relaxed) {
            true => NoWorker::Failed(
                ErrorKind::Unavailable
                    .because(format!("the worker is gone: {why}; start the program again")),
            ),
            false => NoWorker::Absent(why),
        })
    }

    fn spawn(
        executable: &Executable,
        caller: &Caller,
        start: &Start,
    ) -> Result<Option<Self>, NoWorker> {
        let absent = |why: &dyn std::fmt::Display| {
            NoWorker::Absent(format!("{}: {why}", executable.path.display()))
        };
        let (control, theirs) = Channel::pair().map_err(|error| NoWorker::cannot_start(&error))?;
        control
            .send(start, &within(START_TIMEOUT))
            .or(Err(NoWorker::does_not_start("its socket fails")))?;
        let environment = caller.context.environment.iter();
        let launcher = Command::new(executable.path_to_run())
            .arg0(&executable.path)
            .args(["worker", BUILD_ID, &std::process::id().to_string()])
            .env_clear()
            .envs(environment.map(|(name, value)| (as_path(name), as_path(value))))
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of the terminal's group at once, so that Ctrl-C is the host's alone.
            .process_group(0)
            .spawn();
        let mut launcher = launcher.map_err(|error| match error.raw_os_error() {
            Some(libc::ENOENT | libc::EACCES | libc::ENOEXEC) => absent(&error),
            _ => NoWorker::cannot_start(&error),
        })?;
        let greeting = control.receive::<Greeting>(&at_most(START_TIMEOUT, &|| caller.time_left()));
        if matches!(greeting, Err(Broken::GaveUp)) {
            let _ = launcher.kill();
        }
        // The launcher ends at once, so the host has no child. It may have been reaped already.
        let signal = launcher.wait().ok().and_then(|status| status.signal());
        caller.deadline.check().map_err(NoWorker::Failed)?;
        match (greeting, signal) {
            (Ok(Ok((build, Started::Shared))), _) if build == BUILD_ID => Ok(None),
            (Ok(Ok((build, Started::Private { process, obstacle }))), _) if build == BUILD_ID => {
                Ok(Some(Self {
                    control_id: FileId::of_descriptor(control.0.as_fd()),
                    control: ManuallyDrop::new(control),
                    chosen: variable("HIPRTC_WORKER"),
                    view: start.view.clone(),
                    process,
                    was_inspectable: is_inspectable(process),
                    obstacle,
                }))
            }
            (Ok(Err(cause)), _) => Err(NoWorker::does_not_start(cause)),
            (Err(Broken::GaveUp), _) => Err(NoWorker::does_not_start("it does not answer")),
            (Err(Broken::Closed), Some(signal)) => {
                Err(NoWorker::does_not_start(format!("it got signal {signal}")))
            }
            (Ok(Ok(_)), _) | (Err(Broken::Closed), None) => {
                Err(absent(&"it did not answer as a worker of this version"))
            }
        }
    }

    pub(super) fn control(&self) -> &Channel {
        &self.control
    }

    /// Whether it is still there, and sees what a thread with this view sees.
    pub(super) fn can_serve(&self, view: &View) -> bool {
        // The channel of one that has left or died is readable, as it is at its end.
        self.is_still_ours()
            && !self.control.is_readable(Duration::ZERO)
            && self.chosen == variable("HIPRTC_WORKER")
            && self.view == *view
            && self.was_inspectable == is_inspectable(self.process)
    }

    /// The host may have closed the descriptor, and opened a file of its own under that number.
    fn is_still_ours(&self) -> bool {
        FileId::of_descriptor(self.control.0.as_fd()) == self.control_id
    }
}

fn is_inspectable(process: i32) -> bool {
    fs::read_link(format!("/proc/{process}/root")).is_ok()
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        if self.is_still_ours() {
            self.control.hang_up();
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.control) };
        }
    }
}
