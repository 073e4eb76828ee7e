//! What a request's options allow. The lists hold prefixes.

use super::Declined;
use crate::model::options::{Flag, starts_with_any};
use crate::model::{Compile, Product, Request, Role};

/// These define macros or include files behind our back, run clang in another way, put the command
/// line or the source into the result, or word the log so that our files would show.
const NO_CHECKPOINT: &str = "@ --config -imacros --imacros -include-pch -Wp, -Xpreprocessor -Xarch \
    -x -E -S -emit- -fsyntax-only -fmodule -fprofile -fcoverage -fopenmp -remap-file -ivfsoverlay \
    -fembed-bitcode -frecord- -grecord- -gembed-source -gcodeview -fdebug-macro -fdiagnostics- \
    -fcolor-diagnostics -fno-show- -fmessage-length -fno-caret -H --trace-includes -v --verbose \
    -fno-dollars -fms- -traditional -undef -fmax-tokens -Wmax-tokens -ffile-prefix-map \
    -fmacro-prefix-map -fdebug-prefix-map";

/// How much of a program's text may come before its main file.
#[derive(Clone, Debug, PartialEq)]
pub enum Openings {
    Any,
    /// Optional warnings treat declarations in the main file differently.
    OnlyDirectives(Declined),
    None(Declined),
}

pub fn for_checkpoints(request: &Request, compile: &Compile) -> Result<Openings, Declined> {
    let flags = &compile.options.flags;
    let header = flags.iter().position(|flag| flag.role == Role::BuiltinHeader);
    let before_header = &flags[..header.ok_or(Declined::NoBuiltinHeader)?];
    if !request.is_repeatable() {
        return Err(Declined::SideOutputs);
    }
    refuse(before_header, |flag| flag.role == Role::ForcedInclude)?;
    refuse(flags, |flag| starts_with_any(flag.option(), NO_CHECKPOINT))?;
    refuse(flags, |flag| flag.is_for_frontend() && starts_with_any(flag.option(), "-D -U -I -i"))?;
    if compile.product == Product::Bitcode {
        // Bitcode holds offsets into the source, and with debug information the main file's MD5.
        refuse(flags, Flag::may_ask_for_debug_information)?;
        return Ok(Openings::None(Declined::Bitcode));
    }
    let warnings = warnings_in_force(flags);
    let warns_of_macros = |flag: &Flag| {
        ["everything", "unused-macros"].iter().any(|name| flag.option().ends_with(name.as_bytes()))
    };
    let directives = refuse(flags, is_unknown_to_the_front_end)
        .and_then(|()| refuse(warnings.clone(), warns_of_macros));
    Ok(match (directives, refuse(warnings, |_| true)) {
        (Err(reason), _) => Openings::None(reason),
        (_, Err(reason)) => Openings::OnlyDirectives(reason),
        _ => Openings::Any,
    })
}

/// A precompiled header reorders the code at `-O0`, and loses debug information and the weak
/// functions of bitcode. It is checked with one program, so no unknown option may bear on it.
pub fn for_precompiled_header(compile: &Compile) -> Result<(), Declined> {
    if compile.product == Product::Bitcode {
        return Err(Declined::Bitcode);
    }
    refuse(&compile.options.flags, |flag| {
        flag.option() == b"-O0"
            || flag.may_ask_for_debug_information()
            || is_unknown_to_the_front_end(flag)
    })
}

fn is_unknown_to_the_front_end(flag: &Flag) -> bool {
    flag.role == Role::Unfamiliar && flag.option() != b"-mllvm"
}

/// The options that turn on warnings which are off by default.
fn warnings_in_force(flags: &[Flag]) -> impl Iterator<Item = &Flag> + Clone {
    let silenced = flags.iter().rposition(|flag| flag.option() == b"-Wno-everything");
    flags[silenced.unwrap_or(0)..].iter().filter(|flag| {
        let option = flag.option();
        starts_with_any(option, "-W -pedantic")
            && option != b"-Werror"
            && !option.starts_with(b"-Wno-")
    })
}

fn refuse<'a>(
    flags: impl IntoIterator<Item = &'a Flag>,
    is_refused: impl Fn(&Flag) -> bool,
) -> Result<(), Declined> {
    let refused = flags.into_iter().find(|flag| is_refused(flag));
    refused.map_or(Ok(()), |flag| Err(Declined::Option(flag.option().into())))
}
