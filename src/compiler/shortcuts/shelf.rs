//! Shortcuts as the cache stores them, and the few that a worker holds ready.

use crate::cache::results::Toolchain;
use crate::cache::{Input, Kind, Store, check_inputs};
use crate::codec::Digest;
use crate::model::Miss;
use bstr::BString;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

const HELD: usize = 6;
/// The cause of a refusal may pass, as a full disk does.
const REFUSAL_LASTS: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub struct Stored<T, F = BString> {
    pub inputs: Vec<Input>,
    pub file: Option<F>,
    pub value: T,
}

pub type Ready<T> = Rc<Stored<T, MemoryFile>>;

/// For a shortcut that failed its check it holds the reason, so that it is not built again soon.
#[derive(Serialize, Deserialize)]
struct Entry<T> {
    toolchain: Digest,
    contents: Result<Stored<T>, (String, SystemTime)>,
}

pub enum Stock<T> {
    Ready(Ready<T>),
    Refused(String),
    Missing,
}

/// Clang maps the files that it reads, which is not safe for those in a shared cache folder.
pub struct MemoryFile(File);

impl MemoryFile {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut file = File::from(memfd_create("hiprtc", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(bytes).ok().map(|()| Self(file))
    }

    pub fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.0.as_raw_fd())
    }
}

/// The most recently used come last.
pub struct Shelf<T>(Vec<(Digest, Ready<T>)>);

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Serialize + DeserializeOwned> Shelf<T> {
    pub fn take_stock(&mut self, store: &Store, toolchain: Toolchain, key: &Digest) -> Stock<T> {
        let held = self.0.iter().position(|(held, _)| held == key).map(|at| self.0.remove(at).1);
        let ready = match held.filter(|ready| check_inputs(&ready.inputs).is_ok()) {
            Some(ready) => {
                store.mark_used(Kind::Shortcut, key);
                ready
            }
            None => {
                let check = |entry: &Entry<T>| match toolchain() == Some(entry.toolchain) {
                    true => {
                        entry.contents.iter().try_for_each(|stored| check_inputs(&stored.inputs))
                    }
                    false => Err(Miss::ToolchainChanged),
                };
                let Ok(entry) = store.find(Kind::Shortcut, key, check) else {
                    return Stock::Missing;
                };
                let Stored { inputs, file, value } = match entry.contents {
                    Ok(stored) => stored,
                    Err((_, at)) if at.elapsed().is_ok_and(|age| age > REFUSAL_LASTS) => {
                        return Stock::Missing;
                    }
                    Err((reason, _)) => return Stock::Refused(reason),
                };
                Rc::new(Stored {
                    inputs,
                    file: file.and_then(|file| MemoryFile::new(&file)),
                    value,
                })
            }
        };
        self.0.drain(..self.0.len().saturating_sub(HELD - 1));
        self.0.push((*key, ready.clone()));
        Stock::Ready(ready)
    }

    pub fn store(
        store: &Store,
        toolchain: Toolchain,
        key: &Digest,
        built: Result<Stored<T>, &str>,
    ) -> Option<()> {
        let contents = built.map_err(|reason| (reason.into(), SystemTime::now()));
        store.put(Kind::Shortcut, key, &Entry { toolchain: toolchain()?, contents });
        Some(())
    }
}
