//! What the supervisor says to a zygote, a checkpoint or a fork, and what those say to it.

use crate::cache::toolchain::Libraries;
use crate::codec::Digest;
use crate::error::Error;
use crate::model::{Outcome, Request};
use crate::reuse::Declined;
use crate::reuse::cuts::Cut;
use crate::reuse::macros::{Macros, Vocabulary};
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A zygote's answer to the `Installation` that it gets first.
pub type Loaded = Result<Libraries, Error>;

/// To a zygote or a checkpoint, with the fork's channel and a file for its standard streams.
#[derive(Serialize, Deserialize)]
pub struct ForkNow {
    /// No request waits for it, so it has time to map the pages that it will need.
    pub is_spare: bool,
}

/// The answer on that channel: the fork's process id, or why there is none.
pub type Forked = Result<i32, String>;

/// A fork gets one order, and ends after it.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Plain(Arc<Request>),
    /// It comes with the precompiled header's file.
    UsePrecompiled(Arc<Request>, Macros),
    Precompile(Arc<Request>, Macros),
    /// A zygote's fork begins the compile and leaves a root. A checkpoint's goes on with it.
    Compile(Plan),
    /// To a checkpoint's fork: tell the words of all that clang has read.
    ListWords,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub request: Arc<Request>,
    pub macros: Macros,
    /// Where to leave checkpoints.
    pub cuts: Vec<Cut>,
    /// Only the root is wanted.
    pub ends_at_root: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The compile has left this one behind. It comes with the channel to it.
    Checkpoint(NewCheckpoint),
    Done(Box<Outcome>),
    /// The checkpoint that it was forked from cannot serve any more.
    Stale(Declined),
    /// The program must not be laid out so, up to this cut; with none, not even for a root.
    Unsound(Option<Cut>, Declined),
    Precompiled(Result<BString, Declined>),
    Words(Vocabulary),
}

#[derive(Serialize, Deserialize)]
pub struct NewCheckpoint {
    pub process: i32,
    pub slot: usize,
    pub cut: Cut,
    pub staged_looks: Vec<(BString, Option<Digest>)>,
    pub size: u64,
}
