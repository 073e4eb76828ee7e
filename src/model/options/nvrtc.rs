//! Those of NVRTC's options that take more than a new name to put in clang's terms.

use super::OptionError;
use bstr::{BString, ByteSlice};

/// The options so far whose meaning depends on each other.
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

fn boolean(name: &str, value: Option<&[u8]>) -> Result<bool, OptionError> {
    match value {
        None | Some(b"true") => Ok(true),
        Some(b"false") => Ok(false),
        Some(_) => Err(OptionError::NotBoolean(name.into())),
    }
}

impl Nvrtc {
    /// The words of each of clang's flags that go in the option's place. `None` if NVRTC has no such
    /// value for it, so that it goes to clang as it is.
    pub fn translate(
        &mut self,
        name: &str,
        value: Option<&[u8]>,
    ) -> Result<Option<Vec<Vec<BString>>>, OptionError> {
        let refuse = |reason| Err(OptionError::Refused(name.into(), reason));
        let flag = |word: &[u8]| vec![BString::from(word)];
        Ok(Some(match (name, value) {
            ("--include-path", Some(folder)) => vec![vec!["-I".into(), folder.into()]],
            ("--pre-include", Some(file)) => vec![vec!["-include".into(), file.into()]],
            ("--optimization-info", Some(b"inline")) => vec![flag(b"-Rpass=inline")],
            ("--fmax-errors", Some(count)) => vec![flag(&[b"-ferror-limit=", count].concat())],
            ("--warning-as-error", Some(kinds)) => {
                let as_error = |kind: &[u8]| match kind {
                    b"all-warnings" => flag(b"-Werror"),
                    _ => flag(&[b"-Werror=", kind].concat()),
                };
                kinds.split_str(",").map(as_error).collect()
            }
            ("--brief-diagnostics" | "-brief-diag", _) => match boolean(name, value)? {
                true => vec![flag(b"-fno-caret-diagnostics"), flag(b"-fno-show-column")],
                false => Vec::new(),
            },
            ("--device-stack-protector", _) => match boolean(name, value)? {
                true => return refuse("asks for stack canaries, which clang lacks for AMD's GPUs"),
                false => Vec::new(),
            },
            ("--ptxas-options" | "-Xptxas", Some(options)) if options.contains_str("fmad") => {
                return refuse("cannot set fmad, as there is no ptxas; give --fmad by itself");
            }
            ("--ptxas-options" | "-Xptxas", _) => Vec::new(),
            _ if self.accept(name, value)? => Vec::new(),
            _ => return Ok(None),
        }))
    }

    /// Records the option for [`Self::clang_options`], and tells whether it is one of those.
    fn accept(&mut self, name: &str, value: Option<&[u8]>) -> Result<bool, OptionError> {
        let switch = || boolean(name, value).map(Some);
        match (name, value) {
            ("--use_fast_math", None) => self.fast_math = true,
            ("--fmad" | "-fmad", _) => self.fuse_multiply_add = switch()?,
            ("--ftz" | "-ftz", _) => self.flush_to_zero = switch()?,
            ("--prec-div" | "-prec-div", _) => self.precise_division = switch()?,
            ("--prec-sqrt" | "-prec-sqrt", _) => self.precise_square_root = switch()?,
            ("--relocatable-device-code" | "-rdc" | "--device-c" | "--dlink-time-opt", _) => {
                self.relocatable = switch()?;
            }
            ("--device-w", None) => self.relocatable = Some(false),
            ("--device-debug" | "-G", None) => self.debug = true,
            ("--dopt" | "-dopt", Some(b"on")) => self.optimised = true,
            ("--dopt", Some(_)) => {
                return Err(OptionError::Refused(name.into(), "takes only 'on'"));
            }
            ("--generate-line-info", None) => self.line_information = true,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// What the recorded options come to. A switch that is given wins over what `--use_fast_math`
    /// implies, in any order.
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
        // Clang has one switch for both operations. Where they differ, the switch follows the
        // division, and a macro replaces the square root.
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
