//! LLVM's bitstream container, which holds bitcode.

use super::FormatError::{self, Damaged};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

type Result<T> = std::result::Result<T, FormatError>;

/// A block that has not been read yet. Its range counts bytes from the start of the stream.
#[derive(Clone, Debug)]
pub struct Block<'a> {
    pub id: u64,
    pub range: Range<usize>,
    /// How many records of the enclosing block come before it.
    pub records_before: usize,
    stream: &'a [u8],
    abbreviation_width: u32,
}

#[derive(Debug, Default)]
pub struct Record<'a> {
    pub code: u64,
    pub operands: Vec<u64>,
    pub blob: &'a [u8],
}

/// What lies directly in a block, in order.
#[derive(Debug, Default)]
pub struct Contents<'a> {
    pub blocks: Vec<Block<'a>>,
    pub records: Vec<Record<'a>>,
    /// From the block-info block here, or else from the one that holds for this block.
    info: Arc<BlockInfo>,
}

/// Where the first top-level block with this id ends, in a stream that other bytes may follow.
pub fn end_of_block(stream: &[u8], id: u64) -> Result<usize> {
    let mut bits = Bits { bytes: stream, position: 32 };
    while bits.fixed(PLAIN_WIDTH)? == ENTER_BLOCK {
        let block = bits.skip_block(stream)?;
        if block.id == id {
            return Ok(block.range.end);
        }
    }
    Err(Damaged)
}

/// The top level of a stream, which follows four bytes of magic.
pub fn top_level(stream: &[u8]) -> Result<Contents<'_>> {
    let mut bits = Bits { bytes: stream, position: 32 };
    let mut contents = Contents::default();
    // Archives and wrappers pad a stream with a few bytes.
    while bits.left() >= 64 && bits.fixed(PLAIN_WIDTH)? == ENTER_BLOCK {
        contents.blocks.push(bits.skip_block(stream)?);
    }
    contents.with_info(&Arc::default())
}

/// The width of abbreviation ids at the top level. It also suits a block with no abbreviations.
const PLAIN_WIDTH: u32 = 2;

const END_BLOCK: u64 = 0;
const ENTER_BLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const PLAIN_RECORD: u64 = 3;
const BLOCK_INFO: u64 = 0;
/// In a block-info block, this record says which id the next abbreviations are for.
const SET_BLOCK_ID: u64 = 1;

#[derive(Clone, Copy, Debug)]
enum Operand {
    Literal(u64),
    Fixed(u32),
    Variable(u32),
    Char6,
    Array,
    Blob,
}

type Abbreviation = Vec<Operand>;

/// The abbreviations that every block with a given id starts with.
type BlockInfo = HashMap<u64, Vec<Abbreviation>>;

impl<'a> Contents<'a> {
    /// Reads the first block with this id.
    pub fn enter(&self, id: u64) -> Result<Contents<'a>> {
        self.enter_each(id).next().ok_or(Damaged)?
    }

    pub fn enter_each(&self, id: u64) -> impl Iterator<Item = Result<Contents<'a>>> {
        let inherited = self.info.get(&id).map_or(&[][..], Vec::as_slice);
        let blocks = self.blocks.iter().filter(move |block| block.id == id);
        blocks.map(move |block| block.read(inherited, None)?.with_info(&self.info))
    }

    fn with_info(self, outer: &Arc<BlockInfo>) -> Result<Self> {
        let Some(block) = self.blocks.iter().find(|block| block.id == BLOCK_INFO) else {
            return Ok(Self { info: outer.clone(), ..self });
        };
        let mut info = BlockInfo::new();
        block.read(&[], Some(&mut info))?;
        Ok(Self { info: info.into(), ..self })
    }

    pub fn record(&self, code: u64) -> Option<&Record<'a>> {
        self.records.iter().find(|record| record.code == code)
    }
}

impl<'a> Block<'a> {
    /// The abbreviations that a block-info block defines are for other blocks, and go to `info`.
    fn read(
        &self,
        inherited: &[Abbreviation],
        mut info: Option<&mut BlockInfo>,
    ) -> Result<Contents<'a>> {
        let mut own = Vec::new();
        let mut described = None;
        let bytes = &self.stream[..self.range.end];
        let mut bits = Bits { bytes, position: self.range.start * 8 };
        let mut contents = Contents::default();
        // Operands can take no bits at all, so a small block could otherwise fill the memory.
        let mut operand_budget = bits.left() * 4;
        loop {
            let record = match bits.fixed(self.abbreviation_width)? {
                END_BLOCK => return Ok(contents),
                ENTER_BLOCK => {
                    let records_before = contents.records.len();
                    contents.blocks.push(Block { records_before, ..bits.skip_block(self.stream)? });
                    continue;
                }
                DEFINE_ABBREVIATION => {
                    let abbreviation = bits.abbreviation()?;
                    match &mut info {
                        None => own.push(abbreviation),
                        Some(info) => {
                            info.entry(described.ok_or(Damaged)?).or_default().push(abbreviation);
                        }
                    }
                    continue;
                }
                PLAIN_RECORD => bits.plain_record()?,
                id => {
                    let mut abbreviations = inherited.iter().chain(&own);
                    bits.record(abbreviations.nth(id as usize - 4).ok_or(Damaged)?)?
                }
            };
            if record.code == SET_BLOCK_ID {
                described = record.operands.first().copied();
            }
            operand_budget = operand_budget.checked_sub(record.operands.len()).ok_or(Damaged)?;
            contents.records.push(record);
        }
    }
}

struct Bits<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Bits<'a> {
    fn left(&self) -> usize {
        (self.bytes.len() * 8).saturating_sub(self.position)
    }

    fn fixed(&mut self, width: u32) -> Result<u64> {
        if width > 32 || width as usize > self.left() {
            return Err(Damaged);
        }
        let rest = self.bytes.get(self.position / 8..).ok_or(Damaged)?;
        let word = match rest.first_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None => rest.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)),
        };
        let value = word >> (self.position % 8) & ((1 << width) - 1);
        self.position += width as usize;
        Ok(value)
    }

    fn variable(&mut self, width: u32) -> Result<u64> {
        let (mut value, mut shift) = (0, 0);
        while width > 1 && shift < 64 {
            let chunk = self.fixed(width)?;
            value |= (chunk & ((1 << (width - 1)) - 1)) << shift;
            if chunk >> (width - 1) == 0 {
                return Ok(value);
            }
            shift += width - 1;
        }
        Err(Damaged)
    }

    /// A count of things that each take at least one bit.
    fn count(&mut self, width: u32) -> Result<usize> {
        usize::try_from(self.variable(width)?).ok().filter(|n| *n <= self.left()).ok_or(Damaged)
    }

    /// Passes over `length` bytes that start and end on a 32-bit boundary.
    fn skip_aligned(&mut self, length: usize) -> Result<Range<usize>> {
        let start = self.position.next_multiple_of(32) / 8;
        self.position = (start + length).next_multiple_of(4) * 8;
        (start + length <= self.bytes.len()).then_some(start..start + length).ok_or(Damaged)
    }

    fn skip_block(&mut self, stream: &'a [u8]) -> Result<Block<'a>> {
        let id = self.variable(8)?;
        let abbreviation_width = u32::try_from(self.variable(4)?).or(Err(Damaged))?;
        self.skip_aligned(0)?;
        let words = self.fixed(32)? as usize;
        let range = self.skip_aligned(words * 4)?;
        Ok(Block { id, range, records_before: 0, stream, abbreviation_width })
    }

    fn abbreviation(&mut self) -> Result<Abbreviation> {
        let count = self.count(5)?;
        let mut operand = || {
            if self.fixed(1)? == 1 {
                return Ok(Operand::Literal(self.variable(8)?));
            }
            Ok(match self.fixed(3)? {
                encoding @ (1 | 2) => match u32::try_from(self.variable(5)?).or(Err(Damaged))? {
                    0 => Operand::Literal(0),
                    width if encoding == 1 => Operand::Fixed(width),
                    width => Operand::Variable(width),
                },
                3 => Operand::Array,
                4 => Operand::Char6,
                5 => Operand::Blob,
                _ => return Err(Damaged),
            })
        };
        (0..count).map(|_| operand()).collect()
    }

    fn scalar(&mut self, operand: Operand) -> Result<u64> {
        const CHAR6: &[u8; 64] =
            b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";
        match operand {
            Operand::Literal(value) => Ok(value),
            Operand::Fixed(width) => self.fixed(width),
            Operand::Variable(width) => self.variable(width),
            Operand::Char6 => Ok(CHAR6[self.fixed(6)? as usize].into()),
            Operand::Array | Operand::Blob => Err(Damaged),
        }
    }

    fn plain_record(&mut self) -> Result<Record<'a>> {
        let code = self.variable(6)?;
        let operands = (0..self.count(6)?).map(|_| self.variable(6)).collect::<Result<_>>()?;
        Ok(Record { code, operands, blob: &[] })
    }

    fn record(&mut self, abbreviation: &[Operand]) -> Result<Record<'a>> {
        let mut layout = abbreviation.iter().copied();
        let code = self.scalar(layout.next().ok_or(Damaged)?)?;
        let mut record = Record { code, ..Record::default() };
        while let Some(operand) = layout.next() {
            match operand {
                Operand::Array => {
                    let element = layout.next().ok_or(Damaged)?;
                    for _ in 0..self.count(6)? {
                        record.operands.push(self.scalar(element)?);
                    }
                }
                Operand::Blob => {
                    let length = self.count(6)?;
                    record.blob = &self.bytes[self.skip_aligned(length)?];
                }
                scalar => record.operands.push(self.scalar(scalar)?),
            }
        }
        Ok(record)
    }
}

/// Writes a stream of plain records and copied blocks.
pub struct Writer {
    bytes: Vec<u8>,
    position: usize,
}

impl Writer {
    pub fn new(magic: &[u8]) -> Self {
        Self { bytes: magic.into(), position: magic.len() * 8 }
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }

    /// Fills the stream up to `size` bytes, a multiple of 4, with a block that readers skip. `None`
    /// if there is no room for one: LLVM refuses to skip an empty block at the end.
    pub fn padded_to(mut self, size: usize) -> Option<Vec<u8>> {
        const UNKNOWN_BLOCK: u64 = 100;
        self.nest(UNKNOWN_BLOCK, PLAIN_WIDTH, |writer| {
            writer.bytes.resize(size.max(writer.bytes.len() + 4), 0);
        });
        (self.bytes.len() == size).then_some(self.bytes)
    }

    pub fn record(&mut self, code: u64, operands: &[u64]) {
        self.fixed(PLAIN_RECORD, PLAIN_WIDTH);
        for value in [code, operands.len() as u64].iter().chain(operands) {
            self.variable(*value, 6);
        }
    }

    pub fn copy(&mut self, block: &Block) {
        self.nest(block.id, block.abbreviation_width, |writer| {
            writer.bytes.extend(&block.stream[block.range.clone()]);
            writer.position = writer.bytes.len() * 8;
        });
    }

    pub fn block(&mut self, id: u64, fill: impl FnOnce(&mut Self)) {
        self.nest(id, PLAIN_WIDTH, |writer| {
            fill(writer);
            writer.fixed(END_BLOCK, PLAIN_WIDTH);
            writer.align();
        });
    }

    fn nest(&mut self, id: u64, abbreviation_width: u32, fill: impl FnOnce(&mut Self)) {
        self.fixed(ENTER_BLOCK, PLAIN_WIDTH);
        self.variable(id, 8);
        self.variable(abbreviation_width.into(), 4);
        self.align();
        self.fixed(0, 32);
        let start = self.bytes.len();
        fill(self);
        let words = ((self.bytes.len() - start) / 4) as u32;
        self.bytes[start - 4..start].copy_from_slice(&words.to_le_bytes());
    }

    fn align(&mut self) {
        self.fixed(0, (self.position.next_multiple_of(32) - self.position) as u32);
    }

    fn variable(&mut self, mut value: u64, width: u32) {
        let more = 1 << (width - 1);
        while value >= more {
            self.fixed(value | more, width);
            value >>= width - 1;
        }
        self.fixed(value, width);
    }

    fn fixed(&mut self, value: u64, width: u32) {
        let size = (self.position + width as usize).div_ceil(8);
        self.bytes.resize(size.max(self.bytes.len()), 0);
        for bit in 0..width {
            let (byte, shift) = (&mut self.bytes[self.position / 8], self.position % 8);
            *byte = *byte & !(1 << shift) | ((value >> bit & 1) as u8) << shift;
            self.position += 1;
        }
    }
}
