//! The worker's part in the caches: it waits for rivals, asks the remote cache, and stores results.

use super::protocol::Job;
use crate::cache::remote::Remote;
use crate::cache::results::{self, Entry};
use crate::cache::{Kind, Store, nearest, toolchain};
use crate::codec::{Digest, unseal};
use crate::compiler::observer::Unobserved;
use crate::compiler::shortcuts::Sources;
use crate::model::Installation;
use crate::model::{Miss, Outcome, ServedBy};
use std::cell::LazyCell;
use std::thread;
use std::time::Duration;

/// After this long, another process's compile of the same request is taken to hang.
const RIVAL_PATIENCE: Duration = Duration::from_secs(15);

pub type Identity = LazyCell<Option<Digest>, Box<dyn FnOnce() -> Option<Digest>>>;

/// Finds the result, or compiles and stores it. A new entry comes back for the remote cache.
pub fn through_caches(
    job: &Job,
    Sources { request, store, toolchain }: &Sources,
    remote: &Remote,
    compile: impl FnOnce() -> Outcome,
) -> (Outcome, Option<Entry>) {
    if !job.cache.keeps_results || !request.is_repeatable() {
        let miss = if job.cache.keeps_results { Miss::NotRepeatable } else { Miss::CacheOff };
        return (Outcome { miss: Some(miss), ..compile() }, None);
    }
    let key = request.key();
    // One who had to wait does not take the lock over: a compile that is never stored, such as a
    // failing one, would otherwise run in each process in turn.
    let lock = store.lock(&key, Duration::ZERO);
    if lock.is_none() {
        store.lock(&key, RIVAL_PATIENCE);
    }
    let miss = match results::find(store, &key, toolchain) {
        Ok(outcome) => return (outcome, None),
        Err(miss) => miss,
    };
    let shared = job.cache.remote.as_ref().map_or(Ok(None), |url| remote.get(url, store, &key));
    let remark = shared.as_ref().err().map(ToString::to_string);
    let shared = shared.ok().flatten().and_then(|sealed| unseal::<Entry>(&key, &sealed));
    if let Some(entry) = shared.filter(|entry| entry.check(toolchain).is_ok()) {
        store.put(Kind::Result, &key, &entry);
        return (entry.into_outcome(ServedBy::RemoteCache), None);
    }
    let mut outcome = compile();
    outcome.remarks.extend(remark);
    nearest::remember(store, request);
    let has_cache = store.folder.is_ok() || job.cache.remote.is_some();
    let entry = has_cache.then(|| Entry::of(&outcome, toolchain)).flatten();
    entry.iter().for_each(|entry| store.put(Kind::Result, &key, entry));
    let miss = match (has_cache, &outcome.inputs, outcome.failure) {
        (false, ..) => Miss::CacheOff,
        (true, None, None) => Miss::NotRepeatable,
        _ => miss,
    };
    (Outcome { miss: Some(miss), ..outcome }, entry)
}

/// A new toolchain's libraries are read while the first compile runs.
pub fn identify(store: &Store, rocm: &Installation) -> Identity {
    if let Some(known) = toolchain::remembered(store, rocm) {
        return LazyCell::new(Box::new(move || Some(known)));
    }
    let (store, rocm, libraries) = (store.clone(), rocm.clone(), toolchain::libraries(rocm));
    let measuring = thread::Builder::new().spawn(move || {
        let _unobserved = Unobserved::begin();
        toolchain::measure(&store, &rocm, &libraries)
    });
    LazyCell::new(Box::new(move || measuring.ok()?.join().ok()?))
}
