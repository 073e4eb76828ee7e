//! The safe interface, on which the C library and the command line are built.

#![forbid(unsafe_code)]

mod linker;
mod program;
pub mod record;

pub use linker::Linker;
pub use program::Program;

use crate::error::{Error, ErrorKind, Result};
use crate::formats::code_object::{CodeObject, Metadata};
use crate::formats::{FormatError, bundle};
use crate::host::{self, Canceller, Deadline};
use crate::model::names::demangle;
use crate::model::{Context, Miss, Output, Product, Request, ServedBy, Target, Task, limits};
use crate::settings::Settings;
use bstr::{BString, ByteSlice};
use std::time::Duration;

/// How a compile or a link went.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Report {
    /// With several targets, the slowest path that served one.
    pub served_by: ServedBy,
    /// Why the cache did not serve it.
    pub miss: Option<Miss>,
    /// How long the caller waited.
    pub time: Duration,
}

/// Each processor that the installed ROCm can compile for, with all of its optional features on.
///
/// ```
/// let targets = hiprtc::supported_targets()?;
/// let mi200 = targets.iter().find(|target| target.processor() == "gfx90a").unwrap();
/// assert!(mi200.features().eq(["sramecc", "xnack"]));
/// # Ok::<(), hiprtc::Error>(())
/// ```
pub fn supported_targets() -> Result<Vec<Target>> {
    let settings = Settings::from_environment()?;
    let deadline = Deadline::new(settings.timeout, &Canceller::default());
    let request = Request { context: host::find_context(&deadline)?, task: Task::ListTargets };
    let list = host::serve_all(vec![request], &settings, &deadline).remove(0).into_result()?;
    Ok(list.code.to_str_lossy().lines().filter_map(|id| id.parse().ok()).collect())
}

/// Describes a code object, or each one in a bundle.
pub fn inspect(code: &[u8]) -> Result<Vec<Metadata>> {
    let describe = |object: &[u8]| {
        let mut metadata = CodeObject::parse(object)?.metadata()?;
        metadata.target =
            Target::from_isa_name(&metadata.target).map_or(metadata.target, |id| id.to_string());
        for kernel in &mut metadata.kernels {
            kernel.name = demangle(&kernel.symbol, &Default::default());
        }
        Ok(metadata)
    };
    bundle::expand(code)
        .and_then(|code| bundle::members(&code)?.into_iter().map(describe).collect())
        .map_err(|error: FormatError| ErrorKind::InvalidInput.because(format!("the file {error}")))
}

/// Serves a task for each target, and joins their outputs.
fn serve(
    context: &Context,
    settings: &Settings,
    tasks: Vec<(&Target, Task)>,
    deadline: &Deadline,
) -> (Report, Result<Output>) {
    let (targets, tasks): (Vec<_>, Vec<_>) = tasks.into_iter().unzip();
    let is_text = tasks
        .iter()
        .any(|task| matches!(task, Task::Compile(compile) if compile.product == Product::Assembly));
    let requests = tasks.into_iter().map(|task| Request { context: context.clone(), task });
    let outcomes = host::serve_all(requests.collect(), settings, deadline);
    let slowest =
        outcomes.iter().max_by_key(|outcome| outcome.served_by).expect("there is a target");
    let report =
        Report { served_by: slowest.served_by, miss: slowest.miss, time: deadline.elapsed() };
    let outputs =
        outcomes.into_iter().map(|outcome| outcome.into_result()).collect::<Result<Vec<_>>>();
    let join = |mut outputs: Vec<Output>| {
        if outputs.len() > 1 {
            let codes = outputs.iter().map(|output| output.code.as_slice());
            outputs[0].code = match is_text {
                true => bstr::concat(codes).into(),
                false => bundle::write(&targets.into_iter().zip(codes).collect::<Vec<_>>()).into(),
            };
            outputs[0].log = outputs.iter().map(|output| output.log.as_str()).collect();
        }
        outputs.swap_remove(0)
    };
    (report, outputs.map(join))
}

/// Copies a name or an option. It must be within the limit, and hold no NUL, as in C.
fn word(text: &[u8]) -> Result<BString> {
    limits::WORD.check(text.len())?;
    if text.contains(&0) {
        return Err(ErrorKind::InvalidInput.because(format!("{:?} holds a NUL", text.as_bstr())));
    }
    Ok(text.into())
}

/// Copies options, after checking that they and the `earlier` ones are within the limits.
fn words(
    options: impl IntoIterator<Item = impl AsRef<[u8]>>,
    earlier: &[BString],
) -> Result<Vec<BString>> {
    let options: Vec<_> = options.into_iter().take(limits::OPTIONS.most + 1).collect();
    limits::OPTIONS.check(earlier.len() + options.len())?;
    let all = earlier.iter().map(|word| word.as_slice()).chain(options.iter().map(AsRef::as_ref));
    limits::OPTION_BYTES.check(all.map(<[u8]>::len).sum())?;
    options.iter().map(|option| word(option.as_ref())).collect()
}

fn invalid_option(error: impl std::fmt::Display) -> Error {
    ErrorKind::InvalidOption.because(error)
}
