//! What the supervisor says to a zygote, a checkpoint or a fork, and what those say to it.

use crate::cache::toolchain::Libraries;
use crate::codec::Digest;
use crate::error::Error;
use crate::model::{Outcome, Request};
use crate::protocol::Attributes;
use crate::reuse::Declined;
use crate::reuse::cuts::Cut;
use crate::reuse::macros::{Identifiers, Macros};
use crate::reuse::plan::Step;
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// A zygote's answer to the `Installation` that it gets first.
pub type Loaded = Result<Toolchain, Error>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Toolchain {
    pub libraries: Libraries,
    pub llvm_version: Option<u32>,
}

/// To a zygote or a checkpoint, with the fork's channel, a file for its standard streams, and a
/// channel for `Forked`.
#[derive(Serialize, Deserialize)]
pub struct ForkNow {
    /// No request waits for it, so it has time to map the pages that it will need.
    pub is_spare: bool,
}

/// The new process's id, or the `errno` of the refusal. Parent and child both send it, as either can be
/// killed before it does.
pub type Forked = Result<i32, i32>;

/// Whom a fork works for. It comes with each order, and with the job's working folder.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Principal {
    pub process: i32,
    pub attributes: Attributes,
}

/// A fork gets one order, and ends after it.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Plain(Arc<Request>),
    /// A plain compile that takes as little memory as it can.
    Frugal(Arc<Request>),
    /// A zygote's fork begins the compile and leaves a root. A checkpoint's goes on with it.
    Compile(Plan),
    /// A zygote's fork links and then leaves a root. That root's fork only links.
    Link(Arc<Request>),
    /// Only for a checkpoint's fork.
    ListIdentifiers,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub request: Arc<Request>,
    /// The macros that the slots define, in place of the command line or the program.
    pub macros: Macros,
    pub steps: VecDeque<Step>,
    pub skips_clean_up: bool,
    pub prunes_libraries: bool,
}

#[derive(Serialize, Deserialize)]
pub enum ForkReply {
    /// The compile is about to fork a checkpoint. The checkpoint's control channel comes along, and
    /// its first message is a `Forked`.
    Checkpoint(NewCheckpoint),
    Done(Box<Outcome>),
    Objects(Objection, Declined),
    Identifiers(Identifiers),
}

/// What is wrong with a plan.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Objection {
    /// The checkpoint that it goes on from cannot serve any more.
    Stale,
    /// No program can have a checkpoint at this cut.
    BadCut(Cut),
    /// With these options there cannot even be a root.
    BadRoot,
    /// The last checkpoint may have changed this program's result. It may still serve others.
    Doubtful,
    /// The built-in header, or clang itself, needs a macro that was moved.
    MacroInRoot,
    /// The opening needs a macro that was to come after it.
    MacroInOpening,
    /// The program needs a function that was pruned from the device libraries.
    RareFunction,
}

#[derive(Default, Serialize, Deserialize)]
pub struct NewCheckpoint {
    pub slot: usize,
    pub step: Step,
    pub staged_lookups: Vec<(BString, Option<Digest>)>,
    pub size: u64,
    /// The processor time since the last checkpoint.
    pub cost: Duration,
}
