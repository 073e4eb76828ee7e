//! The folder in which a program's text waits for clang. No name can lead out of it.

use crate::codec::{as_path, os_bytes};
use crate::error::{Error, ErrorKind, Result};
use crate::model::Installation;
use bstr::{BString, ByteSlice};
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

const BUILTIN_HEADER: &str = "builtin/hiprtc_runtime.h";

pub struct Stage {
    root: PathBuf,
    /// What the folder holds, so that a program's headers are not written for each compile.
    headers: BTreeMap<BString, BString>,
    /// How far the include folder lies below `include`, to leave room for names with `..`.
    depth: usize,
}

impl Stage {
    pub fn new(root: PathBuf) -> Self {
        Self { root, headers: BTreeMap::new(), depth: 0 }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, name: &str) -> BString {
        os_bytes(self.root.join(name))
    }

    pub fn holds(&self, path: &[u8]) -> bool {
        as_path(path).starts_with(&self.root)
    }

    pub fn builtin_header(&self) -> BString {
        self.path(BUILTIN_HEADER)
    }

    pub fn builtin_folder(&self) -> BString {
        self.path("builtin/")
    }

    pub fn include_folder(&self) -> BString {
        self.path(&format!("include/{}", "(up)/".repeat(self.depth)))
    }

    /// Each header that has an absolute name, with the file that holds it.
    pub fn absolute_headers(&self) -> impl Iterator<Item = (&BString, BString)> {
        let names = self.headers.keys().filter(|name| name.starts_with(b"/"));
        names.map(|name| (name, self.path(&absolute_file(name))))
    }

    pub fn write(&self, name: &str, text: &[u8]) -> Result<()> {
        fs::write(self.root.join(name), text).map_err(cannot_write)
    }

    /// Makes the folders, and writes the built-in header.
    pub fn furnish(&self, rocm: &Installation) -> Result<()> {
        for folder in ["builtin/hip", "include", "opening", super::unit::LIBRARY_FOLDER] {
            fs::create_dir_all(self.root.join(folder)).map_err(cannot_write)?;
        }
        self.write(BUILTIN_HEADER, &rocm.builtin_header()?)?;
        // The built-in header already declares what these two would.
        self.write("builtin/hip/hip_runtime.h", b"")?;
        self.write("builtin/hip/hip_fp16.h", b"")
    }

    pub fn set_headers(&mut self, headers: &BTreeMap<BString, BString>) -> Result<()> {
        let depth = headers.keys().map(|name| climb(name)).max().unwrap_or(0);
        let include = self.root.join("include");
        let mut before = std::mem::take(&mut self.headers);
        if depth != self.depth || !before.keys().all(|name| headers.contains_key(name)) {
            fs::remove_dir_all(&include).map_err(cannot_write)?;
            before.clear();
        }
        self.depth = depth;
        fs::create_dir_all(as_path(&self.include_folder())).map_err(cannot_write)?;
        for (name, text) in headers {
            let old = before.remove(name);
            let written = match &old {
                Some(old) if old == text => Ok(()),
                _ => self.write_header(name, text, old.is_some()),
            };
            if let Err(error) = written {
                // Forces the next call to start afresh.
                self.depth = usize::MAX;
                return Err(match error.kind() {
                    io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                        cannot_write(error)
                    }
                    _ => ErrorKind::InvalidInput
                        .because(format!("no file can be the header '{name}': {error}")),
                });
            }
            self.headers.insert(
                name.clone(),
                old.filter(|old| old == text).unwrap_or_else(|| text.clone()),
            );
        }
        Ok(())
    }

    fn write_header(&self, name: &[u8], text: &[u8], is_update: bool) -> io::Result<()> {
        if name.starts_with(b"/") {
            return match name.contains(&b';') {
                true => Err(io::Error::other("an absolute name cannot hold ';'")),
                false => fs::write(self.root.join(absolute_file(name)), text),
            };
        }
        let path = as_path(&self.include_folder()).join(as_path(name));
        let mut folder = PathBuf::new();
        for component in path.parent().into_iter().flat_map(Path::components) {
            folder.push(component);
            if folder.starts_with(&self.root) && !folder.is_dir() {
                fs::create_dir(&folder)?;
            }
        }
        match fs::read(&path) {
            Ok(other) if !is_update && other != text => {
                Err(io::Error::other("another header is that file"))
            }
            _ => fs::write(path, text),
        }
    }
}

fn absolute_file(name: &[u8]) -> String {
    format!("include/{}", blake3::hash(name).to_hex())
}

/// How many folders above its start a relative name reaches.
fn climb(name: &[u8]) -> usize {
    let (mut level, mut lowest) = (0_isize, 0);
    for component in as_path(name).components().take_while(|_| !name.starts_with_str("/")) {
        level += match component {
            Component::ParentDir => -1,
            Component::Normal(_) => 1,
            _ => 0,
        };
        lowest = lowest.min(level);
    }
    lowest.unsigned_abs()
}

fn cannot_write(error: io::Error) -> Error {
    ErrorKind::Unavailable
        .because(format!("cannot write to the temporary folder (TMPDIR): {error}"))
}
