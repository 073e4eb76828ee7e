//! A request as a short list of parts, which is enough to say how another differs from it.

use crate::codec::{Digest, digest};
use crate::model::options::Flag;
use crate::model::{Options, Product, Request, Role, Source, Task};
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use std::fmt;

/// An outline names this many options, headers or inputs, and sums up the rest.
const MOST_NAMED: usize = 400;
const LONGEST_TEXT: usize = 80;

/// The start of a digest. A collision costs only a worse explanation.
pub type ShortDigest = [u8; 6];

/// One of the things that a request consists of. A list of them is its outline.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Part {
    pub subject: Subject,
    pub value: ShortDigest,
    /// The value for people, if it is a short text.
    pub shown: Option<String>,
}

/// Parts with one subject are versions of each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subject {
    Source,
    Name,
    Target,
    Product,
    Expressions,
    /// An option is known by a digest of the part that is not its value, such as a macro's name.
    Option(ShortDigest),
    OptionOrder,
    Header(String),
    Input(String),
    Variable(String),
    /// All options, headers or inputs past the first `MOST_NAMED`.
    Unnamed,
    Rocm,
    WorkingFolder,
}

pub fn outline(request: &Request) -> Vec<Part> {
    let mut parts = Vec::new();
    match &request.task {
        Task::Compile(compile) => {
            let Source { name, text, headers, expressions } = &*compile.source;
            // A split compile is remembered by its first job.
            let product = match compile.product {
                Product::Code | Product::UnoptimisedBitcode => "code",
                Product::Bitcode => "bitcode",
                Product::Assembly => "assembly",
            };
            parts.extend([
                Part::of_bytes(Subject::Source, text),
                Part::of_text(Subject::Name, name),
                Part::of_text(Subject::Target, compile.target.to_string()),
                Part::of_text(Subject::Product, product),
                Part::of_value(Subject::Expressions, expressions),
            ]);
            parts.extend(option_parts(&compile.options));
            let header = |(name, text): (&BString, &BString)| {
                Part::of_bytes(Subject::Header(shortened(name)), text)
            };
            parts.extend(bounded(headers.iter().map(header)));
        }
        Task::Link(link) => {
            let inputs = link.inputs.iter().map(|input| {
                Part::of_bytes(Subject::Input(shortened(input.name.as_bytes())), &input.data)
            });
            parts.extend(bounded(inputs));
            parts.push(Part::of_text(Subject::Target, link.target.to_string()));
            parts.extend(option_parts(&link.codegen_options));
            let link_option = |word| Part::of_text(Subject::Option(hash(&word)), word);
            parts.extend(bounded(link.link_options.iter().map(link_option)));
        }
        Task::Split(_) | Task::ListTargets => {}
    }
    let context = &request.context;
    let variable = |(name, value): (&BString, &BString)| {
        Part::of_bytes(Subject::Variable(shortened(name)), value)
    };
    parts.extend(bounded(context.environment.iter().map(variable)));
    parts.push(Part::of_value(Subject::Rocm, &(context.rocm.hip_version, context.rocm.comgr_size)));
    let folder = request.relevant_working_folder();
    parts.extend(folder.map(|folder| Part::of_text(Subject::WorkingFolder, folder)));
    parts
}

fn option_parts(options: &Options) -> Vec<Part> {
    let part = |flag: &Flag| {
        let text = match flag.role {
            Role::BuiltinHeader => "-include hiprtc_runtime.h".into(),
            _ => bstr::join(" ", &flag.words),
        };
        let stem = match &flag.role {
            Role::Macro(_) | Role::IncludeFolder | Role::ForcedInclude => hash(&flag.role),
            _ if text.starts_with(b"-O") => hash(&"-O"),
            _ => hash(&text.split_str("=").next()),
        };
        Part::of_text(Subject::Option(stem), text)
    };
    let mut parts = bounded(options.flags.iter().map(part));
    parts.push(Part::of_value(Subject::OptionOrder, &options.flags));
    parts
}

fn bounded(parts: impl Iterator<Item = Part>) -> Vec<Part> {
    let mut parts: Vec<_> = parts.collect();
    if parts.len() > MOST_NAMED {
        let rest = parts.split_off(MOST_NAMED);
        parts.push(Part::of_value(Subject::Unnamed, &rest));
    }
    parts
}

impl Part {
    fn of_bytes(subject: Subject, bytes: &[u8]) -> Self {
        Self { subject, value: start_of(blake3::hash(bytes)), shown: None }
    }

    fn of_text(subject: Subject, text: impl AsRef<[u8]>) -> Self {
        Self { shown: Some(shortened(text.as_ref())), ..Self::of_bytes(subject, text.as_ref()) }
    }

    fn of_value(subject: Subject, value: &impl Serialize) -> Self {
        Self { subject, value: hash(value), shown: None }
    }
}

pub fn hash(value: &impl Serialize) -> ShortDigest {
    start_of(digest(value))
}

fn start_of(digest: Digest) -> ShortDigest {
    *digest.as_bytes().first_chunk().expect("a digest is longer")
}

/// The text as one short line. A long one keeps both ends, as paths and values often differ only at
/// the end.
fn shortened(text: &[u8]) -> String {
    let text = match text.len() > LONGEST_TEXT {
        true => {
            [&text[..LONGEST_TEXT / 2], b"...", &text[text.len() - LONGEST_TEXT / 2..]].concat()
        }
        false => text.into(),
    };
    text.to_str_lossy().replace(char::is_control, " ")
}

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let shown = self.shown.as_deref().unwrap_or_default();
        match &self.subject {
            Subject::Source => write!(formatter, "the source"),
            Subject::Name => write!(formatter, "the name {shown}"),
            Subject::Target => write!(formatter, "the target {shown}"),
            Subject::Product => write!(formatter, "the product {shown}"),
            Subject::Expressions => write!(formatter, "the name expressions"),
            Subject::Option(_) => write!(formatter, "option {shown}"),
            Subject::OptionOrder => write!(formatter, "the order of the options"),
            Subject::Header(name) => write!(formatter, "header {name}"),
            Subject::Input(name) => write!(formatter, "input {name}"),
            Subject::Variable(name) => write!(formatter, "variable {name}"),
            Subject::Unnamed => {
                write!(formatter, "an option, header or input past the first {MOST_NAMED}")
            }
            Subject::Rocm => write!(formatter, "ROCm"),
            Subject::WorkingFolder => write!(formatter, "the working folder {shown}"),
        }
    }
}
