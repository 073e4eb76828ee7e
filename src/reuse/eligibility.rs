//! What a request's options and its compiler allow.

use super::Declined;
use crate::model::options::Flag;
use crate::model::{Assumption, Compile, Effect, Product, Request, Role};

/// How much of a program's text may come before its main file.
#[derive(Clone, Debug, PartialEq)]
pub enum Openings {
    Any,
    /// Optional warnings treat declarations in the main file differently.
    OnlyDirectives(Declined),
    None(Declined),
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
    let directives = needs(&[Assumption::ScratchSpace, Assumption::Parts])
        .and(refuse(flags, |flag| flag.has(Effect::Unfamiliar) && !flag.has(Effect::BackEndOnly)))
        .and(refuse(in_force, |flag| flag.has(Effect::MacroWarnings)));
    Ok(match (directives, refuse(in_force, |flag| flag.has(Effect::Warnings))) {
        (Err(reason), _) => Openings::None(reason),
        (_, Err(reason)) => Openings::OnlyDirectives(reason),
        _ => Openings::Any,
    })
}

fn refuse(flags: &[Flag], is_refused: impl Fn(&Flag) -> bool) -> Result<(), Declined> {
    let refused = flags.iter().find(|flag| is_refused(flag));
    refused.map_or(Ok(()), |flag| Err(Declined::Option(flag.option().into())))
}
