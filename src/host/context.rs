//! What a request takes from the caller's process.

use crate::codec::os_bytes;
use crate::error::Result;
use crate::model::Context;
use crate::model::options::{Defaults, split_words};
use crate::settings::variable;
use crate::toolchain;
use bstr::{BString, ByteSlice};
use std::env;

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
    let variables = env::vars_os().map(|(name, value)| (os_bytes(name), value));
    Ok(Context {
        rocm: toolchain::locate()?,
        environment: variables
            .filter(|(name, _)| is_read(name))
            .map(|(n, v)| (n, os_bytes(v)))
            .collect(),
        working_folder: env::current_dir().ok().map(os_bytes),
    })
}

pub fn defaults(context: &Context) -> Defaults {
    let is_on = |value: &str| {
        value == "true" || value.trim().parse::<i64>().is_ok_and(|number| number != 0)
    };
    let split = variable(SPLIT_COMPILE)
        .map(|count| [b"--split-compile=", &os_bytes(count)[..]].concat().into());
    Defaults {
        hip_version: context.rocm.hip_version,
        workgroup_processor_mode: variable(WORKGROUP_MODE)
            .is_none_or(|value| is_on(&value.to_string_lossy())),
        appended: split.into_iter().chain(words_of(COMPILE_OPTIONS)).collect(),
        cores: || std::thread::available_parallelism().map_or(1, usize::from),
    }
}

pub fn words_of(name: &str) -> Vec<BString> {
    split_words(&os_bytes(variable(name).unwrap_or_default()))
}
