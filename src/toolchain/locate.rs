//! The search for ROCm. Each compile asks, so the last answer is kept for as long as it holds.

use super::disk::{self, children};
use super::layout::{BUILTINS, COMGR, HIPRTC, Lack, Names, Place, RUNTIME, is_named};
use super::search_path::{SearchPath, in_loader_cache, library_folders};
use super::{loaded, version};
use crate::codec::os_bytes;
use crate::error::{ErrorKind, Result};
use crate::machine::limits;
use crate::model::{HipVersion, Installation};
use crate::settings::{self, folders, variable};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::RwLock;

/// A name for a step of the search, the file names that count, and where it looks.
type Step = (&'static str, Names, fn() -> Vec<Place>);

const CHOSEN: [Step; 1] =
    [("HIPRTC_ROCM_PATH", Names::Renamed, || under_variable("HIPRTC_ROCM_PATH"))];

const SEARCH: [Step; 11] = [
    ("a ROCm library that is already loaded", Names::Renamed, beside_loaded),
    ("the folder of hiprtc-rs", Names::Versioned, beside_ours),
    ("the program's run path", Names::Unversioned, on_run_paths),
    ("ROCM_PATH", Names::Renamed, || under_variable("ROCM_PATH")),
    ("ROCM_HOME", Names::Renamed, || under_variable("ROCM_HOME")),
    ("LD_LIBRARY_PATH", Names::Unversioned, || places(folders("LD_LIBRARY_PATH"))),
    ("the Python environment", Names::Renamed, in_python_environment),
    ("the loader's cache", Names::Unversioned, || places(in_loader_cache(HIPRTC))),
    ("the usual places", Names::Unversioned, || {
        places(["/opt/rocm", "/usr/local/rocm", "/usr"].map(Path::new).into_iter().flat_map(under))
    }),
    ("HIP_PATH", Names::Renamed, || under_variable("HIP_PATH")),
    ("hipconfig on PATH", Names::Unversioned, beside_hipconfig),
];

/// The variables that the search reads.
const VARIABLES: [&str; 7] = [
    "HIPRTC_ROCM_PATH",
    "HIPRTC_HIP_VERSION",
    "ROCM_PATH",
    "ROCM_HOME",
    "HIP_PATH",
    "LD_LIBRARY_PATH",
    "PATH",
];

/// The state of the process that a search depends on.
#[derive(PartialEq)]
struct Question {
    load_count: u64,
    variables: [Option<OsString>; VARIABLES.len()],
    working_folder: Option<PathBuf>,
}

struct Answer {
    installation: Installation,
    /// The files that it was worked out from, as they were then.
    sources: Vec<(PathBuf, Option<Stamp>)>,
}

/// A file's device, inode, size and change time. It changes when the file is replaced or written to.
type Stamp = (u64, u64, u64, i64, i64);

pub fn locate() -> Result<Installation> {
    // Nothing waits for this lock, as a fork can leave it held.
    static LAST: RwLock<Option<(Question, Answer)>> = RwLock::new(None);
    let question = Question {
        load_count: loaded::load_count(),
        variables: VARIABLES.map(variable),
        working_folder: std::env::current_dir().ok(),
    };
    if let Ok(Some((asked, answer))) = LAST.try_read().as_deref()
        && *asked == question
        && answer.sources.iter().all(|(file, before)| stamp(file) == *before)
    {
        return Ok(answer.installation.clone());
    }
    let answer = match disk::noting_faults(search) {
        (answer, None) => answer?,
        (_, Some(_)) => return search_after_a_fault(),
    };
    let installation = answer.installation.clone();
    if let Ok(mut last) = LAST.try_write() {
        *last = Some((question, answer));
    }
    Ok(installation)
}

/// A file that fails a second time is passed over, as the loader passes over a dead mount. That
/// answer is not kept.
fn search_after_a_fault() -> Result<Installation> {
    let is_fault_of_one_file = |fault: &std::io::Error| {
        matches!(fault.raw_os_error(), Some(libc::EIO | libc::ESTALE | libc::ETIMEDOUT))
    };
    match disk::noting_faults(search) {
        (Ok(answer), Some(fault)) if is_fault_of_one_file(&fault) => Ok(answer.installation),
        (answer, None) => Ok(answer?.installation),
        (_, Some(fault)) => {
            let fault = limits::explain(&fault);
            Err(ErrorKind::Unavailable.because(format!("the search for ROCm has failed: {fault}")))
        }
    }
}

fn stamp(file: &Path) -> Option<Stamp> {
    let status = disk::metadata(file).ok()?;
    Some((status.dev(), status.ino(), status.len(), status.ctime(), status.ctime_nsec()))
}

fn search() -> Result<Answer> {
    let stated_version = settings::hip_version()?;
    let steps = if variable("HIPRTC_ROCM_PATH").is_some() { &CHOSEN[..] } else { &SEARCH };
    let mut looked = String::new();
    for (step, names, places) in steps {
        for place in places() {
            let folder = place.folder.display();
            match examine(&place, step, *names, stated_version) {
                Ok(answer) => return Ok(answer),
                // To go on would be to use another ROCm than the one that was meant.
                Err(Lack::Version(why)) => {
                    return Err(ErrorKind::Unavailable.because(format!(
                        "cannot tell the exact HIP version of the ROCm in {folder} ({step}), which \
                         kernels may depend on: no file states it, and {why}. Set \
                         HIPRTC_HIP_VERSION to what `hipconfig --version` prints."
                    )));
                }
                Err(lack) => looked += &format!("\n  {folder} ({step}): {lack}"),
            }
        }
    }
    Err(ErrorKind::Unavailable.because(format!(
        "found no ROCm 6.1 or later. Looked in:{looked}\nInstall ROCm's comgr and hip-runtime-amd \
         packages (Debian: libamd-comgr3 and libhiprtc-builtins7), or set HIPRTC_ROCM_PATH to the \
         folder that has HIP's libraries."
    )))
}

fn examine(
    place: &Place,
    step: &str,
    names: Names,
    version: Option<HipVersion>,
) -> Result<Answer, Lack> {
    let layout = place.examine(names, version)?;
    let installation = Installation {
        comgr_size: disk::metadata(&layout.comgr)?.len(),
        comgr: os_bytes(layout.comgr),
        header_library: os_bytes(layout.header_library),
        hip_version: layout.hip_version,
        library_path: os_bytes(variable("LD_LIBRARY_PATH").unwrap_or_default()),
        found_by: step.into(),
    };
    let sources = layout.sources.into_iter().map(|file| (file.clone(), stamp(&file))).collect();
    Ok(Answer { installation, sources })
}

fn beside_loaded() -> Vec<Place> {
    let mut found = Vec::new();
    for stem in [HIPRTC, RUNTIME, BUILTINS, COMGR] {
        for library in loaded::libraries(&[stem]) {
            let is_ours = || std::path::absolute(&library).ok().as_deref() == loaded::own_library();
            if is_named(&library, stem) && !is_ours() {
                let version = version::in_name(&library).filter(|_| stem != COMGR);
                let major = version.map(|version| version.major);
                found.push(Place { folder: parent(&library), major, is_the_programs: true });
            }
        }
    }
    found.dedup();
    found
}

fn beside_ours() -> Vec<Place> {
    let files = loaded::own_file().into_iter().chain(loaded::own_library().map(Into::into));
    places(files.map(|file| parent(&file)))
}

/// Where the loader would have found AMD's library, if ours did not have the same soname.
fn on_run_paths() -> Vec<Place> {
    let mut searches = Vec::new();
    loaded::for_each_object(|object| searches.push(SearchPath::of_object(object)));
    let linked =
        |search: &SearchPath| search.needed.iter().find(|name| is_named(name, HIPRTC)).cloned();
    // Objects that are linked to hipRTC come first. The others may still open it by name.
    searches.sort_by_cached_key(|search| linked(search).is_none());
    let (mut found, mut tried) = (Vec::new(), Vec::new());
    for search in &searches {
        let major = linked(search).and_then(|name| name.extension()?.to_str()?.parse().ok());
        let place = |folder| Place { folder, major, is_the_programs: true };
        let is_new_and_amds = |folder: &PathBuf| {
            let is_new = !tried.contains(folder);
            tried.push(folder.clone());
            is_new && place(folder.clone()).hiprtc(Names::Unversioned).is_some()
        };
        if search.own_folders().any(is_new_and_amds) {
            found.extend(search.folders().into_iter().map(place));
        }
    }
    found
}

/// AMD's and PyTorch's wheels, if ours is installed in the same environment.
fn in_python_environment() -> Vec<Place> {
    // We are in `bin` or in `libexec/hiprtc-rs`.
    let depth = if loaded::own_library().is_some() { 3 } else { 2 };
    let own_file = loaded::own_file().unwrap_or_default();
    let Some(prefix) = own_file.ancestors().nth(depth) else { return Vec::new() };
    let packages = children_named(&prefix.join("lib"), "python3")
        .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)))
        // `pip install --target` makes the prefix the folder of packages.
        .chain([prefix.into()]);
    let packages = packages.filter(|packages| disk::metadata(&packages.join("hiprtc_rs")).is_ok());
    places(packages.flat_map(|all| ["_rocm_sdk_core/lib", "torch/lib"].map(|lib| all.join(lib))))
}

/// Spack and Nix put HIP's commands on `PATH`, and its libraries on no path.
fn beside_hipconfig() -> Vec<Place> {
    let command =
        folders("PATH").find_map(|folder| disk::canonicalize(&folder.join("hipconfig")).ok());
    places(command.iter().flat_map(|command| under(&parent(&parent(command)))))
}

fn under_variable(name: &str) -> Vec<Place> {
    places(variable(name).iter().flat_map(|root| under(root.as_ref())))
}

/// AMD's newer packages put each release in a `core-VERSION` of its own. The newest comes first.
fn under(root: &Path) -> Vec<PathBuf> {
    let mut cores: Vec<_> = children_named(root, "core").collect();
    // `core` itself is a link to the release that the administrator chose.
    cores.sort_by_cached_key(|core| {
        let name = core.file_name().unwrap_or_default().to_string_lossy();
        let version = name.strip_prefix("core-").and_then(|rest| rest.parse::<HipVersion>().ok());
        (name != "core", std::cmp::Reverse(version))
    });
    let cores = cores.into_iter().map(|core| core.join("lib"));
    library_folders(root).into_iter().chain([root.into()]).chain(cores).collect()
}

fn children_named(folder: &Path, prefix: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    children(folder).filter(move |child| {
        child.file_name().unwrap_or_default().as_encoded_bytes().starts_with(prefix.as_bytes())
    })
}

fn places(folders: impl IntoIterator<Item = PathBuf>) -> Vec<Place> {
    let mut places: Vec<_> = folders.into_iter().map(Place::new).collect();
    places.dedup();
    places
}

fn parent(file: &Path) -> PathBuf {
    file.parent().unwrap_or(file).into()
}
