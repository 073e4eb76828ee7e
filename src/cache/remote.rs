//! Results that a fleet shares through Redis or Valkey. Only workers and `hiprtc doctor` connect.

mod client;
mod error;

pub use error::{Cause, RemoteError};

use super::{EntryKind, Store};
use crate::codec::{Digest, digest};
use crate::settings::RemoteSettings;
use client::{Connection, address};
use error::unreachable;
use parking_lot::Mutex;
use redis::{RedisResult, Value};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

/// The longest wait for the next byte from a server.
const SILENCE: Duration = Duration::from_millis(500);
/// The longest wait for a whole exchange of a few bytes, with the name look-up and the handshakes.
const SHORT_EXCHANGE: Duration = Duration::from_millis(1500);
/// A result gets time for a link of this speed, up to `LONGEST_EXCHANGE`.
const BYTES_A_SECOND: f64 = 250e3;
const LONGEST_EXCHANGE: Duration = Duration::from_secs(60);
/// How long a server is left alone after a failure that would be costly to repeat.
const REST: Duration = Duration::from_secs(60);
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// Any number of threads may use one at once; each exchange has a connection to itself.
#[derive(Default)]
pub struct Remote {
    idle: Arc<Mutex<Vec<(RemoteSettings, Connection)>>>,
    last_failure: Mutex<Option<(RemoteSettings, Failure)>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Failure {
    time: SystemTime,
    cause: Cause,
}

enum Command {
    Get { name: String },
    Set { name: String, value: Vec<u8>, lifetime: Duration },
}

/// What the thread that talks to the server reports. Each report starts the timeout anew.
enum Progress {
    Connected,
    /// A value of this many bytes is on its way.
    Transferring(usize),
    Done(Result<(Box<Connection>, Value), Cause>),
}

impl Remote {
    /// Closes the connections that are not in use.
    pub fn disconnect(&self) {
        self.idle.lock().clear();
    }

    /// The sealed entry, if the server has one.
    pub fn get(
        &self,
        server: &RemoteSettings,
        store: &Store,
        key: &Digest,
    ) -> Result<Option<Vec<u8>>, RemoteError> {
        self.unless_resting(server, store, Command::Get { name: name(key) })
    }

    pub fn put(
        &self,
        server: &RemoteSettings,
        store: &Store,
        key: &Digest,
        sealed: &[u8],
    ) -> Result<(), RemoteError> {
        let command = Command::Set { name: name(key), value: sealed.into(), lifetime: LIFETIME };
        self.unless_resting(server, store, command).map(drop)
    }

    /// Reads and writes as a compile would, even if the server is resting. Gives its address.
    pub fn check(&self, server: &RemoteSettings) -> Result<String, RemoteError> {
        // In a cluster, some of these names belong to another node.
        for name in (0..8).map(|number| format!("hiprtc:probe:{number}")) {
            let get = Command::Get { name: name.clone() };
            let set = Command::Set { name, value: "probe".into(), lifetime: REST };
            for command in [get, set] {
                self.exchange(server, command).map_err(|cause| cause.at(server))?;
            }
        }
        Ok(address(server))
    }

    /// Does the exchange, unless the server is being left alone for `REST` after a failure.
    fn unless_resting(
        &self,
        server: &RemoteSettings,
        store: &Store,
        command: Command,
    ) -> Result<Option<Vec<u8>>, RemoteError> {
        let note = digest(&("remote failure", address(server)));
        let own = self.last_failure.lock().clone().filter(|(failed, _)| failed == server);
        let mut failures =
            own.map(|own| own.1).into_iter().chain(store.get(EntryKind::Note, &note));
        // A connection that took too long for one compile serves the next.
        let is_connected = self.idle.lock().iter().any(|(connected, _)| connected == server);
        if let Some(failure) = failures.find(|f| f.time.elapsed().is_ok_and(|age| age < REST))
            && !is_connected
        {
            return Err(Cause::Resting(failure.cause.into()).at(server));
        }
        let start = Instant::now();
        self.exchange(server, command).map_err(|cause| {
            let failure = Failure { time: SystemTime::now(), cause: cause.clone() };
            // What fails at once is tried again, so that a restart of the server loses little.
            let was_slow = matches!(cause, Cause::TimedOut | Cause::Unreachable(_))
                && start.elapsed() > SILENCE / 2;
            if was_slow {
                self.disconnect();
                store.put(EntryKind::Note, &note, &failure);
            }
            // A wrong password is not noted in the folder: its other users may have the right one.
            if was_slow || matches!(cause, Cause::WrongPassword) {
                *self.last_failure.lock() = Some((server.clone(), failure));
            }
            cause.at(server)
        })
    }

    /// Sends the command from a thread of its own, which can be abandoned: a socket's timeouts bound
    /// neither a name look-up nor a trickle of bytes.
    fn exchange(
        &self,
        server: &RemoteSettings,
        command: Command,
    ) -> Result<Option<Vec<u8>>, Cause> {
        let kept = self.idle.lock().extract_if(.., |(connected, _)| connected == server).next();
        let (sender, progress) = mpsc::channel();
        let settings = server.clone();
        let idle = Arc::downgrade(&self.idle);
        let work = move || {
            let report = |progress| drop(sender.send(progress));
            let connect = || {
                let connection = Connection::open(&settings, SILENCE)?;
                if sender.send(Progress::Connected).is_ok() {
                    return Ok(connection);
                }
                // The caller has given up, so the connection is left for the next exchange.
                idle.upgrade().inspect(|idle| idle.lock().push((settings.clone(), connection)));
                Err(Cause::TimedOut)
            };
            let kept = kept.map(|(_, connection)| connection);
            report(Progress::Done(talk(&settings, kept, connect, &command, &report)));
        };
        thread::Builder::new().spawn(work).map_err(|error| unreachable(&error))?;
        let mut timeout = SHORT_EXCHANGE;
        let (connection, answer) = loop {
            match progress.recv_timeout(timeout) {
                Ok(Progress::Connected) => {}
                Ok(Progress::Transferring(bytes)) => timeout = time_for(bytes),
                Ok(Progress::Done(result)) => break result?,
                Err(RecvTimeoutError::Timeout) => return Err(Cause::TimedOut),
                // Graviola panics on a processor that it does not support.
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(unreachable(&"the client failed; TLS needs AVX2 and ADX"));
                }
            }
        };
        let result = match answer.extract_error() {
            Ok(Value::BulkString(bytes)) => Ok(Some(bytes)),
            Ok(Value::Nil | Value::Okay) => Ok(None),
            Ok(_) => return Err(Cause::NotRedis),
            Err(refusal) => Err(Cause::of(&refusal, server)),
        };
        self.idle.lock().push((server.clone(), *connection));
        result
    }
}

/// A kept connection may have been closed meanwhile, as by a restart. A new one then takes over.
fn talk(
    server: &RemoteSettings,
    kept: Option<Connection>,
    connect: impl FnOnce() -> Result<Connection, Cause>,
    command: &Command,
    report: &dyn Fn(Progress),
) -> Result<(Box<Connection>, Value), Cause> {
    let send = |mut connection: Connection| {
        command.send(&mut connection, report).map(|answer| (Box::new(connection), answer))
    };
    let result = match kept.map(send) {
        Some(Ok(answered)) => Ok(answered),
        Some(Err(error)) if error.is_timeout() => Err(error),
        Some(Err(_)) | None => send(connect()?),
    };
    result.map_err(|error| Cause::of(&error, server))
}

impl Command {
    /// The server's answer, which may be a refusal.
    fn send(&self, connection: &mut Connection, report: &dyn Fn(Progress)) -> RedisResult<Value> {
        let mut commands = redis::pipe();
        let silence = match self {
            // The length comes first, and tells how long the value may take.
            Self::Get { name } => {
                commands.strlen(name).get(name);
                SILENCE
            }
            // The server says nothing until all that lies in the network's buffers has arrived.
            Self::Set { name, value, lifetime } => {
                commands.cmd("SET").arg(name).arg(&value[..]).arg("EX").arg(lifetime.as_secs());
                report(Progress::Transferring(value.len()));
                time_for(value.len())
            }
        };
        connection.send(&commands.get_packed_pipeline(), silence)?;
        if let Self::Get { .. } = self
            && let Value::Int(length) = connection.receive()?
        {
            report(Progress::Transferring(length.try_into().unwrap_or(0)));
        }
        connection.receive()
    }
}

fn time_for(bytes: usize) -> Duration {
    LONGEST_EXCHANGE.min(SHORT_EXCHANGE + Duration::from_secs_f64(bytes as f64 / BYTES_A_SECOND))
}

fn name(key: &Digest) -> String {
    format!("hiprtc:{key}")
}
