//! The record of what a compile has seen on disk.

use crate::cache::inputs::is_untouched;
use crate::model::Input;
use crate::toolchain::loaded;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// Why the inputs do not tell all that a compile depends on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Unrepeatable {
    #[error("it asks for the time")]
    Clock,
    #[error("it reads {0}, which is no regular file or cannot be read")]
    Special(BString),
    #[error("reading {0} failed")]
    Unreadable(BString),
    #[error("{0} changed while it ran")]
    Changed(BString),
    #[error("it writes {0}")]
    Writes(BString),
    #[error("it loads a plugin")]
    Plugin,
}

#[derive(Default)]
pub struct Observer {
    /// Clang's driver is done once the main file is touched.
    pub is_in_frontend: bool,
    /// A header was sought beyond the program's own, where the driver's findings matter.
    pub has_searched: bool,
    unrepeatable: Option<Unrepeatable>,
    /// How many libraries the process had loaded at the first check.
    libraries: Option<u64>,
    /// The index of each path in `inputs`.
    places: HashMap<BString, usize>,
    inputs: Vec<Input>,
    /// For each input, whether the front end looked at it, and not only the driver.
    by_frontend: Vec<bool>,
}

impl Observer {
    pub fn invalidate(&mut self, reason: Unrepeatable) {
        self.unrepeatable.get_or_insert(reason);
    }

    /// Invalidates the record if a library was loaded since the first check. We do not see which files
    /// the loader reads, and a plugin can depend on anything.
    pub fn check_libraries(&mut self) {
        let count = loaded::load_count();
        if *self.libraries.get_or_insert(count) != count {
            self.invalidate(Unrepeatable::Plugin);
        }
    }

    pub fn see(&mut self, input: Input) {
        self.has_searched |= self.is_in_frontend && input.contents().is_some();
        let Some(&place) = self.places.get(&input.path) else {
            self.places.insert(input.path.clone(), self.inputs.len());
            self.inputs.push(input);
            self.by_frontend.push(self.is_in_frontend);
            return;
        };
        self.by_frontend[place] |= self.is_in_frontend;
        let known = &mut self.inputs[place];
        let agrees = match (&known.found, &input.found) {
            (Some(old), Some(new)) => {
                let both = old.contents.zip(new.contents);
                is_untouched(old, new) && both.is_none_or(|(old, new)| old == new)
            }
            (old, new) => old.is_none() && new.is_none(),
        };
        if !agrees {
            self.invalidate(Unrepeatable::Changed(input.path));
        } else if input.contents().is_some() {
            *known = input;
        }
    }

    /// Every path so far.
    pub fn all(&self) -> Result<&[Input], Unrepeatable> {
        self.unrepeatable.clone().map_or(Ok(&self.inputs), Err)
    }

    /// What the result depends on.
    ///
    /// The driver probes hundreds of paths for other compilers' headers. Those matter only if a
    /// header was sought, or if `keep_all` says that an unknown option may have a use for them.
    pub fn relevant(&self, keep_all: bool) -> Result<Vec<Input>, Unrepeatable> {
        let matters = |(input, by_frontend): &(&Input, &bool)| {
            let changes_the_command =
                [".cfg", ".bc", "/bitcode"].iter().any(|end| input.path.ends_with_str(end));
            keep_all || self.has_searched || **by_frontend || changes_the_command
        };
        let seen = self.all()?.iter().zip(&self.by_frontend);
        Ok(seen.filter(matters).map(|(input, _)| input.clone()).collect())
    }
}
