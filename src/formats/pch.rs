//! Two edits to clang's precompiled headers. The format is private to clang, so no edited header
//! is used before it has given the same module as a plain compile.

use super::FormatError::{self, Damaged};
use super::bitstream::{self, Contents, Record};

const AST_BLOCK: u64 = 8;
const SOURCE_MANAGER_BLOCK: u64 = 9;

const DECLARATION_OFFSETS: u64 = 2;
const EAGER_DECLARATIONS: u64 = 6;
const TOP_LEVEL_DECLARATIONS: u64 = 22;
const DECLARATIONS_TO_CHECK: u64 = 64;
/// Clang skips a record that it does not know. This code takes as many bits as the one above.
const UNKNOWN_RECORD: u64 = 1023;

const FILE_ENTRY: u64 = 1;
const BUFFER_ENTRY: u64 = 2;
const EXPANSION_ENTRY: u64 = 5;

/// Makes a compile with this header emit functions in the order of a plain one, and sooner.
///
/// - Clang lists the definitions that it must emit by their ids, so those inside a namespace or
///   `extern "C"` come late and would move in the code. They are put in source order.
/// - It also lists every inline function, to load them all at the end of each compile in search
///   of deferred errors. It stores no such errors, so that list is hidden.
pub fn tune(pch: &mut [u8]) -> Result<(), FormatError> {
    let ast = bitstream::top_level(pch)?.enter(AST_BLOCK)?;
    let mut edits = Vec::new();
    if let Some(eager) = ast.record(EAGER_DECLARATIONS) {
        edits.push((eager.plain_at, eager.code, in_source_order(&ast, &eager.operands)?));
    }
    if let Some(to_check) = ast.record(DECLARATIONS_TO_CHECK) {
        edits.push((to_check.plain_at, UNKNOWN_RECORD, to_check.operands.clone()));
    }
    for (position, code, operands) in edits {
        bitstream::overwrite_record(pch, position.ok_or(Damaged)?, code, &operands);
    }
    Ok(())
}

fn in_source_order(ast: &Contents, ids: &[u64]) -> Result<Vec<u64>, FormatError> {
    let table = ast.record(DECLARATION_OFFSETS).ok_or(Damaged)?;
    let count = *table.operands.first().ok_or(Damaged)? as usize;
    let row_size = table.blob.len().checked_div(count).filter(|size| *size >= 4).ok_or(Damaged)?;
    // Clang 19 widened ids, and gave the rows' locations the records' encoding.
    let is_wide = row_size >= 16;
    let first_id =
        if is_wide { first_declaration_id(ast).ok_or(Damaged)? } else { FIRST_NARROW_ID };
    let sources = Sources::new(&ast.enter(SOURCE_MANAGER_BLOCK)?.records);
    let place = |id: u64| {
        let row = table.blob.chunks(row_size).nth(id.checked_sub(first_id)? as usize)?;
        let raw = u32::from_le_bytes(*row.first_chunk()?);
        Some((sources.place(if is_wide { offset(raw.into()) } else { raw & !MACRO_BIT }), id))
    };
    let mut places =
        ids.iter().map(|id| place(*id).ok_or(Damaged)).collect::<Result<Vec<_>, _>>()?;
    places.sort_by(|(left, _), (right, _)| left.cmp(right));
    Ok(places.into_iter().map(|(_, id)| id).collect())
}

/// Ids start after those of clang's predefined declarations. Clang 17 and 18 have this many.
const FIRST_NARROW_ID: u64 = 18;

/// In later releases the number varies. But there, unlike before, the other children of the
/// translation unit take the first ids, in order.
fn first_declaration_id(ast: &Contents) -> Option<u64> {
    const ID_SIZE: usize = 8;
    let kinds_and_ids = ast.record(TOP_LEVEL_DECLARATIONS)?.blob.chunks_exact(2 * ID_SIZE);
    let id = |pair: &[u8]| Some(u64::from(u32::from_le_bytes(*pair[ID_SIZE..].first_chunk()?)));
    let ids = kinds_and_ids.filter_map(id);
    let last = ids.clone().max()?;
    Some(ids.rfold(last, |lowest, id| if id + 1 == lowest { id } else { lowest }))
}

const MACRO_BIT: u32 = 1 << 31;

/// Records keep a location's macro bit at the bottom.
fn offset(location: u64) -> u32 {
    location as u32 >> 1
}

/// The files and macro expansions of a translation unit. Each owns a range of offsets.
struct Sources(Vec<Entry>);

struct Entry {
    start: u32,
    /// Where it was included or expanded, or 0.
    parent: u32,
    /// The buffer of forced includes comes before the main file, though its offsets follow.
    is_buffer: bool,
}

impl Sources {
    fn new(records: &[Record]) -> Self {
        // Some releases store an expansion's locations as differences, where 1 means none.
        let is_delta =
            records.iter().any(|r| r.code == EXPANSION_ENTRY && r.operands.get(3) == Some(&1));
        let entry = |record: &Record| {
            let parent = match (record.code, &record.operands[..]) {
                (FILE_ENTRY | BUFFER_ENTRY, [_, included_at, ..]) => *included_at,
                (EXPANSION_ENTRY, [_, spelling, start, ..]) if is_delta => {
                    let zigzag = start.wrapping_sub(1);
                    spelling.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg())
                }
                (EXPANSION_ENTRY, [_, _, start, ..]) => *start,
                _ => return None,
            };
            // The first two offsets are reserved, and not counted in the records.
            let start = (record.operands[0] as u32).wrapping_add(2);
            Some(Entry { start, parent: offset(parent), is_buffer: record.code == BUFFER_ENTRY })
        };
        Self(records.iter().filter_map(entry).collect())
    }

    /// A value that orders offsets as the parser met them.
    fn place(&self, mut offset: u32) -> Vec<u32> {
        let mut chain = vec![offset];
        while let Some(entry) = self.0[..self.0.partition_point(|e| e.start <= offset)].last() {
            if entry.parent == 0 || entry.parent >= offset {
                chain.push(u32::from(!entry.is_buffer));
                break;
            }
            offset = entry.parent;
            chain.push(offset);
        }
        chain.reverse();
        chain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Orders `ids`, of a header of one file whose declarations lie at these offsets.
    fn ordered(is_wide: bool, offsets: &[u32], children: &[u64], ids: &[u64]) -> Vec<u64> {
        let mut writer = bitstream::Writer::new(b"CPCH");
        writer.block(SOURCE_MANAGER_BLOCK, |sources| sources.record(FILE_ENTRY, &[0, 0]));
        let stream = writer.finish();
        let (row_size, id_size, shift) = if is_wide { (16, 8, 1) } else { (12, 4, 0) };
        let bytes = |number: u64, size| u128::from(number).to_le_bytes()[..size].to_vec();
        let rows = offsets.iter().flat_map(|offset| bytes((offset << shift).into(), row_size));
        let pairs = children.iter().flat_map(|id| [bytes(31, id_size), bytes(*id, id_size)]);
        let (rows, pairs): (Vec<_>, Vec<_>) = (rows.collect(), pairs.flatten().collect());

        let mut ast = bitstream::top_level(&stream).unwrap();
        let operands = vec![offsets.len() as u64];
        ast.records = vec![
            Record { code: DECLARATION_OFFSETS, operands, blob: &rows, plain_at: None },
            Record { code: TOP_LEVEL_DECLARATIONS, blob: &pairs, ..Record::default() },
        ];
        in_source_order(&ast, ids).unwrap()
    }

    #[test]
    fn declarations_get_their_source_order_in_clang_18s_format() {
        // Clang 18 has given out some ids, here 18 and 19, before it numbers the children.
        let offsets = [500, 600, 100, 300, 200];
        assert_eq!(ordered(false, &offsets, &[6, 7, 15, 9, 20, 21], &[20, 21, 22]), [20, 22, 21]);
    }

    #[test]
    fn declarations_get_their_source_order_whatever_the_first_id_of_a_later_format() {
        for first in [18, 21] {
            let [a, b, c] = [first, first + 1, first + 2];
            assert_eq!(
                ordered(true, &[100, 300, 200], &[6, 7, 15, 9, a, b], &[a, b, c]),
                [a, c, b]
            );
        }
    }
}
