//! The files that `HIPRTC_RECORD_DIR` collects and `hiprtc replay` reads.
//!
//! Users keep these, so every later release must read each format. A file is one MessagePack map.
//! Format 2 names a file by the time of its call, and keeps long headers in `headers/`, once each.

use super::{Linker, Program, Report};
use crate::codec::{Digest, os_bytes};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{context, journal};
use crate::model::{Context, Link, Source, Target};
use crate::settings::Settings;
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

pub const EXTENSION: &str = "hiprtc";
const FORMAT: u32 = 2;
/// A header of this many bytes gets a file of its own.
const LONG_HEADER: usize = 1024;

/// The variables that are recorded. Those that say where ROCm lies belong to the machine.
pub const VARIABLES: [&str; 8] = [
    context::COMPILE_OPTIONS,
    context::LINK_OPTIONS,
    context::WORKGROUP_MODE,
    context::SPLIT_COMPILE,
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "SOURCE_DATE_EPOCH",
];

/// One call of a program, with all that it passed.
#[derive(Serialize, Deserialize)]
pub struct Record {
    format: u32,
    pub working_folder: Option<BString>,
    pub variables: BTreeMap<String, BString>,
    pub targets: Vec<String>,
    pub call: Call,
    /// The headers that a file leaves out of its `call`, with the BLAKE3 digest of each one's text.
    #[serde(default)]
    stored_headers: BTreeMap<BString, String>,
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
    let value = |name: &str| Some((name.into(), os_bytes(std::env::var_os(name)?)));
    let record = Record {
        format: FORMAT,
        working_folder: context.working_folder.clone(),
        variables: VARIABLES.into_iter().filter_map(value).collect(),
        targets: targets.iter().map(Target::to_string).collect(),
        call: call(),
        stored_headers: BTreeMap::new(),
    };
    if let Err(error) = record.write(folder) {
        journal::say(&format!("cannot record to {}: {error}", folder.display()));
    }
}

/// A folder's recordings, in the order of their calls. Format 1 has no order.
pub fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == EXTENSION));
    files.sort();
    Ok(files)
}

fn header_path(recording: &Path, digest: &Digest) -> PathBuf {
    recording.with_file_name("headers").join(digest.to_string())
}

fn publish(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().expect("a file lies in a folder"))?;
    crate::cache::write_atomically(path, bytes, None)
}

impl Record {
    fn write(mut self, folder: &Path) -> io::Result<()> {
        let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let thread = rustix::thread::gettid().as_raw_nonzero();
        let path = folder.join(format!("{time:020}-{thread}.{EXTENSION}"));
        if let Call::Compile { headers, .. } = &mut self.call {
            for (name, text) in headers.extract_if(.., |_, text| text.len() >= LONG_HEADER) {
                let digest = blake3::hash(&text);
                let stored = header_path(&path, &digest);
                if !stored.exists() {
                    publish(&stored, &text)?;
                }
                self.stored_headers.insert(name, digest.to_string());
            }
        }
        publish(&path, &rmp_serde::to_vec_named(&self).map_err(io::Error::other)?)
    }

    /// Reads a recording of any format, with all of its headers.
    pub fn read(file: &Path) -> Result<Self> {
        let invalid = |why: String| ErrorKind::InvalidInput.because(why);
        let mut record = Self::parse(&fs::read(file).map_err(|error| invalid(error.to_string()))?)?;
        let Call::Compile { headers, .. } = &mut record.call else { return Ok(record) };
        for (name, digest) in std::mem::take(&mut record.stored_headers) {
            let digest = Digest::from_hex(digest).map_err(|_| damaged())?;
            let path = header_path(file, &digest);
            let lost = |why: &dyn Display| {
                invalid(format!("the header '{name}' should be in {}: {why}", path.display()))
            };
            let text = fs::read(&path).map_err(|error| lost(&error))?;
            if blake3::hash(&text) != digest {
                return Err(lost(&"that file has changed"));
            }
            headers.insert(name, text.into());
        }
        Ok(record)
    }

    /// A file's own bytes, which lack its long headers. [`Record::read`] gives the whole call.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        match rmp_serde::from_slice::<Head>(bytes).map_err(|_| damaged())?.format {
            1..=FORMAT => rmp_serde::from_slice(bytes).map_err(|_| damaged()),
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

    /// The recorded targets, unless `others` has some.
    pub fn targets_or(&self, others: &[Target]) -> Result<Vec<Target>> {
        let recorded = self.targets.iter().map(|id| id.parse().map_err(super::invalid_option));
        if others.is_empty() { recorded.collect() } else { Ok(others.to_vec()) }
    }

    /// Makes the call again, for the recorded targets unless `targets` has others.
    pub fn replay(&self, targets: &[Target]) -> Result<Option<Report>> {
        let targets = self.targets_or(targets)?;
        match &self.call {
            Call::Compile { name, source, headers, name_expressions, options } => {
                let mut program = program(name, source, headers, name_expressions)?;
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

/// The program of a recorded compile.
pub fn program(
    name: &[u8],
    source: &[u8],
    headers: &BTreeMap<BString, BString>,
    name_expressions: &[BString],
) -> Result<Program> {
    let mut program = Program::new(name, source)?;
    headers.iter().try_for_each(|(name, text)| program.add_header(name, text))?;
    name_expressions.iter().try_for_each(|text| program.add_name_expression(text))?;
    Ok(program)
}

fn damaged() -> Error {
    ErrorKind::InvalidInput.because("the file is not a whole recording")
}
