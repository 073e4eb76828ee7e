//! Whole results of compiles and links.

use super::{Input, Kind, Store, check_inputs};
use crate::codec::Digest;
use crate::model::{Miss, Outcome, Output, ServedBy};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    toolchain: Digest,
    inputs: Vec<Input>,
    output: Output,
    compile_time: Duration,
}

/// Gives the toolchain's identity, which is costly and so is asked for only when needed.
pub type Toolchain<'a> = &'a dyn Fn() -> Option<Digest>;

impl Entry {
    /// Failures are not kept: their cause may be the machine's.
    pub fn of(outcome: &Outcome, toolchain: Toolchain) -> Option<Self> {
        Some(Self {
            inputs: outcome.inputs.clone().filter(|_| outcome.failure.is_none())?,
            toolchain: toolchain()?,
            output: outcome.output.clone(),
            compile_time: outcome.compile_time,
        })
    }

    pub fn check(&self, toolchain: Toolchain) -> Result<(), Miss> {
        if toolchain() != Some(self.toolchain) {
            return Err(Miss::ToolchainChanged);
        }
        check_inputs(&self.inputs)
    }

    pub fn into_outcome(self, served_by: ServedBy) -> Outcome {
        Outcome {
            inputs: Some(self.inputs),
            compile_time: self.compile_time,
            ..Outcome::new(served_by, Ok(self.output))
        }
    }
}

pub fn find(store: &Store, key: &Digest, toolchain: Toolchain) -> Result<Outcome, Miss> {
    let entry = store.find(Kind::Result, key, |entry: &Entry| entry.check(toolchain))?;
    Ok(entry.into_outcome(ServedBy::Cache))
}
