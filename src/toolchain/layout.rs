//! From a folder that has HIP's libraries to the whole installation.

use super::disk::{self, children};
use super::search_path::{SearchPath, in_loader_cache, library_folders};
use super::version::{self, VersionError};
use super::{header, loaded};
use crate::model::HipVersion;
use std::path::{Path, PathBuf};

const OLDEST: HipVersion = HipVersion::release(6, 1);
const FIRST_WITH_COMGR_3: HipVersion = HipVersion::release(6, 4);
/// 5 is here so that such a ROCm is called too old, and not absent.
const MAJORS: [u32; 6] = [10, 9, 8, 7, 6, 5];

pub const COMGR: &str = "libamd_comgr";
pub const HIPRTC: &str = "libhiprtc";
pub const BUILTINS: &str = "libhiprtc-builtins";
pub const RUNTIME: &str = "libamdhip64";

/// Which file names count. Each kind includes the ones before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Names {
    /// `libhiprtc.so.7`
    Versioned,
    /// `libhiprtc.so`
    Unversioned,
    /// `libhiprtc-d868ac8d.so.7.14.60850`, as in wheels. It takes a listing of the folder.
    Renamed,
}

/// A folder to look in.
#[derive(PartialEq)]
pub struct Place {
    pub folder: PathBuf,
    /// The release that the program asks for. A folder such as `/usr/lib` can hold two.
    pub major: Option<u32>,
    /// The program's own hipRTC is here, so COMGR is what the loader would give that library.
    pub is_the_programs: bool,
}

pub struct Layout {
    pub comgr: PathBuf,
    pub header_library: PathBuf,
    pub hip_version: HipVersion,
    /// The files that this was worked out from, by the paths that were tried.
    pub sources: Vec<PathBuf>,
}

/// Why a folder gives no installation.
#[derive(Debug, thiserror::Error)]
pub enum Lack {
    #[error("no libhiprtc or libhiprtc-builtins of AMD's")]
    Header,
    #[error("no libamd_comgr, here or on the search path of its libhiprtc")]
    Comgr,
    #[error("HIP {0} is too old")]
    TooOld(HipVersion),
    #[error(transparent)]
    Version(#[from] VersionError),
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
}

impl Place {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, major: None, is_the_programs: false }
    }

    pub fn examine(&self, names: Names, version: Option<HipVersion>) -> Result<Layout, Lack> {
        let header_library = self
            .files(BUILTINS, names)
            .next()
            .or_else(|| self.hiprtc(names))
            .ok_or(Lack::Header)?;
        let named = version::in_name(&header_library);
        if let Some(old) = version.or(named).filter(|version| version.major < OLDEST.major) {
            return Err(Lack::TooOld(old));
        }
        let mut sources = vec![header_library.clone()];
        let hip_version = match version {
            Some(version) => version,
            None => {
                let runtime = || self.files(RUNTIME, names).next();
                let (version, source) = version::of(&header_library, runtime)?;
                sources.push(source);
                version
            }
        };
        if hip_version < OLDEST {
            return Err(Lack::TooOld(hip_version));
        }
        let comgr = self.comgr(names, hip_version).ok_or(Lack::Comgr)?;
        sources.push(comgr.clone());
        Ok(Layout {
            comgr: in_real_folder(&comgr)?,
            header_library: in_real_folder(&header_library)?,
            hip_version,
            sources,
        })
    }

    /// AMD's `libhiprtc` in this folder. It has the built-in header, which ours lacks.
    pub fn hiprtc(&self, names: Names) -> Option<PathBuf> {
        self.files(HIPRTC, names).find(|file| header::is_in(file))
    }

    fn files<'a>(&'a self, stem: &'a str, names: Names) -> impl Iterator<Item = PathBuf> + 'a {
        let majors = self.major.as_ref().map_or(&MAJORS[..], std::slice::from_ref);
        files(&self.folder, stem, majors, names)
    }

    fn comgr(&self, names: Names, hip: HipVersion) -> Option<PathBuf> {
        let majors = if hip < FIRST_WITH_COMGR_3 { [2, 3] } else { [3, 2] };
        let beside = || files(&self.folder, COMGR, &majors, names).next();
        let on_search_path = || {
            let search = SearchPath::of_file(&self.hiprtc(names)?)?;
            // Some builds are linked to COMGR. The others open it by its soname.
            let linked = search.needed.iter().find(|name| is_named(name, COMGR)).cloned();
            let name = linked.unwrap_or_else(|| format!("{COMGR}.so.{}", majors[0]).into());
            let within = |folders: Vec<PathBuf>| {
                folders.iter().map(|folder| folder.join(&name)).find(|file| disk::is_file(file))
            };
            let mut present = loaded::libraries(&[COMGR]).into_iter();
            (present.find(|file| self.is_the_programs && file.ends_with(&name)))
                .or_else(|| within(search.folders()))
                .or_else(beside)
                .or_else(|| within(in_loader_cache(COMGR)))
                .or_else(|| within(library_folders("/usr".as_ref()).into()))
        };
        match self.is_the_programs {
            true => on_search_path().or_else(beside),
            false => beside().or_else(on_search_path),
        }
    }
}

/// The library `stem` in `folder`, best name first. The folder is listed only if no usual name will do.
pub fn files<'a>(
    folder: &'a Path,
    stem: &'a str,
    majors: &'a [u32],
    names: Names,
) -> impl Iterator<Item = PathBuf> + 'a {
    let versioned = majors.iter().map(move |major| format!("{stem}.so.{major}"));
    let unversioned = (names >= Names::Unversioned).then(|| format!("{stem}.so"));
    let renamed = (names >= Names::Renamed).then_some(folder).into_iter().flat_map(move |folder| {
        let mut found: Vec<_> = children(folder).filter(|file| is_named(file, stem)).collect();
        found.sort();
        found
    });
    let usual = versioned.chain(unversioned).map(|name| folder.join(name));
    usual.chain(renamed).filter(|file| disk::is_file(file))
}

/// Whether the file is the library `stem`, under any version and with or without a wheel's hash.
pub fn is_named(file: &Path, stem: &str) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let between = name.strip_prefix(stem).and_then(|rest| rest.split_once(".so"));
    between.is_some_and(|(hash, _)| {
        hash.is_empty()
            || hash.starts_with('-') && hash.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit())
    })
}

/// One spelling, however the file was reached, so that all ways share workers and cache entries.
/// The file's own name stays, as the loader looks for its libraries beside a link too.
fn in_real_folder(file: &Path) -> std::io::Result<PathBuf> {
    let folder = disk::canonicalize(file.parent().unwrap_or(file))?;
    Ok(folder.join(file.file_name().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_is_known_under_any_version_and_a_wheels_hash() {
        for (file, is_hiprtc) in [
            ("/opt/rocm/lib/libhiprtc.so", true),
            ("libhiprtc.so.7", true),
            ("libhiprtc-d868ac8d.so.7.14.60850", true),
            ("libhiprtc-builtins.so.7", false),
            ("libhiprtcd868.so", false),
            ("libhiprtc.a", false),
        ] {
            assert_eq!(is_named(file.as_ref(), HIPRTC), is_hiprtc, "{file}");
        }
    }
}
