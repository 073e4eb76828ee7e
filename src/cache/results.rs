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
