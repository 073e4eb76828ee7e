//! As much of a code object as it takes to tell whether another has the same machine code.

use crate::Result;
use blake3::{Hash, Hasher};
use bstr::ByteSlice;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Fingerprint {
    /// Of all that the GPU and the runtime use.
    pub whole: Hash,
    /// Of each function and variable, wherever it lies.
    pub symbols: Hash,
    /// `__FILE__` has put COMGR's temporary folder, which is new each time, among the constants.
    pub holds_temporary_path: bool,
}

impl Fingerprint {
    pub fn of(code: &[u8]) -> Result<Self> {
        let elf = object::File::parse(code)?;
        let section = |name| elf.section_by_name(name).map_or(Ok(&[][..]), |found| found.data());
        let mut whole = Hasher::new();
        for name in [".text", ".rodata", ".data", ".note"] {
            whole.update(blake3::hash(section(name)?).as_bytes());
        }
        Ok(Self {
            whole: whole.finalize(),
            symbols: blake3::hash(&postcard::to_stdvec(&symbols(&elf)?)?),
            holds_temporary_path: section(".rodata")?.contains_str("/comgr-"),
        })
    }
}

/// Each symbol's bytes, without the distances to other symbols.
fn symbols<'a>(elf: &object::File<'a>) -> Result<Vec<(&'a [u8], Vec<u8>)>> {
    let mut symbols = Vec::new();
    for symbol in elf.symbols().filter(|symbol| symbol.size() > 0) {
        let name = symbol.name_bytes()?;
        let Some(section) = symbol.section_index() else { continue };
        // The two libraries lay out the variables of name expressions differently.
        if name.contains_str("__amdgcn_name_expr") {
            continue;
        }
        let bytes = elf.section_by_index(section)?.data_range(symbol.address(), symbol.size())?;
        let mut bytes = bytes.unwrap_or_default().to_vec();
        if symbol.kind() == SymbolKind::Text {
            clear_relative_addresses(&mut bytes);
        } else if name.ends_with(b".kd") {
            // A kernel's descriptor holds the distance to its instructions here.
            bytes.get_mut(16..24).unwrap_or_default().fill(0);
        }
        // Symbols of one name, such as `.str`, are numbered in the order in which they were made.
        let unnumbered =
            name.rsplit_once_str(".").filter(|(_, end)| end.iter().all(u8::is_ascii_digit));
        symbols.push((unnumbered.map_or(name, |(stem, _)| stem), bytes));
    }
    symbols.sort();
    Ok(symbols)
}

/// An address is an `s_getpc_b64`, to which `s_add_u32` and `s_addc_u32` each add a literal.
fn clear_relative_addresses(instructions: &mut [u8]) {
    // On gfx8 and 9, on gfx10, and on later ones. The masks leave out the registers.
    let is_getpc =
        |word: u32| [0xbe80_1c00, 0xbe80_1f00, 0xbe80_4700].contains(&(word & 0xff80_ffff));
    let adds_literal = |word: u32| word & 0xfd80_ff00 == 0x8000_ff00;
    let mut words = instructions.as_chunks_mut().0.iter_mut();
    let mut literals_due = 0;
    while let Some(word) = words.next().map(|bytes| u32::from_le_bytes(*bytes)) {
        if is_getpc(word) {
            literals_due = 2;
        } else if literals_due > 0
            && adds_literal(word)
            && let Some(literal) = words.next()
        {
            *literal = [0; 4];
            literals_due -= 1;
        }
    }
}
