//! HIP's version, which AMD's library has built in and passes to every compile.

use serde::{Deserialize, Serialize};
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HipVersion {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl HipVersion {
    pub const fn release(major: u32, minor: u32) -> Self {
        Self { major, minor, patch: 0 }
    }

    /// The version of the installation that `library` belongs to. Its file name comes last, as in
    /// AMD's own packages it ends in a ROCm build number instead of HIP's patch number.
    pub fn of(library: &Path) -> Option<Self> {
        let library = fs::canonicalize(library).ok()?;
        let name = library.file_name()?.to_string_lossy();
        let named = name.split_once(".so.").and_then(|(_, version)| version.parse::<Self>().ok());
        let stated = |root: &Path| {
            let read = |file| fs::read_to_string(root.join(file)).ok();
            let files = ["share/hip/version", "include/hip/hip_version.h"];
            let version = files.into_iter().find_map(|file| Self::from_macros(&read(file)?));
            version.or_else(|| Self::from_pytorch(&read("version.py")?))
        };
        // A prefix such as /usr can hold the libraries of two releases.
        let fits = |version: &Self| named.is_none_or(|named| named.major == version.major);
        library.ancestors().skip(2).take(2).filter_map(stated).find(fits).or(named)
    }

    fn from_macros(text: &str) -> Option<Self> {
        let number = |name| {
            let value = text.split_once(name)?.1.trim_start_matches([' ', '\t', '=']);
            value.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        Some(Self {
            major: number("HIP_VERSION_MAJOR")?,
            minor: number("HIP_VERSION_MINOR")?,
            patch: number("HIP_VERSION_PATCH")?,
        })
    }

    fn from_pytorch(text: &str) -> Option<Self> {
        text.lines().find(|line| line.starts_with("hip"))?.split(['\'', '"']).nth(1)?.parse().ok()
    }
}

impl FromStr for HipVersion {
    type Err = std::num::ParseIntError;

    /// Numbers that are left out are zero.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text.split('-').next().unwrap_or(text).split('.').map(str::parse);
        let mut next = || numbers.next().unwrap_or(Ok(0));
        Ok(Self { major: next()?, minor: next()?, patch: next()? })
    }
}

impl fmt::Display for HipVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}
