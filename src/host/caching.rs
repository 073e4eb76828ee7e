//! The caches around a compile. Paths are checked here, where they mean what the caller means.

use super::{Caller, pool};
use crate::cache::inputs::Stale;
use crate::cache::results::CachedResult;
use crate::cache::{EntryKind, Store, toolchain};
use crate::codec::{Digest, seal, unseal};
use crate::model::{Miss, Outcome, ServedBy};
use crate::protocol::{Reply, Work};
use bstr::BString;
use std::cell::{OnceCell, RefCell};
use std::time::Duration;

pub struct Lookup<'a> {
    store: &'a Store,
    key: Digest,
    caller: &'a Caller<'a>,
    toolchain: OnceCell<Option<Digest>>,
    remarks: RefCell<Vec<String>>,
}

impl<'a> Lookup<'a> {
    pub fn new(store: &'a Store, key: Digest, caller: &'a Caller) -> Self {
        Self { store, key, caller, toolchain: OnceCell::new(), remarks: RefCell::default() }
    }

    pub fn in_folders(&self) -> Result<Outcome, Miss> {
        let entry = self.store.find(EntryKind::Result, &self.key, |entry| self.check(entry))?;
        Ok(entry.into_outcome(ServedBy::Cache))
    }

    /// After a miss: waits for another process that has the same request, asks the remote cache, or
    /// compiles and stores the result.
    pub fn or_compile(&self, compile: impl FnOnce() -> Outcome) -> Outcome {
        // A process that waited does not take the lock over: a compile that is never stored, such as
        // a failing one, would otherwise run in each process in turn.
        match self.store.lock(&self.key, Duration::ZERO) {
            Some(lock) => self.caller.hold(lock),
            None => {
                let sleep = |pause| self.caller.deadline.sleep(pause).is_ok();
                self.store.wait_for_holder(&self.key, sleep)
            }
        }
        let miss = match self.in_folders() {
            Ok(outcome) => return outcome,
            Err(_) if let Some(outcome) = self.on_the_server() => return outcome,
            Err(miss) => miss,
        };
        let mut outcome = compile();
        let has_server = self.caller.settings.cache.remote.is_some();
        let has_cache = self.store.folder.is_ok() || has_server;
        if let Some(entry) = CachedResult::of(&outcome).filter(|_| has_cache) {
            self.store.put(EntryKind::Result, &self.key, &entry);
            self.after_storing(has_server.then(|| seal(&self.key, &entry).into()));
        }
        outcome.miss = Some(match (has_cache, &outcome.inputs, outcome.failure) {
            (false, ..) => Miss::CacheOff,
            (true, None, None) => Miss::NotRepeatable,
            _ => miss,
        });
        let mut remarks = self.remarks.take();
        remarks.dedup();
        outcome.remarks.splice(..0, remarks);
        outcome
    }

    fn on_the_server(&self) -> Option<Outcome> {
        self.caller.settings.cache.remote.as_ref()?;
        let Ok(Reply::Fetched(found)) = pool::ask(Work::Fetch(self.key), self.caller) else {
            return None;
        };
        let sealed = found.map_err(|error| self.remarks.borrow_mut().push(error)).ok()??;
        let entry = unseal(&self.key, &sealed).filter(|entry| self.check(entry).is_ok())?;
        self.store.put(EntryKind::Result, &self.key, &entry);
        self.after_storing(None);
        Some(entry.into_outcome(ServedBy::RemoteCache))
    }

    /// Leaves the upload and the eviction to the supervisor.
    fn after_storing(&self, upload: Option<BString>) {
        if upload.is_some() || self.store.needs_eviction() {
            pool::tell(Work::Stored(self.key, upload), self.caller);
        }
    }

    fn check(&self, entry: &CachedResult) -> Result<(), Miss> {
        let toolchain = *self.toolchain.get_or_init(|| self.identify());
        let Err(Stale { miss, path }) = entry.check(toolchain) else { return Ok(()) };
        if !path.is_empty() {
            self.remarks.borrow_mut().push(format!("the file is {path}"));
        }
        Err(miss)
    }

    /// Only a worker can tell which libraries COMGR loads, so one is asked unless the cache has that.
    fn identify(&self) -> Option<Digest> {
        let context = self.caller.context;
        toolchain::remembered(self.store, &context.rocm).or_else(|| {
            match pool::ask(Work::Identify(context.clone()), self.caller) {
                Ok(Reply::Identified(identity)) => identity.ok(),
                _ => None,
            }
        })
    }
}
