//! The libraries in this process, ours among them.

use super::link_map;
use crate::codec::as_path;
use libloading::os::unix::Library;
use object::elf::{self, Dyn64, DynamicTag, FileHeader64, Sym64};
use object::read::elf::{GnuHashTable, HashTable};
use object::{NativeEndian, pod};
use std::ffi::CStr;
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The loaded libraries whose file names start with one of `prefixes`.
pub fn libraries(prefixes: &[&str]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for_each_object(|object| {
        let name = object.path.file_name().unwrap_or_default().as_bytes();
        if prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes())) {
            found.push(object.path.to_owned());
        }
    });
    found
}

/// The shared library that holds this code, or `None` if the program itself does. The first call
/// must come before the program can change directory.
pub fn own_library() -> Option<&'static Path> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    let find = || {
        let mut own = None;
        for_each_object(|object| {
            if object.is_ours() {
                own = std::path::absolute(object.path).ok();
            }
        });
        own
    };
    PATH.get_or_init(find).as_deref()
}

/// Keeps `dlclose` from unmapping the shared library that holds this code. Threads keep our
/// destructors, AMD's redirected symbols lead to us, and statics own descriptors.
///
/// `libhiprtc.so` is linked with `-z nodelete`, so this acts only in another library that has the
/// crate linked in.
pub fn stay_loaded() {
    let mut is_marked = false;
    for_each_object(|object| {
        let has_flag = |flags| flags & elf::DF_1_NODELETE.0 != 0;
        is_marked |= object.is_ours() && object.values(elf::DT_FLAGS_1).any(has_flag);
    });
    if let Some(own) = own_library().filter(|_| !is_marked) {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: the library is this one, so nothing is loaded.
        let _ = unsafe { Library::open(Some(own), flags) };
    }
}

/// The file that holds this code, by its real path.
pub fn own_file() -> Option<PathBuf> {
    own_library().map_or_else(std::env::current_exe, super::disk::canonicalize).ok()
}

/// It changes whenever the loader loads an object.
pub fn load_count() -> u64 {
    let mut count = 0;
    link_map::walk(|info| {
        count = info.dlpi_adds;
        ControlFlow::Break(())
    });
    count
}

/// The addresses of the segments that can only be read, in the object that holds `address`.
pub fn constant_segments(address: usize) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for_each_object(|object| {
        let is_it = object.segment_at(address as u64).is_some();
        for segment in object.segments {
            if is_it && segment.p_type == libc::PT_LOAD && segment.p_flags == libc::PF_R {
                let start = object.base.wrapping_add(segment.p_vaddr) as usize;
                found.push(start..start + segment.p_filesz as usize);
            }
        }
    });
    found
}

/// The program or a library, as the loader has mapped it. Reading it allocates nothing.
pub(super) struct Object<'a> {
    /// Empty for the program.
    pub path: &'a Path,
    /// What the loader adds to the addresses in the file.
    pub base: u64,
    segments: &'a [libc::Elf64_Phdr],
}

impl<'a> Object<'a> {
    pub fn is_ours(&self) -> bool {
        static MARK: u8 = 0;
        self.segment_at(&raw const MARK as u64).is_some()
    }

    pub fn segment_at(&self, address: u64) -> Option<&'a libc::Elf64_Phdr> {
        let offset = address.wrapping_sub(self.base);
        let mut mapped = self.segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
        mapped.find(|segment| offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz)
    }

    /// The strings that the dynamic section has for `tag`, such as the names of `DT_NEEDED`.
    pub fn strings(&self, tag: DynamicTag) -> impl Iterator<Item = &'a [u8]> {
        self.values(tag).filter_map(|offset| self.string(offset))
    }

    /// The functions that it exports, by name.
    pub fn functions(&self) -> impl Iterator<Item = (&'a [u8], &'a Sym64<NativeEndian>)> {
        let exported = self.symbols().unwrap_or_default().iter().filter(|symbol| {
            symbol.st_type() == elf::STT_FUNC && symbol.st_shndx.get(NativeEndian) != elf::SHN_UNDEF
        });
        exported.filter_map(|symbol| {
            Some((self.string(symbol.st_name.get(NativeEndian).into())?, symbol))
        })
    }

    /// Only the hash table tells how many symbols there are.
    fn symbols(&self) -> Option<&'a [Sym64<NativeEndian>]> {
        type Elf = FileHeader64<NativeEndian>;
        let count = match self.table(elf::DT_GNU_HASH) {
            Some(table) => GnuHashTable::<Elf>::parse(NativeEndian, table)
                .ok()?
                .symbol_table_length(NativeEndian)?,
            None => HashTable::<Elf>::parse(NativeEndian, self.table(elf::DT_HASH)?)
                .ok()?
                .symbol_table_length(),
        };
        Some(pod::slice_from_bytes(self.table(elf::DT_SYMTAB)?, count as usize).ok()?.0)
    }

    fn string(&self, offset: u64) -> Option<&'a [u8]> {
        let rest = self.table(elf::DT_STRTAB)?.get(offset as usize..)?;
        CStr::from_bytes_until_nul(rest).ok().map(CStr::to_bytes)
    }

    fn values(&self, tag: DynamicTag) -> impl Iterator<Item = u64> {
        let section = self.segments.iter().find(|segment| segment.p_type == libc::PT_DYNAMIC);
        let entries = section.and_then(|section| {
            let bytes = self.bytes_from(self.base.wrapping_add(section.p_vaddr))?;
            pod::slice_from_all_bytes::<Dyn64<NativeEndian>>(bytes.get(..section.p_memsz as usize)?)
                .ok()
        });
        (entries.unwrap_or_default().iter())
            .map(|entry| (entry.d_tag.get(NativeEndian), entry.d_val.get(NativeEndian)))
            .take_while(|(found, _)| *found != elf::DT_NULL)
            .filter_map(move |(found, value)| (found == tag).then_some(value))
    }

    /// The loader has added the base to a table's address, unless the dynamic section is read-only.
    fn table(&self, tag: DynamicTag) -> Option<&'a [u8]> {
        let address = self.values(tag).next()?;
        self.bytes_from(address).or_else(|| self.bytes_from(self.base.wrapping_add(address)))
    }

    /// From `address` to the end of its segment.
    fn bytes_from(&self, address: u64) -> Option<&'a [u8]> {
        let segment = self.segment_at(address)?;
        let end = self.base.wrapping_add(segment.p_vaddr) + segment.p_memsz;
        // SAFETY: the segment stays mapped for as long as the loader shows us the object, and
        // callers read only the loader's tables in it.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, (end - address) as usize) })
    }
}

/// In the order of loading. No library is unloaded meanwhile. `visitor` may call this again.
pub(super) fn for_each_object(mut visitor: impl FnMut(&Object)) {
    link_map::walk(|info| {
        // SAFETY: the name is a C string, and the object has `dlpi_phnum` segments.
        let (name, segments) = unsafe {
            let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (CStr::from_ptr(info.dlpi_name), segments)
        };
        visitor(&Object { path: as_path(name.to_bytes()), base: info.dlpi_addr, segments });
        ControlFlow::Continue(())
    });
}
