//! The limit on how many of a process's compiles run at once.

use super::Caller;
use super::per_process::PerProcess;
use crate::error::Result;
use crate::machine;

#[derive(Default)]
struct Seats {
    taken: usize,
    /// By the machine's cores and memory, once a second seat is wanted.
    capacity: Option<usize>,
}

static SEATS: PerProcess<Seats> = PerProcess::new();

/// The right to run a compile.
pub struct Seat(());

impl Seat {
    pub fn take(caller: &Caller) -> Result<Self> {
        let mut seats = SEATS.get().lock();
        loop {
            caller.canceller.check()?;
            let capacity = match caller.settings.workers {
                Some(chosen) => chosen.get(),
                None if seats.taken == 0 => 1,
                None => *seats.capacity.get_or_insert_with(machine::workers),
            };
            if seats.taken < capacity {
                seats.taken += 1;
                return Ok(Self(()));
            }
            caller.show_progress();
            seats = SEATS.get().pause(seats);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        SEATS.get().lock().taken -= 1;
        SEATS.get().changed.notify_one();
    }
}
