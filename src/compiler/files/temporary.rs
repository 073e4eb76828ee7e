//! COMGR's temporary folder, in memory. A fork gets its own, and a killed compile leaves nothing.

use crate::compiler::stage::resolve;
use bstr::{BString, ByteSlice};
use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create};
use rustix::io::{Errno, Result};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

/// By their paths from the root.
#[derive(Default)]
pub struct Temporary(BTreeMap<BString, Node>);

enum Node {
    Folder,
    File { contents: File, last_writer: Option<RawFd> },
}

pub fn memory_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("hiprtc", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// The same file with a position of its own.
fn reopen(file: &impl AsRawFd, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags - OFlags::CREATE - OFlags::EXCL;
    rustix::fs::open(format!("/proc/self/fd/{}", file.as_raw_fd()), flags, Mode::empty())
}

impl Temporary {
    fn is_folder(&self, path: &[u8]) -> bool {
        path.is_empty() || matches!(self.0.get(path.as_bstr()), Some(Node::Folder))
    }

    fn resolve(&self, path: &[u8]) -> Result<BString> {
        resolve(path, |folder| self.is_folder(folder)).ok_or(Errno::NOENT)
    }

    /// The path without `.` and `..`, and the file there unless it is a folder.
    pub fn find(&self, path: &[u8]) -> Result<(BString, Option<&File>)> {
        let path = self.resolve(path)?;
        match self.0.get(&path) {
            Some(Node::File { contents, .. }) => Ok((path, Some(contents))),
            _ if self.is_folder(&path) => Ok((path, None)),
            _ => Err(Errno::NOENT),
        }
    }

    pub fn add(&mut self, path: &[u8], contents: File) {
        self.0.insert(path.into(), Node::File { contents, last_writer: None });
    }

    pub fn open(&mut self, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
        let path = self.resolve(path)?;
        if flags.contains(OFlags::CREATE) && !self.0.contains_key(&path) {
            self.add(&path, memfd_create("hiprtc", MemfdFlags::CLOEXEC)?.into());
        } else if flags.contains(OFlags::CREATE | OFlags::EXCL) {
            return Err(Errno::EXIST);
        }
        let Node::File { contents, last_writer } = self.0.get_mut(&path).ok_or(Errno::NOENT)?
        else {
            return Err(Errno::ISDIR);
        };
        let opened = reopen(contents, flags)?;
        if flags.intersects(OFlags::WRONLY | OFlags::RDWR) {
            *last_writer = Some(opened.as_raw_fd());
        }
        Ok(opened)
    }

    pub fn make_folder(&mut self, path: &[u8]) -> Result<()> {
        if self.find(path).is_ok() {
            return Err(Errno::EXIST);
        }
        self.0.insert(self.resolve(path)?, Node::Folder);
        Ok(())
    }

    pub fn rename(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        let (from, to) = (self.resolve(from)?, self.resolve(to)?);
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
        let inode = |file: &File| rustix::fs::fstat(file).map(|file| (file.st_dev, file.st_ino));
        for node in self.0.values_mut() {
            let Node::File { contents, last_writer: Some(writer) } = node else { continue };
            // SAFETY: it is never closed here, and a number that was closed or reused fails the
            // test below.
            let writer = ManuallyDrop::new(unsafe { File::from_raw_fd(*writer) });
            if inode(&writer) == inode(contents) && writer.as_raw_fd() != contents.as_raw_fd() {
                let mut copy = memory_file(b"")?;
                io::copy(&mut File::from(reopen(contents, OFlags::RDONLY)?), &mut copy)?;
                // SAFETY: both are open, and the compiler goes on owning the second.
                if unsafe { libc::dup3(copy.as_raw_fd(), writer.as_raw_fd(), libc::O_CLOEXEC) } < 0
                {
                    return Err(io::Error::last_os_error());
                }
                *contents = copy;
            }
        }
        Ok(())
    }
}
