//! The file system, for the search for ROCm.
//!
//! The search takes a file that it cannot read for absent, and goes on. After a passing fault, as
//! on NFS, it could so end at another ROCm. So each call here notes such a fault, and the search
//! is then made again.

use crate::machine::is_transient;
use object::ReadCache;
use std::cell::Cell;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

thread_local! {
    /// The `errno` of the last passing fault.
    static FAULT: Cell<Option<i32>> = const { Cell::new(None) };
}

/// The result of `work`, and the last passing fault that it has met.
pub fn noting_faults<T>(work: impl FnOnce() -> T) -> (T, Option<io::Error>) {
    FAULT.set(None);
    let result = work();
    (result, FAULT.take().map(io::Error::from_raw_os_error))
}

fn noted<T>(result: io::Result<T>) -> io::Result<T> {
    result.inspect_err(|error| {
        if is_transient(error) && error.kind() != io::ErrorKind::Interrupted {
            FAULT.set(error.raw_os_error());
        }
    })
}

pub fn metadata(path: &Path) -> io::Result<Metadata> {
    noted(fs::metadata(path))
}

pub fn is_file(path: &Path) -> bool {
    metadata(path).is_ok_and(|found| found.is_file())
}

pub fn canonicalize(path: &Path) -> io::Result<PathBuf> {
    noted(fs::canonicalize(path))
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    noted(fs::read(path))
}

pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    noted(fs::read_dir(folder)).into_iter().flatten().flat_map(noted).map(|entry| entry.path())
}

/// For `object`, which hides the cause of a failure to read.
pub fn open(path: &Path) -> io::Result<ReadCache<Noting>> {
    noted(File::open(path)).map(|file| ReadCache::new(Noting(file)))
}

pub struct Noting(File);

impl Read for Noting {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        noted(self.0.read(buffer))
    }
}

impl Seek for Noting {
    fn seek(&mut self, position: io::SeekFrom) -> io::Result<u64> {
        noted(self.0.seek(position))
    }
}
