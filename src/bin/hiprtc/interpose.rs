//! The C library's calls on files, the clock and the heap, as COMGR finds them in this program.
//!
//! In a worker, each asks its own file system or heap, and otherwise does what the C library's does.
//! In any other subcommand, each passes on to the next library, which may be a preloaded one.

use hiprtc::internal::files::{self, Answer, intercept};
use hiprtc::internal::heap;
use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, DIR, FILE, c_char, c_int, c_void, mode_t, syscall};
use rustix::fs::OFlags;
use std::cell::Cell;
use std::ffi::CStr;
use std::os::fd::IntoRawFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

type Path = *const c_char;

pub static IS_WORKER: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn __libc_malloc(size: usize) -> *mut c_void;
    fn __libc_calloc(count: usize, size: usize) -> *mut c_void;
    fn __libc_realloc(block: *mut c_void, size: usize) -> *mut c_void;
    fn __libc_memalign(alignment: usize, size: usize) -> *mut c_void;
    fn __libc_free(block: *mut c_void);
}

/// The next library's function of this name, if there is one.
macro_rules! next {
    ($name:ident($($argument:ident: $kind:ty),*) -> $result:ty) => {{
        static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
        let address = find_next(concat!(stringify!($name), "\0"), &ADDRESS);
        std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($kind),*) -> $result>>(address)
    }};
}

/// Calls a function that every C library has.
macro_rules! original {
    ($name:ident($($argument:ident: $kind:ty),*) -> $result:ty) => {
        next!($name($($argument: $kind),*) -> $result).expect("the C library has it")($($argument),*)
    };
}

/// It finds nothing for the calls that `dlsym` itself makes, as an older one does of `calloc`.
fn find_next(name: &str, known: &AtomicPtr<c_void>) -> *mut c_void {
    thread_local!(static IS_SEEKING: Cell<bool> = const { Cell::new(false) });
    if known.load(Relaxed).is_null() && !IS_SEEKING.replace(true) {
        // SAFETY: the name ends in a NUL.
        known.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) }, Relaxed);
        IS_SEEKING.set(false);
    }
    known.load(Relaxed)
}

/// Asks the worker's file system about `path`, and converts the answer for C: by `success`, or to
/// `failure` with `errno` set. If the file system does not handle the path, `pass_on` does.
///
/// # Safety
///
/// `path` must be null or a C string.
unsafe fn answer<T, C>(
    path: Path,
    ask: impl FnOnce(&[u8]) -> Answer<T>,
    success: impl FnOnce(T) -> C,
    failure: C,
    pass_on: impl FnOnce() -> C,
) -> C {
    // SAFETY: it is called only if `path` is not null, and so is a C string.
    let ask = || ask(unsafe { CStr::from_ptr(path) }.to_bytes());
    match if path.is_null() { Answer::PassOn } else { intercept(ask) } {
        Answer::PassOn => pass_on(),
        Answer::Done(Ok(value)) => success(value),
        Answer::Done(Err(error)) => {
            // SAFETY: the location is this thread's own.
            unsafe { *libc::__errno_location() = error.raw_os_error() };
            failure
        }
    }
}

/// Runs `note` if the worker's file system is active.
fn notify(note: impl FnOnce()) {
    intercept(|| {
        note();
        Answer::<()>::PassOn
    });
}

unsafe fn open_file(path: Path, flags: c_int, mode: mode_t) -> c_int {
    let ask = |path: &[u8]| files::open(path, OFlags::from_bits_retain(flags as u32));
    // SAFETY: these are the caller's arguments to the same system call.
    unsafe {
        let pass_on = || syscall(libc::SYS_openat, AT_FDCWD, path, flags, mode) as c_int;
        answer(path, ask, IntoRawFd::into_raw_fd, -1, pass_on)
    }
}

unsafe fn stat_path(path: Path, status: *mut libc::stat, flags: c_int) -> c_int {
    // SAFETY: on 64-bit Linux, the kernel's `struct stat` is the C library's.
    unsafe {
        let pass_on = || syscall(libc::SYS_newfstatat, AT_FDCWD, path, status, flags) as c_int;
        let fill = |found| {
            status.write(found);
            0
        };
        answer(path, files::stat, fill, -1, pass_on)
    }
}

unsafe fn stat_descriptor(descriptor: c_int, status: *mut libc::stat) -> c_int {
    // SAFETY: as in `stat_path`, and a call that succeeds has filled `status`.
    unsafe {
        let result = syscall(libc::SYS_fstat, descriptor, status) as c_int;
        if result == 0 {
            notify(|| files::amend_status(descriptor, &mut *status));
        }
        result
    }
}

/// A folder in memory that is being read. As in the C library's `DIR`, a descriptor comes first.
#[repr(C)]
struct Listing {
    no_descriptor: c_int,
    rest: std::vec::IntoIter<(bstr::BString, bool)>,
    current: libc::dirent64,
}

impl Listing {
    fn open(names: Vec<(bstr::BString, bool)>) -> *mut DIR {
        // SAFETY: a `dirent64` holds only numbers.
        let current = unsafe { std::mem::zeroed() };
        Box::into_raw(Box::new(Self { no_descriptor: -1, rest: names.into_iter(), current })).cast()
    }

    unsafe fn of(folder: *mut DIR) -> Option<*mut Self> {
        // SAFETY: the pointer is from `opendir`, ours or the C library's.
        (unsafe { folder.cast::<c_int>().read() } == -1).then_some(folder.cast())
    }

    fn next(&mut self) -> *mut libc::dirent64 {
        let Some((name, is_folder)) = self.rest.next() else { return null_mut() };
        self.current.d_type = if is_folder { libc::DT_DIR } else { libc::DT_REG };
        self.current.d_name.fill(0);
        self.current.d_name[..255].iter_mut().zip(&*name).for_each(|(to, from)| *to = *from as _);
        &mut self.current
    }
}

macro_rules! interpose {
    ($($($name:ident)|+ : $arguments:tt -> $result:ty $body:block)*) => {
        $($(interpose!(@one $name $arguments -> $result $body);)+)*
    };
    (@one $name:ident ($($argument:ident: $kind:ty),*) -> $result:ty $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            // SAFETY: the caller keeps the contract of the C function with this name.
            unsafe {
                if !IS_WORKER.load(Relaxed) && let Some(next) = next!($name($($argument: $kind),*) -> $result) {
                    return next($($argument),*);
                }
                $body
            }
        }
    };
}

/// `dlsym` may give the oldest version of the C library's, which needs a buffer.
#[unsafe(no_mangle)]
unsafe extern "C" fn realpath(path: Path, buffer: *mut c_char) -> *mut c_char {
    let mut own = [0; libc::PATH_MAX as usize];
    let into = if buffer.is_null() { own.as_mut_ptr() } else { buffer };
    // SAFETY: the caller's path is a C string, and each buffer has `PATH_MAX` bytes.
    unsafe {
        let as_it_is = |_| {
            libc::snprintf(into, own.len(), c"%s".as_ptr(), path);
            into
        };
        let pass_on = || original!(realpath(path: Path, into: *mut c_char) -> *mut c_char);
        let real = answer(path, files::stat, as_it_is, null_mut(), pass_on);
        if real.is_null() || !buffer.is_null() { real } else { libc::strdup(real) }
    }
}

// `open` is variadic in C, which on x86-64 and AArch64 Linux passes `mode` in the same way.
interpose! {
    open | open64: (path: Path, flags: c_int, mode: mode_t) -> c_int {
        open_file(path, flags, mode)
    }
    __open_2 | __open64_2: (path: Path, flags: c_int) -> c_int {
        open_file(path, flags, 0)
    }
    fopen | fopen64: (path: Path, mode: *const c_char) -> *mut FILE {
        let flags = match *mode as u8 {
            b'r' if *mode.add(1) as u8 != b'+' => OFlags::RDONLY,
            b'w' => OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC,
            _ => OFlags::RDWR | OFlags::CREATE,
        };
        let stream = |file: std::os::fd::OwnedFd| libc::fdopen(file.into_raw_fd(), mode);
        let pass_on = || original!(fopen64(path: Path, mode: *const c_char) -> *mut FILE);
        answer(path, |path| files::open(path, flags), stream, null_mut(), pass_on)
    }
    stat | stat64: (path: Path, status: *mut libc::stat) -> c_int {
        stat_path(path, status, 0)
    }
    lstat | lstat64: (path: Path, status: *mut libc::stat) -> c_int {
        stat_path(path, status, AT_SYMLINK_NOFOLLOW)
    }
    fstat | fstat64: (descriptor: c_int, status: *mut libc::stat) -> c_int {
        stat_descriptor(descriptor, status)
    }
    __xstat | __xstat64: (_version: c_int, path: Path, status: *mut libc::stat) -> c_int {
        stat_path(path, status, 0)
    }
    __lxstat | __lxstat64: (_version: c_int, path: Path, status: *mut libc::stat) -> c_int {
        stat_path(path, status, AT_SYMLINK_NOFOLLOW)
    }
    __fxstat | __fxstat64: (_version: c_int, descriptor: c_int, status: *mut libc::stat) -> c_int {
        stat_descriptor(descriptor, status)
    }
    access: (path: Path, mode: c_int) -> c_int {
        let pass_on = || syscall(libc::SYS_faccessat, AT_FDCWD, path, mode) as c_int;
        answer(path, files::stat, |_| 0, -1, pass_on)
    }
    __realpath_chk: (path: Path, buffer: *mut c_char, _size: usize) -> *mut c_char {
        realpath(path, buffer)
    }
    mmap | mmap64: (at: *mut c_void, size: usize, access: c_int, flags: c_int, descriptor: c_int, offset: i64) -> *mut c_void {
        let address = syscall(libc::SYS_mmap, at, size, access, flags, descriptor, offset);
        if descriptor >= 0 && address != -1 {
            notify(|| files::note_mapping(descriptor, address as usize));
        }
        address as *mut c_void
    }
    opendir: (path: Path) -> *mut DIR {
        answer(path, files::list, Listing::open, null_mut(), || original!(opendir(path: Path) -> *mut DIR))
    }
    readdir | readdir64: (folder: *mut DIR) -> *mut libc::dirent64 {
        match Listing::of(folder) {
            Some(listing) => (*listing).next(),
            None => original!(readdir64(folder: *mut DIR) -> *mut libc::dirent64),
        }
    }
    closedir: (folder: *mut DIR) -> c_int {
        match Listing::of(folder) {
            Some(listing) => {
                drop(Box::from_raw(listing));
                0
            }
            None => original!(closedir(folder: *mut DIR) -> c_int),
        }
    }
    mkdir: (path: Path, mode: mode_t) -> c_int {
        answer(path, files::make_folder, |()| 0, -1, || libc::mkdirat(AT_FDCWD, path, mode))
    }
    rename: (from: Path, to: Path) -> c_int {
        let ask = |from: &[u8]| files::rename(from, CStr::from_ptr(to).to_bytes());
        answer(from, ask, |()| 0, -1, || libc::renameat(AT_FDCWD, from, AT_FDCWD, to))
    }
    unlink: (path: Path) -> c_int {
        answer(path, files::remove, |()| 0, -1, || libc::unlinkat(AT_FDCWD, path, 0))
    }
    remove: (path: Path) -> c_int {
        answer(path, files::remove, |()| 0, -1, || original!(remove(path: Path) -> c_int))
    }
    localtime: (time: *const libc::time_t) -> *mut libc::tm {
        static mut SHARED: std::mem::MaybeUninit<libc::tm> = std::mem::MaybeUninit::zeroed();
        notify(files::note_clock);
        let time = if *time == files::NOW { libc::time(null_mut()) } else { *time };
        libc::localtime_r(&time, (&raw mut SHARED).cast())
    }
    malloc: (size: usize) -> *mut c_void {
        heap::allocate(size).map_or_else(|| __libc_malloc(size), |block| block.as_ptr())
    }
    calloc: (count: usize, size: usize) -> *mut c_void {
        match count.checked_mul(size).and_then(heap::allocate) {
            Some(block) => libc::memset(block.as_ptr(), 0, count * size),
            None => __libc_calloc(count, size),
        }
    }
    aligned_alloc: (alignment: usize, size: usize) -> *mut c_void {
        if alignment <= heap::ALIGNMENT { malloc(size) } else { __libc_memalign(alignment, size) }
    }
    posix_memalign: (block: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
        *block = aligned_alloc(alignment, size);
        if (*block).is_null() { libc::ENOMEM } else { 0 }
    }
    realloc: (block: *mut c_void, size: usize) -> *mut c_void {
        let old_size = match heap::size_of(block) {
            _ if block.is_null() => return malloc(size),
            Some(old_size) if old_size >= size => return block,
            Some(old_size) => old_size,
            None => return __libc_realloc(block, size),
        };
        let moved = malloc(size);
        if !moved.is_null() {
            moved.copy_from_nonoverlapping(block, old_size);
            free(block);
        }
        moved
    }
    free: (block: *mut c_void) -> () {
        if !heap::release(block) {
            __libc_free(block)
        }
    }
}
