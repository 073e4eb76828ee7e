//! Locks between processes. They save work and guard only counts, so no wait is without an end.

use super::Store;
use crate::codec::Digest;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};
use std::{io, thread};

/// One byte of the folder's ledger file, held until this is dropped or its process dies.
pub struct Lock(Option<File>);

impl Store {
    /// `None` if another process still holds it after `patience`. Where files cannot be locked,
    /// as on Lustre without `flock`, everyone gets the lock.
    pub fn lock(&self, key: &Digest, patience: Duration) -> Option<Lock> {
        let Some(file) = self.open_ledger() else { return Some(Lock(None)) };
        let byte = i64::from_le_bytes(*key.as_bytes().first_chunk()?) & (i64::MAX >> 1);
        let (start, mut pause) = (Instant::now(), Duration::from_micros(50));
        while let Err(error) = set_lock(&file, libc::F_WRLCK, byte, 1) {
            if !matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) {
                break;
            }
            if start.elapsed() >= patience {
                return None;
            }
            thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(10));
        }
        Some(Lock(Some(file)))
    }

    fn open_ledger(&self) -> Option<File> {
        let path = self.folder.as_ref().ok()?.join("hiprtc-ledger");
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOFOLLOW);
        options.open(&path).ok().or_else(|| {
            let file = options.create(true).mode(0o600).open(&path).ok()?;
            let _ = file.set_permissions(self.file_permissions());
            Some(file)
        })
    }
}

impl Lock {
    pub(super) fn ledger(&self) -> Option<&File> {
        self.0.as_ref()
    }
}

impl Drop for Lock {
    /// Closing is not enough, as a forked child may share the open file.
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(|file| set_lock(file, libc::F_UNLCK, 0, 0));
    }
}

fn set_lock(file: &File, kind: i32, l_start: i64, l_len: i64) -> io::Result<()> {
    let range = libc::flock { l_type: kind as i16, l_whence: 0, l_start, l_len, l_pid: 0 };
    // SAFETY: the descriptor is open, and this command reads one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &range) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
