//! Just enough of a C++ lexer to tell names and brackets from comments and literals.

use bstr::ByteSlice;
use std::fmt::Write;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Identifier,
    Number,
    Literal,
    /// A literal or comment that lacks its end.
    Unterminated,
    /// One byte of punctuation.
    Punctuation,
    /// The end of a line that no backslash or comment continues.
    Newline,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub start: usize,
    pub text: &'a [u8],
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

pub fn tokens(text: &[u8]) -> impl Iterator<Item = Token<'_>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        while position < text.len() {
            let start = position;
            let (kind, length) = next(&text[start..]);
            position += length;
            if let Some(kind) = kind {
                return Some(Token { kind, start, text: &text[start..position] });
            }
        }
        None
    })
}

pub fn identifiers(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    tokens(text).filter(|token| token.kind == TokenKind::Identifier).map(|token| token.text)
}

/// Whether `word` stands anywhere in `text`, comments and literals included.
pub fn mentions(text: &[u8], word: &[u8]) -> bool {
    let joins = |byte: Option<&u8>| byte.is_some_and(|b| b.is_ascii_alphanumeric() || *b == b'_');
    text.find_iter(word).any(|at| !joins(text[..at].last()) && !joins(text.get(at + word.len())))
}

/// The text with each line that ends in a backslash, or in its trigraph, joined to the next.
pub fn without_splices(text: &[u8]) -> Vec<u8> {
    let text = text.replace("??/", "\\");
    let mut pieces = text.split_str("\\");
    let mut joined = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let spaces = piece.find_not_byteset(" \t\x0b\x0c").unwrap_or(piece.len());
        match &piece[spaces..] {
            [b'\r', b'\n', rest @ ..] | [b'\n', b'\r', rest @ ..] | [b'\r' | b'\n', rest @ ..] => {
                joined.extend(rest);
            }
            _ => joined.extend([b"\\", piece].concat()),
        }
    }
    joined
}

/// A string literal that holds exactly `bytes`.
pub fn string_literal(bytes: &[u8]) -> String {
    let mut literal = String::from('"');
    for &byte in bytes {
        match byte {
            b' '..=b'~' if !b"\"\\?".contains(&byte) => literal.push(byte.into()),
            _ => write!(literal, "\\{byte:03o}").expect("a string takes any text"),
        }
    }
    literal + "\""
}

/// The kind and length of what `rest` starts with. Spaces and comments have no kind.
fn next(rest: &[u8]) -> (Option<TokenKind>, usize) {
    let ended = |kind, end: Option<usize>| match end {
        Some(end) => (kind, end),
        None => (Some(TokenKind::Unterminated), rest.len()),
    };
    match rest {
        [b'\n', ..] => (Some(TokenKind::Newline), 1),
        [b' ' | b'\t' | b'\r' | 0x0b | 0x0c, ..] => (None, 1),
        [b'\\', ..] if let Some(length) = splice(rest) => (None, length),
        [b'/', b'/', ..] => (None, line_end(rest)),
        [b'/', b'*', body @ ..] => ended(None, body.find("*/").map(|at| at + 4)),
        [b'"' | b'\'', ..] => quoted(rest),
        [b'0'..=b'9', ..] => (Some(TokenKind::Number), number(rest)),
        [first, ..] if is_word_byte(*first) => {
            let length = rest.iter().take_while(|byte| is_word_byte(**byte)).count();
            match rest.split_at(length) {
                (b"R" | b"LR" | b"uR" | b"UR" | b"u8R", [b'"', body @ ..]) => {
                    ended(Some(TokenKind::Literal), raw_string(body).map(|end| length + 1 + end))
                }
                _ => (Some(TokenKind::Identifier), length),
            }
        }
        _ => (Some(TokenKind::Punctuation), 1),
    }
}

pub fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || !byte.is_ascii()
}

/// The length of a backslash that ends a line. Clang allows spaces after it.
fn splice(rest: &[u8]) -> Option<usize> {
    let end = 1 + rest[1..].iter().take_while(|byte| b" \t\r".contains(byte)).count();
    (rest.get(end) == Some(&b'\n')).then_some(end + 1)
}

fn line_end(rest: &[u8]) -> usize {
    let is_spliced =
        |end: &usize| rest[..*end].iter().rfind(|byte| !b" \t\r".contains(byte)) == Some(&b'\\');
    rest.find_iter("\n").find(|end| !is_spliced(end)).unwrap_or(rest.len())
}

fn quoted(rest: &[u8]) -> (Option<TokenKind>, usize) {
    let mut end = 1;
    while let Some(&byte) = rest.get(end) {
        match byte {
            b'\n' => break,
            b'\\' => end += splice(&rest[end..]).unwrap_or(2),
            _ if byte == rest[0] => return (Some(TokenKind::Literal), end + 1),
            _ => end += 1,
        }
    }
    (Some(TokenKind::Unterminated), end.min(rest.len()))
}

fn number(rest: &[u8]) -> usize {
    let continues = |at: &usize| match rest[*at] {
        b'\'' => rest.get(at + 1).is_some_and(|byte| is_word_byte(*byte)),
        byte => is_word_byte(byte) || byte == b'.',
    };
    (0..rest.len()).take_while(continues).count()
}

/// The length of `delimiter( ... )delimiter"`.
fn raw_string(body: &[u8]) -> Option<usize> {
    let delimiter = &body[..body.iter().take(17).position(|byte| *byte == b'(')?];
    let closer = [b")", delimiter, b"\""].concat();
    Some(body.find(&closer)? + closer.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use TokenKind::*;

    #[test]
    fn comments_and_splices_part_tokens_and_literals_hide_them() {
        let cases: &[(&str, &[(TokenKind, &str)])] = &[
            (
                "a$_1\té+\n",
                &[(Identifier, "a$_1"), (Identifier, "é"), (Punctuation, "+"), (Newline, "\n")],
            ),
            ("1'000.5f'+", &[(Number, "1'000.5f"), (Unterminated, "'+")]),
            ("/* a\n */b", &[(Identifier, "b")]),
            ("/*/ a", &[(Unterminated, "/*/ a")]),
            ("// a \\ \nb\nc", &[(Newline, "\n"), (Identifier, "c")]),
            ("\\  \r\na\\b", &[(Identifier, "a"), (Punctuation, "\\"), (Identifier, "b")]),
            (r#""a\"'"'"'"#, &[(Literal, r#""a\"'""#), (Literal, "'\"'")]),
            ("\"a\\ \nb\"", &[(Literal, "\"a\\ \nb\"")]),
            (r#""abcdef\n"g"#, &[(Literal, r#""abcdef\n""#), (Identifier, "g")]),
            ("\"a\nb", &[(Unterminated, "\"a"), (Newline, "\n"), (Identifier, "b")]),
            ("\"\\", &[(Unterminated, "\"\\")]),
            ("u8R\"x()\")x\"a", &[(Literal, "u8R\"x()\")x\""), (Identifier, "a")]),
            ("R\"(a\"", &[(Unterminated, "R\"(a\"")]),
            ("AR\"(\"", &[(Identifier, "AR"), (Literal, "\"(\"")]),
        ];
        for (text, expected) in cases {
            let found = tokens(text.as_bytes()).take(10);
            let found: Vec<_> =
                found.map(|token| (token.kind, &text[token.start..token.end()])).collect();
            assert_eq!(found, *expected, "{text:?}");
        }
        assert!(identifiers(b"a + 1 \"b\" c").eq([b"a", b"c"]));
    }

    #[test]
    fn a_mention_is_a_whole_word() {
        for (text, expected) in [
            ("abc", true),
            ("// (abc)", true),
            ("_abc", false),
            ("abc1", false),
            ("xabc abc", true),
        ] {
            assert_eq!(mentions(text.as_bytes(), b"abc"), expected, "{text}");
        }
    }

    #[test]
    fn only_a_backslash_at_the_end_of_a_line_joins_lines() {
        for (text, expected) in
            [("a\\\nb", "ab"), ("a??/ \r\nb", "ab"), ("a\\\rb", "ab"), ("a\\ b\n", "a\\ b\n")]
        {
            assert_eq!(without_splices(text.as_bytes()).as_bstr(), expected, "{text:?}");
        }
    }

    #[test]
    fn a_string_literal_escapes_all_that_clang_could_misread() {
        assert_eq!(string_literal(b"a \"\\?\n\xff1"), r#""a \042\134\077\012\3771""#);
    }
}
