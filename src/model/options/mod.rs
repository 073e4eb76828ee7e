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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::options;
    use crate::model::split::changes_arithmetic;
    use Effect::*;

    fn parse(major: u32, appended: &str, given: &str) -> Result<Parsed, OptionError> {
        let defaults = Defaults {
            hip_version: HipVersion::release(major, 2),
            workgroup_processor_mode: major >= 7,
            appended: split_words(appended.as_bytes()),
            cores: || 8,
        };
        Options::parse(&split_words(given.as_bytes()), &defaults)
    }

    fn line(options: &Options) -> String {
        BString::from(bstr::join(" ", options.words())).to_string()
    }

    #[test]
    fn the_defaults_come_first_and_in_amds_order() {
        let options = parse(6, "-DA", "-DB").unwrap().options;
        let expected = "-O3 -mcumode --hip-version=6.2.0 -DHIP_VERSION_MAJOR=6 -DHIP_VERSION_MINOR=2 \
        -DHIP_VERSION_PATCH=0 -std=c++14 -Wno-gnu-line-marker -Wno-missing-prototypes -DA \
        -D__HIPCC_RTC__ -nogpuinc -DB";
        assert_eq!(line(&options), expected);
        assert!(options.has(&Role::BuiltinHeader));

        for (appended, given) in [(NO_BUILTIN_HEADER, ""), ("", NO_BUILTIN_HEADER)] {
            let options = parse(7, appended, given).unwrap().options;
            assert!(!options.has(&Role::BuiltinHeader));
            assert!(
                ["-mcumode", "-std", "-nogpuinc"].iter().all(|word| !line(&options).contains(word))
            );
        }
    }

    #[test]
    fn targets_and_the_product_and_the_split_are_taken_out() {
        let parsed = parse(7, "", "--offload-arch=gfx90a,gfx1100 -arch gfx90a").unwrap();
        assert!(parsed.targets.iter().map(Target::processor).eq(["gfx90a", "gfx1100"]));
        for (given, relocatable, split) in [
            ("", false, Split::Off),
            ("-fgpu-rdc -O2 --split-compile=1", true, Split::Off),
            ("-rdc=true --split-compile=0", true, Split::Groups(8)),
            ("-rdc=true --device-w --split-compile 3", false, Split::Groups(3)),
        ] {
            let parsed = parse(7, "", given).unwrap();
            assert_eq!((parsed.relocatable, parsed.options.split), (relocatable, split), "{given}");
        }
    }

    #[test]
    fn each_flag_has_its_role_and_effects() {
        let cases: &[(&str, &str, Role, &[Effect])] = &[
            ("-DA(x)=1", "-DA(x)=1", Role::Macro("A".into()), &[]),
            ("-U B", "-U", Role::Macro("B".into()), &[]),
            ("-I /a", "-I", Role::IncludeFolder, &[]),
            ("-include a.h", "-include", Role::ForcedInclude, &[]),
            ("-cuid=1", "-cuid=1", Role::UnitId, &[]),
            ("-g", "-g", Role::Other, &[DebugInfo, NoSplit]),
            ("-funknown", "-funknown", Role::Other, &[Unfamiliar]),
            ("-dopt=off", "-dopt=off", Role::Other, &[Unfamiliar]),
            ("-Xclang -Wall", "-Wall", Role::Other, &[Warnings, Unfamiliar]),
            ("-Xclang=-DA", "-DA", Role::Other, &[NoCheckpoint, Unfamiliar]),
        ];
        for (given, option, role, effects) in cases {
            let [flag] = &options(given).flags[..] else { panic!("{given} is not one flag") };
            assert_eq!(
                (flag.option(), &flag.role, &flag.effects[..]),
                (option.as_bytes(), role, *effects)
            );
        }
        assert!(
            changes_arithmetic(&options("-O2 -ffast-math")) && !changes_arithmetic(&options("-O2"))
        );
    }

    #[test]
    fn nvrtcs_options_become_clangs() {
        const APPROXIMATE: &str = "-fno-hip-fp32-correctly-rounded-divide-sqrt";
        let fast =
            format!("-fgpu-approx-transcendentals -fgpu-flush-denormals-to-zero {APPROXIMATE}");
        let division =
            format!("{APPROXIMATE} -D__builtin_sqrtf(x)=((float)__builtin_sqrt((double)(x)))");
        for (given, expected) in [
            ("--include-path=/a --pre-include b.h", "-I /a -include b.h"),
            ("--optimization-info=inline --fmax-errors=3", "-Rpass=inline -ferror-limit=3"),
            ("--warning-as-error=all-warnings,reorder", "-Werror -Werror=reorder"),
            ("--brief-diagnostics", "-fno-caret-diagnostics -fno-show-column"),
            ("-brief-diag=false --device-stack-protector=false -Xptxas -v", ""),
            ("--maxrregcount 64 --disable-warnings", "-w"),
            ("--fmad=false -O2", "-O2 -ffp-contract=off"),
            ("-fmad=true", "-ffp-contract=fast-honor-pragmas"),
            ("--use_fast_math", &fast),
            (
                "--ftz=false --prec-div=true --prec-sqrt --use_fast_math",
                "-fgpu-approx-transcendentals -fno-gpu-flush-denormals-to-zero",
            ),
            ("--prec-div=false", &division),
            ("--prec-sqrt=false", "-D__builtin_sqrtf=__ocml_native_sqrt_f32"),
            ("-G", "-g -O0"),
            ("-G --dopt=on", "-gline-tables-only"),
            ("--generate-line-info", "-gline-tables-only"),
        ] {
            assert_eq!(line(&options(given)), expected, "{given}");
        }
    }

    #[test]
    fn a_bad_option_is_refused_with_its_reason() {
        for (given, reason) in [
            ("-I", "needs a value"),
            ("--ftz=1", "takes true or false"),
            ("--split-compile=many", "not 'many'"),
            ("-arch=sm_80", "NVIDIA target"),
            ("--optix-ir", "OptiX"),
            ("--dopt=off", "only 'on'"),
            ("-Xptxas=--fmad=false", "no ptxas"),
            ("--device-stack-protector", "canaries"),
        ] {
            assert!(parse(7, "", given).unwrap_err().to_string().contains(reason), "{given}");
        }
    }
}
