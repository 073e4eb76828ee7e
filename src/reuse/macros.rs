//! Decides which `-D` options are defined after a checkpoint, so that programs with different values
//! can share it.
//!
//! The rule: a macro may be defined late if its name is not yet in clang's identifier table. Clang
//! enters every name that it looks up, wherever it came from and however it was spelt or pasted, so
//! a name that is not there has had no effect. The words of a text only serve to guess what that
//! table will hold.

use super::Declined;
use crate::model::cxx::{self, Kind};
use crate::model::options::Flag;
use crate::model::{Compile, Product, Role};
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};

/// Longer names, and the macros of a command line with more, stay where they are. That bounds the
/// time that the searches take.
pub const LONGEST_NAME: usize = 128;
const MOST_MACROS: usize = 1024;

/// Moved macros are defined from this line of the command line on, which tells them in a log.
/// Clang can warn of a `#line` above 32767.
const FIRST_LINE: usize = 30_000;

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

/// The `#define` lines of moved macros, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Macros(BTreeMap<BString, BString>);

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
            let line = definition(name, flags[0])?;
            let agree = flags.iter().all(|flag| definition(name, flag).as_ref() == Some(&line));
            agree.then(|| ((*name).clone(), line))
        };
        let simple = Self(by_name.iter().filter_map(simple).collect());
        let others = by_name.iter().filter(|(name, _)| !simple.has(name));
        let others = bstr::join(" ", others.flat_map(|(_, flags)| flags).flat_map(|f| &f.words));
        simple.without(&simple.needed(|name| header_needs(name) || cxx::mentions(&others, name)))
    }

    /// Those that `is_needed` picks, and those that their values mention in turn.
    pub fn needed(&self, is_needed: impl Fn(&[u8]) -> bool) -> Self {
        let (mut rest, mut needed) = (self.0.clone(), BTreeMap::new());
        let mut newest: Vec<_> = rest.extract_if(.., |name, _| is_needed(name)).collect();
        while !newest.is_empty() {
            let lines = bstr::concat(newest.iter().map(|(_, line)| line));
            needed.extend(newest);
            newest = rest.extract_if(.., |name, _| cxx::mentions(&lines, name)).collect();
        }
        Self(needed)
    }

    pub fn without(&self, others: &Self) -> Self {
        let kept = self.0.iter().filter(|(name, _)| !others.has(name));
        Self(kept.map(|(name, line)| (name.clone(), line.clone())).collect())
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
        self.0.iter().filter(|(name, line)| other.0.get(*name) != Some(line)).map(|(name, _)| name)
    }

    /// The first that it is too late to define.
    pub fn first_seen(&self, identifiers: &Identifiers) -> Option<&BString> {
        self.names().find(|name| identifiers.contains(name))
    }

    pub fn directives(&self) -> Vec<u8> {
        if self.is_empty() {
            return Vec::new();
        }
        let place = format!("#line {FIRST_LINE} \"<command line>\"\n");
        [place.into_bytes(), bstr::concat(self.0.values())].concat()
    }
}

/// A faulty definition must be reported in its own place, and to its own program alone.
pub fn check_log(log: &str) -> Result<(), Declined> {
    let is_about_one = |line: &str| {
        let (number, rest) = line.strip_prefix("<command line>:")?.split_once(':')?;
        let is_note = rest.split_once(": ")?.1.starts_with("note");
        Some(number.parse::<usize>().ok()? >= FIRST_LINE && !is_note)
    };
    match log.lines().any(|line| is_about_one(line) == Some(true)) {
        true => Err(Declined::MacroCannotMove),
        false => Ok(()),
    }
}

/// The line that `-D` stands for, if it is known to act alike in a file.
fn definition(name: &[u8], flag: &Flag) -> Option<BString> {
    // The first could reach into the next line. Clang warns of the second as it defines them. It
    // searches all macros for the third to suggest one, and asks where those were written.
    const STAYING: [&[&str]; 3] = [
        &["\\", "??", "/*", "R\""],
        &["...", "__VA_", "$"],
        &["[", "<:", "__attribute", "__declspec"],
    ];
    let words = bstr::concat(&flag.words);
    let given = words.strip_prefix(b"-D")?.trim_start_with(|c| c == ' ');
    let (head, value) = given.split_once_str("=").unwrap_or((given, b"1"));
    // AMD's own never change, and so need no search.
    let is_ordinary = matches!(head.strip_prefix(name)?, [] | [b'(', ..])
        && name.first()?.is_ascii_alphabetic()
        && name.len() <= LONGEST_NAME
        && !name.contains_str("__")
        && !name.starts_with(b"HIP_VERSION_");
    let is_simple = given.iter().all(|byte| (b' '..=b'~').contains(byte))
        && !STAYING.concat().iter().any(|mark| given.contains_str(mark))
        && cxx::tokens(value).all(|token| token.kind != Kind::Unterminated);
    (is_ordinary && is_simple).then(|| [b"#define ", head, b" ", value, b"\n"].concat().into())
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
