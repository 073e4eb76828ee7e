//! Messages over a stream socket. A message can bring descriptors along.

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Serialize, de::DeserializeOwned};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

const LONGEST_MESSAGE: u64 = 1 << 32;
const ANCILLARY_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

#[derive(Debug, PartialEq)]
pub enum Broken {
    /// The other side is gone, or is not of this build.
    Closed,
    GaveUp,
}

/// Tells how long to wait before it is asked again, or `None` to give up.
pub type Patience<'a> = &'a dyn Fn() -> Option<Duration>;

pub const FOREVER: Patience = &|| Some(Duration::from_secs(3600));

/// Patience that lasts for `span` from now.
pub fn within(span: Duration) -> impl Fn() -> Option<Duration> {
    let start = Instant::now();
    move || span.checked_sub(start.elapsed())
}

/// Threads may send small messages at once, as each takes one system call.
pub struct Channel(pub OwnedFd);

impl Channel {
    /// One end, and the other to pass on.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        // A host that has closed its standard streams may still write to them.
        let above_streams = |end| rustix::io::fcntl_dupfd_cloexec(end, 3);
        Ok((Self(above_streams(ours)?), above_streams(theirs)?))
    }

    pub fn send(&self, message: &impl Serialize, patience: Patience) -> Result<(), Broken> {
        self.send_with(message, &[], patience)
    }

    pub fn send_with(
        &self,
        message: &impl Serialize,
        mut descriptors: &[BorrowedFd],
        patience: Patience,
    ) -> Result<(), Broken> {
        let mut frame = postcard::to_io(message, vec![0; 8]).expect("plain data always encodes");
        let length = frame.len() as u64 - 8;
        frame[..8].copy_from_slice(&length.to_le_bytes());
        self.transfer(PollFlags::OUT, frame.len(), patience, |done| {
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

    pub fn receive<T: DeserializeOwned>(&self, patience: Patience) -> Result<T, Broken> {
        self.receive_with(patience).map(|(message, _)| message)
    }

    pub fn receive_with<T: DeserializeOwned>(
        &self,
        patience: Patience,
    ) -> Result<(T, Vec<OwnedFd>), Broken> {
        let mut descriptors = Vec::new();
        let mut fill = |buffer: &mut [u8]| {
            self.transfer(PollFlags::IN, buffer.len(), patience, |done| {
                let mut space = [MaybeUninit::uninit(); ANCILLARY_SPACE];
                let mut ancillary = RecvAncillaryBuffer::new(&mut space);
                let (rest, flags) = (
                    IoSliceMut::new(&mut buffer[done..]),
                    RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC,
                );
                let received = recvmsg(&self.0, &mut [rest], &mut ancillary, flags)?;
                for message in ancillary.drain() {
                    if let RecvAncillaryMessage::ScmRights(passed) = message {
                        descriptors.extend(passed);
                    }
                }
                Ok(received.bytes)
            })
        };
        let mut length = [0; 8];
        fill(&mut length)?;
        let length = Some(u64::from_le_bytes(length)).filter(|length| *length <= LONGEST_MESSAGE);
        let mut bytes = vec![0; length.ok_or(Broken::Closed)? as usize];
        fill(&mut bytes)?;
        Ok((postcard::from_bytes(&bytes).or(Err(Broken::Closed))?, descriptors))
    }

    fn transfer(
        &self,
        readiness: PollFlags,
        total: usize,
        patience: Patience,
        mut step: impl FnMut(usize) -> Result<usize, Errno>,
    ) -> Result<(), Broken> {
        let mut done = 0;
        while done < total {
            match step(done) {
                Ok(count @ 1..) => done += count,
                Err(Errno::AGAIN | Errno::INTR) => {
                    self.is_ready(readiness, patience().ok_or(Broken::GaveUp)?);
                }
                _ => return Err(Broken::Closed),
            }
        }
        Ok(())
    }

    /// Whether a message has come, or the other side has gone, within `wait`.
    pub fn has_news(&self, wait: Duration) -> bool {
        self.is_ready(PollFlags::IN, wait)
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
