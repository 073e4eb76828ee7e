//! A compile is a function from a [`Request`] to an [`Outcome`]. Both are plain data.

#![forbid(unsafe_code)]

pub mod assumptions;
pub mod cxx;
#[cfg(test)]
pub mod examples;
mod inputs;
mod installation;
pub mod limits;
pub mod names;
pub mod options;
pub mod outcome;
pub mod split;
pub mod target;

pub use assumptions::Assumption;
pub use inputs::{Found, Input, Stamp};
pub use installation::{HipVersion, Installation};
pub use names::NameExpression;
pub use options::{Effect, Options, Role};
pub use outcome::{Miss, Outcome, Output, ServedBy};
pub use target::Target;

use crate::codec::{Digest, as_path, digest, os_bytes};
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// With these, COMGR writes more than the result, or passes options that we do not see.
pub const COMGR_DEBUGGING: [&str; 6] = [
    "AMD_COMGR_DRIVER_OPTIONS_APPEND",
    "AMD_COMGR_SAVE_TEMPS",
    "AMD_COMGR_SAVE_LLVM_TEMPS",
    "AMD_COMGR_REDIRECT_LOGS",
    "AMD_COMGR_EMIT_VERBOSE_LOGS",
    "AMD_COMGR_TIME_STATISTICS",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub context: Context,
    pub task: Task,
}

/// What a result depends on in the caller's process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
    pub rocm: Installation,
    /// The variables that COMGR and clang read.
    pub environment: BTreeMap<BString, BString>,
    pub working_folder: Option<BString>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    Compile(Compile),
    Link(Link),
    /// One of the jobs of a split compile that follow its front end.
    Split(split::SplitJob),
    /// Gives a line for each target: its id, with all of its optional features.
    ListTargets,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compile {
    pub source: Arc<Source>,
    pub options: Options,
    pub target: Target,
    pub product: Product,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Source {
    pub name: BString,
    pub text: BString,
    pub headers: BTreeMap<BString, BString>,
    pub expressions: Vec<NameExpression>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Product {
    Code,
    Bitcode,
    Assembly,
    /// What a compile to code hands to its optimiser.
    UnoptimisedBitcode,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    /// Each holds a module for `target`, or a bundle with several for it.
    pub inputs: Vec<LinkInput>,
    pub target: Target,
    pub link_options: Vec<BString>,
    pub codegen_options: Options,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkInput {
    pub name: String,
    pub data: BString,
}

impl Request {
    /// Names the result in the cache. The files that a compile reads are checked apart from it.
    pub fn key(&self) -> Digest {
        digest(&(self.surroundings(), &self.task))
    }

    /// A digest of those parts of the context that can change this request's result.
    pub fn surroundings(&self) -> Digest {
        digest(&(self.context.key(), self.relevant_working_folder()))
    }

    /// The working folder, if an option that we do not know could put it into the result.
    pub fn relevant_working_folder(&self) -> Option<&BString> {
        self.unfamiliar_options().next().and(self.context.working_folder.as_ref())
    }

    /// Whether an earlier result can stand in for this one: it has no side outputs.
    pub fn is_repeatable(&self) -> bool {
        !COMGR_DEBUGGING.iter().any(|name| self.context.is_set(name))
            && self.options().is_some_and(|options| !options.has_effect(Effect::SideOutput))
    }

    /// The words of the options whose effects we do not know: they could name a file, or leave
    /// state behind in LLVM. All of a link's `link_options` count.
    pub fn unfamiliar_options(&self) -> impl Iterator<Item = &BString> {
        let link_options = match &self.task {
            Task::Link(link) => &link.link_options[..],
            _ => &[],
        };
        let flags = self.options().into_iter().flat_map(|options| &options.flags);
        let flags = flags.filter(|flag| flag.has(Effect::Unfamiliar));
        flags.flat_map(|flag| &flag.words).chain(link_options)
    }

    fn options(&self) -> Option<&Options> {
        match &self.task {
            Task::Compile(compile) => Some(&compile.options),
            Task::Link(link) => Some(&link.codegen_options),
            Task::Split(job) => Some(&job.options),
            Task::ListTargets => None,
        }
    }

    pub fn program_name(&self) -> Option<&BString> {
        if let Task::Compile(compile) = &self.task { Some(&compile.source.name) } else { None }
    }

    /// The same request with only the file name as the program's name, if the name is a path into
    /// a temporary folder. `chosen` has the temporary folders that the environment names.
    ///
    /// CuPy gives each program a new such path, and so would never get a hit. AMD's `__FILE__` has
    /// a random folder too, so no program can count on it. Debug information keeps the whole name.
    pub fn without_temporary_folder(&self, chosen: &[PathBuf]) -> Option<Self> {
        let Task::Compile(compile) = &self.task else { return None };
        let source = &compile.source;
        let path = as_path(&source.name);
        let name = os_bytes(path.file_name()?);
        let is_temporary = is_in_temporary_folder(path, chosen);
        let has_debug_information = compile.options.has_effect(Effect::DebugInfo);
        (is_temporary && !has_debug_information && !source.headers.contains_key(&name)).then(|| {
            let source = Arc::new(Source { name, ..Source::clone(source) });
            Self {
                context: self.context.clone(),
                task: Task::Compile(Compile { source, ..compile.clone() }),
            }
        })
    }

    /// What people call this request, such as `mine.cu for gfx90a`.
    pub fn title(&self) -> String {
        match &self.task {
            Task::Compile(compile) => {
                let name = compile.source.name.to_string().replace(char::is_control, " ");
                format!("{name} for {}", compile.target)
            }
            Task::Link(link) => format!("link of {} inputs for {}", link.inputs.len(), link.target),
            Task::Split(job) => format!("part of a split compile for {}", job.target),
            Task::ListTargets => "list of targets".into(),
        }
    }
}

/// The user may keep sources in a folder that `TMPDIR` names, so there only the folders that
/// Python's `tempfile` makes count.
fn is_in_temporary_folder(path: &Path, chosen: &[PathBuf]) -> bool {
    let is_made_by_python = |folder: &Path| {
        folder.file_name().is_some_and(|name| os_bytes(name).starts_with(b"tmp"))
            && chosen.iter().any(|chosen| folder.parent() == Some(chosen))
    };
    ["/tmp", "/var/tmp", "/dev/shm"].iter().any(|folder| path.starts_with(folder))
        || path.parent().is_some_and(is_made_by_python)
}

impl Context {
    /// The part of a cache key that all requests share. It leaves out where ROCm is installed,
    /// so that entries serve other machines.
    pub fn key(&self) -> Digest {
        digest(&(self.rocm.hip_version, self.rocm.comgr_size, &self.environment))
    }

    /// As COMGR reads its switches: any value but `0` turns one on.
    pub fn is_set(&self, variable: &str) -> bool {
        self.environment.get(variable.as_bytes()).is_some_and(|value| value != "0")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use examples::{link, request};

    #[test]
    fn the_key_covers_what_can_change_the_result_and_no_more() {
        type Edit = fn(&mut Context);
        let cases: [(&str, Edit, bool); 6] = [
            ("-O2", |context| context.rocm.comgr = "/elsewhere".into(), true),
            ("-O2", |context| context.working_folder = None, true),
            ("-funknown", |context| context.working_folder = None, false),
            ("-O2", |context| context.rocm.comgr_size = 2, false),
            ("-O2", |context| context.rocm.hip_version.patch = 1, false),
            ("-O2", |context| context.environment.extend([("CPATH".into(), "/a".into())]), false),
        ];
        for (number, (options, edit, is_same)) in cases.into_iter().enumerate() {
            let before = request("a.cu", "", options);
            let mut after = before.clone();
            edit(&mut after.context);
            assert_eq!(before.key() == after.key(), is_same, "case {number}");
        }
        assert_ne!(request("a.cu", "1", "").key(), request("a.cu", "2", "").key());
    }

    #[test]
    fn side_outputs_and_comgrs_debugging_make_a_request_unrepeatable() {
        for (options, save_temps, expected) in
            [("-O2", "0", true), ("-O2", "1", false), ("-save-temps", "0", false)]
        {
            let mut request = request("a.cu", "", options);
            request.context.environment.insert("AMD_COMGR_SAVE_TEMPS".into(), save_temps.into());
            assert_eq!(request.is_repeatable(), expected, "{options} {save_temps}");
        }
        assert!(link("", "").is_repeatable());
    }

    #[test]
    fn unknown_options_and_all_link_options_are_unfamiliar() {
        let words = |request: Request| request.unfamiliar_options().cloned().collect::<Vec<_>>();
        assert_eq!(words(request("a.cu", "", "-O2 -mllvm -x -DA")), ["-mllvm", "-x"]);
        assert_eq!(words(link("", "-O2")), ["-O2"]);
    }

    #[test]
    fn only_a_temporary_folder_is_dropped_from_a_name() {
        for (name, options, expected) in [
            ("/tmp/x/a.cu", "", Some("a.cu")),
            ("/dev/shm/a.cu", "", Some("a.cu")),
            ("/scratch/tmp1/a.cu", "", Some("a.cu")),
            ("/scratch/mine/a.cu", "", None),
            ("/home/tmp1/a.cu", "", None),
            ("/tmp/x/a.cu", "-g", None),
            ("a.cu", "", None),
        ] {
            let shorter = request(name, "", options).without_temporary_folder(&["/scratch".into()]);
            let shorter = shorter.map(|request| request.program_name().unwrap().to_string());
            assert_eq!(shorter.as_deref(), expected, "{name} {options}");
        }
    }

    #[test]
    fn a_title_is_one_line() {
        assert_eq!(request("a\nb.cu", "", "").title(), "a b.cu for gfx90a");
        assert_eq!(link("", "").title(), "link of 1 inputs for gfx90a");
    }
}
