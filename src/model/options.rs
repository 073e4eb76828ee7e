//! The caller's options, joined with AMD's defaults and sorted by their roles.

use super::nvrtc::{self, Nvrtc};
use super::split::Split;
use super::target::{Target, TargetError};
use crate::model::HipVersion;
use crate::model::cxx;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

/// Clang's command line, in the order in which AMD's library gives it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub flags: Vec<Flag>,
    pub has_side_outputs: bool,
    pub split: Split,
}

/// An option with its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flag {
    pub role: Role,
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
    /// Known to name no file and to leave no state in LLVM.
    Familiar,
    Unfamiliar,
}

/// What AMD's library takes from its build and from the environment.
pub struct Defaults {
    pub hip_version: HipVersion,
    pub workgroup_processor_mode: bool,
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

/// Options whose value is the next word.
const SEPARATE: &str = "-D -U -I -include -imacros -include-pch -isystem -iquote -idirafter \
    -isysroot -iprefix -iwithprefix -cxx-isystem -ivfsoverlay --sysroot --config -mllvm -Xclang \
    -Xpreprocessor -Xarch_device -Xarch_host -Xlinker -Xoffload-linker -Xassembler -target -x -o \
    -u -MF -MT -MQ -MJ --param --std --define-macro --undefine-macro --include --include-directory \
    -arch --gpu-architecture --offload-arch --split-compile -split-compile";

/// These and the lists below hold prefixes.
const FAMILIAR: &str = "-O -std= --std --hip-version= -nogpuinc -W -w -g -pedantic -fgpu-rdc \
    -fno-gpu-rdc -mcumode -mno-cumode -mwavefrontsize64 -mno-wavefrontsize64 -munsafe-fp-atomics \
    -ffast-math -fno-fast-math -ffp-contract= -ffinite-math-only -funsafe-math-optimizations \
    -fno-signed-zeros -fassociative-math -freciprocal-math -fgpu-flush-denormals-to-zero \
    -fno-gpu-flush-denormals-to-zero -fcuda-flush-denormals-to-zero -fgpu-approx-transcendentals \
    -fhip-fp32-correctly-rounded -fno-hip-fp32-correctly-rounded -funroll-loops -fno-unroll-loops \
    -fno-strict-aliasing -fno-exceptions -fno-rtti -ferror-limit= -fbracket-depth= \
    -ftemplate-depth= -fconstexpr- --gpu-max-threads-per-block= -use_fast_math \
    -fslp-vectorize -fno-slp-vectorize -fvectorize -fno-vectorize -foffload-uniform-block \
    -fno-offload-uniform-block -fno-inline -fno-math-errno -fapprox-func -fwrapv";

const SIDE_OUTPUTS: &str = "-save-temps --save-temps -save-stats -ftime- -fproc-stat-report -M \
    -fsave-optimization-record -foptimization-record -fstack-usage -gsplit-dwarf -ftest-coverage \
    --coverage -serialize-diagnostics --serialize-diagnostics -dependency-file";

pub fn starts_with_any(word: &[u8], prefixes: &str) -> bool {
    prefixes.split_ascii_whitespace().any(|prefix| word.starts_with_str(prefix))
}

impl Flag {
    pub fn is_for_frontend(&self) -> bool {
        self.words.first().is_some_and(|word| word == "-Xclang" || word.starts_with(b"-Xclang="))
    }

    /// The first word, or the one that `-Xclang` passes on.
    pub fn option(&self) -> &[u8] {
        let word = if self.is_for_frontend() { self.words.last() } else { self.words.first() };
        word.map_or(b"", |word| word.strip_prefix(b"-Xclang=").unwrap_or(word))
    }

    pub fn may_ask_for_debug_information(&self) -> bool {
        starts_with_any(self.option(), "-g --debug -debug-info") && self.option() != b"-g0"
    }
}

impl Options {
    /// The options of a compile.
    pub fn parse(given: &[BString], defaults: &Defaults) -> Result<Parsed, OptionError> {
        let HipVersion { major, minor, patch } = defaults.hip_version;
        let cu_mode = if defaults.workgroup_processor_mode { "" } else { "-mcumode" };
        let standard = if major < 7 { "-std=c++14" } else { "" };
        let opening = format!(
            "-O3 {cu_mode} --hip-version={major}.{minor}.{patch} -DHIP_VERSION_MAJOR={major} \
             -DHIP_VERSION_MINOR={minor} -DHIP_VERSION_PATCH={patch} {standard} \
             -Wno-gnu-line-marker -Wno-missing-prototypes"
        );
        let mut parser = Parser::new();
        parser.read(&split_words(opening.as_bytes()))?;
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
}

pub fn split_words(text: &[u8]) -> Vec<BString> {
    text.fields_with(|c| c.is_ascii_whitespace()).map(BString::from).collect()
}

const NO_BUILTIN_HEADER: &str = "--hiprtc-no-builtin-header";

struct Parser {
    parsed: Parsed,
    nvrtc: Nvrtc,
    groups: usize,
}

impl Parser {
    fn new() -> Self {
        let options = Options { flags: Vec::new(), has_side_outputs: false, split: Split::Off };
        let parsed = Parsed { options, targets: Vec::new(), relocatable: false };
        Self { parsed, nvrtc: Nvrtc::default(), groups: 1 }
    }

    fn read(&mut self, words: &[BString]) -> Result<(), OptionError> {
        let is_dropped = |word: &BString| word.is_empty() || word == "-hip-pch";
        let mut words = words.iter().filter(|word| !is_dropped(word) && *word != NO_BUILTIN_HEADER);
        while let Some(word) = words.next() {
            let mut separate =
                [SEPARATE, nvrtc::SEPARATE].into_iter().flat_map(str::split_ascii_whitespace);
            let is_separate = separate.any(|name| word == name);
            let missing = || OptionError::MissingValue(word.clone());
            let next = is_separate.then(|| words.next().ok_or_else(missing)).transpose()?;
            let (name, value) = match (next, word.split_once_str("=")) {
                (None, Some((name, value))) => (name, Some(value)),
                _ => (word.as_slice(), next.map(|next| next.as_slice())),
            };
            match (name, value) {
                (b"--offload-arch" | b"--gpu-architecture" | b"-arch", Some(ids)) => {
                    self.add_targets(ids)?;
                }
                (b"--split-compile" | b"-split-compile", Some(count)) => {
                    let groups = count.to_str_lossy().trim().parse();
                    self.groups = groups.or(Err(OptionError::NotCount(count.into())))?;
                }
                _ if let Some(flags) = self.nvrtc.translate(name, value)? => {
                    flags.into_iter().for_each(|words| self.add(words));
                }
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
        self.parsed.options.flags.push(Flag { role: Role::BuiltinHeader, words: Vec::new() });
        Ok(())
    }

    fn add(&mut self, words: Vec<BString>) {
        let flag = Flag { role: role_of(&words), words };
        self.parsed.relocatable |= flag.words[0] == "-fgpu-rdc";
        self.parsed.options.has_side_outputs |= starts_with_any(flag.option(), SIDE_OUTPUTS);
        self.parsed.options.flags.push(flag);
    }

    fn finish(mut self) -> Parsed {
        for word in self.nvrtc.clang_options() {
            self.add(vec![word.into()]);
        }
        self.parsed
    }
}

fn role_of(words: &[BString]) -> Role {
    let option = words[0].as_slice();
    let macro_prefixes = ["-D", "-U", "--define-macro", "--undefine-macro"];
    if let Some(joined) = macro_prefixes.iter().find_map(|p| option.strip_prefix(p.as_bytes())) {
        let definition = words.get(1).map_or(joined, |word| word);
        Role::Macro(cxx::identifiers(definition).next().unwrap_or_default().into())
    } else if starts_with_any(option, "-I -isystem -iquote -idirafter --include-directory") {
        Role::IncludeFolder
    } else if starts_with_any(option, "-include --include") {
        Role::ForcedInclude
    } else if option.starts_with(b"-cuid=") {
        Role::UnitId
    } else if starts_with_any(option, FAMILIAR) && !starts_with_any(option, "-Wp, -wo -gc -ge") {
        Role::Familiar
    } else {
        Role::Unfamiliar
    }
}
