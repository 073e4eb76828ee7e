//! The file system as a worker's compiler sees it.
//!
//! The worker defines `open`, `stat` and their kin, and they ask [`intercept`]. So the stage and
//! COMGR's temporary folder need no disk, and every look at the real one is on record, the failed
//! ones too. A real file is served as a copy, which cannot change after its digest is taken.

mod calls;
mod host;
mod observer;
mod temporary;

pub use calls::*;
pub use host::set_host;
pub use observer::{Observer, Unrepeatable};
pub use temporary::memory_file;

use super::stage::{Stage, Staged};
use crate::cache::inputs::read_file;
use crate::codec::{Digest, as_path};
use crate::machine::is_transient;
use crate::model::Input;
use bstr::{BString, ByteSlice};
use rustix::io::Errno;
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use temporary::Temporary;

/// The time of every file in memory. It stands for now, which a paused compile cannot know.
pub const NOW: i64 = 1;

/// Gives the text of a file that is written only when clang opens it. It may fork.
pub type Supplier = fn(name: &[u8]) -> Option<Vec<u8>>;

#[derive(Default)]
pub struct Files {
    pub stage: Option<Stage>,
    /// Our own files on the stage, by their paths from its root.
    pub generated: BTreeMap<BString, Arc<[u8]>>,
    pub builtin_header: Arc<[u8]>,
    pub main_file: BString,
    /// Where clang has mapped the main file.
    pub main_mapping: Option<usize>,
    pub temporary: Temporary,
    pub observer: Observer,
    /// Each path of the stage that was looked at, with what was there.
    pub staged_lookups: BTreeMap<BString, Option<Digest>>,
    /// The text of each file that was read after the built-in header, if these are wanted.
    pub texts: Option<Vec<Arc<[u8]>>>,
    pub supplier: Option<Supplier>,
    /// The first path that was looked at which means another file in each process.
    pub hosts_path: Option<BString>,
    /// The first failure to make a file in memory.
    pub failure: Option<io::Error>,
    pub has_read_builtin_header: bool,
    /// For the descriptor of each copy: its own inode, and what `fstat` is to say of it.
    pub copies: HashMap<RawFd, (u64, libc::stat)>,
}

static FILES: Mutex<Option<Files>> = Mutex::new(None);
static IS_COMPILING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Set while we answer a call, so that our own calls of the C library pass through.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

pub fn with<T>(work: impl FnOnce(&mut Files) -> T) -> T {
    work(FILES.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default())
}

/// Runs a call of COMGR with its use of files intercepted.
pub fn during<T>(call: impl FnOnce() -> T) -> T {
    with(|files| files.observer.check_libraries());
    IS_COMPILING.store(true, Relaxed);
    let result = call();
    IS_COMPILING.store(false, Relaxed);
    with(|files| files.observer.check_libraries());
    result
}

/// What becomes of a call of the C library.
pub enum Answer<T> {
    PassOn,
    Done(rustix::io::Result<T>),
}

/// Lets `answer` see the call if the compiler made it.
pub fn intercept<T>(answer: impl FnOnce() -> Answer<T>) -> Answer<T> {
    if !IS_COMPILING.load(Relaxed) || IS_INSIDE.replace(true) {
        return Answer::PassOn;
    }
    let answer = answer();
    IS_INSIDE.set(false);
    answer
}

impl Files {
    /// Whether a file was read after the built-in header, or sought among the program's headers.
    pub fn has_sought_headers(&self) -> bool {
        self.texts.as_ref().is_some_and(|texts| !texts.is_empty()) || self.observer.has_searched
    }

    /// What `stat` says of a path of the stage, and a file's text.
    fn find_staged(&mut self, path: &[u8]) -> rustix::io::Result<(libc::stat, Arc<[u8]>)> {
        if let Some(text) = self.generated.get(path.as_bstr()) {
            self.observer.is_in_frontend |= self.main_file == path;
            return Ok((status_in_memory(path, Some(text.len())), text.clone()));
        }
        let (resolved, staged) = self.stage.as_ref().ok_or(Errno::NOENT)?.find(path);
        if self.texts.is_some() && !self.staged_lookups.contains_key(path.as_bstr()) {
            self.staged_lookups.insert(path.into(), staged.digest());
        }
        match staged {
            Staged::Folder => Ok((status_in_memory(&resolved, None), Arc::default())),
            Staged::File(text) => Ok((status_in_memory(&resolved, Some(text.len())), text.into())),
            Staged::BuiltinHeader => {
                let text = self.builtin_header.clone();
                Ok((status_in_memory(&resolved, Some(text.len())), text))
            }
            Staged::Nothing => {
                // The driver looks for a precompiled form of the built-in header there.
                self.observer.has_searched |=
                    self.observer.is_in_frontend && path.starts_with(b"include/");
                Err(Errno::NOENT)
            }
        }
    }

    fn open_staged(&mut self, path: &[u8]) -> rustix::io::Result<OwnedFd> {
        let (status, text) = self.find_staged(path)?;
        self.keep_text(&text);
        self.has_read_builtin_header |= Arc::ptr_eq(&text, &self.builtin_header);
        self.copy(&text, status)
    }

    fn note_hosts_path(&mut self, path: &[u8]) {
        self.hosts_path.get_or_insert_with(|| path.into());
    }

    /// Records a `stat` of `path`, under which the host will check it. We reach that file by `real`.
    fn look(&mut self, path: &[u8], real: &[u8]) -> rustix::io::Result<Metadata> {
        let metadata = fs::metadata(as_path(real));
        match &metadata {
            Ok(metadata) => self.observer.see(Input::present(path, metadata, None)),
            Err(error) if is_transient(error) => {
                self.observer.invalidate(Unrepeatable::Unreadable(path.into()))
            }
            Err(_) => self.observer.see(Input::absent(path)),
        }
        metadata.map_err(|error| errno(&error))
    }

    fn open_on_disk(&mut self, path: &[u8], real: &[u8]) -> Answer<OwnedFd> {
        let mut bytes = Vec::new();
        let read = match fs::metadata(as_path(real)) {
            Ok(found) if found.is_file() => read_file(real, &mut bytes),
            Ok(found) if !found.is_dir() => Err(io::ErrorKind::InvalidInput.into()),
            _ => {
                return self
                    .look(path, real)
                    .map_or_else(|no| Answer::Done(Err(no)), |_| Answer::PassOn);
            }
        };
        if read.as_ref().is_err_and(is_transient) {
            self.observer.invalidate(Unrepeatable::Unreadable(path.into()));
        }
        let Ok(metadata) = read else {
            // COMGR takes a seed for the names of temporary files, and looks where it was loaded from.
            let is_harmless = [&b"/dev/urandom"[..], b"/proc/self/maps"].contains(&path);
            if !is_harmless || self.observer.is_in_frontend {
                self.observer.invalidate(Unrepeatable::Special(path.into()));
            }
            return Answer::PassOn;
        };
        self.observer.see(Input::present(path, &metadata, Some(blake3::hash(&bytes))));
        self.keep_text(&bytes);
        let mut status = status(metadata.dev(), metadata.ino(), Some(bytes.len()));
        status.st_mtime = metadata.mtime();
        Answer::Done(self.copy(&bytes, status))
    }

    fn keep_text(&mut self, text: &[u8]) {
        if let Some(texts) = self.texts.as_mut().filter(|_| self.has_read_builtin_header) {
            texts.push(text.into());
        }
    }

    fn copy(&mut self, bytes: &[u8], original: libc::stat) -> rustix::io::Result<OwnedFd> {
        let copy = memory_file(bytes).and_then(|copy| Ok((copy.metadata()?.ino(), copy)));
        let (inode, copy) = copy.map_err(|error| errno(self.failure.get_or_insert(error)))?;
        self.copies.insert(copy.as_raw_fd(), (inode, original));
        Ok(copy.into())
    }
}

fn errno(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

/// What `stat` says of a path in memory. With no `size`, it is a folder.
fn status_in_memory(path: &[u8], size: Option<usize>) -> libc::stat {
    let inode = blake3::hash(path).as_bytes().first_chunk().map_or(0, |id| u64::from_le_bytes(*id));
    status(u64::MAX >> 1, inode, size)
}

fn status(device: u64, inode: u64, size: Option<usize>) -> libc::stat {
    // SAFETY: `stat` holds only integers, for which zero is valid.
    let mut status: libc::stat = unsafe { std::mem::zeroed() };
    status.st_dev = device;
    status.st_ino = inode;
    status.st_nlink = 1;
    status.st_mtime = NOW;
    status.st_mode = if size.is_some() { libc::S_IFREG | 0o600 } else { libc::S_IFDIR | 0o700 };
    status.st_size = size.unwrap_or(0) as i64;
    status
}
