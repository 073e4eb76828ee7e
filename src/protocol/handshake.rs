//! How a host and a shared supervisor come to trust each other, anew for each job.
//!
//! Anyone in the network namespace can connect to an address, or hold it. So each end checks the
//! other's user and view. A sandbox such as Landlock shows in no view, but bars a process from the
//! descriptors of those outside. So each end must also read a secret out of the other's.

use super::{Broken, Channel, FOREVER, TimeLeft, View, at_most, within};
use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_MESSAGE: usize = 256;
const SEALS: SealFlags = SealFlags::SEAL.union(SealFlags::WRITE).union(SealFlags::GROW);

type Bytes = [u8; 32];

/// Why a handshake failed. In each text, "it" is the other end.
#[derive(Debug, thiserror::Error)]
pub enum Distrust {
    #[error("it belongs to another user")]
    OtherUser,
    #[error("it differs in its {0}")]
    OtherView(String),
    #[error("its descriptors cannot be read: {0}")]
    Hidden(#[from] io::Error),
    #[error("it cannot read our descriptors")]
    WrongSecret,
    #[error("it refuses us, and says: {0}")]
    Refuses(String),
    #[error("it does not answer")]
    Silent,
    #[error("it has hung up")]
    HungUp,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    hosts_secret: Bytes,
    own_secret: RawFd,
}

/// The host's half. It gives up after [`TIMEOUT`], or sooner if `time_left` runs out.
pub fn greet(supervisor: &Channel, view: &View, time_left: TimeLeft) -> Result<(), Distrust> {
    let process = peer_of_same_user(supervisor)?;
    let secret = Secret::new()?;
    send(supervisor, &secret.file.as_raw_fd())?;
    let answer = receive::<Result<Answer, String>>(supervisor, time_left)?;
    let answer = answer.map_err(Distrust::Refuses)?;
    secret.check(answer.hosts_secret)?;
    if let Some(part) = view.difference_in_rights(&View::of_process(process)?) {
        return Err(Distrust::OtherView(part.into()));
    }
    send(supervisor, &read_secret(process, answer.own_secret)?)
}

/// The supervisor's half. `view` is the one that it was started with.
pub fn admit(host: &Channel, process: i32, view: &View) -> Result<(), Distrust> {
    let secret = Secret::new()?;
    let descriptor = receive(host, FOREVER)?;
    let answer = match view.difference(&View::of_process(process)?) {
        Some(part) => Err(Distrust::OtherView(part.into())),
        None => read_secret(process, descriptor).map_err(Distrust::from),
    };
    let own_secret = secret.file.as_raw_fd();
    let message = answer.as_ref().map(|&hosts_secret| Answer { hosts_secret, own_secret });
    send(host, &message.map_err(ToString::to_string))?;
    answer?;
    secret.check(receive(host, FOREVER)?)
}

/// The id of the process at the other end.
pub fn peer_of_same_user(channel: &Channel) -> Result<i32, Distrust> {
    let peer = channel.peer()?;
    let is_ours = peer.uid == rustix::process::geteuid().as_raw() && peer.pid != 0;
    if is_ours { Ok(peer.pid) } else { Err(Distrust::OtherUser) }
}

fn send(channel: &Channel, message: &impl Serialize) -> Result<(), Distrust> {
    Ok(channel.send(message, &within(TIMEOUT))?)
}

fn receive<T: DeserializeOwned>(channel: &Channel, time_left: TimeLeft) -> Result<T, Distrust> {
    Ok(channel.receive_at_most(LONGEST_MESSAGE, &at_most(TIMEOUT, time_left))?.0)
}

impl From<Broken> for Distrust {
    fn from(broken: Broken) -> Self {
        if broken == Broken::GaveUp { Self::Silent } else { Self::HungUp }
    }
}

struct Secret {
    bytes: Bytes,
    file: File,
}

impl Secret {
    fn new() -> io::Result<Self> {
        let mut bytes = Bytes::default();
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut file = File::from(rustix::fs::memfd_create("hiprtc-secret", flags)?);
        file.write_all(&bytes)?;
        rustix::fs::fcntl_add_seals(&file, SEALS)?;
        Ok(Self { bytes, file })
    }

    fn check(&self, answer: Bytes) -> Result<(), Distrust> {
        if answer == self.bytes { Ok(()) } else { Err(Distrust::WrongSecret) }
    }
}

/// It reads only a sealed file in memory, so that a stranger cannot have us read another for it.
fn read_secret(process: i32, descriptor: RawFd) -> io::Result<Bytes> {
    let no_secret = || io::Error::other("that is no secret");
    let path = format!("/proc/{process}/fd/{descriptor}");
    let place = File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    let found = place.metadata()?;
    if !found.is_file() || found.len() != size_of::<Bytes>() as u64 {
        return Err(no_secret());
    }
    let mut file = File::open(format!("/proc/thread-self/fd/{}", place.as_raw_fd()))?;
    if !rustix::fs::fcntl_get_seals(&file)?.contains(SEALS) {
        return Err(no_secret());
    }
    let mut bytes = Bytes::default();
    file.read_exact(&mut bytes).map(|()| bytes)
}
