//! What a compile saw on disk.

use crate::codec::Digest;
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

/// A path, which may be relative to the working folder, and what was there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub path: BString,
    pub found: Option<Found>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    pub is_folder: bool,
    /// The digest of a file's bytes or of a folder's names, if they were read.
    pub contents: Option<Digest>,
    pub stamp: Stamp,
}

/// What `stat` says of a file. It can stay the same when the file is written through a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The device and the inode.
    pub identity: (u64, u64),
    pub size: u64,
    /// This and `changed` are seconds and nanoseconds, as in `st_mtim` and `st_ctim`.
    pub modified: (i64, i64),
    pub changed: (i64, i64),
}

impl Input {
    pub fn absent(path: &[u8]) -> Self {
        Self { path: path.into(), found: None }
    }

    pub fn present(path: &[u8], metadata: &Metadata, contents: Option<Digest>) -> Self {
        let found = Found { is_folder: metadata.is_dir(), contents, stamp: Stamp::of(metadata) };
        Self { path: path.into(), found: Some(found) }
    }

    pub fn contents(&self) -> Option<Digest> {
        self.found.as_ref()?.contents
    }
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            identity: (metadata.dev(), metadata.ino()),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}
