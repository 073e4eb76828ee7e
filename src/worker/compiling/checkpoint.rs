//! Leaving a checkpoint, and being one.

use super::forking::{self, OneThread, Side};
use super::pages::{self, WorkingSet};
use crate::protocol::{Channel, FOREVER};
use crate::worker::heap;
use crate::worker::messages::{ForkReply, NewCheckpoint, Order};
use rustix::time::{ClockId, clock_gettime};
use std::os::fd::AsFd;
use std::time::Duration;

/// What a fork of a checkpoint starts with.
pub struct Resumed {
    pub order: Order,
    pub working_set: Option<&'static WorkingSet>,
}

/// Whether the compiler has written to its standard streams, which a fork would not repeat.
pub fn has_printed() -> bool {
    rustix::fs::fstat(rustix::stdio::stderr()).is_ok_and(|file| file.st_size > 0)
}

/// The processor time that this process has used since it was forked.
pub fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// Forks a checkpoint, and tells the supervisor on `channel`. Returns the control channel in the
/// checkpoint, and `None` in this process. A failure to fork is ignored, as it only costs speed.
pub fn leave(one_thread: OneThread, channel: &Channel, new: NewCheckpoint) -> Option<Channel> {
    let (control, supervisors_end) = Channel::pair().ok()?;
    let _ = channel.send_with(&ForkReply::Checkpoint(new), &[supervisors_end.as_fd()], FOREVER);
    drop(supervisors_end);
    if forking::fork(one_thread, &control).ok()? == Side::Child {
        return Some(control);
    }
    heap::move_on();
    None
}

/// Waits as a checkpoint. Returns only in each of its forks, whose own channel replaces `channel`.
pub fn wait(one_thread: OneThread, channel: &mut Channel, control: Channel) -> Resumed {
    // The request's channel must close with its compile, so /dev/null takes its place.
    let _ = rustix::io::dup2(rustix::stdio::stdin(), &mut channel.0);
    forking::let_go_of_the_host();
    heap::prepare_for_forks(pages::MOST_FRESH_HEAP);
    let working_set = WorkingSet::new().ok();
    let (forks_channel, order) = forking::serve(one_thread, control, working_set);
    *channel = forks_channel;
    Resumed { order, working_set }
}
