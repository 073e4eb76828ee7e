//! What a process may read and use. A supervisor serves only a host that it could stand in for.

use crate::codec::{Digest, digest};
use crate::machine;
use procfs::FromRead;
use procfs::process::Stat;
use serde::{Deserialize, Serialize};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

/// The lines of `/proc/PID/status` that count.
const STATUS: [&str; 11] = [
    "Uid",
    "Gid",
    "Groups",
    "CapInh",
    "CapPrm",
    "CapEff",
    "CapBnd",
    "CapAmb",
    "NoNewPrivs",
    "Seccomp",
    "Seccomp_filters",
];

/// Each part has a name, and what `/proc` says of it, or why that cannot be read.
type Parts = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// What it may read and do.
    rights: Parts,
    /// How much of the machine it may use. A supervisor changes some of its own.
    resources: Parts,
}

impl View {
    pub fn of_this_thread() -> io::Result<Self> {
        Self::read("/proc/thread-self".as_ref())
    }

    /// The view of the process's first thread.
    pub fn of_process(id: i32) -> io::Result<Self> {
        Self::read(format!("/proc/{id}").as_ref())
    }

    /// Fails on a transient error, as a view that lacks a part could equal another process's. Any
    /// other error becomes the value of its part.
    fn read(process: &Path) -> io::Result<Self> {
        let settled = |value: io::Result<String>| match value {
            Err(error) if !machine::is_transient(&error) => Ok(error.to_string()),
            value => value,
        };
        let part = |name: &str, value| settled(value).map(|value| (name.to_owned(), value));
        let read =
            |file| fs::read(process.join(file)).map(|text| String::from_utf8_lossy(&text).into());
        let status = settled(read("status"))?;
        let lines = status.lines().filter_map(|line| line.split_once(':'));
        let mut rights: Parts = lines
            .filter(|(name, _)| STATUS.contains(name))
            .map(|(name, value)| (name.into(), value.trim().into()))
            .collect();
        for kind in ["mnt", "user", "pid", "net"] {
            let link = process.join("ns").join(kind).read_link();
            let link = link.map(|link| link.display().to_string());
            rights.push(part(&format!("{kind} namespace"), link)?);
        }
        let root = process.join("root").metadata();
        rights
            .push(part("root folder", root.map(|root| format!("{}:{}", root.dev(), root.ino())))?);
        rights.push(part("security label", read("attr/current"))?);
        let resources = vec![
            part("limits", read("limits"))?,
            part("priority", read("stat").and_then(|stat| priority(&stat)))?,
            part("cgroup", read("cgroup").map(|groups| without_slurm_task(&groups)))?,
        ];
        Ok(Self { rights, resources })
    }

    /// The name of a part that is not the same in `other`.
    pub fn difference(&self, other: &Self) -> Option<&str> {
        self.difference_in_rights(other).or(first_difference(&self.resources, &other.resources))
    }

    pub fn difference_in_rights(&self, other: &Self) -> Option<&str> {
        first_difference(&self.rights, &other.rights)
    }

    /// The user and the group under which it opens files.
    pub fn file_system_ids(&self) -> Option<(u32, u32)> {
        let last = |name| self.status(name)?.split('\t').nth(3)?.parse().ok();
        last("Uid").zip(last("Gid"))
    }

    pub fn effective_capabilities(&self) -> Option<u64> {
        u64::from_str_radix(self.status("CapEff")?, 16).ok()
    }

    fn status(&self, name: &str) -> Option<&str> {
        self.rights.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// The name of the abstract socket at which processes of this build with this view meet. `scope`
    /// has what else they must have in common.
    pub fn address(&self, scope: &Digest) -> String {
        format!("hiprtc-{}", digest(&(self, scope)))
    }
}

fn first_difference<'a>(parts: &'a Parts, others: &Parts) -> Option<&'a str> {
    let different = parts.iter().find(|part| !others.contains(part));
    different.map(|(name, _)| name.as_str())
}

/// The niceness and the scheduling policy.
fn priority(stat: &str) -> io::Result<String> {
    let stat = Stat::from_read(stat.as_bytes()).map_err(io::Error::other)?;
    Ok(format!("{} {:?}", stat.nice, stat.policy))
}

/// Slurm gives each rank a cgroup of its own, and sets the limits on the job and the step above it.
fn without_slurm_task(groups: &str) -> String {
    let shortened = groups.lines().map(|line| match line.rsplit_once("/task_") {
        Some((step, task)) if task.parse::<u32>().is_ok() => step,
        _ => line,
    });
    shortened.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranks_of_a_slurm_step_have_one_cgroup() {
        for (left, right, are_same) in [
            ("0::/job_1/step_0/user/task_0\n", "0::/job_1/step_0/user/task_17\n", true),
            ("0::/job_1/step_0/task_0\n", "0::/job_1/step_1/task_0\n", false),
            ("0::/task_0/a\n", "0::/task_1/a\n", false),
            ("0::/task_a\n", "0::/task_b\n", false),
        ] {
            assert_eq!(without_slurm_task(left) == without_slurm_task(right), are_same, "{left}");
        }
    }

    #[test]
    fn a_thread_that_lowers_its_priority_has_another_view() {
        let nicer = std::thread::spawn(|| {
            let before = View::of_this_thread().unwrap();
            let niceness = rustix::process::getpriority_process(None).unwrap();
            rustix::process::setpriority_process(None, niceness + 1).unwrap();
            (before, View::of_this_thread().unwrap(), niceness < 19)
        });
        let (before, after, could_change) = nicer.join().unwrap();
        assert_eq!(before.difference(&after), could_change.then_some("priority"));
        assert_eq!(before.difference_in_rights(&after), None);
    }
}
