//! The records of a module's variables and functions.

use super::{FUNCTION, Module, VARIABLE, is_defined};
use crate::formats::bitstream::Record;

/// The places of operands that both kinds of record have.
pub(super) const NAME_OFFSET: usize = 0;
pub(super) const NAME_SIZE: usize = 1;
pub(super) const TYPE: usize = 2;
pub(super) const LINKAGE: usize = 5;

/// The places in a variable's record. A short one leaves out operands that are 0.
pub(super) mod variable {
    /// Bit 0 marks a constant, and the address space starts at bit 2.
    pub const FLAGS: usize = 3;
    /// The initialiser's number plus one, or 0.
    pub const INITIALISER: usize = 4;
    pub const VISIBILITY: usize = 8;
    pub const UNNAMED_ADDRESS: usize = 10;
    pub const EXTERNALLY_INITIALISED: usize = 11;
    pub const COMDAT: usize = 13;
}

pub(super) mod function {
    pub const CALLING_CONVENTION: usize = 3;
    pub const IS_DECLARATION: usize = 4;
    pub const ATTRIBUTES: usize = 6;
    pub const COMDAT: usize = 14;
}

pub(super) mod linkage {
    pub const EXTERNAL: u64 = 0;
    pub const APPENDING: u64 = 2;
    pub const INTERNAL: u64 = 3;
    pub const PRIVATE: u64 = 9;
    pub const AVAILABLE_EXTERNALLY: u64 = 12;
    pub const LINK_ONCE_ODR: u64 = 19;
}

const KERNEL_CONVENTION: u64 = 91;
const LDS_ADDRESS_SPACE: u64 = 3;

/// What a global value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Global {
    Declaration,
    Kernel,
    Function,
    /// A variable that a kernel or the host can write.
    Variable,
    /// A variable that always holds its initialiser. A program may compare its address.
    Constant,
    /// A constant of this module alone whose address means nothing, such as a string.
    Literal,
    /// A variable in LDS, which each workgroup has for itself.
    Shared,
    /// The list `llvm.used` or `llvm.compiler.used`. Clang puts there what the host may look up.
    UsedList,
    /// Another of LLVM's lists, such as that of the constructors.
    OtherList,
    Alias,
}

impl Module<'_> {
    pub(super) fn classify(&self, record: &Record) -> Global {
        let operand = |place: usize| record.operands.get(place).copied().unwrap_or(0);
        let is_constant =
            operand(variable::FLAGS) & 1 == 1 && operand(variable::EXTERNALLY_INITIALISED) == 0;
        let is_anonymous = operand(variable::UNNAMED_ADDRESS) != 0 || operand(NAME_SIZE) == 0;
        match record.code {
            _ if !is_defined(record) => Global::Declaration,
            FUNCTION if operand(function::CALLING_CONVENTION) == KERNEL_CONVENTION => {
                Global::Kernel
            }
            FUNCTION => Global::Function,
            VARIABLE if operand(LINKAGE) == linkage::APPENDING => match self.name(record) {
                b"llvm.used" | b"llvm.compiler.used" => Global::UsedList,
                _ => Global::OtherList,
            },
            VARIABLE if operand(variable::FLAGS) >> 2 == LDS_ADDRESS_SPACE => Global::Shared,
            VARIABLE if !is_constant => Global::Variable,
            VARIABLE if is_local(record) && is_anonymous => Global::Literal,
            VARIABLE => Global::Constant,
            _ => Global::Alias,
        }
    }
}

pub(super) fn is_local(record: &Record) -> bool {
    matches!(record.operands.get(LINKAGE), Some(&(linkage::INTERNAL | linkage::PRIVATE)))
}
