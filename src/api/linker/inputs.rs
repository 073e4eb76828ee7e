//! What a link's inputs hold. The kind of each is recognised from its bytes.

use crate::error::{ErrorKind, Result};
use crate::formats::bitcode::{self, Module};
use crate::formats::{FormatError, SPIRV_MAGIC, bundle};
use crate::model::{Target, limits};
use bstr::ByteSlice;
use object::elf::ELFMAG;
use object::read::archive::ArchiveFile;
use std::collections::HashSet;

const NOT_FOR_GPUS: FormatError = FormatError::Foreign("bitcode for AMD GPUs");
const UNKNOWN: FormatError = FormatError::Foreign(
    "bitcode, SPIR-V, a bundle of those or an archive; compile it with -fgpu-rdc",
);

/// One thing that the caller has added.
#[derive(Debug)]
pub struct Input {
    pub name: String,
    pub is_archive: bool,
    /// There is one, unless it is an archive.
    pub units: Vec<Unit>,
}

/// One module, in a version for each target that it was compiled for.
#[derive(Debug)]
pub struct Unit {
    pub name: String,
    pub versions: Vec<Version>,
    /// The bundle itself, if it has several versions for one processor.
    pub ambiguous_bundle: Option<Vec<u8>>,
}

#[derive(Debug)]
pub struct Version {
    /// `None` suits any target.
    pub target: Option<Target>,
    pub has_kernels: bool,
    pub data: Vec<u8>,
}

impl Input {
    /// `size` is the link's running total of uncompressed bytes. This input's are added to it.
    pub fn read(name: &str, data: &[u8], size: &mut usize) -> Result<Self> {
        let refuse = |name: &str, error| {
            ErrorKind::InvalidInput.because(format!("the link input '{name}' {error}"))
        };
        let is_archive = data.starts_with(&object::archive::MAGIC);
        let mut unit = |name: String, data| {
            let data = bundle::expand(data).map_err(|error| refuse(&name, error))?;
            *size += name.len() + data.len();
            limits::LINK_BYTES.check(*size)?;
            let versions = versions(&data).map_err(|error| refuse(&name, error))?;
            // An archive's member may be for the host alone.
            if versions.is_empty() && !is_archive {
                return Err(refuse(
                    &name,
                    if data.starts_with(&ELFMAG) { UNKNOWN } else { NOT_FOR_GPUS },
                ));
            }
            let targets = || versions.iter().flat_map(|version| &version.target);
            let processors: HashSet<_> = targets().map(Target::processor).collect();
            let is_ambiguous =
                data.starts_with(bundle::MAGIC) && processors.len() < targets().count();
            Ok(Unit { name, ambiguous_bundle: is_ambiguous.then(|| data.into()), versions })
        };
        if !is_archive {
            return Ok(Self {
                name: name.into(),
                is_archive,
                units: vec![unit(name.into(), data)?],
            });
        }
        let damaged = |_| refuse(name, FormatError::Damaged);
        let members = ArchiveFile::parse(data).map_err(damaged)?.members().map(|member| {
            let member = member.map_err(damaged)?;
            unit(
                format!("{name}({})", member.name().as_bstr()),
                member.data(data).map_err(damaged)?,
            )
        });
        Ok(Self { name: name.into(), is_archive, units: members.collect::<Result<_>>()? })
    }
}

/// The versions in `data` that are for AMD GPUs.
fn versions(data: &[u8]) -> Result<Vec<Version>, FormatError> {
    let entries = match data {
        _ if data.starts_with(bundle::MAGIC) => bundle::read(data)?,
        _ if data.starts_with(&ELFMAG) => bundle::read_object(data)?,
        _ => return Ok(module(data)?.into_iter().collect()),
    };
    let entry = |(target, data): (Target, _)| {
        let target = Some(target).filter(|target| !target.is_spirv());
        Ok(Version { target, ..module(data)?.ok_or(NOT_FOR_GPUS)? })
    };
    entries.into_iter().map(entry).collect()
}

/// `None` if it is for another kind of processor.
fn module(data: &[u8]) -> Result<Option<Version>, FormatError> {
    let data = bitcode::unwrap(data)?;
    let version = |target, has_kernels| Version { target, has_kernels, data: data.into() };
    if data.starts_with(SPIRV_MAGIC) {
        Ok(Some(version(None, true)))
    } else if data.starts_with(bitcode::MAGIC) {
        let module = Module::parse(data)?;
        Ok(module.is_for_amd_gpus().then(|| version(module.target(), module.has_kernels())))
    } else if is_llvm_text(data) {
        let triple = quoted_after("target triple = \"", data).unwrap_or_default();
        let processor = quoted_after("\"target-cpu\"=\"", data).and_then(|name| name.parse().ok());
        let target = processor.or_else(|| Target::from_triple(triple));
        let is_for_gpus = triple.is_empty() || Target::is_amd_triple(triple.as_bytes());
        Ok(is_for_gpus.then(|| version(target, data.contains_str(" amdgpu_kernel "))))
    } else {
        Err(UNKNOWN)
    }
}

fn is_llvm_text(data: &[u8]) -> bool {
    let starts = ["target triple", "define ", "@"];
    let is_llvms =
        |line: &[u8]| starts.iter().any(|start| line.trim_ascii_start().starts_with_str(start));
    !data.contains(&0) && data.lines().any(is_llvms)
}

/// The text from `opening` to the next quotation mark.
fn quoted_after<'a>(opening: &str, text: &'a [u8]) -> Option<&'a str> {
    text.split_once_str(opening)?.1.split_str("\"").next()?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_for_amd_gpus_gives_its_target_and_other_data_is_refused() {
        let for_gfx90a = "define amdgpu_kernel void @k() \"target-cpu\"=\"gfx90a\"";
        for (text, expected) in [
            (for_gfx90a, Some((Some("gfx90a"), true))),
            ("define void @f()", Some((None, false))),
            ("target triple = \"x86_64-pc-linux-gnu\"", None),
            ("define void @f()\0", None),
            ("int main() {}", None),
        ] {
            let input = Input::read("input", text.as_bytes(), &mut 0).ok();
            let version = input.as_ref().map(|input| &input.units[0].versions[0]);
            let found =
                version.map(|own| (own.target.as_ref().map(Target::processor), own.has_kernels));
            assert_eq!(found, expected, "{text}");
        }
    }
}
