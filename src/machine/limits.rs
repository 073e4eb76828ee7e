//! How much memory and how many processes are still free, and which limit is the tightest.

use super::cgroups::{self, Usage};
use super::{number, number_in};
use bytesize::ByteSize;
use procfs::process::{Process, all_processes};
use procfs::{Current, LoadAverage};
use rustix::process::{Resource, getrlimit, getuid};
use std::path::Path;
use std::{fs, io};

/// With this many processes to spare, the exact number does not matter.
const PLENTY: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Limit {
    #[error("the machine's own limit")]
    Machine,
    #[error("the cgroup's limit of {}", ByteSize(*.0))]
    CgroupMemory(u64),
    #[error("the commit limit of {} (vm.overcommit_memory=2)", ByteSize(*.0))]
    Commit(u64),
    #[error("the limit of {} of address space (ulimit -v)", ByteSize(*.0))]
    AddressSpace(u64),
    #[error("the limit of {} of data (ulimit -d)", ByteSize(*.0))]
    Data(u64),
    #[error("the cgroup's limit of {0} processes and threads (pids.max)")]
    CgroupProcesses(u64),
    #[error("the limit of {0} processes and threads (ulimit -u)")]
    UsersProcesses(u64),
    #[error("the limit of {0} open files (ulimit -n)")]
    OpenFiles(u64),
}

/// What is free under the tightest limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Headroom {
    pub free: u64,
    pub limit: Limit,
}

impl Headroom {
    fn under(Usage { limit, used }: Usage, name: fn(u64) -> Limit) -> Self {
        Self { free: limit.saturating_sub(used), limit: name(limit) }
    }

    fn least(all: impl Iterator<Item = Self>) -> Self {
        all.min_by_key(|one| one.free).unwrap_or(Self { free: u64::MAX, limit: Limit::Machine })
    }
}

/// The free memory in bytes, without swap.
pub fn memory() -> Headroom {
    memory_under(Path::new("/"))
}

fn memory_under(root: &Path) -> Headroom {
    let table = fs::read_to_string(root.join("proc/meminfo")).unwrap_or_default();
    let bytes = |name| number_in(&table, name).map(|kibibytes| kibibytes << 10);
    let machine = bytes("MemAvailable:").map(|free| Headroom { free, limit: Limit::Machine });
    let is_strict = number(&root.join("proc/sys/vm/overcommit_memory"), "") == Some(2);
    let commit = bytes("CommitLimit:").zip(bytes("Committed_AS:")).filter(|_| is_strict);
    let commit = commit.map(|(limit, used)| Headroom::under(Usage { limit, used }, Limit::Commit));
    let cgroups = cgroups::memory(root).map(|usage| Headroom::under(usage, Limit::CgroupMemory));
    Headroom::least(machine.into_iter().chain(commit).chain(cgroups))
}

pub fn has_swap() -> bool {
    number(Path::new("/proc/meminfo"), "SwapFree:").is_some_and(|free| free > 0)
}

/// How many more processes and threads can be started.
pub fn processes() -> Headroom {
    let cgroups = cgroups::processes(Path::new("/"));
    let cgroups = cgroups.map(|usage| Headroom::under(usage, Limit::CgroupProcesses));
    let users = getrlimit(Resource::Nproc).current.map(|limit| {
        // The machine's count is quick to read, and the user's is not.
        let of_machine = LoadAverage::current().ok().map(|load| u64::from(load.max));
        let used = of_machine.filter(|used| used + PLENTY < limit).unwrap_or_else(users_threads);
        Headroom::under(Usage { limit, used }, Limit::UsersProcesses)
    });
    Headroom::least(cgroups.chain(users))
}

fn users_threads() -> u64 {
    let is_users = |process: &Process| process.uid().is_ok_and(|owner| owner == getuid().as_raw());
    let own = all_processes().into_iter().flatten().flatten().filter(is_users);
    own.filter_map(|process| process.stat().ok()).map(|stat| stat.num_threads as u64).sum()
}

/// How many descriptors this process may have.
pub fn open_files() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// The limit that is likely to have refused memory to a process like this one.
pub fn on_allocation() -> Limit {
    let own = [(Resource::As, Limit::AddressSpace as fn(_) -> _), (Resource::Data, Limit::Data)];
    let set = own.into_iter().filter_map(|(kind, name)| Some((getrlimit(kind).current?, name)));
    set.min_by_key(|(bytes, _)| *bytes).map_or_else(|| memory().limit, |(bytes, name)| name(bytes))
}

/// For the failure to get a process, a thread, a descriptor or memory: the error with its limit.
pub fn explain(error: &io::Error) -> String {
    let limit = match error.raw_os_error() {
        Some(libc::EMFILE) => Limit::OpenFiles(open_files()),
        Some(libc::EAGAIN) => processes().limit,
        Some(libc::ENOMEM) => on_allocation(),
        _ => return error.to_string(),
    };
    format!("{error}, at {limit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_on_memory_counts_and_the_page_cache_is_free() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let finds = |free, limit| assert_eq!(memory_under(root.path()), Headroom { free, limit });
        write("proc/meminfo", "MemAvailable: 8000 kB\nCommitLimit: 700 kB\nCommitted_AS: 100 kB\n");
        finds(8000 << 10, Limit::Machine);

        write("proc/sys/vm/overcommit_memory", "2\n");
        finds(600 << 10, Limit::Commit(700 << 10));

        write("proc/self/cgroup", "0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/memory.max", "5000\n");
        write("sys/fs/cgroup/job/memory.current", "4900\n");
        write("sys/fs/cgroup/job/memory.stat", "anon 900\ninactive_file 1000\nactive_file 3000\n");
        finds(4100, Limit::CgroupMemory(5000));

        write("proc/self/cgroup", "7:memory:/outside/job\n0::/job\n");
        write("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n");
        finds(700, Limit::CgroupMemory(700));
    }
}
