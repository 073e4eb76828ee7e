//! The objects behind C's handles. A handle is a number that is never used twice.

use super::link::LinkState;
use super::program::ProgramState;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub type Handle = *mut c_void;

#[derive(Clone)]
pub enum Object {
    Program(Arc<ProgramState>),
    Link(Arc<Mutex<LinkState>>),
}

struct Registry {
    /// Far from small numbers and from real addresses, which are the likely made-up handles.
    last: usize,
    objects: BTreeMap<usize, Object>,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { last: 0x2a5c_0000_0000, objects: BTreeMap::new() });

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn add(object: Object) -> Handle {
    let mut registry = lock(&REGISTRY);
    let handle = registry.last + 16;
    registry.last = handle;
    registry.objects.insert(handle, object);
    std::ptr::without_provenance_mut(handle)
}

pub fn get(handle: Handle) -> Option<Object> {
    lock(&REGISTRY).objects.get(&handle.addr()).cloned()
}

/// A call that is still using the object keeps it alive.
pub fn remove(handle: Handle) -> Option<Object> {
    lock(&REGISTRY).objects.remove(&handle.addr())
}

/// Holds the lock across each `fork`, so that a child never finds it taken.
pub fn survive_forks() {
    thread_local! {
        // It has no destructor, so it still works when an exit handler forks.
        static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Registry>>>> = const { Cell::new(None) };
    }
    extern "C" fn before() {
        HELD.set(Some(ManuallyDrop::new(lock(&REGISTRY))));
    }
    extern "C" fn after() {
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }
    // SAFETY: the handlers stay mapped, and each `after` runs on the thread of its `before`.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
}
