//! Searches a paused clang's memory for state that no interface of COMGR exposes.
//!
//! Both searches go by the layout of LLVM's objects. They may find too much, which only costs a
//! checkpoint. That they find enough is what their probes check.

use super::OneThread;
use crate::reuse::macros::{Identifiers, LONGEST_NAME};
use crate::worker::heap;
use bstr::Finder;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

const WORD: usize = size_of::<usize>();
const WINDOW: usize = 64 << 10;
/// No object that is sought is longer.
const OVERLAP: usize = 2 * LONGEST_NAME;

pub struct Mapping {
    pub range: Range<usize>,
    pub is_writable: bool,
    is_anonymous: bool,
}

/// The readable private mappings, from the text of `/proc/self/maps`.
pub fn private_mappings(maps: &str) -> impl Iterator<Item = Mapping> {
    maps.lines().filter_map(|line| {
        let mut fields = line.split(' ');
        let ((start, end), access) = (fields.next()?.split_once('-')?, fields.next()?);
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).ok());
        (access.starts_with('r') && access.ends_with('p')).then_some(Mapping {
            range: start?..end?,
            is_writable: access.starts_with("rw"),
            is_anonymous: fields.nth(2)? == "0",
        })
    })
}

/// An entry of clang's identifier table is the name's length, a pointer, the name and a NUL.
pub fn identifiers(one_thread: OneThread) -> io::Result<Identifiers> {
    let mut identifiers = Identifiers::default();
    search(one_thread, |window, _, _| {
        for (index, word) in window.as_chunks::<WORD>().0.iter().enumerate() {
            let length = usize::from_ne_bytes(*word);
            if (1..=LONGEST_NAME).contains(&length)
                && let Some([name @ .., 0]) =
                    window.get((index + 2) * WORD..(index + 2) * WORD + length + 1)
                && name[0].is_ascii_alphabetic()
                && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
            {
                identifiers.insert(name);
            }
        }
    })?;
    // Clang enters its keywords first, so a search that misses one has missed the table.
    match identifiers.contains(b"while") {
        true => Ok(identifiers),
        false => Err(io::Error::other("no identifier table was found")),
    }
}

/// Each buffer of clang's scratch space is one block: pointers to the start and the end of its text,
/// the length of its name, the name, and the text.
pub fn scratch_space(one_thread: OneThread) -> io::Result<Vec<u8>> {
    const NAME: &[u8] = b"<scratch space>\0";
    let finder = Finder::new(NAME);
    let mut buffers = BTreeSet::new();
    search(one_thread, |window, address, mapping_end| {
        let mut from = 3 * WORD;
        while let Some(at) =
            window.get(from..).and_then(|rest| finder.find(rest)).map(|at| from + at)
        {
            let words = window[at - 3 * WORD..at].as_chunks::<WORD>().0;
            let [start, end] = [words[0], words[1]].map(usize::from_ne_bytes);
            let name_end = address + at + NAME.len();
            if (name_end..name_end + 64).contains(&start) && (start..=mapping_end).contains(&end) {
                buffers.insert((start, end));
            }
            from = at + NAME.len();
        }
    })?;
    // The built-in header pastes tokens, so there must be at least one buffer.
    if buffers.is_empty() {
        return Err(io::Error::other("no scratch space was found"));
    }
    // SAFETY: each lies in a readable mapping, and clang keeps it until the compile ends.
    let text =
        |(start, end)| unsafe { std::slice::from_raw_parts(start as *const u8, end - start) };
    Ok(bstr::concat(buffers.into_iter().map(text)))
}

/// Shows `visit` a copy of each stretch of anonymous memory, with its address and its mapping's end.
/// `visit` must free nothing, as that could unmap memory.
fn search(_: OneThread, mut visit: impl FnMut(&[u8], usize, usize)) -> io::Result<()> {
    let mut window = vec![0; WINDOW + OVERLAP];
    let mut maps = String::with_capacity(256 << 10);
    File::open("/proc/self/maps")?.read_to_string(&mut maps)?;
    let unused = heap::unused_range();
    for mapping in private_mappings(&maps).filter(|found| found.is_anonymous && found.is_writable) {
        let Range { start, end } = mapping.range;
        for used in [start..end.min(unused.start), start.max(unused.end)..end] {
            for address in used.clone().step_by(WINDOW) {
                let length = window.len().min(used.end - address);
                // SAFETY: the source is mapped and readable, and this thread is the only one. The
                // two may overlap, which `copy` allows.
                unsafe { std::ptr::copy(address as *const u8, window.as_mut_ptr(), length) };
                visit(&window[..length], address, end);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_readable_private_mappings_are_listed() {
        let maps = "10-20 rw-p 0000 00:00 0 [heap]\n20-30 r-xp 0000 08:01 77 /lib/a.so\n\
                    30-40 ---p 0000 00:00 0\n40-50 rw-s 0000 00:01 9 /dev/zero\n";
        let found =
            private_mappings(maps).map(|one| (one.range, one.is_writable, one.is_anonymous));
        assert!(found.eq([(0x10..0x20, true, true), (0x20..0x30, false, false)]));
    }
}
