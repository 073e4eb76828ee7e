//! A copy of a module that defines only some of its globals.

use super::global::{Global, LINKAGE, NAME_SIZE, function, linkage, variable};
use super::{FUNCTION, FUNCTION_BLOCK, MAGIC, MODULE_BLOCK, Module, is_defined, is_global};
use crate::formats::bitstream::{Block, Record, Writer};

/// These three hold offsets into the stream. LLVM's reader does without them.
const FUNCTION_INDEX_BLOCK: u64 = 14;
const FUNCTION_INDEX_OFFSET: u64 = 13;
const LINKER_SYMBOLS_BLOCK: u64 = 25;

const HIDDEN: u64 = 1;

/// What becomes of a global's definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Keep,
    /// Only a declaration stays.
    Declare,
    /// The optimiser may read this constant, but another module defines it.
    Borrow,
    /// Several modules define this constant, and the linker keeps one of them.
    Merge,
}

impl Module<'_> {
    /// `treatments` has one entry for each global, in order. All values keep their numbers.
    pub fn subset(&self, treatments: &[Treatment]) -> Vec<u8> {
        let mut writer = Writer::new(MAGIC);
        for block in &self.top_level {
            match block.id {
                MODULE_BLOCK => writer.block(MODULE_BLOCK, |inner| self.write(treatments, inner)),
                LINKER_SYMBOLS_BLOCK => {}
                _ => writer.copy(block),
            }
        }
        writer.finish()
    }

    fn write(&self, treatments: &[Treatment], writer: &mut Writer) {
        let functions = self.globals().zip(treatments);
        let mut bodies = functions.filter(|(head, _)| head.code == FUNCTION && is_defined(head));
        let is_kept = |block: &&Block| match block.id {
            FUNCTION_BLOCK => bodies.next().is_some_and(|(_, how)| *how != Treatment::Declare),
            id => id != FUNCTION_INDEX_BLOCK,
        };
        let mut blocks = self.contents.blocks.iter().filter(is_kept).peekable();
        let mut treatments = treatments.iter();
        for (index, record) in self.contents.records.iter().enumerate() {
            while let Some(block) = blocks.next_if(|block| block.records_before == index) {
                writer.copy(block);
            }
            if is_global(record) {
                let treatment = treatments.next().unwrap_or(&Treatment::Keep);
                writer.record(record.code, &self.treat(record, *treatment));
            } else if record.code != FUNCTION_INDEX_OFFSET {
                writer.record(record.code, &record.operands);
            }
        }
        blocks.for_each(|block| writer.copy(block));
    }

    fn treat(&self, record: &Record, treatment: Treatment) -> Vec<u64> {
        let external = (LINKAGE, linkage::EXTERNAL);
        let changes: &[(usize, u64)] = match (treatment, self.classify(record)) {
            (Treatment::Keep, _) | (_, Global::Declaration) => &[],
            (_, Global::Kernel | Global::Function) => {
                &[external, (function::IS_DECLARATION, 1), (function::COMDAT, 0)]
            }
            // LLVM knows its lists by their names, and expects them to have entries.
            (_, Global::UsedList | Global::OtherList) => {
                &[external, (variable::INITIALISER, 0), (NAME_SIZE, 0)]
            }
            (Treatment::Declare, _) => {
                &[external, (variable::INITIALISER, 0), (variable::COMDAT, 0)]
            }
            (Treatment::Borrow, _) => {
                &[(LINKAGE, linkage::AVAILABLE_EXTERNALLY), (variable::COMDAT, 0)]
            }
            (Treatment::Merge, _) => {
                &[(LINKAGE, linkage::LINK_ONCE_ODR), (variable::VISIBILITY, HIDDEN)]
            }
        };
        let mut operands = record.operands.clone();
        for &(place, value) in changes {
            if place >= operands.len() && value != 0 {
                operands.resize(place + 1, 0);
            }
            if let Some(operand) = operands.get_mut(place) {
                *operand = value;
            }
        }
        operands
    }
}
