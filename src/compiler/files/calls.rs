//! The answer to each intercepted call, by where its path leads.

use super::temporary::Temporary;
use super::{Answer, Unrepeatable, errno, host, status_in_memory, with};
use crate::cache::inputs::read_folder;
use crate::codec::as_path;
use crate::compiler::stage::{MEMORY_ROOT, TEMPORARY_ROOT};
use crate::machine::is_transient;
use bstr::BString;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use std::os::fd::{OwnedFd, RawFd};

/// The first two hold the rest of the path, from their own root.
enum Location<'a> {
    Stage(&'a [u8]),
    Temporary(&'a [u8]),
    /// With the path by which another process reaches it.
    Host(BString),
    Disk,
}

fn locate(path: &[u8]) -> Location<'_> {
    let under = |root: &str| match path.strip_prefix(root.as_bytes())? {
        [] => Some(&b""[..]),
        rest => rest.strip_prefix(b"/"),
    };
    let temporary = || under(TEMPORARY_ROOT).map(Location::Temporary);
    under(MEMORY_ROOT)
        .map(Location::Stage)
        .or_else(temporary)
        .or_else(|| host::path_for(path).map(Location::Host))
        .unwrap_or(Location::Disk)
}

pub fn open(path: &[u8], flags: OFlags) -> Answer<OwnedFd> {
    let is_write = flags.intersects(OFlags::WRONLY | OFlags::RDWR);
    match locate(path) {
        Location::Host(real) => with(|files| {
            files.note_hosts_path(path);
            if is_write {
                files.observer.invalidate(Unrepeatable::Writes(path.into()));
            } else if let done @ Answer::Done(_) = files.open_on_disk(path, &real) {
                return done;
            }
            Answer::Done(rustix::fs::open(as_path(&real), flags, Mode::from_raw_mode(0o666)))
        }),
        Location::Temporary(path) => Answer::Done(with(|files| {
            files.temporary.open(path, flags).map_err(|error| match is_transient(&error) {
                true => errno(files.failure.get_or_insert(error)),
                false => errno(&error),
            })
        })),
        _ if is_write => change(path, |_, _| Err(Errno::ROFS)),
        Location::Stage(path) => {
            // With no lock held, as it may fork.
            let supplied = with(|files| files.supplier).and_then(|supplier| supplier(path));
            Answer::Done(with(|files| match supplied {
                Some(text) => files.copy(&text, status_in_memory(path, Some(text.len()))),
                None => files.open_staged(path),
            }))
        }
        Location::Disk => with(|files| files.open_on_disk(path, path)),
    }
}

pub fn stat(path: &[u8]) -> Answer<libc::stat> {
    with(|files| match locate(path) {
        Location::Stage(path) => Answer::Done(files.find_staged(path).map(|(status, _)| status)),
        Location::Temporary(path) => {
            Answer::Done(files.temporary.find(path).map(|(path, size)| {
                status_in_memory(&[TEMPORARY_ROOT.as_bytes(), &path].concat(), size)
            }))
        }
        Location::Host(real) => {
            files.note_hosts_path(path);
            Answer::Done(files.look(path, &real).and_then(|_| host::stat(&real)))
        }
        // LLVM asks once whether it can learn the names of open files there.
        Location::Disk if path == b"/proc/self/fd" => Answer::PassOn,
        Location::Disk => match files.look(path, path) {
            Ok(_) => Answer::PassOn,
            // We answer ourselves, so that the answer agrees with the record: `lstat` would find a
            // link that leads nowhere.
            Err(error) => Answer::Done(Err(error)),
        },
    })
}

/// Makes `fstat` of a copy describe the original, by whose inode clang knows a header.
pub fn amend_status(descriptor: RawFd, status: &mut libc::stat) {
    with(|files| match files.copies.get(&descriptor) {
        Some((inode, original)) if *inode == status.st_ino => *status = *original,
        _ => {}
    });
}

pub fn note_mapping(descriptor: RawFd, address: usize) {
    with(|files| {
        let main = status_in_memory(&files.main_file, None).st_ino;
        if files.copies.get(&descriptor).is_some_and(|(_, original)| original.st_ino == main) {
            files.main_mapping.get_or_insert(address);
        }
    });
}

pub fn list(path: &[u8]) -> Answer<Vec<(BString, bool)>> {
    with(|files| match locate(path) {
        Location::Temporary(path) => Answer::Done(files.temporary.list(path)),
        Location::Stage(_) | Location::Host(_) => Answer::Done(Err(Errno::ACCESS)),
        Location::Disk => {
            match read_folder(path) {
                Ok(folder) => files.observer.see(folder),
                Err(_) => drop(files.look(path, path)),
            }
            Answer::PassOn
        }
    })
}

pub fn make_folder(path: &[u8]) -> Answer<()> {
    change(path, Temporary::make_folder)
}

pub fn remove(path: &[u8]) -> Answer<()> {
    change(path, Temporary::remove)
}

pub fn rename(from: &[u8], to: &[u8]) -> Answer<()> {
    change(from, |temporary, from| match locate(to) {
        Location::Temporary(to) => temporary.rename(from, to),
        _ => Err(Errno::XDEV),
    })
}

fn change<T>(
    path: &[u8],
    in_memory: impl FnOnce(&mut Temporary, &[u8]) -> rustix::io::Result<T>,
) -> Answer<T> {
    with(|files| match locate(path) {
        Location::Temporary(path) => Answer::Done(in_memory(&mut files.temporary, path)),
        Location::Stage(_) | Location::Host(_) => Answer::Done(Err(Errno::ROFS)),
        Location::Disk => {
            files.observer.invalidate(Unrepeatable::Writes(path.into()));
            Answer::PassOn
        }
    })
}

/// Records that the compiler asked for the time. With `SOURCE_DATE_EPOCH`, clang does not ask.
pub fn note_clock() {
    with(|files| files.observer.invalidate(Unrepeatable::Clock));
}
