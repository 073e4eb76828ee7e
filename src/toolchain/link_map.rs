//! The loader's list of objects, also in a child whose `fork` has left the list's lock held.
//!
//! `dl_iterate_phdr` holds that lock, and glibc does not release it in a child. So a child whose
//! parent had a thread in that call would wait in it for ever.

use crate::per_process::PerProcess;
use libc::{Dl_info, Elf64_Ehdr, dl_phdr_info};
use std::ffi::{c_char, c_int, c_void};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{ptr, thread};

/// Only a callback that hangs holds the lock this long.
const LONGEST_HOLD: Duration = Duration::from_millis(500);

static IS_LOCK_IN_DOUBT: AtomicBool = AtomicBool::new(false);

/// The public start of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    base: u64,
    name: *const c_char,
    dynamic_section: *const c_void,
    next: *const Self,
    previous: *const Self,
}

pub fn survive_forks() {
    extern "C" fn in_child() {
        IS_LOCK_IN_DOUBT.store(true, SeqCst);
    }
    // SAFETY: the handler stays mapped, and only stores to an atomic.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// For a thread that has just held the lock, as one inside `dlopen` has.
pub fn trust_the_lock() {
    IS_LOCK_IN_DOUBT.store(false, SeqCst);
}

/// In the order of loading. No library is unloaded meanwhile. `visit` may call this again.
pub fn walk(visit: impl FnMut(&dl_phdr_info) -> ControlFlow<()>) {
    if is_lock_stuck() { walk_without_lock(visit) } else { walk_with_lock(visit) }
}

/// The first call after a fork starts a thread that takes the lock, and waits to see if it can.
fn is_lock_stuck() -> bool {
    static TRIAL: PerProcess<Option<Instant>> = PerProcess::new();
    let try_the_lock = || {
        walk_with_lock(|_| ControlFlow::Break(()));
        trust_the_lock();
    };
    if !IS_LOCK_IN_DOUBT.load(SeqCst) {
        return false;
    }
    let mut trial = TRIAL.lock();
    if trial.is_none() {
        // If no thread can start, this call assumes that the lock is free.
        let Ok(thread) = thread::Builder::new().spawn(try_the_lock) else { return false };
        let start = *trial.insert(Instant::now());
        while !thread.is_finished() && start.elapsed() < LONGEST_HOLD {
            thread::sleep(start.elapsed() / 2);
        }
    }
    IS_LOCK_IN_DOUBT.load(SeqCst)
}

fn walk_with_lock<Visit: FnMut(&dl_phdr_info) -> ControlFlow<()>>(mut visit: Visit) {
    unsafe extern "C" fn call<Visit: FnMut(&dl_phdr_info) -> ControlFlow<()>>(
        info: *mut dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a loaded object, and `visit` is the one given below.
        unsafe { (*visit.cast::<Visit>())(&*info) }.is_break().into()
    }
    // SAFETY: `call` takes the pointer for what it is, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(call::<Visit>), (&raw mut visit).cast()) };
}

/// It leaves `dlpi_adds`, the count of loads, at 0.
fn walk_without_lock(mut visit: impl FnMut(&dl_phdr_info) -> ControlFlow<()>) {
    const RTLD_DL_LINKMAP: c_int = 2;
    // SAFETY: the list changes only under the lock, which nobody can take any more. `dladdr` has a
    // lock of its own, which a child does find free. An object's first page has its ELF header.
    unsafe {
        let (mut found, mut map): (Dl_info, *const LinkMap) = (std::mem::zeroed(), ptr::null());
        let ours = (&raw const IS_LOCK_IN_DOUBT).cast();
        libc::dladdr1(ours, &mut found, (&raw mut map).cast(), RTLD_DL_LINKMAP);
        let first = std::iter::successors(map.as_ref(), |map| map.previous.as_ref()).last();
        for map in std::iter::successors(first, |map| map.next.as_ref()) {
            if libc::dladdr(map.dynamic_section, &mut found) == 0 {
                continue;
            }
            let header = &*found.dli_fbase.cast::<Elf64_Ehdr>();
            let info = dl_phdr_info {
                dlpi_addr: map.base,
                dlpi_name: map.name,
                dlpi_phdr: found.dli_fbase.byte_add(header.e_phoff as usize).cast(),
                dlpi_phnum: header.e_phnum,
                ..std::mem::zeroed()
            };
            if visit(&info).is_break() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_walks_find_the_same() {
        let (mut locked, mut unlocked) = (Vec::new(), Vec::new());
        let note = |found: &mut Vec<_>, info: &dl_phdr_info| {
            found.push((info.dlpi_addr, info.dlpi_name, info.dlpi_phdr, info.dlpi_phnum));
            ControlFlow::Continue(())
        };
        walk_with_lock(|info| note(&mut locked, info));
        walk_without_lock(|info| note(&mut unlocked, info));
        assert!(locked.len() > 2 && locked == unlocked, "{locked:?} {unlocked:?}");
    }
}
