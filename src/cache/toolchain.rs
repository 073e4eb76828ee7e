//! A toolchain's identity: the digest of its libraries' bytes, remembered by their stamps.

use super::{Access, Input, Kind, Observation, Store};
use crate::codec::{Digest, as_path, digest};
use crate::model::Installation;
use crate::toolchain::loaded;
use std::path::PathBuf;

/// The identity that a worker worked out earlier, if no library was touched since.
pub fn remembered(store: &Store, rocm: &Installation) -> Option<Digest> {
    let libraries: Vec<Input> = store.get(Kind::Note, &key(rocm))?;
    libraries.iter().all(Input::is_proved_by_stamp).then(|| identity(&libraries))
}

/// The libraries of the COMGR that this process has loaded. Distributions link LLVM separately.
pub fn libraries(rocm: &Installation) -> Vec<PathBuf> {
    let mut libraries = vec![as_path(&rocm.comgr).into(), as_path(&rocm.header_library).into()];
    libraries.extend(loaded::libraries(&["libLLVM", "libclang", "liblld"]));
    libraries
}

/// Reads all of `libraries`, and remembers the result.
pub fn measure(store: &Store, rocm: &Installation, libraries: &[PathBuf]) -> Option<Digest> {
    let observe = |library: &PathBuf| match Input::observe(library, Access::Contents) {
        Observation::Seen(input) if input.exists() && input.is_untouched() => Some(input),
        _ => None,
    };
    let libraries: Vec<_> = libraries.iter().map(observe).collect::<Option<_>>()?;
    store.put(Kind::Note, &key(rocm), &libraries);
    Some(identity(&libraries))
}

fn identity(libraries: &[Input]) -> Digest {
    digest(&libraries.iter().map(Input::file_contents).collect::<Vec<_>>())
}

fn key(rocm: &Installation) -> Digest {
    digest(&("toolchain", &rocm.comgr, &rocm.header_library, &rocm.library_path))
}
