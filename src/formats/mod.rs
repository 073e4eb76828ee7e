//! Readers and writers of the formats that pass through us. None of them does any I/O.

#![forbid(unsafe_code)]

pub mod bitcode;
pub mod bitstream;
pub mod bundle;
pub mod code_object;
pub mod relocatable;

/// How a module of SPIR-V starts.
pub const SPIRV_MAGIC: &[u8] = b"\x03\x02\x23\x07";

/// Data is not what it should be. The text completes "the input ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("is cut short or damaged")]
    Damaged,
    #[error("is not {0}")]
    Foreign(&'static str),
}
