//! Where the dynamic loader looks for the libraries that a program or library asks for.

use super::disk;
use super::loaded::Object;
use crate::codec::{as_path, os_bytes};
use crate::settings::folders;
use bstr::ByteSlice;
use object::NativeEndian;
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DynamicTag, FileHeader64};
use object::read::elf::FileHeader;
use std::path::{Path, PathBuf};

/// What an ELF file tells the loader.
#[derive(Default)]
pub struct SearchPath {
    /// The names of the libraries that it is linked to.
    pub needed: Vec<PathBuf>,
    rpath: Vec<PathBuf>,
    runpath: Vec<PathBuf>,
}

impl SearchPath {
    pub fn of_object(object: &Object) -> Self {
        let file = match object.path.as_os_str().is_empty() {
            true => std::env::current_exe().unwrap_or_default(),
            false => object.path.into(),
        };
        Self::new(&file, |tag| object.strings(tag).collect())
    }

    pub fn of_file(path: &Path) -> Option<Self> {
        let file = disk::open(path).ok()?;
        let elf = FileHeader64::<NativeEndian>::parse(&file).ok()?;
        let table =
            elf.sections(NativeEndian, &file).ok()?.dynamic_table(NativeEndian, &file).ok()?;
        Some(Self::new(path, |tag| {
            let entries = table.iter().filter(|entry| entry.tag == tag);
            entries.filter_map(|entry| table.string(entry).ok()).collect()
        }))
    }

    fn new<'a>(file: &Path, strings: impl Fn(DynamicTag) -> Vec<&'a [u8]>) -> Self {
        let origin = os_bytes(file.parent().unwrap_or(file));
        let expand = |folder: &[u8]| {
            as_path(&folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin)).to_owned()
        };
        let folders = |tag| {
            let listed = strings(tag).into_iter().flat_map(|list| list.split_str(":"));
            listed.filter(|folder| !folder.is_empty()).map(expand).collect::<Vec<_>>()
        };
        let runpath = folders(DT_RUNPATH);
        Self {
            needed: strings(DT_NEEDED).into_iter().map(|name| as_path(name).into()).collect(),
            rpath: if runpath.is_empty() { folders(DT_RPATH) } else { Vec::new() },
            runpath,
        }
    }

    /// The folders that the file itself names.
    pub fn own_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.rpath.iter().chain(&self.runpath)
    }

    /// The folders that the loader tries before its cache, in its order.
    pub fn folders(&self) -> Vec<PathBuf> {
        let rpath = self.rpath.iter().cloned();
        rpath.chain(folders("LD_LIBRARY_PATH")).chain(self.runpath.iter().cloned()).collect()
    }
}

/// The folders of the libraries in the loader's cache whose names start with `stem`. It holds each
/// path as a C string.
pub fn in_loader_cache(stem: &str) -> Vec<PathBuf> {
    let cache = disk::read("/etc/ld.so.cache".as_ref()).unwrap_or_default();
    let folder = |end| cache[..end].rsplit_str("\0").next().map(|folder| as_path(folder).into());
    cache.find_iter(&format!("/{stem}")).filter_map(folder).collect()
}

/// The folders of libraries under a prefix such as `/usr`.
pub fn library_folders(prefix: &Path) -> [PathBuf; 3] {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    ["lib", "lib64", &multiarch].map(|folder| prefix.join(folder))
}
