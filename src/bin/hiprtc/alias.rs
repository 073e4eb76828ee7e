//! Tiny libraries that stand in for AMD's where a program opens it by its full path.
//!
//! The loader answers `dlopen(path)` with a loaded library whose soname is that path, and finds
//! symbols in the libraries which that one needs. So an alias has such a soname, and needs ours.

use hiprtc::internal::{Settings, Store, as_path, context};
use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Files to preload after our library, which has the soname `ours`. They lie in the cache folder,
/// as processes that outlive this one may still load them.
pub fn files(ours: &str) -> Vec<PathBuf> {
    let store = Settings::from_environment().map(|settings| Store::open(&settings.cache));
    let Ok(Ok(folder)) = store.map(|store| store.folder) else { return Vec::new() };
    let write = |path: &PathBuf| {
        let image = image(path.as_os_str().as_bytes(), ours.as_bytes());
        let file = folder.join(format!("hiprtc-alias-{:.16}.so", blake3::hash(&image).to_hex()));
        if fs::read(&file).ok().as_ref() != Some(&image) {
            let mut partial = tempfile::NamedTempFile::new_in(&folder).ok()?;
            partial.write_all(&image).ok()?;
            partial.persist(&file).ok()?;
        }
        Some(file)
    };
    amds_libraries().iter().filter_map(write).collect()
}

/// The paths by which programs look for AMD's library.
fn amds_libraries() -> BTreeSet<PathBuf> {
    let roots = ["ROCM_PATH", "ROCM_HOME", "HIP_PATH"].into_iter().filter_map(env::var_os);
    let usual = roots.chain(["/opt/rocm".into()]).map(|root| Path::new(&root).join("lib"));
    let found = context::current().map(|context| as_path(&context.rocm.comgr).with_file_name(""));
    let paths = usual.chain(found).flat_map(|folder| crate::run::NAMES.map(|n| folder.join(n)));
    paths.filter(|path| path.exists()).collect()
}

/// A 64-bit ELF library that holds nothing but these two names.
fn image(soname: &[u8], needed: &[u8]) -> Vec<u8> {
    use object::elf::*;
    const SEGMENTS: u64 = 64;
    const DYNAMIC: u64 = SEGMENTS + 3 * 56;
    const SYMBOLS: u64 = DYNAMIC + 6 * 16;
    const STRINGS: u64 = SYMBOLS + 24;
    let strings = [b"\0", soname, b"\0", needed, b"\0"].concat();
    let machine = if cfg!(target_arch = "aarch64") { EM_AARCH64 } else { EM_X86_64 };
    let halves = |[a, b, c, d]: [u16; 4]| {
        u64::from(a) | u64::from(b) << 16 | u64::from(c) << 32 | u64::from(d) << 48
    };
    let header = [
        [u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 0],
        [halves([ET_DYN.0, machine.0, 1, 0]), 0],
        [SEGMENTS, 0],
        [halves([0, 0, 64, 56]), halves([3, 0, 0, 0])],
    ];
    let segment = |kind: ProgramType, start, size, alignment| {
        let kind_and_access = u64::from(kind.0) | u64::from(PF_R.0 | PF_W.0) << 32;
        [kind_and_access, start, start, start, size, size, alignment]
    };
    let segments = [
        segment(PT_LOAD, 0, STRINGS + strings.len() as u64, 1 << 16),
        segment(PT_DYNAMIC, DYNAMIC, SYMBOLS - DYNAMIC, 8),
        segment(PT_GNU_STACK, 0, 0, 16),
    ];
    let dynamic = [
        (DT_SONAME, 1),
        (DT_NEEDED, soname.len() as u64 + 2),
        (DT_STRTAB, STRINGS),
        (DT_STRSZ, strings.len() as u64),
        (DT_SYMTAB, SYMBOLS),
        (DT_NULL, 0),
    ];
    let dynamic = dynamic.map(|(tag, value)| [tag.0 as u64, value]);
    let words = [header.as_flattened(), segments.as_flattened(), dynamic.as_flattened(), &[0; 3]];
    words.concat().into_iter().flat_map(u64::to_le_bytes).chain(strings).collect()
}
