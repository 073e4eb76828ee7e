//! What `--split-compile` adds to a request.

use super::Target;
use super::options::{Effect, Options};
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Split {
    Off,
    /// The caller allows this many groups of kernels, which is 2 or more.
    Groups(usize),
}

/// A part of a split compile that follows the front end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SplitJob {
    pub step: SplitStep,
    pub target: Target,
    pub options: Options,
}

/// A step that ends in a diagnostic, and not in a crash, fails with the kind `Linking`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SplitStep {
    /// Gives a [`Division`]. A worker does it, so that a fault in our reader cannot end the host.
    Divide { bitcode: Arc<BString>, point: SplitPoint, most_groups: usize },
    /// Runs only the optimiser. It cannot honour the options of [`changes_arithmetic`].
    Optimise { bitcode: Arc<BString> },
    /// Makes a relocatable object of one group, or of the whole module.
    Generate { bitcode: Arc<BString>, point: SplitPoint, group: Option<Group> },
    /// Makes a code object of relocatable ones.
    Link { objects: Vec<BString> },
}

/// How a module's kernels are shared out among jobs, or why they are not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Division {
    /// The groups, and the names of all kernels, in the module's order.
    Groups(Vec<Group>, Vec<BString>),
    /// The module can be compiled as one group.
    Indivisible(Indivisible),
    /// Only a compile from the source gives the right result.
    NeedsSource(NeedsSource),
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum NeedsSource {
    /// Such assembly can define symbols and use any by name, unseen by the plan.
    #[error("it has assembly outside of functions")]
    ModuleAssembly,
    /// The code generator reports calls of these by their place in the source.
    #[error("it has a function with the attribute 'error' or 'warning'")]
    DiagnosticAttribute,
    #[error("the compiler's output {0}")]
    Unreadable(String),
}

/// How far a module has come when it is split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SplitPoint {
    /// The optimiser drops LDS that no kernel reads, and inlines a function by how many call it.
    /// So kernels stay together that share LDS, or a function whose inlining is in doubt.
    Unoptimised,
    /// The code generator lays out the LDS of all functions as one, and fits each function to its
    /// callers. So the kernels that still call a function stay in the first group.
    Optimised,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    /// How many kernels it has.
    pub kernels: usize,
    /// One for each global of the module.
    pub treatments: Vec<Treatment>,
}

/// Why a module cannot be divided into several groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Indivisible {
    #[error("it has fewer than two kernels")]
    OneKernel,
    #[error("it is too small to gain")]
    TooSmall,
    #[error("its kernels all share static variables or call functions")]
    Entangled,
    /// The module may yet be split once it is optimised.
    #[error("its kernels must be optimised together")]
    OptimisedTogether,
    #[error("it has an alias")]
    Alias,
}

/// What becomes of a global's definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Treatment {
    Keep,
    /// Only a declaration stays.
    Declare,
    /// The optimiser may read this constant, but another module defines it.
    Borrow,
    /// Several modules define this constant, and the linker keeps one of them.
    Merge,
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
