//! What the cgroups around this process limit. `root` is `/`, but for tests.

use super::{number, number_in};
use procfs::{FromRead, ProcessCGroups};
use std::fs;
use std::path::{Path, PathBuf};

/// One cgroup's limit, and how much of that is taken.
pub struct Usage {
    pub limit: u64,
    pub used: u64,
}

/// The memory of each cgroup that has a limit.
///
/// What the kernel would reclaim before it kills a process counts as free: the page cache, however
/// recently it was read, and the cache of folders.
pub fn memory(root: &Path) -> impl Iterator<Item = Usage> {
    const VERSIONS: [(&str, &str, &[&str]); 2] = [
        (
            "memory.max",
            "memory.current",
            &["\ninactive_file ", "\nactive_file ", "\nslab_reclaimable "],
        ),
        (
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            &["\ntotal_inactive_file ", "\ntotal_active_file "],
        ),
    ];
    folders(root, "memory").into_iter().filter_map(|folder| {
        VERSIONS.into_iter().find_map(|(limit, used, reclaimable)| {
            let Usage { limit, used } = usage(&folder, limit, used)?;
            let statistics = fs::read_to_string(folder.join("memory.stat")).unwrap_or_default();
            let reclaimable = reclaimable.iter().filter_map(|name| number_in(&statistics, name));
            Some(Usage { limit, used: used.saturating_sub(reclaimable.sum()) })
        })
    })
}

/// The processes and threads of each cgroup that has a limit.
pub fn processes(root: &Path) -> impl Iterator<Item = Usage> {
    folders(root, "pids")
        .into_iter()
        .filter_map(|folder| usage(&folder, "pids.max", "pids.current"))
}

/// `None` if there is no limit, which version 2 writes as `max` and version 1 as a huge number.
fn usage(folder: &Path, limit: &str, used: &str) -> Option<Usage> {
    let limit = number(&folder.join(limit), "").filter(|limit| *limit < 1 << 60)?;
    Some(Usage { limit, used: number(&folder.join(used), "").unwrap_or(0) })
}

/// Our own cgroup and those above it. In a container, only the last of them may exist.
fn folders(root: &Path, controller: &str) -> Vec<PathBuf> {
    let Ok(ProcessCGroups(groups)) = ProcessCGroups::from_file(root.join("proc/self/cgroup"))
    else {
        return Vec::new();
    };
    let in_version_1 =
        groups.iter().find(|group| group.controllers.iter().any(|c| c == controller));
    let in_version_2 = groups.iter().find(|group| group.hierarchy == 0);
    let (mount, group) = match (in_version_1, in_version_2) {
        (Some(group), _) => (controller, group),
        (None, Some(group)) => ("", group),
        (None, None) => return Vec::new(),
    };
    let mount = root.join("sys/fs/cgroup").join(mount);
    let own = Path::new(group.pathname.trim_start_matches('/'));
    own.ancestors().map(|group| mount.join(group)).collect()
}
