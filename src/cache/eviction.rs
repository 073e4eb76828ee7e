//! Keeping a folder under its size limit. Only files with our names are ever deleted.

use super::store::footprint;
use super::{Counters, Kind, Store};
use crate::codec::Digest;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{fs, io};

/// The key of the lock that an evicting process holds.
const EVICTION: Digest = Digest::from_bytes(*b"Eviction is under way, hiprtc-rs");

/// A partial entry this old has lost its writer.
const ABANDONED: Duration = Duration::from_secs(600);

struct StoredFile {
    path: PathBuf,
    kind: Kind,
    size: u64,
    used: SystemTime,
}

impl StoredFile {
    /// A sticky folder lets only a file's owner delete it. Emptying it frees the room as well, and
    /// spares a user from evicting all of their own entries to make up for another's old ones.
    fn discard(&self) -> io::Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
                let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
                let file = fs::File::options().write(true).custom_flags(flags).open(&self.path)?;
                // A file that has another name too is not just an entry.
                if file.metadata()?.nlink() == 1 { file.set_len(0) } else { Err(error) }
            }
            result => result,
        }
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
                    Kind::Partial => entry.used.elapsed().is_ok_and(|age| age > ABANDONED),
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
            usage.results += u64::from(entry.kind == Kind::Result);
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
            let kind = Kind::ALL.into_iter().find(|kind| extension == kind.extension())?;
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
