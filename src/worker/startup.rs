//! Turns the process that a host has started into a daemon, which has no tie to that host.

use crate::codec::BUILD_ID;
use crate::machine::{self, limits};
use crate::protocol::{Channel, FOREVER, Greeting, Start, Started, View};
use rustix::process::{Gid, Resource, Rlimit, Uid, getegid, geteuid, getrlimit, setrlimit, setsid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::{fs, io};

/// Where jobs come from.
pub enum JobSource {
    /// With the view that a host must have.
    Shared(UnixListener, View),
    /// With the user and the group that the host had, which it must not have given up.
    Private(Channel, (u32, u32)),
}

/// Forks the daemon, and greets the host. Returns `None` in a process that must now exit.
///
/// # Safety
///
/// The process must have one thread.
pub unsafe fn detach(control: Channel) -> io::Result<Option<JobSource>> {
    let Ok(Start { view, scope }) = control.receive(FOREVER) else { return Ok(None) };
    let greet = |greeting: Result<Started, io::Error>| {
        let greeting: Greeting =
            greeting.map(|started| (BUILD_ID.into(), started)).map_err(|why| limits::explain(&why));
        let _ = control.send(&greeting, FOREVER);
    };
    // Binding is the lock. Those who lose leave before they fork, and so are reaped by their hosts.
    let socket = scope.map(|scope| bind(&view, &view.address(&scope)));
    if let Some(Err(taken)) = &socket
        && taken.kind() == io::ErrorKind::AddrInUse
    {
        greet(Ok(Started::Shared));
        return Ok(None);
    }
    let ids = (geteuid().as_raw(), getegid().as_raw());
    // SAFETY: the caller promises that there is one thread.
    match give_up_extra_rights(&view).and_then(|()| unsafe { become_daemon() }) {
        Ok(true) => {}
        Ok(false) => return Ok(None),
        Err(error) => {
            greet(Err(error));
            return Ok(None);
        }
    }
    // Hosts learn the id of the process that calls `listen`, so that comes after the fork.
    let listener = socket.map(|socket| socket.and_then(listen));
    if let Some(Ok(listener)) = listener {
        // Each compile runs on its own host's cores.
        machine::allow_all_cores();
        greet(Ok(Started::Shared));
        return Ok(Some(JobSource::Shared(listener, view)));
    }
    let obstacle = listener.and_then(Result::err).map(|why| why.to_string());
    greet(Ok(Started::Private { process: std::process::id() as i32, obstacle }));
    Ok(Some(JobSource::Private(control, ids)))
}

fn bind(hosts_view: &View, address: &str) -> io::Result<OwnedFd> {
    if let Some(part) = hosts_view.difference(&View::of_this_thread()?) {
        return Err(io::Error::other(format!(
            "a program that this one starts differs in its {part}"
        )));
    }
    let (socket, address) = Channel::socket_for(address)?;
    rustix::net::bind(&socket, &address)?;
    Ok(socket)
}

fn listen(socket: OwnedFd) -> io::Result<UnixListener> {
    rustix::net::listen(&socket, libc::SOMAXCONN)?;
    Ok(socket.into())
}

/// Drops the rights that the host lacks: `exec` has given root back its capabilities, and reset
/// the ids under which files are opened. The calls change only this thread, which is the only one.
fn give_up_extra_rights(host: &View) -> io::Result<()> {
    if let Some((user, group)) = host.file_system_ids() {
        let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
        if group != getegid() {
            thread::set_thread_res_gid(group, group, group)?;
        }
        if user != geteuid() {
            thread::set_thread_res_uid(user, user, user)?;
        }
    }
    let own = thread::capabilities(None)?;
    let kept = host.effective_capabilities().map_or(own.effective, CapabilitySet::from_bits_retain)
        & own.effective;
    if kept != own.effective {
        thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, ..own })?;
        thread::set_no_new_privs(true)?;
    }
    Ok(())
}

/// Tells whether this is the process that stays. The one that the host started ends, so that the
/// host has no child to be surprised by.
///
/// # Safety
///
/// The process must have one thread.
unsafe fn become_daemon() -> io::Result<bool> {
    // SAFETY: the process has one thread, so the child finds no lock held.
    match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => {}
        _ => return Ok(false),
    }
    setsid()?;
    // Each arena would take 64 MiB of the address space, which may be limited.
    // SAFETY: it has no preconditions.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    std::env::set_current_dir("/")?;
    let most_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files })?;
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    Ok(true)
}

/// Drops what was inherited: open files, and ignored and blocked signals.
///
/// # Safety
///
/// Nothing in this process may own a descriptor above 2.
pub unsafe fn forget_the_host() -> io::Result<()> {
    let numbers = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let numbers: Vec<i32> = numbers.collect();
    // SAFETY: nothing owns these descriptors, no handler is installed, and a zeroed set is an
    // empty one.
    unsafe {
        for number in numbers.into_iter().filter(|number| *number > 2) {
            libc::close(number);
        }
        for signal in (1..32).filter(|signal| ![libc::SIGPIPE, libc::SIGXFSZ].contains(signal)) {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
    }
    Ok(())
}
