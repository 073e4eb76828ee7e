//! What a compile saw on disk.

use crate::codec::{Digest, digest};
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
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

    /// What two jobs saw together, if it is known of both. A path at which they found different
    /// things stays twice, so that no later check can pass.
    pub fn union(first: Option<Vec<Self>>, second: Option<Vec<Self>>) -> Option<Vec<Self>> {
        let mut seen = HashSet::new();
        Some(first?.into_iter().chain(second?).filter(|input| seen.insert(digest(input))).collect())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_union_has_each_finding_once() {
        let absent = Input::absent(b"/");
        let present = Input::present(b"/", &std::fs::metadata("/").unwrap(), None);
        let union = Input::union(Some(vec![absent.clone()]), Some(vec![absent, present]));
        assert!(union.iter().flatten().map(|input| input.found.is_some()).eq([false, true]));
        assert!(Input::union(union, None).is_none());
    }
}
