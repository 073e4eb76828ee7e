//! The cores and the memory that this process may use.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::fs;
use std::path::Path;

const MEMORY_PER_WORKER: u64 = 400 << 20;

/// How many compiles can run at once.
pub fn workers() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cores.min((available_memory() / MEMORY_PER_WORKER) as usize).max(1)
}

/// Those that a thread may run on. `None` is the calling one.
pub fn allowed_cores(thread: Option<rustix::process::Pid>) -> Vec<usize> {
    let allowed = sched_getaffinity(thread).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect()
}

/// The kernel leaves out those that the thread's cgroup lacks, and refuses if none remains.
pub fn allow_cores(cores: impl IntoIterator<Item = usize>) {
    let mut allowed = CpuSet::new();
    cores.into_iter().filter(|core| *core < CpuSet::MAX_CPU).for_each(|core| allowed.set(core));
    let _ = sched_setaffinity(None, &allowed);
}

pub fn allow_all_cores() {
    allow_cores(0..CpuSet::MAX_CPU);
}

pub fn available_memory() -> u64 {
    available_under(Path::new("/")).unwrap_or(u64::MAX)
}

/// How often the kernel has killed a process for want of memory, in any cgroup.
pub fn out_of_memory_kills() -> u64 {
    number(Path::new("/proc/vmstat"), "oom_kill ").unwrap_or(0)
}

/// The number that follows `name` in one of the kernel's files.
pub fn number(file: &Path, name: &str) -> Option<u64> {
    String::from_utf8_lossy(&fs::read(file).ok()?)
        .split_once(name)?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// A field of `/proc/PID/stat`, by its number in the manual, from the third on.
pub fn stat_field(stat: &str, number: usize) -> Option<&str> {
    stat.rsplit(')').next()?.split(' ').nth(number - 2)
}

/// The least that the machine and each cgroup around this process can still give.
fn available_under(root: &Path) -> Option<u64> {
    let mut least = number(&root.join("proc/meminfo"), "MemAvailable:")? << 10;
    for line in fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let (mount, limit, usage, reclaimable, group) =
            match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", group] => ("", "memory.max", "memory.current", "\ninactive_file", group),
                [_, "memory", group] => (
                    "memory",
                    "memory.limit_in_bytes",
                    "memory.usage_in_bytes",
                    "total_inactive_file",
                    group,
                ),
                _ => continue,
            };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let read = |file, name| {
                number(&root.join("sys/fs/cgroup").join(mount).join(group).join(file), name)
            };
            let used = read(usage, "")
                .unwrap_or(0)
                .saturating_sub(read("memory.stat", reclaimable).unwrap_or(0));
            least = least.min(read(limit, "").map_or(least, |limit| limit.saturating_sub(used)));
        }
    }
    Some(least)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:   8000 kB\n");
        assert_eq!(available_under(root.path()), Some(8000 << 10));

        write("proc/self/cgroup", "0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/memory.max", "5000\n");
        write("sys/fs/cgroup/job/memory.current", "3000\n");
        write("sys/fs/cgroup/job/memory.stat", "anon 2000\ninactive_file 1000\n");
        assert_eq!(available_under(root.path()), Some(3000));

        write("proc/self/cgroup", "7:memory:/job\n");
        write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "700\n");
        assert_eq!(available_under(root.path()), Some(700));
    }
}
