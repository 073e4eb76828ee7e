//! The libraries in this process, ours among them.

use crate::codec::as_path;
use std::ffi::{CStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The loaded libraries whose file names start with one of `prefixes`.
pub fn libraries(prefixes: &[&str]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for_each_object(&mut |path, _| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        if prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes())) {
            found.push(path.to_owned());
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
        for_each_object(&mut |path, holds| {
            if holds(&raw const PATH as u64) {
                own = std::path::absolute(path).ok();
            }
        });
        own
    };
    PATH.get_or_init(find).as_deref()
}

/// The file that holds this code, by its real path.
pub fn own_file() -> Option<PathBuf> {
    own_library().map_or_else(std::env::current_exe, std::fs::canonicalize).ok()
}

/// Gets an object's path, which is empty for the program, and a test for its addresses.
type Visitor<'a> = &'a mut dyn FnMut(&Path, &dyn Fn(u64) -> bool);

fn for_each_object(mut visitor: Visitor) {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a loaded object, and `data` is the visitor given below.
        let (info, visitor) = unsafe { (&*info, &mut *data.cast::<Visitor>()) };
        // SAFETY: the name is a C string, and the object has `dlpi_phnum` segments.
        let (name, segments) = unsafe {
            let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (CStr::from_ptr(info.dlpi_name), segments)
        };
        visitor(as_path(name.to_bytes()), &|address| {
            let offset = address.wrapping_sub(info.dlpi_addr);
            segments.iter().any(|segment| offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz)
        });
        0
    }
    // SAFETY: `visit` takes the pointer for what it is, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut visitor).cast()) };
}
