//! Work that compiles have in common, done once. This layer only decides; the worker acts.
//!
//! A checkpoint is a compile that was paused and forked. Its unit has a padded main file and a row
//! of forced includes, the slots, and it waits where clang opens one of those:
//!
//! ```text
//! built-in header | slot 0 | the caller's -include | other slots  | main file: the rest
//!                 ^ root                           ^ checkpoints after an opening
//! ```
//!
//! Each slot defines some macros, and holds the next part of the program. So three things set it
//! apart from a plain compile, and each has a file of rules: [`macros`] move behind the built-in
//! header, the text is cut at [`cuts`], and the [`parts`] are not the main file.

#![forbid(unsafe_code)]

pub mod cuts;
mod declined;
pub mod eligibility;
pub mod includes;
pub mod macros;
pub mod parts;
pub mod plan;
mod settings;
pub mod tree;

pub use declined::Declined;
