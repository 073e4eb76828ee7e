//! A process that makes C calls for us: the other end of `tests/c/driver.c`.

use super::{SUCCESS, Sandbox, build_c, text};
use hiprtc::ServedBy;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| build_c("driver.c", "driver", &[]));

/// The arguments of one compile.
#[derive(Clone, Debug)]
pub struct Job {
    pub name: Vec<u8>,
    pub source: Vec<u8>,
    pub headers: Vec<(String, Vec<u8>)>,
    /// For `hiprtcAddNameExpression`.
    pub expressions: Vec<String>,
    /// For `hiprtcGetLoweredName`. The answers are [`Compiled::names`].
    pub lookups: Vec<String>,
    pub options: Vec<String>,
}

impl Job {
    /// For gfx90a, unless [`Job::target`] follows.
    pub fn new(source: impl AsRef<[u8]>) -> Self {
        Self {
            name: "mine.cu".into(),
            source: source.as_ref().into(),
            headers: Vec::new(),
            expressions: Vec::new(),
            lookups: Vec::new(),
            options: vec!["--offload-arch=gfx90a".into()],
        }
    }

    /// A small kernel that this process has not made before.
    pub fn fresh() -> Self {
        Self::new("__global__ void fresh(int* x) { *x = UNIQUE; }").unique()
    }

    /// Replaces `UNIQUE` in the source, the name and the options with a new number.
    pub fn unique(&self) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(1000);
        let number = COUNT.fetch_add(1, Ordering::Relaxed).to_string();
        let source = bstr::ByteSlice::replace(&self.source[..], "UNIQUE", &number);
        let options = self.options.iter().map(|option| option.replace("UNIQUE", &number)).collect();
        let name = bstr::ByteSlice::replace(&self.name[..], "UNIQUE", &number);
        Self { name, source, options, ..self.clone() }
    }

    pub fn named(self, name: impl AsRef<[u8]>) -> Self {
        Self { name: name.as_ref().into(), ..self }
    }

    /// An empty `target` leaves the choice to the current device.
    pub fn target(mut self, target: &str) -> Self {
        self.options[0] =
            if target.is_empty() { String::new() } else { format!("--offload-arch={target}") };
        self
    }

    pub fn with(mut self, options: &[impl AsRef<str>]) -> Self {
        self.options.extend(options.iter().map(|option| option.as_ref().into()));
        self
    }

    pub fn header(mut self, name: &str, text: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.into(), text.as_ref().into()));
        self
    }

    pub fn expression(mut self, expression: &str) -> Self {
        self.expressions.push(expression.into());
        self.look_up(expression)
    }

    pub fn look_up(mut self, expression: &str) -> Self {
        self.lookups.push(expression.into());
        self
    }

    fn fields(&self) -> Vec<Vec<u8>> {
        let mut fields = vec!["compile".into(), self.name.clone(), self.source.clone()];
        fields.extend(list(self.headers.iter().map(|(name, _)| name)));
        fields.extend(list(self.headers.iter().map(|(_, text)| text)));
        fields.extend(
            [&self.expressions, &self.lookups, &self.options]
                .into_iter()
                .flat_map(|words| list(words.iter())),
        );
        fields
    }
}

fn list(items: impl ExactSizeIterator<Item = impl AsRef<[u8]>>) -> Vec<Vec<u8>> {
    [items.len().to_string().into()]
        .into_iter()
        .chain(items.map(|item| item.as_ref().into()))
        .collect()
}

#[derive(Clone)]
pub struct LinkJob {
    pub level: u32,
    pub options: Vec<&'static str>,
    /// The `hiprtcJITInputType`, the name and the bytes of each. If the bytes are `file`, the name is
    /// a path for `hiprtcLinkAddFile`.
    pub inputs: Vec<(i32, String, Vec<u8>)>,
}

impl LinkJob {
    pub fn new(inputs: &[(&str, &[u8])]) -> Self {
        Self {
            level: 3,
            options: Vec::new(),
            inputs: inputs
                .iter()
                .map(|(name, data)| (100, name.to_string(), data.to_vec()))
                .collect(),
        }
    }
}

pub struct Compiled {
    pub status: i32,
    pub code: Vec<u8>,
    pub bitcode: Vec<u8>,
    pub log: String,
    pub names: Vec<String>,
    pub served_by: Option<ServedBy>,
    pub milliseconds: f64,
}

impl Compiled {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, SUCCESS, "{}", self.log);
        self
    }

    #[track_caller]
    pub fn by(self, path: ServedBy) -> Self {
        assert_eq!(self.served_by, Some(path), "{}", self.log);
        self
    }

    /// It has this status, and these words in its log. With `SUCCESS`, this checks for a warning.
    #[track_caller]
    pub fn fails(self, status: i32, words: &str) -> Self {
        assert_eq!(self.status, status, "{}", self.log);
        assert!(self.log.contains(words), "no {words:?} in the log:\n{}", self.log);
        self
    }

    pub fn is_hit(&self) -> bool {
        self.served_by.is_some_and(ServedBy::is_hit)
    }

    /// Two failures with the same log pass, so call [`Compiled::ok`] on one if there should be code.
    #[track_caller]
    pub fn assert_same(&self, other: &Self) {
        assert_eq!((self.status, &self.log, &self.names), (other.status, &other.log, &other.names));
        let paths = (self.served_by, other.served_by);
        assert!(
            self.code == other.code && self.bitcode == other.bitcode,
            "the bytes differ between {paths:?}"
        );
    }
}

pub struct Driver {
    pub process: Child,
    replies: BufReader<ChildStdout>,
    errors: std::fs::File,
    pub load_milliseconds: f64,
    pub memory_before_load: u64,
}

impl Driver {
    pub fn start(sandbox: &Sandbox, library: &Path, variables: &[(&str, &str)]) -> Self {
        Self::spawn(sandbox.command(&*PROGRAM).arg(library).envs(variables.iter().copied()))
    }

    pub fn under_hiprtc_run(sandbox: &Sandbox, library: &Path, variables: &[(&str, &str)]) -> Self {
        let mut command = sandbox.hiprtc(&["run", "--"]);
        Self::spawn(command.arg(&*PROGRAM).arg(library).envs(variables.iter().copied()))
    }

    fn spawn(command: &mut Command) -> Self {
        let errors = tempfile::tempfile().unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.try_clone().unwrap());
        let mut process = command.spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut driver =
            Self { process, replies, errors, load_milliseconds: 0.0, memory_before_load: 0 };
        driver.ask(&["ping"]);
        driver.memory_before_load = driver.memory();
        driver.load_milliseconds = driver.ask(&["load"]);
        driver
    }

    pub fn compile(&mut self, job: &Job) -> Compiled {
        self.begin(job);
        self.finish(job)
    }

    /// Starts a compile. The host does nothing else until [`Driver::finish`].
    pub fn begin(&mut self, job: &Job) {
        self.send(&job.fields());
    }

    pub fn finish(&mut self, job: &Job) -> Compiled {
        self.compiled(job.lookups.len())
    }

    /// Starts a compile on another thread of the host, which runs until [`Driver::cancel`].
    pub fn begin_in_background(&mut self, job: &Job) {
        self.send(&["background"]);
        self.begin(job);
        self.number();
    }

    /// Calls `hiprtcExtCancel` on the compile in the background, and waits for its result.
    pub fn cancel(&mut self, job: &Job) -> Compiled {
        self.send(&["cancel"]);
        let compiled = self.finish(job);
        assert_eq!(self.number() as i32, SUCCESS, "it had ended already: {}", compiled.log);
        compiled
    }

    /// Compiles on this many threads, and gives the time of the whole as well.
    pub fn batch(&mut self, threads: usize, jobs: &[Job]) -> (Vec<Compiled>, f64) {
        self.send(&["batch".into(), threads.to_string(), jobs.len().to_string()]);
        jobs.iter().for_each(|job| self.begin(job));
        let results = jobs.iter().map(|job| self.finish(job)).collect();
        let milliseconds = self.number();
        (results, milliseconds)
    }

    pub fn link(&mut self, job: &LinkJob) -> Compiled {
        let mut fields = vec!["link".into(), job.level.to_string().into_bytes()];
        fields.extend(list(job.options.iter()));
        for (kind, name, data) in job.inputs.clone() {
            fields.extend([kind.to_string().into(), name.into(), data]);
        }
        self.send(&fields);
        self.compiled(0)
    }

    /// The status with which the real HIP runtime loads the code, and finds these symbols in it.
    pub fn load(&mut self, code: &[u8], kernels: &[impl AsRef<[u8]>], variables: &[String]) -> i32 {
        let runtime = super::versioned("libamdhip64");
        let mut fields = vec!["load module".into(), runtime.into(), code.into()];
        fields.extend([list(kernels.iter()), list(variables.iter())].concat());
        self.send(&fields);
        self.number() as i32
    }

    /// Compiles variants of `job` until there is a checkpoint for all that they share.
    pub fn warm(&mut self, sandbox: &Sandbox, job: &Job) {
        for _ in 0..2 {
            self.compile(&job.unique()).ok();
        }
        sandbox.settle();
    }

    /// An empty value unsets it.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        assert_eq!(self.ask(&["setenv", name, value]), 0.0);
    }

    /// Makes it the parent of its descendants' orphans, as a container's first process is.
    pub fn inherit_orphans(&mut self) {
        self.change(&["subreaper"]);
    }

    pub fn change_folder(&mut self, folder: &Path) {
        self.change(&["chdir", folder.to_str().unwrap()]);
    }

    /// Does one of the things that `change_self` of `driver.c` knows.
    #[track_caller]
    pub fn change(&mut self, words: &[&str]) -> u32 {
        let result = self.ask(words);
        assert!(result >= 0.0, "{words:?} failed");
        result as u32
    }

    /// Sets the soft and the hard limit, as `ulimit` does.
    pub fn limit(&self, resource: Resource, most: u64) {
        let limit = Rlimit { current: Some(most), maximum: Some(most) };
        prlimit(Some(self.id()), resource, limit).unwrap();
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// All that it has written to standard error.
    pub fn errors(&mut self) -> String {
        self.errors.rewind().unwrap();
        std::io::read_to_string(&self.errors).unwrap()
    }

    pub fn memory(&self) -> u64 {
        Self::memory_of(self.process.id() as i32)
    }

    /// The resident bytes of a process.
    pub fn memory_of(id: i32) -> u64 {
        let pages = std::fs::read_to_string(format!("/proc/{id}/statm")).unwrap();
        pages.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * rustix::param::page_size() as u64
    }

    pub fn open_files(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
    }

    /// The number of its main thread's children, zombies included.
    pub fn children(&self) -> usize {
        let ids = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.id()));
        ids.unwrap().split_whitespace().count()
    }

    pub fn has_loaded(&self, library: &str) -> bool {
        std::fs::read_to_string(format!("/proc/{}/maps", self.process.id()))
            .unwrap()
            .contains(library)
    }

    fn ask(&mut self, fields: &[&str]) -> f64 {
        self.send(fields);
        self.number()
    }

    fn send(&mut self, fields: &[impl AsRef<[u8]>]) {
        let mut message = format!("{}\n", fields.len()).into_bytes();
        for field in fields.iter().map(AsRef::as_ref) {
            message.extend([format!("{}\n", field.len()).as_bytes(), field].concat());
        }
        self.process.stdin.as_ref().unwrap().write_all(&message).unwrap();
    }

    fn field(&mut self) -> Vec<u8> {
        let mut size = String::new();
        self.replies.read_line(&mut size).unwrap();
        let size = size
            .trim()
            .parse()
            .unwrap_or_else(|_| panic!("the host died or printed {size:?}: {}", self.errors()));
        let mut field = vec![0; size];
        self.replies.read_exact(&mut field).unwrap();
        field
    }

    fn number(&mut self) -> f64 {
        text(&self.field()).parse().unwrap()
    }

    fn compiled(&mut self, lookups: usize) -> Compiled {
        use ServedBy::*;
        let paths = [Cache, RemoteCache, Shared, Preamble, PrecompiledHeader, Plain, InProcess];
        Compiled {
            status: self.number() as i32,
            code: self.field(),
            bitcode: self.field(),
            log: text(&self.field()),
            names: (0..lookups).map(|_| text(&self.field())).collect(),
            served_by: (self.number() as usize).checked_sub(1).map(|index| paths[index]),
            milliseconds: self.number(),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}
