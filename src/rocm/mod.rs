//! The installed ROCm: where it is, its compiler library, its built-in header and its device.

pub mod comgr;
pub mod device;
mod header;
pub mod loaded;
mod locate;
mod version;

pub use locate::locate;
pub use version::HipVersion;

use bstr::BString;
use serde::{Deserialize, Serialize};

/// A COMGR and the built-in header that was released with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installation {
    pub comgr: BString,
    pub comgr_size: u64,
    /// The library that holds the built-in header.
    pub header_library: BString,
    pub hip_version: HipVersion,
    /// `LD_LIBRARY_PATH`, which decides on COMGR's own libraries.
    pub library_path: BString,
    /// The step of the search that led here.
    pub found_by: String,
}
