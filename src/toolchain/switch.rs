//! Switching programs over to this library: what `hiprtc run` and `hiprtcExtEnable` share.

use super::{loaded, redirect};
use crate::settings::{TALLY_NAME, TALLY_VARIABLE, variable};
use libloading::os::unix::Library;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

pub type Variable = (&'static str, OsString);

#[derive(Debug, thiserror::Error)]
pub enum SwitchError {
    #[error(
        "AMD's hipRTC is already loaded, from {}, and what is bound to it cannot be switched over. \
         Restart the program or the notebook's kernel, and call enable() before torch, cupy or \
         anything else that uses ROCm is imported; or start the program with `hiprtc run`",
        .0.display()
    )]
    TooLate(PathBuf),
    #[error("only the shared library can switch a running program over")]
    NotShared,
    #[error("cannot put the library into the global scope: {0}")]
    Loader(#[from] libloading::Error),
    #[error("cannot switch child processes over: {0}")]
    Children(#[from] io::Error),
}

/// The variables with which a new process uses `library`.
pub fn variables(library: &Path) -> io::Result<Vec<Variable>> {
    let folder = for_the_loader(library.parent().unwrap_or(library))?;
    let preloaded = Path::new(&folder).join(library.file_name().unwrap_or_default());
    Ok(vec![
        // Preloading wins over `RPATH` and over the copies of these calls in `libamdhip64`.
        prepend("LD_PRELOAD", preloaded.into()),
        // For a program that is linked to a hipRTC which is not installed.
        prepend("LD_LIBRARY_PATH", folder.into()),
    ])
}

/// An empty tally, and the variable that leads other processes to it while the file is open.
pub fn new_tally() -> io::Result<(File, Variable)> {
    let file = File::from(rustix::fs::memfd_create(TALLY_NAME, rustix::fs::MemfdFlags::CLOEXEC)?);
    let path = by_descriptor(&file);
    Ok((file, (TALLY_VARIABLE, path.into())))
}

/// Switches over all that this process loads from now on. Gives the variables for its children.
pub fn this_process() -> Result<Vec<Variable>, SwitchError> {
    let library = loaded::own_library().ok_or(SwitchError::NotShared)?;
    if !redirect::is_on() {
        if let Some(rival) = redirect::rivals().into_iter().next() {
            return Err(SwitchError::TooLate(rival));
        }
        let flags = libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL;
        // SAFETY: the library is this one, so nothing is loaded and no initialiser runs.
        unsafe { Library::open(Some(library), flags) }?;
        redirect::turn_on();
    }
    Ok(variables(library)?)
}

fn prepend(name: &'static str, first: OsString) -> Variable {
    let Some(rest) = variable(name) else { return (name, first) };
    if std::env::split_paths(&rest).next().is_some_and(|present| present == first) {
        return (name, rest);
    }
    (name, OsString::from_iter([first, ":".into(), rest]))
}

/// The loader splits its lists at some characters. A path with one is replaced by that of a
/// descriptor, which stays open.
fn for_the_loader(path: &Path) -> io::Result<String> {
    match path.to_str().filter(|path| !path.contains([' ', ':', ';', '$'])) {
        Some(path) => Ok(path.into()),
        None => Ok(by_descriptor(&ManuallyDrop::new(File::open(path)?))),
    }
}

fn by_descriptor(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}
