//! Finding the worker's program, and keeping hold of it.

use crate::settings::{folders, variable};
use crate::toolchain::loaded;
use rustix::fs::{Mode, OFlags};
use std::fs::Metadata;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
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
    /// A descriptor that we never close, with the identity of its file.
    held: Option<(RawFd, (u64, u64))>,
}

pub fn identity(file: BorrowedFd) -> Option<(u64, u64)> {
    rustix::fs::fstat(file).ok().map(|status| (status.st_dev, status.st_ino))
}

impl Executable {
    fn hold(path: PathBuf) -> Self {
        let file = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let file = file.and_then(|file| rustix::io::fcntl_dupfd_cloexec(file, 3)).ok();
        let held = file.and_then(|file| {
            let identity = identity(std::os::fd::AsFd::as_fd(&file))?;
            Some((file.into_raw_fd(), identity))
        });
        Self { path, held }
    }

    pub fn path_to_run(&self) -> PathBuf {
        let Some((descriptor, held)) = self.held else { return self.path.clone() };
        let paths = [self.path.clone(), path_of(descriptor)];
        paths.into_iter().find(|path| leads_to(path, held)).unwrap_or(self.path.clone())
    }
}

fn path_of(descriptor: RawFd) -> PathBuf {
    format!("/proc/self/fd/{descriptor}").into()
}

/// The host may have closed our descriptor, and opened a file of its own under that number.
fn leads_to(path: &Path, identity: (u64, u64)) -> bool {
    path.metadata().is_ok_and(|file| (file.dev(), file.ino()) == identity)
}

pub fn hold_the_original() -> Option<&'static Executable> {
    ORIGINAL.get_or_init(|| search().into_iter().flatten().next().map(Executable::hold)).as_ref()
}

/// Tells the first candidate's file from any other, without a search.
pub fn preferred_file() -> Option<(u64, u64)> {
    let chosen = variable("HIPRTC_WORKER").map(PathBuf::from);
    let original = hold_the_original()
        .filter(|original| chosen.as_ref().is_none_or(|path| *path == original.path));
    let of_chosen = || chosen.as_ref()?.metadata().ok().map(|file| (file.dev(), file.ino()));
    original.and_then(|original| Some(original.held?.1)).or_else(of_chosen)
}

/// The programs to try in turn, and in their places why others are not tried.
pub fn candidates() -> Vec<Result<Executable, String>> {
    let (original, found) = (hold_the_original(), search());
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
        [&file, &real]
            .into_iter()
            .try_for_each(|path| check_trust(path, &own_file))
            .map(|()| real.clone())
    };
    files.filter(|file| file.is_file()).map(check).collect()
}

/// Fails if someone could have put `file` there who could not have replaced our own code.
fn check_trust(file: &Path, own_file: &Path) -> Result<(), String> {
    let status = |path: &Path| {
        path.symlink_metadata().map_err(|error| format!("{}: {error}", path.display()))
    };
    let (own, own_folder) = (status(own_file)?, status(own_file.parent().unwrap_or(own_file))?);
    let owners = [0, rustix::process::geteuid().as_raw(), own.uid()];
    // Those who can write to our own folder are trusted, unless it is sticky.
    let shared = if own_folder.mode() & libc::S_ISVTX == 0 { own_folder.mode() } else { 0 };
    let is_open = |found: &Metadata| {
        // Under a umask of 002, each user has a group of their own, with their number.
        let by_group = found.mode() & 0o020 != 0
            && found.gid() != found.uid()
            && (shared & 0o020 == 0 || found.gid() != own_folder.gid());
        !found.is_symlink() && shared & 0o002 == 0 && (by_group || found.mode() & 0o002 != 0)
    };
    for (depth, path) in file.ancestors().enumerate() {
        let is_above_us = own_file.starts_with(path);
        if is_above_us && (depth > 1 || Some(path) == own_file.parent()) {
            break;
        }
        let found = status(path)?;
        // In a sticky folder, nobody can replace a trusted owner's folder.
        let protects_its_folders = depth > 1 && found.mode() & libc::S_ISVTX != 0;
        if !owners.contains(&found.uid()) || is_open(&found) && !protects_its_folders {
            return Err(format!(
                "{} is not run, as others can write to {}",
                file.display(),
                path.display()
            ));
        }
    }
    Ok(())
}
