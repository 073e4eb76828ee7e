//! Compiles on one library, back to back, in a process of their own and from an empty cache.

use super::amd;
use super::fingerprint::Fingerprint;
use crate::Result;
use bstr::BString;
use hiprtc::internal::record::{Call, Record};
use hiprtc::internal::{as_path, record};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

/// A recorded compile, for one target.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub file: BString,
    pub target: String,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub time: Duration,
    pub product: Product,
}

#[derive(Serialize, Deserialize)]
pub enum Product {
    Code(Fingerprint),
    Bitcode,
    Failure(String),
}

#[derive(Serialize, Deserialize)]
struct Plan {
    amds_library: Option<BString>,
    jobs: Vec<Job>,
}

/// A library, with a cache folder that starts empty.
pub struct Side {
    /// Its path, and the `LD_LIBRARY_PATH` for it.
    amds: Option<(BString, BString)>,
    folder: tempfile::TempDir,
}

impl Side {
    pub fn amds() -> Result<Self> {
        let (library, library_path) = amd::locate()?;
        let library = library.into_os_string().into_encoded_bytes().into();
        Ok(Self { amds: Some((library, library_path)), ..Self::ours()? })
    }

    pub fn ours() -> Result<Self> {
        let folder = std::path::absolute(std::env::temp_dir())?;
        Ok(Self { amds: None, folder: tempfile::tempdir_in(folder)? })
    }

    /// An answer for each job. If one ends its process, a new process takes the rest.
    pub fn run(&self, jobs: &[Job], bar: &ProgressBar) -> Result<Vec<Answer>> {
        let mut answers = Vec::new();
        while answers.len() < jobs.len() {
            let mut process = self.command(&jobs[answers.len()..])?.spawn()?;
            for line in BufReader::new(process.stdout.take().expect("it is piped")).lines() {
                answers.push(serde_json::from_str(&line?)?);
                bar.inc(1);
            }
            let status = process.wait()?;
            if answers.len() < jobs.len() {
                let product = Product::Failure(format!("it ended the process ({status})"));
                answers.push(Answer { time: Duration::ZERO, product });
                bar.inc(1);
            }
        }
        Ok(answers)
    }

    fn command(&self, jobs: &[Job]) -> Result<Command> {
        let (plan, cache) = (self.folder.path().join("plan"), self.folder.path().join("cache"));
        let amds_library = self.amds.as_ref().map(|(library, _)| library.clone());
        fs::write(&plan, postcard::to_stdvec(&Plan { amds_library, jobs: jobs.into() })?)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["replay", "--timed-run"]).arg(plan).stdout(Stdio::piped());
        match &self.amds {
            Some((_, library_path)) => {
                // Under `hiprtc run`, the preloaded library would answer in place of AMD's.
                command.env_remove("LD_PRELOAD").env("AMD_COMGR_CACHE_DIR", cache);
                // A crash leaves COMGR's files behind.
                command.env("TMPDIR", self.folder.path());
                command.env("LD_LIBRARY_PATH", as_path(library_path))
            }
            None => command
                .env("HIPRTC_CACHE_DIR", cache)
                // Nobody else will ever use that folder.
                .env("HIPRTC_SHARE_WORKERS", "0")
                .env_remove("HIPRTC_READONLY_CACHE")
                .env_remove("HIPRTC_REMOTE_CACHE"),
        };
        Ok(command)
    }
}

/// The process itself. It writes a line of JSON for each job.
pub fn main(plan: &Path) -> Result {
    let plan: Plan = postcard::from_bytes(&fs::read(plan)?)?;
    // Some options make AMD's library print, and that must not get among the answers.
    let mut answers = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(std::io::stderr())?;
    let mut amds = None;
    for job in &plan.jobs {
        let Call::Compile { name, source, headers, name_expressions, options } =
            Record::read(as_path(&job.file))?.call
        else {
            return Err("a link cannot be compared".into());
        };
        let options = for_comparison(options, &job.target);
        // The first compile's time includes loading the compiler, on both sides.
        let start = Instant::now();
        let mut compile = || match &plan.amds_library {
            Some(path) => {
                let library = amds.map_or_else(|| amd::Library::load(as_path(path)), Ok)?;
                amds.insert(library).compile(&name, &source, &headers, &name_expressions, &options)
            }
            None => {
                let mut program = record::program(&name, &source, &headers, &name_expressions)?;
                program.compile(&options)?;
                Ok(program.code().or(program.bitcode()).unwrap_or_default().to_vec())
            }
        };
        let result = compile();
        let time = start.elapsed();
        let product = match result {
            Ok(code) if code.starts_with(b"\x7fELF") => Product::Code(Fingerprint::of(&code)?),
            Ok(_) => Product::Bitcode,
            Err(error) => Product::Failure(error.to_string()),
        };
        writeln!(answers, "{}", serde_json::to_string(&Answer { time, product })?)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The caller's options for just this target. Without a `-cuid=`, ROCm 6.3 makes up a random one.
fn for_comparison(given: Vec<BString>, target: &str) -> Vec<BString> {
    let mut options = vec![format!("--offload-arch={target}").into(), "-cuid=compare".into()];
    let mut given = given.into_iter();
    while let Some(word) = given.next() {
        let name = word.split(|byte| *byte == b'=').next().unwrap_or_default();
        match name {
            // The target is the next word, unless it follows an equals sign.
            b"--offload-arch" | b"--gpu-architecture" | b"-arch" if word == name => {
                _ = given.next()
            }
            b"--offload-arch" | b"--gpu-architecture" | b"-arch" => {}
            _ => options.push(word),
        }
    }
    options
}
