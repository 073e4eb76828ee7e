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
///
/// [`redirect`](super::redirect) writes to symbol tables, so no reference into one leaves a method.
pub(super) struct Object<'a> {
    /// Empty for the program.
    pub path: &'a Path,
    /// What the loader adds to the addresses in the file.
    pub base: u64,
    segments: &'a [libc::Elf64_Phdr],
}

/// A function that an object exports.
pub(super) struct Function<'a> {
    pub name: &'a [u8],
    /// The symbol's `st_value`: the function's address, less the object's base.
    pub value: u64,
    /// Where that field lies in the object's symbol table.
    pub address_of_value: u64,
}

type Symbol = Sym64<NativeEndian>;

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
        self.values(tag).filter_map(|offset| string_at(self.string_table()?, offset))
    }

    pub fn functions(&self) -> impl Iterator<Item = Function<'a>> {
        let symbols = self.table_address(elf::DT_SYMTAB);
        let names = self.string_table();
        (0..self.symbol_count().unwrap_or(0)).filter_map(move |index| {
            let size = size_of::<Symbol>() as u64;
            let address = symbols? + u64::from(index) * size;
            let (symbol, _) = pod::from_bytes::<Symbol>(self.bytes(address, size)?).ok()?;
            let is_defined = symbol.st_shndx.get(NativeEndian) != elf::SHN_UNDEF;
            if symbol.st_type() != elf::STT_FUNC || !is_defined {
                return None;
            }
            Some(Function {
                name: string_at(names?, symbol.st_name.get(NativeEndian).into())?,
                value: symbol.st_value.get(NativeEndian),
                address_of_value: address + std::mem::offset_of!(Symbol, st_value) as u64,
            })
        })
    }

    /// Only the hash table tells how many symbols there are.
    fn symbol_count(&self) -> Option<u32> {
        type Elf = FileHeader64<NativeEndian>;
        match self.hash_table(elf::DT_GNU_HASH) {
            Some(table) => GnuHashTable::<Elf>::parse(NativeEndian, table)
                .ok()?
                .symbol_table_length(NativeEndian),
            None => HashTable::<Elf>::parse(NativeEndian, self.hash_table(elf::DT_HASH)?)
                .ok()
                .map(|table| table.symbol_table_length()),
        }
    }

    /// No entry gives its size. It ends with its segment, or earlier if the symbol table follows it.
    fn hash_table(&self, tag: DynamicTag) -> Option<&'a [u8]> {
        let start = self.table_address(tag)?;
        let segment_end = self.end_of_segment(start)?;
        let symbols = self.table_address(elf::DT_SYMTAB)?;
        let end = if symbols > start { symbols.min(segment_end) } else { segment_end };
        self.bytes(start, end - start)
    }

    fn string_table(&self) -> Option<&'a [u8]> {
        self.bytes(self.table_address(elf::DT_STRTAB)?, self.values(elf::DT_STRSZ).next()?)
    }

    /// Those of the dynamic section's entries that have `tag`.
    fn values(&self, tag: DynamicTag) -> impl Iterator<Item = u64> {
        let section = self.segments.iter().find(|segment| segment.p_type == libc::PT_DYNAMIC);
        let entries = section.and_then(|section| {
            let bytes = self.bytes(self.base.wrapping_add(section.p_vaddr), section.p_memsz)?;
            pod::slice_from_all_bytes::<Dyn64<NativeEndian>>(bytes).ok()
        });
        (entries.unwrap_or_default().iter())
            .map(|entry| (entry.d_tag.get(NativeEndian), entry.d_val.get(NativeEndian)))
            .take_while(|(found, _)| *found != elf::DT_NULL)
            .filter_map(move |(found, value)| (found == tag).then_some(value))
    }

    /// The loader has added the base to a table's address, unless the dynamic section is read-only.
    fn table_address(&self, tag: DynamicTag) -> Option<u64> {
        let value = self.values(tag).next()?;
        let candidates = [value, self.base.wrapping_add(value)];
        candidates.into_iter().find(|address| self.segment_at(*address).is_some())
    }

    fn end_of_segment(&self, address: u64) -> Option<u64> {
        let segment = self.segment_at(address)?;
        Some(self.base.wrapping_add(segment.p_vaddr) + segment.p_memsz)
    }

    /// Part of one of the loader's tables. It is `None` unless it lies within one segment.
    fn bytes(&self, address: u64, size: u64) -> Option<&'a [u8]> {
        if size > self.end_of_segment(address)? - address {
            return None;
        }
        // SAFETY: the segment stays mapped for as long as the loader shows us the object. Of its
        // tables only that of symbols is written to, and a slice of that is dropped before then.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, size as usize) })
    }
}

fn string_at(table: &[u8], offset: u64) -> Option<&[u8]> {
    CStr::from_bytes_until_nul(table.get(offset as usize..)?).ok().map(CStr::to_bytes)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_has_the_address_that_the_loader_gives_it() {
        // SAFETY: the name is a C string.
        let expected = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"getppid".as_ptr()) };
        let mut found = Vec::new();
        for_each_object(|object| {
            for function in object.functions().filter(|function| function.name == b"getppid") {
                assert_eq!(
                    object.bytes(function.address_of_value, 8).unwrap(),
                    function.value.to_ne_bytes()
                );
                assert!(object.strings(elf::DT_SONAME).eq([b"libc.so.6"]));
                found.push(object.base + function.value);
            }
        });
        assert_eq!(found, [expected as u64]);
    }
}
