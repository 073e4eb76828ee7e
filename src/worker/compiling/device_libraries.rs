//! Prunes the device libraries that COMGR embeds, in this process's copy of it.
//!
//! Clang sets the attributes of every function in them, used or not, in a quarter of a small
//! compile's time. A program that needs a pruned one fails to link, and is then compiled with the
//! whole libraries; `formats/bitcode/pruning.rs` says why any other program gets the same code.

use crate::compiler::{ClangOutput, Compiler};
use crate::formats::bitcode::{self, Module};
use crate::model::{Source, cxx};
use crate::toolchain::loaded;
use bstr::ByteSlice;
use rustix::mm::{MprotectFlags, mprotect};
use std::collections::HashSet;
use std::ops::Range;

/// Clang itself calls the first, and programs often declare the second for themselves.
const COMMON: [&str; 2] = ["__ockl_printf_", "__ockl_get_"];
/// Textures, reductions over a wavefront, and arithmetic in a given rounding mode.
const RARE: [&str; 6] = ["_image_", "_wfred_", "_rte_", "_rtn_", "_rtp_", "_rtz_"];
/// Only `ocml` and `ockl` have such a size.
const SIZES: Range<usize> = 100 << 10..1 << 20;
const ALIGNMENT: usize = 4096;

/// This must run before COMGR's first action. A library that cannot be pruned stays whole.
/// It keeps what the root's first program names, as later ones are likely to need that too.
pub fn prune(compiler: &Compiler, source: &Source) {
    let in_header: HashSet<_> = library_names(compiler.builtin_header()).collect();
    let texts = source.headers.values().chain([&source.text]);
    let in_program: HashSet<_> = texts.flat_map(|text| library_names(text)).collect();
    let is_common = |name: &[u8]| {
        COMMON.iter().any(|start| name.starts_with_str(start))
            || in_program.contains(name)
            || in_header.contains(name) && !RARE.iter().any(|mark| name.contains_str(mark))
    };
    let segments = loaded::constant_segments(compiler.address_in_comgr());
    for library in segments.into_iter().rev().flat_map(libraries_in).take(2) {
        // SAFETY: it lies in a segment of COMGR, and the slice is gone before the write.
        let whole = unsafe { bytes(&library) };
        let pruned = Module::parse(whole).and_then(|module| module.pruned(is_common, whole.len()));
        let Ok(pruned) = pruned else { continue };
        let (start, length) = (library.start as *mut u8, library.len());
        // SAFETY: the mapping is private, COMGR has not read it yet, and the lengths are the same.
        unsafe {
            if mprotect(start.cast(), length, MprotectFlags::READ | MprotectFlags::WRITE).is_ok() {
                start.copy_from_nonoverlapping(pruned.as_ptr(), length);
                let _ = mprotect(start.cast(), length, MprotectFlags::READ);
            }
        }
    }
}

/// Whether the run needed a pruned function. LLVM then cannot read the tripwire's body, and its
/// bitcode reader ends each error with `(Producer: '...' Reader: '...')`.
pub fn have_failed(run: &ClangOutput) -> bool {
    run.product.is_none() && run.log.contains("Reader: '")
}

fn library_names(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.find_iter("__oc").filter_map(|at| cxx::identifiers(&text[at..]).next())
}

fn libraries_in(segment: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let starts = segment.start.next_multiple_of(ALIGNMENT)..segment.end;
    starts.step_by(ALIGNMENT).filter_map(move |start| {
        // SAFETY: it is the rest of a segment of COMGR, and the slice is gone after the call.
        let length = bitcode::embedded_length(unsafe { bytes(&(start..segment.end)) })?;
        SIZES.contains(&length).then_some(start..start + length)
    })
}

/// # Safety
///
/// The addresses must stay mapped and unchanged while the slice lives.
unsafe fn bytes<'a>(range: &Range<usize>) -> &'a [u8] {
    // SAFETY: as the caller promises.
    unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) }
}
