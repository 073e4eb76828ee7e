//! The C library's ways to look at files and the clock, as COMGR finds them in this program.
//!
//! Each reports to the observer and then makes the system call. So a worker knows every path that
//! a compile tried, the missing ones too, which clang's own list of dependencies leaves out.

use hiprtc::internal::observer::{Event, Verdict, report};
use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_char, c_int, c_void, mode_t, syscall};
use std::ffi::CStr;

unsafe fn report_path<'a>(path: *const c_char, event: fn(&'a [u8]) -> Event<'a>) -> Verdict {
    if path.is_null() {
        return Verdict::Proceed;
    }
    // SAFETY: each function here takes a C string.
    report(event(unsafe { CStr::from_ptr(path) }.to_bytes()))
}

unsafe fn open_file(path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
    let event = if flags & libc::O_ACCMODE == libc::O_RDONLY { Event::Read } else { Event::Write };
    // SAFETY: these are the caller's arguments to the same system call.
    unsafe {
        let path =
            if report_path(path, event) == Verdict::Discard { c"/dev/null".as_ptr() } else { path };
        syscall(libc::SYS_openat, AT_FDCWD, path, flags, mode) as c_int
    }
}

unsafe fn look(path: *const c_char, status: *mut c_void, flags: c_int) -> c_int {
    // SAFETY: on 64-bit Linux, the kernel's `struct stat` is the C library's.
    unsafe {
        report_path(path, Event::Look);
        syscall(libc::SYS_newfstatat, AT_FDCWD, path, status, flags) as c_int
    }
}

macro_rules! interpose {
    ($($($name:ident)|+ : $arguments:tt -> $result:ty $body:block)*) => {
        $($(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name $arguments -> $result {
                // SAFETY: the caller keeps the contract of the C function with this name.
                unsafe { $body }
            }
        )+)*
    };
}

// `open` is variadic in C, which on x86-64 and AArch64 Linux passes `mode` in the same way.
interpose! {
    open | open64: (path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
        open_file(path, flags, mode)
    }
    __open_2 | __open64_2: (path: *const c_char, flags: c_int) -> c_int {
        open_file(path, flags, 0)
    }
    stat | stat64: (path: *const c_char, status: *mut c_void) -> c_int {
        look(path, status, 0)
    }
    lstat | lstat64: (path: *const c_char, status: *mut c_void) -> c_int {
        look(path, status, AT_SYMLINK_NOFOLLOW)
    }
    __xstat | __xstat64: (_version: c_int, path: *const c_char, status: *mut c_void) -> c_int {
        look(path, status, 0)
    }
    __lxstat | __lxstat64: (_version: c_int, path: *const c_char, status: *mut c_void) -> c_int {
        look(path, status, AT_SYMLINK_NOFOLLOW)
    }
    access: (path: *const c_char, mode: c_int) -> c_int {
        report_path(path, Event::Look);
        syscall(libc::SYS_faccessat, AT_FDCWD, path, mode) as c_int
    }
    opendir: (path: *const c_char) -> *mut libc::DIR {
        match open_file(path, libc::O_DIRECTORY | libc::O_CLOEXEC, 0) {
            -1 => std::ptr::null_mut(),
            folder => libc::fdopendir(folder),
        }
    }
    localtime: (time: *const libc::time_t) -> *mut libc::tm {
        static mut SHARED: std::mem::MaybeUninit<libc::tm> = std::mem::MaybeUninit::zeroed();
        report(Event::Clock);
        libc::localtime_r(time, (&raw mut SHARED).cast())
    }
}
