//! One program as several jobs: the front end, one for each group of its kernels, and a link.

#![forbid(unsafe_code)]

mod jobs;
mod obstacles;

use super::Run;
use crate::compiler::lowered_names;
use crate::formats::code_object::CodeObject;
use crate::formats::{FormatError, relocatable};
use crate::model::split::{Division, Group, Indivisible, Split, SplitPoint, changes_arithmetic};
use crate::model::{Outcome, Product, Request, ServedBy, Task};
use bstr::BString;
use jobs::{Jobs, Steps, Stop};
use obstacles::Obstacle;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Whether `--split-compile` would likely have shortened the compile that gave `outcome`.
pub fn would_gain(request: &Request, outcome: &Outcome) -> bool {
    const LONG: Duration = Duration::from_millis(500);
    // With little code beside the largest kernel, the time went to that one, or to headers.
    const WORTH_A_GROUP: u64 = 8 << 10;
    let can_be_shared_out = |code: CodeObject| {
        let largest = code.kernel_sizes().max().unwrap_or(0);
        code.kernel_sizes().sum::<u64>() - largest >= WORTH_A_GROUP.max(largest / 3)
    };
    outcome.compile_time >= LONG
        && !outcome.served_by.is_hit()
        && matches!(&request.task, Task::Compile(compile) if compile.options.split == Split::Off)
        && CodeObject::parse(&outcome.output.code).is_ok_and(can_be_shared_out)
}

pub fn compile(request: &Arc<Request>, run: Run) -> Outcome {
    let Task::Compile(compile) = &request.task else { return run(request) };
    let Split::Groups(most_groups) = compile.options.split else { return run(request) };
    let start = Instant::now();
    let jobs = Jobs { request, compile, run };
    match in_parts(jobs, most_groups) {
        Ok(outcome) => Outcome { compile_time: start.elapsed(), ..outcome },
        Err(Stop::Failed(outcome)) => *outcome,
        Err(Stop::Obstacle(obstacle)) => {
            let mut outcome = jobs.compile(compile.product);
            outcome.remarks.push(format!("compiled whole, as {obstacle}"));
            outcome
        }
    }
}

/// The outcome is the front end's, with its log, but with other code and more inputs.
fn in_parts(jobs: Jobs, most_groups: usize) -> Result<Outcome, Stop> {
    obstacles::in_request(jobs.request, jobs.compile)?;
    let mut outcome = jobs.compile(Product::UnoptimisedBitcode);
    if outcome.served_by == ServedBy::InProcess {
        return Err(Obstacle::NoWorker.into());
    }
    if outcome.failure.is_some() {
        return Err(Stop::Failed(outcome.into()));
    }
    let bitcode = Arc::new(std::mem::take(&mut outcome.output.code));
    let inputs = Mutex::new(outcome.inputs.take());
    let steps = Steps { jobs, front_end_log: &outcome.output.log, inputs: &inputs };
    let Linked { code, remark } = from_bitcode(steps, &bitcode, most_groups)?;
    outcome.inputs = inputs.into_inner().unwrap_or_else(PoisonError::into_inner);
    outcome.output.lowered_names = lowered_names(jobs.compile, &code);
    outcome.output.code = code.into();
    outcome.remarks.push(remark);
    Ok(outcome)
}

struct Linked {
    code: Vec<u8>,
    /// For `HIPRTC_LOG`: how the program was split, or why it was not.
    remark: String,
}

/// Splits before the optimiser if it can, as that gains more, and otherwise after it.
fn from_bitcode(steps: Steps, bitcode: &Arc<BString>, most_groups: usize) -> Result<Linked, Stop> {
    match in_groups(steps, bitcode, SplitPoint::Unoptimised, most_groups)? {
        Ok(linked) => Ok(linked),
        Err(why) if changes_arithmetic(&steps.jobs.compile.options) => Err(why.into()),
        Err(Indivisible::OptimisedTogether) => {
            let optimised = steps.optimise(bitcode)?;
            in_groups(steps, &optimised, SplitPoint::Optimised, most_groups)?
                .or_else(|why| as_one(steps, &optimised, SplitPoint::Optimised, why))
        }
        Err(why) => as_one(steps, bitcode, SplitPoint::Unoptimised, why),
    }
}

/// Generates code for all of the bitcode in one job. That gives the same bytes as a whole compile,
/// without parsing the source again.
fn as_one(
    steps: Steps,
    bitcode: &Arc<BString>,
    point: SplitPoint,
    why: Indivisible,
) -> Result<Linked, Stop> {
    let (object, _) = steps.generate(bitcode, point, None)?;
    Ok(Linked { code: steps.link(vec![object])?, remark: format!("compiled whole, as {why}") })
}

fn in_groups(
    steps: Steps,
    bitcode: &Arc<BString>,
    point: SplitPoint,
    most_groups: usize,
) -> Result<Result<Linked, Indivisible>, Stop> {
    let (groups, kernels) = match steps.divide(bitcode, point, most_groups)? {
        Division::Groups(groups, kernels) => (groups, kernels),
        Division::Indivisible(why) => return Ok(Err(why)),
        Division::NeedsSource(why) => return Err(why.into()),
    };
    let is_early = point == SplitPoint::Unoptimised;
    let generate = |group: &Group| steps.generate(bitcode, point, Some(group));
    let (mut objects, times): (Vec<_>, Vec<_>) =
        jobs::in_parallel(&groups, generate)?.into_iter().unzip();
    for object in &objects {
        if is_early && has_calls_or_spills(object)? {
            return Ok(Err(Indivisible::OptimisedTogether));
        }
    }
    let kernels: Vec<_> = kernels.iter().map(|name| name.as_slice()).collect();
    relocatable::gather_metadata(&mut objects, &kernels)?;

    let describe =
        |(group, time): (&Group, Duration)| format!("{} in {} ms", group.kernels, time.as_millis());
    let parts: Vec<_> = groups.iter().zip(times).map(describe).collect();
    let mut remark = format!("split into {} groups of kernels: {}", groups.len(), parts.join(", "));
    if !is_early {
        remark += &format!("; split after the optimiser, as {}", Indivisible::OptimisedTogether);
    }
    Ok(Ok(Linked { code: steps.link(objects)?, remark }))
}

/// Such code has a stack frame whose size depends on the exact instructions, and optimising a group
/// alone may choose other instructions than optimising the whole program.
fn has_calls_or_spills(object: &[u8]) -> Result<bool, FormatError> {
    let code = CodeObject::parse(object)?;
    let kernels = code.metadata()?.kernels;
    let spills = kernels.iter().any(|kernel| kernel.vgpr_spills > 0 && kernel.scratch_bytes > 0);
    Ok(spills || code.function_count() > kernels.len())
}
