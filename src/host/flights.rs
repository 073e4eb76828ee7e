//! Identical requests that arrive together are compiled once.

use super::deadline::{Deadline, wake_all};
use crate::cache::inputs::check_same_contents;
use crate::codec::Digest;
use crate::model::{Outcome, ServedBy};
use crate::per_process::PerProcess;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

type Key = [u8; blake3::OUT_LEN];

/// The compiles under way. It is no hash table, as valgrind calls one in a static "possibly lost".
static FLIGHTS: PerProcess<BTreeMap<Key, Arc<OnceLock<Outcome>>>> = PerProcess::new();

/// Held by the thread that compiles. Dropping it, even in a panic, wakes those that wait.
struct Leader(Key);

impl Drop for Leader {
    fn drop(&mut self) {
        FLIGHTS.lock().remove(&self.0);
        wake_all();
    }
}

pub fn share(key: Digest, deadline: &Deadline, compile: impl FnOnce() -> Outcome) -> Outcome {
    let key = key.into();
    let mut flights = FLIGHTS.lock();
    let Some(flight) = flights.get(&key).cloned() else {
        let flight = flights.entry(key).or_default().clone();
        drop(flights);
        let _leader = Leader(key);
        return flight.get_or_init(compile).clone();
    };
    drop(flights);
    let is_under_way = || FLIGHTS.lock().get(&key).is_some_and(|own| Arc::ptr_eq(own, &flight));
    if let Err(error) = deadline.wait_for(Duration::MAX, || (!is_under_way()).then_some(())) {
        return Outcome::new(ServedBy::Shared, Err(error));
    }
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
