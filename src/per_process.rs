//! State that a forked child does not inherit: its lock may be held by a thread that exists
//! only in the parent.

use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub struct PerProcess<T>(AtomicPtr<Owned<T>>);

/// It is std's lock, as parking_lot's share a table that a fork can leave locked.
struct Owned<T> {
    process: u32,
    state: Mutex<T>,
}

impl<T: Default + Send> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// Locks the state, if this process has used it.
    pub fn existing(&self) -> Option<MutexGuard<'_, T>> {
        // SAFETY: the pointer is null or from a box that is never freed.
        let owned = unsafe { self.0.load(Ordering::Acquire).as_ref() };
        let owned = owned.filter(|owned| owned.process == std::process::id())?;
        Some(owned.state.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        loop {
            let inherited = self.0.load(Ordering::Acquire);
            if let Some(state) = self.existing() {
                return state;
            }
            let fresh = Owned { process: std::process::id(), state: Mutex::default() };
            let fresh = Box::into_raw(Box::new(fresh));
            // The parent's state is leaked, as another thread may have been changing it at the fork.
            // So is `fresh`, in the rare case that another thread of this process comes first.
            let _ = self.0.compare_exchange(inherited, fresh, Ordering::AcqRel, Ordering::Acquire);
        }
    }
}
