//! What the inliner will make of each function, as far as can be told before it runs.

use crate::formats::bitcode::{Inlining, Value};

/// On a GPU, LLVM inlines a function of up to some 500 optimised instructions into any caller.
/// Clang's own code has several instructions for each of those.
const SURELY_INLINED: u64 = 600;

/// A function with all its calls inlined, as nearly all are on a GPU.
#[derive(Clone, Copy, Default)]
pub struct Inlined {
    pub instructions: u64,
    /// Loops are unrolled before inlining, so its size then cannot be told.
    has_loop: bool,
    /// It is or calls a function that is recursive, or is never inlined.
    pub keeps_a_call: bool,
}

impl Inlined {
    /// Whether the number of its callers may decide if it is inlined. LLVM allows a far larger
    /// function at its last remaining call.
    pub fn depends_on_callers(&self, function: &Value) -> bool {
        match function.inlining {
            Inlining::Always => false,
            Inlining::Usual => self.has_loop || self.instructions > SURELY_INLINED,
            Inlining::Reluctant | Inlining::Never => true,
        }
    }

    fn with(self, callee: Self) -> Self {
        Self {
            instructions: self.instructions.saturating_add(callee.instructions),
            has_loop: self.has_loop || callee.has_loop,
            keeps_a_call: self.keeps_a_call || callee.keeps_a_call,
        }
    }
}

/// One for each value.
pub fn inlined(values: &[Value]) -> Vec<Inlined> {
    // A callee that still has this when its caller is done is part of a recursion.
    let unfinished = Inlined { keeps_a_call: true, ..Inlined::default() };
    let mut all = vec![unfinished; values.len()];
    let mut is_seen = vec![false; values.len()];
    // A node comes up twice: before its callees, and after them.
    let mut pending: Vec<_> = (0..values.len()).map(|node| (node, false)).collect();
    while let Some((node, has_callees_done)) = pending.pop() {
        let Value { instructions, has_loop, inlining, ref callees, .. } = values[node];
        if has_callees_done {
            let own = Inlined { instructions, has_loop, keeps_a_call: inlining == Inlining::Never };
            all[node] = callees.iter().fold(own, |sum, callee| sum.with(all[*callee]));
        } else if !std::mem::replace(&mut is_seen[node], true) {
            pending.push((node, true));
            pending.extend(callees.iter().map(|callee| (*callee, false)));
        }
    }
    all
}
