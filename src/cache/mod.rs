//! What is kept between compiles, and the checks that a kept result is still valid.

#![deny(unsafe_code)]

mod counters;
mod eviction;
#[cfg(test)]
mod examples;
pub mod inputs;
#[allow(unsafe_code, reason = "neither std nor rustix has open file description locks")]
mod lock;
pub mod nearest;
#[cfg(feature = "remote-cache")]
pub mod remote;
pub mod results;
mod store;
pub mod toolchain;

pub use counters::Counters;
pub use lock::Lock;
pub use store::{EntryKind, Store, write_atomically};
