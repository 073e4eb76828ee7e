//! The search for ROCm. It tries fixed file names and loads nothing, so it runs for each compile.

use super::{header, loaded};
use crate::codec::{as_path, os_bytes};
use crate::error::{ErrorKind, Result};
use crate::model::{HipVersion, Installation};
use crate::settings::{self, folders, variable};
use bstr::ByteSlice;
use std::fs;
use std::path::{Path, PathBuf};

const OLDEST: HipVersion = HipVersion::release(6, 1);
const FIRST_WITH_COMGR_3: HipVersion = HipVersion::release(6, 4);
const OWN_FOLDER: &str = "the folder of hiprtc-rs";

/// A name for a step of the search, and the folders that it tries.
type Step = (&'static str, fn() -> Vec<PathBuf>);

const CHOSEN: [Step; 1] = [("HIPRTC_ROCM_PATH", || under_variable("HIPRTC_ROCM_PATH"))];

const SEARCH: [Step; 7] = [
    ("a ROCm library that is already loaded", || {
        parents(loaded::libraries(&["libamd_comgr.", "libamdhip64.", "libhiprtc-builtins."]))
    }),
    (OWN_FOLDER, || {
        parents(loaded::own_file().into_iter().chain(loaded::own_library().map(Into::into)))
    }),
    ("ROCM_PATH", || under_variable("ROCM_PATH")),
    ("ROCM_HOME", || under_variable("ROCM_HOME")),
    ("LD_LIBRARY_PATH", || folders("LD_LIBRARY_PATH").collect()),
    ("the loader's cache", in_loader_cache),
    ("the usual places", || {
        ["/opt/rocm", "/usr/local/rocm", "/usr"]
            .map(Path::new)
            .into_iter()
            .flat_map(under)
            .collect()
    }),
];

pub fn locate() -> Result<Installation> {
    let stated_version = settings::hip_version()?;
    let steps = if variable("HIPRTC_ROCM_PATH").is_some() { &CHOSEN[..] } else { &SEARCH };
    let mut looked = String::new();
    for (step, folders) in steps {
        for folder in folders() {
            match examine(&folder, step, stated_version) {
                Ok(installation) => return Ok(installation),
                Err(lack) => looked += &format!("\n  {} ({step}): {lack}", folder.display()),
            }
        }
    }
    Err(ErrorKind::Unavailable.because(format!(
        "found no ROCm 6.1 or later. Looked in:{looked}\nInstall ROCm's comgr and hip-runtime-amd \
         packages (Debian: libamd-comgr3 and libhiprtc-builtins7), or set HIPRTC_ROCM_PATH to the \
         folder that has them."
    )))
}

fn examine(folder: &Path, step: &str, version: Option<HipVersion>) -> Result<Installation, String> {
    let folder = std::path::absolute(folder).map_err(|error| error.to_string())?;
    let find = |stem: &str, suffixes: &[&str]| {
        let suffixes = suffixes.iter().filter(|suffix| step != OWN_FOLDER || !suffix.is_empty());
        let files = suffixes.map(|suffix| folder.join(format!("{stem}.so{suffix}")));
        files.filter(|file| file.is_file()).collect::<Vec<_>>()
    };
    let mut comgrs = find("libamd_comgr", &[".3", ".2", ""]);
    if comgrs.is_empty() {
        return Err("no libamd_comgr".into());
    }
    const MAJORS: [&str; 7] = [".10", ".9", ".8", ".7", ".6", ".5", ""];
    let header_library = (find("libhiprtc-builtins", &MAJORS).into_iter().next())
        .or_else(|| {
            find("libhiprtc", &MAJORS).into_iter().find(|file| header::read(file).is_some())
        })
        .ok_or("no libhiprtc-builtins")?;
    let hip_version = version.or_else(|| HipVersion::of(&header_library));
    let hip_version = hip_version.ok_or("no HIP version is stated; set HIPRTC_HIP_VERSION")?;
    // A name such as `.so.6` gives only the major number.
    let is_exact = hip_version != HipVersion::release(hip_version.major, 0);
    if hip_version.major < OLDEST.major || is_exact && hip_version < OLDEST {
        return Err(format!("HIP {hip_version} is too old"));
    }
    if is_exact && hip_version < FIRST_WITH_COMGR_3 {
        comgrs.sort_by_key(|file| file.ends_with("libamd_comgr.so.3"));
    }
    Ok(Installation {
        comgr: os_bytes(&comgrs[0]),
        comgr_size: fs::metadata(&comgrs[0]).map_err(|error| error.to_string())?.len(),
        header_library: os_bytes(header_library),
        hip_version,
        library_path: os_bytes(variable("LD_LIBRARY_PATH").unwrap_or_default()),
        found_by: step.into(),
    })
}

fn under(root: &Path) -> Vec<PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    vec![root.join("lib"), root.join("lib64"), root.join(multiarch), root.into()]
}

fn under_variable(name: &str) -> Vec<PathBuf> {
    variable(name).map_or_else(Vec::new, |root| under(root.as_ref()))
}

fn parents(files: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut folders: Vec<_> =
        files.into_iter().filter_map(|f| f.parent().map(Into::into)).collect();
    folders.dedup();
    folders
}

/// The cache holds each library's path as a C string.
fn in_loader_cache() -> Vec<PathBuf> {
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let folder = |end| cache[..end].rsplit_str("\0").next().map(|folder| as_path(folder).into());
    cache.find_iter("/libamd_comgr.so").filter_map(folder).collect()
}
