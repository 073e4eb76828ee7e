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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_admits_its_own_size_and_names_it_beyond() {
        const MIB: usize = 1024 * 1024;
        for (limit, most) in [
            (TEXT, 256 * MIB),
            (HEADERS, 65_536),
            (HEADER_NAMES, 8 * MIB),
            (OPTION_BYTES, 16 * MIB),
            (OPTIONS, 65_536),
            (EXPRESSIONS, 262_144),
            (WORD, MIB),
            (LINK_BYTES, 1024 * MIB),
        ] {
            assert!(limit.check(0).is_ok() && limit.check(most).is_ok(), "{}", limit.what);
            let error = limit.check(most + 1).unwrap_err();
            assert!(error.to_string().ends_with(&format!(" {most} {}", limit.what)));
        }
    }
}
