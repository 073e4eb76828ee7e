//! Edits that let several relocatable objects link to what looks like the work of one compile.

use super::FormatError::{self, Damaged};
use super::code_object::{CodeObject, METADATA_NOTE, METADATA_OWNER};
use object::elf::{STB_WEAK, STV_HIDDEN, SectionHeader64, Sym64};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, Pod};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};

/// LLVM writes a map's keys in order too, so a note comes back as the same bytes.
type Map = BTreeMap<String, Node>;

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Node {
    Flag(bool),
    Number(u64),
    Text(String),
    List(Vec<Node>),
    Map(Map),
}

#[derive(Serialize, Deserialize)]
struct Note {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<Map>,
    /// The target, the version and any formats of `printf`.
    #[serde(flatten)]
    common: Map,
}

/// Moves all kernels' metadata to the first object, in the order of these names. The linker
/// would only put the objects' notes side by side, and many readers stop at the first.
pub fn gather_metadata(objects: &mut [Vec<u8>], order: &[&[u8]]) -> Result<(), FormatError> {
    let mut kernels = Vec::new();
    let mut common = None;
    for object in &*objects {
        let (_, note) = CodeObject::parse(object)?.metadata_note()?;
        let note: Note = rmp_serde::from_slice(note).or(Err(Damaged))?;
        if common.as_ref().is_some_and(|common| *common != note.common) {
            return Err(FormatError::Foreign("described alike in each object"));
        }
        kernels.extend(note.kernels);
        common = Some(note.common);
    }
    let places: HashMap<_, _> = order.iter().copied().zip(0..).collect();
    // The kernels that the code generator adds, to run constructors, come last.
    kernels.sort_by_key(|kernel| match kernel.get(".name") {
        Some(Node::Text(name)) => *places.get(name.as_bytes()).unwrap_or(&usize::MAX),
        _ => usize::MAX,
    });
    let note = Note { kernels, common: common.ok_or(Damaged)? };
    let mut section = elf_note(&rmp_serde::to_vec_named(&note).or(Err(Damaged))?);
    objects.iter_mut().try_for_each(|object| replace_notes(object, &std::mem::take(&mut section)))
}

fn elf_note(description: &[u8]) -> Vec<u8> {
    let owner = [METADATA_OWNER, b"\0"].concat();
    let header = [owner.len() as u32, description.len() as u32, METADATA_NOTE];
    let mut note = header.map(u32::to_le_bytes).concat();
    for part in [&owner, description] {
        note.extend(part);
        note.resize(note.len().next_multiple_of(4), 0);
    }
    note
}

/// Appends the section's new contents to the file, and points its header at them.
fn replace_notes(object: &mut Vec<u8>, contents: &[u8]) -> Result<(), FormatError> {
    let (header, _) = CodeObject::parse(object)?.metadata_note()?;
    let header_at = offset_in(object, header);
    let start = object.len().next_multiple_of(8);
    object.resize(start, 0);
    object.extend(contents);
    let header: &mut SectionHeader64<LittleEndian> = part_at(object, header_at)?;
    header.sh_offset.set(LittleEndian, start as u64);
    header.sh_size.set(LittleEndian, contents.len() as u64);
    Ok(())
}

/// Makes the chosen symbols weak and hidden, so that they neither clash nor get exported.
pub fn hide_symbols(
    object: &mut [u8],
    is_chosen: impl Fn(&[u8]) -> bool,
) -> Result<(), FormatError> {
    let elf = ElfFile64::<LittleEndian>::parse(&*object).or(Err(Damaged))?;
    let chosen = elf.symbols().filter(|symbol| symbol.name_bytes().is_ok_and(&is_chosen));
    let places: Vec<_> = chosen.map(|symbol| offset_in(object, symbol.elf_symbol())).collect();
    for place in places {
        let symbol: &mut Sym64<LittleEndian> = part_at(object, place)?;
        symbol.set_st_info(STB_WEAK, symbol.st_type());
        symbol.st_other = symbol.st_other.with_visibility(STV_HIDDEN);
    }
    Ok(())
}

fn offset_in<T>(object: &[u8], part: &T) -> usize {
    std::ptr::from_ref(part).addr() - object.as_ptr().addr()
}

fn part_at<T: Pod>(object: &mut [u8], offset: usize) -> Result<&mut T, FormatError> {
    Ok(object::from_bytes_mut(&mut object[offset..]).or(Err(Damaged))?.0)
}
