//! The installed ROCm: where it is, its compiler library, its built-in header and its device; and
//! the redirection of AMD's hipRTC to this one.

pub mod comgr;
pub mod device;
mod disk;
mod header;
mod layout;
pub mod link_map;
pub mod loaded;
mod locate;
pub mod redirect;
mod runtime;
mod search_path;
pub mod switch;
mod version;

pub use locate::locate;
