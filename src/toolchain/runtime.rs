//! The HIP runtime, `libamdhip64`. It starts threads, so once loaded it stays.

use super::layout::{self, COMGR, Names, RUNTIME};
use super::loaded;
use crate::codec::as_path;
use crate::model::{HipVersion, Installation};
use libloading::Library;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error("its HIP runtime cannot be loaded beside {}, which the program uses", .0.display())]
    OtherRocm(PathBuf),
    #[error("its HIP runtime cannot be asked: {}", std::error::Error::source(.0).unwrap_or(.0))]
    Unusable(#[from] libloading::Error),
    #[error("its HIP runtime answered with error {0}")]
    Refused(c_int),
}

/// The runtime that the program uses, else the one that AMD's library would load.
pub fn for_installation(rocm: &Installation) -> Option<ManuallyDrop<Library>> {
    let major = rocm.hip_version.major;
    let folder = as_path(&rocm.header_library).with_file_name("");
    let majors = [major];
    let mut candidates = (loaded::libraries(&[RUNTIME]).into_iter())
        .chain([format!("{RUNTIME}.so").into()])
        .chain(layout::files(&folder, RUNTIME, &majors, Names::Renamed))
        .chain([format!("{RUNTIME}.so.{major}").into()]);
    candidates.find_map(|name| load(&name).ok())
}

/// Loads the runtime in `file`, and asks it for its version. That needs no GPU.
pub fn version(file: &Path) -> Result<HipVersion, RuntimeError> {
    // Another installation's runtime would bring a second COMGR, which aborts a process.
    let folder = |library: &Path| library.with_file_name("").canonicalize().ok();
    let present = loaded::libraries(&[RUNTIME, COMGR]);
    if let Some(other) = present.first()
        && !present.iter().any(|library| folder(library) == folder(file))
    {
        return Err(RuntimeError::OtherRocm(other.clone()));
    }
    type GetVersion = unsafe extern "C" fn(*mut c_int) -> c_int;
    let runtime = load(file)?;
    let mut number = 0;
    // SAFETY: this is the function's type in HIP's header, and the pointer is to our value.
    let status = unsafe { runtime.get::<GetVersion>("hipRuntimeGetVersion")?(&mut number) };
    if status != 0 {
        return Err(RuntimeError::Refused(status));
    }
    let number = number as u32;
    Ok(HipVersion {
        major: number / 10_000_000,
        minor: number / 100_000 % 100,
        patch: number % 100_000,
    })
}

fn load(name: &Path) -> Result<ManuallyDrop<Library>, libloading::Error> {
    // SAFETY: the HIP runtime is made to be loaded at any time; AMD's library loads it so too.
    unsafe { Library::new(name) }.map(ManuallyDrop::new)
}
