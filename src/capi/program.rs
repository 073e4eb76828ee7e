//! `hiprtcProgram`.

use super::registry::{self, Handle, Object, lock};
use super::status::Status::{self, *};
use super::{array, copy_out, guard, output, reported, text};
use crate::model::limits;
use crate::{Canceller, Program};
use std::collections::HashSet;
use std::ffi::{CString, c_char, c_int};
use std::sync::{Arc, Mutex};

pub struct ProgramState {
    program: Mutex<Program>,
    pub(super) canceller: Canceller,
    /// The lowered names that were handed out. They stay valid through later compiles.
    names: Mutex<HashSet<CString>>,
}

pub(super) fn find(handle: Handle) -> Result<Arc<ProgramState>, Status> {
    match registry::get(handle) {
        Some(Object::Program(state)) => Ok(state),
        _ => Err(HIPRTC_ERROR_INVALID_PROGRAM),
    }
}

pub(super) fn with_program(
    handle: Handle,
    call: impl FnOnce(&mut Program) -> Result<(), Status>,
) -> Status {
    guard(|| call(&mut lock(&find(handle)?.program)))
}

/// Defines the calls that give the size and the bytes of one part of a program. As in AMD's
/// library, a NULL output is noticed before a bad handle.
macro_rules! getters {
    ($size:ident, $bytes:ident, $part:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $size(handle: Handle, size: *mut usize) -> Status {
            let part: fn(&mut Program) -> Result<&[u8], Status> = $part;
            // SAFETY: see the module's contract.
            let Ok(size) = (unsafe { output(size) }) else { return HIPRTC_ERROR_INVALID_INPUT };
            with_program(handle, |program| part(program).map(|bytes| *size = bytes.len()))
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $bytes(handle: Handle, buffer: *mut c_char) -> Status {
            let part: fn(&mut Program) -> Result<&[u8], Status> = $part;
            if buffer.is_null() {
                return HIPRTC_ERROR_INVALID_INPUT;
            }
            // SAFETY: see the module's contract.
            with_program(handle, |program| unsafe { copy_out(part(program)?, buffer) })
        }
    };
}
pub(super) use getters;

getters!(hiprtcGetCodeSize, hiprtcGetCode, |program| Ok(program.code().unwrap_or_default()));
getters!(hiprtcGetBitcodeSize, hiprtcGetBitcode, |program| program
    .bitcode()
    .ok_or(HIPRTC_ERROR_INVALID_PROGRAM));
getters!(hiprtcGetProgramLogSize, hiprtcGetProgramLog, |program| Ok(program.log().as_bytes()));

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcCreateProgram(
    handle: *mut Handle,
    source: *const c_char,
    name: *const c_char,
    header_count: c_int,
    headers: *const *const c_char,
    header_names: *const *const c_char,
) -> Status {
    // SAFETY: see the module's contract.
    let create = || unsafe {
        let name = if name.is_null() { b"" } else { text(name, "the name", &limits::WORD)? };
        let mut program = Program::new(name, text(source, "the source", &limits::TEXT)?)?;
        let headers = array(headers, header_count.into(), "the list of headers", &limits::HEADERS)?;
        let names =
            array(header_names, header_count.into(), "the list of header names", &limits::HEADERS)?;
        for (name, header) in names.iter().zip(headers) {
            program.add_header(
                text(*name, "a header's name", &limits::WORD)?,
                text(*header, "a header", &limits::TEXT)?,
            )?;
        }
        Ok(program)
    };
    guard(|| {
        // SAFETY: see the module's contract.
        let handle = unsafe { output(handle) }.or(Err(HIPRTC_ERROR_INVALID_PROGRAM))?;
        let program = create().map_err(reported)?;
        let state = ProgramState {
            canceller: program.canceller(),
            program: program.into(),
            names: Mutex::default(),
        };
        *handle = registry::add(Object::Program(state.into()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcDestroyProgram(handle: *mut Handle) -> Status {
    guard(|| {
        // SAFETY: see the module's contract.
        let handle = *unsafe { output(handle) }?;
        find(handle)?.canceller.cancel();
        registry::remove(handle).map(drop).ok_or(HIPRTC_ERROR_INVALID_PROGRAM)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcAddNameExpression(
    handle: Handle,
    expression: *const c_char,
) -> Status {
    with_program(handle, |program| {
        // SAFETY: see the module's contract.
        let expression = unsafe { text(expression, "the name expression", &limits::WORD) };
        expression.and_then(|expression| program.add_name_expression(expression)).map_err(reported)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcCompileProgram(
    handle: Handle,
    count: c_int,
    options: *const *const c_char,
) -> Status {
    // SAFETY: see the module's contract.
    with_program(handle, |program| match unsafe { super::options(options, count.into()) } {
        Ok(options) => Ok(program.compile(options)?),
        Err(error) => Ok(program.refuse(error)?),
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcGetLoweredName(
    handle: Handle,
    expression: *const c_char,
    name: *mut *const c_char,
) -> Status {
    guard(|| {
        let state = find(handle)?;
        // SAFETY: see the module's contract.
        let expression = unsafe { text(expression, "the name expression", &limits::WORD) }?;
        // SAFETY: see the module's contract.
        let name = unsafe { output(name) }?;
        let symbol = lock(&state.program)
            .lowered_name(expression)
            .and_then(|symbol| CString::new(symbol).ok());
        let symbol = symbol.ok_or(HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID)?;
        let mut names = lock(&state.names);
        names.insert(symbol.clone());
        *name = names.get(&symbol).ok_or(HIPRTC_ERROR_INTERNAL_ERROR)?.as_ptr();
        Ok(())
    })
}
