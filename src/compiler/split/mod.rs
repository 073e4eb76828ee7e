//! The steps of a split compile that follow its front end.

mod calls;
mod plan;

use super::Compiler;
use super::files::memory_file;
use crate::error::{Error, ErrorKind};
use crate::formats::bitcode::{Global, Module};
use crate::formats::{FormatError, relocatable};
use crate::model::split::{
    Division, Group, Indivisible, NeedsSource, SplitJob, SplitPoint, SplitStep, changes_arithmetic,
};
use crate::model::{Options, Outcome, Output, Role, ServedBy};
use crate::toolchain::comgr::{Action, ActionOutput, Data, DataKind};
use bstr::{BString, ByteSlice};
use std::io;
use std::os::fd::AsRawFd;

impl Compiler {
    pub(super) fn split_step(&self, job: &SplitJob) -> Outcome {
        let done = match &job.step {
            SplitStep::Divide { bitcode, point, most_groups } => {
                let unreadable = |why: FormatError| {
                    Division::NeedsSource(NeedsSource::Unreadable(why.to_string()))
                };
                let division = divide(bitcode, *point, *most_groups, &job.options);
                let division = Some(division.unwrap_or_else(unreadable));
                return Outcome {
                    division,
                    ..Outcome::new(ServedBy::Plain, Ok(Output::default()))
                };
            }
            SplitStep::Optimise { bitcode } => {
                self.run_back_end(job, bitcode, "-Xclang -emit-llvm-bc -Xclang -emit-llvm-uselists")
            }
            SplitStep::Generate { bitcode, point, group } => {
                self.generate(job, bitcode, *point, group.as_ref()).unwrap_or_else(|error| {
                    let log = format!("error: cannot compile a group: {error}").into();
                    ActionOutput { product: None, log }
                })
            }
            SplitStep::Link { objects } => {
                let names: Vec<_> = (0..objects.len()).map(|n| format!("group-{n}.o")).collect();
                let objects = names.iter().zip(objects);
                let objects: Vec<_> = objects
                    .map(|(name, bytes)| Data { kind: DataKind::Relocatable, name, bytes })
                    .collect();
                self.act(Action::LinkExecutable, &job.target, &[], &objects)
            }
        };
        let log = done.log.to_string();
        let result = match done.product {
            Some(code) => Ok(Output { code: code.into(), log, ..Output::default() }),
            None => Err(Error::from_log(ErrorKind::Linking, log)),
        };
        let mut inputs = self.inputs(true).ok().flatten();
        // `generate_as_hip` passes its bitcode by such a path, which the cache cannot check later.
        let own = own_descriptors();
        if let Some(inputs) = &mut inputs {
            inputs.retain(|input| !input.path.starts_with_str(&own));
        }
        Outcome { inputs, ..Outcome::new(ServedBy::Plain, result) }
    }

    fn generate(
        &self,
        job: &SplitJob,
        whole: &[u8],
        point: SplitPoint,
        group: Option<&Group>,
    ) -> io::Result<ActionOutput> {
        let subset =
            group.map(|group| Module::parse(whole).map(|all| all.subset(&group.treatments)));
        let subset = subset.transpose().map_err(io::Error::other)?;
        let bitcode = subset.as_deref().unwrap_or(whole);
        match point {
            SplitPoint::Unoptimised if changes_arithmetic(&job.options) => {
                self.generate_as_hip(job, bitcode)
            }
            SplitPoint::Unoptimised => Ok(self.run_back_end(job, bitcode, "")),
            SplitPoint::Optimised => {
                Ok(self.run_back_end(job, bitcode, "-Xclang -disable-llvm-passes"))
            }
        }
    }

    fn run_back_end(&self, job: &SplitJob, bytes: &[u8], added: &str) -> ActionOutput {
        // The driver gives this option to HIP sources only.
        let line = command_line(job, &format!("-mllvm -amdgpu-internalize-symbols {added}"));
        let module = Data { kind: DataKind::Bitcode, name: "group.bc", bytes };
        self.act(Action::BitcodeToRelocatable, &job.target, &line, &[module])
    }

    /// Links the bitcode into an empty HIP program. That reorders its functions, but gives the
    /// code generator the floating-point settings that clang reads only for a source file.
    fn generate_as_hip(&self, job: &SplitJob, bitcode: &[u8]) -> io::Result<ActionOutput> {
        let file = memory_file(bitcode)?;
        let added = format!(
            "-nogpuinc -nogpulib -cuid=hiprtc-group -Xclang -mlink-bitcode-file -Xclang {}{}",
            own_descriptors(),
            file.as_raw_fd()
        );
        let empty = Data { kind: DataKind::Source, name: "group.hip", bytes: b"\n" };
        let line = command_line(job, &added);
        let mut done = self.act(Action::SourceToRelocatable, &job.target, &line, &[empty]);
        if let Some(object) = &mut done.product {
            // Clang gives even an empty program a variable that is named after its id.
            let is_stray =
                |name: &[u8]| name.starts_with(b"__hip_cuid_") && !bitcode.contains_str(name);
            relocatable::hide_symbols(object, is_stray).map_err(io::Error::other)?;
        }
        Ok(done)
    }
}

/// The folder of this process's descriptors. For the compiler, `/proc/self` leads to the host's.
fn own_descriptors() -> String {
    format!("/proc/{}/fd/", std::process::id())
}

fn divide(
    bitcode: &[u8],
    point: SplitPoint,
    most_groups: usize,
    options: &Options,
) -> Result<Division, FormatError> {
    let module = Module::parse(bitcode)?;
    if module.has_module_assembly() {
        return Ok(Division::NeedsSource(NeedsSource::ModuleAssembly));
    } else if module.has_attribute("dontcall-") {
        return Ok(Division::NeedsSource(NeedsSource::DiagnosticAttribute));
    }
    let values = module.values()?;
    let sets_inlining_limit =
        |option: &BString| option.contains_str("inline") && option.contains_str("-threshold");
    Ok(match plan::groups(&values, point, most_groups) {
        Err(why) => Division::Indivisible(why),
        // The plan counts on LLVM's own limits for inlining.
        Ok(_) if point == SplitPoint::Unoptimised && options.words().any(sets_inlining_limit) => {
            Division::Indivisible(Indivisible::OptimisedTogether)
        }
        Ok(groups) => {
            let kernels = values.iter().filter(|value| value.global == Some(Global::Kernel));
            Division::Groups(groups, kernels.map(|kernel| kernel.name.into()).collect())
        }
    })
}

/// The caller's options without the preprocessor's, and then the words of `added`.
fn command_line(job: &SplitJob, added: &str) -> Vec<BString> {
    let flags = job.options.flags.iter().filter(|flag| flag.role == Role::Other);
    let added = added.split_whitespace().chain(["-Qunused-arguments"]).map(BString::from);
    flags.flat_map(|flag| flag.words.iter().cloned()).chain(added).collect()
}
