//! What is kept between compiles, and the proof that it still holds.

mod counters;
mod eviction;
pub mod inputs;
mod lock;
pub mod nearest;
#[cfg(feature = "remote-cache")]
pub mod remote;
pub mod results;
mod store;
pub mod toolchain;

pub use counters::Counters;
pub use lock::Lock;
pub use store::{Kind, Store, write_atomically};
