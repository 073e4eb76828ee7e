//! The calls of `hiprtc_ext.h`, which AMD's library lacks.

use super::program::{find, getters, with_program};
use super::registry::Handle;
use super::status::Status::{self, *};
use super::{copy_out, guard, output, reported};
use crate::{ErrorKind, Program};
use std::ffi::{c_char, c_int};

#[repr(C)]
pub struct CReport {
    served_by: c_int,
    milliseconds: f64,
}

getters!(hiprtcExtGetAssemblySize, hiprtcExtGetAssembly, |program| match program.assembly() {
    Ok(text) => Ok(text.as_bytes()),
    Err(error) if error.kind() == ErrorKind::InvalidInput => Err(HIPRTC_ERROR_INVALID_PROGRAM),
    Err(error) => Err(reported(error)),
});

/// The processors' names, one on each line.
fn target_list() -> Result<String, Status> {
    let targets = crate::supported_targets().map_err(reported)?;
    Ok(targets.iter().map(|target| format!("{}\n", target.processor())).collect())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcExtGetTargetsSize(size: *mut usize) -> Status {
    guard(|| {
        // SAFETY: see the module's contract.
        let size = unsafe { output(size) }?;
        *size = target_list()?.len();
        Ok(())
    })
}

/// It takes the buffer's size, as another ROCm may be found than at the size call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcExtGetTargets(buffer: *mut c_char, size: usize) -> Status {
    guard(|| {
        let list = target_list()?;
        if list.len() > size {
            return Err(HIPRTC_ERROR_INVALID_INPUT);
        }
        // SAFETY: the caller's buffer has `size` bytes.
        unsafe { copy_out(list.as_bytes(), buffer) }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcExtCancel(handle: Handle) -> Status {
    guard(|| find(handle).map(|state| state.canceller.cancel()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcExtGetReport(handle: Handle, report: *mut CReport) -> Status {
    with_program(handle, |program| {
        // SAFETY: see the module's contract.
        let report = unsafe { output(report) }?;
        let last = program.report().ok_or(HIPRTC_ERROR_INVALID_PROGRAM)?;
        *report = CReport {
            served_by: last.served_by as c_int,
            milliseconds: last.time.as_secs_f64() * 1e3,
        };
        Ok(())
    })
}
