//! Why a request is new: how it differs from the nearest of those that were compiled before it.
//!
//! The cache's notes hold a ring of outlines of recent requests, and one small index to the ring.

use super::{Kind, Store};
use crate::codec::{Digest, digest};
use crate::model::options::Flag;
use crate::model::{Options, Request, Role, Source, Task};
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

/// How many requests are remembered.
const SLOTS: usize = 1024;
/// How many of them with another source are compared: this many of the same name, and of any name.
const OTHER_SOURCES: usize = 16;
/// An outline names this many options, headers or inputs, and sums up the rest.
const MOST_NAMED: usize = 400;
const LONGEST_TEXT: usize = 80;
const MOST_SHOWN: usize = 3;
const LOCK_TIMEOUT: Duration = Duration::from_millis(200);

/// The start of a digest. A collision costs only a worse explanation.
type Hash = [u8; 6];

#[derive(Default, Serialize, Deserialize)]
struct Index {
    /// By slot.
    tags: Vec<Tag>,
    next_slot: usize,
}

/// Enough of a request to tell whether its outline is worth reading.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Tag {
    whole: Hash,
    source: Hash,
    name: Hash,
}

/// One of the things that a request consists of. A list of them is its outline.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Part {
    subject: Subject,
    value: Hash,
    /// The value for people, if it is a short text.
    shown: Option<String>,
}

/// Parts with one subject are versions of each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Subject {
    Source,
    Name,
    Target,
    Product,
    Expressions,
    /// By a hash of what stays when its value changes, such as a macro's name.
    Option(Hash),
    OptionOrder,
    Header(String),
    Input(String),
    Variable(String),
    /// All options, headers or inputs past the first `MOST_NAMED`.
    Unnamed,
    Rocm,
    WorkingFolder,
}

#[derive(Debug)]
enum Difference {
    Changed(Part, Part),
    Added(Part),
    Removed(Part),
}

/// What differs from the nearest earlier request.
#[derive(Debug)]
pub struct Change(Vec<Difference>);

/// Puts the request into the ring, in place of the oldest one.
pub fn remember(store: &Store, request: &Request) {
    let outline = outline(request);
    let tag = Tag::of(&outline);
    let Some(_lock) = store.lock(&index_key(), LOCK_TIMEOUT) else { return };
    let mut index: Index = store.get(Kind::Note, &index_key()).unwrap_or_default();
    if index.tags.contains(&tag) {
        return;
    }
    let slot = index.next_slot;
    match index.tags.get_mut(slot) {
        Some(oldest) => *oldest = tag,
        None => index.tags.push(tag),
    }
    index.next_slot = (slot + 1) % SLOTS;
    store.put(Kind::Note, &slot_key(slot), &outline);
    store.put(Kind::Note, &index_key(), &index);
}

/// `None` if no other request is remembered. Of several that are equally near, the latest counts.
pub fn explain(store: &Store, request: &Request) -> Option<Change> {
    let outline = outline(request);
    let index: Index = store.get(Kind::Note, &index_key())?;
    let change = |slot| {
        let earlier: Vec<Part> = store.get(Kind::Note, &slot_key(slot))?;
        Some(Change::between(&earlier, &outline)).filter(|change| !change.0.is_empty())
    };
    index.candidates(Tag::of(&outline)).into_iter().filter_map(change).min_by_key(Change::distance)
}

fn index_key() -> Digest {
    digest(&"index of recent requests")
}

fn slot_key(slot: usize) -> Digest {
    digest(&("recent request", slot))
}

impl Index {
    /// The slots in which the nearest request may be, the latest first.
    fn candidates(&self, own: Tag) -> Vec<usize> {
        let latest_first = (0..self.next_slot).rev().chain((self.next_slot..self.tags.len()).rev());
        let others = latest_first.filter(|slot| self.tags[*slot] != own);
        let same_source: Vec<_> =
            others.clone().filter(|slot| self.tags[*slot].source == own.source).collect();
        if !same_source.is_empty() {
            return same_source;
        }
        let same_name = others.clone().filter(|slot| self.tags[*slot].name == own.name);
        same_name.take(OTHER_SOURCES).chain(others.take(OTHER_SOURCES)).collect()
    }
}

impl Tag {
    fn of(outline: &[Part]) -> Self {
        let value = |subject| {
            let part = outline.iter().find(|part| part.subject == subject);
            part.map(|part| part.value).unwrap_or_default()
        };
        Self { whole: hash(&outline), source: value(Subject::Source), name: value(Subject::Name) }
    }
}

fn outline(request: &Request) -> Vec<Part> {
    let mut parts = Vec::new();
    match &request.task {
        Task::Compile(compile) => {
            let Source { name, text, headers, expressions } = &*compile.source;
            parts.extend([
                Part::of_bytes(Subject::Source, text),
                Part::of_text(Subject::Name, name),
                Part::of_text(Subject::Target, compile.target.to_string()),
                Part::of_text(Subject::Product, format!("{:?}", compile.product).to_lowercase()),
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
        Task::ListTargets => {}
    }
    let context = &request.context;
    parts.extend(bounded(
        context
            .environment
            .iter()
            .map(|(name, value)| Part::of_bytes(Subject::Variable(shortened(name)), value)),
    ));
    parts.push(Part::of_value(Subject::Rocm, &(context.rocm.hip_version, context.rocm.comgr_size)));
    let folder = request.unfamiliar_options().next().and(context.working_folder.as_ref());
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

fn hash(value: &impl Serialize) -> Hash {
    start_of(digest(value))
}

fn start_of(digest: Digest) -> Hash {
    *digest.as_bytes().first_chunk().expect("a digest is longer")
}

/// Fit for one line of a log. A long text keeps both ends, as paths and values differ at the last.
fn shortened(text: &[u8]) -> String {
    let text = match text.len() > LONGEST_TEXT {
        true => {
            [&text[..LONGEST_TEXT / 2], b"...", &text[text.len() - LONGEST_TEXT / 2..]].concat()
        }
        false => text.into(),
    };
    text.to_str_lossy().replace(char::is_control, " ")
}

impl Change {
    fn between(earlier: &[Part], now: &[Part]) -> Self {
        let mut removed = without(earlier, now);
        let mut differences = Vec::new();
        for part in without(now, earlier) {
            differences.push(match removed.iter().position(|old| old.subject == part.subject) {
                Some(position) => Difference::Changed(removed.remove(position), part),
                None => Difference::Added(part),
            });
        }
        differences.extend(removed.into_iter().map(Difference::Removed));
        // Any change to an option changes the digest of their order too.
        let is_option =
            |found: &Difference| matches!(found.subject(), Subject::Option(_) | Subject::Unnamed);
        if differences.iter().any(is_option) {
            differences.retain(|found| *found.subject() != Subject::OptionOrder);
        }
        // An option that is given twice changes twice.
        let mut told = HashSet::new();
        differences.retain(|found| told.insert(found.to_string()));
        Self(differences)
    }

    fn distance(&self) -> usize {
        let weight = |difference: &Difference| match difference.subject() {
            Subject::Name => 4,
            // An option with a new value is nearer than one that is new altogether.
            Subject::Option(_) if !matches!(difference, Difference::Changed(..)) => 3,
            _ => 2,
        };
        self.0.iter().map(weight).sum()
    }
}

/// What remains of `parts` when each of `others` has cancelled an equal one.
fn without(parts: &[Part], others: &[Part]) -> Vec<Part> {
    let mut unmatched = HashMap::<_, isize>::new();
    others.iter().for_each(|part| *unmatched.entry(part).or_default() += 1);
    let mut remains = |part| {
        let count = unmatched.entry(part).or_default();
        *count -= 1;
        *count < 0
    };
    parts.iter().filter(|part| remains(*part)).cloned().collect()
}

impl Difference {
    fn subject(&self) -> &Subject {
        let (Self::Changed(_, part) | Self::Added(part) | Self::Removed(part)) = self;
        &part.subject
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        // The log's line starts with the name, and some callers give a new one each time.
        let is_told = |found: &&Difference| self.0.len() == 1 || *found.subject() != Subject::Name;
        let mut told = self.0.iter().filter(is_told);
        let shown: Vec<_> = told.by_ref().take(MOST_SHOWN).map(Difference::to_string).collect();
        formatter.write_str(&shown.join(", "))?;
        match told.count() {
            0 => Ok(()),
            rest => write!(formatter, ", and {rest} more"),
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Changed(old, Part { shown: Some(new), .. }) => {
                write!(formatter, "{old} became {new}")
            }
            Self::Changed(old, _) => write!(formatter, "{old} changed"),
            Self::Added(part) => write!(formatter, "{part} was added"),
            Self::Removed(part) => write!(formatter, "{part} was removed"),
        }
    }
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
