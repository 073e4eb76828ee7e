//! Our `HIPRTC_*` variables. They are read anew for each compile.

use crate::codec::os_bytes;
use crate::error::{ErrorKind, Result};
use crate::model::HipVersion;
use bstr::BString;
use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Fast,
    Plain,
    Verify,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub mode: Mode,
    pub cache: CacheSettings,
    pub workers: Option<NonZeroUsize>,
    pub worker_idle: Duration,
    pub shares_workers: bool,
    pub timeout: Option<Duration>,
    pub log: bool,
    /// The stream that is to get the compiler's log too.
    pub log_stream: Option<BorrowedFd<'static>>,
    pub record_folder: Option<PathBuf>,
    /// Where `hiprtc run` counts the compiles of the program that it started.
    pub tally: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheSettings {
    pub folder: Option<BString>,
    /// The user chose `folder`, and so may mean to share it.
    pub folder_is_chosen: bool,
    pub read_only_folders: Vec<BString>,
    pub size_limit: u64,
    pub keeps_results: bool,
    pub remote: Option<RemoteSettings>,
}

/// A Redis server. A worker sees none of the caller's variables, so it learns here whom to trust.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteSettings {
    pub url: String,
    pub certificate_file: Option<BString>,
    pub certificate_folders: Vec<BString>,
}

impl fmt::Debug for RemoteSettings {
    /// The URL may hold a password.
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("RemoteSettings").finish_non_exhaustive()
    }
}

pub const REDIRECT_LOGS: &str = "AMD_COMGR_REDIRECT_LOGS";
pub const TALLY_VARIABLE: &str = "HIPRTC_RUN_TALLY";
/// Of the file in memory that the variable leads to.
pub const TALLY_NAME: &str = "hiprtc-tally";

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let mode = parsed("HIPRTC_MODE", "fast, plain or verify", |text| match text {
            "fast" => Some(Mode::Fast),
            "plain" => Some(Mode::Plain),
            "verify" => Some(Mode::Verify),
            _ => None,
        })?;
        Ok(Self {
            mode: mode.unwrap_or(Mode::Fast),
            cache: CacheSettings::from_environment()?,
            workers: parsed("HIPRTC_WORKERS", "a count of 1 or more", |text| text.parse().ok())?,
            worker_idle: seconds("HIPRTC_WORKER_IDLE")?.unwrap_or(Duration::from_secs(60)),
            shares_workers: switch("HIPRTC_SHARE_WORKERS")?.unwrap_or(true),
            timeout: seconds("HIPRTC_TIMEOUT")?,
            log: switch("HIPRTC_LOG")?.unwrap_or(false),
            log_stream: log_stream(),
            record_folder: variable("HIPRTC_RECORD_DIR").map(PathBuf::from),
            tally: variable(TALLY_VARIABLE).map(PathBuf::from).filter(|path| is_tally(path)),
        })
    }
}

impl CacheSettings {
    fn from_environment() -> Result<Self> {
        let absolute = |path: PathBuf| std::path::absolute(path).ok().map(os_bytes);
        let chosen = variable("HIPRTC_CACHE_DIR").map(PathBuf::from);
        let default = || Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("hiprtc"));
        let size_limit = parsed("HIPRTC_CACHE_SIZE", "a size such as 500M or 2GiB", |text| {
            text.parse::<bytesize::ByteSize>().ok()
        })?;
        Ok(Self {
            folder_is_chosen: chosen.is_some(),
            folder: chosen.or_else(default).and_then(absolute),
            read_only_folders: folders("HIPRTC_READONLY_CACHE").filter_map(absolute).collect(),
            size_limit: size_limit.map_or(2 << 30, |size| size.as_u64()),
            keeps_results: switch("HIPRTC_CACHE")?.unwrap_or(true),
            remote: variable("HIPRTC_REMOTE_CACHE").map(|url| RemoteSettings {
                url: url.to_string_lossy().into_owned(),
                certificate_file: variable("SSL_CERT_FILE").map(PathBuf::from).and_then(absolute),
                certificate_folders: folders("SSL_CERT_DIR").filter_map(absolute).collect(),
            }),
        })
    }
}

/// The host's stream that `AMD_COMGR_REDIRECT_LOGS` names. COMGR would write to the worker's, so the
/// host prints the log itself. If the variable names a file, COMGR writes that.
pub fn log_stream() -> Option<BorrowedFd<'static>> {
    match variable(REDIRECT_LOGS)?.to_str()? {
        "stdout" | "-" | "/dev/stdout" => Some(rustix::stdio::stdout()),
        "stderr" | "/dev/stderr" => Some(rustix::stdio::stderr()),
        _ => None,
    }
}

/// The path holds a process id, which goes to another process once `hiprtc run` has ended.
fn is_tally(path: &Path) -> bool {
    path.read_link()
        .is_ok_and(|file| file.to_string_lossy().starts_with(&format!("/memfd:{TALLY_NAME}")))
}

/// For an installation that does not state its version.
pub fn hip_version() -> Result<Option<HipVersion>> {
    parsed("HIPRTC_HIP_VERSION", "a version such as 7.2.53211", |text| text.parse().ok())
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// The folders of a variable in the form of `PATH`.
pub fn folders(name: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let list = variable(name).unwrap_or_default();
    let folders: Vec<_> = env::split_paths(&list).collect();
    folders.into_iter().filter(|folder| !folder.as_os_str().is_empty())
}

fn parsed<T>(name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(value) = variable(name) else { return Ok(None) };
    let value = value.to_string_lossy();
    let invalid = || format!("{name} is '{value}', but must be {expected}");
    parse(value.trim()).map(Some).ok_or_else(|| ErrorKind::InvalidOption.because(invalid()))
}

fn switch(name: &str) -> Result<Option<bool>> {
    parsed(name, "0 or 1", |text| match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Some(true),
        "0" | "false" | "off" | "no" => Some(false),
        _ => None,
    })
}

/// Zero counts as unset.
fn seconds(name: &str) -> Result<Option<Duration>> {
    let parse = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
    Ok(parsed(name, "a number of seconds", parse)?.filter(|duration| !duration.is_zero()))
}
