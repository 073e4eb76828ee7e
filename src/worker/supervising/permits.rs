//! The right to run a compile. All hosts together get as many as they have cores.

use crate::machine;
use crate::protocol::TimeLeft;
use parking_lot::{Condvar, Mutex};
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// No host waits longer for its first permit, and no older permit keeps it waiting at all. So a
/// compile that never ends holds up nobody else.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Who asks for a permit.
#[derive(Clone, Debug, Default)]
pub struct Applicant {
    pub host: i32,
    pub cores: Vec<usize>,
    pub has_own_limit: bool,
    /// It has lacked memory or a process, and waits until no other compile runs.
    pub is_exclusive: bool,
}

#[derive(Clone, Debug)]
struct Ticket {
    number: u64,
    applicant: Applicant,
    /// When it began to wait, or to run.
    since: Instant,
}

/// Both lists are in order of arrival.
#[derive(Default)]
struct Queue {
    running: Vec<Ticket>,
    waiting: Vec<Ticket>,
    issued: u64,
    /// How many compiles the cgroup's quota and the free memory allow. It is measured again
    /// whenever the queue has been empty.
    most: OnceCell<usize>,
}

impl Queue {
    fn tickets(&self) -> impl Iterator<Item = &Ticket> {
        self.running.iter().chain(&self.waiting)
    }

    fn capacity(&self) -> usize {
        let cores = BTreeSet::from_iter(self.tickets().flat_map(|ticket| &ticket.applicant.cores));
        cores.len().clamp(1, *self.most.get_or_init(machine::workers))
    }

    /// The number of the waiting ticket that may run now. The host with the fewest permits is first.
    fn next(&self, capacity: impl Fn() -> usize, now: Instant) -> Option<u64> {
        let is_exclusive = |ticket: &&Ticket| ticket.applicant.is_exclusive;
        if self.running.is_empty() {
            let first = self.waiting.iter().find(is_exclusive).or(self.waiting.first());
            return first.map(|ticket| ticket.number);
        }
        let held = |ticket: &Ticket| {
            self.running
                .iter()
                .filter(|other| other.applicant.host == ticket.applicant.host)
                .count()
        };
        let is_old = |ticket: &Ticket| now - ticket.since >= LONGEST_WAIT;
        let young = self.running.iter().filter(|ticket| !is_old(ticket)).count();
        let is_draining = self.tickets().any(|ticket| is_exclusive(&ticket));
        let may_run = |ticket: &&Ticket| match held(ticket) {
            _ if is_exclusive(ticket) => false,
            0 if is_old(ticket) => true,
            0 if young < capacity() && !is_exclusive(&&self.running[0]) => true,
            _ if is_draining => false,
            _ => ticket.applicant.has_own_limit || self.running.len() < capacity(),
        };
        let first = self.waiting.iter().filter(may_run).min_by_key(|ticket| held(ticket));
        first.map(|ticket| ticket.number)
    }

    /// How long it is until a ticket grows old, the only change that wakes no waiter.
    fn time_to_next_change(&self, now: Instant) -> Duration {
        let left = self.tickets().filter_map(|ticket| LONGEST_WAIT.checked_sub(now - ticket.since));
        left.min().unwrap_or(LONGEST_WAIT)
    }
}

#[derive(Default)]
pub struct Permits {
    queue: Mutex<Queue>,
    changed: Condvar,
}

pub struct Permit(Arc<Permits>, u64);

impl Permits {
    /// `None` if the job is cancelled first.
    pub fn take(self: &Arc<Self>, applicant: Applicant, time_left: TimeLeft) -> Option<Permit> {
        let mut queue = self.queue.lock();
        queue.issued += 1;
        let number = queue.issued;
        let ticket = Ticket { number, applicant, since: Instant::now() };
        queue.waiting.push(ticket.clone());
        let mut is_wanted = true;
        loop {
            let now = Instant::now();
            if !is_wanted || queue.next(|| queue.capacity(), now) == Some(number) {
                break;
            }
            let wait = queue.time_to_next_change(now);
            self.changed.wait_for(&mut queue, wait);
            is_wanted = time_left().is_some();
        }
        queue.waiting.retain(|other| other.number != number);
        self.changed.notify_all();
        is_wanted.then(|| {
            queue.running.push(Ticket { since: Instant::now(), ..ticket });
            Permit(self.clone(), number)
        })
    }

    /// How many jobs have a permit or wait for one.
    pub fn applicants(&self) -> usize {
        self.queue.lock().tickets().count()
    }

    /// How many spare forks there may be, if a core is idle to make one.
    pub fn room_for_spares(&self) -> Option<usize> {
        let queue = self.queue.lock();
        (queue.running.len() < queue.capacity()).then_some(queue.running.len() + 1)
    }
}

/// Where a compile stands among those that run.
#[derive(Clone, Copy, PartialEq)]
pub enum Seniority {
    Alone,
    Youngest,
    Older,
}

impl Permit {
    pub fn seniority(&self) -> Seniority {
        match &self.0.queue.lock().running[..] {
            [_] => Seniority::Alone,
            [.., last] if last.number == self.1 => Seniority::Youngest,
            _ => Seniority::Older,
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        queue.running.retain(|ticket| ticket.number != self.1);
        if queue.tickets().next().is_none() {
            queue.most.take();
        }
        self.0.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A ticket is its host's letter, in capitals if it is old. `!` says that the host has its own
    /// limit, and `.` that the compile must run alone.
    #[test]
    fn the_next_permit_goes_to_the_host_with_the_fewest() {
        let start = Instant::now();
        let now = start + LONGEST_WAIT;
        let ticket = |(number, text): (u64, &str)| Ticket {
            number,
            applicant: Applicant {
                host: text.as_bytes()[0].to_ascii_lowercase().into(),
                cores: Vec::new(),
                has_own_limit: text.ends_with('!'),
                is_exclusive: text.ends_with('.'),
            },
            since: if text.starts_with(char::is_uppercase) { start } else { now },
        };
        let tickets = |text: &str| (0..).zip(text.split_whitespace()).map(ticket).collect();
        for (running, waiting, next) in [
            ("", "a b", Some(0)),
            ("a", "a b", Some(1)),
            ("a b", "a c", None),
            ("a b", "A C", Some(1)),
            ("A b", "a b c", Some(2)),
            ("A A", "A", None),
            ("a! a!", "b a!", Some(1)),
            ("", "a b.", Some(1)),
            ("a", "B. a!", None),
            ("A", "B. c", Some(1)),
            ("a.", "a! b", None),
            ("a.", "A! B", Some(1)),
        ] {
            let queue =
                Queue { running: tickets(running), waiting: tickets(waiting), ..Queue::default() };
            assert_eq!(queue.next(|| 2, now), next, "{running} / {waiting}");
        }
    }
}
