//! What a compile saw on disk, and whether it would see the same now.

use crate::codec::{Digest, as_path, digest, os_bytes};
use crate::model::Miss;
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

/// How much of a path the compiler came to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Existence,
    Contents,
}

/// A path, which may be relative to the working folder, and what was there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub path: BString,
    found: Option<Found>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Found {
    is_folder: bool,
    /// Of a file's bytes or a folder's names, if they were read.
    contents: Option<Digest>,
    stamp: Stamp,
    /// Clocks are coarse, so a file that is written just now can change again and keep its stamp.
    stamp_is_proof: bool,
}

/// No program can set a file's change time, so an equal stamp means equal contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stamp {
    identity: (u64, u64),
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self {
            identity: (metadata.dev(), metadata.ino()),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    fn is_settled(&self) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.changed.0 + 2 < now.as_secs() as i64
    }
}

pub enum Observation {
    Seen(Input),
    /// A pipe, a device or an unreadable file, which could give anything next time.
    Unrepeatable,
}

impl Input {
    pub fn observe(path: &Path, access: Access) -> Observation {
        let Ok(metadata) = fs::metadata(path) else {
            return Observation::Seen(Self { path: os_bytes(path), found: None });
        };
        let contents = match access {
            Access::Existence => None,
            Access::Contents => match hash(path, &metadata) {
                None => return Observation::Unrepeatable,
                contents => contents,
            },
        };
        let stamp = Stamp::of(&metadata);
        let is_folder = metadata.is_dir();
        let found = Some(Found { is_folder, contents, stamp, stamp_is_proof: stamp.is_settled() });
        Observation::Seen(Self { path: os_bytes(path), found })
    }

    pub fn exists(&self) -> bool {
        self.found.is_some()
    }

    /// The digest of the file's bytes, if they were read.
    pub fn file_contents(&self) -> Option<Digest> {
        self.found.as_ref().filter(|found| !found.is_folder)?.contents
    }

    /// Whether it has the stamp that it had. A file that was changed and changed back has not.
    pub fn is_untouched(&self) -> bool {
        let Some(Found { contents: Some(_), stamp, .. }) = &self.found else { return true };
        fs::metadata(as_path(&self.path)).is_ok_and(|now| Stamp::of(&now) == *stamp)
    }

    /// Whether the path still leads to the very same thing, as a waiting compiler takes for granted.
    pub fn is_as_found(&self) -> bool {
        let now = fs::metadata(as_path(&self.path)).ok().map(|now| Stamp::of(&now));
        match (&self.found, now) {
            (Some(found @ Found { is_folder: true, contents: None, .. }), Some(now)) => {
                found.stamp.identity == now.identity
            }
            (Some(found), Some(now)) => found.stamp_is_proof && found.stamp == now,
            (found, now) => found.is_none() && now.is_none(),
        }
    }

    /// Whether the stamp alone shows that it is unchanged.
    pub fn is_proved_by_stamp(&self) -> bool {
        self.found.as_ref().is_some_and(|found| found.stamp_is_proof) && self.is_untouched()
    }
}

/// Fails unless a compile would now find what these describe.
pub fn check_inputs(inputs: &[Input]) -> Result<(), Miss> {
    // `#pragma once` and the search order depend on which paths lead to the same file.
    let (mut new_of_old, mut old_of_new) = (HashMap::new(), HashMap::new());
    for input in inputs {
        let path = as_path(&input.path);
        let (found, metadata) = match (&input.found, fs::metadata(path)) {
            (None, Err(_)) => continue,
            (None, Ok(_)) => return Err(Miss::FileAppeared),
            (Some(_), Err(_)) => return Err(Miss::FileChanged),
            (Some(found), Ok(metadata)) => (found, metadata),
        };
        let stamp = Stamp::of(&metadata);
        let (old, new) = (found.stamp.identity, stamp.identity);
        let is_same = found.is_folder == metadata.is_dir()
            && *new_of_old.entry(old).or_insert(new) == new
            && *old_of_new.entry(new).or_insert(old) == old
            && (found.contents.is_none()
                || found.stamp_is_proof && found.stamp == stamp
                || found.contents == hash(path, &metadata));
        if !is_same {
            return Err(Miss::FileChanged);
        }
    }
    Ok(())
}

fn hash(path: &Path, metadata: &Metadata) -> Option<Digest> {
    if metadata.is_dir() {
        let names = fs::read_dir(path).ok()?.map(|entry| Some(os_bytes(entry.ok()?.file_name())));
        let mut names: Vec<_> = names.collect::<Option<_>>()?;
        names.sort();
        return Some(digest(&names));
    }
    let file = metadata.is_file().then(|| File::open(path).ok())??;
    Some(blake3::Hasher::new().update_reader(file).ok()?.finalize())
}
