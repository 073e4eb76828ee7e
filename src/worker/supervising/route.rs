//! Where an attempt starts. It only decides; `fast_path.rs` acts.

/// How much an attempt may try to reuse, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ambition {
    /// A plain compile in as little memory as can be.
    Frugal,
    Plain,
    RootOnly,
    /// It defines all of its macros before any opening that it parses.
    EarlyMacros,
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Plain,
    /// From the zygote, leaving a root.
    NewRoot,
    FromRoot,
    FromOpening,
}

/// What the supervisor has for a program.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inventory {
    pub is_root_refused: bool,
    /// The slot of the deepest checkpoint that fits. A root's is 0.
    pub deepest: Option<usize>,
    /// Another request is making the root.
    pub is_root_under_way: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Take(Route),
    /// Waiting is quicker than parsing the built-in header again.
    WaitForRoot,
}

pub fn choose(inventory: Inventory) -> Choice {
    match inventory.deepest {
        _ if inventory.is_root_refused => Choice::Take(Route::Plain),
        Some(0) => Choice::Take(Route::FromRoot),
        Some(_) => Choice::Take(Route::FromOpening),
        None if inventory.is_root_under_way => Choice::WaitForRoot,
        None => Choice::Take(Route::NewRoot),
    }
}

#[cfg(test)]
mod tests {
    use super::Choice::*;
    use super::*;

    #[test]
    fn the_deepest_checkpoint_serves_and_a_root_is_made_once() {
        for (is_root_refused, deepest, is_root_under_way, expected) in [
            (false, None, false, Take(Route::NewRoot)),
            (false, None, true, WaitForRoot),
            (false, Some(0), true, Take(Route::FromRoot)),
            (false, Some(2), false, Take(Route::FromOpening)),
            (true, Some(0), false, Take(Route::Plain)),
            (true, None, true, Take(Route::Plain)),
        ] {
            let inventory = Inventory { is_root_refused, deepest, is_root_under_way };
            assert_eq!(choose(inventory), expected, "{inventory:?}");
        }
    }
}
