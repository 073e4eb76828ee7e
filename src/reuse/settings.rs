//! The `#define` lines that a program starts with, as autotuners write them.
//!
//! Only other definitions come before one, and definitions of different names commute. So it acts
//! as a `-D` option does, and can be defined late by the rule in [`macros`](super::macros).

use super::cuts::{self, Cut};
use super::parts;
use crate::model::cxx::{self, TokenKind};
use bstr::ByteSlice;

/// Clang can warn of a `#define` of these, though they are not in its identifier table at the start:
/// the contextual keywords and the standard attributes.
const RESERVED: &str = "final override import module assume carries_dependency deprecated \
    fallthrough indeterminate likely maybe_unused no_unique_address nodiscard noreturn unlikely";

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub name: &'a [u8],
    /// What follows the name.
    pub value: &'a [u8],
    /// The whole line, without its end.
    pub directive: &'a [u8],
    /// The first is 1.
    pub line: usize,
}

/// The leading definitions that take one line each, and whose name is defined only once.
pub fn all(text: &[u8]) -> Vec<Setting<'_>> {
    let mut settings = Vec::new();
    let mut start = 0;
    for cut in cuts::all(text, 0) {
        let Some(setting) = read(&text[start..cut.offset], cut.lines) else { break };
        settings.push(setting);
        start = cut.offset;
    }
    settings.sort_by_key(|setting| setting.name);
    let by_name = settings.chunk_by(|left, right| left.name == right.name);
    by_name.filter(|same| same.len() == 1 && same[0].is_plain()).map(|same| same[0]).collect()
}

/// The definition that `text` holds after any blank lines and comments. It ends on `line`.
fn read(text: &[u8], line: usize) -> Option<Setting<'_>> {
    let blank = cxx::tokens(text).take_while(|token| token.kind == TokenKind::Newline);
    let directive = text[blank.last().map_or(0, |last| last.end())..].strip_suffix(b"\n")?;
    let directive = directive.strip_suffix(b"\r").unwrap_or(directive);
    let mut tokens = cxx::tokens(directive);
    let [hash, keyword, name] = [tokens.next()?, tokens.next()?, tokens.next()?];
    let value = &directive[name.end()..];
    (hash.text == b"#" && keyword.text == b"define").then_some(Setting {
        name: name.text,
        value,
        directive,
        line,
    })
}

impl Setting<'_> {
    /// Whether the line can move. It must pass the checks of an opening here, as they will not see
    /// it later. And it must draw no warning, as a pragma in the opening could silence that.
    fn is_plain(&self) -> bool {
        let anywhere = Cut { follows_code: true, ..Cut::default() };
        matches!(self.value, [] | [b' ' | b'\t' | b'(', ..])
            && !RESERVED.split(' ').any(|word| word.as_bytes() == self.name)
            && self.directive.find_byteset("\n'\"").is_none()
            && parts::check_opening(self.directive, anywhere).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_end_at_the_first_line_of_another_kind() {
        for (text, expected) in [
            ("// note\n\n#define A 1\r\n/*\n*/\n # define B(x) x // b\nint a;\n", "A:3 B:6"),
            ("#define A\n#include <a>\n#define B\n", "A:1"),
            ("#define A\n#undef A\n#define B\n", "A:1"),
            ("#define A 1\n#define B \\\n 1\n#define A 2\n#define C 1\n#define D", "C:5"),
            ("#define A+1\n#define B 'b'\n#define C __BASE_FILE__\n", ""),
            ("#define likely(x) x\n#define final\n#define like 1\n", "like:3"),
            ("#if 0\n#define A\n#endif\n", ""),
            ("struct S\n#define A\n{};\n", ""),
        ] {
            let show = |one: &Setting| format!("{}:{}", one.name.as_bstr(), one.line);
            let found: Vec<_> = all(text.as_bytes()).iter().map(show).collect();
            assert_eq!(found.join(" "), expected, "{text}");
        }
    }
}
