//! AMD GPU code objects: ELF files with a MessagePack note that describes their kernels.

use super::FormatError::{self, Damaged};
use object::elf::{ELFMAG, EM_AMDGPU, SectionHeader64};
use object::read::elf::{ElfFile64, FileHeader, SectionHeader};
use object::{LittleEndian, Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

pub(super) const METADATA_OWNER: &[u8] = b"AMDGPU";
pub(super) const METADATA_NOTE: u32 = 32;

pub struct CodeObject<'a>(ElfFile64<'a, LittleEndian>);

/// What a code object says about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metadata {
    /// The target id, such as `gfx90a:xnack-`.
    #[serde(default, rename(deserialize = "amdhsa.target"))]
    pub target: String,
    /// Its kernels.
    #[serde(default, rename(deserialize = "amdhsa.kernels"))]
    pub kernels: Vec<Kernel>,
}

/// A kernel's interface and what it uses of the GPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Kernel {
    /// The C++ name, with its parameter types.
    #[serde(skip_deserializing)]
    pub name: String,
    /// The lowered name.
    #[serde(rename(deserialize = ".name"))]
    pub symbol: String,
    /// The arguments, including those that the runtime fills in.
    #[serde(rename(deserialize = ".args"))]
    pub arguments: Vec<Argument>,
    /// Scalar registers.
    #[serde(rename(deserialize = ".sgpr_count"))]
    pub sgprs: u64,
    /// Vector registers.
    #[serde(rename(deserialize = ".vgpr_count"))]
    pub vgprs: u64,
    /// Accumulation registers.
    #[serde(rename(deserialize = ".agpr_count"))]
    pub agprs: u64,
    /// Static shared memory for each workgroup.
    #[serde(rename(deserialize = ".group_segment_fixed_size"))]
    pub lds_bytes: u64,
    /// Private memory for each work item.
    #[serde(rename(deserialize = ".private_segment_fixed_size"))]
    pub scratch_bytes: u64,
    /// Spilled scalar registers.
    #[serde(rename(deserialize = ".sgpr_spill_count"))]
    pub sgpr_spills: u64,
    /// Spilled vector registers.
    #[serde(rename(deserialize = ".vgpr_spill_count"))]
    pub vgpr_spills: u64,
}

/// A kernel's argument.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Argument {
    /// Such as `by_value` or `global_buffer`. The runtime fills in those that start `hidden_`.
    #[serde(rename(deserialize = ".value_kind"))]
    pub kind: String,
    /// Where it lies in the argument buffer, in bytes.
    #[serde(rename(deserialize = ".offset"))]
    pub offset: u64,
    /// Its size in bytes.
    #[serde(rename(deserialize = ".size"))]
    pub size: u64,
}

impl<'a> CodeObject<'a> {
    pub fn parse(code: &'a [u8]) -> Result<Self, FormatError> {
        let foreign = FormatError::Foreign("an AMD GPU code object");
        if !code.starts_with(&ELFMAG) {
            return Err(foreign);
        }
        let elf = ElfFile64::<LittleEndian>::parse(code).or(Err(Damaged))?;
        (elf.elf_header().e_machine(LittleEndian) == EM_AMDGPU).then_some(Self(elf)).ok_or(foreign)
    }

    pub fn metadata(&self) -> Result<Metadata, FormatError> {
        rmp_serde::from_slice(self.metadata_note()?.1).or(Err(Damaged))
    }

    /// The header of the section that holds the note, and the note's MessagePack.
    pub fn metadata_note(
        &self,
    ) -> Result<(&'a SectionHeader64<LittleEndian>, &'a [u8]), FormatError> {
        let find = |section: &'a SectionHeader64<_>| {
            let mut notes = section.notes(LittleEndian, self.0.data()).ok()??.map_while(Result::ok);
            let note = notes.find(|note| {
                note.name() == METADATA_OWNER && note.n_type(LittleEndian).0 == METADATA_NOTE
            })?;
            Some((section, note.desc()))
        };
        self.0.elf_section_table().iter().find_map(find).ok_or(Damaged)
    }

    /// The size of each kernel's instructions, in bytes.
    pub fn kernel_sizes(&self) -> impl Iterator<Item = u64> {
        let exported = self.0.dynamic_symbols();
        exported.filter(|symbol| symbol.kind() == object::SymbolKind::Text).map(|s| s.size())
    }

    /// How many functions it has, kernels included.
    pub fn function_count(&self) -> usize {
        self.0.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Text).count()
    }

    /// The symbols that an array of pointers leads to, by index.
    pub fn pointers(&self, is_array: fn(&[u8]) -> bool) -> Option<HashMap<usize, &'a [u8]>> {
        let symbols = || self.0.symbols().filter(|symbol| symbol.is_definition());
        let array = symbols().find(|symbol| symbol.name_bytes().is_ok_and(is_array))?;
        // Of several symbols at one address, a global one comes last and so wins.
        let sized = symbols().filter(|symbol| symbol.size() > 0);
        let names: HashMap<u64, &[u8]> =
            sized.filter_map(|s| Some((s.address(), s.name_bytes().ok()?))).collect();
        let pointer = |(place, relocation): (u64, object::Relocation)| {
            let offset =
                place.checked_sub(array.address()).filter(|offset| *offset < array.size())?;
            let pointee = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    self.0.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name_bytes().ok()?
                }
                _ => names.get(&(relocation.addend() as u64))?,
            };
            Some((offset as usize / 8, pointee))
        };
        Some(self.0.dynamic_relocations()?.filter_map(pointer).collect())
    }
}
