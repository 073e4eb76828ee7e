//! A folder's hits, misses and size, kept in its ledger file.

use super::Store;
use crate::codec::{Digest, seal, unseal};
use crate::model::Miss;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    pub hits: u64,
    pub remote_hits: u64,
    pub misses: BTreeMap<Miss, u64>,
    pub time_saved: Duration,
    /// An estimate, which each eviction sets right.
    pub size: u64,
    /// The size started from a scan of the folder.
    pub is_measured: bool,
}

/// Names the layout of `Counters`, which all builds that use a folder share.
const KEY: Digest = Digest::from_bytes(*b"hiprtc-rs counters, first layout");

impl Store {
    /// Applies `change`, and gives the counters after it. `None` if the ledger cannot be had.
    pub fn count(&self, change: impl FnOnce(&mut Counters)) -> Option<Counters> {
        let lock = self.lock(&KEY, Duration::from_millis(50))?;
        // The sealed value has its length before it, so the file never needs to shrink.
        let mut stored = [0; 512];
        lock.ledger()?.read_at(&mut stored, 0).ok()?;
        let sealed = postcard::from_bytes::<&[u8]>(&stored).ok();
        let before: Counters = sealed.and_then(|sealed| unseal(&KEY, sealed)).unwrap_or_default();
        let mut counters = before.clone();
        change(&mut counters);
        if counters != before {
            let stored = postcard::to_stdvec(&seal(&KEY, &counters)).ok()?;
            lock.ledger()?.write_all_at(&stored, 0).ok()?;
        }
        Some(counters)
    }
}
