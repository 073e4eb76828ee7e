//! Sees each system call of a host and of all that it starts, through a seccomp filter, and can
//! make one fail or kill its process.

use crate::support::{Driver, Role};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

pub struct Call {
    /// `None` for the host.
    pub role: Option<Role>,
    pub number: libc::c_long,
    pub first_argument: u64,
}

pub enum Fault {
    Error(i32),
    Kill,
}

/// Chooses the one call that gets a fault.
pub type Chooser = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

/// Once it is dropped, every system call of its processes fails.
pub struct Injector(Arc<Mutex<Option<Chooser>>>);

impl Injector {
    pub fn around(start: impl FnOnce() -> Driver + Send) -> (Self, Driver) {
        let (chooser, listener) = (Arc::new(Mutex::new(None)), Arc::new(AtomicI32::new(-1)));
        let (shared, handed_over) = (Arc::downgrade(&chooser), listener.clone());
        thread::spawn(move || {
            while handed_over.load(SeqCst) < 0 {
                thread::yield_now();
            }
            // SAFETY: the descriptor is new, and the other thread does not use it.
            answer_calls(&unsafe { OwnedFd::from_raw_fd(handed_over.load(SeqCst)) }, &shared);
        });
        // The filter applies to the thread that sets it and to its children. That thread's calls block
        // until the listener answers, so it hands the descriptor over without one.
        let filtered = || {
            listener.store(filter_this_thread(), SeqCst);
            start()
        };
        (Self(chooser), thread::scope(|scope| scope.spawn(filtered).join().unwrap()))
    }

    pub fn arm(&self, chooser: Chooser) {
        *self.0.lock().unwrap() = Some(chooser);
    }

    pub fn has_injected(&self) -> bool {
        self.0.lock().unwrap().is_none()
    }

    /// Whether the fault was injected before this.
    pub fn disarm(&self) -> bool {
        self.0.lock().unwrap().take().is_none()
    }
}

fn filter_this_thread() -> i32 {
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut notify = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_USER_NOTIF };
    let program = libc::sock_fprog { len: 1, filter: &mut notify };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel copies the program, which has one instruction.
    let listener = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) };
    assert!(listener >= 0, "{}", std::io::Error::last_os_error());
    listener as i32
}

/// `None` if the caller has been killed meanwhile.
fn receive(listener: &OwnedFd) -> Option<libc::seccomp_notif> {
    // SAFETY: the value holds only numbers, and the request fills one.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        (libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) == 0)
            .then_some(call)
    }
}

fn answer_calls(listener: &OwnedFd, chooser: &Weak<Mutex<Option<Chooser>>>) {
    while let Some(chooser) = chooser.upgrade() {
        let mut waiting = [PollFd::new(listener, PollFlags::IN)];
        let _ = poll(&mut waiting, Some(&Timespec { tv_sec: 0, tv_nsec: 100_000_000 }));
        match waiting[0].revents() {
            PollFlags::HUP => return,
            PollFlags::IN => {}
            _ => continue,
        }
        let Some(call) = receive(listener) else { continue };
        let mut chooser = chooser.lock().unwrap();
        let fault = chooser.as_mut().and_then(|choose| {
            let (number, first_argument) = (call.data.nr.into(), call.data.args[0]);
            choose(&Call { role: Role::of(call.pid as i32), number, first_argument })
        });
        chooser.take_if(|_| fault.is_some());
        let (error, flags) = match fault {
            None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Some(Fault::Error(errno)) => (-errno, 0),
            Some(Fault::Kill) => {
                let _ = kill_process(Pid::from_raw(call.pid as i32).unwrap(), Signal::KILL);
                (-libc::EINTR, 0)
            }
        };
        let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the request reads one such value.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    }
}
