//! The ways in which the remote cache fails, in words that never hold a password.

use super::client::{address, parse};
use crate::settings::RemoteSettings;
use redis::{ErrorKind, RedisError};
use serde::{Deserialize, Serialize};

/// Why the remote cache did not do what was asked.
#[derive(Clone, Debug, thiserror::Error)]
#[error("remote cache {address}: {cause}")]
pub struct RemoteError {
    pub address: String,
    pub cause: Cause,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Cause {
    #[error(
        "it must look like redis://:PASSWORD@HOST:6379 or rediss://..., with any of / ? # % in \
         the password percent-encoded"
    )]
    BadUrl,
    #[error("cannot use the certificates of SSL_CERT_FILE or SSL_CERT_DIR: {0}")]
    BadCertificates(String),
    #[error("unreachable: {0}")]
    Unreachable(String),
    #[error("no answer in time")]
    TimedOut,
    #[error("the server wants a password")]
    NoPassword,
    #[error("the server refuses the password")]
    WrongPassword,
    #[error("the server is part of a Redis Cluster, which is not supported, and redirects ({0})")]
    Redirected(String),
    #[error("the server is full, and refuses new results")]
    Full,
    #[error("the server refuses: {0}")]
    Refused(String),
    #[error("the answer is not that of a Redis server")]
    NotRedis,
    #[error("left alone for a minute after a failure: {0}")]
    Resting(Box<Cause>),
}

pub(super) fn unreachable(why: &dyn std::fmt::Display) -> Cause {
    Cause::Unreachable(why.to_string())
}

impl Cause {
    pub(super) fn of(error: &RedisError, server: &RemoteSettings) -> Self {
        let said = || without_password(error, server);
        match (error.kind(), error.code()) {
            _ if error.is_timeout() => Self::TimedOut,
            (_, Some("NOAUTH")) => Self::NoPassword,
            (_, Some("MOVED" | "ASK")) => Self::Redirected(said()),
            (_, Some("OOM")) => Self::Full,
            (_, Some(_)) => Self::Refused(said()),
            (ErrorKind::Parse, None) => Self::NotRedis,
            (_, None) => Self::Unreachable(said()),
        }
    }

    pub(super) fn at(self, server: &RemoteSettings) -> RemoteError {
        RemoteError { address: address(server), cause: self }
    }
}

/// The error as one short line. A server can put anything into it.
fn without_password(error: &RedisError, server: &RemoteSettings) -> String {
    let mut text = match error.code().zip(error.detail()) {
        Some((code, detail)) => format!("{code} {detail}"),
        None => error.to_string(),
    };
    if let Ok(info) = parse(server)
        && let Some(password) = info.redis_settings().password()
    {
        text = text.replace(password, "***");
    }
    text.chars().filter(|letter| !letter.is_control()).take(200).collect()
}
