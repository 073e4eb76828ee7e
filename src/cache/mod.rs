//! What is kept between compiles, and the proof that it still holds.

mod counters;
mod eviction;
mod inputs;
mod lock;
pub mod nearest;
pub mod remote;
pub mod results;
mod store;
pub mod toolchain;

pub use counters::Counters;
pub use inputs::{Access, Input, Observation, check_inputs};
pub use store::{Kind, Store};
