//! Why a request is new: how it differs from the nearest of those that were compiled before it.
//!
//! The cache's notes hold a ring of outlines of recent requests, and one small index to the ring.

mod change;
mod outline;

pub use change::Change;

use super::{EntryKind, Store};
use crate::codec::{Digest, digest};
use crate::model::{Request, Task};
use outline::{Part, ShortDigest, Subject, hash, outline};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How many requests are remembered.
const SLOTS: usize = 1024;
/// If no remembered request has the same source, this many with the same name are compared, and this
/// many with any name.
const OTHER_SOURCES: usize = 16;
const LOCK_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Default, Serialize, Deserialize)]
struct Index {
    /// By slot.
    tags: Vec<Tag>,
    next_slot: usize,
}

/// Enough of a request to tell whether its outline is worth reading.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Tag {
    whole: ShortDigest,
    source: ShortDigest,
    name: ShortDigest,
}

/// Puts the request into the ring, in place of the oldest one.
pub fn remember(store: &Store, request: &Request) {
    if matches!(request.task, Task::Split(_)) {
        // It is a step of a split compile, whose first job stands for the whole.
        return;
    }
    let outline = outline(request);
    let tag = Tag::of(&outline);
    let Some(_lock) = store.lock(&index_key(), LOCK_TIMEOUT) else { return };
    let mut index: Index = store.get(EntryKind::Note, &index_key()).unwrap_or_default();
    if index.tags.contains(&tag) {
        return;
    }
    let slot = index.next_slot;
    match index.tags.get_mut(slot) {
        Some(oldest) => *oldest = tag,
        None => index.tags.push(tag),
    }
    index.next_slot = (slot + 1) % SLOTS;
    store.put(EntryKind::Note, &slot_key(slot), &outline);
    store.put(EntryKind::Note, &index_key(), &index);
}

/// `None` if no earlier request is remembered. Of several that are equally near, the latest counts.
pub fn explain(store: &Store, request: &Request) -> Option<Change> {
    let outline = outline(request);
    let index: Index = store.get(EntryKind::Note, &index_key())?;
    let change = |slot| {
        let earlier: Vec<Part> = store.get(EntryKind::Note, &slot_key(slot))?;
        Some(Change::between(&earlier, &outline)).filter(|change| !change.is_empty())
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
        // The request may be in the ring already. Only those before it count, as a later one may be
        // its own second attempt, with headers that we supplied.
        let own_position = latest_first.clone().position(|slot| self.tags[slot] == own);
        let others = latest_first.skip(own_position.map_or(0, |position| position + 1));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::examples::store;
    use crate::model::examples::{link, request};

    #[test]
    fn each_difference_has_its_wording() {
        let with = |options: &str| request("a.cu", "", options);
        let long = format!("-DA={}z", "y".repeat(100));
        let shortened = format!("option -DA={}...{}z was added", "y".repeat(36), "y".repeat(39));
        let many = |last| with(&format!("{}{last}", "-w ".repeat(400)));
        for (earlier, now, expected) in [
            (with(""), request("a.cu", "new", ""), "the source changed"),
            (with(""), request("b.cu", "", ""), "the name a.cu became b.cu"),
            (with(""), request("b.cu", "new", ""), "the source changed"),
            (with("-DA=1 -DB"), with("-DA=2 -DB"), "option -DA=1 became -DA=2"),
            (
                with("-O2 -std=c++17"),
                with("-O3 -std=c++20"),
                "option -O2 became -O3, option -std=c++17 became -std=c++20",
            ),
            (with("-DA"), with("-DB"), "option -DB was added, option -DA was removed"),
            (with("-w"), with("-g"), "option -g was added, option -w was removed"),
            (with("-Ia"), with("-Ib"), "option -Ia became -Ib"),
            (with("-DA"), with("-DA -DA -DA"), "option -DA was added"),
            (with("-DA -DB"), with("-DB -DA"), "the order of the options changed"),
            (
                with(""),
                with("-DA -DB -DC -DD -DE"),
                "option -DA was added, option -DB was added, option -DC was added, and 2 more",
            ),
            (with(""), with(&long), &shortened),
            (many("-DA"), many("-DB"), "an option, header or input past the first 400 changed"),
            (link("old", ""), link("new", ""), "input a.bc changed"),
        ] {
            assert_eq!(Change::between(&outline(&earlier), &outline(&now)).to_string(), expected);
        }
    }

    #[test]
    fn the_nearest_earlier_request_explains_a_new_one() {
        let (_folder, store) = store();
        let explained = |name, text, options| {
            explain(&store, &request(name, text, options)).map(|change| change.to_string())
        };
        assert_eq!(explained("a.cu", "a", "-DN=1"), None);
        for (name, text, options) in [
            ("a.cu", "a", "-DN=1"),
            ("a.cu", "a", "-DN=2"),
            ("a.cu", "a", ""),
            ("b.cu", "b", "-DN=3"),
            ("a.cu", "a", "-DN=1"),
        ] {
            remember(&store, &request(name, text, options));
        }
        for (name, text, options, expected) in [
            ("a.cu", "a", "-DN=3", Some("option -DN=2 became -DN=3")),
            ("a.cu", "a", "-DN=2", Some("option -DN=1 became -DN=2")),
            ("a.cu", "a", "-DN=1", None),
            ("b.cu", "c", "-DN=1", Some("the source changed, option -DN=3 became -DN=1")),
        ] {
            assert_eq!(explained(name, text, options).as_deref(), expected, "{name} {options}");
        }
    }

    #[test]
    fn a_full_ring_replaces_its_oldest_request() {
        let (_folder, store) = store();
        let blank = Tag::of(&[]);
        store.put(
            EntryKind::Note,
            &index_key(),
            &Index { tags: vec![blank; SLOTS], next_slot: SLOTS - 1 },
        );
        remember(&store, &request("a.cu", "1", ""));
        remember(&store, &request("a.cu", "2", ""));
        let index: Index = store.get(EntryKind::Note, &index_key()).unwrap();
        assert_eq!((index.tags.len(), index.next_slot), (SLOTS, 1));
        let candidates = index.candidates(Tag::of(&outline(&request("a.cu", "3", ""))));
        assert_eq!(candidates[..5], [0, SLOTS - 1, 0, SLOTS - 1, SLOTS - 2]);
        assert_eq!(candidates.len(), 2 + OTHER_SOURCES);
    }
}
