//! Messages over a stream socket. A message can bring descriptors along.

use super::TimeLeft;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType, recvmsg, sendmsg,
};
use serde::{Serialize, de::DeserializeOwned};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

const LONGEST_MESSAGE: usize = 1 << 32;
/// The buffer starts at this size and doubles as bytes arrive, so a false length takes no memory.
const FIRST_PORTION: usize = 1 << 20;
const MOST_DESCRIPTORS: usize = 3;
const ANCILLARY_SPACE: usize = rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS));

#[derive(Debug, PartialEq)]
pub enum Broken {
    /// The other side is gone, or is not of this build.
    Closed,
    /// The [`TimeLeft`] has run out.
    GaveUp,
}

/// Threads may send small messages at once, as each takes one system call.
pub struct Channel(pub OwnedFd);

/// Moves a descriptor above 2. A host that has closed its standard streams may still write to them.
fn above_streams(end: OwnedFd) -> io::Result<OwnedFd> {
    Ok(if end.as_raw_fd() > 2 { end } else { rustix::io::fcntl_dupfd_cloexec(end, 3)? })
}

impl Channel {
    /// One end, and the other to pass on.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((Self(above_streams(ours.into())?), above_streams(theirs.into())?))
    }

    /// It does not wait for a listener whose queue is full.
    pub fn connect(address: &str) -> io::Result<Self> {
        let (socket, address) = Self::socket_for(address)?;
        rustix::net::connect(&socket, &address)?;
        Ok(Self(socket))
    }

    /// A socket that never blocks, and the abstract address with this name.
    pub fn socket_for(address: &str) -> io::Result<(OwnedFd, SocketAddrUnix)> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        Ok((above_streams(socket)?, SocketAddrUnix::new_abstract_name(address.as_bytes())?))
    }

    /// Who made the other end. The process id is 0 if that is in a namespace that we cannot see.
    pub fn peer(&self) -> io::Result<libc::ucred> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut size = size_of::<libc::ucred>() as _;
        let (level, name) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
        // SAFETY: the pointers are to our values, and the size is that of the first.
        match unsafe {
            libc::getsockopt(self.0.as_raw_fd(), level, name, (&raw mut peer).cast(), &mut size)
        } {
            0 => Ok(peer),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn send(&self, message: &impl Serialize, time_left: TimeLeft) -> Result<(), Broken> {
        self.send_with(message, &[], time_left)
    }

    pub fn send_with(
        &self,
        message: &impl Serialize,
        mut descriptors: &[BorrowedFd],
        time_left: TimeLeft,
    ) -> Result<(), Broken> {
        let mut frame = postcard::to_io(message, vec![0; 8]).expect("plain data always encodes");
        let length = frame.len() as u64 - 8;
        frame[..8].copy_from_slice(&length.to_le_bytes());
        self.transfer(PollFlags::OUT, frame.len(), time_left, |done| {
            let mut space = [MaybeUninit::uninit(); ANCILLARY_SPACE];
            let mut ancillary = SendAncillaryBuffer::new(&mut space);
            if !descriptors.is_empty() {
                ancillary.push(SendAncillaryMessage::ScmRights(descriptors));
            }
            // Without the first flag, a worker's death would raise SIGPIPE in the host.
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            let sent = sendmsg(&self.0, &[IoSlice::new(&frame[done..])], &mut ancillary, flags)?;
            descriptors = &[];
            Ok(sent)
        })
    }

    pub fn receive<T: DeserializeOwned>(&self, time_left: TimeLeft) -> Result<T, Broken> {
        self.receive_with(time_left).map(|(message, _)| message)
    }

    pub fn receive_with<T: DeserializeOwned>(
        &self,
        time_left: TimeLeft,
    ) -> Result<(T, Vec<OwnedFd>), Broken> {
        self.receive_at_most(LONGEST_MESSAGE, time_left)
    }

    pub fn receive_at_most<T: DeserializeOwned>(
        &self,
        longest: usize,
        time_left: TimeLeft,
    ) -> Result<(T, Vec<OwnedFd>), Broken> {
        let mut descriptors = Vec::new();
        let mut fill = |buffer: &mut [u8]| {
            self.transfer(PollFlags::IN, buffer.len(), time_left, |done| {
                let mut space = [MaybeUninit::uninit(); ANCILLARY_SPACE];
                let mut ancillary = RecvAncillaryBuffer::new(&mut space);
                let rest = IoSliceMut::new(&mut buffer[done..]);
                let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
                let received = recvmsg(&self.0, &mut [rest], &mut ancillary, flags)?;
                for message in ancillary.drain() {
                    if let RecvAncillaryMessage::ScmRights(passed) = message {
                        descriptors.extend(passed);
                        descriptors.truncate(MOST_DESCRIPTORS);
                    }
                }
                Ok(received.bytes)
            })
        };
        let mut length = [0; 8];
        fill(&mut length)?;
        let length =
            usize::try_from(u64::from_le_bytes(length)).ok().filter(|length| *length <= longest);
        let length = length.ok_or(Broken::Closed)?;
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let start = bytes.len();
            let portion = start.max(FIRST_PORTION).min(length - start);
            bytes.try_reserve_exact(portion).or(Err(Broken::Closed))?;
            bytes.resize(start + portion, 0);
            fill(&mut bytes[start..])?;
        }
        Ok((postcard::from_bytes(&bytes).or(Err(Broken::Closed))?, descriptors))
    }

    /// Calls `step` with the count of bytes done so far, until `total` are done.
    fn transfer(
        &self,
        readiness: PollFlags,
        total: usize,
        time_left: TimeLeft,
        mut step: impl FnMut(usize) -> Result<usize, Errno>,
    ) -> Result<(), Broken> {
        let mut done = 0;
        while done < total {
            match step(done) {
                Ok(count @ 1..) => done += count,
                Err(Errno::AGAIN | Errno::INTR) => {
                    self.is_ready(readiness, time_left().ok_or(Broken::GaveUp)?);
                }
                _ => return Err(Broken::Closed),
            }
        }
        Ok(())
    }

    /// Whether a message has come, or the other side has gone, within `wait`.
    pub fn is_readable(&self, wait: Duration) -> bool {
        self.is_ready(PollFlags::IN, wait)
    }

    /// Whether the other side has gone, and has left nothing to read.
    pub fn is_closed(&self) -> bool {
        let peeked = rustix::net::recv(&self.0, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        matches!(peeked, Ok((0, _)))
    }

    /// Whether a small message can be sent without waiting.
    pub fn has_room(&self) -> bool {
        self.is_ready(PollFlags::OUT, Duration::ZERO)
    }

    fn is_ready(&self, readiness: PollFlags, wait: Duration) -> bool {
        let (socket, wait) = (self.0.as_fd(), wait.try_into().ok());
        poll(&mut [PollFd::new(&socket, readiness)], wait.as_ref()).is_ok_and(|count| count > 0)
    }

    /// Reaches the other side even if a forked child holds a copy of this end.
    pub fn hang_up(&self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

#[cfg(test)]
mod tests {
    use super::super::FOREVER;
    use super::*;

    fn connected() -> (Channel, Channel) {
        let (ours, theirs) = Channel::pair().unwrap();
        (ours, Channel(theirs))
    }

    #[test]
    fn a_long_message_arrives_whole_with_its_descriptor() {
        let (sender, receiver) = connected();
        let message = "x".repeat(3 * FIRST_PORTION);
        std::thread::scope(|scope| {
            scope.spawn(|| sender.send_with(&message, &[sender.0.as_fd()], FOREVER).unwrap());
            let (received, passed) = receiver.receive_with::<String>(FOREVER).unwrap();
            assert!(received == message && passed.len() == 1);
        });
    }

    #[test]
    fn a_failure_to_receive_says_why() {
        let (sender, receiver) = connected();
        assert_eq!(receiver.receive::<u8>(&|| None), Err(Broken::GaveUp));
        sender.send(&"too long", FOREVER).unwrap();
        sender.hang_up();
        assert!(!receiver.is_closed());
        assert_eq!(receiver.receive_at_most::<String>(4, FOREVER).err(), Some(Broken::Closed));
    }
}
