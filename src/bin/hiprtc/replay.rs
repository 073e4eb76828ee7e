//! `hiprtc replay`.

mod amd;
mod compare;
mod fingerprint;
mod timed_run;

use crate::output::{self, Format};
use crate::{Result, parallel};
use bstr::BString;
use hiprtc::Target;
use hiprtc::internal::as_path;
use hiprtc::internal::record::{self, Record, VARIABLES};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// What HIPRTC_RECORD_DIR was set to, or one file in that folder
    #[arg(value_name = "RECORDING")]
    path: PathBuf,
    /// Compile for these instead of the recorded targets; links are then left out
    #[arg(short, long = "target", visible_alias = "offload-arch", value_delimiter = ',')]
    #[arg(value_parser = Target::from_id_or_product)]
    targets: Vec<Target>,
    /// Compile with AMD's library and with this one, and compare the times and the code
    #[arg(long)]
    compare: bool,
    /// Be one of the processes of --compare, whose plan the path leads to
    #[arg(long, hide = true)]
    timed_run: bool,
    #[command(flatten)]
    format: Format,
}

/// What a call takes from its process. Only calls that agree on it can run in one.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Surroundings {
    working_folder: Option<BString>,
    variables: BTreeMap<String, BString>,
}

pub fn main(arguments: &Arguments) -> Result {
    if arguments.timed_run {
        return timed_run::main(&arguments.path);
    }
    let files = recordings(&std::path::absolute(&arguments.path)?)?;
    // These must not change their meaning with the working folder.
    for name in ["HIPRTC_CACHE_DIR", "HIPRTC_ROCM_PATH", "HIPRTC_WORKER"] {
        set_variable(
            name,
            env::var_os(name).and_then(|path| std::path::absolute(path).ok()).as_deref(),
        );
    }
    set_variable("HIPRTC_RECORD_DIR", None);
    match arguments.compare {
        true => compare::main(&files, &arguments.targets, arguments.format),
        false => replay_all(files, &arguments.targets, arguments.format),
    }
}

fn recordings(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        return Ok(vec![path.into()]);
    }
    let shown = path.display();
    match record::files(path).map_err(|error| format!("{shown}: {error}"))? {
        files if files.is_empty() => {
            Err(format!("{shown} has no recordings; make some with HIPRTC_RECORD_DIR").into())
        }
        files => Ok(files),
    }
}

fn replay_all(files: Vec<PathBuf>, targets: &[Target], format: Format) -> Result {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        // A file that cannot be read is reported in its turn.
        let surroundings = match Record::read(&file) {
            Ok(record) if record.is_link() && !targets.is_empty() => continue,
            Ok(record) => Surroundings::of(&record),
            Err(_) => Surroundings::default(),
        };
        groups.entry(surroundings).or_default().push(file);
    }
    let start = env::current_dir()?;
    let mut reports = Vec::new();
    for (surroundings, files) in groups {
        surroundings.enter(&start)?;
        reports.extend(parallel::map(&files, |file, bar| {
            replay(file, targets).unwrap_or_else(|error| {
                bar.suspend(|| eprintln!("hiprtc: {} failed:\n{error}", file.display()));
                json!({ "file": file.to_string_lossy(), "error": error.to_string() })
            })
        }));
    }
    let failed = reports.iter().filter(|report| !report["error"].is_null()).count();
    let hits = reports.iter().filter(|report| report["hit"] == true).count();
    format.print(
        &reports,
        &format!("{} replayed, {hits} from the cache, {failed} failed\n", reports.len()),
    )?;
    Ok(output::status(failed == 0))
}

fn replay(file: &Path, targets: &[Target]) -> Result<Value> {
    let record = Record::read(file)?;
    let report = record.replay(targets)?;
    Ok(json!({
        "file": file.to_string_lossy(),
        "name": record.title(),
        "hit": report.map(|report| report.served_by.is_hit()),
        "milliseconds": report.map(|report| output::milliseconds(report.time)),
        "error": null,
    }))
}

impl Surroundings {
    fn of(record: &Record) -> Self {
        Self { working_folder: record.working_folder.clone(), variables: record.variables.clone() }
    }

    /// Makes them this process's. Where the recorded folder is gone, `fallback` serves.
    fn enter(&self, fallback: &Path) -> std::io::Result<()> {
        for name in VARIABLES {
            set_variable(name, self.variables.get(name).map(|value| as_path(value)));
        }
        let folder = self.working_folder.as_ref().map_or(fallback, |folder| as_path(folder));
        env::set_current_dir(folder).or_else(|_| env::set_current_dir(fallback))
    }
}

fn set_variable(name: &str, value: Option<&Path>) {
    // SAFETY: no other thread runs between the groups.
    unsafe {
        match value.filter(|value| !value.as_os_str().as_encoded_bytes().contains(&0)) {
            Some(value) => env::set_var(name, value),
            None => env::remove_var(name),
        }
    }
}
