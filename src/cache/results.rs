//! Whole results of compiles and links.

use super::inputs::{Stale, check_same_contents};
use crate::codec::Digest;
use crate::model::{Input, Miss, Outcome, Output, ServedBy};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Serialize, Deserialize)]
pub struct CachedResult {
    toolchain: Digest,
    inputs: Vec<Input>,
    output: Output,
    compile_time: Duration,
}

impl CachedResult {
    /// Failures are not kept: their cause may be the machine's.
    pub fn of(outcome: &Outcome) -> Option<Self> {
        Some(Self {
            inputs: outcome.inputs.clone().filter(|_| outcome.failure.is_none())?,
            toolchain: outcome.toolchain?,
            output: outcome.output.clone(),
            compile_time: outcome.compile_time,
        })
    }

    pub fn check(&self, toolchain: Option<Digest>) -> Result<(), Stale> {
        if toolchain != Some(self.toolchain) {
            return Err(Stale { miss: Miss::ToolchainChanged, path: Default::default() });
        }
        check_same_contents(&self.inputs)
    }

    pub fn into_outcome(self, served_by: ServedBy) -> Outcome {
        Outcome {
            inputs: Some(self.inputs),
            toolchain: Some(self.toolchain),
            compile_time: self.compile_time,
            ..Outcome::new(served_by, Ok(self.output))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::examples::key;
    use crate::error::ErrorKind;

    #[test]
    fn only_a_success_with_known_inputs_is_kept_and_only_for_its_toolchain() {
        let output = Output { code: "code".into(), ..Output::default() };
        let good = Outcome {
            inputs: Some(Vec::new()),
            toolchain: Some(key(1)),
            compile_time: Duration::from_secs(3),
            ..Outcome::new(ServedBy::Plain, Ok(output))
        };
        for bad in [
            Outcome { failure: Some(ErrorKind::Compilation), ..good.clone() },
            Outcome { inputs: None, ..good.clone() },
            Outcome { toolchain: None, ..good.clone() },
        ] {
            assert!(CachedResult::of(&bad).is_none());
        }
        let kept = CachedResult::of(&good).unwrap();
        let miss = |toolchain| kept.check(toolchain).err().map(|stale| stale.miss);
        let changed = Some(Miss::ToolchainChanged);
        assert_eq!([Some(key(1)), Some(key(2)), None].map(miss), [None, changed, changed]);

        let hit = kept.into_outcome(ServedBy::Cache);
        assert!(hit.inputs.is_some());
        assert_eq!(
            (hit.output, hit.toolchain, hit.compile_time),
            (good.output, good.toolchain, good.compile_time)
        );
    }
}
