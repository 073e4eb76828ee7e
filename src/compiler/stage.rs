//! Where clang finds a program's files. No name can lead out of the stage.

use crate::codec::{Digest, as_path};
use crate::error::{ErrorKind, Result};
use crate::model::{Source, cxx};
use bstr::{BString, ByteSlice};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fs, io, iter};

/// Folders that are on no disk. Their names are such that no user's text holds them by chance.
pub const MEMORY_ROOT: &str = "/hiprtc-f3a9c1d7";
pub const TEMPORARY_ROOT: &str = "/hiprtc-f3a9c1d7-tmp";
/// Clang sees the program here even if the stage is on disk, so no result holds a temporary path.
pub const PROGRAM_FOLDER: &str = "/hiprtc-f3a9c1d7/program/";

/// The built-in header's name. It lies among the program's headers, unless one of those has this name.
pub const BUILTIN_HEADER: &str = "hiprtc_runtime.h";

/// On disk, `..` in an `#include` could lead above the root, so the headers lie this much deeper.
const DEPTH_ON_DISK: usize = 64;

#[derive(Clone)]
pub struct Stage {
    root: BString,
    source: Arc<Source>,
    /// How far the include folder lies below `include`, to leave room for names with `..`.
    depth: usize,
    /// Each file and folder. The root is the first.
    entries: Vec<StageEntry>,
    /// The index of each entry, by its folder's index and its name. Whole paths would take memory by
    /// the square of a name's length.
    indices: BTreeMap<(usize, BString), usize>,
    builtin_header: usize,
}

const ROOT: usize = 0;

#[derive(Clone)]
struct StageEntry {
    folder: usize,
    name: BString,
    node: Node,
}

#[derive(Clone, PartialEq)]
enum Node {
    Folder,
    Header(BString),
    /// For a program that includes itself.
    Program,
    BuiltinHeader,
}

/// What lies at a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Staged<'a> {
    Nothing,
    Folder,
    File(&'a [u8]),
    /// Its text is not here, as the supervisor builds stages too and has not read it.
    BuiltinHeader,
}

impl Staged<'_> {
    /// Equal for two stages in which clang would find the same.
    pub fn digest(self) -> Option<Digest> {
        match self {
            Self::Nothing => None,
            Self::Folder => Some(Digest::from_bytes([0; _])),
            Self::BuiltinHeader => Some(Digest::from_bytes([1; _])),
            Self::File(text) => Some(blake3::hash(text)),
        }
    }
}

impl Stage {
    pub fn in_memory(source: &Arc<Source>) -> Result<Self> {
        Self::new(MEMORY_ROOT.as_bytes(), source, 0)
    }

    /// For the host's process, where the compiler's calls cannot be intercepted.
    pub fn on_disk(root: &[u8], source: &Arc<Source>, builtin_header: &[u8]) -> Result<Self> {
        Self::new(root, source, DEPTH_ON_DISK)?.written(builtin_header)
    }

    /// For people to read. No compiler searches it.
    pub fn copy_on_disk(root: &[u8], source: &Arc<Source>, builtin_header: &[u8]) -> Result<Self> {
        Self::new(root, source, 0)?.written(builtin_header)
    }

    fn written(self, builtin_header: &[u8]) -> Result<Self> {
        let write = |index: usize| {
            let path = self.path(self.path_of(index));
            match self.staged(&self.entries[index].node) {
                Staged::File(text) => fs::write(as_path(&path), text),
                Staged::BuiltinHeader => fs::write(as_path(&path), builtin_header),
                _ => fs::create_dir_all(as_path(&path)),
            }
        };
        (0..self.entries.len()).try_for_each(write).map_err(cannot_write)?;
        Ok(self)
    }

    fn new(root: &[u8], source: &Arc<Source>, spare_depth: usize) -> Result<Self> {
        let source = &with_itself_as_header(source);
        let depth = spare_depth + source.headers.keys().map(|name| climb(name)).max().unwrap_or(0);
        let mut stage = Self {
            root: root.into(),
            source: source.clone(),
            depth,
            entries: vec![StageEntry {
                folder: ROOT,
                name: BString::default(),
                node: Node::Folder,
            }],
            indices: BTreeMap::new(),
            builtin_header: ROOT,
        };
        let program = stage.find_or_add(ROOT, b"program", &Node::Folder);
        if let Some(name) = file_name(&source.name) {
            stage.find_or_add(program, name, &Node::Program);
        }
        let include = iter::once("include").chain(iter::repeat_n("(up)", depth));
        let include = include
            .fold(ROOT, |above, name| stage.find_or_add(above, name.as_bytes(), &Node::Folder));
        for name in source.headers.keys() {
            let header = Node::Header(name.clone());
            let added = match name.as_slice() {
                [b'/', ..] if name.contains(&b';') => Err("an absolute name cannot hold ';'"),
                [b'/', ..] => stage.add(ROOT, absolute_file(name).as_bytes(), header),
                _ => stage.add(include, name, header),
            };
            added.map_err(|why| {
                ErrorKind::InvalidInput
                    .because(format!("no file can be the header '{name}': {why}"))
            })?;
        }
        stage.builtin_header =
            stage.find_or_add(include, BUILTIN_HEADER.as_bytes(), &Node::BuiltinHeader);
        Ok(stage)
    }

    /// Adds `node` at `path` from the folder `start`, with the folders on the way.
    fn add(&mut self, start: usize, path: &[u8], node: Node) -> Result<(), &'static str> {
        let (folders, name) = path.rsplit_once_str("/").unwrap_or((b"", path));
        let mut folder = start;
        for name in folders.split_str("/") {
            folder = self.find_or_add(folder, name, &Node::Folder);
            if self.entries[folder].node != Node::Folder {
                return Err("another header has the name of its folder");
            }
        }
        let found = self.find_or_add(folder, name, &node);
        match self.staged(&self.entries[found].node) == self.staged(&node) {
            true => Ok(()),
            false => Err("another header is that file, or lies in it"),
        }
    }

    fn find_or_add(&mut self, folder: usize, name: &[u8], node: &Node) -> usize {
        self.follow(folder, name).unwrap_or_else(|| {
            let index = self.entries.len();
            self.entries.push(StageEntry { folder, name: name.into(), node: node.clone() });
            self.indices.insert((folder, name.into()), index);
            index
        })
    }

    /// Follows one name of a path as the kernel does, but nothing lies above the root.
    fn follow(&self, from: usize, name: &[u8]) -> Option<usize> {
        match name {
            _ if self.entries[from].node != Node::Folder => None,
            b"" | b"." => Some(from),
            b".." => (from != ROOT).then_some(self.entries[from].folder),
            _ => self.indices.get(&(from, name.into())).copied(),
        }
    }

    /// The path without `.` and `..`, and what lies there. Both paths start at the root.
    pub fn find(&self, path: &[u8]) -> (BString, Staged<'_>) {
        match path.split_str("/").try_fold(ROOT, |from, name| self.follow(from, name)) {
            Some(index) => (self.path_of(index), self.staged(&self.entries[index].node)),
            None => (path.into(), Staged::Nothing),
        }
    }

    fn path_of(&self, index: usize) -> BString {
        let upwards = iter::successors(Some(index), |index| Some(self.entries[*index].folder));
        let names =
            upwards.take_while(|index| *index != ROOT).map(|index| &self.entries[index].name);
        bstr::join("/", names.collect::<Vec<_>>().into_iter().rev()).into()
    }

    fn staged(&self, node: &Node) -> Staged<'_> {
        match node {
            Node::Folder => Staged::Folder,
            Node::Header(name) => Staged::File(&self.source.headers[name]),
            Node::Program => Staged::File(&self.source.text),
            Node::BuiltinHeader => Staged::BuiltinHeader,
        }
    }

    pub fn is_on_disk(&self) -> bool {
        self.root != MEMORY_ROOT
    }

    pub fn path(&self, name: impl AsRef<[u8]>) -> BString {
        [&self.root[..], b"/", name.as_ref()].concat().into()
    }

    pub fn include_folder(&self) -> BString {
        self.path(format!("include/{}", "(up)/".repeat(self.depth)))
    }

    pub fn builtin_header(&self) -> BString {
        [&self.include_folder()[..], BUILTIN_HEADER.as_bytes()].concat().into()
    }

    pub fn has_builtin_header(&self) -> bool {
        self.entries[self.builtin_header].node == Node::BuiltinHeader
    }

    /// Each header that has an absolute name, with the file that holds it.
    pub fn absolute_headers(&self) -> impl Iterator<Item = (&BString, BString)> {
        let names = self.source.headers.keys().filter(|name| name.starts_with(b"/"));
        names.map(|name| (name, self.path(absolute_file(name))))
    }
}

/// Lets `#include __FILE__` find a program whose name is more than a plain file name. A program that
/// spells that name out means some other file by it.
fn with_itself_as_header(source: &Arc<Source>) -> Arc<Source> {
    let Source { name, text, .. } = &**source;
    let has_computed_include = || {
        let tokens: Vec<_> = cxx::tokens(text).filter(|token| token.text != b"(").collect();
        tokens.windows(2).any(|pair| {
            matches!(pair[0].text, b"include" | b"__has_include")
                && pair[1].kind == cxx::TokenKind::Identifier
        })
    };
    let spells_name = |[open, close]: [&[u8]; 2]| text.contains_str([open, name, close].concat());
    let may_include_itself = file_name(name) != Some(name)
        && ["__FILE__", "__BASE_FILE__"].iter().any(|word| text.contains_str(word))
        && !source.headers.contains_key(name)
        && ![[&b"\""[..], b"\""], [b"<", b">"]].into_iter().any(spells_name)
        && has_computed_include();
    if !may_include_itself {
        return source.clone();
    }
    let mut source = Source::clone(source);
    source.headers.insert(name.clone(), text.clone());
    source.into()
}

/// The last part of a program's name, if a file can have it.
pub fn file_name(name: &[u8]) -> Option<&[u8]> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-+".contains(byte);
    let last = name.rsplit_str("/").next()?;
    (last.len() < 200 && last.iter().all(is_plain) && last.iter().any(|b| *b != b'.'))
        .then_some(last)
}

fn absolute_file(name: &[u8]) -> String {
    format!("absolute/{}", blake3::hash(name).to_hex())
}

/// How many folders above its start a relative name reaches.
fn climb(name: &[u8]) -> usize {
    let mut level = 0_isize;
    let mut lowest = 0;
    for part in name.split_str("/").take_while(|_| !name.starts_with(b"/")) {
        level += match part {
            b".." => -1,
            b"" | b"." => 0,
            _ => 1,
        };
        lowest = lowest.min(level);
    }
    lowest.unsigned_abs()
}

pub fn cannot_write(error: io::Error) -> crate::Error {
    let error = crate::machine::limits::explain(&error);
    ErrorKind::Unavailable.because(format!("cannot write the compiler's temporary files: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stage(names: &[&str]) -> Result<Stage> {
        let headers = names.iter().map(|name| ((*name).into(), (*name).into())).collect();
        Stage::in_memory(&Source { name: "a.cu".into(), headers, ..Source::default() }.into())
    }

    #[test]
    fn a_path_is_followed_as_on_disk_but_never_above_the_root() {
        let stage = stage(&["sub/a.h", "../b.h"]).unwrap();
        for (path, expected) in [
            ("include/(up)/sub/./a.h", Staged::File(b"sub/a.h")),
            ("include/(up)/../b.h", Staged::File(b"../b.h")),
            ("include/(up)/sub", Staged::Folder),
            ("include/(up)/hiprtc_runtime.h", Staged::BuiltinHeader),
            ("include/(up)/none/../sub/a.h", Staged::Nothing),
            ("include/b.h/..", Staged::Nothing),
            ("../include", Staged::Nothing),
        ] {
            assert!(stage.find(path.as_bytes()).1 == expected, "{path}");
        }
    }

    #[test]
    fn headers_that_no_disk_could_hold_are_refused() {
        for names in [&["a", "a/b"][..], &["a", "./a"], &["a/"], &["/a;b"]] {
            assert!(stage(names).is_err(), "{names:?}");
        }
    }
}
