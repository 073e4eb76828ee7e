//! What a host and its supervisor say to each other.
//!
//! A new supervisor reads a [`Start`] on its standard input, and greets there. Each job then has a
//! channel of its own, and hanging up ends the job. The host connects to a shared supervisor's
//! address for that, and passes a channel to a private one.

mod channel;
pub mod handshake;
mod time_left;
mod view;

pub use channel::{Broken, Channel};
pub use time_left::{FOREVER, TimeLeft, at_most, within};
pub use view::View;

use crate::codec::Digest;
use crate::error::Error;
use crate::model::{Assumption, Context, Outcome, Request};
use crate::settings::CacheSettings;
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// What `ps` calls all of a worker's processes.
pub const PROCESS_NAME: &std::ffi::CStr = c"hiprtc-worker";

#[derive(Serialize, Deserialize)]
pub struct Start {
    /// The view of the thread that starts the supervisor.
    pub view: View,
    /// Goes into a shared supervisor's address. `None` asks for a private supervisor.
    pub scope: Option<Digest>,
}

/// The supervisor's build id and what has become of it, or why it cannot start.
pub type Greeting = Result<(String, Started), String>;

#[derive(Serialize, Deserialize)]
pub enum Started {
    /// It listens at the address, or has left because something else does.
    Shared,
    Private {
        process: i32,
        /// Why it is not shared, if it was asked to be.
        obstacle: Option<String>,
    },
}

/// It comes with a descriptor of the host's working folder, if that can be opened.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub work: Work,
    pub cache: CacheSettings,
    /// How long the supervisor then waits for another job of this host.
    pub idle: Duration,
    /// The user has set `HIPRTC_WORKERS`, so the host alone limits its compiles.
    pub has_own_limit: bool,
    pub attributes: Attributes,
}

/// What a compile's process takes over from the thread that asked for it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Attributes {
    pub umask: u32,
    /// The cores that it may run on.
    pub cores: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub enum Work {
    Serve(Arc<Request>, Way),
    /// Work out the toolchain's identity.
    Identify(Context),
    /// Run the probes, whatever is known of the compiler.
    Probe(Context),
    /// Ask the remote cache.
    Fetch(Digest),
    /// The host has stored a result: upload it if it is given, and keep the cache under its limit.
    /// There is no reply.
    Stored(Digest, Option<BString>),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Way {
    Plain,
    Fast,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The job goes on, and has used the processor since the last such reply.
    Working,
    Served(Box<Outcome>),
    /// Why no worker can run this compiler, or run on this machine.
    Unfit(String),
    /// The assumptions that do not hold.
    Probed(Result<Vec<Assumption>, Error>),
    Identified(Result<Digest, String>),
    Fetched(Result<Option<BString>, String>),
}
