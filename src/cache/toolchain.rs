//! A toolchain's identity: the digest of its libraries' bytes, remembered by their stamps.

use super::{EntryKind, Store};
use crate::codec::{Digest, as_path, digest};
use crate::model::{Installation, Stamp};
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::time::UNIX_EPOCH;

/// The libraries that make up a compiler, each with the stamp that it had when it was loaded.
/// They are too large to read for each compile, and installers write no file through a mapping.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Libraries(Vec<(BString, Stamp)>);

impl Libraries {
    pub fn stamp(paths: impl IntoIterator<Item = BString>) -> io::Result<Self> {
        let stamped = paths.into_iter().map(|path| Ok((path.clone(), stamp(&open(&path)?)?)));
        stamped.collect::<io::Result<_>>().map(Self)
    }

    pub fn are_untouched(&self) -> bool {
        let now = |path| stamp(&open(path)?);
        self.0.iter().all(|(path, before)| now(path).is_ok_and(|now| now == *before))
    }

    /// Hashes all the libraries, unless a note has the digest for these very stamps.
    pub fn identity(&self, store: &Store, rocm: &Installation) -> io::Result<Digest> {
        if let Some((_, identity)) = note(store, rocm).filter(|(known, _)| known.0 == self.0) {
            return Ok(identity);
        }
        let is_settled =
            self.are_settled(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64);
        let mut hasher = blake3::Hasher::new();
        self.0.iter().try_for_each(|(path, _)| hasher.update_reader(open(path)?).map(drop))?;
        if !self.are_untouched() {
            return Err(io::Error::other("ROCm changed while it was in use"));
        }
        let identity = hasher.finalize();
        if is_settled {
            store.put(EntryKind::Note, &key(rocm)?, &(self, identity));
        }
        Ok(identity)
    }

    /// Clocks are coarse, so a file that was written just now can change again and keep its stamp.
    fn are_settled(&self, now: i64) -> bool {
        self.0.iter().all(|(_, stamp)| stamp.changed.0 + 2 < now)
    }
}

/// The identity that a worker worked out earlier, if no library was touched since.
pub fn remembered(store: &Store, rocm: &Installation) -> Option<Digest> {
    note(store, rocm).filter(|(libraries, _)| libraries.are_untouched()).map(|note| note.1)
}

fn note(store: &Store, rocm: &Installation) -> Option<(Libraries, Digest)> {
    store.get(EntryKind::Note, &key(rocm).ok()?)
}

/// Machines that share a folder may each have their own copy of ROCm at one path. The stamp gives
/// each copy its own note.
fn key(rocm: &Installation) -> io::Result<Digest> {
    let copy = stamp(&open(&rocm.comgr)?)?;
    Ok(digest(&("toolchain", &rocm.comgr, copy, &rocm.header_library, &rocm.library_path)))
}

fn open(path: &BString) -> io::Result<File> {
    File::open(as_path(path))
}

/// It takes an open file, as on NFS only `open` asks the server for fresh attributes.
fn stamp(file: &File) -> io::Result<Stamp> {
    Ok(Stamp::of(&file.metadata()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::examples::{self, store};
    use crate::codec::os_bytes;
    use crate::model::examples::context;
    use std::fs;

    #[test]
    fn an_identity_holds_only_while_the_libraries_are_untouched() {
        let (folder, store) = store();
        let paths = ["comgr", "llvm"].map(|name| folder.path().join(name));
        paths.iter().for_each(|path| fs::write(path, "ab").unwrap());
        let rocm = Installation { comgr: os_bytes(&paths[0]), ..context().rocm };
        let libraries = Libraries::stamp(paths.iter().map(os_bytes)).unwrap();
        assert_eq!(libraries.identity(&store, &rocm).unwrap(), blake3::hash(b"abab"));

        let noted = examples::key(1);
        store.put(EntryKind::Note, &key(&rocm).unwrap(), &(&libraries, noted));
        assert_eq!(libraries.identity(&store, &rocm).unwrap(), noted);
        assert_eq!(remembered(&store, &rocm), Some(noted));

        fs::write(&paths[1], "longer").unwrap();
        assert_eq!(remembered(&store, &rocm), None);
        store.clear().unwrap();
        assert!(libraries.identity(&store, &rocm).is_err());
    }

    #[test]
    fn a_library_is_settled_only_some_seconds_after_its_last_change() {
        let stamp = Stamp { identity: (0, 0), size: 0, modified: (0, 0), changed: (100, 0) };
        let libraries = Libraries(vec![("a".into(), stamp)]);
        assert_eq!([99, 102, 103].map(|now| libraries.are_settled(now)), [false, false, true]);
    }
}
