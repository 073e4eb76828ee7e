//! NVRTC's options, in clang's terms.
//!
//! Clang takes some of the short forms for options of its own, and ignores them: `-dc`, `-dlto`,
//! `-lineinfo`, `-use_fast_math` and others. They are left to it, so that a program that compiles
//! with AMD's library keeps its code.

use super::options::OptionError;
use bstr::{BString, ByteSlice};

/// Those whose value may be the next word.
pub const SEPARATE: &str = "--include-path --pre-include --dopt -dopt --Ofast-compile -Ofc \
    --ptxas-options -Xptxas --maxrregcount -maxrregcount --jump-table-density -jtd --diag-error \
    -diag-error --diag-suppress -diag-suppress --diag-warn -diag-warn --warning-as-error";

/// The macro that stands for `-default-device`, which acts only once a compile has failed without it.
const DEFAULT_DEVICE: &[u8] = b"-D__HIPRTC_DEFAULT_DEVICE__";

/// These tune NVIDIA's compiler, or ask for what is so anyway. None changes what a kernel computes.
const IGNORED: &str = "--maxrregcount -maxrregcount --restrict -restrict --Ofast-compile -Ofc \
    --extra-device-vectorization -extra-device-vectorization --ptxas-options -Xptxas \
    --jump-table-density -jtd --extensible-whole-program -ewp --gen-opt-lto -gen-opt-lto \
    --modify-stack-limit -modify-stack-limit --no-cache -no-cache --frandom-seed \
    --no-source-include -no-source-include --minimal -minimal --utf-8 \
    --builtin-move-forward -builtin-move-forward --builtin-initializer-list -builtin-initializer-list \
    --pch -pch --create-pch -create-pch --use-pch -use-pch --pch-dir -pch-dir \
    --pch-verbose -pch-verbose --pch-messages -pch-messages \
    --instantiate-templates-in-pch -instantiate-templates-in-pch \
    --display-error-number -err-no --no-display-error-number -no-err-no \
    --diag-error -diag-error --diag-suppress -diag-suppress --diag-warn -diag-warn \
    --fdevice-syntax-only -fdevice-syntax-only";

/// Those that take no value, and clang's words for each.
const RENAMED: [(&str, &str); 6] = [
    ("--disable-warnings", "-w"),
    ("--Wreorder", "-Wreorder"),
    ("--Wconversion", "-Wconversion"),
    ("--fno-signed-zeros", "-fno-signed-zeros"),
    ("--ffinite-math-only", "-ffinite-math-only"),
    ("--device-int128", "-D__CUDACC_RTC_INT128__"),
];

const REFUSED: [(&str, &str); 5] = [
    ("--optix-ir", "asks for OptiX IR, which only NVIDIA's GPUs run"),
    ("--device-float128", "asks for 128-bit floating point, which AMD's GPUs lack"),
    ("--use-bundled-headers", "asks for CUDA's headers, which ROCm lacks; name HIP's with -I"),
    (
        "--time --fdevice-time-trace -fdevice-time-trace",
        "asks for a report in NVRTC's format; HIPRTC_LOG=1 prints each compile's time",
    ),
    (
        "--enable-tile -enable-tile --tile-only -tile-only --simt-only -simt-only --tile-preview \
         -tile-preview --default-tile --diagnose-implicit-tile-var",
        "is for CUDA Tile, which HIP lacks",
    ),
];

#[derive(Default)]
pub struct Nvrtc {
    fast_math: bool,
    fuse_multiply_add: Option<bool>,
    flush_to_zero: Option<bool>,
    precise_division: Option<bool>,
    precise_square_root: Option<bool>,
    relocatable: Option<bool>,
    debug: bool,
    optimised: bool,
    line_information: bool,
}

fn is_among(name: &[u8], names: &str) -> bool {
    names.split_ascii_whitespace().any(|known| known.as_bytes() == name)
}

fn boolean(name: &[u8], value: Option<&[u8]>) -> Result<bool, OptionError> {
    match value {
        None | Some(b"true") => Ok(true),
        Some(b"false") => Ok(false),
        Some(_) => Err(OptionError::NotBoolean(name.into())),
    }
}

impl Nvrtc {
    /// Clang's flags that go in the option's place, if it is one of NVRTC's.
    pub fn translate(
        &mut self,
        name: &[u8],
        value: Option<&[u8]>,
    ) -> Result<Option<Vec<Vec<BString>>>, OptionError> {
        let refuse = |reason| Err(OptionError::Refused(name.into(), reason));
        if let Some((_, reason)) = REFUSED.iter().find(|(names, _)| is_among(name, names)) {
            return refuse(reason);
        }
        let flag = |word: &[u8]| vec![BString::from(word)];
        let renamed = RENAMED.iter().find(|(known, _)| known.as_bytes() == name);
        Ok(Some(match (name, value) {
            (_, None) if let Some((_, word)) = renamed => vec![flag(word.as_bytes())],
            (b"--include-path", Some(folder)) => vec![vec!["-I".into(), folder.into()]],
            (b"--pre-include", Some(file)) => vec![vec!["-include".into(), file.into()]],
            (b"--device-as-default-execution-space" | b"-default-device", None) => {
                vec![flag(DEFAULT_DEVICE)]
            }
            (b"--optimization-info", Some(b"inline")) => vec![flag(b"-Rpass=inline")],
            (b"--fmax-errors", Some(count)) => vec![flag(&[b"-ferror-limit=", count].concat())],
            (b"--warning-as-error", Some(kinds)) => {
                let as_error = |kind: &[u8]| match kind {
                    b"all-warnings" => flag(b"-Werror"),
                    _ => flag(&[b"-Werror=", kind].concat()),
                };
                kinds.split_str(",").map(as_error).collect()
            }
            (b"--brief-diagnostics" | b"-brief-diag", _) => match boolean(name, value)? {
                true => vec![flag(b"-fno-caret-diagnostics"), flag(b"-fno-show-column")],
                false => Vec::new(),
            },
            (b"--device-stack-protector", _) => match boolean(name, value)? {
                true => return refuse("asks for stack canaries, which clang lacks for AMD's GPUs"),
                false => Vec::new(),
            },
            (b"--ptxas-options" | b"-Xptxas", Some(options)) if options.contains_str("fmad") => {
                return refuse("cannot set fmad, as there is no ptxas; give --fmad by itself");
            }
            _ if is_among(name, IGNORED) || self.accept(name, value)? => Vec::new(),
            _ => return Ok(None),
        }))
    }

    /// Takes the option if it is one whose meaning depends on the others.
    fn accept(&mut self, name: &[u8], value: Option<&[u8]>) -> Result<bool, OptionError> {
        let switch = || boolean(name, value).map(Some);
        match (name, value) {
            (b"--use_fast_math", None) => self.fast_math = true,
            (b"--fmad" | b"-fmad", _) => self.fuse_multiply_add = switch()?,
            (b"--ftz" | b"-ftz", _) => self.flush_to_zero = switch()?,
            (b"--prec-div" | b"-prec-div", _) => self.precise_division = switch()?,
            (b"--prec-sqrt" | b"-prec-sqrt", _) => self.precise_square_root = switch()?,
            (b"--relocatable-device-code" | b"-rdc" | b"--device-c" | b"--dlink-time-opt", _) => {
                self.relocatable = switch()?;
            }
            (b"--device-w", None) => self.relocatable = Some(false),
            (b"--device-debug" | b"-G", None) => self.debug = true,
            (b"--dopt" | b"-dopt", Some(b"on")) => self.optimised = true,
            (b"--dopt", Some(_)) => {
                return Err(OptionError::Refused(name.into(), "takes only 'on'"));
            }
            (b"--generate-line-info", None) => self.line_information = true,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// A switch that is given wins over what `--use_fast_math` implies, in any order.
    pub fn clang_options(&self) -> Vec<&'static str> {
        const APPROXIMATE: &str = "-fno-hip-fp32-correctly-rounded-divide-sqrt";
        let implied = self.fast_math.then_some(true);
        let mut options = Vec::new();
        if self.fast_math {
            options.push("-fgpu-approx-transcendentals");
        }
        options.extend(self.fuse_multiply_add.map(|fuse| match fuse {
            true => "-ffp-contract=fast-honor-pragmas",
            false => "-ffp-contract=off",
        }));
        options.extend(self.flush_to_zero.or(implied).map(|flush| match flush {
            true => "-fgpu-flush-denormals-to-zero",
            false => "-fno-gpu-flush-denormals-to-zero",
        }));
        // Clang has one switch for both operations, so a lone choice redirects the square root.
        let is_precise = |choice: Option<bool>| choice.unwrap_or(!self.fast_math);
        match (is_precise(self.precise_division), is_precise(self.precise_square_root)) {
            (true, true) => {}
            (false, false) => options.push(APPROXIMATE),
            (false, true) => options
                .extend([APPROXIMATE, "-D__builtin_sqrtf(x)=((float)__builtin_sqrt((double)(x)))"]),
            (true, false) => options.push("-D__builtin_sqrtf=__ocml_native_sqrt_f32"),
        }
        if self.relocatable == Some(true) {
            options.push("-fgpu-rdc");
        }
        if self.debug && !self.optimised {
            options.extend(["-g", "-O0"]);
        } else if self.debug || self.line_information {
            options.push("-gline-tables-only");
        }
        options
    }
}
