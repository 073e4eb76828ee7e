//! Why a program compiles whole though the caller asked for a split.

use crate::formats::FormatError;
use crate::model::options::Flag;
use crate::model::split::{Indivisible, NeedsSource};
use crate::model::{Compile, Effect, Product, Request};
use bstr::BString;

#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("only a code object can be split")]
    Product,
    /// COMGR runs one job at a time in a process.
    #[error("a split needs workers")]
    NoWorker,
    #[error("it has side outputs")]
    SideOutputs,
    #[error("the option '{0}' needs the whole program")]
    Option(BString),
    #[error(transparent)]
    NeedsSource(#[from] NeedsSource),
    #[error("the compiler's output {0}")]
    Format(#[from] FormatError),
    #[error(transparent)]
    Indivisible(#[from] Indivisible),
    /// Only a whole compile can put the program's lines into such a message.
    #[error("a job after the front end said: {0}")]
    Diagnostic(String),
}

pub fn in_request(request: &Request, compile: &Compile) -> Result<(), Obstacle> {
    if compile.product != Product::Code {
        return Err(Obstacle::Product);
    }
    if !request.is_repeatable() {
        return Err(Obstacle::SideOutputs);
    }
    // Without the optimiser, functions keep their global symbols, and the copies would clash.
    let level =
        compile.options.flags.iter().map(Flag::option).rfind(|name| name.starts_with(b"-O"));
    let unoptimised = level.filter(|level| level == b"-O0");
    match unoptimised.or(compile.options.first_with(Effect::NoSplit).map(Flag::option)) {
        Some(option) => Err(Obstacle::Option(option.into())),
        None => Ok(()),
    }
}
