//! `hiprtcLinkState`.

use super::registry::{self, Handle, Object, lock};
use super::status::Status::{self, *};
use super::{array, guard, null, output, text};
use crate::codec::as_path;
use crate::model::limits;
use crate::{Error, ErrorKind, Linker};
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::{Arc, Mutex};

const INFO_LOG: c_int = 3;
const INFO_LOG_SIZE: c_int = 4;
const ERROR_LOG: c_int = 5;
const ERROR_LOG_SIZE: c_int = 6;
const OPTIMIZATION_LEVEL: c_int = 7;
const EXTRA_OPTIONS: c_int = 10000;
const EXTRA_OPTION_COUNT: c_int = 10001;

/// Bitcode, bundled bitcode, archives of bundled bitcode, and SPIR-V.
const INPUT_TYPES: std::ops::RangeInclusive<c_int> = 100..=103;

#[derive(Default)]
pub struct LinkState {
    linker: Linker,
    /// How many have been offered. It numbers those that have no name.
    inputs: usize,
    info_log: LogBuffer,
    error_log: LogBuffer,
    /// The code that was handed out. It stays valid through later links.
    codes: Vec<Vec<u8>>,
}

#[derive(Default)]
struct LogBuffer {
    address: usize,
    size: usize,
}

impl LogBuffer {
    /// Writes as much of `log` as fits before a NUL.
    fn fill(&self, log: &str) {
        if self.address != 0 && self.size != 0 {
            let log = [&log.as_bytes()[..log.floor_char_boundary(self.size - 1)], b"\0"].concat();
            // SAFETY: the caller gave a buffer of this size, to last as long as the link state.
            unsafe { (self.address as *mut u8).copy_from_nonoverlapping(log.as_ptr(), log.len()) };
        }
    }
}

impl LinkState {
    /// Puts the error in the caller's log, and gives its status. That of
    /// [`ErrorKind::Unavailable`] depends on the call.
    fn fail(&self, error: Error, when_unavailable: Status) -> Status {
        self.error_log.fill(error.log());
        if error.kind() == ErrorKind::Unavailable { when_unavailable } else { error.into() }
    }
}

fn find(handle: Handle) -> Result<Arc<Mutex<LinkState>>, Status> {
    match registry::get(handle) {
        Some(Object::Link(state)) => Ok(state),
        _ => Err(HIPRTC_ERROR_INVALID_INPUT),
    }
}

fn add_input(
    handle: Handle,
    kind: c_int,
    add: impl FnOnce(&mut LinkState) -> Result<(), Error>,
) -> Status {
    guard(|| {
        let state = find(handle)?;
        let state = &mut *lock(&state);
        state.inputs += 1;
        let added = match INPUT_TYPES.contains(&kind) {
            true => add(state),
            false => Err(ErrorKind::InvalidInput
                .because(format!("link inputs of type {kind} are not supported"))),
        };
        added.map_err(|error| state.fail(error, HIPRTC_ERROR_PROGRAM_CREATION_FAILURE))
    })
}

/// A number is passed as the value of its pointer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcLinkCreate(
    count: c_uint,
    options: *const c_int,
    values: *const *mut c_void,
    handle: *mut Handle,
) -> Status {
    // SAFETY: see the module's contract.
    guard(|| unsafe {
        let handle = output(handle)?;
        let options = array(options, count.into(), "the list of options", &limits::OPTIONS)?;
        let values = array(values, count.into(), "the list of values", &limits::OPTIONS)?;
        let mut state = LinkState::default();
        let mut extra = std::ptr::null();
        let mut extra_count = 0;
        for (&option, &value) in options.iter().zip(values) {
            let number = value as usize as c_uint;
            match option {
                INFO_LOG | ERROR_LOG | EXTRA_OPTIONS if value.is_null() => {
                    return Err(HIPRTC_ERROR_INVALID_OPTION);
                }
                INFO_LOG => state.info_log.address = value as usize,
                INFO_LOG_SIZE => state.info_log.size = number as usize,
                ERROR_LOG => state.error_log.address = value as usize,
                ERROR_LOG_SIZE => state.error_log.size = number as usize,
                OPTIMIZATION_LEVEL => state.linker.add_options([format!("-O{number}")])?,
                EXTRA_OPTIONS => extra = value.cast_const().cast(),
                EXTRA_OPTION_COUNT => extra_count = number,
                _ => {}
            }
        }
        state.linker.add_options(super::options(extra, extra_count.into())?)?;
        *handle = registry::add(Object::Link(Arc::new(state.into())));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcLinkAddData(
    handle: Handle,
    kind: c_int,
    data: *const c_void,
    size: usize,
    name: *const c_char,
    _option_count: c_uint,
    _options: *const c_int,
    _values: *const *mut c_void,
) -> Status {
    // SAFETY: see the module's contract.
    add_input(handle, kind, |state| unsafe {
        let name = if name.is_null() { b"" } else { text(name, "the name", &limits::WORD)? };
        let name = if name.is_empty() {
            format!("input {}", state.inputs)
        } else {
            String::from_utf8_lossy(name).into()
        };
        let size = size.try_into().unwrap_or(i64::MAX);
        state.linker.add(&name, array(data.cast(), size, "the link input", &limits::LINK_BYTES)?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcLinkAddFile(
    handle: Handle,
    kind: c_int,
    path: *const c_char,
    _option_count: c_uint,
    _options: *const c_int,
    _values: *const *mut c_void,
) -> Status {
    add_input(handle, kind, |state| {
        // SAFETY: see the module's contract.
        state.linker.add_file(as_path(unsafe { text(path, "the path", &limits::WORD) }?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcLinkComplete(
    handle: Handle,
    code: *mut *mut c_void,
    size: *mut usize,
) -> Status {
    guard(|| {
        let state = find(handle)?;
        let state = &mut *lock(&state);
        // SAFETY: see the module's contract.
        let (Ok(code), Ok(size)) = (unsafe { (output(code), output(size)) }) else {
            return Err(state.fail(null("an output pointer"), HIPRTC_ERROR_INVALID_INPUT));
        };
        state.info_log.fill("");
        let mut linked =
            state.linker.complete().map_err(|error| state.fail(error, HIPRTC_ERROR_LINKING))?;
        state.error_log.fill("");
        state.info_log.fill(state.linker.log());
        *code = linked.as_mut_ptr().cast();
        *size = linked.len();
        state.codes.push(linked);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcLinkDestroy(handle: Handle) -> Status {
    guard(|| {
        find(handle)?;
        registry::remove(handle).map(drop).ok_or(HIPRTC_ERROR_INVALID_INPUT)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_cut_between_characters_and_ends_in_a_nul() {
        for (size, expected) in
            [(0, "....."), (1, "\0...."), (3, "a\0..."), (4, "aé\0."), (5, "aé\0.")]
        {
            let mut buffer = *b".....";
            LogBuffer { address: buffer.as_mut_ptr() as usize, size }.fill("aé");
            assert_eq!(buffer, expected.as_bytes(), "{size} bytes");
        }
    }
}
