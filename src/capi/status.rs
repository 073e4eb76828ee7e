//! `hiprtcResult`.

use crate::error::{Error, ErrorKind};
use std::ffi::{CStr, c_int};

macro_rules! statuses {
    ($($name:ident = $code:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(C)]
        #[allow(non_camel_case_types, reason = "these are the names that C sees")]
        pub enum Status {
            $($name = $code,)*
        }

        impl Status {
            pub fn name(code: c_int) -> &'static CStr {
                let name = match code {
                    $($code => concat!(stringify!($name), "\0"),)*
                    _ => "Invalid HIPRTC error code\0",
                };
                CStr::from_bytes_until_nul(name.as_bytes()).unwrap_or_default()
            }
        }
    };
}

statuses! {
    HIPRTC_SUCCESS = 0,
    HIPRTC_ERROR_OUT_OF_MEMORY = 1,
    HIPRTC_ERROR_PROGRAM_CREATION_FAILURE = 2,
    HIPRTC_ERROR_INVALID_INPUT = 3,
    HIPRTC_ERROR_INVALID_PROGRAM = 4,
    HIPRTC_ERROR_INVALID_OPTION = 5,
    HIPRTC_ERROR_COMPILATION = 6,
    HIPRTC_ERROR_BUILTIN_OPERATION_FAILURE = 7,
    HIPRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION = 8,
    HIPRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION = 9,
    HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID = 10,
    HIPRTC_ERROR_INTERNAL_ERROR = 11,
    HIPRTC_ERROR_LINKING = 100,
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidInput => Self::HIPRTC_ERROR_INVALID_INPUT,
            ErrorKind::InvalidOption => Self::HIPRTC_ERROR_INVALID_OPTION,
            ErrorKind::Linking => Self::HIPRTC_ERROR_LINKING,
            // Clients read the log after this code, and often only after this one.
            ErrorKind::Compilation | ErrorKind::Unavailable | ErrorKind::Cancelled => {
                Self::HIPRTC_ERROR_COMPILATION
            }
        }
    }
}
