//! How many workers this process's cores and memory allow.

use std::fs;
use std::path::Path;

const MEMORY_PER_WORKER: u64 = 400 << 20;

pub fn workers() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let memory = available_memory(Path::new("/")).unwrap_or(u64::MAX);
    cores.min((memory / MEMORY_PER_WORKER) as usize).max(1)
}

/// The least that the machine and each cgroup around this process can still give.
fn available_memory(root: &Path) -> Option<u64> {
    let number = |file: &Path, name: &str| -> Option<u64> {
        fs::read_to_string(file).ok()?.split_once(name)?.1.split_whitespace().next()?.parse().ok()
    };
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
        assert_eq!(available_memory(root.path()), Some(8000 << 10));

        write("proc/self/cgroup", "0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/memory.max", "5000\n");
        write("sys/fs/cgroup/job/memory.current", "3000\n");
        write("sys/fs/cgroup/job/memory.stat", "anon 2000\ninactive_file 1000\n");
        assert_eq!(available_memory(root.path()), Some(3000));

        write("proc/self/cgroup", "7:memory:/job\n");
        write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "700\n");
        assert_eq!(available_memory(root.path()), Some(700));
    }
}
