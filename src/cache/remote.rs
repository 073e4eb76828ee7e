//! Results that a fleet shares through Redis or Valkey. Only workers connect.

use super::results::Entry;
use super::{Kind, Store};
use crate::codec::{Digest, digest, seal, unseal};
use redis::{Client, Connection};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, SystemTime};

/// The longest wait for a whole exchange, with the name look-up and the connection.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long a server that failed is left alone, by all who share the cache folder.
const REST: Duration = Duration::from_secs(60);
const LIFETIME_SECONDS: u64 = 30 * 24 * 3600;

#[derive(Default)]
pub struct Remote {
    connection: Option<(String, Connection)>,
    failed: Option<(String, SystemTime)>,
}

impl Remote {
    pub fn get(&mut self, url: &str, store: &Store, key: &Digest) -> Option<Entry> {
        let mut command = redis::cmd("GET");
        command.arg(name(key));
        unseal(key, &self.ask(url, store, command)?)
    }

    pub fn put(&mut self, url: &str, store: &Store, key: &Digest, entry: &Entry) {
        let mut command = redis::cmd("SET");
        command.arg(name(key)).arg(seal(key, entry)).arg("EX").arg(LIFETIME_SECONDS);
        self.ask(url, store, command);
    }

    /// Whether the server answers. Errors are never shown, as they can quote the password.
    pub fn answers(&mut self, url: &str) -> bool {
        self.exchange(url, redis::cmd("PING")).is_some()
    }

    fn ask(&mut self, url: &str, store: &Store, command: redis::Cmd) -> Option<Vec<u8>> {
        let note = digest(&("remote failure", without_password(url)));
        let own_failure =
            self.failed.as_ref().filter(|(failed, _)| failed == url).map(|(_, at)| *at);
        let failures = own_failure.into_iter().chain(store.get(Kind::Note, &note));
        if failures.filter_map(|at| at.elapsed().ok()).any(|age| age < REST) {
            return None;
        }
        let Some(answer) = self.exchange(url, command) else {
            self.failed = Some((url.into(), SystemTime::now()));
            store.put(Kind::Note, &note, &SystemTime::now());
            return None;
        };
        answer.ok()?
    }

    /// `None` if the server cannot be reached in time. An error is its refusal, as when full.
    fn exchange(&mut self, url: &str, command: redis::Cmd) -> Option<Result<Option<Vec<u8>>, ()>> {
        let kept = self.connection.take().filter(|(connected, _)| connected == url);
        let client = Client::open(url).ok()?;
        let (sender, receiver) = mpsc::channel();
        // A thread, because socket timeouts bound neither a name look-up nor a trickle of bytes.
        let talk = move || {
            let _unobserved = crate::compiler::observer::Unobserved::begin();
            let connect = || client.get_connection_with_timeout(PATIENCE).ok();
            let send = |mut connection: Connection| {
                connection.set_read_timeout(Some(PATIENCE)).ok()?;
                connection.set_write_timeout(Some(PATIENCE)).ok()?;
                match command.query::<Option<Vec<u8>>>(&mut connection) {
                    Err(error) if error.code().is_none() => None,
                    answer => Some((connection, answer.map_err(drop))),
                }
            };
            let _ = sender.send(kept.and_then(|(_, kept)| send(kept)).or_else(|| send(connect()?)));
        };
        thread::Builder::new().spawn(talk).ok()?;
        let (connection, answer) = receiver.recv_timeout(PATIENCE).ok()??;
        self.connection = Some((url.into(), connection));
        Some(answer)
    }
}

fn name(key: &Digest) -> String {
    format!("hiprtc:{key}")
}

/// The server's address alone.
pub fn without_password(url: &str) -> String {
    Client::open(url).map_or_else(
        |_| "an address that is not a Redis URL".into(),
        |client| client.get_connection_info().addr().to_string(),
    )
}
