//! Decides which `-D` options and leading `#define` lines are defined after a checkpoint, so that
//! programs with different values can share it.
//!
//! The rule: a macro may be defined late if its name is not yet in clang's identifier table. Clang
//! enters every name that it looks up, wherever it came from and however it was spelt or pasted, so
//! a name that is not there has had no effect. The words of a text only serve to guess what that
//! table will hold.

use super::parts::ANONYMOUS;
use super::{Declined, settings};
use crate::compiler::unit::line_directive;
use crate::model::cxx::{self, Kind};
use crate::model::options::Flag;
use crate::model::{Compile, Product, Role};
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};

/// Longer names, and the macros of a command line with more, stay where they are. That bounds the
/// time that the searches take.
pub const LONGEST_NAME: usize = 128;
const MOST_MACROS: usize = 1024;

/// Moved options are defined on this line of the command line, which tells them in a log.
/// Clang can warn of a `#line` above 32767.
const OPTIONS_LINE: usize = 30_000;

/// In C++ these are not identifiers.
const NAMED_OPERATORS: &str = "and and_eq bitand bitor compl not not_eq or or_eq xor xor_eq";

/// What a paused compile has looked up.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Identifiers {
    /// The hashes of the names in clang's table. A collision only keeps a macro from moving.
    hashes: BTreeSet<u64>,
    /// The macros that are in the table for being defined, though no text mentions them.
    pub unmentioned: Vec<BString>,
}

impl Identifiers {
    pub fn insert(&mut self, name: &[u8]) {
        self.hashes.insert(hash(name));
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        self.hashes.contains(&hash(name))
    }

    /// A guess at whether the same text needs this macro.
    pub fn may_need(&self, name: &[u8]) -> bool {
        self.contains(name) && !self.unmentioned.iter().any(|unmentioned| unmentioned == name)
    }
}

/// It is the same in all processes of one build.
fn hash(name: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(name);
    hasher.finish()
}

/// Moved macros, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Macros(BTreeMap<BString, Definition>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Definition {
    /// A whole `#define` line.
    directive: BString,
    /// Where it stands in the program. A `-D` option has none.
    line: Option<usize>,
}

impl Macros {
    /// Those of the command line that can come after the built-in header.
    pub fn movable(compile: &Compile, header_needs: impl Fn(&[u8]) -> bool) -> Self {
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
        let simple = |(name, flags): (&&BString, &Vec<&Flag>)| {
            let first = definition(name, flags[0])?;
            let agree = flags.iter().all(|flag| definition(name, flag).as_ref() == Some(&first));
            agree.then(|| ((*name).clone(), first))
        };
        let simple = Self(by_name.iter().filter_map(simple).collect());
        let others = by_name.iter().filter(|(name, _)| !simple.has(name));
        let others = bstr::join(" ", others.flat_map(|(_, flags)| flags).flat_map(|f| &f.words));
        simple.without(&simple.needed(|name| header_needs(name) || cxx::mentions(&others, name)))
    }

    /// Adds the program's own [`settings`].
    pub fn add_settings(&mut self, compile: &Compile, header_needs: impl Fn(&[u8]) -> bool) {
        let settings = settings::all(&compile.source.text);
        // A forced include comes before the program, and so must not see them.
        if self.0.len() + settings.len() > MOST_MACROS || compile.options.has(&Role::ForcedInclude)
        {
            return;
        }
        for settings::Setting { name, value, directive, line } in settings {
            let is_option = compile.options.has(&Role::Macro(name.into()));
            if can_move(name, directive, value) && !is_option && !header_needs(name) {
                let directive = [directive, b"\n"].concat().into();
                self.0.insert(name.into(), Definition { directive, line: Some(line) });
            }
        }
    }

    fn lines(&self) -> BTreeSet<usize> {
        self.0.values().filter_map(|definition| definition.line).collect()
    }

    /// The program's text with an empty line for each of these. Cuts are offsets into it.
    pub fn taken_out_of<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let moved = self.lines();
        let Some(&last) = moved.last() else { return text.into() };
        let lines = (1..).zip(text.splitn_str(last + 1, "\n"));
        let kept = lines.map(|(number, line)| if moved.contains(&number) { b"" } else { line });
        bstr::join("\n", kept).into()
    }

    /// Those that `is_needed` picks, and those that their values mention in turn.
    pub fn needed(&self, is_needed: impl Fn(&[u8]) -> bool) -> Self {
        let (mut rest, mut needed) = (self.0.clone(), BTreeMap::new());
        let mut newest: Vec<_> = rest.extract_if(.., |name, _| is_needed(name)).collect();
        while !newest.is_empty() {
            let lines = bstr::concat(newest.iter().map(|(_, needed)| &needed.directive));
            needed.extend(newest);
            newest = rest.extract_if(.., |name, _| cxx::mentions(&lines, name)).collect();
        }
        Self(needed)
    }

    pub fn without(&self, others: &Self) -> Self {
        let kept = self.0.iter().filter(|(name, _)| !others.has(name));
        Self(kept.map(|(name, definition)| (name.clone(), definition.clone())).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &BString> {
        self.0.keys()
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.0.contains_key(name.as_bstr())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The flags that stay on the command line.
    pub fn other_flags<'a>(&self, compile: &'a Compile) -> Vec<&'a Flag> {
        let is_moved = |flag: &Flag| matches!(&flag.role, Role::Macro(name) if self.has(name));
        compile.options.flags.iter().filter(|flag| !is_moved(flag)).collect()
    }

    /// The names that `other` does not define in the same way.
    pub fn changed_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a BString> {
        self.0.iter().filter(|(name, own)| other.0.get(*name) != Some(own)).map(|(name, _)| name)
    }

    /// The first that it is too late to define.
    pub fn first_seen(&self, identifiers: &Identifiers) -> Option<&BString> {
        self.names().find(|name| identifiers.contains(name))
    }

    pub fn directives(&self) -> Vec<u8> {
        let placed = |Definition { directive, line }: &Definition| {
            let place = match line {
                Some(line) => line_directive(*line, ANONYMOUS.as_bytes()),
                None => line_directive(OPTIONS_LINE, b"<command line>"),
            };
            [place.as_bytes(), directive].concat()
        };
        bstr::concat(self.0.values().map(placed))
    }

    /// A faulty definition must be reported in its own place, and to its own program alone.
    pub fn check_log(&self, log: &str) -> Result<(), Declined> {
        let lines = self.lines();
        let is_about_one = |diagnostic: &str| {
            let (file, rest) = diagnostic.split_once(':')?;
            let (line, rest) = rest.split_once(':')?;
            let is_moved = match (file, line.parse().ok()?) {
                ("<command line>", line) => line == OPTIONS_LINE,
                (file, line) => file == ANONYMOUS && lines.contains(&line),
            };
            Some(is_moved && !rest.split_once(": ")?.1.starts_with("note"))
        };
        match log.lines().any(|line| is_about_one(line) == Some(true)) {
            true => Err(Declined::MacroCannotMove),
            false => Ok(()),
        }
    }

    /// For a compile that has defined some of these after other text. Clang reports nothing after a
    /// fatal error, so one in that text would hide a fault that a plain compile reports first.
    pub fn check_fatal_error(&self, log: &str) -> Result<(), Declined> {
        if !log.contains("fatal error: ") {
            return Ok(());
        }
        match self.0.iter().find(|(_, definition)| !definition.is_well_formed()) {
            Some((name, _)) => Err(Declined::MacroFaultHidden(name.clone())),
            None => Ok(()),
        }
    }
}

impl Definition {
    /// Whether clang is sure to accept it in silence: it has no literal, no `#` or `##`, and its
    /// parameters, if any, are distinct names.
    fn is_well_formed(&self) -> bool {
        let Some(name) = cxx::tokens(&self.directive).nth(2) else { return false };
        let rest = &self.directive[name.end()..];
        if rest.find_byteset("#'\"").is_some() || rest.contains_str("%:") {
            return false;
        }
        let Some(list) = rest.strip_prefix(b"(") else { return true };
        let Some((list, _)) = list.split_once_str(")") else { return false };
        let mut seen = BTreeSet::new();
        let is_new_name = |parameter| {
            cxx::identifiers(parameter).next() == Some(parameter)
                && !NAMED_OPERATORS.split(' ').any(|word| word.as_bytes() == parameter)
                && seen.insert(parameter)
        };
        list.is_empty() || list.split_str(",").map(<[u8]>::trim_ascii).all(is_new_name)
    }
}

/// The line that `-D` stands for, if it can move.
fn definition(name: &[u8], flag: &Flag) -> Option<Definition> {
    let words = bstr::concat(&flag.words);
    let given = words.strip_prefix(b"-D")?.trim_start_with(|c| c == ' ');
    let (head, value) = given.split_once_str("=").unwrap_or((given, b"1"));
    let directive = [b"#define ", head, b" ", value, b"\n"].concat().into();
    (matches!(head.strip_prefix(name)?, [] | [b'(', ..]) && can_move(name, given, value))
        .then_some(Definition { directive, line: None })
}

/// Whether a definition is known to act alike in any file. `whole` holds the name and the value.
fn can_move(name: &[u8], whole: &[u8], value: &[u8]) -> bool {
    // The first could reach into the next line. Clang warns of the second as it defines them. It
    // searches all macros for the third to suggest one, and asks where those were written.
    const STAYING: [&[&str]; 3] = [
        &["\\", "??", "/*", "R\""],
        &["...", "__VA_", "$"],
        &["[", "<:", "__attribute", "__declspec"],
    ];
    // AMD's own never change, and so need no search.
    let is_ordinary = name.first().is_some_and(u8::is_ascii_alphabetic)
        && name.len() <= LONGEST_NAME
        && !name.contains_str("__")
        && !name.starts_with(b"HIP_VERSION_");
    is_ordinary
        && whole.iter().all(|byte| matches!(byte, b'\t' | b' '..=b'~'))
        && !STAYING.iter().copied().flatten().any(|mark| whole.contains_str(mark))
        && cxx::tokens(value).all(|token| token.kind != Kind::Unterminated)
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
        Macros::movable(&compile, |name| cxx::mentions(header.as_bytes(), name))
    }

    #[test]
    fn simple_macros_move_unless_the_header_needs_them() {
        for (options, header, expected) in [
            ("-DA=1;-D;B(x)=x;-D C", "", "A B C"),
            ("-DA=1;-DA=1;-DB=1;-DB=2;-DC;-UC", "", "A"),
            ("-D_A;-DB__C;-DD=\\;-DE=/*;-DG H;-DI=';-DJ=[[fallthrough]]", "", ""),
            ("-DA=B;-DB=C;-DC;-DD", "A", "D"),
            ("-D_A=B;-DB;-DBB", "", "BB"),
        ] {
            let names = bstr::join(" ", moved(options, header).names());
            assert_eq!(names.as_bstr(), expected, "{options}");
        }
    }
}
