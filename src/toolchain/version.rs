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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hips_own_patch_number_in_a_name_counts() {
        for (name, counts) in
            [("7.2.53211", true), ("6.3.60303", false), ("6.4.99999", false), ("7.2.0", false)]
        {
            assert_eq!(has_hips_patch_number(&name.parse().unwrap()), counts, "{name}");
        }
    }

    #[test]
    fn each_kind_of_file_gives_the_whole_version_or_none() {
        let expected = Some(HipVersion { major: 6, minor: 3, patch: 42134 });
        let settings = "HIP_VERSION_MAJOR=6\nHIP_VERSION_MINOR=3\nHIP_VERSION_PATCH=42134\n";
        assert_eq!(from_macros(settings), expected);
        assert_eq!(
            from_macros(&settings.replace("HIP", "#define HIP").replace('=', " ")),
            expected
        );
        assert_eq!(from_macros(&settings.replace("PATCH", "BUILD")), None);
        assert_eq!(from_pytorch("cuda = '12.1'\nhip: Optional[str] = '6.3.42134'"), expected);
        assert_eq!(from_pytorch("cuda = '12.1'\nhip = None"), None);
    }
}
