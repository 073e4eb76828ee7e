//! Name expressions: the C++ text by which a caller asks for the symbol of a kernel or variable.

use crate::error::{ErrorKind, Result};
use crate::model::cxx::{self, TokenKind};
use bstr::{BString, ByteSlice};
use cpp_demangle::{DemangleOptions, Symbol};
use serde::{Deserialize, Serialize};

/// AMD's library puts each expression's text and address into a variable with this name and a
/// number from 1.
const VARIABLE: &str = "__amdgcn_name_expr_";

/// In the compiler's eyes each expression has a file of its own, with this name and the number.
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

    /// The tokens as one line, and whether they give an address rather than a name. `None` if they
    /// could break out of the text that we put around them, as an unmatched bracket or a `;` would.
    fn operand(&self) -> Option<(Vec<u8>, bool)> {
        let mut line = Vec::new();
        let mut closers = Vec::new();
        let mut first_group_end = None;
        let mut last_end = 0;
        for token in cxx::tokens(&self.0).filter(|token| token.kind != TokenKind::Newline) {
            if token.start > last_end && !line.is_empty() {
                line.push(b' ');
            }
            line.extend(token.text);
            last_end = token.end();
            match token.text {
                b"(" => closers.push(b")"),
                b"[" => closers.push(b"]"),
                b"{" => closers.push(b"}"),
                b")" | b"]" | b"}" if closers.pop()? != token.text => return None,
                b";" | b"#" | b"\\" => return None,
                _ if token.kind == TokenKind::Unterminated => return None,
                _ => {}
            }
            if closers.is_empty() {
                first_group_end.get_or_insert(line.len());
            }
        }
        let is_cast = line.starts_with(b"(") && first_group_end != Some(line.len());
        let is_address = is_cast
            || ["&", "(&", "((", "static_cast<", "static_cast "]
                .iter()
                .any(|s| line.starts_with_str(s));
        closers.is_empty().then_some((line, is_address))
    }
}

/// The text that makes the compiler emit a table of each expression's text and address.
///
/// Clang would emit AMD's variables in a random order, and in quadratic time. So the first holds
/// the whole table. The others are empty, and only give the code object AMD's layout.
pub fn definitions(expressions: &[NameExpression]) -> Vec<u8> {
    if expressions.is_empty() {
        return Vec::new();
    }
    let mut picks = Vec::new();
    let mut rows = Vec::new();
    let mut variables = String::new();
    for (number, expression) in (1..).zip(expressions) {
        let place = format!("\n#line 1 \"{FILE_PREFIX}{number}>\"\n");
        let (tokens, is_address) = expression.operand().unwrap_or_default();
        // Older clangs cannot resolve an overloaded kernel in the initialiser of a device variable,
        // so a variable outside the table picks the overload.
        let address = if is_address {
            let picked = format!("{VARIABLE}picked_{number}");
            let head = format!("{place}static const auto {picked} = ");
            picks.extend([head.as_bytes(), &tokens, b";"].concat());
            picked.into()
        } else {
            [b"&", &tokens[..]].concat()
        };
        let head = format!("{place}{}, (void*)(", cxx::string_literal(&expression.0));
        rows.extend([head.as_bytes(), &address, b"),"].concat());

        // Clang exports a static device variable that host code uses. With both in one `extern`
        // block, it sees the use before it emits the variable.
        let host_use = format!("static auto {VARIABLE}stub_{number} = {VARIABLE}{number};");
        variables += &match number {
            1 => format!("}};\n{host_use}\n"),
            _ => format!(
                "extern \"C++\" {{ __extension__ static __device__ __attribute__((__used__)) \
                 char {VARIABLE}{number}[0]; {host_use} }}\n"
            ),
        };
    }
    let head =
        format!("\n#line 1 \"{FILE_PREFIX}1>\"\nstatic __device__ const void* {VARIABLE}1[] = {{");
    [picks, head.into(), rows, variables.into()].concat()
}

/// Whether it is the symbol of the table that [`definitions`] makes.
pub fn is_table(symbol: &[u8]) -> bool {
    let number = symbol.split_once_str(VARIABLE).and_then(|(_, end)| end.split_str(".").next());
    number == Some(b"1")
}

/// The form in which expressions are compared: with no comments, no leading `&`, and a space only
/// between two words.
pub fn key(text: &[u8]) -> Vec<u8> {
    let mut key = Vec::new();
    let mut follows_word = false;
    for token in cxx::tokens(text).filter(|token| token.kind != TokenKind::Newline) {
        let is_word = matches!(token.kind, TokenKind::Identifier | TokenKind::Number);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_expression_have_one_key() {
        for (text, expected) in [
            (" & f < unsigned  int , 1 > // why", "f<unsigned int,1>"),
            ("f<&g>\n", "f<&g>"),
            ("&", ""),
        ] {
            assert_eq!(key(text.as_bytes()).as_bstr(), expected, "{text}");
            assert_eq!(NameExpression::new(text.as_bytes()).is_err(), expected.is_empty());
        }
        for (symbol, expected) in [
            ("_Z1fIiEvPT_", "f<int>"),
            ("_Z1fIicEvv", "f<int,char>"),
            ("_ZL1x.static.1", "x"),
            ("i", "i"),
        ] {
            assert_eq!(key_of_symbol(symbol).as_bstr(), expected, "{symbol}");
        }
    }

    #[test]
    fn an_operand_is_one_balanced_line() {
        for (text, expected) in [
            (" f<a[1],\n/**/T{}>", Some(("f<a[1], T{}>", false))),
            ("(f)", Some(("(f)", false))),
            ("(void(*)(int))f", Some(("(void(*)(int))f", true))),
            ("(&f)", Some(("(&f)", true))),
            ("static_cast<T>(f)", Some(("static_cast<T>(f)", true))),
            ("f)", None),
            ("(f", None),
            ("(f]", None),
            ("f;", None),
            ("f\n#if", None),
            ("f /*", None),
        ] {
            let expected =
                expected.map(|(line, is_address)| (line.as_bytes().to_vec(), is_address));
            assert_eq!(NameExpression(text.into()).operand(), expected, "{text}");
        }
    }

    #[test]
    fn the_first_variable_holds_the_whole_table() {
        assert!(definitions(&[]).is_empty());
        let text =
            definitions(&["&f", "(T)g"].map(|text| NameExpression::new(text.as_bytes()).unwrap()));
        for piece in [
            "static const auto __amdgcn_name_expr_picked_2 = (T)g;",
            "#line 1 \"<name expression 1>\"\n\"f\", (void*)(&f),",
            "\"(T)g\", (void*)(__amdgcn_name_expr_picked_2),};\n",
            "char __amdgcn_name_expr_2[0];",
        ] {
            assert!(text.contains_str(piece), "{piece}");
        }
        let symbols = ["_ZL20__amdgcn_name_expr_1.static.a", "__amdgcn_name_expr_12", "f"];
        assert_eq!(symbols.map(|symbol| is_table(symbol.as_bytes())), [true, false, false]);
    }
}
