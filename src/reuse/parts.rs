//! The text of an opening's parts, and the rules under which clang treats it as it would in the
//! main file. They follow its uses of `isInMainFile`, `isInPrimaryFile` and the include stack.

use super::Declined;
use super::cuts::Cut;
use crate::compiler::unit::{END_OF_FILLER, ending, line_directive};
use crate::model::Source;
use crate::model::cxx::{self, is_word_byte};
use bstr::ByteSlice;

/// Takes the place of the program's name in parts that programs of any name share.
pub const ANONYMOUS: &str = "(hiprtc-f3a9c1d7)";

/// An empty file that each part includes at its end. If clang does not open it, the cut lies in a
/// branch that the preprocessor skips.
pub fn end_file(slot: usize) -> String {
    format!("program/(f3a9c1d7 end of slot {slot})")
}

/// The text between two cuts, as a file of its own.
pub fn part(source: &Source, text: &[u8], from: Cut, to: Cut, slot: usize) -> Vec<u8> {
    let name = if to.follows_code { &source.name } else { ANONYMOUS.as_bytes() };
    let start = format!("{}{}", reopen(from), line_directive(from.lines + 1, name));
    let end = format!(
        "#include \"{}\"\n{}",
        end_file(slot).trim_start_matches("program/"),
        "#endif\n".repeat(to.conditionals as usize)
    );
    [start.as_bytes(), &text[from.offset..to.offset], end.as_bytes()].concat()
}

/// The end of the padded main file.
pub fn rest(source: &Source, text: &[u8], from: Cut) -> Vec<u8> {
    let ending = ending(source, &text[from.offset..], from.lines + 1).concat();
    [END_OF_FILLER, reopen(from).as_bytes(), &ending].concat()
}

/// Opens the conditionals around a cut again, each in a branch that is taken.
fn reopen(cut: Cut) -> String {
    let branch = |depth| if cut.in_else >> depth & 1 == 1 { "#if 0\n#else\n" } else { "#if 1\n" };
    (0..cut.conditionals).rev().map(branch).collect()
}

/// Fails if `text`, which clang has read before `cut`, could tell a part from the main file.
pub fn check_opening(text: &[u8], cut: Cut) -> Result<(), Declined> {
    let text = cxx::without_splices(text);
    if ["__BASE_FILE__", "__INCLUDE_LEVEL__"].iter().any(|name| text.contains_str(name)) {
        return Err(Declined::AsksForItsPlace);
    }
    check_warnings(&text, cut)
}

/// The same for clang's scratch space, which holds each token that it has pasted and the text of
/// each `_Pragma` that it has run. Only code can bring such a pragma into a part.
pub fn check_scratch_space(text: &[u8], cut: Cut) -> Result<(), Declined> {
    let is_there = |word: &&str| cut.follows_code && cxx::mentions(text, word.as_bytes());
    match ["system_header", "once", "hdrstop"].into_iter().find(is_there) {
        Some(pragma) => Err(Declined::NeedsMainFile(pragma.into())),
        None => check_opening(text, cut),
    }
}

/// Fails if `text`, wherever clang reads it, could ask for warnings that the opening before `cut`
/// gets only in the main file.
pub fn check_warnings(text: &[u8], cut: Cut) -> Result<(), Declined> {
    let found = if text.contains_str("restrict_expansion") {
        "restrict_expansion"
    } else if (cut.follows_code || cut.follows_define) && may_turn_warnings_on(text) {
        "#pragma clang diagnostic"
    } else {
        return Ok(());
    };
    Err(Declined::NeedsMainFile(found.into()))
}

/// Several optional warnings come only for the main file's declarations and macros.
fn may_turn_warnings_on(text: &[u8]) -> bool {
    let is_gap = |byte: &u8| !is_word_byte(*byte);
    text.find_iter("diagnostic").any(|at| {
        let (before, after) = (&text[..at], &text[at + "diagnostic".len()..]);
        let last = before.rsplit(is_gap).find(|word| !word.is_empty()).unwrap_or_default();
        let next = after.split(is_gap).find(|word| !word.is_empty()).unwrap_or_default();
        after.first().is_some_and(is_gap)
            && match next {
                b"push" | b"pop" | b"ignored" => false,
                b"warning" | b"error" | b"fatal" => true,
                _ => matches!(last, b"clang" | b"GCC"),
            }
    })
}

/// Fails if the log has a diagnostic that a cut can cause: a file ended too soon or with a pragma
/// still in force, the include depth was one more, or a word of our directives was poisoned.
/// The places in `log` must have the program's name again.
pub fn check_log(log: &str) -> Result<(), Declined> {
    const SIGNS: [&str; 10] = [
        "unterminated",
        "within macro arguments",
        "without #if",
        "pragma-pack",
        "assume_nonnull",
        "nullability-completeness",
        "#include files inside",
        "nested too deeply",
        "include_next",
        "poisoned",
    ];
    if log.contains(ANONYMOUS) {
        return Err(Declined::SeeksItsName);
    }
    let mut diagnostics =
        log.lines().filter(|line| line.contains(" error: ") || line.contains(" warning: "));
    let sign = diagnostics.find_map(|line| SIGNS.iter().find(|sign| line.contains(*sign)));
    sign.map_or(Ok(()), |sign| Err(Declined::NeedsMainFile((*sign).into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pragmas_that_could_single_out_the_main_file_are_refused() {
        let cut = Cut { follows_code: true, ..Cut::default() };
        for (text, is_fine) in [
            ("#pragma clang diagnostic ignored \"-Wall\" // no diagnostic is required", true),
            ("#pragma GCC system_header", true),
            ("#pragma clang diagnostic error \"-Wunused\"", false),
            ("#define D(kind) _Pragma(S(GCC diagnostic kind))", false),
            ("int level = __INCLUDE_\\ \r\nLEV??/\nEL__;", false),
            ("#pragma clang restrict_expansion(A)", false),
        ] {
            assert_eq!(check_opening(text.as_bytes(), cut).is_ok(), is_fine, "{text}");
        }
    }

    #[test]
    fn a_part_and_the_rest_keep_their_lines_and_conditionals() {
        let text = b"#if A\n#else\n#if B\nint a;\n#endif\n#endif\n";
        let source = Source { name: "a.hip".into(), ..Source::default() };
        let cuts: Vec<_> = super::super::cuts::all(text, usize::MAX).collect();
        let end = "#include \"(f3a9c1d7 end of slot 3)\"\n#endif\n";
        assert_eq!(
            part(&source, text, Cut::default(), cuts[0], 3).as_bstr(),
            format!("#line 1 \"{ANONYMOUS}\"\n#if A\n{end}")
        );
        assert_eq!(
            part(&source, text, cuts[2], cuts[4], 3).as_bstr(),
            format!("#if 0\n#else\n#if 1\n#line 4 \"a.hip\"\nint a;\n#endif\n{end}")
        );
        assert_eq!(
            rest(&source, text, cuts[4]).as_bstr(),
            "*/\n#if 0\n#else\n#line 6 \"a.hip\"\n#endif\n"
        );
    }

    #[test]
    fn a_pragma_matters_only_after_the_text_that_it_can_affect() {
        let directives = Cut::default();
        let cuts = [
            directives,
            Cut { follows_define: true, ..directives },
            Cut { follows_code: true, ..directives },
        ];
        for (scratch_space, is_fine) in [
            ("once", [true, true, false]),
            ("X diagnostic warning", [true, false, false]),
            ("clang diagnostics", [true; 3]),
            ("__BASE_FILE__", [false; 3]),
        ] {
            let check = |cut| check_scratch_space(scratch_space.as_bytes(), cut).is_ok();
            assert_eq!(cuts.map(check), is_fine, "{scratch_space}");
        }
    }

    #[test]
    fn a_diagnostic_that_a_cut_can_cause_is_refused() {
        for (log, is_fine) in [
            ("a:1:1: error: unknown type name", true),
            ("    1 | int unterminated;", true),
            ("a:1:1: error: unterminated conditional directive", false),
            ("a:1:1: warning: a [-Wpragma-pack]", false),
            (ANONYMOUS, false),
        ] {
            assert_eq!(check_log(log).is_ok(), is_fine, "{log}");
        }
    }
}
