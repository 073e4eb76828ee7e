//! What `--split-compile` adds to a request.

use super::options::{Effect, Options};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Split {
    Off,
    /// The caller allows this many groups of kernels, which is 2 or more.
    Groups(usize),
    /// The request is a link that does just this step of a split compile.
    Step(Step),
}

/// A step that ends in an error, and not in a crash, fails with the kind `Linking`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Optimises a group's bitcode, and makes a relocatable object of it.
    Generate,
    /// Each does one half of `Generate`, without the options of [`changes_arithmetic`].
    Optimise,
    GenerateOnly,
    /// Makes a code object of relocatable ones.
    Link,
}

impl Split {
    /// A count of 0 means the process's cores.
    pub fn from_count(count: usize, cores: fn() -> usize) -> Self {
        match if count == 0 { cores() } else { count } {
            0 | 1 => Self::Off,
            groups => Self::Groups(groups),
        }
    }
}

/// Whether an option sets how the code generator treats floating-point numbers.
pub fn changes_arithmetic(options: &Options) -> bool {
    options.has_effect(Effect::Arithmetic)
}
