//! What follows an attempt that gave no outcome. It only decides; `serving.rs` acts.

use super::route::{Ambition, Route};
use crate::error::{Error, ErrorKind};
use crate::machine::{self, limits};
use crate::reuse::Declined;
use crate::worker::messages::Objection;
use bstr::BString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// After this many, a request is compiled plainly.
const MOST_FAST_ATTEMPTS: usize = 8;
/// Other hosts may never leave a compile alone.
const MOST_ATTEMPTS: usize = 16;

pub const NO_FORKS: &str =
    "this system cannot fork with CLONE_PARENT, as under user-mode emulation";

/// Why an attempt gave no outcome.
#[derive(Clone, Debug)]
pub enum Setback {
    /// The zygote or the checkpoint that was to fork is gone.
    ForkerLost,
    /// A new zygote died while it loaded this library.
    ZygoteDied {
        comgr: BString,
    },
    /// There is too little memory, or no process or descriptor is left. The error names the limit.
    Shortage(Error),
    /// The system does not know our kind of fork, as under user-mode emulation.
    ForkUnsupported,
    /// No other attempt would fare better.
    Failed(Error),
    Objection(Objection, Declined),
    /// The fork was killed by a signal from outside.
    Killed(ExitStatus),
    /// The fork crashed. The text is the end of what it printed.
    Crashed(ExitStatus, String),
    Cancelled,
}

/// What the supervisor changes, so that later attempts and requests fare better.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repair {
    None,
    ReplaceZygote,
    DropCheckpoint,
    /// Drop all checkpoints, and wait until no other compile runs.
    MakeRoom,
    /// Do what the fork's objection asks for.
    Heed(Objection),
    /// Leave no checkpoint at the cut that the compile did not reach.
    RefuseNextCut,
}

/// The attempts of one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempts {
    /// How much the next attempt may reuse.
    pub ambition: Ambition,
    count: usize,
    has_lost_a_process: bool,
}

impl Attempts {
    pub fn first(ambition: Ambition) -> Self {
        Self { ambition, count: 0, has_lost_a_process: false }
    }
}

/// Returns what to repair, and the next attempt, or `None` if the request fails with this setback.
pub fn recover(
    route: Route,
    setback: &Setback,
    so_far: Attempts,
    is_alone: bool,
) -> (Repair, Option<Attempts>) {
    let again = |most: Ambition| {
        let count = so_far.count + 1;
        let most = if count < MOST_FAST_ATTEMPTS { most } else { Ambition::Plain };
        Some(Attempts { ambition: so_far.ambition.min(most), count, ..so_far })
    };
    let once_more = |most| {
        let next = again(most).filter(|_| !so_far.has_lost_a_process)?;
        Some(Attempts { has_lost_a_process: true, ..next })
    };
    let from_checkpoint = matches!(route, Route::FromRoot | Route::FromOpening);
    let is_last_chance =
        so_far.ambition == Ambition::Frugal && is_alone || so_far.count >= MOST_ATTEMPTS;
    match *setback {
        Setback::ForkerLost if from_checkpoint => (Repair::DropCheckpoint, again(Ambition::Full)),
        // It may have died long ago, or together with the fork, so it does not count as a kill.
        Setback::ForkerLost => (
            Repair::ReplaceZygote,
            again(Ambition::Full).filter(|_| so_far.count <= MOST_FAST_ATTEMPTS),
        ),
        Setback::Shortage(_) if is_last_chance => (Repair::None, None),
        Setback::Shortage(_) => (Repair::MakeRoom, again(Ambition::Frugal)),
        Setback::Objection(_, ref reason) if reason.is_transient() => {
            (Repair::None, again(Ambition::Plain))
        }
        Setback::Objection(objection, _) => {
            let most = match objection {
                Objection::Doubtful if so_far.ambition == Ambition::RootOnly => Ambition::Plain,
                Objection::Doubtful => Ambition::RootOnly,
                Objection::MacroInOpening => Ambition::EarlyMacros,
                _ => Ambition::Full,
            };
            (Repair::Heed(objection), again(most))
        }
        Setback::Killed(_) => (Repair::None, once_more(Ambition::Full)),
        Setback::Crashed(..) if route == Route::Plain => (Repair::None, None),
        Setback::Crashed(..) => (Repair::RefuseNextCut, again(Ambition::Plain)),
        Setback::ZygoteDied { .. }
        | Setback::ForkUnsupported
        | Setback::Failed(_)
        | Setback::Cancelled => (Repair::None, None),
    }
}

impl Setback {
    /// For the failure to get a process, a thread or a descriptor.
    pub fn refused(error: &io::Error) -> Self {
        Self::Shortage(super::cannot_start(limits::explain(error)))
    }

    pub fn of_fork(error: &io::Error) -> Self {
        if machine::is_transient(error) { Self::refused(error) } else { Self::ForkUnsupported }
    }

    pub fn out_of_memory(size: u64, limit: limits::Limit) -> Self {
        Self::Shortage(ErrorKind::Compilation.because(format!(
            "memory ran out at {limit}, when the compiler had taken {}; runaway templates can \
             cause that",
            bytesize::ByteSize(size)
        )))
    }

    /// Whether the machine is to blame, and not the program or the compiler.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::ForkerLost | Self::Shortage(_) | Self::Killed(_) => true,
            Self::Objection(_, reason) => reason.is_transient(),
            _ => false,
        }
    }

    /// The reason that `HIPRTC_LOG` gives, if another attempt follows.
    pub fn reason(&self) -> Option<Declined> {
        match self {
            Self::ForkerLost => Some(Declined::Lost),
            Self::Objection(_, reason) => Some(reason.clone()),
            Self::Crashed(..) => Some(Declined::Crashed),
            Self::Shortage(error) => {
                Some(Declined::Shortage(error.to_string().replace("error: ", "")))
            }
            _ => None,
        }
    }

    /// The caller's status and log, if no attempt follows.
    pub fn into_error(self) -> Error {
        let failed = |cause: String| ErrorKind::Compilation.because(cause);
        match self {
            Self::ForkerLost => super::cannot_start("it keeps being killed"),
            Self::ZygoteDied { comgr } => {
                failed(format!("the worker crashed or was killed twice as it loaded {comgr}"))
            }
            Self::Shortage(error) | Self::Failed(error) => error,
            Self::ForkUnsupported => super::cannot_start(NO_FORKS),
            Self::Objection(_, reason) => failed(reason.to_string()),
            Self::Killed(status) => failed(format!("the compiler was killed twice ({status})")),
            Self::Crashed(status, printed) => {
                let log = format!("{printed}error: {}\n", cause_of_crash(status));
                Error::from_log(ErrorKind::Compilation, log)
            }
            Self::Cancelled => ErrorKind::Cancelled.because("the compile was cancelled"),
        }
    }
}

fn cause_of_crash(status: ExitStatus) -> String {
    match status.signal() {
        Some(libc::SIGSEGV) => {
            format!("the compiler crashed ({status}); too deep a nesting can cause that")
        }
        Some(_) => format!("the compiler crashed ({status})"),
        None => format!("the compiler stopped without a result ({status})"),
    }
}

#[cfg(test)]
mod tests {
    use super::Ambition::{EarlyMacros, Frugal, Full, RootOnly};
    use super::*;

    fn objection(objection: Objection) -> Setback {
        Setback::Objection(objection, Declined::Lost)
    }

    fn shortage() -> Setback {
        Setback::out_of_memory(1, limits::Limit::Machine)
    }

    #[test]
    fn a_compile_that_is_not_left_alone_tries_again_and_again() {
        let next = |so_far: &Attempts| recover(Route::Plain, &shortage(), *so_far, false).1;
        assert_eq!(
            std::iter::successors(Some(Attempts::first(Full)), next).count(),
            MOST_ATTEMPTS + 1
        );
    }

    #[test]
    fn each_setback_has_its_repair_and_its_next_attempts() {
        let crash = |signal| Setback::Crashed(ExitStatus::from_raw(signal), String::new());
        let unreadable = Setback::Objection(Objection::BadRoot, Declined::Memory(String::new()));
        let (killed, plain) = (Setback::Killed(ExitStatus::from_raw(9)), Some(Ambition::Plain));
        let (stale, doubtful) = (Objection::Stale, Objection::Doubtful);
        let late = Objection::MacroInOpening;
        // The last column has what follows the first such setback, and what follows a second.
        for (route, setback, repair, next) in [
            (Route::FromOpening, Setback::ForkerLost, Repair::DropCheckpoint, [Some(Full); 2]),
            (Route::NewRoot, Setback::ForkerLost, Repair::ReplaceZygote, [Some(Full); 2]),
            (Route::FromRoot, shortage(), Repair::MakeRoom, [Some(Frugal), None]),
            (Route::FromRoot, unreadable, Repair::None, [plain; 2]),
            (Route::FromRoot, objection(stale), Repair::Heed(stale), [Some(Full); 2]),
            (
                Route::FromOpening,
                objection(doubtful),
                Repair::Heed(doubtful),
                [Some(RootOnly), plain],
            ),
            (Route::FromRoot, objection(late), Repair::Heed(late), [Some(EarlyMacros); 2]),
            (Route::Plain, killed, Repair::None, [Some(Full), None]),
            (Route::FromRoot, crash(libc::SIGABRT), Repair::RefuseNextCut, [plain; 2]),
            (Route::NewRoot, crash(libc::SIGILL), Repair::RefuseNextCut, [plain; 2]),
            (Route::Plain, crash(libc::SIGSEGV), Repair::None, [None; 2]),
            (Route::FromRoot, Setback::Cancelled, Repair::None, [None; 2]),
        ] {
            let (found, first) = recover(route, &setback, Attempts::first(Full), true);
            let second = first.and_then(|first| recover(route, &setback, first, true).1);
            let ambitions = [first, second].map(|next| next.map(|next| next.ambition));
            assert_eq!((found, ambitions), (repair, next), "{route:?} {setback:?}");
        }
    }

    #[test]
    fn a_zygote_is_not_replaced_for_ever() {
        let next = |so_far: &Attempts| recover(Route::Plain, &Setback::ForkerLost, *so_far, true).1;
        assert!(std::iter::successors(Some(Attempts::first(Full)), next).nth(20).is_none());
    }

    #[test]
    fn fast_attempts_come_to_an_end() {
        let next = |so_far: &Attempts| {
            recover(Route::FromRoot, &objection(Objection::Stale), *so_far, true).1
        };
        let attempts = std::iter::successors(Some(Attempts::first(Full)), next);
        assert_eq!(
            attempts.take(100).filter(|one| one.ambition == Full).count(),
            MOST_FAST_ATTEMPTS
        );
    }

    #[test]
    fn to_the_caller_a_dead_zygote_is_a_failed_compile() {
        let error = Setback::ZygoteDied { comgr: "a.so".into() }.into_error();
        assert_eq!(error.kind(), ErrorKind::Compilation);
        assert_eq!(
            error.log(),
            "error: the worker crashed or was killed twice as it loaded a.so\n"
        );
    }
}
