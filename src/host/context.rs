//! What a request takes from the caller's process.

use crate::codec::os_bytes;
use crate::error::{ErrorKind, Result};
use crate::model::Context;
use crate::model::options::{Defaults, split_words};
use crate::settings::{self, variable};
use crate::toolchain;
use bstr::{BString, ByteSlice};
use std::env;
use std::path::PathBuf;

/// Variables that AMD's library reads itself.
pub const COMPILE_OPTIONS: &str = "HIPRTC_COMPILE_OPTIONS_APPEND";
pub const LINK_OPTIONS: &str = "HIPRTC_LINK_OPTIONS_APPEND";
pub const WORKGROUP_MODE: &str = "GPU_ENABLE_WGP_MODE";

/// Ours. It gives `--split-compile` to a compile that lacks the option.
pub const SPLIT_COMPILE: &str = "HIPRTC_SPLIT_COMPILE";

/// Those that COMGR and clang read, beside `AMD_COMGR_*`.
const COMPILER_VARIABLES: &str = "LLVM_PATH HIP_PATH ROCM_PATH HIP_DEVICE_LIB_PATH CPATH \
    C_INCLUDE_PATH CPLUS_INCLUDE_PATH COMPILER_PATH CLANG_NO_DEFAULT_CONFIG SOURCE_DATE_EPOCH TZ";

pub fn current() -> Result<Context> {
    let is_read = |name: &BString| {
        name.starts_with_str("AMD_COMGR_") && !name.starts_with_str("AMD_COMGR_CACHE")
            || COMPILER_VARIABLES.split_ascii_whitespace().any(|known| name == known)
    };
    let variables = env::vars_os().map(|(name, value)| (os_bytes(name), os_bytes(value)));
    let mut context = Context {
        rocm: toolchain::locate()?,
        environment: variables.filter(|(name, _)| is_read(name)).collect(),
        working_folder: working_folder()?,
    };
    if settings::log_stream().is_some() {
        context.environment.remove(settings::REDIRECT_LOGS.as_bytes());
    }
    if context.is_set("AMD_COMGR_SAVE_TEMPS") {
        let folder = variable("TMPDIR").and_then(|folder| std::path::absolute(folder).ok());
        context.environment.insert("TMPDIR".into(), folder.map_or("/tmp".into(), os_bytes));
    }
    Ok(context)
}

/// `None` if it has no name, as after it was removed.
fn working_folder() -> Result<Option<BString>> {
    match env::current_dir() {
        Err(error) if crate::machine::is_transient(&error) => {
            Err(ErrorKind::Unavailable.because(format!("cannot find the working folder: {error}")))
        }
        found => Ok(found.ok().map(os_bytes)),
    }
}

pub fn defaults(context: &Context) -> Defaults {
    let split = variable(SPLIT_COMPILE)
        .map(|count| [b"--split-compile=", &os_bytes(count)[..]].concat().into());
    Defaults {
        hip_version: context.rocm.hip_version,
        workgroup_processor_mode: env::var_os(WORKGROUP_MODE)
            .is_none_or(|value| is_on(&os_bytes(value))),
        appended: split.into_iter().chain(words_of(COMPILE_OPTIONS)).collect(),
        cores: crate::machine::core_count,
    }
}

/// As AMD's library reads a switch: `true`, or whatever C's `atoi` does not take for 0.
fn is_on(value: &[u8]) -> bool {
    let signed = value.trim_ascii_start();
    let number = signed.strip_prefix(b"-").or(signed.strip_prefix(b"+")).unwrap_or(signed);
    value == b"true" || number.iter().take_while(|byte| byte.is_ascii_digit()).any(|d| *d != b'0')
}

/// The folders that the user has chosen for temporary files, as Python looks for them.
pub fn temporary_folders() -> Vec<PathBuf> {
    ["TMPDIR", "TEMP", "TMP"].into_iter().filter_map(variable).map(PathBuf::from).collect()
}

pub fn words_of(name: &str) -> Vec<BString> {
    split_words(&os_bytes(variable(name).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_is_read_as_amds_library_reads_it() {
        for value in ["1", "true", " -2", "+01x"] {
            assert!(is_on(value.as_bytes()), "{value}");
        }
        for value in ["", "0", "-00", "0x1", "TRUE", "on"] {
            assert!(!is_on(value.as_bytes()), "{value}");
        }
    }
}
