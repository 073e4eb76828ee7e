//! What a host and its supervisor say to each other.
//!
//! The supervisor greets on its standard input. For each job the host then passes it a new channel
//! there, and sends the job on that. Hanging up ends the job.

mod channel;

pub use channel::{Broken, Channel, FOREVER, Patience, within};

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

/// The supervisor's build id, or why it cannot start.
pub type Greeting = Result<String, String>;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub work: Work,
    pub cache: CacheSettings,
    /// How long the supervisor then waits for another job.
    pub idle: Duration,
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
    /// No worker can run this compiler, which breaks that assumption.
    Unfit(Assumption),
    /// The assumptions that do not hold.
    Probed(Result<Vec<Assumption>, Error>),
    Identified(Result<Digest, String>),
    Fetched(Result<Option<BString>, String>),
}
