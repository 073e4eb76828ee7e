//! NVRTC's floating-point and linking switches, in clang's terms.

use super::options::OptionError;
use bstr::BString;

/// Those whose value may be the next word.
pub const SEPARATE: &str = "--include-path --pre-include";

#[derive(Default)]
pub struct Nvrtc {
    fast_math: bool,
    fuse_multiply_add: Option<bool>,
    flush_to_zero: Option<bool>,
    precise_division: Option<bool>,
    precise_square_root: Option<bool>,
    relocatable: Option<bool>,
}

impl Nvrtc {
    /// Clang's flags that go in the option's place, if it is one of NVRTC's.
    pub fn translate(
        &mut self,
        name: &[u8],
        value: Option<&[u8]>,
    ) -> Result<Option<Vec<Vec<BString>>>, OptionError> {
        Ok(match (name, value) {
            (b"--include-path", Some(folder)) => Some(vec![vec!["-I".into(), folder.into()]]),
            (b"--pre-include", Some(file)) => Some(vec![vec!["-include".into(), file.into()]]),
            (b"--disable-warnings", None) => Some(vec![vec!["-w".into()]]),
            _ => self.accept(name, value)?.then(Vec::new),
        })
    }

    /// Takes the option if it is one of NVRTC's switches.
    fn accept(&mut self, name: &[u8], value: Option<&[u8]>) -> Result<bool, OptionError> {
        let switch = match name {
            b"--use_fast_math" if value.is_none() => {
                self.fast_math = true;
                return Ok(true);
            }
            b"--fmad" | b"-fmad" => &mut self.fuse_multiply_add,
            b"--ftz" | b"-ftz" => &mut self.flush_to_zero,
            b"--prec-div" | b"-prec-div" => &mut self.precise_division,
            b"--prec-sqrt" | b"-prec-sqrt" => &mut self.precise_square_root,
            b"--relocatable-device-code" | b"-rdc" | b"--device-c" => &mut self.relocatable,
            _ => return Ok(false),
        };
        *switch = Some(match value {
            None | Some(b"true") => true,
            Some(b"false") => false,
            Some(_) => return Err(OptionError::NotBoolean(name.into())),
        });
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
        options
    }
}
