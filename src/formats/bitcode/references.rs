//! Which of a module's values refer to which. The numbers are those of `LLVMBitCodes.h`.

use super::global::{self, Global, TYPE, function, variable};
use super::{
    AGGREGATE, CAST, CONSTANTS_BLOCK, FUNCTION_BLOCK, INLINE_ASSEMBLY, Inlining, Module, SET_TYPE,
    VARIABLE,
};
use crate::formats::FormatError::{self, Damaged};
use crate::formats::bitstream::{Contents, Record};

type Result<T> = std::result::Result<T, FormatError>;

const UNKNOWN: FormatError = FormatError::Foreign("made of instructions that we know");

const TYPE_BLOCK: u64 = 17;
const TYPE_COUNT: u64 = 1;
const VOID_TYPE: u64 = 2;
const METADATA_TYPE: u64 = 16;
const STRUCT_NAME: u64 = 19;
const FUNCTION_TYPE: u64 = 21;

const RETURN: u64 = 10;
const BRANCH: u64 = 11;
const SWITCH: u64 = 12;
const UNREACHABLE: u64 = 15;
const PHI: u64 = 16;
const CALL: u64 = 34;
/// In a call's second operand, this bit says that fast-math flags follow.
const HAS_FAST_MATH_FLAGS: u64 = 1 << 17;

/// A global or a constant that lies outside all functions. Others refer to it by its index.
#[derive(Debug, Default)]
pub struct Value<'a> {
    pub name: &'a [u8],
    /// `None` for a constant, such as an initialiser.
    pub global: Option<Global>,
    /// Other modules cannot name it.
    pub is_local: bool,
    pub instructions: u64,
    /// One for each direct call.
    pub callees: Vec<usize>,
    /// What it uses in any other way. The target of an alias is not recorded.
    pub operands: Vec<usize>,
    pub has_indirect_call: bool,
    /// It has a branch that leads back.
    pub has_loop: bool,
    pub inlining: Inlining,
}

impl<'a> Module<'a> {
    /// The globals in the module's order, and then its constants.
    pub fn values(&self) -> Result<Vec<Value<'a>>> {
        let mut values = Vec::new();
        for record in self.globals() {
            let initialiser = record.operands.get(variable::INITIALISER);
            let initialiser = initialiser.filter(|id| record.code == VARIABLE && **id > 0);
            values.push(Value {
                name: self.name(record),
                global: Some(self.classify(record)),
                is_local: global::is_local(record),
                operands: initialiser.map(|id| *id as usize - 1).into_iter().collect(),
                ..Value::default()
            });
        }
        for constant in constants(&self.contents)? {
            values.push(Value { operands: constant_operands(&constant)?, ..Value::default() });
        }
        let module_values = values.len();
        if values.iter().flat_map(|value| &value.operands).any(|id| *id >= module_values) {
            return Err(Damaged);
        }

        let mut types = self.contents.enter(TYPE_BLOCK)?.records;
        types.retain(|record| !matches!(record.code, TYPE_COUNT | STRUCT_NAME));
        let mut bodies = self.contents.enter_each(FUNCTION_BLOCK);
        let inlinings = self.inlinings();
        for (record, value) in self.globals().zip(&mut values) {
            if let Some(Global::Kernel | Global::Function) = value.global {
                let attributes = record.operands.get(function::ATTRIBUTES).ok_or(Damaged)?;
                value.inlining = *inlinings.get(*attributes as usize).ok_or(Damaged)?;
                let signature = Signature::new(&types, record.operands[TYPE])?;
                let next = module_values + signature.parameters.len();
                let reader = BodyReader { types: &types, module_values, next, function: value };
                reader.read(&bodies.next().ok_or(Damaged)??)?;
            }
        }
        Ok(values)
    }
}

/// Marks each of `count` nodes that is a root, or that `edges` leads to from one.
pub fn reach<'a, Edges: IntoIterator<Item = &'a usize>>(
    count: usize,
    roots: impl IntoIterator<Item = usize>,
    edges: impl Fn(usize) -> Edges,
) -> Vec<bool> {
    let mut is_reached = vec![false; count];
    let mut pending = Vec::from_iter(roots);
    while let Some(node) = pending.pop() {
        if !std::mem::replace(&mut is_reached[node], true) {
            pending.extend(edges(node));
        }
    }
    is_reached
}

fn constants<'a>(block: &Contents<'a>) -> Result<Vec<Record<'a>>> {
    let mut constants = Vec::new();
    for block in block.enter_each(CONSTANTS_BLOCK) {
        constants.extend(block?.records.into_iter().filter(|record| record.code != SET_TYPE));
    }
    Ok(constants)
}

/// The numbers of the values that a constant is made of.
fn constant_operands(constant: &Record) -> Result<Vec<usize>> {
    let (first, step, most) = match constant.code {
        // Null, undef, numbers, strings, arrays of numbers and poison.
        2..=6 | 8 | 9 | 22 | 26 | INLINE_ASSEMBLY => (0, 1, 0),
        AGGREGATE => (0, 1, usize::MAX),
        CAST => (2, 1, 1),
        // A binary operation or a comparison.
        10 | 17 => (1, 1, 2),
        // Each form of getelementptr has its own header, and then pairs of a type and a value.
        12 | 20 => (2, 2, usize::MAX),
        24 | 32 => (3, 2, usize::MAX),
        31 => (6, 2, usize::MAX),
        _ => return Err(UNKNOWN),
    };
    let operands = constant.operands.iter().skip(first).step_by(step).take(most);
    Ok(operands.map(|id| *id as usize).collect())
}

struct Signature<'a> {
    has_result: bool,
    parameters: &'a [u64],
}

impl<'a> Signature<'a> {
    fn new(types: &'a [Record], id: u64) -> Result<Self> {
        let record = types.get(id as usize).filter(|record| record.code == FUNCTION_TYPE);
        let [_, result, parameters @ ..] = &record.ok_or(Damaged)?.operands[..] else {
            return Err(Damaged);
        };
        Ok(Self { has_result: !is_type(types, *result, VOID_TYPE), parameters })
    }
}

fn is_type(types: &[Record], id: u64, code: u64) -> bool {
    types.get(id as usize).is_some_and(|record| record.code == code)
}

/// What an operand of an instruction's record is.
#[derive(Clone, Copy)]
enum Field {
    /// A value, as its distance from the instruction.
    Plain,
    /// The same, but a value that comes later has its type after it.
    Typed,
    /// Typed values, up to the end of the record.
    Rest,
    NoValue,
}

/// An instruction's leading operands, which hold all its values, and whether it has a result.
fn layout(code: u64) -> Result<(&'static [Field], bool)> {
    use Field::*;
    Ok(match code {
        // cast, load, extractvalue, atomic load, unary operation, freeze
        3 | 20 | 26 | 41 | 56 | 58 => (&[Typed], true),
        // binary operation, comparison
        2 | 28 => (&[Typed, Plain], true),
        // extractelement, insertvalue, atomicrmw
        6 | 27 | 59 => (&[Typed, Typed], true),
        // insertelement, select
        7 | 29 => (&[Typed, Plain, Typed], true),
        // shufflevector
        8 => (&[Typed, Plain, Plain], true),
        // cmpxchg
        46 => (&[Typed, Typed, Plain], true),
        // getelementptr
        43 => (&[NoValue, NoValue, Rest], true),
        // va_arg
        23 => (&[NoValue, Plain], true),
        // alloca
        19 => (&[], true),
        // store, atomic store
        44 | 45 => (&[Typed, Typed], false),
        RETURN => (&[Rest], false),
        BRANCH => (&[NoValue, NoValue, Plain], false),
        SWITCH => (&[NoValue, Plain], false),
        // the operand bundle of the next call
        55 => (&[NoValue, Rest], false),
        // the count of blocks, fence
        1 | 36 | UNREACHABLE => (&[], false),
        _ => return Err(UNKNOWN),
    })
}

/// Whether a block ends with a branch to itself or to an earlier one, as one in every loop does.
fn has_loop(body: &Contents) -> bool {
    let ends_block =
        |record: &&Record| matches!(record.code, RETURN | BRANCH | SWITCH | UNREACHABLE);
    body.records.iter().filter(ends_block).zip(0..).any(|(end, block)| {
        let (first, step, most) = match end.code {
            BRANCH => (0, 1, 2),
            SWITCH => (2, 2, usize::MAX),
            _ => (0, 1, 0),
        };
        end.operands.iter().skip(first).step_by(step).take(most).any(|target| *target <= block)
    })
}

type Operands<'a> = std::iter::Copied<std::slice::Iter<'a, u64>>;

/// A function's values are numbered after the module's: arguments, constants, then results.
struct BodyReader<'r, 'a> {
    types: &'r [Record<'a>],
    module_values: usize,
    /// The number that the next value gets.
    next: usize,
    function: &'r mut Value<'a>,
}

impl BodyReader<'_, '_> {
    fn read(mut self, body: &Contents) -> Result<()> {
        const DEBUG_LOCATIONS: [u64; 2] = [33, 35];
        let mut assembly = Vec::new();
        for constant in constants(body)? {
            assembly.extend((constant.code == INLINE_ASSEMBLY).then_some(self.next));
            constant_operands(&constant)?.into_iter().for_each(|id| self.uses(id));
            self.next += 1;
        }
        for record in body.records.iter().filter(|record| !DEBUG_LOCATIONS.contains(&record.code)) {
            let mut operands = record.operands.iter().copied();
            let has_result = match record.code {
                CALL => self.call(&mut operands, &assembly)?,
                PHI => self.phi(&record.operands),
                code => {
                    let (fields, has_result) = layout(code)?;
                    fields.iter().for_each(|field| self.operand(*field, &mut operands));
                    has_result
                }
            };
            self.next += usize::from(has_result);
            self.function.instructions += 1;
        }
        self.function.has_loop = has_loop(body);
        Ok(())
    }

    /// Like `phi`, it tells whether the instruction has a result.
    fn call(&mut self, operands: &mut Operands, assembly: &[usize]) -> Result<bool> {
        let flags = operands.nth(1).ok_or(Damaged)?;
        let signature = operands.nth(usize::from(flags & HAS_FAST_MATH_FLAGS != 0));
        let signature = Signature::new(self.types, signature.ok_or(Damaged)?)?;
        match self.typed(operands).ok_or(Damaged)? {
            callee if callee < self.module_values => self.function.callees.push(callee),
            callee if assembly.binary_search(&callee).is_ok() => {}
            _ => self.function.has_indirect_call = true,
        }
        for parameter in signature.parameters {
            let is_metadata = is_type(self.types, *parameter, METADATA_TYPE);
            self.operand(if is_metadata { Field::NoValue } else { Field::Plain }, operands);
        }
        self.operand(Field::Rest, operands);
        Ok(signature.has_result)
    }

    /// After the type come pairs of a distance, with its sign in bit 0, and a block.
    fn phi(&mut self, operands: &[u64]) -> bool {
        for pair in operands.get(1..).unwrap_or_default().chunks_exact(2) {
            if pair[0] & 1 == 0 {
                self.uses(self.at(pair[0] >> 1));
            }
        }
        true
    }

    fn operand(&mut self, field: Field, operands: &mut Operands) {
        let id = match field {
            Field::Plain => operands.next().map(|distance| self.at(distance)),
            Field::Typed => self.typed(operands),
            Field::NoValue => operands.next().and(None),
            Field::Rest => {
                while let Some(id) = self.typed(operands) {
                    self.uses(id);
                }
                None
            }
        };
        id.into_iter().for_each(|id| self.uses(id));
    }

    fn typed(&self, operands: &mut Operands) -> Option<usize> {
        let id = self.at(operands.next()?);
        if id >= self.next {
            operands.next();
        }
        Some(id)
    }

    /// The distance to a later value wraps around in 32 bits.
    fn at(&self, distance: u64) -> usize {
        (self.next as u32).wrapping_sub(distance as u32) as usize
    }

    fn uses(&mut self, id: usize) {
        if id < self.module_values {
            self.function.operands.push(id);
        }
    }
}
