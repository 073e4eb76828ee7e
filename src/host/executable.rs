//! Finding the worker's program, and keeping it open so that it can be run after an upgrade.

use super::trust;
use crate::settings::{folders, variable};
use crate::toolchain::loaded;
use rustix::fs::{Mode, OFlags};
use serde::Serialize;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Set by the `hiprtc` command, which is its own worker under any name.
pub static IS_THE_COMMAND: OnceLock<()> = OnceLock::new();

/// The first candidate as it was when the library was loaded, or at a Rust program's first compile.
/// So a program keeps the worker that it began with through an upgrade.
static ORIGINAL: OnceLock<Option<Executable>> = OnceLock::new();

#[derive(Clone)]
pub struct Executable {
    pub path: PathBuf,
    held: Option<Held>,
}

/// A descriptor that we never close. The host may close it, and open a file of its own under that
/// number, so each use checks `id`.
#[derive(Clone, Copy)]
struct Held {
    descriptor: RawFd,
    id: FileId,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of_descriptor(file: BorrowedFd) -> Option<Self> {
        let status = rustix::fs::fstat(file).ok()?;
        Some(Self { device: status.st_dev, inode: status.st_ino })
    }

    fn of_path(path: &Path) -> Option<Self> {
        let status = path.metadata().ok()?;
        Some(Self { device: status.dev(), inode: status.ino() })
    }
}

impl Executable {
    fn hold(path: PathBuf) -> Self {
        let file = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        // Not 0 to 2, which a host that has closed its standard streams may still use.
        let file = file.and_then(|file| rustix::io::fcntl_dupfd_cloexec(file, 3)).ok();
        let held = file.and_then(|file| {
            let id = FileId::of_descriptor(file.as_fd())?;
            Some(Held { descriptor: file.into_raw_fd(), id })
        });
        Self { path, held }
    }

    /// Its own path, or that of the descriptor if the file has been replaced.
    pub fn path_to_run(&self) -> PathBuf {
        let Some(Held { descriptor, id }) = self.held else { return self.path.clone() };
        let paths = [self.path.clone(), format!("/proc/self/fd/{descriptor}").into()];
        let current = paths.into_iter().find(|path| FileId::of_path(path) == Some(id));
        current.unwrap_or(self.path.clone())
    }
}

pub fn hold_the_original() -> Option<&'static Executable> {
    ORIGINAL.get_or_init(|| search().into_iter().flatten().next().map(Executable::hold)).as_ref()
}

/// The first candidate's file. It takes no new search.
pub fn preferred_file() -> Option<FileId> {
    let chosen = variable("HIPRTC_WORKER").map(PathBuf::from);
    let original = hold_the_original()
        .filter(|original| chosen.as_ref().is_none_or(|path| *path == original.path));
    let of_chosen = || FileId::of_path(chosen.as_ref()?);
    original.and_then(|original| Some(original.held?.id)).or_else(of_chosen)
}

/// The programs to try, in order. One that was found but must not be run is an `Err` with the reason.
pub fn candidates() -> Vec<Result<Executable, String>> {
    let original = hold_the_original();
    let found = search();
    let is_wanted = |original: &&Executable| {
        variable("HIPRTC_WORKER").is_none_or(|_| found.first() == Some(&Ok(original.path.clone())))
    };
    let original = original.filter(is_wanted).cloned().map(Ok);
    original
        .into_iter()
        .chain(found.into_iter().map(|path| Ok(Executable { path: path?, held: None })))
        .collect()
}

fn search() -> Vec<Result<PathBuf, String>> {
    if let Some(chosen) = variable("HIPRTC_WORKER") {
        return vec![std::path::absolute(chosen).map_err(|error| error.to_string())];
    }
    let own_file = loaded::own_file().unwrap_or_default();
    if IS_THE_COMMAND.get().is_some() {
        return vec![Ok(own_file)];
    }
    let own_folder = own_file.parent().unwrap_or(&own_file);
    let mut places: Vec<_> =
        ["", "../bin", "../../bin"].iter().map(|place| own_folder.join(place)).collect();
    if loaded::own_library().is_none() {
        // Cargo puts tests and examples one folder below the programs.
        places.push(own_folder.join(".."));
        places.extend(folders("PATH").filter(|folder| folder.is_absolute()));
    }
    let files = places.iter().filter_map(|folder| Some(folder.canonicalize().ok()?.join("hiprtc")));
    let check = |file: PathBuf| {
        let real = file.canonicalize().map_err(|error| error.to_string())?;
        trust::check(&file, &own_file)?;
        trust::check(&real, &own_file)?;
        Ok(real)
    };
    files.filter(|file| file.is_file()).map(check).collect()
}
