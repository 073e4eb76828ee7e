//! The whole suite. Nearly all of it goes through the C ABI, in a process of its own, on real ROCm.

mod abi;
mod bad_input;
mod cache;
mod case;
mod checkpoints;
mod command_line;
mod differential;
mod edges;
mod equality;
mod faults;
mod finding_rocm;
mod fleet;
mod host;
mod layers;
mod limits;
mod linking;
mod logs;
mod missing_headers;
mod names;
mod parsers;
mod pool;
mod probes;
mod programs;
mod reports;
mod shared_caches;
mod sharing;
mod split;
mod staleness;
#[path = "../support/mod.rs"]
mod support;
mod surroundings;
mod switching;
mod views;
mod waits;
