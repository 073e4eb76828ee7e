//! The right to run a compile. All hosts together get as many as they have cores.

use crate::machine;
use crate::protocol::Patience;
use parking_lot::{Condvar, Mutex};
use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// No host waits longer for its first permit, and no older permit keeps it waiting at all. So a
/// compile that never ends holds up nobody else.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
struct Ticket {
    number: u64,
    host: i32,
    cores: Vec<usize>,
    has_own_limit: bool,
    /// When it began to wait, or to run.
    since: Instant,
}

/// Both lists are in the order of coming.
#[derive(Default)]
struct Queue {
    running: Vec<Ticket>,
    waiting: Vec<Ticket>,
    issued: u64,
}

impl Queue {
    fn cores(&self) -> usize {
        let tickets = self.running.iter().chain(&self.waiting);
        BTreeSet::from_iter(tickets.flat_map(|ticket| &ticket.cores)).len().max(1)
    }

    /// The number of the waiting ticket that may run now. The host with the fewest permits is first.
    fn next(&self, capacity: usize, now: Instant) -> Option<u64> {
        let held =
            |ticket: &Ticket| self.running.iter().filter(|other| other.host == ticket.host).count();
        let is_old = |ticket: &Ticket| now - ticket.since >= LONGEST_WAIT;
        let young = self.running.iter().filter(|ticket| !is_old(ticket)).count();
        let may_run = |ticket: &&Ticket| {
            self.running.len() < capacity
                || ticket.has_own_limit
                || held(ticket) == 0 && (young < capacity || is_old(ticket))
        };
        self.waiting
            .iter()
            .filter(may_run)
            .min_by_key(|ticket| held(ticket))
            .map(|ticket| ticket.number)
    }
}

#[derive(Default)]
pub struct Permits {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// By the cgroup's quota and the free memory.
    most: OnceLock<usize>,
}

pub struct Permit<'a>(&'a Permits, u64);

impl Permits {
    /// `None` if the job is cancelled first.
    pub fn take(
        &self,
        host: i32,
        cores: &[usize],
        has_own_limit: bool,
        patience: Patience,
    ) -> Option<Permit<'_>> {
        let mut queue = self.queue.lock();
        queue.issued += 1;
        let ticket = Ticket {
            number: queue.issued,
            host,
            cores: cores.into(),
            has_own_limit,
            since: Instant::now(),
        };
        queue.waiting.push(ticket.clone());
        let mut is_admitted = true;
        while is_admitted
            && queue.next(self.capacity(&queue), Instant::now()) != Some(ticket.number)
        {
            is_admitted = patience().map(|wait| self.changed.wait_for(&mut queue, wait)).is_some();
        }
        queue.waiting.retain(|other| other.number != ticket.number);
        self.changed.notify_all();
        is_admitted.then(|| {
            queue.running.push(Ticket { since: Instant::now(), ..ticket });
            Permit(self, ticket.number)
        })
    }

    /// How many spare forks there may be, if a core is idle to make one.
    pub fn room_for_spares(&self) -> Option<usize> {
        let queue = self.queue.lock();
        (queue.running.len() < self.capacity(&queue)).then_some(queue.running.len() + 1)
    }

    fn capacity(&self, queue: &Queue) -> usize {
        queue.cores().min(*self.most.get_or_init(machine::workers))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.queue.lock().running.retain(|ticket| ticket.number != self.1);
        self.0.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A ticket is its host's letter, in capitals if it is old, and with `!` if that has its own limit.
    #[test]
    fn the_next_permit_goes_to_the_host_with_the_fewest() {
        let start = Instant::now();
        let now = start + LONGEST_WAIT;
        let ticket = |(number, text): (u64, &str)| Ticket {
            number,
            host: text.as_bytes()[0].to_ascii_lowercase().into(),
            cores: Vec::new(),
            has_own_limit: text.ends_with('!'),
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
        ] {
            let queue = Queue { running: tickets(running), waiting: tickets(waiting), issued: 0 };
            assert_eq!(queue.next(2, now), next, "{running} / {waiting}");
        }
    }
}
