//! Why a fast path was not taken. `HIPRTC_LOG` prints each.

use crate::compiler::files::Unrepeatable;
use crate::model::Assumption;
use bstr::BString;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Declined {
    #[error("it is the first with its target, options and working folder")]
    FirstOfItsKind,
    #[error("it has side outputs, or COMGR is being debugged")]
    SideOutputs,
    #[error("it leaves the built-in header out, or brings its own")]
    NoBuiltinHeader,
    #[error("it has the option {0}")]
    Option(BString),
    #[error("its source and name expressions take more than 8 MiB")]
    TooLong,
    #[error("a header has a name that no file can have")]
    BadHeaderName,
    #[error("it makes bitcode")]
    Bitcode,
    #[error("it makes SPIR-V")]
    SpirV,
    #[error("the built-in header reads other files")]
    HeaderIncludesOthers,
    #[error("this clang reads its main file in another way")]
    MainFileNotMapped,
    #[error("a -D option or a leading #define is faulty")]
    MacroCannotMove,
    #[error("a fatal error may have hidden a fault in the macro {0}")]
    MacroFaultHidden(BString),
    #[error("its opening may name the macro {0}, which has changed")]
    MacroChanged(BString),
    #[error("the compiler read the name {0} before its macro was defined")]
    MacroSeen(BString),
    #[error("it calls a function that was pruned from the device libraries")]
    RareFunction,
    #[error("the compiler's memory cannot be searched: {0}")]
    Memory(String),
    #[error("clang runs more than once for it")]
    SeveralJobs,
    #[error("its opening asks for the include level or the base file")]
    AsksForItsPlace,
    #[error("its opening seeks a file by the program's name")]
    SeeksItsName,
    #[error("'{0}' would act otherwise outside the main file")]
    NeedsMainFile(String),
    #[error("the cut lies in a branch that is not taken")]
    CutIsSkipped,
    #[error("{0}")]
    Unrepeatable(Unrepeatable),
    #[error("it looks at {0}, which is another file in each process")]
    HostsPath(BString),
    #[error("{0} has changed")]
    FileChanged(BString),
    #[error("its process is gone")]
    Lost,
    #[error("the compiler crashed in it")]
    Crashed,
    #[error("this compiler fails the probe of {0}")]
    FailsProbe(Assumption),
    #[error("it needs room: {0}")]
    Shortage(String),
}

impl Declined {
    /// Whether the cause lies in the machine, so that the same program may succeed the next time.
    pub fn is_transient(&self) -> bool {
        use Unrepeatable::{Changed, Unreadable};
        matches!(self, Self::Memory(_) | Self::Unrepeatable(Changed(_) | Unreadable(_)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fault_of_the_machine_is_transient() {
        assert!(Declined::Memory(String::new()).is_transient());
        assert!(!Declined::CutIsSkipped.is_transient());
    }
}
