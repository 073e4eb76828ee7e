//! The places at which a program can be cut into an opening, which is precompiled, and the rest.
//!
//! This reads the text without preprocessing it, so it can be wrong. An opening that ends in the
//! wrong place fails to compile, or fails its comparison with a plain compile.

use crate::model::cxx::{self, Kind, Token};
use bstr::ByteSlice;

/// An `#include` is taken to cost as much as this many bytes of text.
const INCLUDE_WEIGHT: usize = 20_000;
const MOST_SCOPES: usize = 32;

/// The start of a line between two declarations. The default is the start of the program.
#[derive(Clone, Debug, Default)]
pub struct Cut {
    pub offset: usize,
    /// A guess at the cost of parsing all before it, in bytes.
    pub weight: usize,
    pub follows_include: bool,
    line: usize,
    /// The heads of the namespaces and `extern "C"` blocks that are open.
    scopes: Vec<Vec<u8>>,
    conditionals: usize,
}

impl Cut {
    /// The text before the cut and then `marker`, with all that is open closed.
    pub fn opening(&self, text: &[u8], marker: &str) -> Vec<u8> {
        let closers = "#endif\n".repeat(self.conditionals) + &"}\n".repeat(self.scopes.len());
        [&text[..self.offset], marker.as_bytes(), closers.as_bytes()].concat()
    }

    /// What goes before the rest, to open it all again.
    pub fn head(&self) -> Vec<u8> {
        if self.offset == 0 {
            return Vec::new();
        }
        let directives =
            format!("\n{}#line {}\n", "#if 1\n".repeat(self.conditionals), self.line + 1);
        [self.scopes.concat(), directives.into()].concat()
    }
}

/// Every cut, in order.
pub fn all(text: &[u8]) -> impl Iterator<Item = Cut> {
    let mut scanner = Scanner::default();
    let mut tokens = cxx::tokens(text);
    let mut line = Vec::new();
    std::iter::from_fn(move || {
        loop {
            let token = tokens.next()?;
            if token.kind != Kind::Newline {
                line.push(token);
                continue;
            }
            let passed = &text[scanner.place.offset..token.end()];
            // Clang ends a line at a lone carriage return too.
            if passed.find_iter("\r").any(|at| passed.get(at + 1) != Some(&b'\n')) {
                return None;
            }
            scanner.place.offset = token.end();
            scanner.place.line += passed.find_iter("\n").count();
            scanner.place.weight += passed.len();
            let is_blank = line.is_empty();
            scanner.read_line(&line)?;
            line.clear();
            if !is_blank && scanner.is_between_declarations() {
                let cut = scanner.place.clone();
                scanner.place.follows_include = false;
                return Some(cut);
            }
        }
    })
}

/// A few hundred cuts at most. Programs that start with the same text agree on those within it.
pub fn sparse(text: &[u8]) -> impl Iterator<Item = Cut> {
    let mut last_weight = 0;
    all(text).filter(move |cut| {
        let gain = cut.weight - last_weight;
        let is_kept =
            gain >= (cut.weight / 32).max(1024) && (cut.follows_include || gain >= cut.offset / 16);
        if is_kept {
            last_weight = cut.weight;
        }
        is_kept
    })
}

#[derive(Default)]
struct Scanner<'a> {
    place: Cut,
    /// The tokens of the declaration that is under way, outside of its brackets.
    declaration: Vec<&'a [u8]>,
    brackets: usize,
    /// For each open conditional, the open brackets at its start. Each branch starts from there.
    brackets_at_conditional: Vec<usize>,
    /// Pragmas that were pushed and not popped. A precompiled header does not keep their stacks.
    pushes: usize,
}

impl<'a> Scanner<'a> {
    fn is_between_declarations(&self) -> bool {
        self.declaration.is_empty() && self.brackets == 0 && self.pushes == 0
    }

    /// `None` if nothing after this line can be followed.
    fn read_line(&mut self, line: &[Token<'a>]) -> Option<()> {
        match line {
            [hash, name, words @ ..] if hash.text == b"#" => self.read_directive(name, words),
            [hash] if hash.text == b"#" => Some(()),
            _ => line.iter().try_for_each(|token| self.read_token(token.text)),
        }
    }

    fn read_directive(&mut self, name: &Token, words: &[Token]) -> Option<()> {
        let has = |prefix: &str| words.iter().take(4).any(|word| word.text.starts_with_str(prefix));
        match name.text {
            b"if" | b"ifdef" | b"ifndef" => self.brackets_at_conditional.push(self.brackets),
            b"else" | b"elif" | b"elifdef" | b"elifndef" => {
                self.brackets = *self.brackets_at_conditional.last()?
            }
            b"endif" => drop(self.brackets_at_conditional.pop()?),
            b"include" => {
                self.place.weight += INCLUDE_WEIGHT;
                self.place.follows_include = true;
            }
            b"pragma" if has("push") => self.pushes += 1,
            b"pragma" if has("pop") => self.pushes = self.pushes.checked_sub(1)?,
            // These change places or names, which the rest would have to repeat.
            b"line" => return None,
            _ if name.kind == Kind::Number => return None,
            _ => {}
        }
        self.place.conditionals = self.brackets_at_conditional.len();
        (self.place.conditionals <= MOST_SCOPES).then_some(())
    }

    fn read_token(&mut self, token: &'a [u8]) -> Option<()> {
        match (token, self.brackets) {
            (b"{", 0) if self.opens_scope() => {
                self.declaration.push(token);
                self.place.scopes.push(std::mem::take(&mut self.declaration).join(&b' '));
                return (self.place.scopes.len() <= MOST_SCOPES).then_some(());
            }
            (b"}", 0) => {
                self.place.scopes.pop()?;
                self.declaration.clear();
            }
            (b";", 0) => self.declaration.clear(),
            (b"(" | b"[" | b"{", _) => self.brackets += 1,
            (b")" | b"]" | b"}", _) => {
                self.brackets = self.brackets.checked_sub(1)?;
                if self.brackets == 0 {
                    self.close_brackets(token);
                }
            }
            (_, 0) => self.declaration.push(token),
            _ => {}
        }
        Some(())
    }

    /// A function ends with its body. A type or an initialiser goes on to a semicolon.
    fn close_brackets(&mut self, closer: &'a [u8]) {
        if closer == b"}" && self.declaration.contains(&&b")"[..]) {
            self.declaration.clear();
        } else {
            self.declaration.push(closer);
        }
    }

    fn opens_scope(&mut self) -> bool {
        match self.declaration[..] {
            [b"extern", language] => language.starts_with(b"\""),
            [b"namespace"] | [b"namespace", _] | [b"inline", b"namespace", _] => true,
            [b"namespace", outer, b":", b":", inner] => {
                self.declaration = vec![b"namespace", outer, b"::", inner];
                true
            }
            _ => false,
        }
    }
}
