//! Jobs for the supervisor, and their answers.

use super::Caller;
use super::connection::Connection;
use super::launch::NoWorker;
use crate::error::ErrorKind;
use crate::machine;
use crate::protocol::{Job, Reply, Work};
use rustix::fs::{Mode, OFlags};
use std::cell::Cell;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// After a silence this long, a shared supervisor must show that it has not been stopped.
const SILENCE: Duration = Duration::from_secs(3);

/// Gives the supervisor's answer. A job whose supervisor is killed or stopped is tried once more,
/// by a private one, as another host may be to blame.
pub fn ask(work: Work, caller: &Caller) -> Result<Reply, NoWorker> {
    let job = caller.job(work);
    let mut has_been_killed = false;
    loop {
        let connection = Connection::open(caller, !has_been_killed)?;
        hand_over(&job, &connection, caller)?;
        let mut has_worked = false;
        while let Ok(reply) = connection.channel.receive(&while_it_answers(&connection, caller)) {
            match reply {
                Reply::Working => caller.show_progress(),
                reply => return Ok(with_obstacle(reply, &connection)),
            }
            has_worked = true;
        }
        caller.deadline.check().map_err(NoWorker::Failed)?;
        connection.forget_supervisor();
        let was_killed = has_worked || !connection.may_be_leaving;
        if was_killed && has_been_killed {
            return Err(NoWorker::Failed(
                ErrorKind::Compilation.because("the worker was killed twice"),
            ));
        }
        has_been_killed |= was_killed;
    }
}

/// For work that has no answer.
pub fn tell(work: Work, caller: &Caller) {
    if let Ok(connection) = Connection::open(caller, true) {
        let _ = hand_over(&caller.job(work), &connection, caller);
    }
}

/// Sends the job with a descriptor of the working folder. If sending fails it hangs up, so that the
/// wait for the reply fails.
fn hand_over(job: &Job, connection: &Connection, caller: &Caller) -> Result<(), NoWorker> {
    let folder = match rustix::fs::open(".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        // Without the folder, the compile would go on and find none of its files.
        Err(error) if machine::is_transient(&error.into()) => {
            return Err(NoWorker::cannot_start(&error.into()));
        }
        opened => opened.ok(),
    };
    let folder: Vec<_> = folder.iter().map(AsFd::as_fd).collect();
    caller.deadline.hang_up_if_cancelled(&connection.channel);
    if connection.channel.send_with(job, &folder, &while_it_answers(connection, caller)).is_err() {
        connection.channel.hang_up();
    }
    Ok(())
}

/// A [`TimeLeft`](crate::protocol::TimeLeft) that ends at the deadline, or once the supervisor has
/// stopped answering.
fn while_it_answers(connection: &Connection, caller: &Caller) -> impl Fn() -> Option<Duration> {
    let last_sign = Cell::new(Instant::now());
    move || {
        if last_sign.get().elapsed() >= SILENCE {
            if !connection.is_answering(caller) {
                return None;
            }
            last_sign.set(Instant::now());
        }
        caller.deadline.check().ok().map(|left| left.min(SILENCE))
    }
}

fn with_obstacle(mut reply: Reply, connection: &Connection) -> Reply {
    if let (Reply::Served(outcome), Some(obstacle)) = (&mut reply, connection.obstacle()) {
        outcome.remarks.push(format!("workers not shared, as {obstacle}"));
    }
    reply
}
