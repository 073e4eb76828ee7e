//! A cgroup below the test's own, with a tighter limit.

use crate::support::Driver;
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// Dropping it waits until its processes have ended, so declare it before their sandbox.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn with_memory(bytes: u64) -> Self {
        Self::new("memory", &["memory.max", "memory.limit_in_bytes"], bytes)
    }

    pub fn with_processes(count: u64) -> Self {
        Self::new("pids", &["pids.max"], count)
    }

    fn new(controller: &str, files: &[&str], limit: u64) -> Self {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = |mount: &str| {
            let (_, path) =
                groups.lines().find_map(|line| line.split_once(&format!(":{mount}:/")))?;
            Some(Path::new("/sys/fs/cgroup").join(mount).join(path))
        };
        let own = own(controller).or_else(|| own("")).unwrap();
        let group = Self(TempDir::with_prefix_in("hiprtc-test-", own).unwrap().keep());
        let file = files.iter().map(|file| group.0.join(file)).find(|file| file.exists());
        let file = file.unwrap_or_else(|| panic!("our cgroup does not delegate {controller}"));
        fs::write(file, limit.to_string()).unwrap();
        group
    }

    pub fn add(&self, driver: &Driver) {
        fs::write(self.0.join("cgroup.procs"), driver.id().to_string()).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        crate::support::wait_until("the cgroup is empty", || fs::remove_dir(&self.0).is_ok());
    }
}
