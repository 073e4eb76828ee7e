//! `hiprtc replay`.

use crate::output::{self, Format};
use crate::{Result, parallel};
use hiprtc::Target;
use hiprtc::internal::as_path;
use hiprtc::internal::record::{self, Record, VARIABLES};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// What HIPRTC_RECORD_DIR was set to
    folder: PathBuf,
    /// Compile for these instead of the recorded targets; links are then left out
    #[arg(short, long = "target", visible_alias = "offload-arch", value_delimiter = ',')]
    targets: Vec<Target>,
    #[command(flatten)]
    format: Format,
}

pub fn main(arguments: &Arguments) -> Result {
    let folder = std::path::absolute(&arguments.folder)?;
    let files = record::files(&folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    if files.is_empty() {
        return Err(format!(
            "{} has no recordings; make some with HIPRTC_RECORD_DIR",
            folder.display()
        )
        .into());
    }
    // The folder and the variables are the whole process's, so calls that share them run together.
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        match Record::read(&file) {
            Ok(record) if record.is_link() && !arguments.targets.is_empty() => {}
            record => groups
                .entry(record.ok().map(|r| (r.working_folder, r.variables)))
                .or_default()
                .push(file),
        }
    }
    let start = env::current_dir()?;
    for name in ["HIPRTC_CACHE_DIR", "HIPRTC_ROCM_PATH", "HIPRTC_WORKER"] {
        set_variable(
            name,
            env::var_os(name).and_then(|path| std::path::absolute(path).ok()).as_deref(),
        );
    }
    set_variable("HIPRTC_RECORD_DIR", None);
    let mut reports = Vec::new();
    for (surroundings, files) in groups {
        let (working_folder, variables) = surroundings.unwrap_or_default();
        env::set_current_dir(as_path(&working_folder.unwrap_or_default()))
            .or_else(|_| env::set_current_dir(&start))?;
        VARIABLES
            .into_iter()
            .for_each(|name| set_variable(name, variables.get(name).map(|value| as_path(value))));
        reports.extend(parallel::map(&files, |file, bar| {
            replay(file, &arguments.targets).unwrap_or_else(|error| {
                bar.suspend(|| eprintln!("hiprtc: {} failed:\n{error}", file.display()));
                json!({ "file": file.to_string_lossy(), "error": error.to_string() })
            })
        }));
    }
    let failed = reports.iter().filter(|report| !report["error"].is_null()).count();
    let hits = reports.iter().filter(|report| report["hit"] == true).count();
    arguments.format.print(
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

fn set_variable(name: &str, value: Option<&Path>) {
    // SAFETY: no other thread runs between the groups.
    unsafe {
        match value.filter(|value| !value.as_os_str().as_encoded_bytes().contains(&0)) {
            Some(value) => env::set_var(name, value),
            None => env::remove_var(name),
        }
    }
}
