//! The cores that a thread may run on.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// How many cores this thread can use, within its affinity and its cgroup's quota.
pub fn core_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// `None` is the calling thread.
pub fn allowed_cores(thread: Option<Pid>) -> Vec<usize> {
    let allowed = sched_getaffinity(thread).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect()
}

/// Sets this thread's affinity. The kernel leaves out the cores that the thread's cgroup lacks,
/// and refuses if none remains.
pub fn allow_cores(cores: impl IntoIterator<Item = usize>) {
    let mut allowed = CpuSet::new();
    cores.into_iter().filter(|core| *core < CpuSet::MAX_CPU).for_each(|core| allowed.set(core));
    let _ = sched_setaffinity(None, &allowed);
}

pub fn allow_all_cores() {
    allow_cores(0..CpuSet::MAX_CPU);
}
