//! Where clang finds a program's files. No name can lead out of the stage.

use crate::codec::{Digest, as_path};
use crate::error::{ErrorKind, Result};
use crate::model::{Source, cxx};
use bstr::{BString, ByteSlice};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fs, io};

/// Folders that are on no disk. Their names are such that no user's text holds them by chance.
pub const MEMORY_ROOT: &str = "/hiprtc-f3a9c1d7";
pub const TEMPORARY_ROOT: &str = "/hiprtc-f3a9c1d7-tmp";
/// Clang sees the program here even if the stage is on disk, so no result holds a temporary path.
pub const PROGRAM_FOLDER: &str = "/hiprtc-f3a9c1d7/program/";

/// It lies among the program's headers, unless one of those has this name and takes its place.
pub const BUILTIN_HEADER: &str = "hiprtc_runtime.h";

/// On disk nothing stops a search at the root, so the headers lie this much deeper.
const DEPTH_ON_DISK: usize = 64;

#[derive(Clone)]
pub struct Stage {
    root: BString,
    source: Arc<Source>,
    /// How far the include folder lies below `include`, to leave room for names with `..`.
    depth: usize,
    /// By their paths from the root.
    nodes: BTreeMap<BString, Node>,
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
    /// Only a compiler has its text.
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
        let stage = Self::new(root, source, DEPTH_ON_DISK)?;
        let write = |path: &BString| match stage.at(path) {
            Staged::File(text) => fs::write(as_path(&stage.path(path)), text),
            Staged::BuiltinHeader => fs::write(as_path(&stage.path(path)), builtin_header),
            _ => fs::create_dir_all(as_path(&stage.path(path))),
        };
        stage.nodes.keys().try_for_each(write).map_err(cannot_write)?;
        Ok(stage)
    }

    fn new(root: &[u8], source: &Arc<Source>, spare_depth: usize) -> Result<Self> {
        let source = &with_itself_as_header(source);
        let depth = spare_depth + source.headers.keys().map(|name| climb(name)).max().unwrap_or(0);
        let nodes = ["", "program"].map(|folder| (folder.into(), Node::Folder)).into();
        let mut stage = Self { root: root.into(), source: source.clone(), depth, nodes };
        let include = format!("include/{}", "(up)/".repeat(depth));
        stage.add(format!("{include}.").as_bytes(), Node::Folder).expect("the stage is empty");
        if let Some(name) = file_name(&source.name) {
            stage.nodes.insert([b"program/", name].concat().into(), Node::Program);
        }
        for name in source.headers.keys() {
            let path = match name.as_slice() {
                [b'/', ..] if name.contains(&b';') => Err("an absolute name cannot hold ';'"),
                [b'/', ..] => Ok(absolute_file(name).into_bytes()),
                _ => Ok([include.as_bytes(), name].concat()),
            };
            path.and_then(|path| stage.add(&path, Node::Header(name.clone()))).map_err(|why| {
                ErrorKind::InvalidInput
                    .because(format!("no file can be the header '{name}': {why}"))
            })?;
        }
        stage.nodes.entry((include + BUILTIN_HEADER).into()).or_insert(Node::BuiltinHeader);
        Ok(stage)
    }

    fn add(&mut self, path: &[u8], node: Node) -> Result<(), &'static str> {
        let is_folder = |folder: &[u8]| {
            self.nodes.get(folder.as_bstr()).is_some_and(|node| *node == Node::Folder)
                || *self.nodes.entry(folder.into()).or_insert(Node::Folder) == Node::Folder
        };
        let path = resolve(path, is_folder).ok_or("another header has the name of its folder")?;
        let before = self.nodes.entry(path).or_insert(node.clone()).clone();
        match self.staged(&before) == self.staged(&node) {
            true => Ok(()),
            false => Err("another header is that file, or lies in it"),
        }
    }

    /// The path without `.` and `..`, and what lies there. Both paths start at the root.
    pub fn find(&self, path: &[u8]) -> (BString, Staged<'_>) {
        match resolve(path, |folder| self.at(folder) == Staged::Folder) {
            Some(path) => (path.clone(), self.at(&path)),
            None => (path.into(), Staged::Nothing),
        }
    }

    fn at(&self, path: &[u8]) -> Staged<'_> {
        self.nodes.get(path.as_bstr()).map_or(Staged::Nothing, |node| self.staged(node))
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
        self.at(&self.builtin_header()[self.root.len() + 1..]) == Staged::BuiltinHeader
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
    let (name, text) = (&source.name, &source.text);
    let has_computed_include = || {
        let tokens: Vec<_> = cxx::tokens(text).filter(|token| token.text != b"(").collect();
        tokens.windows(2).any(|pair| {
            matches!(pair[0].text, b"include" | b"__has_include")
                && pair[1].kind == cxx::Kind::Identifier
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

/// Follows `.` and `..` as the kernel does. A path that passes through anything but a folder, or
/// climbs above its start, leads nowhere.
pub fn resolve(path: &[u8], mut is_folder: impl FnMut(&[u8]) -> bool) -> Option<BString> {
    let mut resolved = BString::default();
    for name in path.split_str("/") {
        match name {
            _ if !is_folder(&resolved) => return None,
            b"" | b"." => {}
            b".." if resolved.is_empty() => return None,
            b".." => resolved = resolved[..resolved.rfind_byte(b'/').unwrap_or(0)].into(),
            _ if resolved.is_empty() => resolved = name.into(),
            _ => resolved.extend([b"/", name].concat()),
        }
    }
    Some(resolved)
}

fn absolute_file(name: &[u8]) -> String {
    format!("absolute/{}", blake3::hash(name).to_hex())
}

/// How many folders above its start a relative name reaches.
fn climb(name: &[u8]) -> usize {
    let (mut level, mut lowest) = (0_isize, 0);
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
    ErrorKind::Unavailable.because(format!("cannot write the compiler's temporary files: {error}"))
}
