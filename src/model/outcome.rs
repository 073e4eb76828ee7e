//! What a request gives.

use super::Input;
use super::split::Division;
use crate::codec::Digest;
use crate::error::{Error, ErrorKind};
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

/// The part of an outcome that is the same whichever path served the request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub code: BString,
    /// The symbol that each name expression names, if it names one.
    pub lowered_names: Vec<Option<String>>,
    pub log: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub output: Output,
    pub failure: Option<ErrorKind>,
    pub served_by: ServedBy,
    /// For `HIPRTC_LOG`: each fast path that declined, with its reason, and other remarks.
    pub remarks: Vec<String>,
    /// Why no checkpoint served it, if a worker looked for one.
    pub no_checkpoint: Option<String>,
    /// Why the cache did not serve it.
    pub miss: Option<Miss>,
    /// What the compile saw on disk, or `None` if the result may depend on more than that.
    pub inputs: Option<Vec<Input>>,
    /// The identity of the compiler that made it.
    pub toolchain: Option<Digest>,
    /// What the compiler wrote to its standard streams.
    pub printed: BString,
    /// How long the compiler took, when it ran.
    pub compile_time: Duration,
    /// The result of a split compile's step `Divide`.
    pub division: Option<Division>,
}

/// The path that served a compile, from the fastest to the slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ServedBy {
    /// A cache folder.
    Cache = 1,
    /// The remote cache.
    RemoteCache,
    /// Another thread's compile of the same request.
    Shared,
    /// A worker that did not parse the program's opening lines again.
    Preamble,
    /// A worker that did not parse the built-in header again.
    PrecompiledHeader,
    /// A worker that parsed everything.
    Plain,
    /// The calling process, because no worker is installed.
    InProcess,
}

/// Why the cache did not serve a compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Miss {
    /// No result is stored for this source, options and environment.
    New,
    /// A file that the compile read has changed or gone.
    FileChanged,
    /// A file exists now where the compile found none.
    FileAppeared,
    /// The stored result comes from another build of ROCm.
    ToolchainChanged,
    /// The stored result is damaged.
    Damaged,
    /// The result depends on the clock, or the compile has side outputs.
    NotRepeatable,
    /// The cache is switched off or has no usable folder.
    CacheOff,
}

impl Outcome {
    pub fn new(served_by: ServedBy, result: Result<Output, Error>) -> Self {
        let failure = result.as_ref().err().map(Error::kind);
        Self {
            output: result
                .unwrap_or_else(|error| Output { log: error.log().into(), ..Output::default() }),
            failure,
            served_by,
            toolchain: None,
            remarks: Vec::new(),
            no_checkpoint: None,
            miss: None,
            inputs: None,
            printed: BString::default(),
            compile_time: Duration::ZERO,
            division: None,
        }
    }

    /// For a request that no fast path got to serve.
    pub fn failed(error: Error) -> Self {
        Self::new(ServedBy::Plain, Err(error))
    }

    /// Adds what the compiler wrote to its standard streams. After a failure that goes into the
    /// log, which is also made to hold at least one error.
    pub fn with_printed(mut self, printed: BString) -> Self {
        if self.failure.is_none() {
            return Self { printed, ..self };
        }
        let log = &mut self.output.log;
        *log += &printed.to_string();
        if !log.contains("error") {
            *log += "error: the compiler made no code, and gave no other reason\n";
        }
        self
    }

    pub fn into_result(self) -> Result<Output, Error> {
        match self.failure {
            Some(kind) => Err(Error::from_log(kind, self.output.log)),
            None => Ok(self.output),
        }
    }
}

impl ServedBy {
    /// Whether a stored result served it, so that no compiler ran.
    pub fn is_hit(self) -> bool {
        matches!(self, Self::Cache | Self::RemoteCache)
    }
}

impl fmt::Display for ServedBy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Cache => "cache hit",
            Self::RemoteCache => "remote cache hit",
            Self::Shared => "shared with another thread",
            Self::Preamble => "opening reused",
            Self::PrecompiledHeader => "built-in header reused",
            Self::Plain => "plain compile",
            Self::InProcess => "plain compile in the host process",
        })
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::New => "new request",
            Self::FileChanged => "a file changed",
            Self::FileAppeared => "a file appeared",
            Self::ToolchainChanged => "ROCm changed",
            Self::Damaged => "damaged entry",
            Self::NotRepeatable => "not repeatable",
            Self::CacheOff => "cache off",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_printed_joins_only_a_failures_log() {
        let failed = || Outcome::failed(Error::from_log(ErrorKind::Linking, "a\n".into()));
        let log = |printed: &str| {
            failed().with_printed(printed.into()).into_result().unwrap_err().to_string()
        };
        assert_eq!(log("error: b\n"), "a\nerror: b");
        assert!(log("b\n").starts_with("a\nb\nerror: the compiler made no code"));

        let output = Output { code: "code".into(), ..Output::default() };
        let done = Outcome::new(ServedBy::Plain, Ok(output.clone())).with_printed("b".into());
        assert_eq!(done.printed, "b");
        assert_eq!(done.into_result().unwrap(), output);
    }

    #[test]
    fn only_a_stored_result_is_a_hit() {
        let paths = [ServedBy::Cache, ServedBy::RemoteCache, ServedBy::Shared, ServedBy::Plain];
        assert_eq!(paths.map(ServedBy::is_hit), [true, true, false, false]);
    }
}
