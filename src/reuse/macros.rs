//! Moving `-D` options behind text that cannot tell.
//!
//! The rule: a macro makes no difference to text that cannot name it. Text can name it only if it
//! holds the name, or can paste tokens and holds pieces of which the name is a concatenation.

use super::Declined;
use crate::model::cxx::is_word_byte;
use crate::model::options::Flag;
use crate::model::{Compile, Product, Role};
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};

/// Longer names, and the macros of a command line with more, stay where they are. That bounds the
/// time that the tests below take.
const LONGEST_NAME: usize = 128;
const MOST_MACROS: usize = 1024;

/// The words in the values of clang's own macros, apart from digits and reserved names.
const PREDEFINED_WORDS: &str = "char short int long signed unsigned L LL U UL ULL F F16 BF16 e";

/// Moved macros are defined from this line of the command line on, which tells them in a log.
const FIRST_LINE: &str = "1000000";

/// Opened where a macro that is about to be defined is one of clang's own.
pub const ALARM_FILE: &str = "program/(predefined)";

/// The words of some text, in comments and literals too, as no lexer needs to be right for that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Vocabulary {
    words: HashSet<BString>,
    can_paste: bool,
}

impl Vocabulary {
    pub fn of<'a>(texts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut vocabulary = Self::default();
        texts
            .into_iter()
            .chain([PREDEFINED_WORDS.as_bytes()])
            .for_each(|text| vocabulary.add(text));
        vocabulary
    }

    fn add(&mut self, text: &[u8]) {
        for word in text.split(|byte| !is_word_byte(*byte)).filter(|word| !word.is_empty()) {
            if word.len() <= LONGEST_NAME && !self.words.contains(word.as_bstr()) {
                // Such as `__INT64_C`, which clang defines with `##`.
                self.can_paste |= word.starts_with(b"__") && word.ends_with(b"_C");
                self.words.insert(word.into());
            }
        }
        // A backslash can join two halves of a word, or of `##`.
        let joins = |at: usize| {
            let next = text[at + 1..].trim_start_with(|c| matches!(c, ' ' | '\t'));
            let next_line = next
                .strip_prefix(b"\r\n")
                .or(next.strip_prefix(b"\n"))
                .or(next.strip_prefix(b"\r"));
            let is_solid = |byte: &u8| is_word_byte(*byte) || b"#%:\\".contains(byte);
            text[..at].last().is_some_and(is_solid)
                && next_line.and_then(<[u8]>::first).is_some_and(is_solid)
        };
        self.can_paste |= ["##", "%:", "??=", "??/"].iter().any(|mark| text.contains_str(mark))
            || text.find_iter("\\").any(joins);
    }
}

/// Whether the texts of these vocabularies can name `name` together.
fn can_name(vocabularies: [&Vocabulary; 2], name: &[u8]) -> bool {
    let is_token = |piece: &[u8]| {
        // `__LINE__` and `__COUNTER__` can give any digits.
        piece.iter().all(u8::is_ascii_digit)
            || vocabularies.iter().any(|known| known.words.contains(piece.as_bstr()))
    };
    if !vocabularies.iter().any(|known| known.can_paste) {
        return is_token(name);
    }
    let mut ends = vec![0];
    for end in 1..=name.len() {
        if ends.iter().any(|start| is_token(&name[*start..end])) {
            ends.push(end);
        }
    }
    ends.last() == Some(&name.len())
}

/// The `#define` lines of moved macros, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Macros(BTreeMap<BString, BString>);

impl Macros {
    /// Those of the command line that can come after the built-in header, whose words are given.
    pub fn movable(compile: &Compile, header: &Vocabulary) -> Self {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for flag in &compile.options.flags {
            if let Role::Macro(name) = &flag.role {
                by_name.entry(name).or_default().push(flag);
            }
        }
        // Bitcode holds offsets into the source, and the command line counts as source.
        if by_name.len() > MOST_MACROS || compile.product == Product::Bitcode {
            return Self::default();
        }
        let movable = |(name, flags): (&&BString, &Vec<&Flag>)| {
            let line = definition(name, flags[0])?;
            let agree = flags.iter().all(|flag| definition(name, flag).as_ref() == Some(&line));
            agree.then(|| ((*name).clone(), line))
        };
        let mut moved: BTreeMap<_, _> = by_name.iter().filter_map(movable).collect();
        // The header may expand a macro that stays, and so name what its value does.
        let mut values = Vocabulary::default();
        let mut staying: Vec<_> = by_name
            .keys()
            .filter(|name| !moved.contains_key(**name))
            .map(|name| (*name).clone())
            .collect();
        loop {
            staying
                .iter()
                .flat_map(|name| &by_name[name])
                .for_each(|flag| values.add(&after_dash_d(flag)));
            staying = moved
                .extract_if(.., |name, _| can_name([header, &values], name))
                .map(|(name, _)| name)
                .collect();
            if staying.is_empty() {
                return Self(moved);
            }
        }
    }

    /// The flags that stay on the command line.
    pub fn other_flags<'a>(&self, compile: &'a Compile) -> Vec<&'a Flag> {
        compile.options.flags.iter().filter(|flag| !self.holds(flag)).collect()
    }

    pub fn holds(&self, flag: &Flag) -> bool {
        matches!(&flag.role, Role::Macro(name) if self.0.contains_key(name))
    }

    /// The names whose definitions differ between the two.
    pub fn changes<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a BString> {
        let gone = self.0.keys().filter(|name| !other.0.contains_key(*name));
        let new = other.0.iter().filter(|(name, line)| self.0.get(*name) != Some(line));
        gone.chain(new.map(|(name, _)| name))
    }

    /// Fails unless text that was read under these macros would have done the same under `other`.
    /// Its vocabulary must hold the macros that stayed on the command line.
    pub fn check_change(&self, other: &Self, text: &Vocabulary) -> Result<(), Declined> {
        let kept = self.0.iter().filter(|(name, line)| other.0.get(*name) == Some(line));
        let kept = Vocabulary::of(kept.map(|(_, line)| line.as_slice()));
        let named = self.changes(other).find(|name| can_name([text, &kept], name));
        named.map_or(Ok(()), |name| Err(Declined::MacroChanged(name.clone())))
    }

    /// The directives that turn these macros into `other`.
    pub fn change_to(&self, other: &Self) -> Vec<u8> {
        let alarm = ALARM_FILE.trim_start_matches("program/");
        let mut text = Vec::new();
        for name in self.changes(other) {
            text.extend(match self.0.contains_key(name) {
                true => format!("#undef {name}\n").into_bytes(),
                false => format!("#ifdef {name}\n#include \"{alarm}\"\n#endif\n").into_bytes(),
            });
            text.extend(other.0.get(name).into_iter().flat_map(|line| line.iter()));
        }
        if text.is_empty() {
            return text;
        }
        [format!("#line {FIRST_LINE} \"<command line>\"\n").into_bytes(), text].concat()
    }
}

/// A faulty definition must be reported in its own place, and to its own program alone.
pub fn check_log(log: &str) -> Result<(), Declined> {
    let is_about_one = |line: &str| {
        let Some((number, rest)) =
            line.strip_prefix("<command line>:").and_then(|rest| rest.split_once(':'))
        else {
            return false;
        };
        number.len() == FIRST_LINE.len()
            && rest.split_once(": ").is_some_and(|(_, kind)| !kind.starts_with("note"))
    };
    if log.lines().any(is_about_one) { Err(Declined::MacroCannotMove) } else { Ok(()) }
}

/// A flag's macro with its value, and no `-D` that would run into the name.
pub fn after_dash_d(flag: &Flag) -> Vec<u8> {
    bstr::join(" ", &flag.words)[2..].to_vec()
}

/// The line that `-D` stands for, unless the name is reserved or the line could reach into the next.
fn definition(name: &[u8], flag: &Flag) -> Option<BString> {
    let words = bstr::concat(&flag.words);
    let given = words.strip_prefix(b"-D")?.trim_start_with(|c| c == ' ');
    let (head, value) = given.split_once_str("=").unwrap_or((given, b"1"));
    let is_ordinary = matches!(head.strip_prefix(name)?, [] | [b'(', ..])
        && name.first()?.is_ascii_alphabetic()
        && name.len() <= LONGEST_NAME
        && !name.contains_str("__");
    let is_one_line = given.iter().all(|byte| (b' '..=b'~').contains(byte))
        && !["\\", "??", "/*", "R\""].iter().any(|mark| given.contains_str(mark));
    (is_ordinary && is_one_line).then(|| [b"#define ", head, b" ", value, b"\n"].concat().into())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::model::Options;

    pub fn moved(options: &str, header: &str) -> Macros {
        let options: Vec<_> = options.split_terminator(';').map(BString::from).collect();
        let compile = Compile {
            source: Default::default(),
            options: Options::parse_alone(&options).unwrap().options,
            target: "gfx90a".parse().unwrap(),
            product: Product::Code,
        };
        Macros::movable(&compile, &Vocabulary::of([header.as_bytes()]))
    }

    #[test]
    fn a_macro_moves_only_behind_text_that_cannot_name_it() {
        for (options, header, expected) in [
            ("-DA=1;-D;B(x)=x;-D C", "", "A B C"),
            ("-DA=1;-DA=1;-DB=1;-DB=2;-DC;-UC", "", "A"),
            ("-D_A;-DB__C;-DD=\\;-DE=/*;-DG H", "", ""),
            ("-DA=B;-DB=C;-DC;-DD", "/* A */", "D"),
            ("-DHAVE_FOO", "HAVE_ FOO", "HAVE_FOO"),
            ("-DHAVE_FOO;-DHAVE_7;-DHAVE_BAR", "HAVE_##x FOO", "HAVE_BAR"),
            ("-DHAVE_FOO", "HAVE_\\\nFOO", ""),
            ("-DHAVE_FOO;-DP(a,b)=a##b", "P(HAVE_, FOO)", ""),
        ] {
            let names = bstr::join(" ", moved(options, header).0.keys());
            assert_eq!(names.as_bstr(), expected, "{options}");
        }
    }

    #[test]
    fn a_change_matters_if_the_text_or_a_kept_macro_names_it() {
        let check = |old, new, text: &str| {
            moved(old, "").check_change(&moved(new, ""), &Vocabulary::of([text.as_bytes()])).is_ok()
        };
        assert!(check("-DA=1;-DB=1", "-DA=1;-DB=2;-DC", "A"));
        assert!(!check("-DA=1", "", "A") && !check("", "-DA", "A"));
        assert!(!check("-DA=B;-DB=1", "-DA=B;-DB=2", "A"));
    }
}
