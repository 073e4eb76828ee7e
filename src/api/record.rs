//! The files that `HIPRTC_RECORD_DIR` collects and `hiprtc replay` reads.
//!
//! Users keep these, so every later release must read each format. A file is one MessagePack map.

use super::{Linker, Program, Report};
use crate::codec::os_bytes;
use crate::error::{ErrorKind, Result};
use crate::host::{context, journal};
use crate::model::{Context, Link, Source, Target};
use crate::settings::{Settings, variable};
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

pub const EXTENSION: &str = "hiprtc";
const FORMAT: u32 = 1;

/// The variables that are recorded. Those that say where ROCm lies belong to the machine.
pub const VARIABLES: [&str; 7] = [
    context::COMPILE_OPTIONS,
    context::LINK_OPTIONS,
    context::WORKGROUP_MODE,
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "SOURCE_DATE_EPOCH",
];

#[derive(Serialize, Deserialize)]
pub struct Record {
    format: u32,
    pub working_folder: Option<BString>,
    pub variables: BTreeMap<String, BString>,
    targets: Vec<String>,
    call: Call,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Call {
    Compile {
        name: BString,
        source: BString,
        headers: BTreeMap<BString, BString>,
        name_expressions: Vec<BString>,
        options: Vec<BString>,
    },
    Link {
        inputs: Vec<(String, BString)>,
        options: Vec<BString>,
    },
}

impl Call {
    pub(super) fn compile(source: &Source, options: &[BString]) -> Self {
        let Source { name, text, headers, expressions } = source.clone();
        let name_expressions = expressions.into_iter().map(|expression| expression.0).collect();
        Self::Compile { name, source: text, headers, name_expressions, options: options.into() }
    }

    pub(super) fn link(link: &Link, options: &[BString]) -> Self {
        let inputs = link.inputs.iter().map(|input| (input.name.clone(), input.data.clone()));
        Self::Link { inputs: inputs.collect(), options: options.into() }
    }
}

/// Records the call if the user asked for that. A failure is reported, but fails no compile.
pub(super) fn keep(
    settings: &Settings,
    context: &Context,
    targets: &[Target],
    call: impl Fn() -> Call,
) {
    let Some(folder) = &settings.record_folder else { return };
    let value = |name: &str| Some((name.into(), os_bytes(variable(name)?)));
    let record = Record {
        format: FORMAT,
        working_folder: context.working_folder.clone(),
        variables: VARIABLES.into_iter().filter_map(value).collect(),
        targets: targets.iter().map(Target::to_string).collect(),
        call: call(),
    };
    if let Err(error) = record.write(folder) {
        journal::say(&format!("cannot record to {}: {error}", folder.display()));
    }
}

impl Record {
    fn write(&self, folder: &Path) -> io::Result<()> {
        let bytes = rmp_serde::to_vec_named(self).map_err(io::Error::other)?;
        let path = folder.join(&blake3::hash(&bytes).to_hex()[..24]).with_extension(EXTENSION);
        let partial =
            path.with_extension(format!("partial-{}", rustix::thread::gettid().as_raw_nonzero()));
        fs::create_dir_all(folder)?;
        fs::write(&partial, bytes)
            .and_then(|()| fs::rename(&partial, path))
            .inspect_err(|_| drop(fs::remove_file(&partial)))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let damaged = |_| ErrorKind::InvalidInput.because("the file is not a whole recording");
        match rmp_serde::from_slice::<Head>(bytes).map_err(damaged)?.format {
            FORMAT => rmp_serde::from_slice(bytes).map_err(damaged),
            format => {
                Err(ErrorKind::InvalidInput
                    .because(format!("format {format} needs a newer hiprtc")))
            }
        }
    }

    pub fn title(&self) -> String {
        match &self.call {
            Call::Compile { name, .. } => name.to_string(),
            Call::Link { inputs, .. } => format!("link of {} inputs", inputs.len()),
        }
    }

    pub fn is_link(&self) -> bool {
        matches!(self.call, Call::Link { .. })
    }

    /// Makes the call again, for the recorded targets unless `targets` has others.
    pub fn replay(&self, targets: &[Target]) -> Result<Option<Report>> {
        let recorded = self.targets.iter().map(|id| id.parse().map_err(super::invalid_option));
        let targets =
            if targets.is_empty() { recorded.collect::<Result<_>>()? } else { targets.to_vec() };
        match &self.call {
            Call::Compile { name, source, headers, name_expressions, options } => {
                let mut program = Program::new(name, source)?;
                headers.iter().try_for_each(|(name, text)| program.add_header(name, text))?;
                name_expressions.iter().try_for_each(|text| program.add_name_expression(text))?;
                program.compile_for(&targets, options).map(|()| program.report())
            }
            Call::Link { inputs, options } => {
                let mut linker = Linker::new();
                linker.add_options(options)?;
                inputs.iter().try_for_each(|(name, data)| linker.add(name, data))?;
                linker.complete_for(&targets).map(|_| linker.report())
            }
        }
    }
}
