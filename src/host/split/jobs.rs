//! The jobs that a split compile gives to workers.

use super::obstacles::Obstacle;
use crate::error::ErrorKind;
use crate::host::{Run, parallel};
use crate::model::split::{Division, Group, Split, SplitJob, SplitPoint, SplitStep};
use crate::model::{Compile, Input, Options, Outcome, Product, Request, Task};
use bstr::BString;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// Why a split compile does not go on.
pub enum Stop {
    /// The compile ends with this: an error in the source, a crash, a timeout or a cancellation.
    Failed(Box<Outcome>),
    /// The program is to be compiled whole, from its source.
    Obstacle(Obstacle),
}

impl<T: Into<Obstacle>> From<T> for Stop {
    fn from(obstacle: T) -> Self {
        Self::Obstacle(obstacle.into())
    }
}

#[derive(Clone, Copy)]
pub struct Jobs<'a> {
    pub request: &'a Request,
    pub compile: &'a Compile,
    pub run: Run<'a>,
}

impl Jobs<'_> {
    /// The job has the options of a whole compile, so that both can share checkpoints.
    pub fn compile(&self, product: Product) -> Outcome {
        let options = self.options();
        self.job(Task::Compile(Compile { product, options, ..self.compile.clone() }))
    }

    fn options(&self) -> Options {
        Options { split: Split::Off, ..self.compile.options.clone() }
    }

    fn job(&self, task: Task) -> Outcome {
        (self.run)(&Arc::new(Request { context: self.request.context.clone(), task }))
    }
}

/// The jobs that follow the front end.
#[derive(Clone, Copy)]
pub struct Steps<'a> {
    pub jobs: Jobs<'a>,
    pub front_end_log: &'a str,
    /// What all jobs so far saw on disk, as in [`Outcome::inputs`].
    pub inputs: &'a Mutex<Option<Vec<Input>>>,
}

impl Steps<'_> {
    /// If our reader of bitcode crashes, the program is still compiled.
    pub fn divide(
        &self,
        bitcode: &Arc<BString>,
        point: SplitPoint,
        most_groups: usize,
    ) -> Result<Division, Stop> {
        let mut outcome =
            self.job(SplitStep::Divide { bitcode: bitcode.clone(), point, most_groups });
        match outcome.division.take() {
            Some(division) => Ok(division),
            None if outcome.failure == Some(ErrorKind::Cancelled) => {
                Err(Stop::Failed(outcome.into()))
            }
            None => Err(Obstacle::Diagnostic(outcome.output.log.trim_end().into()).into()),
        }
    }

    pub fn optimise(&self, bitcode: &Arc<BString>) -> Result<Arc<BString>, Stop> {
        Ok(self.on_bitcode(SplitStep::Optimise { bitcode: bitcode.clone() })?.output.code.into())
    }

    /// Gives the relocatable object, and how long the job ran.
    pub fn generate(
        &self,
        bitcode: &Arc<BString>,
        point: SplitPoint,
        group: Option<&Group>,
    ) -> Result<(Vec<u8>, Duration), Stop> {
        let step = SplitStep::Generate { bitcode: bitcode.clone(), point, group: group.cloned() };
        let outcome = self.on_bitcode(step)?;
        Ok((outcome.output.code.into(), outcome.compile_time))
    }

    pub fn link(&self, objects: Vec<Vec<u8>>) -> Result<Vec<u8>, Stop> {
        let objects = objects.into_iter().map(BString::from).collect();
        Ok(self.quiet_job(SplitStep::Link { objects })?.output.code.into())
    }

    /// Runs a job, and adds to `inputs` the files that it read, which an option or inline assembly
    /// can name.
    fn on_bitcode(&self, step: SplitStep) -> Result<Outcome, Stop> {
        let mut outcome = self.quiet_job(step)?;
        let mut inputs = self.inputs.lock().unwrap_or_else(PoisonError::into_inner);
        *inputs = Input::union(inputs.take(), outcome.inputs.take());
        Ok(outcome)
    }

    fn job(&self, step: SplitStep) -> Outcome {
        let (target, options) = (self.jobs.compile.target.clone(), self.jobs.options());
        self.jobs.job(Task::Split(SplitJob { step, target, options }))
    }

    /// Runs a job, and stops the split if its log has a line that the front end's log lacks.
    fn quiet_job(&self, step: SplitStep) -> Result<Outcome, Stop> {
        let mut outcome = self.job(step);
        // Each job repeats the warnings about options, and counts them.
        let is_count =
            |line: &str| line.starts_with(char::is_numeric) && line.contains(" generated");
        let is_new = |line: &&str| !self.front_end_log.contains(line) && !is_count(line);
        let said = format!("{}{}", outcome.output.log, outcome.printed);
        match (outcome.failure, said.lines().find(is_new)) {
            (None, None) => Ok(outcome),
            (None | Some(ErrorKind::Linking), line) => {
                Err(Obstacle::Diagnostic(line.unwrap_or("error").into()).into())
            }
            (Some(_), _) => {
                outcome.output.log.insert_str(0, self.front_end_log);
                Err(Stop::Failed(outcome.into()))
            }
        }
    }
}

/// Works on all items at once. If several stop, a failure is preferred to an obstacle.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, Stop> + Sync,
) -> Result<Vec<R>, Stop> {
    let mut results = parallel::map(items, items.len(), work);
    results.sort_by_key(|result| !matches!(result, Err(Stop::Failed(_))));
    results.into_iter().collect()
}
