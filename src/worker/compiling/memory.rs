//! What a paused clang has in its memory, and tells in no other way.
//!
//! Both searches go by the layout of LLVM's objects. They may find too much, which only costs a
//! checkpoint. That they find enough is what their probes check.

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

/// The readable ones, from the text of `/proc/self/maps`.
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
pub fn identifiers() -> io::Result<Identifiers> {
    let mut identifiers = Identifiers::default();
    search(|window, _, _| {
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
    // Clang enters its keywords first.
    match identifiers.contains(b"while") {
        true => Ok(identifiers),
        false => Err(io::Error::other("no identifier table was found")),
    }
}

/// Each buffer of clang's scratch space is one block: pointers to the start and the end of its text,
/// the length of its name, the name, and the text.
pub fn scratch_space() -> io::Result<Vec<u8>> {
    const NAME: &[u8] = b"<scratch space>\0";
    let (finder, mut buffers) = (Finder::new(NAME), BTreeSet::new());
    search(|window, address, mapping_end| {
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
    // The built-in header pastes tokens.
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
fn search(mut visit: impl FnMut(&[u8], usize, usize)) -> io::Result<()> {
    let (mut window, mut maps) = (vec![0; WINDOW + OVERLAP], String::with_capacity(256 << 10));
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
