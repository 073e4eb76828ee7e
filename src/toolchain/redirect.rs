//! Leads `dlsym` on AMD's libraries to our functions, whatever path they were opened by.
//!
//! With this library in the loader's global scope, linked calls come here by themselves. But
//! `dlsym(handle, name)` looks only in that handle's library. So as each of AMD's libraries is
//! loaded, its `hiprtc*` symbols are given our addresses, in this process's memory.
//!
//! The loader's audit interface could do the same, but not in a process that has already started.

use super::loaded::{self, Function, Object, for_each_object};
use crate::codec::as_path;
use object::elf::DT_SONAME;
use rustix::mm::{MprotectFlags, mprotect};
use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

static IS_ON: AtomicBool = AtomicBool::new(false);

/// For the rest of the process's life. Preloading the library turns it on too.
pub fn turn_on() {
    IS_ON.store(true, Relaxed);
}

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Redirects the libraries that were loaded since the last call. The loader's lock keeps two calls
/// apart. This can run before the initialisers of any library, this one and an allocator's among
/// them, so it allocates nothing.
pub fn on_library_load() {
    static LOAD_COUNT: AtomicU64 = AtomicU64::new(0);
    super::link_map::trust_the_lock();
    if !is_on() && !is_preloaded() {
        return;
    }
    turn_on();
    // One `dlopen` can load many libraries, each of which calls this. They are last in the list.
    let count = loaded::load_count();
    let new = count.saturating_sub(LOAD_COUNT.swap(count, Relaxed));
    if new == 0 {
        return;
    }
    let mut remaining = 0u64;
    for_each_object(|_| remaining += 1);
    for_each_object(|theirs| {
        if remaining <= new && may_be_hiprtc(theirs) {
            for_each_object(|ours| {
                if ours.is_ours() && redirect(theirs, ours).is_err() {
                    let warning = b"hiprtc: the system forbids redirecting AMD's library\n";
                    let _ = rustix::io::write(rustix::stdio::stderr(), warning);
                }
            });
        }
        remaining = remaining.saturating_sub(1);
    });
}

/// The other loaded libraries that define the hipRTC calls.
pub fn rivals() -> Vec<PathBuf> {
    let mut found = Vec::new();
    for_each_object(|object| {
        if may_be_hiprtc(object) && calls(object).next().is_some() {
            found.push(object.path.into());
        }
    });
    found
}

fn is_preloaded() -> bool {
    // SAFETY: the name is a C string, and so is a result that is not NULL.
    let list = unsafe { libc::getenv(c"LD_PRELOAD".as_ptr()).as_ref().map(|v| CStr::from_ptr(v)) };
    let Some(list) = list else { return false };
    let names = list.to_bytes().split(|byte| b" :".contains(byte)).filter(|name| !name.is_empty());
    let mut is_listed = false;
    for_each_object(|object| {
        is_listed |= object.is_ours() && names.clone().any(|n| object.path.ends_with(as_path(n)));
    });
    is_listed
}

/// ROCm 6's runtime has the calls too. Wheels put a hash after these names.
fn may_be_hiprtc(object: &Object) -> bool {
    let is_amds = |name: &[u8]| name.starts_with(b"libhiprtc") || name.starts_with(b"libamdhip64");
    object.strings(DT_SONAME).any(is_amds) && !object.is_ours()
}

fn calls<'a>(object: &Object<'a>) -> impl Iterator<Item = Function<'a>> {
    object.functions().filter(|function| function.name.starts_with(b"hiprtc"))
}

fn redirect(theirs: &Object, ours: &Object) -> rustix::io::Result<()> {
    for function in calls(theirs) {
        let Some(own) = calls(ours).find(|own| own.name == function.name) else { continue };
        // The loader adds the library's base to a symbol's value, and lets the sum wrap.
        let value = ours.base.wrapping_add(own.value).wrapping_sub(theirs.base);
        if function.value != value {
            set_value(theirs, &function, value)?;
        }
    }
    Ok(())
}

/// The mapping is private, so the library's file does not change.
fn set_value(object: &Object, function: &Function, value: u64) -> rustix::io::Result<()> {
    let segment = object.segment_at(function.address_of_value);
    let flags = segment.ok_or(rustix::io::Errno::FAULT)?.p_flags;
    let mut access = MprotectFlags::READ;
    access.set(MprotectFlags::WRITE, flags & libc::PF_W != 0);
    access.set(MprotectFlags::EXEC, flags & libc::PF_X != 0);
    let address = function.address_of_value as usize;
    let page_size = rustix::param::page_size();
    let page = (address - address % page_size) as *mut _;
    // SAFETY: the address is that of an aligned field in the object's symbol table, and comes from
    // the loader, not from a reference. None points there now: this thread holds none, and our other
    // threads wait for the lock of `for_each_object`. The page loses no access at any time, and the
    // loader reads either the old value or the new one.
    unsafe {
        mprotect(page, page_size, access | MprotectFlags::WRITE)?;
        AtomicU64::from_ptr(address as *mut u64).store(value, Relaxed);
        mprotect(page, page_size, access)
    }
}
