//! The differences between two outlines, and their wording in the log.

use super::outline::{Part, Subject};
use std::collections::{HashMap, HashSet};
use std::fmt;

const MOST_SHOWN: usize = 3;

#[derive(Debug)]
enum Difference {
    Changed(Part, Part),
    Added(Part),
    Removed(Part),
}

/// What differs from the nearest earlier request.
#[derive(Debug)]
pub struct Change(Vec<Difference>);

impl Change {
    pub(super) fn between(earlier: &[Part], now: &[Part]) -> Self {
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
        // An option that is given twice would be reported twice.
        let mut told = HashSet::new();
        differences.retain(|found| told.insert(found.to_string()));
        Self(differences)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn distance(&self) -> usize {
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
        // A new name is shown only if nothing else differs: the log's line starts with the name
        // anyway, and some callers give a new one each time.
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
