//! Keeping a folder under its size limit. Only files with our names are ever deleted.

use super::store::footprint;
use super::{Counters, EntryKind, Store};
use crate::codec::Digest;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

/// The key of the lock that an evicting process holds.
const EVICTION: Digest = Digest::from_bytes(*b"Eviction is under way, hiprtc-rs");

/// A partial entry this old has lost its writer.
const ABANDONED: Duration = Duration::from_secs(600);

struct StoredFile {
    path: PathBuf,
    kind: EntryKind,
    size: u64,
    used: SystemTime,
}

impl StoredFile {
    /// A sticky folder lets only a file's owner delete it. Emptying it frees the room as well, and
    /// spares a user from evicting all of their own entries to make up for another's old ones.
    fn discard(&self) -> io::Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => empty(&self.path),
            result => result,
        }
    }
}

/// It refuses a link of either kind, as a file that has another name too is not just an entry.
fn empty(path: &Path) -> io::Result<()> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = fs::File::options().write(true).custom_flags(flags).open(path)?;
    match file.metadata()?.nlink() {
        1 => file.set_len(0),
        _ => Err(io::Error::from_raw_os_error(libc::EPERM)),
    }
}

#[derive(Default)]
pub struct Usage {
    pub size: u64,
    pub results: u64,
}

impl Store {
    /// Whether the folder is over its limit or was never measured, and nobody is evicting yet.
    pub fn needs_eviction(&self) -> bool {
        let is_due = |counters: Counters| !counters.is_measured || counters.size > self.size_limit;
        self.count(|_| {}).is_some_and(is_due) && self.lock(&EVICTION, Duration::ZERO).is_some()
    }

    /// Measures the folder. If it is over its limit, deletes the least recently used entries down
    /// to 80% of that, so that this stays rare.
    pub fn evict(&self) {
        let Some(_lock) = self.lock(&EVICTION, Duration::ZERO) else { return };
        while let Some(before) = self.count(|_| {}) {
            let mut entries = self.entries();
            entries.sort_by_key(|entry| entry.used);
            let mut size: u64 = entries.iter().map(|entry| entry.size).sum();
            let goal = if size > self.size_limit { self.size_limit / 10 * 8 } else { size };
            for entry in entries {
                let is_due = match entry.kind {
                    EntryKind::Partial => entry.used.elapsed().is_ok_and(|age| age > ABANDONED),
                    _ => size > goal || entry.size == 0,
                };
                if is_due && entry.discard().is_ok() {
                    size -= entry.size;
                }
            }
            let after = self.count(|counters| {
                counters.size = size + counters.size.saturating_sub(before.size);
                counters.is_measured = true;
            });
            // Others may have filled it again meanwhile, and left the eviction to us.
            if after.is_none_or(|after| after.size <= self.size_limit.max(size)) {
                return;
            }
        }
    }

    /// Deletes every entry, and sets the counters to zero.
    pub fn clear(&self) -> io::Result<()> {
        for entry in self.entries() {
            match entry.discard() {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        self.count(|counters| *counters = Counters::default());
        Ok(())
    }

    pub fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for entry in self.entries().iter().filter(|entry| entry.size > 0) {
            usage.size += entry.size;
            usage.results += u64::from(entry.kind == EntryKind::Result);
        }
        usage
    }

    fn entries(&self) -> Vec<StoredFile> {
        let shards = self.folder.iter().flat_map(|f| (0..=255).map(|n| f.join(format!("{n:02x}"))));
        let files = shards.filter(|shard| !shard.is_symlink()).flat_map(fs::read_dir).flatten();
        let entry = |file: io::Result<fs::DirEntry>| {
            let file = file.ok()?;
            let path = file.path();
            let extension = path.extension()?;
            let kind = EntryKind::ALL.into_iter().find(|kind| extension == kind.extension())?;
            let metadata = file.metadata().ok().filter(fs::Metadata::is_file)?;
            Some(StoredFile {
                kind,
                size: footprint(metadata.len()),
                used: metadata.modified().ok()?,
                path,
            })
        };
        files.filter_map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::examples::{BLOCK, key, store};
    use crate::cache::store::entry_path;

    fn put_aged(store: &Store, kind: EntryKind, number: u8, seconds: u64) -> PathBuf {
        store.put(kind, &key(number), &number);
        let path = entry_path(store.folder.as_ref().unwrap(), kind, &key(number));
        let time = SystemTime::now() - Duration::from_secs(seconds);
        fs::File::open(&path).unwrap().set_modified(time).unwrap();
        path
    }

    #[test]
    fn the_least_recently_used_go_once_the_limit_is_passed() {
        let (_folder, mut store) = store();
        store.size_limit = 10 * BLOCK;
        let put = |number| put_aged(&store, EntryKind::Result, number, 1000 - u64::from(number));
        let mut paths: Vec<_> = (0..10).map(put).collect();
        assert!(store.needs_eviction(), "it was never measured");
        store.evict();
        assert!(paths.iter().all(|path| path.exists()) && !store.needs_eviction());

        paths.push(put(10));
        store.get::<u8>(EntryKind::Result, &key(0)).unwrap();
        assert!(store.needs_eviction());
        store.evict();
        assert!((0..=10).filter(|number| !paths[*number].exists()).eq([1, 2, 3]));
        assert_eq!(store.count(|_| {}).unwrap().size, 8 * BLOCK);
    }

    #[test]
    fn abandoned_and_emptied_files_go_even_under_the_limit() {
        let (_folder, store) = store();
        let paths = [
            put_aged(&store, EntryKind::Partial, 1, 700),
            put_aged(&store, EntryKind::Partial, 2, 0),
            put_aged(&store, EntryKind::Result, 3, 0),
            put_aged(&store, EntryKind::Result, 4, 700),
        ];
        fs::write(&paths[2], "").unwrap();
        assert_eq!(store.usage().results, 1);
        store.evict();
        assert_eq!(paths.map(|path| path.exists()), [false, true, false, true]);
        assert_eq!(store.count(|_| {}).unwrap().size, 2 * BLOCK);
    }

    #[test]
    fn no_file_is_emptied_through_a_link() {
        let (folder, _) = store();
        let [file, soft, hard] = ["file", "soft", "hard"].map(|name| folder.path().join(name));
        fs::write(&file, "text").unwrap();
        std::os::unix::fs::symlink(&file, &soft).unwrap();
        assert!(empty(&soft).is_err());
        fs::hard_link(&file, &hard).unwrap();
        assert!(empty(&hard).is_err());
        assert_eq!(fs::read(&file).unwrap(), b"text");
        fs::remove_file(hard).unwrap();
        empty(&file).unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"");
    }

    #[test]
    fn only_one_evicts_at_a_time() {
        let (_folder, mut store) = store();
        let path = put_aged(&store, EntryKind::Result, 1, 0);
        store.size_limit = 0;
        let _other = store.lock(&EVICTION, Duration::ZERO).unwrap();
        assert!(!store.needs_eviction());
        store.evict();
        assert!(path.exists());
    }

    #[test]
    fn clearing_deletes_only_our_own_files() {
        let (folder, store) = store();
        let (elsewhere, other_store) = self::store();
        let result = put_aged(&store, EntryKind::Result, 255, 0);
        let note = put_aged(&store, EntryKind::Note, 0, 0);
        put_aged(&store, EntryKind::Note, 1, 0);
        let foreign = result.with_extension("txt");
        fs::write(&foreign, "mine").unwrap();
        let linked = put_aged(&other_store, EntryKind::Result, 2, 0);
        std::os::unix::fs::symlink(elsewhere.path().join("02"), folder.path().join("02")).unwrap();

        let usage = store.usage();
        assert_eq!((usage.size, usage.results), (3 * BLOCK, 1));
        store.clear().unwrap();
        assert_eq!(
            [result, note, foreign, linked].map(|path| path.exists()),
            [false, false, true, true]
        );
        assert_eq!(store.count(|_| {}), Some(Counters::default()));
    }
}
