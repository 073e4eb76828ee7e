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
use crate::model::cxx::{self, TokenKind};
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

/// Moved options are defined on this line of the command line, so that a log can be searched for
/// diagnostics about them.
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

/// The hash is the same in all processes of one build.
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
    /// The `-D` options that can be defined after the built-in header.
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
        let mut rest = self.0.clone();
        let mut needed = BTreeMap::new();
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

    /// The first macro whose name clang has looked up already, so that it is too late to define it.
    pub fn first_seen(&self, identifiers: &Identifiers) -> Option<&BString> {
        self.names().find(|name| identifiers.contains(name))
    }

    /// The `#define` lines for a slot, each after a `#line` that gives its original place.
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

    /// Fails if clang has complained of a moved definition. Only a plain compile reports that in the
    /// right order, and a checkpoint would repeat it to other programs.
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
    /// Whether clang is sure to accept it without a diagnostic. In doubt, it is not.
    fn is_well_formed(&self) -> bool {
        let Some(name) = cxx::tokens(&self.directive).nth(2) else { return false };
        let Some((parameters, body)) = split_parameters(&self.directive[name.end()..]) else {
            return false;
        };
        let is_valid = |operand: &[u8]| {
            let tokens: Vec<_> = cxx::tokens(operand.trim_ascii()).collect();
            let is_valid_at = |(at, token): (usize, &cxx::Token)| match (token.kind, token.text) {
                (_, b"#") => tokens.get(at + 1).is_some_and(|next| parameters.contains(next.text)),
                // A word after a string may be a reserved suffix.
                (TokenKind::Literal, _) => {
                    tokens.get(at + 1).is_none_or(|next| next.kind != TokenKind::Identifier)
                }
                (kind, _) => kind != TokenKind::Unterminated,
            };
            // `##` needs a token on each side.
            (!tokens.is_empty() || !body.contains_str("##"))
                && tokens.iter().enumerate().all(is_valid_at)
        };
        !body.contains(&b'\'') && !body.contains_str("%:") && body.split_str("##").all(is_valid)
    }
}

/// Splits what follows a macro's name into its parameters and its body. `None` unless the parameters
/// are distinct names.
fn split_parameters(text: &[u8]) -> Option<(BTreeSet<&[u8]>, &[u8])> {
    let mut parameters = BTreeSet::new();
    let Some(rest) = text.strip_prefix(b"(") else { return Some((parameters, text)) };
    let (list, body) = rest.split_once_str(")")?;
    let is_new_name = |name| {
        cxx::identifiers(name).next() == Some(name)
            && !NAMED_OPERATORS.split(' ').any(|word| word.as_bytes() == name)
            && parameters.insert(name)
    };
    let is_valid = list.is_empty() || list.split_str(",").map(<[u8]>::trim_ascii).all(is_new_name);
    is_valid.then_some((parameters, body))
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
    const STAYING: [&[&str]; 3] = [
        // These could reach into the next line.
        &["\\", "??", "/*", "R\""],
        // Clang can warn of these as it defines the macro.
        &["...", "__VA_", "$"],
        // To suggest an attribute, clang searches all macros for it, and asks where each is defined.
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
        && cxx::tokens(value).all(|token| token.kind != TokenKind::Unterminated)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::model::options::Defaults;
    use crate::model::{HipVersion, Options, Source};

    /// `;` separates the options.
    pub fn compile(options: &str, text: &str) -> Compile {
        let options: Vec<_> = options.split_terminator(';').map(BString::from).collect();
        let defaults = Defaults {
            hip_version: HipVersion::release(7, 2),
            workgroup_processor_mode: true,
            appended: Vec::new(),
            cores: || 1,
        };
        let parsed = Options::parse(&options, &defaults).unwrap();
        Compile {
            source: Source { text: text.into(), ..Source::default() }.into(),
            options: parsed.options,
            target: "gfx90a".parse().unwrap(),
            product: if parsed.relocatable { Product::Bitcode } else { Product::Code },
        }
    }

    pub fn moved(options: &str, header: &str) -> Macros {
        Macros::movable(&compile(options, ""), |name| cxx::mentions(header.as_bytes(), name))
    }

    /// The built-in header needs `NEEDED`.
    fn with_settings(options: &str, text: &str) -> Macros {
        let mut macros = moved(options, "NEEDED");
        macros.add_settings(&compile(options, text), |name| name == b"NEEDED");
        macros
    }

    #[test]
    fn simple_macros_move_unless_the_header_needs_them() {
        for (options, header, expected) in [
            ("-DA=1;-D;B(x)=x;-D C", "", "A B C"),
            ("-DA=1;-DA=1;-DB=1;-DB=2;-DC;-UC", "", "A"),
            ("-D_A;-DB__C;-DD=\\;-DE=/*;-DG H;-DI=';-DJ=[[fallthrough]]", "", ""),
            ("-DA=B;-DB=C;-DC;-DD", "A", "D"),
            ("-DA;-fgpu-rdc", "", ""),
            ("-DA=\u{e9};-DB(...)=1;-DHIP_VERSION_X", "", ""),
            ("-D_A=B;-DB;-DBB", "", "BB"),
        ] {
            let names = bstr::join(" ", moved(options, header).names());
            assert_eq!(names.as_bstr(), expected, "{options}");
        }
    }

    #[test]
    fn long_names_and_long_lists_stay() {
        let name = |length| format!("-D{}", "A".repeat(length));
        assert!(!moved(&name(LONGEST_NAME), "").is_empty());
        assert!(moved(&name(LONGEST_NAME + 1), "").is_empty());
        let options = |count| (0..count).map(|at| format!("-DA{at};")).collect::<String>();
        assert!(moved(&options(MOST_MACROS + 1), "").is_empty());
        for (count, expected) in [(MOST_MACROS - 1, MOST_MACROS), (MOST_MACROS, 1)] {
            let text: String = (0..count).map(|at| format!("#define B{at}\n")).collect();
            assert_eq!(with_settings("-DA", &text).names().count(), expected);
        }
    }

    #[test]
    fn a_moved_define_leaves_an_empty_line() {
        let text = "#define A 1\n#define NEEDED 2\n#define B [3]\n#define C 4\nint a;\n";
        for (options, expected) in [
            ("", "\n#define NEEDED 2\n#define B [3]\n\nint a;\n"),
            ("-UC", "\n#define NEEDED 2\n#define B [3]\n#define C 4\nint a;\n"),
            ("-include;a.h", text),
        ] {
            let macros = with_settings(options, text);
            assert_eq!(macros.taken_out_of(text.as_bytes()).as_bstr(), expected, "{options}");
        }
    }

    #[test]
    fn each_directive_names_its_original_place() {
        let macros = with_settings("-DA;-D_B", "\n#define C 2\n");
        let expected = format!(
            "#line 30000 \"<command line>\"\n#define A 1\n#line 2 \"{ANONYMOUS}\"\n#define C 2\n"
        );
        assert_eq!(macros.directives().as_bstr(), expected);
        let compile = compile("-DA;-D_B", "");
        let stays =
            |word: &str| macros.other_flags(&compile).iter().any(|flag| flag.words == [word]);
        assert_eq!(["-DA", "-D_B"].map(stays), [false, true]);
    }

    #[test]
    fn a_macro_changes_with_its_value_or_its_line() {
        let old = with_settings("-DA;-DB;-DC", "#define D\n#define E\n");
        let new = with_settings("-DA;-DB=2;-DF", "#define D\n\n#define E\n");
        assert!(old.changed_in(&new).eq(["B", "C", "E"]));
    }

    #[test]
    fn a_name_in_the_table_is_too_late_to_define() {
        let mut table = Identifiers { unmentioned: vec!["C".into()], ..Identifiers::default() };
        table.insert(b"B");
        table.insert(b"C");
        assert_eq!(moved("-DA;-DB", "").first_seen(&table), Some(&"B".into()));
        assert_eq!(moved("-DA", "").first_seen(&table), None);
        assert_eq!(b"ABC".map(|name| table.may_need(&[name])), [false, true, false]);
    }

    #[test]
    fn a_diagnostic_about_a_moved_definition_is_refused() {
        let macros = with_settings("-DA", "#define B\n");
        for (log, is_fine) in [
            ("<command line>:30000:9: error: a", false),
            ("<command line>:30000:9: note: a", true),
            ("<command line>:2:9: error: a", true),
            ("@:1:9: warning: a", false),
            ("@:2:9: warning: a", true),
            ("a.h:1:9: warning: a", true),
        ] {
            assert_eq!(macros.check_log(&log.replace('@', ANONYMOUS)).is_ok(), is_fine, "{log}");
        }
    }

    #[test]
    fn a_fatal_error_may_hide_a_faulty_definition() {
        for (option, is_fine) in [
            ("-DA=(1)", true),
            ("-DA()=1", true),
            ("-DA(x, y)=x+y", true),
            ("-DA=", true),
            ("-DA=\"a\"", true),
            ("-DA(x)=#x a##x", true),
            ("-DA(x)=#y", false),
            ("-DA=\"a\"b", false),
            ("-DA=\"##\"", false),
            ("-DA(x,x)=1", false),
            ("-DA(x y)=1", false),
            ("-DA(x,)=1", false),
            ("-DA(or)=1", false),
            ("-DA(x=1", false),
            ("-DA=x##", false),
            ("-DA(x)=%:y", false),
            ("-DA=''", false),
        ] {
            let macros = moved(option, "");
            assert_eq!(macros.check_fatal_error("fatal error: a").is_ok(), is_fine, "{option}");
            assert_eq!(macros.check_fatal_error("a:1:1: error: a"), Ok(()));
        }
    }
}
