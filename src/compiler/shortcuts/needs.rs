//! From what compiles lacked to the building of shortcuts.

use super::Sources;
use super::history::History;
use super::preamble::{Division, Opening, short_digest};
use super::shelf::Shelf;
use crate::cache::Kind;
use crate::codec::{Digest, digest};
use crate::compiler::Compiler;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A longer opening must spare at least this much more text to be worth building.
const WORTHWHILE_WEIGHT: usize = 6000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Build {
    Preamble { cut_offset: usize },
    Libraries,
}

/// What a compile used and what it lacked, with the longest openings first.
#[derive(Default)]
pub struct Needs {
    used: Vec<Digest>,
    lacked: Vec<Lack>,
    weight_in_use: usize,
    /// Which shortcuts are switched off, and why.
    pub remarks: Vec<String>,
}

struct Lack {
    build: Build,
    /// Names what it would be built from, whatever the macros.
    family: Digest,
    /// Names the exact shortcut, as far as that is known.
    id: Digest,
    /// Of the opening. Zero for what nearly every program uses, which need not be seen twice.
    weight: usize,
    /// Held by whoever builds it. A target and its options get one preamble at a time.
    lock: Digest,
}

impl Needs {
    pub(super) fn use_preamble(&mut self, opening: &Opening) {
        self.used.push(opening.key);
        self.weight_in_use = opening.cut.weight;
    }

    pub(super) fn use_libraries(&mut self, key: Digest) {
        self.used.push(key);
    }

    pub(super) fn lack_preamble(&mut self, opening: &Opening, id: Digest, empty: &Opening) {
        let build = Build::Preamble { cut_offset: opening.cut.offset };
        self.lacked.push(Lack {
            build,
            family: opening.key,
            id,
            weight: opening.cut.weight,
            lock: empty.key,
        });
    }

    pub(super) fn lack_libraries(&mut self, key: Digest) {
        self.lacked.push(Lack {
            build: Build::Libraries,
            family: key,
            id: key,
            weight: 0,
            lock: key,
        });
    }

    /// Adds this compile to the history, and picks what to build for the next ones.
    pub fn choose_builds(&self, Sources { request, store, .. }: &Sources) -> Vec<Build> {
        let key = digest(&("history", request.context.key()));
        let has_news = store.folder.is_ok() && !(self.used.is_empty() && self.lacked.is_empty());
        let Some(_lock) = has_news.then(|| store.lock(&key, Duration::from_millis(20))).flatten()
        else {
            return Vec::new();
        };
        let before: History = store.get(Kind::Note, &key).unwrap_or_default();
        let mut history = before.clone();
        let short = |digest: &Digest| short_digest(digest.as_bytes());
        self.used.iter().for_each(|family| history.note_use(short(family)));
        let mut chosen: Vec<&Lack> = Vec::new();
        let is_worthwhile = |lack: &&Lack| {
            lack.weight == 0 || lack.weight >= self.weight_in_use + WORTHWHILE_WEIGHT
        };
        for lack in self.lacked.iter().filter(is_worthwhile) {
            let was_seen = history.see(short(&lack.id));
            if (was_seen || lack.weight == 0)
                && !chosen.iter().any(|other| other.lock == lack.lock)
                && store.lock(&lack.lock, Duration::ZERO).is_some()
                && history.allow_build(short(&lack.family), was_seen)
            {
                chosen.push(lack);
            }
        }
        if history != before {
            store.put(Kind::Note, &key, &history);
        }
        chosen.iter().map(|lack| lack.build).collect()
    }
}

impl Build {
    /// Builds it and stores it, or stores that it cannot be used.
    pub fn run(self, compiler: &mut Compiler, sources: &Sources) -> Option<()> {
        const PATIENCE: Duration = Duration::from_secs(10);
        let Sources { store, toolchain, .. } = sources;
        let compile = sources.compile()?;
        compiler.prepare(compile).ok()?;
        let Self::Preamble { cut_offset } = self else {
            let key = sources.libraries_key();
            let _lock = store.lock(&key, PATIENCE)?;
            return Shelf::store(
                store,
                toolchain,
                &key,
                compiler.prune_libraries(compile).ok_or("they fail their check"),
            );
        };
        let openings = sources.openings(&compiler.stage, compile, Some(cut_offset));
        let _lock = store.lock(&openings[0].key, PATIENCE)?;
        let opening = openings.iter().find(|opening| opening.cut.offset == cut_offset)?;
        let mut mentions = store.get(Kind::Note, &opening.key).unwrap_or_default();
        let is_usable = compiler.survey(compile, opening, &mut mentions);
        let division = Division::new(compile, opening, &mentions);
        let preamble = is_usable.and_then(|()| compiler.precompile(&division));
        Shelf::store(store, toolchain, &division.key, preamble)?;
        store.put(Kind::Note, &opening.key, &mentions);
        Some(())
    }
}
