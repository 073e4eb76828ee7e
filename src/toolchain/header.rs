//! The text that AMD's library includes before every program.

use super::disk;
use crate::codec::as_path;
use crate::error::{ErrorKind, Result};
use crate::model::Installation;
use object::read::elf::FileHeader;
use object::{NativeEndian, Object, ObjectSection};
use std::path::Path;

type Elf = object::elf::FileHeader64<NativeEndian>;

const SECTION: &str = ".hipRTC_header";

impl Installation {
    pub fn builtin_header(&self) -> Result<Vec<u8>> {
        let library = &self.header_library;
        let cause = match disk::noting_faults(|| read(as_path(library))) {
            (Some(header), _) => return Ok(header),
            (None, None) => format!("{library} has no built-in header; reinstall ROCm"),
            (None, Some(fault)) => format!("cannot read {library}: {fault}"),
        };
        Err(ErrorKind::Unavailable.because(cause))
    }
}

pub fn is_in(library: &Path) -> bool {
    let Ok(file) = disk::open(library) else { return false };
    let sections = Elf::parse(&file).and_then(|elf| elf.sections(NativeEndian, &file));
    sections.is_ok_and(|all| all.section_by_name(NativeEndian, SECTION.as_bytes()).is_some())
}

/// The library is read as a file, so none of its code runs. The section ends with the text's size.
fn read(library: &Path) -> Option<Vec<u8>> {
    let file = disk::open(library).ok()?;
    let elf = object::File::parse(&file).ok()?;
    let (text, size) = elf.section_by_name(SECTION)?.data().ok()?.split_last_chunk()?;
    text.get(..u32::from_le_bytes(*size) as usize).map(<[u8]>::to_vec)
}
