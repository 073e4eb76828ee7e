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
mod startup;
mod supervising;

use crate::codec::BUILD_ID;
use crate::protocol::{Channel, PROCESS_NAME};
use std::fs::File;
use std::io;

/// Runs `hiprtc worker`, whose standard input is its channel: as a supervisor that `host` has
/// started, or else as a zygote.
///
/// # Safety
///
/// This must be the only thread of its process, and nothing in the process may own a descriptor
/// above 2. The worker forks, and closes all that it has inherited.
pub unsafe fn main(build_id: &str, host: Option<i32>) -> io::Result<()> {
    if build_id != BUILD_ID {
        return Err(io::Error::other("this worker belongs to another version of the library"));
    }
    rustix::thread::set_name(PROCESS_NAME)?;
    if host.is_some() {
        // SAFETY: by the caller's promise, nothing owns those descriptors.
        unsafe { startup::forget_the_host() }?;
    }
    let channel = Channel(rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), 3)?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let Some(host) = host else {
        // SAFETY: there is one thread, and a zygote starts no other.
        return compiling::main(channel, unsafe { compiling::OneThread::assume() });
    };
    // SAFETY: there is one thread until `supervising::main` starts more.
    if let Some(source) = unsafe { startup::detach(channel) }? {
        supervising::main(source, host);
    }
    Ok(())
}
