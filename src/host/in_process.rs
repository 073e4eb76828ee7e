//! The last resort: the compiler in the host's own process, with no fast path and no protection.

use super::scratch::Scratch;
use crate::codec::{as_path, os_bytes};
use crate::compiler::Compiler;
use crate::error::{ErrorKind, Result};
use crate::model::{Outcome, Request, ServedBy};
use crate::toolchain::loaded;
use std::fs::canonicalize;

pub fn run(request: &Request) -> Outcome {
    let outcome =
        try_run(request).unwrap_or_else(|error| Outcome::new(ServedBy::InProcess, Err(error)));
    Outcome { served_by: ServedBy::InProcess, inputs: None, ..outcome }
        .with_printed(Default::default())
}

fn try_run(request: &Request) -> Result<Outcome> {
    let rocm = &request.context.rocm;
    let wanted = canonicalize(as_path(&rocm.comgr)).ok();
    let mut present = loaded::libraries(&["libamd_comgr"]).into_iter();
    if let Some(other) = present.find(|library| canonicalize(library).ok() != wanted) {
        let cause = format!(
            "no worker can start, and {} cannot be loaded beside {}",
            rocm.comgr,
            other.display()
        );
        return Err(ErrorKind::Unavailable.because(cause));
    }
    let scratch = Scratch::create()?;
    scratch.sweep_neighbours();
    Ok(Compiler::load(rocm, Some(os_bytes(scratch.path())))?.plain(request))
}
