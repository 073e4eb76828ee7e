//! Whether something is worth building, from what was compiled before.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

const REMEMBERED: usize = 4096;
/// Builds that no compile has used yet. These bound what a stream of one-off programs can waste.
const UNUSED_AT_FIRST_SIGHT: usize = 6;
const UNUSED_AT_MOST: usize = 16;
const FORGIVEN_AFTER: Duration = Duration::from_secs(3600);
const RETRIED_AFTER: Duration = Duration::from_secs(30);

/// Ids are short digests; a collision costs one needless build.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    seen: VecDeque<u32>,
    unused: Vec<(u32, SystemTime)>,
}

impl History {
    /// Notes `id`, and tells whether it was noted before.
    pub fn see(&mut self, id: u32) -> bool {
        let is_known = self.seen.contains(&id);
        if !is_known {
            self.seen.truncate(REMEMBERED - 1);
            self.seen.push_front(id);
        }
        is_known
    }

    pub fn note_use(&mut self, id: u32) {
        self.unused.retain(|(built, _)| *built != id);
    }

    /// Whether `id` may be built now. If so, it counts as unused until a compile uses it.
    pub fn allow_build(&mut self, id: u32, was_seen: bool) -> bool {
        let is_within = |at: &SystemTime, span| at.elapsed().is_ok_and(|age| age < span);
        self.unused.retain(|(_, at)| is_within(at, FORGIVEN_AFTER));
        let is_allowed = self.unused.len()
            < if was_seen { UNUSED_AT_MOST } else { UNUSED_AT_FIRST_SIGHT }
            && !self.unused.iter().any(|(built, at)| *built == id && is_within(at, RETRIED_AFTER));
        if is_allowed {
            self.unused.push((id, SystemTime::now()));
        }
        is_allowed
    }
}
