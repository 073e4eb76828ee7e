//! `hiprtc cache`.

use crate::Result;
use crate::doctor::{Check, check};
use crate::output::Format;
use bytesize::ByteSize;
use hiprtc::internal::remote::{Cause, Remote};
use hiprtc::internal::{RemoteSettings, Settings, Store};
use serde_json::{Map, json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the cache's size, hits, misses and the time that it saved
    Stats(Format),
    /// Delete all entries and reset the counters; other files in the folder stay
    Clear(Format),
}

pub fn main(command: &Command) -> Result {
    let store = Store::open(&Settings::from_environment()?.cache);
    let folder =
        store.folder.as_ref().map_err(|why| format!("there is no cache: {why}"))?.to_string_lossy();
    let usage = store.usage();
    let size = ByteSize(usage.size);
    let format = match command {
        Command::Stats(format) => format,
        Command::Clear(format) => {
            store.clear().map_err(|error| format!("cannot clear {folder}: {error}"))?;
            let report = json!({ "folder": folder, "bytes_removed": usage.size });
            return format.print(&report, &format!("removed {size} from {folder}\n"));
        }
    };
    let counters = store.count(|_| {}).unwrap_or_default();
    let misses: u64 = counters.misses.values().sum();
    let saved = counters.time_saved.as_secs_f64();
    let reasons = || counters.misses.iter().map(|(reason, count)| (reason.to_string(), *count));
    let report = json!({
        "folder": folder,
        "bytes": usage.size,
        "limit_bytes": store.size_limit,
        "results": usage.results,
        "hits": counters.hits,
        "remote_hits": counters.remote_hits,
        "misses": misses,
        "misses_by_reason": Map::from_iter(reasons().map(|(reason, count)| (reason, count.into()))),
        "seconds_saved": saved,
    });
    let mut text =
        format!("folder      {folder}\nsize        {size} of {}\n", ByteSize(store.size_limit));
    text += &format!("entries     {} results\n", usage.results);
    text += &format!(
        "hits        {} ({} remote)\nmisses      {misses}\n",
        counters.hits, counters.remote_hits
    );
    text.extend(reasons().map(|(reason, count)| format!("  {reason}: {count}\n")));
    format.print(&report, &(text + &format!("time saved  {saved:.1} s\n")))
}

/// For `hiprtc doctor`.
pub fn checks(settings: &Settings) -> Vec<Check> {
    let usable = |folder: std::path::PathBuf| match tempfile::tempfile_in(&folder) {
        Ok(_) => Ok(folder.display().to_string()),
        Err(error) => Err(format!("cannot write to {}: {error}", folder.display())),
    };
    let folder = Store::open(&settings.cache).folder.and_then(usable).map_err(Into::into);
    let mut checks =
        vec![check("cache", folder, "make it yours alone (chmod 700), or set HIPRTC_CACHE_DIR")];
    checks.extend(settings.cache.remote.iter().map(remote_check));
    checks
}

fn remote_check(server: &RemoteSettings) -> Check {
    let answer = Remote::default().check(server);
    let fix = match answer.as_ref().map_err(|error| &error.cause) {
        Err(Cause::NoPassword | Cause::WrongPassword) => {
            "give the server's password in HIPRTC_REMOTE_CACHE, as in redis://:PASSWORD@HOST"
        }
        Err(Cause::Redirected(_)) => "use a server that is in no cluster, or a cluster's proxy",
        Err(Cause::Full) => "let the server evict: CONFIG SET maxmemory-policy allkeys-lru",
        Err(Cause::Refused(_)) => "use a primary server, as a user who may GET, STRLEN and SET",
        _ => "check the server and HIPRTC_REMOTE_CACHE; for rediss://, SSL_CERT_FILE too",
    };
    let answer = answer.map_err(|error| format!("{}: {}", error.address, error.cause).into());
    check("remote cache", answer, fix)
}
