//! Jobs for the supervisor, and their answers.

use super::Caller;
use super::connection::Connection;
use super::launch::NoWorker;
use crate::error::ErrorKind;
use crate::protocol::{Broken, Job, Reply, Work};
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
        hand_over(&job, &connection, caller);
        let mut has_worked = false;
        let broken = loop {
            match receive(&connection, caller) {
                Ok(Reply::Working) => caller.show_progress(),
                Ok(reply) => return Ok(with_obstacle(reply, &connection)),
                Err(broken) => break broken,
            }
            has_worked = true;
        };
        if broken == Broken::GaveUp && caller.patience().is_none() {
            return Err(NoWorker::Failed(caller.why_it_gave_up()));
        }
        connection.forget_supervisor();
        let was_killed = has_worked || !connection.may_have_found_it_leaving;
        if was_killed && std::mem::replace(&mut has_been_killed, true) {
            return Err(NoWorker::Failed(
                ErrorKind::Compilation.because("the worker was killed twice"),
            ));
        }
    }
}

/// For work that has no answer.
pub fn tell(work: Work, caller: &Caller) {
    if let Ok(connection) = Connection::open(caller, true) {
        hand_over(&caller.job(work), &connection, caller);
    }
}

/// A failure to send shows in the answer.
fn hand_over(job: &Job, connection: &Connection, caller: &Caller) {
    let folder = rustix::fs::open(".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let folder: Vec<_> = folder.iter().map(AsFd::as_fd).collect();
    let _ = connection.channel.send_with(job, &folder, &while_it_answers(connection, caller));
}

fn receive(connection: &Connection, caller: &Caller) -> Result<Reply, Broken> {
    connection.channel.receive(&while_it_answers(connection, caller))
}

fn while_it_answers(connection: &Connection, caller: &Caller) -> impl Fn() -> Option<Duration> {
    let last_sign = Cell::new(Instant::now());
    move || {
        if last_sign.get().elapsed() > SILENCE {
            connection.is_answering().then(|| last_sign.set(Instant::now()))?;
        }
        caller.patience()
    }
}

fn with_obstacle(mut reply: Reply, connection: &Connection) -> Reply {
    if let (Reply::Served(outcome), Some(obstacle)) = (&mut reply, connection.obstacle()) {
        outcome.remarks.push(format!("workers not shared, as {obstacle}"));
    }
    reply
}
