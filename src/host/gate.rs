//! A limit on how many of the process's threads do something at once. They pass in the order in
//! which they came.

use super::deadline::{Deadline, wake_all};
use crate::error::Result;
use crate::per_process::PerProcess;
use std::time::Duration;

/// How often a waiting thread calls its `heartbeat`.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub struct Gate(PerProcess<Queue>);

#[derive(Default)]
struct Queue {
    /// Those that have passed come first.
    tickets: Vec<Ticket>,
    issued: u64,
}

struct Ticket {
    number: u64,
    is_exclusive: bool,
}

/// A thread's place in the queue. Dropping it lets the next thread in.
pub struct Pass {
    gate: &'static Gate,
    number: u64,
}

impl Gate {
    pub const fn new() -> Self {
        Self(PerProcess::new())
    }

    /// Waits until fewer than `capacity` threads are ahead. It is not called if none is.
    pub fn enter(
        &'static self,
        deadline: &Deadline,
        mut capacity: impl FnMut() -> usize,
        heartbeat: impl Fn(),
    ) -> Result<Pass> {
        let has_room = |ahead: &[Ticket]| {
            ahead.len() < capacity() && !ahead.iter().any(|ticket| ticket.is_exclusive)
        };
        self.wait(false, deadline, has_room, heartbeat)
    }

    /// Waits until nobody is ahead, and lets nobody in after it.
    pub fn enter_alone(&'static self, deadline: &Deadline) -> Result<Pass> {
        self.wait(true, deadline, |_| false, || {})
    }

    fn wait(
        &'static self,
        is_exclusive: bool,
        deadline: &Deadline,
        mut has_room: impl FnMut(&[Ticket]) -> bool,
        heartbeat: impl Fn(),
    ) -> Result<Pass> {
        let mut queue = self.0.lock();
        let number = queue.issued;
        queue.issued += 1;
        queue.tickets.push(Ticket { number, is_exclusive });
        drop(queue);
        let pass = Pass { gate: self, number };
        let mut may_pass = || {
            let tickets = &self.0.lock().tickets;
            let ahead = &tickets[..tickets.partition_point(|ticket| ticket.number < number)];
            (ahead.is_empty() || has_room(ahead)).then_some(())
        };
        while deadline.wait_for(HEARTBEAT, &mut may_pass)?.is_none() {
            heartbeat();
        }
        Ok(pass)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.gate.0.lock().tickets.retain(|ticket| ticket.number != self.number);
        wake_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_holds_its_capacity_or_one_alone() {
        static GATE: Gate = Gate::new();
        let soon = || Deadline::new(Some(Duration::from_millis(200)), &Default::default());
        let enter = || GATE.enter(&soon(), || 2, || {});
        let both = [enter().unwrap(), enter().unwrap()];
        assert!(enter().is_err() && GATE.enter_alone(&soon()).is_err());
        let never = Deadline::new(None, &Default::default());
        let alone = std::thread::spawn(move || GATE.enter_alone(&never));
        drop(both);
        let alone = alone.join().unwrap().unwrap();
        assert!(enter().is_err());
        drop(alone);
        assert!(enter().is_ok());
    }
}
