//! The jobs that a split compile gives to workers.

use super::obstacles::Obstacle;
use crate::error::ErrorKind;
use crate::host::Run;
use crate::model::split::{Split, Step};
use crate::model::{Compile, Link, LinkInput, Options, Outcome, Product, Request, Task};
use std::sync::Arc;
use std::time::Duration;
use std::{io, panic, thread};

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
    pub front_end_log: &'a str,
}

impl Jobs<'_> {
    /// The job has the options of a whole compile, so that both can share checkpoints.
    pub fn compile(&self, product: Product) -> Outcome {
        let options = self.options(Split::Off);
        self.job(Task::Compile(Compile { product, options, ..self.compile.clone() }))
    }

    /// Gives the relocatable object, and how long the job ran.
    pub fn generate(&self, bitcode: Vec<u8>) -> Result<(Vec<u8>, Duration), Stop> {
        let input = LinkInput { name: "group.bc".into(), data: bitcode.into() };
        let outcome = self.step(Step::Generate, vec![input])?;
        Ok((outcome.output.code.into(), outcome.compile_time))
    }

    pub fn link(&self, objects: Vec<Vec<u8>>) -> Result<Vec<u8>, Stop> {
        let input = |(index, object): (usize, Vec<u8>)| LinkInput {
            name: format!("group-{index}.o"),
            data: object.into(),
        };
        let inputs = objects.into_iter().enumerate().map(input).collect();
        Ok(self.step(Step::Link, inputs)?.output.code.into())
    }

    fn step(&self, step: Step, inputs: Vec<LinkInput>) -> Result<Outcome, Stop> {
        let mut outcome = self.job(Task::Link(Link {
            inputs,
            target: self.compile.target.clone(),
            link_options: Vec::new(),
            codegen_options: self.options(Split::Step(step)),
        }));
        // Each job repeats the warnings about options, and counts them.
        let is_count =
            |line: &str| line.starts_with(char::is_numeric) && line.contains(" generated");
        let is_news = |line: &&str| !self.front_end_log.contains(line) && !is_count(line);
        let said = format!("{}{}", outcome.output.log, outcome.printed);
        match (outcome.failure, said.lines().find(is_news)) {
            (None, None) => Ok(outcome),
            (None | Some(ErrorKind::Linking), news) => {
                Err(Obstacle::Diagnostic(news.unwrap_or("error").into()).into())
            }
            (Some(_), _) => {
                outcome.output.log.insert_str(0, self.front_end_log);
                Err(Stop::Failed(outcome.into()))
            }
        }
    }

    fn options(&self, split: Split) -> Options {
        Options { split, ..self.compile.options.clone() }
    }

    fn job(&self, task: Task) -> Outcome {
        (self.run)(&Arc::new(Request { context: self.request.context.clone(), task }))
    }
}

/// Gives each item a thread. Of several stops, a failure comes before a reason to start again.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, Stop> + Sync,
) -> Result<Vec<R>, Stop> {
    let work = &work;
    // Scoped threads would leave a destructor in the caller's thread, to run after a `dlclose`.
    // SAFETY: what the threads borrow outlives them, as each is joined before anything can unwind.
    let spawn = |item| unsafe { thread::Builder::new().spawn_unchecked(move || work(item)) };
    let threads: Vec<_> = items.iter().map(spawn).collect();
    let ends: Vec<_> = threads.into_iter().map(|thread| thread.map(|t| t.join())).collect();
    let result = |(item, end): (_, io::Result<thread::Result<_>>)| match end {
        Ok(end) => end.unwrap_or_else(|cause| panic::resume_unwind(cause)),
        Err(_no_thread) => work(item),
    };
    let mut results: Vec<_> = items.iter().zip(ends).map(result).collect();
    results.sort_by_key(|result| !matches!(result, Err(Stop::Failed(_))));
    results.into_iter().collect()
}
