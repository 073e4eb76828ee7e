//! The caller's options, joined with AMD's defaults and sorted by their roles.

mod nvrtc;
mod table;

use super::split::Split;
use super::target::{Target, TargetError};
use crate::model::HipVersion;
use crate::model::cxx;
use bstr::{BString, ByteSlice};
use nvrtc::Nvrtc;
use serde::{Deserialize, Serialize};
use table::{Meaning, Takes};

/// Clang's command line, in the order in which AMD's library gives it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub flags: Vec<Flag>,
    pub split: Split,
}

/// An option with its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flag {
    pub role: Role,
    pub effects: Vec<Effect>,
    pub words: Vec<BString>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// `-D` or `-U` of the named macro.
    Macro(BString),
    IncludeFolder,
    ForcedInclude,
    /// The place of the built-in header among the forced includes. It has no words.
    BuiltinHeader,
    /// `-cuid=`, which acts after parsing.
    UnitId,
    /// Not for the preprocessor, as far as we know. Only these go to the back end of a split compile.
    Other,
}

/// What an option means for the cache, checkpoints, split compiles and links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// It may name a file, or single out the main file. So a compile's or link's result depends on
    /// the working folder and on each path that clang's driver tried, and it gets no opening.
    Unfamiliar,
    /// With `Unfamiliar`: the front end ignores it, so it cannot single out the main file.
    BackEndOnly,
    /// It writes more than the result, so the work is never skipped or split.
    SideOutput,
    /// The compile starts from no checkpoint.
    NoCheckpoint,
    /// The compile is never split.
    NoSplit,
    /// The result holds the program's whole name.
    DebugInfo,
    /// It turns on warnings, some of which only the main file's declarations get.
    Warnings,
    /// It turns on warnings that only the main file's macros get.
    MacroWarnings,
    /// It undoes each earlier option that has `Warnings` or `MacroWarnings`.
    WarningsOff,
    /// It sets how the code generator treats floating-point numbers, which clang ignores when its
    /// input is bitcode.
    Arithmetic,
}

/// What AMD's library takes from its build and from the environment.
pub struct Defaults {
    pub hip_version: HipVersion,
    pub workgroup_processor_mode: bool,
    /// The words of `HIPRTC_COMPILE_OPTIONS_APPEND`, which come before the caller's options.
    pub appended: Vec<BString>,
    /// Counts the process's cores, for `--split-compile=0`.
    pub cores: fn() -> usize,
}

/// Options, and what they say about the product.
#[derive(Debug)]
pub struct Parsed {
    pub options: Options,
    pub targets: Vec<Target>,
    pub relocatable: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum OptionError {
    #[error("the option '{0}' needs a value after it")]
    MissingValue(BString),
    #[error("the option '{0}' {1}")]
    Refused(BString, &'static str),
    #[error("the option '{0}' takes true or false")]
    NotBoolean(BString),
    #[error("--split-compile and HIPRTC_SPLIT_COMPILE take a count, or 0 for all cores, not '{0}'")]
    NotCount(BString),
    #[error(transparent)]
    Target(#[from] TargetError),
}

impl Flag {
    fn new(words: Vec<BString>) -> Self {
        let (name, _, meaning) = *table::find(&words[0]);
        let value = words.get(1).map_or(&words[0][name.len()..], |word| word);
        let (role, effects) = match meaning {
            Meaning::Clang(effects) => (Role::Other, effects.to_vec()),
            Meaning::Macro => {
                let name = cxx::identifiers(value).next().unwrap_or_default();
                (Role::Macro(name.into()), Vec::new())
            }
            Meaning::IncludeFolder => (Role::IncludeFolder, Vec::new()),
            Meaning::ForcedInclude => (Role::ForcedInclude, Vec::new()),
            Meaning::UnitId => (Role::UnitId, Vec::new()),
            Meaning::ForFrontEnd => {
                let passed_on = value.strip_prefix(b"=").unwrap_or(value);
                let effects = match table::find(passed_on).2 {
                    Meaning::Clang(effects) => effects,
                    _ => &[Effect::NoCheckpoint],
                };
                (Role::Other, [effects, &[Effect::Unfamiliar]].concat())
            }
            _ => (Role::Other, vec![Effect::Unfamiliar]),
        };
        Self { role, effects, words }
    }

    pub fn has(&self, effect: Effect) -> bool {
        self.effects.contains(&effect)
    }

    /// The first word, or the one that `-Xclang` passes on.
    pub fn option(&self) -> &[u8] {
        match &self.words[..] {
            [first, passed_on] if first == "-Xclang" => passed_on,
            [first, ..] => first.strip_prefix(b"-Xclang=").unwrap_or(first),
            [] => b"",
        }
    }
}

impl Options {
    /// The options of a compile.
    pub fn parse(given: &[BString], defaults: &Defaults) -> Result<Parsed, OptionError> {
        let HipVersion { major, minor, patch } = defaults.hip_version;
        let cu_mode = if defaults.workgroup_processor_mode { "" } else { "-mcumode" };
        let standard = if major < 7 { "-std=c++14" } else { "" };
        let leading = format!(
            "-O3 {cu_mode} --hip-version={major}.{minor}.{patch} -DHIP_VERSION_MAJOR={major} \
             -DHIP_VERSION_MINOR={minor} -DHIP_VERSION_PATCH={patch} {standard} \
             -Wno-gnu-line-marker -Wno-missing-prototypes"
        );
        let mut parser = Parser::new();
        parser.read(&split_words(leading.as_bytes()))?;
        parser.read(&defaults.appended)?;
        if !given.iter().chain(&defaults.appended).any(|word| word == NO_BUILTIN_HEADER) {
            parser.add_builtin_header()?;
        }
        parser.read(given)?;
        parser.parsed.options.split = Split::from_count(parser.groups, defaults.cores);
        Ok(parser.finish())
    }

    /// Options that get no defaults, as for the code generation of a link.
    pub fn parse_alone(given: &[BString]) -> Result<Parsed, OptionError> {
        let mut parser = Parser::new();
        parser.read(given)?;
        Ok(parser.finish())
    }

    pub fn words(&self) -> impl Iterator<Item = &BString> {
        self.flags.iter().flat_map(|flag| &flag.words)
    }

    pub fn has(&self, role: &Role) -> bool {
        self.flags.iter().any(|flag| flag.role == *role)
    }

    pub fn first_with(&self, effect: Effect) -> Option<&Flag> {
        self.flags.iter().find(|flag| flag.has(effect))
    }

    pub fn has_effect(&self, effect: Effect) -> bool {
        self.first_with(effect).is_some()
    }
}

pub fn split_words(text: &[u8]) -> Vec<BString> {
    text.fields_with(|c| c.is_ascii_whitespace()).map(BString::from).collect()
}

const NO_BUILTIN_HEADER: &str = "--hiprtc-no-builtin-header";

struct Parser {
    parsed: Parsed,
    nvrtc: Nvrtc,
    /// The value of `--split-compile`.
    groups: usize,
}

impl Parser {
    fn new() -> Self {
        let options = Options { flags: Vec::new(), split: Split::Off };
        let parsed = Parsed { options, targets: Vec::new(), relocatable: false };
        Self { parsed, nvrtc: Nvrtc::default(), groups: 1 }
    }

    fn read(&mut self, words: &[BString]) -> Result<(), OptionError> {
        let mut words = words.iter().filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            let (name, takes, meaning) = *table::find(word);
            let takes_next =
                word == name && matches!(takes, Takes::Next | Takes::SuffixOrNext | Takes::Value);
            let missing = || OptionError::MissingValue(word.clone());
            let next = takes_next.then(|| words.next().ok_or_else(missing)).transpose()?;
            let value = next.map(|next| next.as_slice()).or(word[name.len()..].strip_prefix(b"="));
            match (meaning, value) {
                (Meaning::Target, Some(ids)) => self.add_targets(ids)?,
                (Meaning::SplitCompile, Some(count)) => {
                    let groups = count.to_str_lossy().trim().parse();
                    self.groups = groups.or(Err(OptionError::NotCount(count.into())))?;
                }
                (Meaning::Nvrtc, _) if let Some(flags) = self.nvrtc.translate(name, value)? => {
                    flags.into_iter().for_each(|words| self.add(words));
                }
                (Meaning::Renamed(word), _) => self.add(vec![word.into()]),
                (Meaning::Ignored, _) => {}
                (Meaning::Refused(why), _) => return Err(OptionError::Refused(name.into(), why)),
                _ => self.add([Some(word), next].into_iter().flatten().cloned().collect()),
            }
        }
        Ok(())
    }

    fn add_targets(&mut self, ids: &[u8]) -> Result<(), OptionError> {
        for id in ids.to_str_lossy().split(',') {
            let target = id.parse()?;
            if !self.parsed.targets.contains(&target) {
                self.parsed.targets.push(target);
            }
        }
        Ok(())
    }

    fn add_builtin_header(&mut self) -> Result<(), OptionError> {
        self.read(&split_words(b"-D__HIPCC_RTC__ -nogpuinc"))?;
        let place = Flag { role: Role::BuiltinHeader, effects: Vec::new(), words: Vec::new() };
        self.parsed.options.flags.push(place);
        Ok(())
    }

    fn add(&mut self, words: Vec<BString>) {
        self.parsed.relocatable |= words[0] == "-fgpu-rdc";
        self.parsed.options.flags.push(Flag::new(words));
    }

    fn finish(mut self) -> Parsed {
        for word in self.nvrtc.clang_options() {
            self.add(vec![word.into()]);
        }
        self.parsed
    }
}
