//! What we rely on inside clang and COMGR, beyond their documented interfaces.

use serde::{Deserialize, Serialize};

/// The last releases on which the suite has checked all of these.
pub const TESTED_HIP: (u32, u32) = (7, 14);
pub const TESTED_LLVM: u32 = 23;

/// Each has a probe. Its text is what `hiprtc doctor` and the log call it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Assumption {
    #[error("files in memory")]
    MemoryFiles,
    #[error("the record of files")]
    FileRecord,
    #[error("the clock")]
    Clock,
    #[error("the unit id")]
    UnitId,
    #[error("the places of remarks")]
    RemarkPlaces,
    #[error("pausing")]
    Pausing,
    #[error("skipping the clean-up")]
    SkippedCleanUp,
    #[error("the identifier table")]
    IdentifierTable,
    #[error("the scratch space")]
    ScratchSpace,
    #[error("openings outside the main file")]
    Parts,
    #[error("pruned device libraries")]
    Pruning,
}
