//! Why a program compiles whole though the caller asked for a split.

use super::plan::Indivisible;
use crate::formats::FormatError;
use crate::formats::bitcode::Module;
use crate::model::options::Flag;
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
    #[error("it has assembly outside of functions")]
    ModuleAssembly,
    #[error("it has a function with the attribute 'error' or 'warning'")]
    DiagnosticAttribute,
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

pub fn in_module(module: &Module) -> Result<(), Obstacle> {
    // It can define symbols, and use any by name.
    if module.has_module_assembly() {
        return Err(Obstacle::ModuleAssembly);
    }
    // The code generator reports calls of these by their place in a source that it would not have.
    if module.has_attribute("dontcall-") {
        return Err(Obstacle::DiagnosticAttribute);
    }
    Ok(())
}
