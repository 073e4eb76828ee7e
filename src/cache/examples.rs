//! Stores for unit tests.

use super::Store;
use crate::codec::{Digest, os_bytes};
use crate::settings::CacheSettings;
use std::path::Path;
use tempfile::TempDir;

/// What a small entry takes of the disk.
pub const BLOCK: u64 = 4096;

pub fn settings(folder: &Path) -> CacheSettings {
    CacheSettings {
        folder: Some(os_bytes(folder)),
        folder_is_chosen: true,
        read_only_folders: Vec::new(),
        size_limit: 1 << 30,
        keeps_results: true,
        remote: None,
    }
}

/// An empty store, in a folder that goes when it is dropped.
pub fn store() -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let store = Store::open(&settings(folder.path()));
    (folder, store)
}

pub fn key(number: u8) -> Digest {
    Digest::from_bytes([number; _])
}
