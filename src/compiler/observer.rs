//! What the compiler looks at. The worker's own `open` and `stat` report here.

use super::Stage;
use super::unit::{LIBRARY_FOLDER, LibraryUse};
use crate::cache::{Access, Input, Observation, check_inputs};
use crate::codec::as_path;
use bstr::{BString, ByteSlice};
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

/// Something that the compiler is about to do.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    Look(&'a [u8]),
    Read(&'a [u8]),
    Write(&'a [u8]),
    /// It wants the time of day, or of a file.
    Clock,
}

struct State {
    root: PathBuf,
    include_folder: BString,
    /// Clang's driver is done when this file is touched. If that is never seen, nothing is.
    main_file: Option<BString>,
    is_in_frontend: bool,
    libraries: LibraryUse,
    /// A header was sought beyond the program's own, where the driver's findings matter.
    has_searched: bool,
    is_repeatable: bool,
    /// Called before the main file is read.
    gate: Option<Box<dyn FnOnce() + Send>>,
    places: HashMap<BString, usize>,
    seen: Vec<Seen>,
}

struct Seen {
    input: Input,
    access: Access,
    by_frontend: bool,
}

static STATE: Mutex<Option<State>> = Mutex::new(None);

thread_local! {
    static IS_OBSERVED: Cell<bool> = const { Cell::new(true) };
}

/// While this lives, what its thread does is our own work and not the compiler's.
pub struct Unobserved(bool);

impl Unobserved {
    pub fn begin() -> Self {
        Self(IS_OBSERVED.replace(false))
    }
}

impl Drop for Unobserved {
    fn drop(&mut self) {
        IS_OBSERVED.set(self.0);
    }
}

#[derive(PartialEq)]
pub enum Verdict {
    Proceed,
    /// Nothing will read what is about to be written.
    Discard,
}

pub fn report(event: Event) -> Verdict {
    let unobserved = Unobserved::begin();
    let mut gate = None;
    if unobserved.0
        && let Some(state) = &mut *STATE.lock()
    {
        if matches!(event, Event::Read(path) if state.is_main_file(path)) {
            gate = state.gate.take();
        }
        match (event, state.libraries) {
            (Event::Write(path), LibraryUse::Pruned) if state.is_library(path) => {
                return Verdict::Discard;
            }
            (Event::Read(path), LibraryUse::WholeAndCopied) if state.is_library(path) => {
                state.copy_libraries(path)
            }
            (Event::Look(path), _) => state.see(path, Access::Existence),
            (Event::Read(path), _) => state.see(path, Access::Contents),
            (Event::Write(path), _) => state.is_repeatable &= state.is_temporary(path),
            (Event::Clock, _) => state.is_repeatable = false,
        }
    }
    if let Some(gate) = gate {
        gate();
    }
    Verdict::Proceed
}

impl State {
    fn is_main_file(&self, path: &[u8]) -> bool {
        self.main_file.as_ref().is_some_and(|main| main == path)
    }
    fn is_library(&self, path: &[u8]) -> bool {
        self.is_temporary(path) && path.contains_str("/amdgcn/bitcode/")
    }

    /// COMGR deletes its folder when the compile ends.
    fn copy_libraries(&mut self, one_of_them: &[u8]) {
        self.libraries = LibraryUse::Whole;
        for library in
            as_path(one_of_them).parent().into_iter().flat_map(fs::read_dir).flatten().flatten()
        {
            let _ =
                fs::copy(library.path(), self.root.join(LIBRARY_FOLDER).join(library.file_name()));
        }
    }

    /// COMGR's files, and ours but for the program's headers.
    fn is_temporary(&self, path: &[u8]) -> bool {
        let is_header = as_path(path).starts_with(self.root.join("include"));
        !is_header && (path.starts_with(b"/proc/self/") || as_path(path).starts_with(&self.root))
    }

    fn see(&mut self, path: &[u8], access: Access) {
        self.is_in_frontend |= self.is_main_file(path);
        if self.is_temporary(path) {
            return;
        }
        let place = self.places.get(path).copied();
        if let Some(seen) = place.map(|place| &mut self.seen[place]) {
            seen.by_frontend |= self.is_in_frontend;
            if seen.access >= access {
                return;
            }
        }
        let Observation::Seen(input) = Input::observe(as_path(path), access) else {
            self.is_repeatable &= path == b"/dev/urandom" && !self.is_in_frontend;
            return;
        };
        self.has_searched |= self.is_in_frontend
            && match path.starts_with(&self.include_folder) {
                true => !input.exists(),
                false => access == Access::Contents,
            };
        let seen = Seen { input, access, by_frontend: self.is_in_frontend };
        match place {
            Some(place) => self.seen[place] = seen,
            None => {
                self.places.insert(path.into(), self.seen.len());
                self.seen.push(seen);
            }
        }
    }
}

pub struct Recording(());

/// A recording that is set aside while its compile waits.
pub struct Suspended(State);

impl Recording {
    pub fn begin(stage: &Stage, main_file: Option<BString>, libraries: LibraryUse) -> Self {
        *STATE.lock() = Some(State {
            root: stage.root().into(),
            include_folder: stage.include_folder(),
            is_in_frontend: main_file.is_none(),
            main_file,
            libraries,
            has_searched: false,
            is_repeatable: true,
            gate: None,
            places: HashMap::new(),
            seen: Vec::new(),
        });
        Self(())
    }

    /// Makes the compiler wait for `gate` when it comes to read the main file.
    pub fn stop_at_main_file(&self, gate: impl FnOnce() + Send + 'static) {
        if let Some(state) = &mut *STATE.lock() {
            state.gate = Some(Box::new(gate));
        }
    }

    pub fn suspend(self) -> Option<Suspended> {
        STATE.lock().take().map(Suspended)
    }

    /// `None` unless all that the compiler has seen is still as it was.
    pub fn resume(Suspended(state): Suspended) -> Option<Self> {
        state.seen.iter().all(|seen| seen.input.is_as_found()).then(|| {
            *STATE.lock() = Some(state);
            Self(())
        })
    }

    pub fn has_seen(&self, path: &[u8]) -> bool {
        STATE.lock().as_ref().is_some_and(|state| state.places.contains_key(path))
    }

    /// What the result depends on, or `None` if that is not known in full.
    ///
    /// The driver probes hundreds of paths for other compilers' headers. Those matter only if a
    /// header was sought, or if `keep_all` says that an unknown option may have a use for them.
    pub fn end(self, keep_all: bool) -> Option<Vec<Input>> {
        let state = STATE.lock().take()?;
        let matters = |seen: &Seen| {
            let changes_the_command =
                [".cfg", ".bc"].iter().any(|end| seen.input.path.ends_with_str(end));
            keep_all || state.has_searched || seen.by_frontend || changes_the_command
        };
        let inputs: Vec<_> =
            state.seen.iter().filter(|seen| matters(seen)).map(|s| s.input.clone()).collect();
        let is_steady = inputs.iter().all(Input::is_untouched) && check_inputs(&inputs).is_ok();
        (state.is_repeatable && state.is_in_frontend && is_steady).then_some(inputs)
    }
}
