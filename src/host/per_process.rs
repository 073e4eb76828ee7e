//! State that a forked child does not inherit: its locks may be held by threads that it lacks.

use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

pub struct PerProcess<T>(AtomicPtr<Shared<T>>);

/// These are std's locks, as parking_lot's share a table that a fork can leave locked.
pub struct Shared<T> {
    process: u32,
    state: Mutex<T>,
    pub changed: Condvar,
}

impl<T: Default + Send> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// The state, if this process has used it.
    pub fn existing(&self) -> Option<&Shared<T>> {
        // SAFETY: the pointer is null or from a box that is never freed.
        let shared = unsafe { self.0.load(Ordering::Acquire).as_ref() };
        shared.filter(|shared| shared.process == std::process::id())
    }

    pub fn get(&self) -> &Shared<T> {
        loop {
            let inherited = self.0.load(Ordering::Acquire);
            if let Some(shared) = self.existing() {
                return shared;
            }
            let fresh = Shared {
                process: std::process::id(),
                state: Mutex::default(),
                changed: Condvar::new(),
            };
            let fresh = Box::into_raw(Box::new(fresh));
            let _ = self.0.compare_exchange(inherited, fresh, Ordering::AcqRel, Ordering::Acquire);
        }
    }
}

impl<T> Shared<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a change, but only for a moment.
    pub fn pause<'a>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.changed.wait_timeout(guard, super::GLANCE).unwrap_or_else(PoisonError::into_inner).0
    }
}
