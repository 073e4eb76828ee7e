//! Linking the bitcode of programs that were compiled with `-fgpu-rdc`.

mod blame;
mod choice;
mod inputs;

use super::record::{self, Call};
use super::{Report, invalid_option, words};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{self, Canceller, Deadline, context};
use crate::model::{Link, Options, Output, Target, Task, limits};
use crate::settings::Settings;
use crate::toolchain::device;
use bstr::BString;
use inputs::Input;
use std::io::Read;
use std::path::Path;

/// Joins bitcode, SPIR-V, bundles and archives into one code object. It needs no GPU.
///
/// ```
/// let mut linker = hiprtc::Linker::new();
/// for (name, source) in [
///     ("twice.cu", "__device__ int twice(int x) { return 2 * x; }"),
///     ("main.cu", "__device__ int twice(int); __global__ void run(int* x) { *x = twice(*x); }"),
/// ] {
///     let mut program = hiprtc::Program::new(name, source)?;
///     program.compile(["--offload-arch=gfx90a", "-fgpu-rdc"])?;
///     linker.add(name, program.bitcode().unwrap())?;
/// }
/// let code = linker.complete()?;
/// assert_eq!(hiprtc::inspect(&code)?[0].kernels[0].name, "run(int*)");
/// # Ok::<(), hiprtc::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Linker {
    inputs: Vec<Input>,
    size: usize,
    options: Vec<BString>,
    log: String,
    report: Option<Report>,
}

impl Linker {
    /// A linker with no inputs, which optimises with `-O3`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds clang's options for generating the code, such as `-O1`.
    pub fn add_options(
        &mut self,
        options: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<()> {
        self.options.extend(words(options, &self.options)?);
        Ok(())
    }

    /// Adds an input, which errors will call `name`.
    pub fn add(&mut self, name: &str, data: &[u8]) -> Result<()> {
        let mut size = self.size;
        self.inputs.push(Input::read(name, data, &mut size)?);
        self.size = size;
        Ok(())
    }

    /// Adds the input that a file holds.
    pub fn add_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let name = path.as_ref().to_string_lossy();
        let unreadable = |error| {
            ErrorKind::Unavailable.because(format!("cannot read the link input '{name}': {error}"))
        };
        let file = std::fs::File::open(&path).map_err(unreadable)?;
        limits::LINK_BYTES.check(file.metadata().map_err(unreadable)?.len() as usize)?;
        let mut data = Vec::new();
        file.take(limits::LINK_BYTES.most as u64 + 1).read_to_end(&mut data).map_err(unreadable)?;
        self.add(&name, &data)
    }

    /// Links for the current GPU. With none, it links for the target that the options name, or else
    /// for the inputs' own. If they have several in common, the result is a bundle.
    pub fn complete(&mut self) -> Result<Vec<u8>> {
        self.complete_for(&[])
    }

    /// As [`complete`](Self::complete), but for `targets` if there are any.
    pub fn complete_for(&mut self, targets: &[Target]) -> Result<Vec<u8>> {
        let output = self.run(targets).inspect_err(|error| self.log = error.log().into())?;
        self.log = output.log;
        Ok(output.code.into())
    }

    /// The warnings and errors of the last link.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// What served the last link, and how long it took.
    pub fn report(&self) -> Option<Report> {
        self.report
    }

    fn run(&mut self, targets: &[Target]) -> Result<Output> {
        self.report = None;
        if self.inputs.is_empty() {
            return Err(ErrorKind::Linking.because("there is nothing to link"));
        }
        let settings = Settings::from_environment()?;
        let deadline = Deadline::new(settings.timeout, &Canceller::default());
        let context = host::find_context(&deadline)?;
        let parsed = Options::parse_alone(&[&["-O3".into()], &self.options[..]].concat())
            .map_err(invalid_option)?;
        let link = |target: &Target| {
            let modules = self.inputs.iter().map(|input| input.modules_for(target));
            let inputs = modules.collect::<Result<Vec<_>>>()?.concat();
            if inputs.is_empty() {
                return Err(
                    ErrorKind::Linking.because(format!("no input has a module for {target}"))
                );
            }
            Ok(Link {
                inputs,
                target: target.clone(),
                link_options: context::words_of(context::LINK_OPTIONS),
                codegen_options: parsed.options.clone(),
            })
        };
        let targets = match (targets, &parsed.targets[..]) {
            ([], _) if let Ok(gpu) = device::current(&context.rocm) => vec![gpu],
            ([], []) => choice::common_targets(&self.inputs)?,
            ([], targets) | (targets, _) => targets.to_vec(),
        };
        let links = targets.iter().map(link).collect::<Result<Vec<_>>>()?;
        for link in &links {
            record::keep(&settings, &context, std::slice::from_ref(&link.target), || {
                Call::link(link, &self.options)
            });
        }
        let tasks = links.iter().map(|link| (&link.target, Task::Link(link.clone()))).collect();
        let (report, result) = super::serve(&context, &settings, tasks, &deadline);
        self.report = Some(report);
        result.map_err(|error| {
            let kind = if error.kind() == ErrorKind::Compilation {
                ErrorKind::Linking
            } else {
                error.kind()
            };
            let Link { inputs, target, .. } = &links[0];
            let mut log = error.log().to_owned() + &blame::notes(error.log(), inputs);
            log.extend(self.inputs.iter().filter_map(|input| input.note_on(target)));
            Error::from_log(kind, log)
        })
    }
}
