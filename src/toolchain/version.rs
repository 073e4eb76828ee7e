//! HIP's exact version, which kernels see as `HIP_VERSION_MAJOR`, `_MINOR` and `_PATCH`.

use super::disk;
use super::runtime::{self, RuntimeError};
use crate::model::HipVersion;
use std::path::{Path, PathBuf};

/// Why the HIP runtime did not give the version that no file states.
#[derive(Debug, thiserror::Error)]
pub enum VersionError {
    #[error("there is no libamdhip64 in that folder to ask")]
    NoRuntime,
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error("the HIP runtime in that folder is of another release, {0}")]
    OtherRelease(HipVersion),
}

/// The version of the installation that `library` belongs to, and the file that gave it.
pub fn of(
    library: &Path,
    find_runtime: impl FnOnce() -> Option<PathBuf>,
) -> Result<(HipVersion, PathBuf), VersionError> {
    let named = in_name(library);
    // A prefix such as /usr can hold the libraries of two releases.
    let fits = |version: &HipVersion| {
        named.is_none_or(|named| {
            named.major == version.major && (named.patch == 0 || named.minor == version.minor)
        })
    };
    if let Some(stated) = stated(library).find(|(version, _)| fits(version)) {
        return Ok(stated);
    }
    if let Some(named) = named.filter(has_hips_patch_number) {
        return Ok((named, library.into()));
    }
    let runtime = find_runtime().ok_or(VersionError::NoRuntime)?;
    match runtime::version(&runtime)? {
        version if fits(&version) => Ok((version, runtime)),
        version => Err(VersionError::OtherRelease(version)),
    }
}

/// What the library's real name says. Numbers that it leaves out are zero.
pub fn in_name(library: &Path) -> Option<HipVersion> {
    let library = disk::canonicalize(library).ok()?;
    library.file_name()?.to_str()?.split_once(".so.")?.1.parse().ok()
}

/// In AMD's own packages the name ends in ROCm's version instead, as 6.3.60303 does for ROCm 6.3.3,
/// or in 99999 if the build had none.
fn has_hips_patch_number(named: &HipVersion) -> bool {
    let is_rocms_version =
        (named.patch / 10000, named.patch / 100 % 100) == (named.major, named.minor);
    !is_rocms_version && ![0, 99999].contains(&named.patch)
}

/// The versions that files of the library's prefix state.
fn stated(library: &Path) -> impl Iterator<Item = (HipVersion, PathBuf)> {
    type Reader = fn(&str) -> Option<HipVersion>;
    const FILES: [(&str, Reader); 3] = [
        ("share/hip/version", from_macros),
        ("include/hip/hip_version.h", from_macros),
        ("version.py", from_pytorch),
    ];
    let library = disk::canonicalize(library).unwrap_or_default();
    let prefixes: Vec<_> = library.ancestors().skip(2).take(2).map(Path::to_owned).collect();
    let files =
        prefixes.into_iter().flat_map(|prefix| FILES.map(|(f, read)| (prefix.join(f), read)));
    files.filter_map(|(file, read)| {
        Some((read(str::from_utf8(&disk::read(&file).ok()?).ok()?)?, file))
    })
}

fn from_macros(text: &str) -> Option<HipVersion> {
    let number = |name| {
        let value = text.split_once(name)?.1.trim_start_matches([' ', '\t', '=']);
        value.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    Some(HipVersion {
        major: number("HIP_VERSION_MAJOR")?,
        minor: number("HIP_VERSION_MINOR")?,
        patch: number("HIP_VERSION_PATCH")?,
    })
}

fn from_pytorch(text: &str) -> Option<HipVersion> {
    text.lines().find(|line| line.starts_with("hip"))?.split(['\'', '"']).nth(1)?.parse().ok()
}
