//! Locks between processes. They only avoid double work and guard statistics, so every wait may
//! give up.

use super::Store;
use crate::codec::Digest;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};
use std::{io, thread};

/// A range of the folder's ledger file, held until this is dropped or its process dies.
pub struct Lock {
    ledger: Option<File>,
    start: i64,
    taken: Instant,
}

/// A holder shows that it works by locking more bytes, up to this many. That needs no write, and
/// other machines see it at once.
const SPAN: i64 = 1 << 20;
/// A holder that shows no work for this long is taken to hang.
const STALL: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

impl Store {
    /// `None` if another process still holds it after `timeout`. Where files cannot be locked,
    /// as on Lustre without `flock`, everyone gets the lock.
    pub fn lock(&self, key: &Digest, timeout: Duration) -> Option<Lock> {
        let lock = Lock { ledger: self.open_ledger(), start: start_of(key), taken: Instant::now() };
        let mut pause = Duration::from_micros(50);
        while let Some(Err(error)) =
            lock.ledger().map(|file| set_lock(file, libc::F_WRLCK, lock.start, 1))
        {
            if !matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) {
                break;
            }
            if lock.taken.elapsed() >= timeout {
                return None;
            }
            thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(10));
        }
        Some(lock)
    }

    /// Waits until the lock is free, its holder stalls, or `sleep` gives `false`. No system call
    /// both blocks on a lock and can be cancelled, so this polls, at growing intervals.
    pub fn wait_for_holder(&self, key: &Digest, sleep: impl Fn(Duration) -> bool) {
        let Some(ledger) = self.open_ledger() else { return };
        let start = Instant::now();
        let mut last_length = 0;
        let mut last_work = start;
        while let Ok(held) = control(&ledger, libc::F_OFD_GETLK, libc::F_WRLCK, start_of(key), 1) {
            if held.l_len != last_length {
                last_length = held.l_len;
                last_work = Instant::now();
            }
            let is_over = i32::from(held.l_type) == libc::F_UNLCK || last_work.elapsed() > STALL;
            if is_over || !sleep((start.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)) {
                return;
            }
        }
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
        self.ledger.as_ref()
    }

    /// Tells those who wait that the holder is still at work.
    pub fn show_progress(&self) {
        let length = (self.taken.elapsed().as_secs() as i64 + 1).min(SPAN);
        let _ = self.ledger().map(|file| set_lock(file, libc::F_WRLCK, self.start, length));
    }
}

impl Drop for Lock {
    /// Closing is not enough, as a forked child may share the open file.
    fn drop(&mut self) {
        let _ = self.ledger().map(|file| set_lock(file, libc::F_UNLCK, 0, 0));
    }
}

/// Where the key's range of `SPAN` bytes starts. Its end cannot overflow.
fn start_of(key: &Digest) -> i64 {
    let number = key.as_bytes().first_chunk().map_or(0, |bytes| i64::from_le_bytes(*bytes));
    (number & (i64::MAX >> 1)) / SPAN * SPAN
}

fn set_lock(file: &File, kind: i32, start: i64, length: i64) -> io::Result<()> {
    control(file, libc::F_OFD_SETLK, kind, start, length).map(drop)
}

fn control(
    file: &File,
    command: i32,
    kind: i32,
    l_start: i64,
    l_len: i64,
) -> io::Result<libc::flock> {
    let mut range = libc::flock { l_type: kind as i16, l_whence: 0, l_start, l_len, l_pid: 0 };
    // SAFETY: the descriptor is open, and these commands read or write one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut range) } {
        0 => Ok(range),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::examples::{key, store};
    use std::cell::{Cell, RefCell};

    #[test]
    fn a_lock_shuts_out_its_own_key_until_it_is_dropped() {
        let (_folder, store) = store();
        let held = store.lock(&key(1), Duration::ZERO).unwrap();
        held.show_progress();
        // As a forked child would.
        let _shared = held.ledger().unwrap().try_clone().unwrap();
        assert!(store.lock(&key(1), Duration::from_millis(1)).is_none());
        assert!(store.lock(&key(2), Duration::ZERO).is_some());
        drop(held);
        assert!(store.lock(&key(1), Duration::ZERO).is_some());
    }

    #[test]
    fn a_wait_ends_with_the_lock_or_when_it_is_cancelled() {
        let (_folder, store) = store();
        for (released_at, cancelled_at, expected) in [(2, 9, 2), (9, 3, 3)] {
            let held = RefCell::new(store.lock(&key(1), Duration::ZERO));
            let sleeps = Cell::new(0);
            store.wait_for_holder(&key(1), |_| {
                sleeps.set(sleeps.get() + 1);
                held.borrow_mut().take_if(|_| sleeps.get() == released_at);
                sleeps.get() < cancelled_at
            });
            assert_eq!(sleeps.get(), expected);
        }
    }

    #[test]
    fn progress_shows_as_a_byte_for_each_second() {
        let (_folder, store) = store();
        let mut held = store.lock(&key(255), Duration::ZERO).unwrap();
        held.taken -= Duration::from_secs(5);
        held.show_progress();
        let ledger = store.open_ledger().unwrap();
        let seen = control(&ledger, libc::F_OFD_GETLK, libc::F_WRLCK, held.start, 1).unwrap();
        assert_eq!(seen.l_start, (1 << 62) - SPAN);
        assert!(seen.l_len >= 6);
    }
}
