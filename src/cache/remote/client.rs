//! From the user's URL and certificates to a client that can connect.

use super::Cause;
use crate::codec::as_path;
use crate::settings::RemoteSettings;
use redis::io::tcp::TcpSettings;
use redis::{Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, TlsCertificates};
use std::fs;
use std::path::PathBuf;

/// The parser's own errors are dropped, as they can quote the password.
pub fn parse(server: &RemoteSettings) -> Result<ConnectionInfo, Cause> {
    let info = server.url.as_str().into_connection_info().map_err(|_| Cause::BadUrl)?;
    // One of these would end the host early, and a piece of the password would pass for the host.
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

pub fn client(server: &RemoteSettings) -> Result<Client, Cause> {
    let info = parse(server)?;
    let login = info.redis_settings().clone().set_skip_set_lib_name();
    let info =
        info.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true));
    if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        return Client::open(info).map_err(|_| Cause::BadUrl);
    }
    // This fails only if an earlier call has done it.
    let _ = rustls_graviola::default_provider().install_default();
    let certificates = TlsCertificates { client_tls: None, root_cert: authorities(server)? };
    Client::build_with_tls(info, certificates)
        .map_err(|error| Cause::BadCertificates(error.to_string()))
}

/// The PEM text of the authorities that the user trusts. With none, the system's are trusted.
fn authorities(server: &RemoteSettings) -> Result<Option<Vec<u8>>, Cause> {
    let folders = server.certificate_folders.iter().flat_map(|path| fs::read_dir(as_path(path)));
    let in_folders = folders.flatten().flatten().map(|entry| entry.path()).filter(|p| p.is_file());
    let files = server.certificate_file.iter().map(|path| as_path(path).into()).chain(in_folders);
    let read = |file: PathBuf| {
        fs::read(&file).map_err(|why| Cause::BadCertificates(format!("{}: {why}", file.display())))
    };
    let texts = files.map(read).collect::<Result<Vec<_>, _>>()?;
    Ok((!texts.is_empty()).then(|| texts.join(&b'\n')))
}
