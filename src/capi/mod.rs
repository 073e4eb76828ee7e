//! The C interface. It checks pointers, looks up handles, catches panics and maps errors to codes.
//!
//! # Safety
//!
//! Every function asks the same of its caller: each pointer is NULL or valid as the headers in
//! `include` describe. Handles need not be valid.

#![allow(clippy::missing_safety_doc, reason = "stated once, above")]

pub mod extensions;
pub mod link;
pub mod program;
mod registry;
mod status;
mod switching;

use crate::error::{Error, ErrorKind};
use crate::host::{executable, journal};
use crate::model::limits::{self, Limit};
use crate::settings::Settings;
use crate::toolchain::{link_map, loaded, redirect};
use status::Status;
use std::ffi::{c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        if loaded::own_library().is_some() {
            loaded::stay_loaded();
            executable::hold_the_original();
        }
        redirect::on_library_load();
        registry::survive_forks();
        link_map::survive_forks();
    }
    on_load
};

/// Runs the body of an exported function. No panic may reach C.
fn guard(call: impl FnOnce() -> Result<(), Status>) -> Status {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.err().unwrap_or(Status::HIPRTC_SUCCESS),
        Err(_) => Status::HIPRTC_ERROR_INTERNAL_ERROR,
    }
}

/// Converts the error of a call that has no log, and prints it if `HIPRTC_LOG` is on.
fn reported(error: Error) -> Status {
    if Settings::from_environment().is_ok_and(|settings| settings.log) {
        journal::say(&error.to_string());
    }
    error.into()
}

fn null(what: &str) -> Error {
    ErrorKind::InvalidInput.because(format!("{what} is NULL"))
}

unsafe fn output<'a, T>(pointer: *mut T) -> Result<&'a mut T, Status> {
    // SAFETY: the caller's pointer is NULL or valid.
    unsafe { pointer.as_mut() }.ok_or(Status::HIPRTC_ERROR_INVALID_INPUT)
}

/// Copies exactly these bytes, with no NUL after them.
unsafe fn copy_out(bytes: &[u8], buffer: *mut c_char) -> Result<(), Status> {
    if buffer.is_null() {
        return Err(Status::HIPRTC_ERROR_INVALID_INPUT);
    }
    // SAFETY: the caller's buffer has the size that the matching size call gave.
    unsafe { buffer.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Ok(())
}

/// The bytes of a C string. It reads at most one byte past the limit.
unsafe fn text<'a>(pointer: *const c_char, what: &str, limit: &Limit) -> Result<&'a [u8], Error> {
    if pointer.is_null() {
        return Err(null(what));
    }
    // SAFETY: the caller's pointer is to a C string, and the length lies within it.
    let text = unsafe {
        std::slice::from_raw_parts(pointer.cast(), libc::strnlen(pointer, limit.most + 1))
    };
    limit.check(text.len()).map(|()| text)
}

unsafe fn array<'a, T>(
    pointer: *const T,
    count: i64,
    what: &str,
    limit: &Limit,
) -> Result<&'a [T], Error> {
    let negative = |_| ErrorKind::InvalidInput.because(format!("the length of {what} is negative"));
    let count = usize::try_from(count).map_err(negative)?;
    limit.check(count)?;
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null(what)),
        // SAFETY: the caller's array has this many elements.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}

/// A list of C strings. It stops at the first that passes the limit on their total size.
unsafe fn options<'a>(list: *const *const c_char, count: i64) -> Result<Vec<&'a [u8]>, Error> {
    // SAFETY: the caller's list has this many pointers.
    let list = unsafe { array(list, count, "the list of options", &limits::OPTIONS) }?;
    let mut size = 0;
    let read = |option: &*const c_char| {
        // SAFETY: each is NULL or points to a C string.
        let option = unsafe { text(*option, "an option", &limits::WORD) }?;
        size += option.len();
        limits::OPTION_BYTES.check(size).map(|()| option)
    };
    list.iter().map(read).collect()
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcGetErrorString(result: c_int) -> *const c_char {
    Status::name(result).as_ptr()
}

/// AMD's library gives 9.0 on every release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcVersion(major: *mut c_int, minor: *mut c_int) -> Status {
    guard(|| {
        // SAFETY: see the module's contract.
        unsafe { *output(major)? = 9 };
        // SAFETY: see the module's contract.
        unsafe { *output(minor)? = 0 };
        Ok(())
    })
}
