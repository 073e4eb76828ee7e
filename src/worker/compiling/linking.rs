//! A link that leaves a root for later ones, which then find LLVM set up and its pages at hand.
//!
//! The root is a process that has finished one link with options that we know. Any program that
//! links twice with AMD's library makes its second link in such a process.

use super::checkpoint::{self, Resumed};
use super::pages::{self, WorkingSet};
use super::{done, forking};
use crate::compiler::Compiler;
use crate::compiler::files::{self, Files};
use crate::model::{Link, Request, Task};
use crate::protocol::{Channel, FOREVER};
use crate::worker::messages::{NewCheckpoint, Order};

pub fn begin(compiler: &Compiler, mut channel: Channel, request: &Request) -> ! {
    let (mut outcome, mut pages) = (compiler.link(link_of(request), false), None);
    let is_clean =
        outcome.as_ref().is_ok_and(|made| made.failure.is_none() && made.inputs.is_some())
            && !checkpoint::has_printed();
    let root = || NewCheckpoint {
        size: pages::private_bytes(),
        cost: checkpoint::processor_time(),
        ..NewCheckpoint::default()
    };
    if let Some(control) = is_clean.then(|| checkpoint::leave(&channel, root())).flatten() {
        files::with(|files| *files = Files::default());
        let Resumed { order, working_set } = checkpoint::wait(&mut channel, control);
        let Order::Link(request) = order else { forking::exit() };
        (outcome, pages) = (compiler.link(link_of(&request), true), working_set);
    }
    let _ = channel.send(&done(outcome), FOREVER);
    let _ = pages.map(WorkingSet::note);
    forking::exit()
}

fn link_of(request: &Request) -> &Link {
    let Task::Link(link) = &request.task else { unreachable!("only links get this order") };
    link
}
