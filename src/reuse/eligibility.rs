//! Decides from a request's options, and the compiler's probes, which fast paths it may take.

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

    /// Why some openings are ruled out.
    pub fn reason(&self) -> Option<&Declined> {
        match self {
            Self::Any => None,
            Self::OnlyDirectives(why) | Self::NoDefinitions(why) | Self::None(why) => Some(why),
        }
    }
}

/// Fails if the request can have no checkpoint at all, not even a root.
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

/// Fails with the first flag that `is_refused` picks.
fn refuse(flags: &[Flag], is_refused: impl Fn(&Flag) -> bool) -> Result<(), Declined> {
    let refused = flags.iter().find(|flag| is_refused(flag));
    refused.map_or(Ok(()), |flag| Err(Declined::Option(flag.option().into())))
}

#[cfg(test)]
mod tests {
    use super::super::macros::tests::compile;
    use super::*;
    use crate::model::{Task, examples::context};

    fn openings(compile: Compile, broken: &[Assumption]) -> Result<Openings, Declined> {
        let request = Request { context: context(), task: Task::Compile(compile.clone()) };
        for_checkpoints(&request, &compile, broken)
    }

    #[test]
    fn options_limit_the_openings() {
        let option = |name: &str| Declined::Option(name.into());
        for (options, expected) in [
            ("", Ok(Openings::Any)),
            ("-g;-DA;-include;a.h;-mllvm;-a", Ok(Openings::Any)),
            ("-Wall", Ok(Openings::OnlyDirectives(option("-Wall")))),
            ("-Wall;-Wno-everything", Ok(Openings::Any)),
            ("-Wno-everything;-Wall", Ok(Openings::OnlyDirectives(option("-Wall")))),
            ("-Wall;-Wunused-macros", Ok(Openings::NoDefinitions(option("-Wunused-macros")))),
            ("-Wall;-funknown", Ok(Openings::None(option("-funknown")))),
            ("-fgpu-rdc", Ok(Openings::None(Declined::Bitcode))),
            ("-fgpu-rdc;-g", Err(option("-g"))),
            ("-H", Err(option("-H"))),
            ("-save-temps", Err(Declined::SideOutputs)),
            ("--hiprtc-no-builtin-header", Err(Declined::NoBuiltinHeader)),
        ] {
            assert_eq!(openings(compile(options, ""), &[]), expected, "{options}");
        }
        let spirv = Compile { target: "amdgcnspirv".parse().unwrap(), ..compile("", "") };
        assert_eq!(openings(spirv, &[]), Err(Declined::SpirV));
    }

    #[test]
    fn a_failed_probe_rules_out_what_rests_on_it() {
        use Assumption::*;
        let fails = Declined::FailsProbe;
        for (options, broken, expected) in [
            ("", Pausing, Err(fails(Pausing))),
            ("", Parts, Ok(Openings::None(fails(Parts)))),
            ("", UnitId, Ok(Openings::Any)),
            ("-fgpu-rdc", UnitId, Err(fails(UnitId))),
        ] {
            assert_eq!(openings(compile(options, ""), &[broken]), expected, "{broken}");
        }
    }

    #[test]
    fn each_kind_of_opening_allows_its_own_cuts() {
        let directives = Cut::default();
        let define = Cut { follows_define: true, ..directives };
        let code = Cut { follows_code: true, ..directives };
        for (openings, expected) in [
            (Openings::Any, [true, true, true]),
            (Openings::OnlyDirectives(Declined::Lost), [true, true, false]),
            (Openings::NoDefinitions(Declined::Lost), [true, false, false]),
            (Openings::None(Declined::Lost), [false; 3]),
        ] {
            assert_eq!([directives, define, code].map(|cut| openings.allow(cut)), expected);
            assert_eq!(openings.may_define_macros(), expected[1]);
            assert_eq!(openings.reason().is_none(), expected[2]);
        }
    }

    #[test]
    fn libraries_are_pruned_only_for_code_under_known_options() {
        for (options, broken, expected) in [
            ("-O2", &[][..], true),
            ("-fgpu-rdc", &[], false),
            ("-mllvm;-a", &[], false),
            ("", &[Assumption::Pruning], false),
        ] {
            assert_eq!(for_pruning(&compile(options, ""), broken), expected, "{options}");
        }
    }
}
