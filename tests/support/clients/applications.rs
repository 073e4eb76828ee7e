//! Whole clients on the fake GPU of `tests/clients/gpu`. They run only on ROCm 7.2 in `.deps`.

use crate::support::{Job, OURS, ROCM, Sandbox, project, succeed, text};
use hiprtc::internal::record::{self, Call, Record};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// A client with a workload like a user's first run. The workloads are in `tests/clients`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    CuPy,
    /// While one of its threads compiles, the others each start `rocfft_rtc_helper`.
    RocFft,
    Jiterator,
    OpenMm,
    MiOpen,
    Futhark,
    /// As Debian installs it, which compiles in one process.
    MiGraphX,
    /// It starts `migraphx-hiprtc-driver` for each kernel.
    MiGraphXWithDriver,
}

/// What a client did under `hiprtc run`.
pub struct Run {
    /// Its compiles, in order.
    pub jobs: Vec<Job>,
    /// How many processes made them.
    pub processes: usize,
    /// The code objects that it gave the GPU, in no order.
    pub loaded: Vec<Vec<u8>>,
    /// Its standard error, with a line from `HIPRTC_LOG` for each compile.
    pub log: String,
}

impl Client {
    pub fn can_run() -> bool {
        (ROCM.version.major, ROCM.version.minor) == (7, 2) && ROCM.folder.starts_with("/usr")
    }

    /// The client behind `launcher`, such as `hiprtc run --`. With none, it runs on AMD's library.
    /// Its own cache of kernels is new each time; ours is the sandbox's.
    pub fn command(self, sandbox: &Sandbox, launcher: &[OsString]) -> Command {
        let python =
            |script| vec!["python3".into(), project("tests/clients/workloads").join(script)];
        let words = match self {
            Self::CuPy => python("arrays.py"),
            Self::Jiterator => python("jiterator.py"),
            Self::OpenMm => python("dynamics.py"),
            Self::MiGraphX | Self::MiGraphXWithDriver => python("inference.py"),
            Self::RocFft => vec![BUILT.join("rocfft")],
            Self::MiOpen => vec![BUILT.join("miopen")],
            Self::Futhark => vec![BUILT.join("futhark")],
        };
        let mut words = launcher.iter().cloned().chain(words.into_iter().map(OsString::from));
        let mut command = sandbox.command(words.next().unwrap());
        let own_cache = tempfile::tempdir_in(sandbox.path("work")).unwrap().keep();
        let search_path = |folders: [PathBuf; 2]| std::env::join_paths(folders).unwrap();
        let (built, unpacked) = match self {
            Self::MiGraphX => (BUILT.join("migraphx"), &*MIGRAPHX),
            Self::MiGraphXWithDriver => (BUILT.join("migraphx-with-driver"), &*MIGRAPHX),
            _ => (BUILT.clone(), &*APPLICATIONS),
        };
        let libraries = [built, unpacked.join("usr/lib/x86_64-linux-gnu")];
        command
            .args(words)
            // Futhark reads the number of particles.
            .stdin(File::open(sandbox.write("input", "64")).unwrap())
            .env("PATH", search_path([project("tests/clients/gpu"), "/usr/bin".into()]))
            .env("LD_LIBRARY_PATH", search_path(libraries))
            .env("PYTHONPATH", APPLICATIONS.join("python"))
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("ROCM_HOME", "/usr")
            .env("THRUST_INCLUDE", APPLICATIONS.join("usr/include"))
            .env("CUPY_CACHE_DIR", &own_cache)
            .env("OPENMM_CACHE_DIR", &own_cache)
            .env("MIOPEN_CUSTOM_CACHE_DIR", &own_cache)
            .env("ROCFFT_RTC_CACHE_PATH", own_cache.join("rocfft.db"));
        command
    }

    /// Runs it under `hiprtc run`, which must succeed.
    pub fn run(self, sandbox: &Sandbox, variables: &[(&str, &str)]) -> Run {
        self.run_inside(sandbox, &[], variables)
    }

    /// The same, with `hiprtc run` itself behind a launcher such as [`without_system_headers`].
    pub fn run_inside(
        self,
        sandbox: &Sandbox,
        outer: &[OsString],
        variables: &[(&str, &str)],
    ) -> Run {
        let folder = || tempfile::tempdir_in(sandbox.path("work")).unwrap();
        let (recordings, modules) = (folder(), folder());
        let trace = recordings.path().join("trace.json");
        let launcher = [outer, &hiprtc_run(&["--trace", trace.to_str().unwrap()])].concat();
        let mut command = self.command(sandbox, &launcher);
        command.env("HIPRTC_RECORD_DIR", recordings.path());
        command.env("LOADED_MODULES", modules.path()).env("HIPRTC_LOG", "1");
        let log = text(&succeed(command.envs(variables.iter().copied())).stderr);
        let loaded = files(modules.path()).into_iter().map(|file| fs::read(file).unwrap());
        let (jobs, processes) = (recorded_jobs(recordings.path()), processes_in(&trace));
        Run { jobs, processes, loaded: loaded.collect(), log }
    }

    /// Its compiles, in order. Only the first call after a change of the workloads runs it.
    pub fn jobs(self) -> Vec<Job> {
        recorded_jobs(&made_once(BUILT.join(format!("{self:?}-recordings")), |folder| {
            let sandbox = Sandbox::new();
            succeed(self.command(&sandbox, &hiprtc_run(&[])).env("HIPRTC_RECORD_DIR", folder));
        }))
    }
}

/// The launcher that switches a client to our library.
pub fn hiprtc_run(options: &[&str]) -> Vec<OsString> {
    let arguments = [&["run"], options, &["--"]].concat().into_iter().map(Into::into);
    [OURS.join("hiprtc").into()].into_iter().chain(arguments).collect()
}

/// A launcher under which `/usr/include` is empty, as in a slim container.
pub fn without_system_headers() -> Vec<OsString> {
    let options = "--die-with-parent --dev-bind / / --tmpfs /usr/include".split(' ');
    [APPLICATIONS.join("usr/bin/bwrap").into()].into_iter().chain(options.map(Into::into)).collect()
}

static APPLICATIONS: LazyLock<PathBuf> = LazyLock::new(|| packages("applications"));
static MIGRAPHX: LazyLock<PathBuf> = LazyLock::new(|| packages("migraphx"));

fn packages(part: &str) -> PathBuf {
    assert!(Client::can_run(), "whole clients need ROCM=7.2");
    project(".deps").join(part).canonicalize().expect("run scripts/unpack-clients")
}

/// The fake GPU and the compiled workloads, in a folder that is named after their sources.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let script = project("tests/clients/build");
    let sources = ["gpu", "workloads"].map(|folder| files(&project("tests/clients").join(folder)));
    let mut digest = blake3::Hasher::new();
    for file in sources.iter().flatten().chain([&script]) {
        digest.update(&fs::read(file).unwrap());
    }
    let parts = [&*APPLICATIONS, &*MIGRAPHX];
    for part in parts {
        let unpacked = fs::metadata(part.join("done")).unwrap().modified().unwrap();
        digest.update(format!("{part:?} {unpacked:?}").as_bytes());
    }
    let name = format!("clients-{}", &digest.finalize().to_hex()[..16]);
    made_once(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name), |folder| {
        succeed(Command::new(&script).args(parts).arg(folder));
    })
});

/// `folder`, which `fill` makes unless an earlier test or process has.
fn made_once(folder: PathBuf, fill: impl FnOnce(&Path)) -> PathBuf {
    let lock = File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.exists() {
        let partial = tempfile::tempdir_in(folder.parent().unwrap()).unwrap();
        fill(partial.path());
        fs::rename(partial.keep(), &folder).unwrap();
    }
    folder
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.is_file()).collect();
    files.sort();
    files
}

fn processes_in(trace: &Path) -> usize {
    let trace: serde_json::Value = serde_json::from_slice(&fs::read(trace).unwrap()).unwrap();
    let ids = trace["traceEvents"].as_array().unwrap().iter().map(|event| event["pid"].as_u64());
    ids.collect::<BTreeSet<_>>().len()
}

fn recorded_jobs(folder: &Path) -> Vec<Job> {
    let job = |file: PathBuf| {
        let record = Record::read(&file).unwrap();
        let Call::Compile { name, source, headers, name_expressions, options } = record.call else {
            panic!("{} is a link", file.display());
        };
        // A job names its target first, whether the client named it or left it to the GPU.
        let names_target = |option: &String| {
            ["--offload-arch=", "--gpu-architecture="].iter().any(|flag| option.starts_with(flag))
        };
        let options: Vec<_> =
            options.iter().map(|option| text(option)).filter(|o| !names_target(o)).collect();
        let job = Job::new(source).named(name).target(&record.targets.join(",")).with(&options);
        let job = headers.iter().fold(job, |job, (name, header)| job.header(&text(name), header));
        name_expressions.iter().fold(job, |job, expression| job.expression(&text(expression)))
    };
    record::files(folder).unwrap().into_iter().map(job).collect()
}
