//! What a link's inputs hold, and which targets they have in common.

use crate::error::{ErrorKind, Result};
use crate::formats::bitcode::{self, Module};
use crate::formats::{FormatError, bundle};
use crate::model::names::demangle;
use crate::model::{LinkInput, Target, limits};
use bstr::ByteSlice;
use object::read::archive::ArchiveFile;

/// One module, in a version for each target that it was compiled for.
#[derive(Debug)]
pub struct Unit {
    name: String,
    versions: Vec<Version>,
}

/// One with no target fits any.
type Version = (Option<Target>, Vec<u8>);

/// The units in a file, which is told by its contents. Their bytes are added to `size`.
pub fn units(name: &str, data: &[u8], size: &mut usize) -> Result<Vec<Unit>> {
    let refuse = |name: &str, error| {
        ErrorKind::InvalidInput.because(format!("the link input '{name}' {error}"))
    };
    let mut unit = |name: String, data| {
        let data = bundle::expand(data).map_err(|error| refuse(&name, error))?;
        *size += name.len() + data.len();
        limits::LINK_BYTES.check(*size)?;
        Ok(Unit { versions: versions(&data).map_err(|error| refuse(&name, error))?, name })
    };
    if !data.starts_with(&object::archive::MAGIC) {
        return Ok(vec![unit(name.into(), data)?]);
    }
    let damaged = |_| refuse(name, FormatError::Damaged);
    let members = ArchiveFile::parse(data).map_err(damaged)?.members().map(|member| {
        let member = member.map_err(damaged)?;
        unit(format!("{name}({})", member.name().as_bstr()), member.data(data).map_err(damaged)?)
    });
    members.collect()
}

fn versions(data: &[u8]) -> Result<Vec<Version>, FormatError> {
    let for_gpus = FormatError::Foreign("bitcode for AMD GPUs");
    let module = |data| Some(Module::parse(data)?).filter(Module::is_for_amd_gpus).ok_or(for_gpus);
    if data.starts_with(bundle::MAGIC) {
        let version = |(target, data)| module(data).map(|_| (Some(target), data.to_vec()));
        let versions =
            bundle::read(data)?.into_iter().map(version).collect::<Result<Vec<_>, _>>()?;
        Some(versions).filter(|versions| !versions.is_empty()).ok_or(for_gpus)
    } else if data.starts_with(bitcode::MAGIC) {
        Ok(vec![(module(data)?.target(), data.to_vec())])
    } else if let Some(triple) = quoted_after("target triple = \"", data)
        && Target::is_amd_triple(triple.as_bytes())
    {
        // COMGR reads a module as text too.
        let processor = quoted_after("\"target-cpu\"=\"", data).and_then(|name| name.parse().ok());
        Ok(vec![(processor.or_else(|| Target::from_triple(triple)), data.to_vec())])
    } else {
        Err(FormatError::Foreign(
            "bitcode, a bundle of bitcode or an archive of those; compile it with -fgpu-rdc",
        ))
    }
}

/// The text from `opening` to the next quotation mark.
fn quoted_after<'a>(opening: &str, text: &'a [u8]) -> Option<&'a str> {
    text.split_once_str(opening)?.1.split_str("\"").next()?.to_str().ok()
}

impl Unit {
    fn targets(&self) -> impl Iterator<Item = &Target> {
        self.versions.iter().filter_map(|(target, _)| target.as_ref())
    }

    pub fn for_target(&self, wanted: &Target) -> Result<LinkInput> {
        let fits = |target: &Option<Target>| {
            target.as_ref().is_none_or(|target| target.merge(wanted).is_some())
        };
        let Some((_, data)) = self.versions.iter().find(|(target, _)| fits(target)) else {
            return Err(
                ErrorKind::Linking.because(format!("{}, not for {wanted}", self.description()))
            );
        };
        Ok(LinkInput { name: self.name.clone(), data: data.as_slice().into() })
    }

    fn description(&self) -> String {
        let targets: Vec<_> = self.targets().map(Target::to_string).collect();
        format!("'{}' is for {}", self.name, targets.join(" and "))
    }
}

/// The targets that every unit has a version for.
pub fn common_targets(units: &[Unit]) -> Result<Vec<Target>> {
    let mut bound = units.iter().filter(|unit| unit.targets().next().is_some());
    let unknown = || ErrorKind::Linking.because("there is no GPU, and no input names a target");
    let first = bound.next().ok_or_else(unknown)?;
    let mut common: Vec<_> = first.targets().cloned().collect();
    for unit in bound {
        common = common
            .iter()
            .filter_map(|so_far| unit.targets().find_map(|own| own.merge(so_far)))
            .collect();
        if common.is_empty() {
            let cause = format!(
                "the inputs have mixed targets: {}, but {}",
                first.description(),
                unit.description()
            );
            return Err(ErrorKind::Linking.because(cause));
        }
    }
    Ok(common)
}

/// Notes that name the inputs behind the undefined and duplicate symbols of a failed link's log.
pub fn blame(log: &str, inputs: &[LinkInput]) -> String {
    let is_undefined = |name: &str| log.contains(&format!("symbol: {name}\n"));
    let mut notes = String::new();
    for input in inputs {
        for symbol in Module::parse(&input.data).iter().flat_map(Module::symbols) {
            let mangled = symbol.name.to_str_lossy();
            let name = demangle(&mangled, &Default::default());
            if symbol.is_defined && log.contains(&format!("'{mangled}': symbol multiply defined")) {
                notes += &format!("note: '{name}' is defined in '{}'\n", input.name);
            } else if !symbol.is_defined && (is_undefined(&name) || is_undefined(&mangled)) {
                notes += &format!("note: '{name}' is needed by '{}'\n", input.name);
            }
        }
    }
    notes
}
