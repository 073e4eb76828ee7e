//! What a piece of work costs on each library, from an empty cache and with no supervisor.

use crate::support::{Driver, Sandbox};
use crate::{Goal, Row, descendants};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

/// The name of a row that was timed under [`with_every_core_busy`].
pub const BUSY: &str = "  every core busy";

#[derive(Clone, Copy)]
pub enum Library {
    Amds,
    Ours,
}

impl Library {
    pub fn start(self, sandbox: &Sandbox) -> Driver {
        match self {
            Self::Amds => sandbox.amds(&[]),
            Self::Ours => sandbox.ours(&[]),
        }
    }
}

/// In seconds.
#[derive(Clone, Copy)]
pub struct Cost {
    pub waited: f64,
    /// Of the programs and of every process that they caused.
    pub processor: f64,
}

impl Cost {
    /// `work` gets a new sandbox, and gives the seconds that its user waited.
    pub fn of(work: impl FnOnce(&Sandbox) -> f64) -> Self {
        let sandbox = Sandbox::for_timing();
        // The driver is built at its first use, which must not be counted.
        drop(sandbox.amds(&[]));
        let (waited, processor) = descendants::processor_seconds(|| work(&sandbox));
        Self { waited, processor }
    }

    fn median(costs: &[Self]) -> Self {
        let median =
            |part: fn(&Self) -> f64| crate::cases::median(costs.iter().map(part).collect());
        Self { waited: median(|cost| cost.waited), processor: median(|cost| cost.processor) }
    }
}

pub struct Costs {
    pub amds: Cost,
    pub ours: Cost,
}

/// The medians of this many rounds, in which the libraries take turns.
pub fn race(rounds: usize, mut run: impl FnMut(Library) -> Cost) -> Costs {
    let (amds, ours): (Vec<_>, Vec<_>) =
        (0..rounds).map(|_| (run(Library::Amds), run(Library::Ours))).unzip();
    Costs { amds: Cost::median(&amds), ours: Cost::median(&ours) }
}

impl Costs {
    pub fn waited(&self, name: &str, goal: Goal) -> Row {
        Row::in_seconds(name, (self.amds.waited, self.ours.waited), goal)
    }

    pub fn processor(&self, goal: Goal) -> Row {
        Row::in_seconds("  processor time", (self.amds.processor, self.ours.processor), goal)
    }

    /// The goal of using at most this much more processor time than AMD's library.
    pub fn at_most_more(&self, seconds: f64) -> Goal {
        Goal::Under(((self.amds.processor + seconds) * 100.0).floor() / 100.0)
    }
}

/// Runs `work` while a thread for each core spins, as a cluster node's other ranks do.
pub fn with_every_core_busy<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..crate::support::core_count() {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let result = scope.spawn(work).join();
        is_done.store(true, Ordering::Relaxed);
        result.unwrap()
    })
}
