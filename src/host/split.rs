//! One program as several jobs, each with a group of its kernels.

use super::Run;
use crate::model::{Outcome, Request};
use std::sync::Arc;

pub fn compile(request: &Arc<Request>, run: Run) -> Outcome {
    run(request)
}
