//! The messages between a host and a worker, and the socket that carries them.

use crate::codec::{digest, seal, unseal};
use crate::compiler::shortcuts::Build;
use crate::model::{Outcome, Request};
use crate::settings::CacheSettings;
use bstr::BString;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

const LONGEST_MESSAGE: usize = 1 << 32;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub request: Arc<Request>,
    pub way: Way,
    pub cache: CacheSettings,
    /// How long the worker then waits for another job.
    pub idle: Duration,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Way {
    Plain,
    Fast,
    /// Precompile the program up to this cut, then compile the rest. It checks the cutting.
    CutAt(usize),
    /// Build a shortcut if one is given, keep the cache under its limit, and end with no reply.
    Chores(Option<Build>),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Ready,
    Done {
        outcome: Outcome,
        is_retiring: bool,
    },
    /// From the supervisor: the compiler's process ended in this way.
    Died {
        wait_status: i32,
        printed: BString,
    },
}

#[derive(Debug, PartialEq)]
pub enum Broken {
    /// The other side is gone, or is not of this build.
    Closed,
    GaveUp,
}

/// Tells how long to wait before it is asked again, or `None` to give up.
pub type Patience<'a> = &'a dyn Fn() -> Option<Duration>;

pub fn write(
    socket: BorrowedFd,
    message: &impl Serialize,
    patience: Patience,
) -> Result<(), Broken> {
    let mut frame = seal(&digest(&"message"), message);
    frame.splice(..0, (frame.len() as u64).to_le_bytes());
    // Without this flag, a worker's death would raise SIGPIPE in the host.
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    transfer(socket, PollFlags::OUT, frame.len(), patience, |done| {
        send(socket, &frame[done..], flags)
    })
}

pub fn read<T: DeserializeOwned>(socket: BorrowedFd, patience: Patience) -> Result<T, Broken> {
    let fill = |buffer: &mut [u8]| {
        transfer(socket, PollFlags::IN, buffer.len(), patience, |done| {
            recv(socket, &mut buffer[done..], RecvFlags::DONTWAIT).map(|(count, _)| count)
        })
    };
    let mut length = [0; 8];
    fill(&mut length)?;
    let length = u64::from_le_bytes(length) as usize;
    let mut sealed = (length <= LONGEST_MESSAGE).then(|| vec![0; length]).ok_or(Broken::Closed)?;
    fill(&mut sealed)?;
    unseal(&digest(&"message"), &sealed).ok_or(Broken::Closed)
}

fn transfer(
    socket: BorrowedFd,
    readiness: PollFlags,
    total: usize,
    patience: Patience,
    mut step: impl FnMut(usize) -> Result<usize, Errno>,
) -> Result<(), Broken> {
    let mut done = 0;
    while done < total {
        match step(done) {
            Ok(count @ 1..) => done += count,
            Err(Errno::AGAIN | Errno::INTR) => {
                is_ready(socket, readiness, patience().ok_or(Broken::GaveUp)?);
            }
            _ => return Err(Broken::Closed),
        }
    }
    Ok(())
}

pub fn is_ready(descriptor: BorrowedFd, readiness: PollFlags, wait: Duration) -> bool {
    let wait = wait.try_into().ok();
    poll(&mut [PollFd::new(&descriptor, readiness)], wait.as_ref()).is_ok_and(|count| count > 0)
}

/// Patience that lasts for `span` from now.
pub fn within(span: Duration) -> impl Fn() -> Option<Duration> {
    let start = std::time::Instant::now();
    move || span.checked_sub(start.elapsed())
}
