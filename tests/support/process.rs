//! What `/proc` says of a process.

use super::text;
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::path::Path;

/// One of our worker processes, as it was when it was read.
pub struct Process {
    pub id: i32,
    pub role: Role,
    /// All of its threads are blocked.
    pub is_asleep: bool,
    /// Its processor time in user mode, in hundredths of a second.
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
        let arguments = read(id, "cmdline")?;
        let arguments: Vec<_> = arguments.split_terminator('\0').collect();
        if arguments.get(1) != Some(&"worker") {
            return None;
        }
        // A fork has its zygote's arguments, but captures what the compiler prints.
        let has_own_output =
            fs::read_link(format!("/proc/{id}/fd/1")).ok()? != Path::new("/dev/null");
        Some(match (arguments.len(), has_own_output) {
            (4.., _) => Self::Supervisor,
            (_, false) => Self::Zygote,
            (_, true) => Self::Fork,
        })
    }
}

impl Process {
    /// `None` if it has ended, or is no worker.
    pub fn of(id: i32) -> Option<Self> {
        let role = Role::of(id)?;
        let threads = fs::read_dir(format!("/proc/{id}/task")).ok()?.flatten();
        let mut states = threads.flat_map(|thread| fs::read_to_string(thread.path().join("stat")));
        let is_asleep = states.all(|state| state.contains(") S "));
        let ticks = read(id, "stat")?.rsplit(')').next()?.split(' ').nth(12)?.parse().ok()?;
        Some(Self { id, role, is_asleep, ticks })
    }

    /// A file of its folder in `/proc`, or `None` if it has ended.
    pub fn read(&self, file: &str) -> Option<String> {
        read(self.id, file)
    }

    /// The size on the line of `file` that starts with `label`, such as `VmData:` in `status`.
    pub fn bytes(&self, file: &str, label: &str) -> Option<u64> {
        let lines = self.read(file)?;
        let kibibytes: u64 = lines.split_once(label)?.1.split_whitespace().next()?.parse().ok()?;
        Some(kibibytes << 10)
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.id).unwrap(), signal).unwrap();
    }

    /// It may have ended already.
    pub fn kill(&self) {
        let _ = kill_process(Pid::from_raw(self.id).unwrap(), Signal::KILL);
    }

    #[track_caller]
    pub fn wait_until_gone(&self) {
        super::wait_until("the worker has ended", || Role::of(self.id).is_none());
    }

    /// Waits until it has run for this many more hundredths of a second. It must not end meanwhile.
    #[track_caller]
    pub fn wait_for_more_ticks(&self, more: u64) {
        let ticks = || Self::of(self.id).expect("the worker has ended").ticks;
        let goal = ticks() + more;
        super::wait_until("the worker has made progress", || ticks() >= goal);
    }
}

fn read(id: i32, file: &str) -> Option<String> {
    fs::read(format!("/proc/{id}/{file}")).ok().map(|bytes| text(&bytes))
}
