//! The cores, memory, processes and open files that this process may use.

#![forbid(unsafe_code)]

mod cgroups;
mod cores;
pub mod limits;

pub use cores::{allow_all_cores, allow_cores, allowed_cores, core_count};

use std::path::Path;
use std::{fs, io};

const MEMORY_PER_WORKER: u64 = 400 << 20;

/// How many compiles can run at once.
pub fn workers() -> usize {
    core_count().min((limits::memory().free / MEMORY_PER_WORKER) as usize).max(1)
}

/// How often the kernel has killed a process for want of memory, in any cgroup.
pub fn out_of_memory_kills() -> u64 {
    number(Path::new("/proc/vmstat"), "oom_kill ").unwrap_or(0)
}

/// Whether the error is transient, so that the same call may succeed later. Any other error is a
/// fact about the file: it is absent, or closed to us.
pub fn is_transient(error: &io::Error) -> bool {
    use libc::{EAGAIN, EINTR, EIO, EMFILE, ENFILE, ENOMEM, ESTALE, ETIMEDOUT};
    let passing = [EAGAIN, EINTR, EIO, EMFILE, ENFILE, ENOMEM, ESTALE, ETIMEDOUT];
    error.raw_os_error().is_some_and(|number| passing.contains(&number))
}

/// The number that follows `name` in one of the kernel's files.
pub fn number(file: &Path, name: &str) -> Option<u64> {
    number_in(&String::from_utf8_lossy(&fs::read(file).ok()?), name)
}

fn number_in(text: &str, name: &str) -> Option<u64> {
    text.split_once(name)?.1.split_whitespace().next()?.parse().ok()
}
