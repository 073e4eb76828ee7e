//! The calls that switch a running program over, which the Python module wraps.

use super::status::Status::{self, *};
use super::{guard, output, reported};
use crate::host::tally::Tally;
use crate::settings::Settings;
use crate::toolchain::{redirect, switch};
use std::error::Error;
use std::ffi::{CString, c_char};
use std::fs::File;
use std::os::unix::ffi::OsStringExt;

#[repr(C)]
pub struct Stats {
    compiles: usize,
    hits: usize,
    seconds_waited: f64,
}

type SetVariable = unsafe extern "C" fn(name: *const c_char, value: *const c_char);
type Explain = unsafe extern "C" fn(reason: *const c_char);

/// glibc's start-up code, which is in every library, calls this if the global scope has it. It is
/// meant for profilers, and is the one notice of a `dlopen` that a running program can ask for.
#[unsafe(no_mangle)]
pub extern "C" fn __gmon_start__() {
    redirect::on_library_load();
}

/// The caller sets the variables, as only it knows when that is safe, and may keep a copy of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcExtEnable(
    set_variable: Option<SetVariable>,
    explain: Option<Explain>,
) -> Status {
    guard(|| {
        let set_variable = set_variable.ok_or(HIPRTC_ERROR_INVALID_INPUT)?;
        let variables = enable().map_err(|error| {
            if let (Some(explain), Ok(reason)) = (explain, CString::new(error.to_string())) {
                // SAFETY: the caller's function takes a C string.
                unsafe { explain(reason.as_ptr()) };
            }
            HIPRTC_ERROR_INTERNAL_ERROR
        })?;
        for (name, value) in variables {
            // SAFETY: the caller's function takes two C strings.
            unsafe { set_variable(name.as_ptr(), value.as_ptr()) };
        }
        Ok(())
    })
}

fn enable() -> Result<Vec<(CString, CString)>, Box<dyn Error>> {
    let is_counted = Settings::from_environment()?.tally.is_some();
    let mut variables = switch::this_process()?;
    if !is_counted {
        let (tally, variable) = switch::new_tally()?;
        // Child processes reach it through our descriptor, so that stays open.
        std::mem::forget(tally);
        variables.push(variable);
    }
    let for_c = |(name, value): switch::Variable| {
        Ok((CString::new(name)?, CString::new(value.into_vec())?))
    };
    variables.into_iter().map(for_c).collect()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcExtGetStats(stats: *mut Stats) -> Status {
    guard(|| {
        // SAFETY: see the module's contract.
        let stats = unsafe { output(stats) }?;
        let path = Settings::from_environment().map_err(reported)?.tally;
        let file = File::open(path.ok_or(HIPRTC_ERROR_INVALID_INPUT)?);
        let tally =
            file.and_then(|file| Tally::read(&file)).map_err(|_| HIPRTC_ERROR_INTERNAL_ERROR)?;
        *stats = Stats {
            compiles: tally.compiles(),
            hits: tally.hits(),
            seconds_waited: tally.waited().as_secs_f64(),
        };
        Ok(())
    })
}
