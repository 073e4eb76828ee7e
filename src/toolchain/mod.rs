//! The installed ROCm: where it is, its compiler library, its built-in header and its device.

pub mod comgr;
pub mod device;
mod header;
pub mod loaded;
mod locate;
mod version;

pub use locate::locate;
