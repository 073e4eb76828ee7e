//! A second try for programs that fail for want of a header or a name.

use super::Run;
use crate::model::{Outcome, Request};
use std::sync::Arc;

pub fn compile(request: &Arc<Request>, run: Run) -> Outcome {
    run(request)
}
