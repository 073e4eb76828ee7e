//! A link that leaves a root for later ones, which then find LLVM set up and its pages at hand.
//!
//! The root is a process that has finished one link with options that we know. Any program that
//! links twice with AMD's library makes its second link in such a process.

use super::checkpoint::{self, Resumed};
use super::done;
use super::forking::{self, OneThread};
use super::pages::{self, WorkingSet};
use crate::compiler::Compiler;
use crate::compiler::files::{self, Files};
use crate::model::{Link, Request, Task};
use crate::protocol::{Channel, FOREVER};
use crate::worker::messages::{NewCheckpoint, Order};

pub fn begin(
    one_thread: OneThread,
    compiler: &Compiler,
    mut channel: Channel,
    request: &Request,
) -> ! {
    let mut outcome = compiler.link(link_of(request), false);
    let mut pages = None;
    let is_clean =
        outcome.as_ref().is_ok_and(|made| made.failure.is_none() && made.inputs.is_some())
            && !checkpoint::has_printed();
    let root = || NewCheckpoint {
        size: pages::private_bytes(),
        cost: checkpoint::processor_time(),
        ..NewCheckpoint::default()
    };
    if is_clean && let Some(control) = checkpoint::leave(one_thread, &channel, root()) {
        files::with(|files| *files = Files::default());
        let Resumed { order, working_set } = checkpoint::wait(one_thread, &mut channel, control);
        let Order::Link(request) = order else { forking::exit() };
        outcome = compiler.link(link_of(&request), true);
        pages = working_set;
    }
    let _ = channel.send(&done(outcome), FOREVER);
    let _ = pages.map(WorkingSet::record);
    forking::exit()
}

fn link_of(request: &Request) -> &Link {
    let Task::Link(link) = &request.task else { unreachable!("only links get this order") };
    link
}
