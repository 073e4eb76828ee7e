//! Where an attempt at a link starts. `compiling/linking.rs` says what its root is.

use super::checkpoints::Checkpoints;
use super::fast_path::StartingPoint;
use super::route::Route;
use super::zygote::Zygote;
use crate::codec::digest;
use crate::model::{Assumption, Link, Request};
use crate::reuse::tree::Program;
use crate::worker::messages::Order;
use std::sync::Arc;

/// What stands for the link in the tree of checkpoints. `None` if its options may leave state in LLVM.
pub fn program(
    request: &Request,
    link: &Link,
    zygote: &Zygote,
    broken: &[Assumption],
) -> Option<Arc<Program>> {
    let is_plain = request.is_repeatable() && request.unfamiliar_options().next().is_none();
    (is_plain && broken.is_empty()).then(|| {
        let options: Vec<_> = link.codegen_options.words().collect();
        let root = digest(&(
            "link",
            zygote.serial,
            &request.context.working_folder,
            &link.target,
            options,
        ));
        Arc::new(Program {
            root,
            name: Default::default(),
            text: Arc::default(),
            macros: Default::default(),
        })
    })
}

/// A link waits for no root, as that comes only at the end of another link.
pub fn start<'a>(
    checkpoints: &'a Checkpoints,
    request: &Arc<Request>,
    program: &Program,
) -> StartingPoint<'a> {
    let root_claim = checkpoints.claim_missing_root(program.root);
    let mut tree = checkpoints.tree.lock();
    let checkpoint = tree.candidates(program).pop().inspect(|root| tree.mark_used(root));
    let route = match (&checkpoint, &root_claim) {
        (Some(_), _) => Route::FromRoot,
        (None, Some(_)) => Route::NewRoot,
        (None, None) => return StartingPoint::plain(None),
    };
    StartingPoint {
        route,
        checkpoint,
        root_claim,
        order: Some(Order::Link(request.clone())),
        declined: None,
    }
}
