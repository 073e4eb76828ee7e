//! From the user's URL and certificates to a connection.
//!
//! The socket is our own, as the `redis` crate gives all of a host's addresses one timeout together.

use super::Cause;
use super::error::unreachable;
use crate::codec::as_path;
use crate::settings::RemoteSettings;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, Parser, RedisResult, Value};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an address is tried alone, before the next one joins it.
const HEAD_START: Duration = Duration::from_millis(100);

pub struct Connection {
    stream: Box<dyn Stream>,
    parser: Parser,
}

trait Stream: Read + Write + Send {
    fn socket(&self) -> BorrowedFd<'_>;
}

impl Stream for TcpStream {
    fn socket(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl Stream for UnixStream {
    fn socket(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl Stream for StreamOwned<ClientConnection, TcpStream> {
    fn socket(&self) -> BorrowedFd<'_> {
        self.sock.as_fd()
    }
}

/// The parser's own errors are dropped, as they can quote the password.
pub fn parse(server: &RemoteSettings) -> Result<ConnectionInfo, Cause> {
    let info = server.url.as_str().into_connection_info().map_err(|_| Cause::BadUrl)?;
    // An unescaped `/`, `?` or `#` in a password ends the URL's authority early, and a piece of the
    // password would pass for the server's name.
    let credentials = server.url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    let is_cut = credentials.is_some_and(|(credentials, _)| credentials.contains(['/', '?', '#']));
    match info.addr() {
        ConnectionAddr::Tcp(..) | ConnectionAddr::TcpTls { .. } if is_cut => Err(Cause::BadUrl),
        _ => Ok(info),
    }
}

pub fn address(server: &RemoteSettings) -> String {
    parse(server).map_or_else(|_| "HIPRTC_REMOTE_CACHE".into(), |info| info.addr().to_string())
}

impl Connection {
    /// Connects and logs in. The server may be silent for as long as `silence`.
    pub fn open(server: &RemoteSettings, silence: Duration) -> Result<Self, Cause> {
        let info = parse(server)?;
        let failed = |error: io::Error| Cause::of(&error.into(), server);
        let stream: Box<dyn Stream> = match info.addr() {
            ConnectionAddr::Tcp(host, port) => Box::new(connect(host, *port).map_err(failed)?),
            ConnectionAddr::TcpTls { host, port, .. } => {
                let tls = tls(server, host)?;
                Box::new(StreamOwned::new(tls, connect(host, *port).map_err(failed)?))
            }
            ConnectionAddr::Unix(path) => Box::new(UnixStream::connect(path).map_err(failed)?),
            _ => return Err(Cause::BadUrl),
        };
        let mut connection = Self { stream, parser: Parser::new() };
        let mut ask = |command: &mut redis::Cmd| {
            let sent = connection.send(&command.get_packed_command(), silence);
            sent.and_then(|()| connection.receive()).map_err(|error| Cause::of(&error, server))
        };
        let login = info.redis_settings();
        if let Some(password) = login.password() {
            // The refusal is dropped, as a server that lacks the command quotes its arguments.
            let answer = ask(redis::cmd("AUTH").arg(login.username()).arg(password))?;
            answer.extract_error().or(Err(Cause::WrongPassword))?;
        }
        if login.db() != 0 {
            let answer = ask(redis::cmd("SELECT").arg(login.db()))?;
            answer.extract_error().map_err(|refusal| Cause::of(&refusal, server))?;
        }
        Ok(connection)
    }

    /// Until the next call, the server may be silent for as long as `silence`.
    pub fn send(&mut self, commands: &[u8], silence: Duration) -> RedisResult<()> {
        for direction in [Timeout::Send, Timeout::Recv] {
            set_socket_timeout(self.stream.socket(), direction, Some(silence))
                .map_err(io::Error::from)?;
        }
        self.stream.write_all(commands)?;
        Ok(self.stream.flush()?)
    }

    /// The server's next answer, which may be a refusal.
    pub fn receive(&mut self) -> RedisResult<Value> {
        self.parser.parse_value(&mut self.stream)
    }
}

fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = first_to_answer((host, port).to_socket_addrs()?)?;
    stream.set_nodelay(true).map(|()| stream)
}

fn first_to_answer(addresses: impl Iterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let (sender, attempts) = mpsc::channel();
    let mut failure = io::Error::other("the name has no address");
    let mut succeeded = |attempt: io::Result<_>| attempt.map_err(|error| failure = error).ok();
    for address in addresses {
        let sender = sender.clone();
        let attempt =
            move || drop(sender.send(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)));
        thread::Builder::new().spawn(attempt)?;
        if let Some(stream) = attempts.recv_timeout(HEAD_START).ok().and_then(&mut succeeded) {
            return Ok(stream);
        }
    }
    drop(sender);
    attempts.into_iter().find_map(succeeded).ok_or(failure)
}

fn tls(server: &RemoteSettings, host: &str) -> Result<ClientConnection, Cause> {
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(trusted(server)?);
    let builder = ClientConfig::builder_with_provider(rustls_graviola::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(|why| unreachable(&why))?;
    let config = builder.with_root_certificates(authorities).with_no_client_auth();
    let name = ServerName::try_from(host.to_owned()).or(Err(Cause::BadUrl))?;
    ClientConnection::new(config.into(), name).map_err(|why| unreachable(&why))
}

/// The authorities that the user names, or else the system's.
fn trusted(server: &RemoteSettings) -> Result<Vec<CertificateDer<'static>>, Cause> {
    let folders = server.certificate_folders.iter().flat_map(|path| fs::read_dir(as_path(path)));
    let in_folders = folders.flatten().flatten().map(|entry| entry.path()).filter(|p| p.is_file());
    let files = server.certificate_file.iter().map(|path| as_path(path).into()).chain(in_folders);
    let read = |file: PathBuf| {
        fs::read(&file).map_err(|why| Cause::BadCertificates(format!("{}: {why}", file.display())))
    };
    let texts = files.map(read).collect::<Result<Vec<_>, _>>()?;
    if texts.is_empty() {
        return Ok(rustls_native_certs::load_native_certs().certs);
    }
    let certificates = texts.iter().flat_map(|text| CertificateDer::pem_slice_iter(text));
    certificates.collect::<Result<_, _>>().map_err(|why| Cause::BadCertificates(why.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::TcpListener;

    #[test]
    fn an_address_that_is_silent_or_refuses_costs_the_next_one_nothing() {
        let [silent, closed, live] = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = [&silent, &closed, &live].map(|listener| listener.local_addr().unwrap());
        drop(closed);
        // With its queue full, it drops each request to connect.
        rustix::net::listen(&silent, 0).unwrap();
        let fill = || TcpStream::connect_timeout(&addresses[0], HEAD_START).ok();
        let _queue: Vec<_> = std::iter::from_fn(fill).collect();
        let stream = first_to_answer(addresses.into_iter()).unwrap();
        assert_eq!(stream.peer_addr().unwrap(), addresses[2]);
        assert!(first_to_answer([addresses[1]].into_iter()).is_err());
    }
}
