//! The places at which a program can be cut, in one pass over its text.
//!
//! The parser's state carries over a cut, so only the preprocessor's matters. A file cannot end
//! inside a comment, a literal, a macro's arguments or a conditional; macros can hide the third
//! from this scan, and [`parts`](super::parts) catches that. Cuts keep out of declarations too, so
//! that no diagnostic underlines text on both sides of one.

use crate::model::cxx::{self, Token, TokenKind};
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

/// Trigraphs and a digraph that clang may replace, and our lexer does not.
const ALTERNATIVE_SPELLINGS: [&str; 4] = ["??/", "??=", "??'", "%:"];

/// Clang can warn of a `#line` above this.
const LAST_LINE: usize = 32767;

/// These act differently in the main file, or tie a state to their file.
const MAIN_FILE_WORDS: [&str; 5] =
    ["_Pragma", "__has_include_next", "_Nonnull", "_Nullable", "_Null_unspecified"];

/// The pragmas that are known to act alike in any file.
const PRAGMAS: [&str; 17] = [
    "unroll",
    "nounroll",
    "push_macro",
    "pop_macro",
    "STDC",
    "clang loop",
    "clang fp",
    "clang force_cuda_host_device",
    "clang optimize",
    "clang attribute",
    "clang deprecated",
    "clang diagnostic",
    "GCC diagnostic",
    "GCC visibility",
    "GCC poison",
    "GCC unroll",
    "omp",
];

/// The start of a line. The default is the start of the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    pub offset: usize,
    /// The number of the line before it, as `#line` has set that.
    pub lines: usize,
    pub includes: usize,
    /// There is more before it than includes, conditionals and macros. Only such text can see the
    /// program's name, or draw the warnings that the main file's declarations get.
    pub follows_code: bool,
    pub follows_define: bool,
    /// The open conditionals, and a bit for each that is in its `#else`, the innermost lowest.
    pub conditionals: u32,
    pub in_else: u32,
}

/// Every cut up to `limit`, and beyond it those that follow no code.
pub fn all(text: &[u8], limit: usize) -> impl Iterator<Item = Cut> {
    let mut scanner = Scanner::default();
    let mut tokens = cxx::tokens(text);
    let mut directive = Vec::new();
    std::iter::from_fn(move || {
        loop {
            let token = tokens.next().filter(|token| token.kind != TokenKind::Unterminated)?;
            if token.start >= limit && scanner.cut.follows_code {
                return None;
            } else if token.kind == TokenKind::Newline {
                scanner.end_line(&text[scanner.cut.offset..token.end()], &directive).ok()?;
                scanner.read_directive(&directive).ok()?;
                directive.clear();
                if std::mem::take(&mut scanner.has_content) && scanner.is_between_declarations() {
                    return Some(scanner.cut);
                }
            } else if MAIN_FILE_WORDS.iter().any(|word| token.text == word.as_bytes())
                // Clang takes some other bytes for spaces, and so may see a directive.
                || token.kind != TokenKind::Literal && !token.text.iter().all(u8::is_ascii_graphic)
            {
                return None;
            } else if directive.is_empty() && (scanner.has_code_on_line || token.text != b"#") {
                scanner.read_code(token).ok()?;
            } else if directive.len() < 4 {
                directive.push(token.text);
            }
        }
    })
    .fuse()
}

/// No cut can follow.
struct Stop;

#[derive(Default)]
struct Scanner {
    cut: Cut,
    /// The current line has code or a directive. No cut follows a blank line or a comment.
    has_content: bool,
    has_code_on_line: bool,
    declaration: Declaration,
    /// The open brackets. Those of namespaces and `extern "C"` do not count.
    brackets: usize,
    /// For each open conditional, the open brackets at its start. Each branch starts from there.
    brackets_at_conditional: Vec<usize>,
}

/// How the declaration that is under way has begun.
#[derive(Clone, Copy, Default, PartialEq)]
enum Declaration {
    #[default]
    None,
    Namespace,
    /// Its last token is a literal, as in `extern "C"`.
    Linkage,
    Other,
}

impl Scanner {
    fn is_between_declarations(&self) -> bool {
        self.declaration == Declaration::None && self.brackets == 0
    }

    /// Moves past a line, unless clang may split it into other tokens than we did.
    fn end_line(&mut self, line: &[u8], directive: &[&[u8]]) -> Result<(), Stop> {
        let newlines = line.iter().filter(|byte| **byte == b'\n').count();
        // Clang ends a line at a lone carriage return too.
        let has_lone_return = line.find_iter("\r").any(|at| line.get(at + 1) != Some(&b'\n'));
        let has_alternative = line.find_byteset("?%").is_some()
            && ALTERNATIVE_SPELLINGS.iter().any(|mark| line.contains_str(mark));
        // In a header's name or a message, `/*` starts no comment.
        let has_false_comment = newlines > 1
            && matches!(directive, [_, b"include" | b"error" | b"warning", ..])
            && line.trim_ascii_start().starts_with(b"#");
        self.cut.offset += line.len();
        self.cut.lines += newlines;
        self.has_code_on_line = false;
        let may_lex_differently =
            has_lone_return || has_alternative || has_false_comment || splices_a_token(line);
        if may_lex_differently || self.cut.lines >= LAST_LINE { Err(Stop) } else { Ok(()) }
    }

    /// Takes a directive's first tokens.
    fn read_directive(&mut self, tokens: &[&[u8]]) -> Result<(), Stop> {
        let [_, name, words @ ..] = tokens else { return Ok(()) };
        let (cut, conditionals) = (&mut self.cut, &mut self.brackets_at_conditional);
        match *name {
            b"if" | b"ifdef" | b"ifndef" if cut.conditionals < u32::BITS => {
                conditionals.push(self.brackets);
                cut.in_else <<= 1;
            }
            b"else" | b"elif" if cut.in_else & 1 == 0 => {
                self.brackets = *conditionals.last().ok_or(Stop)?;
                cut.in_else |= u32::from(*name == b"else");
            }
            b"endif" => {
                conditionals.pop().ok_or(Stop)?;
                cut.in_else >>= 1;
            }
            b"include" => cut.includes += 1,
            b"define" => cut.follows_define = true,
            b"undef" | b"error" | b"warning" => {}
            b"pragma" if is_known_pragma(words) => cut.follows_code = true,
            // Kernel Tuner has `#line 1` after its settings.
            b"line" if cut.conditionals == 0 => cut.lines = line_number(words).ok_or(Stop)? - 1,
            // Such as `#include_next` and `#pragma once`.
            _ => return Err(Stop),
        }
        cut.conditionals = conditionals.len() as u32;
        self.has_content = true;
        Ok(())
    }

    fn read_code(&mut self, token: Token) -> Result<(), Stop> {
        use Declaration::*;
        self.cut.follows_code = true;
        self.has_content = true;
        self.has_code_on_line = true;
        self.declaration = match (token.text, self.brackets, self.declaration) {
            (b"{", 0, Namespace | Linkage) | (b"}" | b";", 0, _) => None,
            (b"(" | b"[" | b"{", ..) => {
                self.brackets += 1;
                Other
            }
            (b"}", 1, _) => {
                self.brackets = 0;
                None
            }
            (b")" | b"]" | b"}", ..) => {
                self.brackets = self.brackets.checked_sub(1).ok_or(Stop)?;
                Other
            }
            (b"namespace", 0, _) | (_, 0, Namespace) => Namespace,
            (_, 0, _) if token.kind == TokenKind::Literal => Linkage,
            _ => Other,
        };
        Ok(())
    }
}

/// Whether a backslash may join the halves of a word, or of what starts or ends a comment or literal.
fn splices_a_token(line: &[u8]) -> bool {
    let is_half = |byte: &u8| cxx::is_word_byte(*byte) || b"/*\"'\\%".contains(byte);
    line.find_iter("\\").any(|at| {
        let next_line = line[at + 1..].trim_start_with(|c| c != '\n' && c.is_whitespace());
        line[..at].last().is_some_and(is_half)
            && matches!(next_line, [b'\n', next, ..] if is_half(next))
    })
}

/// The operand of a `#line` that names no file.
fn line_number(words: &[&[u8]]) -> Option<usize> {
    let [digits @ [b'1'..=b'9', ..]] = words else { return None };
    digits.to_str().ok()?.parse().ok().filter(|number| *number < LAST_LINE)
}

fn is_known_pragma(words: &[&[u8]]) -> bool {
    let starts = |known: &&str| {
        known.split(' ').map(str::as_bytes).eq(words.iter().copied().take(known.split(' ').count()))
    };
    PRAGMAS.iter().any(starts)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `|` marks each cut.
    #[test]
    fn cuts_lie_between_declarations_until_something_needs_the_main_file() {
        for marked in [
            "#include <a>\n|// note\n\nint a;\n|int f() {\nint b;\n}\n|int c",
            "namespace a::b {\n|extern \"C\" {\n|int a[] = {\n1 };\n|}\n|}\n|",
            "F(\nint a;\n)\n;\n|/*\n;\n*/ int b; \\\nint c;\r\n|",
            "#if A\n|void f() {\n#else\nvoid g() {\n#endif\n}\n|",
            "#pragma clang fp contract(off)\n|#pragma once\nint a;\n",
            "int a;\n|#line 3\n|#line 4 \"b\"\nint b;\n",
            "#if A\n|#elif B\n|#else\n|#else\n#endif\n",
            "int a;\n|#endif\nint b;\n",
            "#undef A\n|#error a\n|#\n#include_next <a>\n",
            "int a = 5 % 2 ? 1 : 0;\n|%:line 4\nint b;\n",
            "int a;\n|);\nint b;\n",
            "auto a = \"\u{e9}\"\n;\n|int b; # c;\n|",
            "#if A\n|#line 4\n#endif\n",
            "int a;\n|_Pragma(\"x\");\nint b;\n",
            "int a;\n|// ??/\nint b;\nint c;\n",
            "int a;\n|int b;\rint c;\n",
            "int a; // \u{e9}\n|\u{a0}#line 4\nint b;\n",
            "int a;\n|/\\\n* ;\n*/ int b;\n",
            "int a;\n|#warning a/*\n#line 4 // */\nint b;\n",
        ] {
            let text = marked.replace('|', "");
            let mut found = text.clone();
            let cuts: Vec<_> = all(text.as_bytes(), usize::MAX).collect();
            cuts.iter().rev().for_each(|cut| found.insert(cut.offset, '|'));
            assert_eq!(found, marked);
            assert!(cuts.iter().all(|cut| cut.lines == text[..cut.offset].matches('\n').count()));
        }
    }

    #[test]
    fn past_the_limit_only_directives_are_read() {
        let text = b"#include <a>\n#ifdef A\n#else\n#include <b>\nint a;\nint b;\n";
        let last = all(text, 0).last().unwrap();
        assert_eq!(
            (last.includes, last.conditionals, last.in_else, last.follows_code),
            (2, 1, 1, false)
        );
        assert_eq!(all(text, text.len() - 1).last().unwrap().lines, 5);
    }

    #[test]
    fn line_directives_set_the_count_up_to_clangs_limit() {
        for (text, expected) in [
            ("#line 7\nint a;\n", &[6, 7][..]),
            ("#line 32766\nint a;\nint b;\n", &[32765, 32766]),
            ("#line 32767\n", &[]),
            ("#line 0\n", &[]),
        ] {
            let lines: Vec<_> = all(text.as_bytes(), usize::MAX).map(|cut| cut.lines).collect();
            assert_eq!(lines, expected, "{text}");
        }
    }

    #[test]
    fn each_open_conditional_has_a_bit_for_its_else() {
        let text = b"#if A\n#else\n#if B\n#elif C\n#else\n#endif\n#endif\n";
        let found: Vec<_> = all(text, 0).map(|cut| (cut.conditionals, cut.in_else)).collect();
        assert_eq!(found, [(1, 0), (1, 1), (2, 2), (2, 2), (2, 3), (1, 1), (0, 0)]);
        assert_eq!(all("#if A\n".repeat(40).as_bytes(), 0).count(), 32);
    }
}
