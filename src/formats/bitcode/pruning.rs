//! A library without its rare functions, which cannot be mistaken for the whole.
//!
//! Each of those becomes an alias of one function, the tripwire, whose body LLVM cannot read. LLVM
//! reads a body only when it links it. So a link that needs no rare function sees what it would in
//! the whole library, in the same order, and any other fails.

use super::global::{Global, LINKAGE, NAME_OFFSET, NAME_SIZE, TYPE, function};
use super::{ALIAS, FUNCTION_BLOCK, MAGIC, Module, STRING_TABLE_BLOCK};
use crate::formats::FormatError::{self, Damaged};
use crate::formats::bitstream::{self, Record};

const NO_INSTRUCTION: u64 = 1000;

/// The length of the module that `image` starts with.
pub fn embedded_length(image: &[u8]) -> Option<usize> {
    image.starts_with(MAGIC).then(|| bitstream::end_of_block(image, STRING_TABLE_BLOCK).ok())?
}

impl Module<'_> {
    /// Keeps the functions that `is_common` picks, and what those use. The copy has `size` bytes.
    pub fn pruned(
        &self,
        is_common: impl Fn(&[u8]) -> bool,
        size: usize,
    ) -> Result<Vec<u8>, FormatError> {
        let values = self.values()?;
        let mut is_kept = vec![false; values.len()];
        // The linker takes the members of a comdat together.
        let has_comdat = |record: &Record| record.operands.get(function::COMDAT) > Some(&0);
        let roots = self.globals().zip(&values).enumerate().filter(|(_, (record, value))| {
            value.global != Some(Global::Function) || has_comdat(record) || is_common(value.name)
        });
        let mut to_keep: Vec<_> = roots.map(|(index, _)| index).collect();
        while let Some(index) = to_keep.pop() {
            if !std::mem::replace(&mut is_kept[index], true) {
                to_keep.extend(values[index].callees.iter().chain(&values[index].operands));
            }
        }
        let tripwire = is_kept.iter().position(|is_kept| !is_kept);
        let as_alias = |index: usize, Record { code, operands, .. }: &Record| match tripwire {
            Some(tripwire) if !is_kept[index] && index != tripwire => {
                let [offset, size, kind, linkage] =
                    [NAME_OFFSET, NAME_SIZE, TYPE, LINKAGE].map(|place| operands[place]);
                let address_space = 0;
                (ALIAS, vec![offset, size, kind, address_space, tripwire as u64, linkage])
            }
            _ => (*code, operands.clone()),
        };
        let copy = self.rewrite(as_alias, |index, body, writer| {
            if is_kept[index] {
                writer.copy(body);
            } else if Some(index) == tripwire {
                writer.block(FUNCTION_BLOCK, |body| body.record(NO_INSTRUCTION, &[]));
            }
        });
        copy.padded_to(size).ok_or(Damaged)
    }
}
