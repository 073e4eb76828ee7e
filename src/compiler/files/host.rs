//! Paths that mean another file in each process. They must lead to the host's, and not to ours.

use bstr::BString;
use rustix::fs::Stat;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

static HOST: AtomicI32 = AtomicI32::new(0);

/// LLVM and COMGR look at these for their own sake.
const OUR_OWN: [&str; 3] = ["/proc/self/fd", "/proc/self/exe", "/proc/self/maps"];

/// Each such path, with what it stands for under `/proc/HOST`.
const LINKS: [(&str, &str); 4] =
    [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "/fd"), ("/dev/stdin", "/fd/0")];

pub fn set_host(process: i32) {
    HOST.store(process, Relaxed);
}

/// The path by which we reach what `path` means in the host, if that differs from what it means here.
pub fn path_for(path: &[u8]) -> Option<BString> {
    let through = |(link, target): &(&str, &str)| {
        let rest =
            path.strip_prefix(link.as_bytes()).filter(|rest| matches!(rest, [] | [b'/', ..]))?;
        Some([format!("/proc/{}{target}", HOST.load(Relaxed)).as_bytes(), rest].concat().into())
    };
    LINKS.iter().find_map(through).filter(|_| !OUR_OWN.iter().any(|own| own.as_bytes() == path))
}

pub fn stat(path: &[u8]) -> rustix::io::Result<libc::stat> {
    // SAFETY: on 64-bit Linux, the kernel's `struct stat` is the C library's.
    rustix::fs::stat(path).map(|status| unsafe { std::mem::transmute::<Stat, libc::stat>(status) })
}
