//! The processes that keep COMGR out of the host.
//!
//! ```text
//! hosts ── supervisor ── zygote: COMGR, loaded once
//!                          └─ root checkpoint ── checkpoint after an opening
//!                               └─ compile          └─ compile
//! ```
//!
//! The lines after the supervisor show who forked whom. All are its children, so it reaps them all.

mod compiling;
pub mod heap;
mod messages;
mod supervising;

use crate::codec::BUILD_ID;
use crate::protocol::{Channel, PROCESS_NAME};
use std::fs::File;
use std::io;

/// Runs `hiprtc worker`, whose standard input is its channel: as a supervisor that `host` has
/// started, or else as a zygote. It needs a process with one thread.
pub fn main(build_id: &str, host: Option<i32>) -> io::Result<()> {
    if build_id != BUILD_ID {
        return Err(io::Error::other("this worker belongs to another version of the library"));
    }
    rustix::thread::set_name(PROCESS_NAME)?;
    if host.is_some() {
        supervising::forget_the_host()?;
    }
    let channel = Channel(rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), 3)?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    match host {
        Some(host) => supervising::main(channel, host),
        None => compiling::main(channel),
    }
}
