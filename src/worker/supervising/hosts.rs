//! The processes that a supervisor serves, and how long it stays for them.

use crate::cache::remote::Remote;
use parking_lot::Mutex;
use procfs::FromRead;
use procfs::process::Stat;
use rustix::process::{Pid, test_kill_process};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The next program may need ten seconds to start. We must be gone within fifteen.
pub const LINGER: Duration = Duration::from_secs(14);

/// All that the supervisor keeps for one host alone.
#[derive(Default)]
pub struct Host {
    pub process: i32,
    /// Tells it from a later process with its id. It is unknown where `/proc` hides the host.
    start_time: Option<u64>,
    pub remote: Remote,
    /// For the log line of its next compile.
    pub failed_upload: Mutex<Option<String>>,
    has_ended: AtomicBool,
}

impl Host {
    /// As of the last [`Hosts::is_anyone_left`]. A channel cannot tell this, as the host's forked
    /// children may keep it open.
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    fn is_alive(&self) -> bool {
        let exists = |id| test_kill_process(id) != Err(rustix::io::Errno::SRCH);
        let is_over = |stat: Stat| {
            let is_zombie = (stat.state, stat.num_threads) == ('Z', 1);
            is_zombie || self.start_time.is_some_and(|own| own != stat.starttime)
        };
        Pid::from_raw(self.process).is_some_and(exists) && !stat(self.process).is_some_and(is_over)
    }
}

pub fn stat(process: i32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{process}/stat")).ok()
}

/// How long the supervisor stays for one host.
#[derive(Clone, Copy, Debug)]
struct Lease {
    /// `None` is for ever.
    until: Option<Instant>,
    host_ended: Option<Instant>,
}

impl Lease {
    fn holds(&self, now: Instant, linger: Duration) -> bool {
        self.until.is_none_or(|until| now < until)
            && self.host_ended.is_none_or(|end| now < end + linger)
    }
}

/// Each job holds its host, and so keeps it here.
#[derive(Default)]
pub struct Hosts(Mutex<Vec<(Arc<Host>, Lease)>>);

impl Hosts {
    pub fn find_or_add(&self, process: i32) -> Arc<Host> {
        let start_time = stat(process).map(|stat| stat.starttime);
        let mut hosts = self.0.lock();
        let is_it = |host: &Host| host.process == process && host.start_time == start_time;
        if let Some((known, _)) = hosts.iter().find(|(host, _)| is_it(host) && !host.has_ended()) {
            return known.clone();
        }
        let host = Arc::new(Host { process, start_time, ..Host::default() });
        hosts.push((host.clone(), Lease { until: Some(Instant::now()), host_ended: None }));
        host
    }

    /// Extends the host's lease to `idle` from now. Without one, only its jobs keep the supervisor.
    pub fn stay_for(&self, host: &Arc<Host>, idle: Duration) {
        for (_, lease) in self.0.lock().iter_mut().filter(|(known, _)| Arc::ptr_eq(known, host)) {
            lease.until = Instant::now().checked_add(idle);
        }
    }

    /// Checks which hosts have ended, and tells whether any still wants the supervisor.
    pub fn is_anyone_left(&self, linger: Duration) -> bool {
        let mut hosts = self.0.lock();
        let now = Instant::now();
        hosts.retain_mut(|(host, lease)| {
            if !host.has_ended() && !host.is_alive() {
                host.has_ended.store(true, Relaxed);
                lease.host_ended = Some(now);
            }
            if host.has_ended() {
                host.remote.disconnect();
            }
            Arc::strong_count(host) > 1 || lease.holds(now, linger)
        });
        !hosts.is_empty()
    }

    pub fn end_all(&self) {
        self.0.lock().iter().for_each(|(host, _)| host.has_ended.store(true, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_ends_with_the_idle_time_or_soon_after_its_host() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        for (until, host_ended, now, holds) in [
            (Some(60), None, 59, true),
            (Some(60), None, 60, false),
            (Some(60), Some(10), 23, true),
            (Some(60), Some(10), 25, false),
            (Some(5), Some(1), 6, false),
            (None, None, 1000, true),
            (None, Some(0), 15, false),
        ] {
            let lease = Lease { until: until.map(at), host_ended: host_ended.map(at) };
            assert_eq!(lease.holds(at(now), LINGER), holds, "{until:?} {host_ended:?} {now}");
        }
    }
}
