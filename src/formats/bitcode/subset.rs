//! A copy of a module that defines only some of its globals.

use super::global::{Global, LINKAGE, NAME_SIZE, function, linkage, variable};
use super::{FUNCTION_BLOCK, MAGIC, MODULE_BLOCK, Module, has_body, is_global};
use crate::formats::bitstream::{Block, Record, Writer};
use crate::model::split::Treatment;

/// A copy leaves these three out, as they would be stale: the first two hold offsets into the stream,
/// and the last describes the symbols. LLVM's reader does without them.
const FUNCTION_INDEX_BLOCK: u64 = 14;
const FUNCTION_INDEX_OFFSET: u64 = 13;
const LINKER_SYMBOLS_BLOCK: u64 = 25;

const HIDDEN: u64 = 1;

impl Module<'_> {
    /// `treatments` has one entry for each global, in order. All values keep their numbers.
    pub fn subset(&self, treatments: &[Treatment]) -> Vec<u8> {
        let treatment = |index: usize| treatments.get(index).copied().unwrap_or(Treatment::Keep);
        self.rewrite(
            |index, record| (record.code, self.treat(record, treatment(index))),
            |index, body, writer| {
                if treatment(index) != Treatment::Declare {
                    writer.copy(body);
                }
            },
        )
        .finish()
    }

    /// A copy in which each global has the record that `global` gives, and each function what `body`
    /// writes. Both get the global's number.
    pub(super) fn rewrite(
        &self,
        global: impl Fn(usize, &Record) -> (u64, Vec<u64>),
        body: impl Fn(usize, &Block, &mut Writer),
    ) -> Writer {
        let mut writer = Writer::new(MAGIC);
        for block in &self.top_level {
            match block.id {
                MODULE_BLOCK => {
                    writer.block(MODULE_BLOCK, |inner| self.write(&global, &body, inner))
                }
                LINKER_SYMBOLS_BLOCK => {}
                _ => writer.copy(block),
            }
        }
        writer
    }

    fn write(
        &self,
        global: impl Fn(usize, &Record) -> (u64, Vec<u64>),
        body: impl Fn(usize, &Block, &mut Writer),
        writer: &mut Writer,
    ) {
        let globals = self.globals().enumerate();
        let mut functions = globals.filter(|(_, head)| has_body(head));
        let mut write_block = |block: &Block, writer: &mut Writer| match block.id {
            FUNCTION_BLOCK if let Some((index, _)) = functions.next() => body(index, block, writer),
            FUNCTION_BLOCK | FUNCTION_INDEX_BLOCK => {}
            _ => writer.copy(block),
        };
        let mut blocks = self.contents.blocks.iter().peekable();
        let mut next_global = 0;
        for (index, record) in self.contents.records.iter().enumerate() {
            while let Some(block) = blocks.next_if(|block| block.records_before == index) {
                write_block(block, writer);
            }
            if is_global(record) {
                let (code, operands) = global(next_global, record);
                writer.record(code, &operands);
                next_global += 1;
            } else if record.code != FUNCTION_INDEX_OFFSET {
                writer.record(record.code, &record.operands);
            }
        }
        blocks.for_each(|block| write_block(block, writer));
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
