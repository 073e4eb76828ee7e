//! A temporary folder for a compile in the host. A later one removes it if its owner is killed.

use crate::error::{ErrorKind, Result};
use crate::settings::variable;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const PREFIX: &str = "hiprtc-scratch-";
/// Containers often have a tiny `/dev/shm`.
const LEAST_FREE_BYTES: u64 = 1 << 30;

pub struct Scratch {
    folder: TempDir,
    /// Open and locked for as long as the folder is in use.
    _lock: File,
}

impl Scratch {
    /// In `TMPDIR`, or else in the fastest place that works.
    pub fn create() -> Result<Self> {
        let free = rustix::fs::statvfs("/dev/shm").map_or(0, |disk| disk.f_bavail * disk.f_frsize);
        let usual =
            ["/dev/shm", "/tmp", "/var/tmp"].into_iter().skip(usize::from(free < LEAST_FREE_BYTES));
        let mut places =
            variable("TMPDIR").map(PathBuf::from).into_iter().chain(usual.map(Into::into));
        places.find_map(|place| Self::create_in(&place)).ok_or_else(|| {
            ErrorKind::Unavailable
                .because("cannot write to TMPDIR, /tmp or /var/tmp; is the disk full?")
        })
    }

    fn create_in(place: &Path) -> Option<Self> {
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(place).ok()?;
        let handle = File::open(folder.path()).ok()?;
        // Only a folder whose owner could lock it is marked, and only a marked one is swept.
        if handle.try_lock().is_ok() {
            fs::write(folder.path().join(machine_mark()), "locked").ok()?;
        }
        Some(Self { folder, _lock: handle })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Removes the folders beside this one whose owners are dead.
    pub fn sweep_neighbours(&self) {
        let neighbours =
            self.path().parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
        for neighbour in
            neighbours.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        {
            let (path, user) = (neighbour.path(), rustix::process::geteuid().as_raw());
            let is_ours =
                neighbour.metadata().is_ok_and(|folder| folder.is_dir() && folder.uid() == user);
            if is_ours
                && path.join(machine_mark()).exists()
                && File::open(&path).is_ok_and(|f| f.try_lock().is_ok())
            {
                let _ = fs::remove_dir_all(path);
            }
        }
    }
}

/// On a network file system, a lock on a folder is seen only on its own machine.
fn machine_mark() -> String {
    format!("on-{}", blake3::hash(rustix::system::uname().nodename().to_bytes()))
}
