//! Sources on disk for a debugger, which `AMD_COMGR_SAVE_TEMPS` asks for.
//!
//! Clang reads the program from memory as ever. Its debug information names these copies.

use super::stage::{Stage, cannot_write, file_name};
use crate::codec::{as_path, os_bytes};
use crate::error::Result;
use crate::model::{Compile, Context, Effect, Source};
use bstr::BString;
use std::fs;

pub struct Saved {
    /// The same compile, with the copy's path for the program's name.
    pub compile: Compile,
    pub include_folder: BString,
}

/// `None` unless the compile has debug information, and temporary files are to be saved.
pub fn save(context: &Context, compile: &Compile, builtin_header: &[u8]) -> Result<Option<Saved>> {
    if !context.is_set("AMD_COMGR_SAVE_TEMPS") || !compile.options.has_effect(Effect::DebugInfo) {
        return Ok(None);
    }
    let source = &compile.source;
    let place = as_path(&context.environment[&b"TMPDIR"[..]]);
    let folder =
        tempfile::TempDir::with_prefix_in("hiprtc-source-", place).map_err(cannot_write)?;
    let stage = Stage::copy_on_disk(&os_bytes(folder.keep()), source, builtin_header)?;
    let name = stage.path([b"program/", file_name(&source.name).unwrap_or(b"source.hip")].concat());
    fs::write(as_path(&name), &source.text).map_err(cannot_write)?;
    let source = Source { name, ..Source::clone(source) }.into();
    Ok(Some(Saved {
        compile: Compile { source, ..compile.clone() },
        include_folder: stage.include_folder(),
    }))
}
