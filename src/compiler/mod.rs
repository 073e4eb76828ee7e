//! From a request to COMGR's actions. It runs in a worker, or in the host where none can start.

pub mod advice;
mod backend;
mod link;
pub mod log;
pub mod observer;
pub mod shortcuts;
mod stage;
mod unit;

pub use stage::Stage;

use crate::cache::Input;

use crate::error::{Error, ErrorKind, Result};
use crate::formats::{bitcode::Module, code_object::CodeObject};
use crate::model::names::is_table;
use crate::model::{Compile, Context, Outcome, Output, Product, Request, ServedBy, Target, Task};

use crate::toolchain::comgr::{Action, Comgr, Data, Kind};
use bstr::ByteSlice;

use unit::{Emit, Unit};

pub struct Compiler {
    comgr: Comgr,
    targets: std::cell::OnceCell<Vec<Target>>,
    stage: Stage,
}

/// What one or more of COMGR's actions gave. There is no product if one failed.
#[derive(Default)]
struct Run {
    product: Option<Vec<u8>>,
    log: String,
    inputs: Option<Vec<Input>>,
}

impl Compiler {
    pub fn new(comgr: Comgr, stage: Stage) -> Self {
        Self { comgr, targets: Default::default(), stage }
    }

    /// Serves `request` as AMD's library would.
    pub fn plain(&mut self, request: &Request) -> Outcome {
        let outcome = match &request.task {
            Task::Compile(compile) => self.prepare(compile).and_then(|()| {
                let run = self.run(&Unit::whole(compile), Emit::Product)?;
                Ok(self.finish(&request.context, compile, run, ServedBy::Plain))
            }),
            Task::Link(link) => self.link(link),
            Task::ListTargets => {
                let lines = self.comgr.targets().into_iter().map(|target| format!("{target}\n"));
                let code = lines.collect::<String>().into();
                Ok(Outcome::new(ServedBy::Plain, Ok(Output { code, ..Output::default() })))
            }
        };
        outcome.unwrap_or_else(|error| Outcome::new(ServedBy::Plain, Err(error)))
    }

    fn prepare(&mut self, compile: &Compile) -> Result<()> {
        self.check_target(&compile.target)?;
        self.stage.set_headers(&compile.source.headers)
    }

    fn check_target(&self, target: &Target) -> Result<()> {
        let known = self.targets.get_or_init(|| self.comgr.targets());
        target.check_against(known).map_err(|error| ErrorKind::InvalidOption.because(error))
    }

    /// Takes the run of clang on to the outcome.
    fn finish(
        &self,
        context: &Context,
        compile: &Compile,
        mut run: Run,
        path: ServedBy,
    ) -> Outcome {
        if compile.product == Product::Code {
            self.link_executable(&compile.target, &mut run);
        }
        let result = match run.product {
            Some(code) => Ok(Output {
                lowered_names: lowered_names(compile, &code),
                code: code.into(),
                log: log::readable(&run.log, compile),
            }),
            None => {
                let log =
                    advice::with_advice(log::readable(&run.log, compile), context.rocm.hip_version);
                Err(Error::from_log(ErrorKind::Compilation, log))
            }
        };
        let is_on_disk = |input: &Input| !self.stage.holds(&input.path);
        let inputs = run.inputs.map(|inputs| inputs.into_iter().filter(is_on_disk).collect());
        Outcome { inputs, ..Outcome::new(path, result) }
    }

    fn link_executable(&self, target: &Target, run: &mut Run) {
        let Some(bytes) = &run.product else { return };
        let object = Data { kind: Kind::Relocatable, name: "program.o", bytes };
        let step = self.comgr.run(Action::LinkExecutable, target, &[], &[object]);
        run.log += &log::without_temporary_paths(&step.log, &self.stage);
        run.product = step.product;
    }
}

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
