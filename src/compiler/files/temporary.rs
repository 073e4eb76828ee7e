//! COMGR's temporary folder, in memory. A fork gets its own, and a killed compile leaves nothing.

use crate::machine::limits;
use bstr::{BString, ByteSlice};
use rustix::fs::{MemfdFlags, Mode, OFlags, fstat, memfd_create};
use rustix::io::{Errno, Result};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

/// The files and folders, by their paths from the root.
#[derive(Default)]
pub struct Temporary(BTreeMap<BString, Node>);

enum Node {
    Folder,
    File {
        contents: File,
        last_writer: Option<RawFd>,
    },
    /// A file that needs no descriptor. COMGR writes some sixty device libraries for each compile.
    Closed(Vec<u8>),
}

pub fn memory_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("hiprtc", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// COMGR writes the device library of `gfx10-3-generic` as `oclc_isa_version_10_3_generic.bc`, but
/// clang looks for `oclc_isa_version_10-3-generic.bc`.
fn as_clang_names_it(path: &[u8]) -> Vec<u8> {
    const START: &[u8] = b"/oclc_isa_version_";
    match path.rsplit_once_str(START) {
        Some((folder, processor)) => [folder, START, &processor.replace("_", "-")].concat(),
        None => path.into(),
    }
}

/// The same file with a position of its own.
fn reopen(file: &impl AsRawFd, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags - OFlags::CREATE - OFlags::EXCL;
    rustix::fs::open(format!("/proc/self/fd/{}", file.as_raw_fd()), flags, Mode::empty())
}

/// Whether `writer` is still open on `file`. The compiler may have closed that descriptor, and its
/// number may have gone to another file.
fn still_writes(writer: RawFd, file: &File) -> bool {
    let inode = |file: &File| fstat(file).map(|file| (file.st_dev, file.st_ino));
    // SAFETY: the descriptor is only passed to `fstat`, which fails if it is closed, and
    // `ManuallyDrop` keeps us from closing it. It is not -1, as an `open` once gave it.
    let other = ManuallyDrop::new(unsafe { File::from_raw_fd(writer) });
    writer != file.as_raw_fd() && inode(&other) == inode(file)
}

impl Temporary {
    fn is_folder(&self, path: &[u8]) -> bool {
        path.is_empty() || matches!(self.0.get(path.as_bstr()), Some(Node::Folder))
    }

    /// Follows `.` and `..` as the kernel does, but nothing lies above the root.
    fn resolve(&self, path: &[u8]) -> Result<BString> {
        let mut resolved = BString::default();
        for name in path.split_str("/") {
            match name {
                _ if !self.is_folder(&resolved) => return Err(Errno::NOENT),
                b"" | b"." => {}
                b".." if resolved.is_empty() => return Err(Errno::NOENT),
                b".." => resolved = resolved[..resolved.rfind_byte(b'/').unwrap_or(0)].into(),
                _ if resolved.is_empty() => resolved = name.into(),
                _ => resolved.extend([b"/", name].concat()),
            }
        }
        Ok(resolved)
    }

    /// The path without `.` and `..`, and the size of the file there unless it is a folder.
    pub fn find(&self, path: &[u8]) -> Result<(BString, Option<usize>)> {
        let path = self.resolve(path)?;
        match self.0.get(&path) {
            Some(Node::File { contents, .. }) => {
                Ok((path, Some(fstat(contents)?.st_size as usize)))
            }
            Some(Node::Closed(bytes)) => Ok((path, Some(bytes.len()))),
            _ if self.is_folder(&path) => Ok((path, None)),
            _ => Err(Errno::NOENT),
        }
    }

    pub fn open(&mut self, path: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
        let path = self.resolve(&as_clang_names_it(path))?;
        self.save_descriptors()?;
        let bytes = match self.0.get(&path) {
            Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => {
                return Err(Errno::EXIST.into());
            }
            Some(Node::Closed(bytes)) => Some(&bytes[..]),
            None if flags.contains(OFlags::CREATE) => Some(&b""[..]),
            _ => None,
        };
        if let Some(contents) = bytes.map(memory_file).transpose()? {
            self.0.insert(path.clone(), Node::File { contents, last_writer: None });
        }
        let Node::File { contents, last_writer } = self.0.get_mut(&path).ok_or(Errno::NOENT)?
        else {
            return Err(Errno::ISDIR.into());
        };
        let opened = reopen(contents, flags)?;
        if flags.intersects(OFlags::WRONLY | OFlags::RDWR) {
            *last_writer = Some(opened.as_raw_fd());
        }
        Ok(opened)
    }

    /// Once our files take a quarter of the limit on descriptors, closes those that nothing writes to.
    fn save_descriptors(&mut self) -> io::Result<()> {
        let open = self.0.values().filter(|node| matches!(node, Node::File { .. })).count();
        if (open as u64) < limits::open_files() / 4 {
            return Ok(());
        }
        for node in self.0.values_mut() {
            if let Node::File { contents, last_writer } = node
                && !last_writer.is_some_and(|writer| still_writes(writer, contents))
            {
                let mut bytes = Vec::new();
                File::from(reopen(contents, OFlags::RDONLY)?).read_to_end(&mut bytes)?;
                *node = Node::Closed(bytes);
            }
        }
        Ok(())
    }

    pub fn make_folder(&mut self, path: &[u8]) -> Result<()> {
        if self.find(path).is_ok() {
            return Err(Errno::EXIST);
        }
        self.0.insert(self.resolve(path)?, Node::Folder);
        Ok(())
    }

    pub fn rename(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        let from = self.resolve(from)?;
        let to = self.resolve(to)?;
        let node = self.0.remove(&from).ok_or(Errno::NOENT)?;
        self.0.insert(to, node);
        Ok(())
    }

    pub fn remove(&mut self, path: &[u8]) -> Result<()> {
        self.0.remove(&self.resolve(path)?).map(drop).ok_or(Errno::NOENT)
    }

    /// The names in a folder, each with whether it is a folder too.
    pub fn list(&self, path: &[u8]) -> Result<Vec<(BString, bool)>> {
        let (folder, None) = self.find(path)? else { return Err(Errno::NOTDIR) };
        let child = |(path, node): (&BString, &Node)| {
            let (parent, name) = path.rsplit_once_str("/").unwrap_or((b"", path));
            (folder == parent).then(|| (name.into(), matches!(node, Node::Folder)))
        };
        Ok(self.0.iter().filter_map(child).collect())
    }

    /// Gives a fork its own copy of each file that is open for writing, under the same descriptor.
    /// Clang opens its output before it parses.
    pub fn unshare(&mut self) -> io::Result<()> {
        for node in self.0.values_mut() {
            let Node::File { contents, last_writer: Some(writer) } = node else { continue };
            if still_writes(*writer, contents) {
                let mut copy = memory_file(b"")?;
                io::copy(&mut File::from(reopen(contents, OFlags::RDONLY)?), &mut copy)?;
                // SAFETY: both are open, and the compiler goes on owning the second.
                if unsafe { libc::dup3(copy.as_raw_fd(), *writer, libc::O_CLOEXEC) } < 0 {
                    return Err(io::Error::last_os_error());
                }
                *contents = copy;
            }
        }
        Ok(())
    }
}
