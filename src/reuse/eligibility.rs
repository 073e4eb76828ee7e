//! What a request's options and its compiler allow.

use super::Declined;
use super::cuts::Cut;
use crate::model::options::Flag;
use crate::model::{Assumption, Compile, Effect, Product, Request, Role};

/// How much of a program's text may come before its main file.
#[derive(Clone, Debug, PartialEq)]
pub enum Openings {
    Any,
    /// Optional warnings treat declarations in the main file differently.
    OnlyDirectives(Declined),
    /// `-Wunused-macros` warns only of a `#define` in the main file.
    NoDefinitions(Declined),
    None(Declined),
}

impl Openings {
    pub fn may_define_macros(&self) -> bool {
        matches!(self, Self::Any | Self::OnlyDirectives(_))
    }

    pub fn allow(&self, cut: Cut) -> bool {
        match self {
            Self::Any => true,
            Self::OnlyDirectives(_) => !cut.follows_code,
            Self::NoDefinitions(_) => !cut.follows_code && !cut.follows_define,
            Self::None(_) => false,
        }
    }

    /// Why they are not `Any`.
    pub fn reason(&self) -> Option<&Declined> {
        match self {
            Self::Any => None,
            Self::OnlyDirectives(why) | Self::NoDefinitions(why) | Self::None(why) => Some(why),
        }
    }
}

/// `broken` has the assumptions that do not hold for the compiler.
pub fn for_checkpoints(
    request: &Request,
    compile: &Compile,
    broken: &[Assumption],
) -> Result<Openings, Declined> {
    let needs = |needed: &[Assumption]| match needed.iter().find(|one| broken.contains(one)) {
        Some(assumption) => Err(Declined::FailsProbe(*assumption)),
        None => Ok(()),
    };
    needs(&[Assumption::FileRecord, Assumption::Clock, Assumption::Pausing])?;
    let flags = &compile.options.flags;
    let header = flags.iter().position(|flag| flag.role == Role::BuiltinHeader);
    let before_header = &flags[..header.ok_or(Declined::NoBuiltinHeader)?];
    if !request.is_repeatable() {
        return Err(Declined::SideOutputs);
    }
    if compile.target.is_spirv() {
        return Err(Declined::SpirV);
    }
    refuse(before_header, |flag| flag.role == Role::ForcedInclude)?;
    refuse(flags, |flag| flag.has(Effect::NoCheckpoint))?;
    if compile.product == Product::Bitcode {
        needs(&[Assumption::UnitId])?;
        // Bitcode holds offsets into the source, and with debug information the main file's MD5.
        refuse(flags, |flag| flag.has(Effect::DebugInfo))?;
        return Ok(Openings::None(Declined::Bitcode));
    }
    let silenced = flags.iter().rposition(|flag| flag.has(Effect::WarningsOff));
    let in_force = &flags[silenced.unwrap_or(0)..];
    let without = |effect| refuse(in_force, |flag| flag.has(effect));
    let openings = needs(&[Assumption::ScratchSpace, Assumption::Parts])
        .and(refuse(flags, |flag| flag.has(Effect::Unfamiliar) && !flag.has(Effect::BackEndOnly)))
        .map_err(Openings::None)
        .and(without(Effect::MacroWarnings).map_err(Openings::NoDefinitions))
        .and(without(Effect::Warnings).map_err(Openings::OnlyDirectives));
    Ok(openings.err().unwrap_or(Openings::Any))
}

/// Whether the device libraries may be pruned. An unknown option could link them in another way.
pub fn for_pruning(compile: &Compile, broken: &[Assumption]) -> bool {
    compile.product == Product::Code
        && !compile.options.has_effect(Effect::Unfamiliar)
        && !broken.contains(&Assumption::Pruning)
}

fn refuse(flags: &[Flag], is_refused: impl Fn(&Flag) -> bool) -> Result<(), Declined> {
    let refused = flags.iter().find(|flag| is_refused(flag));
    refused.map_or(Ok(()), |flag| Err(Declined::Option(flag.option().into())))
}
