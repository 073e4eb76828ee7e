//! Cache folders. An entry is the file `ab/abcd….KIND`; it is checksummed and appears by rename.
//!
//! A sticky folder, such as one of mode 1777, lets nobody replace another user's file. There, a user
//! whose entry differs from the first one keeps it in `ab/abcd….UID.KIND`.

use crate::codec::{Digest, as_path, seal, unseal};
use crate::model::Miss;
use crate::settings::CacheSettings;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use serde::{Serialize, de::DeserializeOwned};
use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Result,
    /// A precompiled header of release 0.2.0. It is only ever evicted.
    Shortcut,
    /// What was learnt about a toolchain or about earlier programs.
    Note,
    /// An entry that is being written.
    Partial,
}

impl EntryKind {
    pub const ALL: [Self; 4] = [Self::Result, Self::Shortcut, Self::Note, Self::Partial];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Result => "hiprtc-result",
            Self::Shortcut => "hiprtc-shortcut",
            Self::Note => "hiprtc-note",
            Self::Partial => "hiprtc-partial",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Store {
    /// The folder that we write to, or why there is none.
    pub folder: Result<PathBuf, String>,
    read_only_folders: Vec<PathBuf>,
    pub size_limit: u64,
    /// The folder's permission bits, which its shards and entries get too.
    pub(super) folder_mode: u32,
}

impl Store {
    pub fn open(settings: &CacheSettings) -> Self {
        Self::with_folder(open_folder(settings, true), settings)
    }

    /// For a supervisor, which must not bring back a folder that was removed after a job.
    pub fn open_existing(settings: &CacheSettings) -> Self {
        Self::with_folder(open_folder(settings, false), settings)
    }

    fn with_folder(opened: Result<(PathBuf, u32), String>, settings: &CacheSettings) -> Self {
        let read_only_folders = settings.read_only_folders.iter();
        Self {
            folder_mode: opened.as_ref().map_or(0o700, |(_, mode)| *mode),
            folder: opened.map(|(folder, _)| folder),
            read_only_folders: read_only_folders.map(|folder| as_path(folder).into()).collect(),
            size_limit: settings.size_limit,
        }
    }

    /// The first stored value that `check` accepts. If there is none, the reason that comes last in
    /// [`Miss`], of those that the folders gave.
    pub fn find<T: DeserializeOwned>(
        &self,
        kind: EntryKind,
        key: &Digest,
        check: impl Fn(&T) -> Result<(), Miss>,
    ) -> Result<T, Miss> {
        let mut miss = Miss::New;
        let folders = self.folder.iter().chain(&self.read_only_folders);
        let common_paths = folders.map(|folder| entry_path(folder, kind, key));
        for path in self.personal_path(kind, key).into_iter().chain(common_paths) {
            let sealed = fs::read(path).unwrap_or_default();
            // Eviction empties a file that it may not delete.
            if sealed.is_empty() {
                continue;
            }
            let value = unseal(key, &sealed).ok_or(Miss::Damaged);
            match value.and_then(|value| check(&value).map(|()| value)) {
                Ok(value) => {
                    self.mark_used(kind, key);
                    return Ok(value);
                }
                Err(reason) => miss = miss.max(reason),
            }
        }
        Err(miss)
    }

    pub fn get<T: DeserializeOwned>(&self, kind: EntryKind, key: &Digest) -> Option<T> {
        self.find(kind, key, |_| Ok(())).ok()
    }

    /// Eviction goes by the time that this sets.
    pub fn mark_used(&self, kind: EntryKind, key: &Digest) {
        let Ok(folder) = &self.folder else { return };
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        for path in self.personal_path(kind, key).into_iter().chain([entry_path(folder, kind, key)])
        {
            let _ = rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW);
        }
    }

    /// Stores `value` if it can. A cache that cannot be written to only costs time.
    pub fn put(&self, kind: EntryKind, key: &Digest, value: &impl Serialize) {
        let Some(path) = self.path_to_write(kind, key) else { return };
        let sealed = seal(key, value);
        let replaced = fs::metadata(&path).map_or(0, |old| footprint(old.len()));
        let size = footprint(sealed.len() as u64);
        if size <= self.size_limit && self.write(&path, &sealed).is_ok() && size != replaced {
            self.count(|counters| counters.size = (counters.size + size).saturating_sub(replaced));
        }
    }

    fn path_to_write(&self, kind: EntryKind, key: &Digest) -> Option<PathBuf> {
        let common = entry_path(self.folder.as_ref().ok()?, kind, key);
        let is_taken = || common.symlink_metadata().is_ok_and(|file| file.uid() != user());
        // A personal entry is read first, so once there is one it must be the one that is replaced.
        let personal = self.personal_path(kind, key).filter(|path| path.exists() || is_taken());
        Some(personal.unwrap_or(common))
    }

    /// `None` unless the folder is sticky.
    fn personal_path(&self, kind: EntryKind, key: &Digest) -> Option<PathBuf> {
        let folder = self.folder.as_ref().ok().filter(|_| self.folder_mode & libc::S_ISVTX != 0)?;
        let extension = format!("{}.{}", user(), kind.extension());
        Some(entry_path(folder, kind, key).with_extension(extension))
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let shard = path.parent().expect("entries lie in a shard");
        if DirBuilder::new().mode(0o700).create(shard).is_ok() {
            fs::set_permissions(shard, fs::Permissions::from_mode(self.folder_mode))?;
        }
        write_atomically(path, bytes, Some(self.file_permissions()))
    }

    pub(super) fn file_permissions(&self) -> fs::Permissions {
        fs::Permissions::from_mode(self.folder_mode & 0o666)
    }
}

/// The file appears whole or not at all. With no `permissions`, the umask decides on them.
pub fn write_atomically(
    path: &Path,
    bytes: &[u8],
    permissions: Option<fs::Permissions>,
) -> io::Result<()> {
    // `tempfile` would allocate a handle for the host's main thread, which valgrind reports as lost.
    let unique = RandomState::new().hash_one(rustix::thread::gettid());
    let partial = path.with_file_name(format!("{unique:016x}.{}", EntryKind::Partial.extension()));
    let mode = if permissions.is_some() { 0o600 } else { 0o666 };
    let mut file = File::options().write(true).create_new(true).mode(mode).open(&partial)?;
    let permitted = permissions.map_or(Ok(()), |permissions| file.set_permissions(permissions));
    let written =
        permitted.and_then(|()| file.write_all(bytes)).and_then(|()| fs::rename(&partial, path));
    written.inspect_err(|_| drop(fs::remove_file(&partial)))
}

/// The disk space that a file of this length takes, in whole blocks.
pub(super) fn footprint(length: u64) -> u64 {
    length.next_multiple_of(4096)
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub(super) fn entry_path(folder: &Path, kind: EntryKind, key: &Digest) -> PathBuf {
    let name = key.to_hex();
    folder.join(format!("{}/{name}.{}", &name[..2], kind.extension()))
}

/// The folder and its permission bits, or why it cannot be used.
fn open_folder(settings: &CacheSettings, may_create: bool) -> Result<(PathBuf, u32), String> {
    let folder = as_path(settings.folder.as_ref().ok_or("there is no home folder")?);
    let create = |_| {
        if may_create {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        fs::metadata(folder)
    };
    let metadata = fs::metadata(folder).or_else(create);
    let metadata = metadata.map_err(|error| format!("{}: {error}", folder.display()))?;
    let is_private = metadata.uid() == user() && metadata.mode() & 0o022 == 0;
    if !is_private && !settings.folder_is_chosen {
        return Err(format!("other users can write to {}", folder.display()));
    }
    Ok((folder.into(), metadata.mode() & 0o7777))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::examples::{BLOCK, key, settings, store};
    use crate::codec::os_bytes;

    fn find(store: &Store, key: &Digest) -> Result<u8, Miss> {
        store.find(EntryKind::Result, key, |_| Ok(()))
    }

    fn set_mode(path: &Path, mode: u32) {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    #[test]
    fn an_entry_is_found_only_whole_and_under_its_own_key_and_kind() {
        let (folder, store) = store();
        store.put(EntryKind::Result, &key(1), &7_u8);
        assert_eq!(store.get(EntryKind::Result, &key(1)), Some(7_u8));
        assert_eq!(store.get::<u8>(EntryKind::Note, &key(1)), None);
        assert_eq!(find(&store, &key(2)), Err(Miss::New));
        assert_eq!(
            store.find::<u8>(EntryKind::Result, &key(1), |_| Err(Miss::FileChanged)),
            Err(Miss::FileChanged)
        );

        let path = folder.path().join(format!("01/{}.hiprtc-result", key(1)));
        for (bytes, miss) in [(seal(&key(2), &7_u8), Miss::Damaged), (Vec::new(), Miss::New)] {
            fs::write(&path, bytes).unwrap();
            assert_eq!(find(&store, &key(1)), Err(miss));
        }
    }

    #[test]
    fn a_read_only_folder_serves_after_the_own_one() {
        let (image, filled) = store();
        filled.put(EntryKind::Result, &key(1), &7_u8);
        let (own, _) = store();
        let read_only_folders = vec![os_bytes(image.path())];
        let store = Store::open(&CacheSettings { read_only_folders, ..settings(own.path()) });
        assert_eq!(find(&store, &key(1)), Ok(7));
        store.put(EntryKind::Result, &key(1), &8_u8);
        assert_eq!([&store, &filled].map(|store| find(store, &key(1))), [Ok(8), Ok(7)]);
    }

    #[test]
    fn the_size_follows_each_put_and_no_entry_exceeds_the_limit() {
        let (_folder, mut store) = store();
        store.size_limit = 2 * BLOCK;
        for (number, length, blocks) in
            [(1, 10, 1), (1, 20, 1), (1, 5000, 2), (2, 10, 3), (1, 10, 2), (3, 9000, 2)]
        {
            store.put(EntryKind::Result, &key(number), &vec![0_u8; length]);
            assert_eq!(store.count(|_| {}).unwrap().size, blocks * BLOCK, "{number} of {length}");
        }
        assert_eq!(find(&store, &key(3)), Err(Miss::New));
    }

    #[test]
    fn entries_are_as_open_as_their_folder() {
        for (folder_mode, file_mode) in [(0o700, 0o600), (0o770, 0o660), (0o1777, 0o666)] {
            let (folder, _) = store();
            set_mode(folder.path(), folder_mode);
            Store::open(&settings(folder.path())).put(EntryKind::Note, &key(1), &7_u8);
            let entry = entry_path(folder.path(), EntryKind::Note, &key(1));
            let paths = [entry.parent().unwrap(), &entry, &folder.path().join("hiprtc-ledger")];
            let modes = paths.map(|path| path.metadata().unwrap().mode() & 0o7777);
            assert_eq!(modes, [folder_mode, file_mode, file_mode]);
        }
    }

    #[test]
    fn a_personal_entry_counts_only_in_a_sticky_folder() {
        for (mode, first, common_after) in [(0o1777, 8, 7_u8), (0o777, 7, 9)] {
            let (folder, _) = store();
            set_mode(folder.path(), mode);
            let store = Store::open(&settings(folder.path()));
            store.put(EntryKind::Result, &key(1), &7_u8);
            let common = entry_path(folder.path(), EntryKind::Result, &key(1));
            let personal = common
                .with_extension(format!("{}.hiprtc-result", rustix::process::geteuid().as_raw()));
            fs::write(personal, seal(&key(1), &8_u8)).unwrap();
            assert_eq!(find(&store, &key(1)), Ok(first));
            store.put(EntryKind::Result, &key(1), &9_u8);
            assert_eq!(find(&store, &key(1)), Ok(9));
            assert_eq!(unseal(&key(1), &fs::read(common).unwrap()), Some(common_after));
        }
    }

    #[test]
    fn a_default_folder_must_be_private_and_only_open_creates_one() {
        let (parent, _) = store();
        let folder = parent.path().join("a/b");
        assert!(Store::open_existing(&settings(&folder)).folder.is_err());
        assert_eq!(Store::open(&settings(&folder)).folder.as_ref(), Ok(&folder));
        for (mode, folder_is_chosen, is_used) in [
            (0o755, false, true),
            (0o775, false, false),
            (0o757, false, false),
            (0o777, true, true),
        ] {
            set_mode(&folder, mode);
            let store = Store::open(&CacheSettings { folder_is_chosen, ..settings(&folder) });
            assert_eq!(store.folder.is_ok(), is_used, "{mode:o}");
        }
    }

    #[test]
    fn a_failed_write_leaves_no_partial_file() {
        let (folder, _) = store();
        let in_the_way = folder.path().join("a");
        fs::create_dir(&in_the_way).unwrap();
        assert!(write_atomically(&in_the_way, b"text", None).is_err());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
