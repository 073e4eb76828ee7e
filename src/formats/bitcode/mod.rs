//! What we need to know of an LLVM module: its target, and its symbols.

mod global;
mod inlining;
mod pruning;
mod references;
mod subset;

pub use global::Global;
pub use inlining::Inlining;
pub use pruning::embedded_length;
pub use references::{Value, reach};

use super::FormatError::{self, Damaged};
use super::bitstream::{self, Block, Contents, Record};
use crate::model::Target;
use bstr::ByteSlice;
use global::{function, variable};
use std::collections::HashMap;
use std::ops::Range;

pub const MAGIC: &[u8] = b"BC\xc0\xde";

const MODULE_BLOCK: u64 = 8;
const ATTRIBUTE_GROUP_BLOCK: u64 = 10;
const CONSTANTS_BLOCK: u64 = 11;
const FUNCTION_BLOCK: u64 = 12;
const STRING_TABLE_BLOCK: u64 = 23;

const TRIPLE: u64 = 2;
const MODULE_ASSEMBLY: u64 = 4;
const VARIABLE: u64 = 7;
const FUNCTION: u64 = 8;
const ALIAS: u64 = 14;
const INDIRECT_FUNCTION: u64 = 15;

const SET_TYPE: u64 = 1;
const AGGREGATE: u64 = 7;
const CAST: u64 = 11;
const INLINE_ASSEMBLY: u64 = 30;

/// What a wrapper around bitcode holds. Any other data stays as it is.
pub fn unwrap(data: &[u8]) -> Result<&[u8], FormatError> {
    let Some(header) = data.strip_prefix(b"\xde\xc0\x17\x0b") else { return Ok(data) };
    let &[_version, offset, size, ..] = header.as_chunks().0 else { return Err(Damaged) };
    let [offset, size] = [offset, size].map(|word| u32::from_le_bytes(word) as usize);
    data.get(offset..offset + size).ok_or(Damaged)
}

pub struct Module<'a> {
    contents: Contents<'a>,
    strings: &'a [u8],
    /// The module's block and its neighbours.
    top_level: Vec<Block<'a>>,
}

pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub is_defined: bool,
}

impl<'a> Module<'a> {
    pub fn parse(bitcode: &'a [u8]) -> Result<Self, FormatError> {
        if !bitcode.starts_with(MAGIC) {
            return Err(FormatError::Foreign("LLVM bitcode"));
        }
        let top = bitstream::top_level(bitcode)?;
        let strings = top.enter(STRING_TABLE_BLOCK)?.record(1).ok_or(Damaged)?.blob;
        Ok(Self { contents: top.enter(MODULE_BLOCK)?, strings, top_level: top.blocks })
    }

    pub fn is_for_amd_gpus(&self) -> bool {
        self.contents
            .record(TRIPLE)
            .map(text)
            .is_none_or(|triple| triple.is_empty() || Target::is_amd_triple(&triple))
    }

    pub fn has_kernels(&self) -> bool {
        self.globals().any(|global| self.classify(global) == Global::Kernel)
    }

    /// The target that the module's functions were compiled for, if it has any.
    pub fn target(&self) -> Option<Target> {
        let by_triple = || Target::from_triple(text(self.contents.record(TRIPLE)?).to_str().ok()?);
        self.target_of_functions().or_else(by_triple)
    }

    fn target_of_functions(&self) -> Option<Target> {
        let groups = self.contents.enter(ATTRIBUTE_GROUP_BLOCK).ok()?;
        groups.records.iter().map(text).find_map(|group| {
            let value =
                |key: &str| group.split_once_str(key)?.1.split_str("\0").next()?.to_str().ok();
            let mut id = value("target-cpu\0")?.to_owned();
            for feature in value("target-features\0").unwrap_or_default().split(',') {
                if let Some((sign, name @ ("sramecc" | "xnack"))) = feature.split_at_checked(1) {
                    id += &format!(":{name}{sign}");
                }
            }
            id.parse().ok()
        })
    }

    pub fn has_module_assembly(&self) -> bool {
        self.contents.record(MODULE_ASSEMBLY).is_some()
    }

    /// Whether the name of a string attribute starts with `prefix`. A match elsewhere in an attribute
    /// also gives `true`.
    pub fn has_attribute(&self, prefix: &str) -> bool {
        let groups = self.contents.enter(ATTRIBUTE_GROUP_BLOCK).unwrap_or_default();
        groups.records.iter().any(|group| text(group).contains_str(prefix))
    }

    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'a>> {
        self.globals()
            .map(|global| Symbol { name: self.name(global), is_defined: is_defined(global) })
    }

    /// The symbols that an array of pointers leads to, by index.
    pub fn pointers(&self, is_array: fn(&[u8]) -> bool) -> Option<HashMap<usize, &'a [u8]>> {
        let constants = self.contents.enter(CONSTANTS_BLOCK).unwrap_or_default();
        // Values are numbered in this order.
        let globals: Vec<_> = self.globals().collect();
        let constants: Vec<_> = constants.records.iter().filter(|r| r.code != SET_TYPE).collect();
        let constant = |id: u64, code| {
            let record = constants.get((id as usize).checked_sub(globals.len())?)?;
            (record.code == code).then_some(&record.operands)
        };
        let array = globals.iter().find(|g| g.code == VARIABLE && is_array(self.name(g)))?;
        let elements =
            constant(array.operands.get(variable::INITIALISER)?.checked_sub(1)?, AGGREGATE)?;
        let pointer = |(index, pointer): (usize, &u64)| {
            let pointer = constant(*pointer, CAST).and_then(|cast| cast.get(2)).unwrap_or(pointer);
            Some((index, self.name(globals.get(*pointer as usize)?)))
        };
        Some(elements.iter().enumerate().filter_map(pointer).collect())
    }

    /// Whether it holds clang's raw source offsets, which come with inline assembly. That of the
    /// device library `ockl` does not count, as it is not from the program's source.
    pub fn has_source_offsets(&self) -> Result<bool, FormatError> {
        let functions = self
            .globals()
            .filter(|global| has_body(global))
            .zip(self.contents.enter_each(FUNCTION_BLOCK));
        for (_, body) in functions.filter(|(head, _)| !self.name(head).starts_with(b"__ockl_")) {
            for constants in body?.enter_each(CONSTANTS_BLOCK) {
                if constants?.record(INLINE_ASSEMBLY).is_some() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The bytes of the body of the last function.
    pub fn last_body(&self) -> Option<Range<usize>> {
        Some(self.contents.blocks.iter().rfind(|block| block.id == FUNCTION_BLOCK)?.range.clone())
    }

    fn globals(&self) -> impl Iterator<Item = &Record<'a>> {
        self.contents.records.iter().filter(|record| is_global(record))
    }

    fn name(&self, global: &Record) -> &'a [u8] {
        let &[offset, size, ..] = &global.operands[..] else { return b"" };
        self.strings.get(offset as usize..).and_then(|s| s.get(..size as usize)).unwrap_or_default()
    }
}

fn is_global(record: &Record) -> bool {
    matches!(record.code, VARIABLE | FUNCTION | ALIAS | INDIRECT_FUNCTION)
}

fn is_defined(global: &Record) -> bool {
    match global.code {
        VARIABLE => global.operands.get(variable::INITIALISER) != Some(&0),
        FUNCTION => global.operands.get(function::IS_DECLARATION) == Some(&0),
        _ => true,
    }
}

/// The module has a function block for each such record, in the same order.
fn has_body(global: &Record) -> bool {
    global.code == FUNCTION && is_defined(global)
}

fn text(record: &Record) -> Vec<u8> {
    record.operands.iter().map(|operand| *operand as u8).collect()
}
