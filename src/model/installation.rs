//! An installed ROCm, as a request names it.

use bstr::BString;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// A COMGR and the built-in header that was released with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installation {
    pub comgr: BString,
    pub comgr_size: u64,
    /// The library that holds the built-in header.
    pub header_library: BString,
    pub hip_version: HipVersion,
    /// `LD_LIBRARY_PATH`, which decides where COMGR's own dependencies are found.
    pub library_path: BString,
    /// The step of the search that led here.
    pub found_by: String,
}

/// HIP's version, which AMD's library has built in and passes to every compile.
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

    /// Whether the suite has run on a release as new as this.
    pub fn is_tested(self) -> bool {
        (self.major, self.minor) <= super::assumptions::TESTED_HIP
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_patch_of_the_last_tested_release_counts_as_tested() {
        let (major, minor) = crate::model::assumptions::TESTED_HIP;
        assert!(HipVersion { major, minor, patch: 1 }.is_tested());
        assert!(!HipVersion::release(major, minor + 1).is_tested());
    }

    #[test]
    fn a_version_may_lack_numbers_and_have_a_suffix() {
        for (text, expected) in
            [("7.2.53211-abc", Some("7.2.53211")), ("6", Some("6.0.0")), ("7.x", None), ("", None)]
        {
            let version = text.parse::<HipVersion>().ok().map(|version| version.to_string());
            assert_eq!(version.as_deref(), expected, "{text}");
        }
    }
}
