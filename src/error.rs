//! The error of the public interfaces.

use serde::{Deserialize, Serialize};

/// Why a call failed. Its text names the cause; for a compile or a link it is the whole log.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{}", message.trim_end())]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is malformed or past a limit.
    InvalidInput,
    /// An option, a target or a `HIPRTC_*` variable is not valid.
    InvalidOption,
    /// The compiler refused the program, crashed on it, was killed or ran out of time.
    Compilation,
    /// The inputs do not link.
    Linking,
    /// No usable ROCm, device or temporary folder was found, no worker could start, or a link's
    /// input file could not be read.
    Unavailable,
    /// A [`Canceller`](crate::Canceller) ended the compile.
    Cancelled,
}

impl Error {
    /// What went wrong, without the details.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn from_log(kind: ErrorKind, message: String) -> Self {
        Self { kind, message }
    }

    pub(crate) fn log(&self) -> &str {
        &self.message
    }
}

impl ErrorKind {
    /// An error of this kind, worded like a compiler's diagnostic.
    pub(crate) fn because(self, cause: impl std::fmt::Display) -> Error {
        Error::from_log(self, format!("error: {cause}\n"))
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
