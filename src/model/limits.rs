//! Sizes past which input is refused at once. Each is far above what programs really bring.

use crate::error::{ErrorKind, Result};

pub struct Limit {
    pub most: usize,
    what: &'static str,
}

pub const TEXT: Limit = Limit { most: 256 << 20, what: "bytes of source and headers" };
pub const HEADERS: Limit = Limit { most: 65_536, what: "headers" };
pub const HEADER_NAMES: Limit = Limit { most: 8 << 20, what: "bytes of header names" };
pub const OPTION_BYTES: Limit = Limit { most: 16 << 20, what: "bytes of options" };
pub const OPTIONS: Limit = Limit { most: 65_536, what: "options" };
pub const EXPRESSIONS: Limit = Limit { most: 262_144, what: "name expressions" };
pub const WORD: Limit = Limit { most: 1 << 20, what: "bytes in a name, expression or option" };
pub const LINK_BYTES: Limit = Limit { most: 1 << 30, what: "bytes of link inputs" };

impl Limit {
    pub fn check(&self, count: usize) -> Result<()> {
        if count > self.most {
            let cause = format!("the input is past the limit of {} {}", self.most, self.what);
            return Err(ErrorKind::InvalidInput.because(cause));
        }
        Ok(())
    }
}
