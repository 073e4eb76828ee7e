//! What a function's attributes tell the inliner.

use super::{ATTRIBUTE_GROUP_BLOCK, Module};
use std::collections::HashMap;

const ATTRIBUTE_LIST_BLOCK: u64 = 9;
/// In a group, this stands where a parameter's number would.
const OF_FUNCTION: u64 = u32::MAX as u64;
/// An attribute of this kind is a key with no value. These come first in a group.
const PLAIN: u64 = 0;

const ALWAYS_INLINE: u64 = 2;
const MINIMUM_SIZE: u64 = 6;
const NO_INLINE: u64 = 14;
const OPTIMISE_FOR_SIZE: u64 = 19;
const COLD: u64 = 36;

/// If a function has attributes for several of these, the last in this list wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Inlining {
    #[default]
    Usual,
    /// It must be smaller than usual to be inlined.
    Reluctant,
    Always,
    Never,
}

impl Module<'_> {
    /// One for each list of attributes, by the number that a function's record has. 0 is no list.
    pub(super) fn inlinings(&self) -> Vec<Inlining> {
        let records = |block| self.contents.enter(block).unwrap_or_default().records;
        let groups = records(ATTRIBUTE_GROUP_BLOCK);
        let groups: HashMap<_, _> =
            groups.iter().filter_map(|group| read_group(&group.operands)).collect();
        let lists = records(ATTRIBUTE_LIST_BLOCK).into_iter().map(|list| {
            list.operands.iter().find_map(|id| groups.get(id).copied()).unwrap_or_default()
        });
        [Inlining::Usual].into_iter().chain(lists).collect()
    }
}

/// The group's id and what it says, if it is about a function as a whole.
fn read_group(group: &[u64]) -> Option<(u64, Inlining)> {
    let [id, OF_FUNCTION, attributes @ ..] = group else { return None };
    let plain = attributes.chunks_exact(2).take_while(|pair| pair[0] == PLAIN);
    let inlinings = plain.map(|pair| match pair[1] {
        ALWAYS_INLINE => Inlining::Always,
        NO_INLINE => Inlining::Never,
        MINIMUM_SIZE | OPTIMISE_FOR_SIZE | COLD => Inlining::Reluctant,
        _ => Inlining::Usual,
    });
    Some((*id, inlinings.max().unwrap_or_default()))
}
