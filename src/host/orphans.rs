//! Supervisors that become the host's children.
//!
//! A container's first process, or a subreaper, inherits each supervisor, and may never reap a child
//! that it did not start.

use crate::protocol::PROCESS_NAME;
use rustix::process::{Pid, WaitOptions, getpid, waitpid};

/// Reaps those that have ended.
pub fn reap() {
    // Valgrind does not know this call, so the value must be set beforehand.
    let mut is_subreaper: libc::c_int = 0;
    // SAFETY: the call writes one `int` to that address.
    unsafe { libc::prctl(libc::PR_GET_CHILD_SUBREAPER, &raw mut is_subreaper) };
    if !getpid().is_init() && is_subreaper == 0 {
        return;
    }
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    // Orphans go to the first thread that is alive.
    for child in read(format!("/proc/self/task/{}/children", getpid())).split_whitespace() {
        let name = read(format!("/proc/{child}/comm"));
        if name.trim_end().as_bytes() == PROCESS_NAME.to_bytes()
            && let Some(id) = child.parse().ok().and_then(Pid::from_raw)
        {
            let _ = waitpid(Some(id), WaitOptions::NOHANG);
        }
    }
}
