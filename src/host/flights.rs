//! Identical requests that arrive together are compiled once.

use super::Canceller;
use super::per_process::PerProcess;
use crate::cache::inputs::check_same_contents;
use crate::codec::Digest;
use crate::model::{Outcome, ServedBy};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

type Key = [u8; blake3::OUT_LEN];

/// Valgrind would call a hash table in a static "possibly lost".
static FLIGHTS: PerProcess<BTreeMap<Key, Arc<OnceLock<Outcome>>>> = PerProcess::new();

struct Leader(Key);

impl Drop for Leader {
    fn drop(&mut self) {
        FLIGHTS.get().lock().remove(&self.0);
        FLIGHTS.get().changed.notify_all();
    }
}

pub fn share(key: Digest, canceller: &Canceller, compile: impl FnOnce() -> Outcome) -> Outcome {
    let (shared, key) = (FLIGHTS.get(), key.into());
    let mut flights = shared.lock();
    let Some(flight) = flights.get(&key).cloned() else {
        let flight = flights.entry(key).or_default().clone();
        drop(flights);
        let _leader = Leader(key);
        return flight.get_or_init(compile).clone();
    };
    while flights.get(&key).is_some_and(|current| Arc::ptr_eq(current, &flight)) {
        if let Err(error) = canceller.check() {
            return Outcome::new(ServedBy::Shared, Err(error));
        }
        flights = shared.pause(flights);
    }
    drop(flights);
    // A header may have changed since the other compile read it. One that was cancelled, or that
    // cannot be repeated, has no inputs.
    let still_holds = |outcome: &&Outcome| {
        outcome.inputs.as_ref().is_some_and(|inputs| check_same_contents(inputs).is_ok())
    };
    match flight.get().filter(still_holds) {
        Some(outcome) => Outcome {
            served_by: ServedBy::Shared,
            miss: None,
            no_checkpoint: None,
            ..outcome.clone()
        },
        None => compile(),
    }
}
