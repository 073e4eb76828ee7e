//! A copy of a library without its rare functions, which cannot give a wrong result.
//!
//! The first rare function, the tripwire, gets a body that LLVM cannot read, and each of the others
//! becomes an alias of it. LLVM reads a body only when it links it. So a link that needs no rare
//! function sees what it would in the whole library, in the same order, and any other link fails.
//! A use that we overlook, such as by one of the library's own aliases, only causes such a failure.

use super::global::{Global, LINKAGE, NAME_OFFSET, NAME_SIZE, TYPE, function};
use super::{ALIAS, FUNCTION_BLOCK, MAGIC, Module, STRING_TABLE_BLOCK, reach};
use crate::formats::FormatError::{self, Damaged};
use crate::formats::bitstream::{self, Record};

/// A record code that is no instruction's.
const NO_INSTRUCTION: u64 = 1000;

/// The length of the bitcode that `image` starts with. LLVM writes the string table last.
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
        // The linker takes the members of a comdat together.
        let has_comdat = |record: &Record| record.operands.get(function::COMDAT) > Some(&0);
        let roots = self.globals().zip(&values).enumerate().filter(|(_, (record, value))| {
            value.global != Some(Global::Function) || has_comdat(record) || is_common(value.name)
        });
        let uses = |index: usize| values[index].callees.iter().chain(&values[index].operands);
        let is_kept = reach(values.len(), roots.map(|(index, _)| index), uses);
        // If every function is kept, this may be a constant's number, which no global matches.
        let tripwire = is_kept.iter().position(|is_kept| !is_kept);
        let as_alias = |index: usize, Record { code, operands, .. }: &Record| match tripwire {
            Some(tripwire) if !is_kept[index] && index != tripwire => {
                let [name_offset, name_size, value_type, linkage] =
                    [NAME_OFFSET, NAME_SIZE, TYPE, LINKAGE].map(|place| operands[place]);
                let address_space = 0;
                let aliasee = tripwire as u64;
                (ALIAS, vec![name_offset, name_size, value_type, address_space, aliasee, linkage])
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::bitcode::{FUNCTION, MODULE_BLOCK};
    use crate::formats::bitstream::{Contents, Writer};

    /// Four functions `void f()` with no names. The second calls the first.
    fn library() -> Vec<u8> {
        const LINK_ONCE: u64 = 19;
        let mut writer = Writer::new(MAGIC);
        writer.block(MODULE_BLOCK, |module| {
            module.block(17, |types| {
                types.record(2, &[]);
                types.record(21, &[0, 0]);
            });
            (0..4).for_each(|_| module.record(FUNCTION, &[0, 0, 1, 0, 0, LINK_ONCE, 0]));
            for index in 0..4 {
                module.block(FUNCTION_BLOCK, |body| {
                    if index == 1 {
                        body.record(34, &[0, 0, 1, 4]);
                    }
                    body.record(10, &[]);
                });
            }
        });
        writer.block(STRING_TABLE_BLOCK, |strings| strings.record(1, &[]));
        writer.finish()
    }

    #[test]
    fn rare_functions_become_the_tripwire_and_its_aliases() {
        let whole = library();
        assert_eq!(embedded_length(&[&whole[..], b"more bytes"].concat()), Some(whole.len()));
        let module = Module::parse(&whole).unwrap();
        let asked = std::cell::Cell::new(0);
        let is_second = |_: &[u8]| asked.replace(asked.get() + 1) == 1;
        let pruned = module.pruned(is_second, 1024).unwrap();
        assert_eq!(pruned.len(), 1024);

        let pruned = Module::parse(&pruned).unwrap();
        assert!(
            pruned.globals().map(|record| record.code).eq([FUNCTION, FUNCTION, FUNCTION, ALIAS])
        );
        assert_eq!(pruned.globals().last().unwrap().operands, [0, 0, 1, 0, 2, 19]);
        let first_code = |body: Result<Contents, _>| body.unwrap().records[0].code;
        assert!(pruned.contents.enter_each(FUNCTION_BLOCK).map(first_code).eq([
            10,
            34,
            NO_INSTRUCTION
        ]));

        assert_eq!(module.pruned(|_| true, whole.len()), Err(Damaged), "no room for the padding");
    }
}
