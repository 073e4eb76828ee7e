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

#[cfg(test)]
mod tests {
    use super::*;

    fn server(url: &str) -> RemoteSettings {
        RemoteSettings { url: url.into(), certificate_file: None, certificate_folders: Vec::new() }
    }

    #[test]
    fn a_refusal_has_its_cause_and_never_the_password() {
        let server = server("redis://:secret@cache.invalid");
        for (answer, expected) in [
            ("-NOAUTH log in\r\n", "the server wants a password"),
            ("-OOM no room\r\n", "the server is full"),
            ("-MOVED 1 other.invalid:1\r\n", "the server is part of a Redis Cluster"),
            ("-ERR no \x07secret here\r\n", "the server refuses: ERR no *** here"),
            ("HTTP/1.1 400\r\n", "the answer is not that of a Redis server"),
        ] {
            let error =
                redis::parse_redis_value(answer.as_bytes()).and_then(redis::Value::extract_error);
            let cause = Cause::of(&error.unwrap_err(), &server).to_string();
            assert!(cause.starts_with(expected), "{cause}");
        }
    }

    #[test]
    fn an_address_shows_no_piece_of_a_password() {
        for (url, expected) in [
            ("redis://:secret@cache.invalid:1/2", "cache.invalid:1"),
            ("redis://user:12#34@cache.invalid", "HIPRTC_REMOTE_CACHE"),
            ("redis+unix:///run/a@b", "/run/a@b"),
            ("secret", "HIPRTC_REMOTE_CACHE"),
        ] {
            assert_eq!(address(&server(url)), expected, "{url}");
        }
    }
}
