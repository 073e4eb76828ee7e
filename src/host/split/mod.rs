//! One program as several jobs: the front end, one for each group of its kernels, and a link.

mod jobs;
mod obstacles;
mod plan;

use super::Run;
use crate::compiler::lowered_names;
use crate::formats::bitcode::{Global, Module};
use crate::formats::code_object::CodeObject;
use crate::formats::relocatable;
use crate::model::split::{Split, changes_arithmetic};
use crate::model::{Outcome, Product, Request, ServedBy, Task};
use jobs::{Jobs, Stop};
use obstacles::Obstacle;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The log's remark on a compile that asked for a split starts with one of these.
const SPLIT: &str = "split into";
const WHOLE: &str = "compiled whole";

/// Whether `--split-compile` would likely have shortened the compile that gave `outcome`.
pub fn would_gain(outcome: &Outcome) -> bool {
    const LONG: Duration = Duration::from_millis(500);
    // With little code beside the largest kernel, the time went to that one, or to headers.
    const WORTH_A_GROUP: u64 = 8 << 10;
    let can_be_shared_out = |code: CodeObject| {
        let largest = code.kernel_sizes().max().unwrap_or(0);
        code.kernel_sizes().sum::<u64>() - largest >= WORTH_A_GROUP.max(largest / 3)
    };
    let was_asked = |remark: &String| remark.starts_with(SPLIT) || remark.starts_with(WHOLE);
    outcome.compile_time >= LONG
        && !outcome.served_by.is_hit()
        && !outcome.remarks.iter().any(was_asked)
        && CodeObject::parse(&outcome.output.code).is_ok_and(can_be_shared_out)
}

pub fn compile(request: &Arc<Request>, run: Run) -> Outcome {
    let Task::Compile(compile) = &request.task else { return run(request) };
    let Split::Groups(most_groups) = compile.options.split else { return run(request) };
    let (start, jobs) = (Instant::now(), Jobs { request, compile, run, front_end_log: "" });
    match in_parts(jobs, most_groups) {
        Ok(outcome) => Outcome { compile_time: start.elapsed(), ..outcome },
        Err(Stop::Failed(outcome)) => *outcome,
        Err(Stop::Obstacle(obstacle)) => {
            let mut outcome = jobs.compile(compile.product);
            outcome.remarks.push(format!("{WHOLE}, as {obstacle}"));
            outcome
        }
    }
}

/// The outcome is the front end's, with its log and its inputs, but with other code.
fn in_parts(jobs: Jobs, most_groups: usize) -> Result<Outcome, Stop> {
    obstacles::in_request(jobs.request, jobs.compile)?;
    let mut outcome = jobs.compile(Product::UnoptimisedBitcode);
    if outcome.served_by == ServedBy::InProcess {
        return Err(Obstacle::NoWorker.into());
    }
    if outcome.failure.is_some() {
        return Err(Stop::Failed(outcome.into()));
    }
    let later_jobs = Jobs { front_end_log: &outcome.output.log, ..jobs };
    let (code, remark) = from_bitcode(later_jobs, &outcome.output.code, most_groups)?;
    outcome.output.lowered_names = lowered_names(jobs.compile, &code);
    outcome.output.code = code.into();
    outcome.remarks.push(remark);
    Ok(outcome)
}

/// Gives the code object, and the log's remark on it.
fn from_bitcode(jobs: Jobs, bitcode: &[u8], most_groups: usize) -> Result<(Vec<u8>, String), Stop> {
    let module = Module::parse(bitcode)?;
    obstacles::in_module(&module)?;
    let values = module.values()?;
    let groups = match plan::groups(&values, most_groups) {
        Ok(groups) => groups,
        Err(why) if changes_arithmetic(&jobs.compile.options) => return Err(why.into()),
        // The untouched bitcode gives a whole compile's bytes, and spares a second parse.
        Err(why) => {
            let (object, _) = jobs.generate(bitcode.into())?;
            return Ok((jobs.link(vec![object])?, format!("{WHOLE}, as {why}")));
        }
    };

    let generate = |group: &plan::Group| jobs.generate(module.subset(&group.treatments));
    let (mut objects, times): (Vec<_>, Vec<_>) =
        jobs::in_parallel(&groups, generate)?.into_iter().unzip();
    let kernels = values.iter().filter(|value| value.global == Some(Global::Kernel));
    relocatable::gather_metadata(
        &mut objects,
        &kernels.map(|kernel| kernel.name).collect::<Vec<_>>(),
    )?;

    let describe = |(group, time): (&plan::Group, Duration)| {
        format!("{} in {} ms", group.kernels, time.as_millis())
    };
    let parts: Vec<_> = groups.iter().zip(times).map(describe).collect();
    let remark = format!("{SPLIT} {} groups of kernels: {}", groups.len(), parts.join(", "));
    Ok((jobs.link(objects)?, remark))
}
