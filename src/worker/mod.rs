//! Worker processes, which keep COMGR out of the host. Each is a supervisor and a compiler.
//!
//! The host's side is [`launch`]; the worker's is [`main`]. [`protocol`] lies between them.

mod caching;
pub mod launch;
pub mod protocol;
pub mod scratch;
mod server;
mod supervisor;

pub use supervisor::main;
