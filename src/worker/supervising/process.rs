//! The supervisor's children. Dropping one kills and reaps it.

use super::hosts::stat;
use super::recovery::Setback;
use crate::compiler::files::memory_file;
use crate::protocol::{Broken, Channel, TimeLeft, within};
use crate::worker::messages::{ForkNow, Forked};
use bstr::BString;
use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const MOST_PRINTED: u64 = 16 << 20;
/// A fork that takes longer than this has been stopped from outside.
pub const FORK_TIMEOUT: Duration = Duration::from_secs(60);

/// A child that is not reaped yet, so that its id cannot come to mean another process.
pub struct Process(Option<Pid>);

impl Process {
    fn adopt(id: i32) -> Self {
        Self(Pid::from_raw(id))
    }

    /// Waits for a fork to be announced. Cancelling does not end that, or nobody would reap it.
    pub fn announced_on(channel: &Channel) -> Result<Self, Setback> {
        let forked: Forked = channel.receive(&within(FORK_TIMEOUT)).or(Err(Setback::ForkerLost))?;
        forked
            .map(Self::adopt)
            .map_err(|errno| Setback::of_fork(&io::Error::from_raw_os_error(errno)))
    }

    pub fn kill(&self) {
        if let Some(id) = self.0 {
            let _ = kill_process(id, Signal::KILL);
        }
    }

    /// Starts a child from a thread that never ends, as its parent-death signal comes when the
    /// thread that started it exits.
    pub fn spawn(command: Command) -> io::Result<Self> {
        type Order = (Command, mpsc::Sender<io::Result<u32>>);
        static SPAWNER: Mutex<Option<mpsc::Sender<Order>>> = Mutex::new(None);
        let mut spawner = SPAWNER.lock();
        let spawner = match &mut *spawner {
            Some(running) => running,
            missing => {
                let (sender, orders) = mpsc::channel::<Order>();
                let spawn = |(mut command, answer): Order| {
                    drop(answer.send(command.spawn().map(|child| child.id())))
                };
                thread::Builder::new().spawn(move || orders.into_iter().for_each(spawn))?;
                missing.insert(sender)
            }
        };
        let (answer, id) = mpsc::channel();
        let _ = spawner.send((command, answer));
        Ok(Self::adopt(id.recv().map_err(io::Error::other)?? as i32))
    }

    /// Reaps the process, which must have closed its channel or been killed.
    pub fn wait(&mut self) -> ExitStatus {
        let status = self
            .0
            .take()
            .and_then(|id| retry_on_intr(|| waitpid(Some(id), WaitOptions::empty())).ok()?);
        ExitStatus::from_raw(status.map_or(libc::SIGKILL, |(_, status)| status.as_raw()))
    }

    /// The clock ticks that it has run for, and its resident bytes.
    pub fn usage(&self) -> (u64, u64) {
        let page_size = rustix::param::page_size() as u64;
        let stat = self.0.and_then(|id| stat(id.as_raw_pid()));
        stat.map_or((0, 0), |stat| (stat.utime + stat.stime, stat.rss * page_size))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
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

impl Forker {
    pub fn fork(&self, is_spare: bool, time_left: TimeLeft) -> Result<Fork, Setback> {
        let refused = |error: io::Error| Setback::refused(&error);
        let (channel, forks_end) = Channel::pair().map_err(refused)?;
        let (announcements, forkers_end) = Channel::pair().map_err(refused)?;
        let printed = memory_file(b"").map_err(refused)?;
        let passed = [forks_end.as_fd(), printed.as_fd(), forkers_end.as_fd()];
        match self.control.send_with(&ForkNow { is_spare }, &passed, time_left) {
            Ok(()) => drop((forks_end, forkers_end)),
            Err(Broken::Closed) => return Err(Setback::ForkerLost),
            Err(Broken::GaveUp) => return Err(Setback::Cancelled),
        }
        Ok(Fork { process: Process::announced_on(&announcements)?, channel, printed })
    }
}

impl Fork {
    /// Gives it a moment to record its working set, which it does after its final reply.
    pub fn let_finish(self) {
        self.channel.is_readable(Duration::from_millis(100));
    }

    /// What it has written to its standard streams.
    pub fn printed(&self) -> BString {
        let size = self.printed.metadata().map_or(0, |file| file.len());
        let mut printed = vec![0; size.min(MOST_PRINTED) as usize];
        let _ = self.printed.read_exact_at(&mut printed, 0);
        printed.into()
    }
}
