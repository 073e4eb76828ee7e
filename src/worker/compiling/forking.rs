//! Forking, for the zygote and for checkpoints.

use super::pages::WorkingSet;
use crate::compiler::files;
use crate::machine;
use crate::protocol::{Channel, FOREVER};
use crate::worker::heap;
use crate::worker::messages::{ForkNow, Forked, Order, Principal};
use rustix::fs::Mode;
use rustix::process::{Signal, fchdir, getpid, getppid, set_parent_process_death_signal, umask};
use std::io;
use std::marker::PhantomData;
use std::os::fd::OwnedFd;

/// Proof that this process has one thread, which forking needs. It cannot be sent to another.
#[derive(Clone, Copy)]
pub struct OneThread(PhantomData<*const ()>);

impl OneThread {
    /// # Safety
    ///
    /// No other thread may exist whenever the value is used, in this process or in a fork of it.
    /// COMGR leaves none running under the options with which a checkpoint may be made.
    pub unsafe fn assume() -> Self {
        Self(PhantomData)
    }
}

#[derive(PartialEq)]
pub enum Side {
    Parent,
    Child,
}

/// Forks a sibling: the new process is a child of the supervisor, as this one is. Both send its id
/// on `supervisor`.
pub fn fork(_: OneThread, supervisor: &Channel) -> io::Result<Side> {
    let flags = libc::CLONE_PARENT | libc::SIGCHLD;
    // SAFETY: the process has one thread, so the child finds no lock held by another. The C library
    // keeps this thread's old id, under which the child can release the locks that COMGR holds.
    let forked = match unsafe {
        libc::syscall(libc::SYS_clone, flags as libc::c_long, 0_usize, 0_usize, 0_usize, 0_usize)
    } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            end_with_the_supervisor();
            Ok((Side::Child, getpid().as_raw_pid()))
        }
        child => Ok((Side::Parent, child as i32)),
    };
    let errno = |error: &io::Error| error.raw_os_error().unwrap_or_default();
    let message: Forked = forked.as_ref().map(|(_, child)| *child).map_err(errno);
    let _ = supervisor.send(&message, FOREVER);
    forked.map(|(side, _)| side)
}

pub fn end_with_the_supervisor() {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
}

pub fn exit() -> ! {
    // SAFETY: it has no preconditions. It skips LLVM's slow destructors.
    unsafe { libc::_exit(0) }
}

/// Forks whenever the supervisor asks. It returns only in a fork, with that one's channel and
/// order.
pub fn serve(
    one_thread: OneThread,
    control: Channel,
    working_set: Option<&WorkingSet>,
) -> (Channel, Order) {
    let (is_spare, channel, printed) = loop {
        let Ok((ForkNow { is_spare }, passed)) = control.receive_with(FOREVER) else { exit() };
        let Ok([channel, printed, forked]) = <[OwnedFd; 3]>::try_from(passed) else { continue };
        if fork(one_thread, &Channel(forked)).is_ok_and(|side| side == Side::Child) {
            break (is_spare, Channel(channel), printed);
        }
    };
    // The supervisor learns of a death from a channel that closes, so no other may hold it open.
    drop(control);
    let _ = rustix::stdio::dup2_stdout(&printed);
    let _ = rustix::stdio::dup2_stderr(&printed);
    heap::move_on();
    if let Some(working_set) = working_set.filter(|_| is_spare) {
        working_set.prefault(|| channel.is_readable(Default::default()));
    }
    let Ok(((order, principal), folder)) = channel.receive_with(FOREVER) else { exit() };
    stand_in_for(principal, folder.first());
    (channel, order)
}

/// Takes on the host's working folder, umask and cores.
fn stand_in_for(Principal { process, attributes }: Principal, folder: Option<&OwnedFd>) {
    // If the host cannot search its folder, every relative path must fail, so we move to a folder
    // that holds no headers. The same goes for a removed folder, in which ROCm 6.4's clang crashes.
    let is_removed =
        || std::env::current_dir().is_err_and(|why| why.kind() == io::ErrorKind::NotFound);
    if folder.is_none_or(|folder| fchdir(folder).is_err() || is_removed()) {
        let _ = std::env::set_current_dir("/proc/self/fdinfo");
    }
    umask(Mode::from_raw_mode(attributes.umask));
    machine::allow_cores(attributes.cores);
    files::set_host(process);
}

/// Gives up the host's working folder and cores, as a checkpoint outlives the host that made it.
pub fn let_go_of_the_host() {
    let _ = std::env::set_current_dir("/");
    machine::allow_cores(machine::allowed_cores(getppid()));
}
