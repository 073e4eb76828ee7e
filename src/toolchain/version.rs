//! Where an installation states HIP's version.

use crate::model::HipVersion;
use std::fs;
use std::path::Path;

impl HipVersion {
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
