//! Name expressions: the C++ text by which a caller asks for the symbol of a kernel or variable.

use crate::error::{ErrorKind, Result};
use crate::formats::cxx::{self, Kind};
use bstr::{BString, ByteSlice};
use cpp_demangle::{DemangleOptions, Symbol};
use serde::{Deserialize, Serialize};

/// Each expression's address goes into a variable that has this name and a number from 1.
/// The variables are part of the code object, so their name and shape are those that AMD's has.
pub const VARIABLE_PREFIX: &str = "__amdgcn_name_expr_";

/// In the compiler's eyes each variable has a file of its own, with this name and the number.
pub const FILE_PREFIX: &str = "<name expression ";

/// An expression as the caller wrote it, less a leading `&`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameExpression(pub BString);

impl NameExpression {
    pub fn new(text: &[u8]) -> Result<Self> {
        if key(text).is_empty() {
            return Err(ErrorKind::InvalidInput.because("a name expression is empty"));
        }
        Ok(Self(text.strip_prefix(b"&").unwrap_or(text).into()))
    }

    /// The definitions that make the compiler emit this expression's address.
    pub fn definitions(&self, number: usize) -> Vec<u8> {
        let variable = format!("{VARIABLE_PREFIX}{number}");
        let (tokens, is_address) = self.operand().unwrap_or(("/* unbalanced */".into(), false));
        // Older clangs pick no overload of a kernel in the initialiser of a device variable.
        let (prelude, address) = if is_address {
            let picked = format!("{VARIABLE_PREFIX}picked_{number}");
            let head = format!("static const auto {picked} = ");
            ([head.as_bytes(), &tokens, b"; "].concat(), picked.into())
        } else {
            (Vec::new(), [b"&", &tokens[..]].concat())
        };
        let place = format!("\n#line 1 \"{FILE_PREFIX}{number}>\"\n");
        let literal = cxx::string_literal(&self.0);
        let head = format!("static __device__ const void* {variable}[] = {{{literal}, (void*)");
        let tail = format!("}};\nstatic auto {VARIABLE_PREFIX}stub_{number} = {variable};\n");
        [place.as_bytes(), &prelude, head.as_bytes(), &address, tail.as_bytes()].concat()
    }

    /// The tokens as one line, and whether they give an address rather than a name. `None` if
    /// they could leave their place.
    fn operand(&self) -> Option<(Vec<u8>, bool)> {
        let mut line = Vec::new();
        let (mut open, mut first_group_end, mut last_end) = (Vec::new(), None, 0);
        for token in cxx::tokens(&self.0).filter(|token| token.kind != Kind::Newline) {
            if token.start > last_end && !line.is_empty() {
                line.push(b' ');
            }
            line.extend(token.text);
            last_end = token.end();
            match token.text {
                b"(" => open.push(b")"),
                b"[" => open.push(b"]"),
                b"{" => open.push(b"}"),
                b")" | b"]" | b"}" if open.pop()? != token.text => return None,
                b";" | b"#" | b"\\" => return None,
                _ if token.kind == Kind::Unterminated => return None,
                _ => {}
            }
            if open.is_empty() {
                first_group_end.get_or_insert(line.len());
            }
        }
        let is_cast = line.starts_with(b"(") && first_group_end != Some(line.len());
        let is_address = is_cast
            || ["&", "(&", "((", "static_cast<", "static_cast "]
                .iter()
                .any(|s| line.starts_with_str(s));
        open.is_empty().then_some((line, is_address))
    }
}

/// What stays of an expression without its spaces, its comments and a leading `&`.
pub fn key(text: &[u8]) -> Vec<u8> {
    let mut key = Vec::new();
    let mut follows_word = false;
    for token in cxx::tokens(text).filter(|token| token.kind != Kind::Newline) {
        let is_word = matches!(token.kind, Kind::Identifier | Kind::Number);
        if is_word && follows_word {
            key.push(b' ');
        }
        if !(key.is_empty() && token.text == b"&") {
            key.extend(token.text);
        }
        follows_word = is_word;
    }
    key
}

/// The key of the expression that spells `symbol` out, such as `f<int>` for `_Z1fIiEvPT_`.
pub fn key_of_symbol(symbol: &str) -> Vec<u8> {
    let name_only = DemangleOptions::new().no_params().no_return_type();
    let mut name = demangle(symbol, &name_only).into_bytes();
    name.retain(|byte| *byte != b' ');
    name
}

/// The C++ name of `symbol`, or the symbol itself if it has no other.
pub fn demangle(symbol: &str, options: &DemangleOptions) -> String {
    // A dot starts a suffix that the compiler added to keep a static symbol unique.
    let symbol = symbol.split('.').next().unwrap_or(symbol);
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()).flatten();
    parsed
        .and_then(|parsed| parsed.demangle_with_options(options).ok())
        .unwrap_or_else(|| symbol.into())
}
