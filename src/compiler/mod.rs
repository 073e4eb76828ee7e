//! From a request to COMGR's actions. It runs in a worker, or in the host where there is none.

#![deny(unsafe_code)]

pub mod advice;
#[allow(unsafe_code, reason = "it deals in the C library's descriptors and `struct stat`")]
pub mod files;
mod link;
pub mod log;
mod remarks;
mod saved_temps;
mod spirv_header;
mod split;
pub mod stage;
pub mod unit;

use crate::codec::as_path;
use crate::error::{Error, ErrorKind, Result};
use crate::formats::{bitcode::Module, code_object::CodeObject};
use crate::model::names::is_table;
use crate::model::target::TargetError;
use crate::model::{
    Compile, Context, Effect, Input, Installation, Outcome, Output, Product, Request, ServedBy,
    Target, Task,
};
use crate::toolchain::comgr::{Action, ActionOutput, Comgr, Data, DataKind};
use bstr::{BString, ByteSlice};
use files::Files;
use stage::{Stage, TEMPORARY_ROOT, cannot_write};
use std::sync::Arc;
use unit::{SLOTS, Unit, slot_file};

pub struct Compiler {
    comgr: Comgr,
    builtin_header: Arc<[u8]>,
    /// For the stage, in a process whose use of files cannot be intercepted.
    folder_on_disk: Option<BString>,
    /// This COMGR may override `-disable-free`; see [`unit::without_freeing`].
    may_insist_on_freeing: bool,
}

/// What one or more of COMGR's actions gave. There is no product if one failed.
#[derive(Default)]
pub struct ClangOutput {
    pub product: Option<Vec<u8>>,
    pub log: String,
    /// `None` if the result may depend on more than the disk.
    pub inputs: Option<Vec<Input>>,
    /// The main file as it was when clang opened it.
    main_text: Arc<[u8]>,
}

impl Compiler {
    pub fn load(rocm: &Installation, folder_on_disk: Option<BString>) -> Result<Self> {
        let builtin_header = rocm.builtin_header()?.into();
        let comgr = Comgr::load(rocm)?;
        let may_insist_on_freeing = rocm.hip_version.major == 7;
        Ok(Self { comgr, builtin_header, folder_on_disk, may_insist_on_freeing })
    }

    pub fn llvm_version(&self) -> Option<u32> {
        self.comgr.llvm_version
    }

    pub fn builtin_header(&self) -> &[u8] {
        &self.builtin_header
    }

    pub fn address_in_comgr(&self) -> usize {
        self.comgr.address()
    }

    /// Serves `request` as AMD's library would.
    pub fn plain(&self, request: &Request) -> Outcome {
        let outcome = match &request.task {
            Task::Compile(compile) => self.compile(&request.context, compile),
            Task::Link(link) => self.link(link, false),
            Task::Split(job) => Ok(self.split_step(job)),
            Task::ListTargets => {
                let lines = self.comgr.targets().into_iter().map(|target| format!("{target}\n"));
                let code = lines.collect::<String>().into();
                Ok(Outcome::new(ServedBy::Plain, Ok(Output { code, ..Output::default() })))
            }
        };
        outcome.unwrap_or_else(Outcome::failed)
    }

    fn compile(&self, context: &Context, compile: &Compile) -> Result<Outcome> {
        let saved = saved_temps::save(context, compile, &self.builtin_header)?;
        let compile = saved.as_ref().map_or(compile, |saved| &saved.compile);
        let stage = self.stage(compile)?;
        let saved_headers = saved.as_ref().map(|saved| &saved.include_folder);
        let unit = Unit { saved_headers, ..Unit::plain(compile, &stage) };
        let mut run = self.run(&unit, &stage, Files::default())?;
        if unit::trips_over_directive(&run.log) {
            run = self.run(&Unit { uses_line_markers: true, ..unit }, &stage, Files::default())?;
        }
        self.finish(context, compile, run, ServedBy::Plain)
    }

    fn builtin_header_for(&self, target: &Target) -> Arc<[u8]> {
        match target.is_spirv() {
            true => spirv_header::with_guards(&self.builtin_header).into(),
            false => self.builtin_header.clone(),
        }
    }

    pub fn stage(&self, Compile { source, target, .. }: &Compile) -> Result<Stage> {
        match &self.folder_on_disk {
            Some(folder) => Stage::on_disk(folder, source, &self.builtin_header_for(target)),
            None => Stage::in_memory(source),
        }
    }

    /// Runs clang, which sees `files` with the unit's own added.
    pub fn run(&self, unit: &Unit, stage: &Stage, mut files: Files) -> Result<ClangOutput> {
        files.main_file = unit.main_file();
        files.builtin_header = self.builtin_header_for(&unit.compile.target);
        let generated = &mut files.generated;
        let main_text =
            generated.entry(unit.main_file()).or_insert_with(|| unit.main_text().into()).clone();
        generated.extend((0..SLOTS).map(|slot| (slot_file(slot).into(), Arc::default())));
        if stage.is_on_disk() {
            let write = |(name, text)| std::fs::write(as_path(&stage.path(name)), text);
            generated.iter().try_for_each(write).map_err(cannot_write)?;
        } else {
            files::with(|current| *current = Files { stage: Some(stage.clone()), ..files });
        }
        let Compile { target, product, options, .. } = unit.compile;
        let action = match product {
            _ if target.is_spirv() => Action::SourceToSpirv,
            Product::Bitcode => Action::SourceToBitcode,
            _ => Action::SourceToRelocatable,
        };
        if !self.comgr.has(action) {
            return Err(ErrorKind::InvalidOption.because(TargetError::SpirV));
        }
        let placeholder = [Data { kind: DataKind::Source, name: "unused.o", bytes: b"\n" }];
        let compile = |line: &[BString]| self.act(action, target, line, &placeholder);
        let skips_clean_up = unit.skips_clean_up && *product != Product::Bitcode;
        let ActionOutput { product, log } =
            self.run_clang(&unit.command_line(stage), skips_clean_up, compile);
        let inputs = self.inputs(options.has_effect(Effect::Unfamiliar))?;
        Ok(ClangOutput { product, log: log::without_stage(&log, stage), inputs, main_text })
    }

    /// Tries `line` without clang's clean-up if that is wanted, and as it is if COMGR refuses that.
    fn run_clang(
        &self,
        line: &[BString],
        skips_clean_up: bool,
        act: impl Fn(&[BString]) -> ActionOutput,
    ) -> ActionOutput {
        let may_leak = skips_clean_up && self.may_insist_on_freeing;
        let leaking = may_leak.then(|| act(&unit::without_freeing(line)));
        leaking
            .filter(|step| !step.log.contains_str(unit::NOTHING_TO_SWALLOW))
            .unwrap_or_else(|| act(line))
    }

    /// One action of COMGR. Its log names no temporary folder.
    fn act(
        &self,
        action: Action,
        target: &Target,
        options: &[BString],
        inputs: &[Data],
    ) -> ActionOutput {
        let run = || self.comgr.run(action, target, options, inputs);
        let (step, temporary) = match self.folder_on_disk {
            Some(_) => (run(), std::env::temp_dir()),
            None => (files::during(run), TEMPORARY_ROOT.into()),
        };
        ActionOutput { log: log::without_comgrs_folders(&step.log, &temporary).into(), ..step }
    }

    /// What the actions so far depend on; see [`files::Observer::relevant`].
    fn inputs(&self, keep_all: bool) -> Result<Option<Vec<Input>>> {
        if self.folder_on_disk.is_some() {
            return Ok(None);
        }
        files::with(|files| match files.failure.take() {
            Some(error) => Err(cannot_write(error)),
            None => Ok(files.observer.relevant(keep_all).ok()),
        })
    }

    /// COMGR refuses an unknown target without a word. Listing its targets is slow, so this is for
    /// after a failure.
    fn check_target(&self, target: &Target) -> Result<()> {
        let known = self.comgr.targets();
        target.check_against(&known).map_err(|error| ErrorKind::InvalidOption.because(error))
    }

    /// Does all that follows clang: links a code object, tidies the log, and finds the lowered names.
    pub fn finish(
        &self,
        context: &Context,
        compile: &Compile,
        mut run: ClangOutput,
        served_by: ServedBy,
    ) -> Result<Outcome> {
        if compile.options.has_effect(Effect::DebugInfo) {
            let mend = |code: Vec<u8>| unit::with_own_checksum(code, &run.main_text, compile);
            run.product = run.product.take().map(mend);
        }
        match compile.product {
            Product::Code => self.link_executable(&compile.target, &mut run),
            Product::Bitcode => {
                run.product = run.product.map(|code| unit::with_own_id(&code, compile))
            }
            _ => {}
        }
        let log = remarks::at_their_statements(&run.log, &compile.source, &self.builtin_header);
        let log = log::readable(&log, compile);
        let result = match run.product {
            Some(code) => {
                let lowered_names = match compile.target.is_spirv() {
                    true => self.lowered_names_in_spirv(compile, &code),
                    false => lowered_names(compile, &code),
                };
                Ok(Output { lowered_names, code: code.into(), log })
            }
            None => {
                // Clang counts its errors only if it ran, and so knew the target.
                if !log.contains(" generated when compiling for ") && !compile.target.is_spirv() {
                    self.check_target(&compile.target)?;
                }
                let log = advice::with_advice(log, context.rocm.hip_version);
                Err(Error::from_log(ErrorKind::Compilation, log))
            }
        };
        Ok(Outcome { inputs: run.inputs, ..Outcome::new(served_by, result) })
    }

    fn lowered_names_in_spirv(&self, compile: &Compile, bytes: &[u8]) -> Vec<Option<String>> {
        if compile.source.expressions.is_empty() {
            return Vec::new();
        }
        let module = Data { kind: DataKind::Spirv, name: "program.spv", bytes };
        let step = self.act(Action::SpirvToBitcode, &compile.target, &[], &[module]);
        lowered_names(compile, &step.product.unwrap_or_default())
    }

    fn link_executable(&self, target: &Target, run: &mut ClangOutput) {
        let Some(bytes) = &run.product else { return };
        let object = Data { kind: DataKind::Relocatable, name: "program.o", bytes };
        let step = self.act(Action::LinkExecutable, target, &[], &[object]);
        run.log += &step.log.to_str_lossy();
        run.product = step.product;
    }
}

/// The symbol of each name expression, from the table that `names::definitions` put into the code.
/// Each row of it has two pointers: to the expression's text, and to the symbol.
pub fn lowered_names(compile: &Compile, code: &[u8]) -> Vec<Option<String>> {
    let count = compile.source.expressions.len();
    let table = match compile.product {
        Product::Code if count > 0 => CodeObject::parse(code).map(|code| code.pointers(is_table)),
        Product::Bitcode if count > 0 => Module::parse(code).map(|code| code.pointers(is_table)),
        _ => Ok(None),
    };
    let table = table.ok().flatten().unwrap_or_default();
    (0..count).map(|row| Some(table.get(&(2 * row + 1))?.to_str_lossy().into_owned())).collect()
}
