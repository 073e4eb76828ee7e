//! The supervisor's children. Dropping one kills and reaps it.

use crate::compiler::files::memory_file;
use crate::protocol::{Broken, Channel, Patience};
use crate::worker::messages::{ForkNow, Forked};
use bstr::BString;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::{LazyLock, mpsc};
use std::thread;

const MOST_PRINTED: u64 = 16 << 20;

/// A child that is not reaped yet, so that its id cannot come to mean another process.
pub struct Process(Option<Pid>);

impl Process {
    pub fn adopt(id: i32) -> Self {
        Self(Pid::from_raw(id))
    }

    /// All children start from one thread that never ends, as they are killed when theirs does.
    pub fn spawn(command: Command) -> io::Result<Self> {
        type Order = (Command, mpsc::Sender<io::Result<u32>>);
        static SPAWNER: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
            let (sender, orders) = mpsc::channel::<Order>();
            let spawn = |(mut command, answer): Order| {
                drop(answer.send(command.spawn().map(|child| child.id())))
            };
            let _ = thread::Builder::new().spawn(move || orders.into_iter().for_each(spawn));
            sender
        });
        let (answer, id) = mpsc::channel();
        let _ = SPAWNER.send((command, answer));
        Ok(Self::adopt(id.recv().unwrap_or(Err(io::ErrorKind::WouldBlock.into()))? as i32))
    }

    /// For one that has closed its channel: how it ended.
    pub fn wait(&mut self) -> ExitStatus {
        let status = self.0.take().and_then(|id| waitpid(Some(id), WaitOptions::empty()).ok()?);
        ExitStatus::from_raw(status.map_or(libc::SIGKILL, |(_, status)| status.as_raw()))
    }

    /// The clock ticks that it has run for, and its resident bytes.
    pub fn usage(&self) -> (u64, u64) {
        let status = self
            .0
            .and_then(|id| fs::read_to_string(format!("/proc/{id}/stat")).ok())
            .unwrap_or_default();
        let fields: Vec<_> = status.rsplit(')').next().unwrap_or_default().split(' ').collect();
        let field = |number: usize| {
            fields.get(number - 2).and_then(|field| field.parse().ok()).unwrap_or(0)
        };
        (field(14) + field(15), field(24) * rustix::param::page_size() as u64)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.map(|id| kill_process(id, Signal::KILL));
        self.wait();
    }
}

/// A zygote or a checkpoint.
pub struct Forker {
    pub control: Channel,
    pub _process: Process,
}

pub struct Fork {
    pub process: Process,
    pub channel: Channel,
    printed: File,
}

pub enum NoFork {
    /// The forker's process is gone.
    Lost,
    /// The system has refused, as at a limit on processes.
    Refused(String),
    GaveUp,
}

impl From<Broken> for NoFork {
    fn from(broken: Broken) -> Self {
        if broken == Broken::Closed { Self::Lost } else { Self::GaveUp }
    }
}

impl Forker {
    pub fn fork(&self, is_spare: bool, patience: Patience) -> Result<Fork, NoFork> {
        let refused = |error: io::Error| NoFork::Refused(error.to_string());
        let ((channel, theirs), printed) =
            (Channel::pair().map_err(refused)?, memory_file(b"").map_err(refused)?);
        self.control.send_with(
            &ForkNow { is_spare },
            &[theirs.as_fd(), printed.as_fd()],
            patience,
        )?;
        drop(theirs);
        let id = channel.receive::<Forked>(patience)?.map_err(NoFork::Refused)?;
        Ok(Fork { process: Process::adopt(id), channel, printed })
    }
}

impl Fork {
    /// After its last report it may still note which pages it used.
    pub fn let_finish(self) {
        self.channel.has_news(std::time::Duration::from_millis(100));
    }

    /// What it has written to its standard streams.
    pub fn printed(&self) -> BString {
        let size = self.printed.metadata().map_or(0, |file| file.len());
        let mut printed = vec![0; size.min(MOST_PRINTED) as usize];
        let _ = self.printed.read_exact_at(&mut printed, 0);
        printed.into()
    }
}
