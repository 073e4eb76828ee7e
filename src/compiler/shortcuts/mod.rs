//! Work that compiles have in common, done once. Any doubt about a shortcut means going without.
//!
//! A compile only uses what is ready. It notes what it lacked, and a background worker builds that.

pub mod cuts;
mod history;
mod preamble;
mod precompile;
mod shelf;

use super::Compiler;
use super::unit::Emit;
use crate::cache::results::Toolchain;
use crate::cache::{Kind, Store};
use crate::codec::{Digest, digest};
use crate::request::{Compile, Outcome, Request, Reuse, Role, ServedBy, Task};
use history::History;
use preamble::{Division, Mentions, Opening, Preamble, short_digest};
use serde::{Deserialize, Serialize};
use shelf::{Shelf, Stock};
use std::time::Duration;

/// A longer opening must spare at least this much more text to be worth building.
const WORTHWHILE_WEIGHT: usize = 6000;

#[derive(Default)]
pub struct Shortcuts {
    preambles: Shelf<Preamble>,
}

pub struct Sources<'a> {
    pub request: &'a Request,
    pub store: &'a Store,
    pub toolchain: Toolchain<'a>,
}

/// A shortcut to build.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Build {
    Preamble { cut_offset: usize },
}

/// What a compile used and what it lacked, with the most useful first.
#[derive(Default)]
pub struct Needs {
    used: Vec<Digest>,
    lacked: Vec<Lack>,
    /// Held by whoever builds for this target and these options.
    builder: Option<Digest>,
}

struct Lack {
    build: Build,
    /// Names what it would be built from, whatever the macros.
    family: Digest,
    /// Names the exact shortcut, as far as that is known.
    id: Digest,
    /// Nearly every program has a use for it, so it need not be seen twice.
    is_common: bool,
}

impl Sources<'_> {
    fn compile(&self) -> Option<&Compile> {
        let Task::Compile(compile) = &self.request.task else { return None };
        let options = &compile.options;
        let may_reuse = options.reuse > Reuse::Nothing && options.has(&Role::BuiltinHeader);
        (may_reuse && self.request.is_repeatable()).then_some(compile)
    }

    fn openings(
        &self,
        compiler: &Compiler,
        compile: &Compile,
        only: Option<usize>,
    ) -> Vec<Opening> {
        let text = &compile.source.text;
        let cuts = || match only {
            Some(offset) => cuts::all(text).filter(|cut| cut.offset == offset).collect(),
            None => cuts::sparse(text).collect(),
        };
        preamble::openings(self.request, compile, &compiler.stage.include_folder(), cuts)
    }
}

impl Shortcuts {
    /// Compiles with the longest preamble that is ready, or with that of the cut `only`.
    pub fn compile(
        &mut self,
        compiler: &mut Compiler,
        sources: &Sources,
        only: Option<usize>,
    ) -> (Outcome, Needs) {
        let mut needs = Needs::default();
        let fast = self.try_preambles(compiler, sources, only, &mut needs);
        (fast.unwrap_or_else(|| compiler.plain(sources.request)), needs)
    }

    fn try_preambles(
        &mut self,
        compiler: &mut Compiler,
        sources: &Sources,
        only: Option<usize>,
        needs: &mut Needs,
    ) -> Option<Outcome> {
        let Sources { request, store, toolchain } = sources;
        let compile = sources.compile()?;
        compiler.prepare(compile).ok()?;
        let openings = sources.openings(compiler, compile, only);
        needs.builder = Some(digest(&("builder", openings[0].key)));
        let mut lacked = Vec::new();
        let mut outcome = None;
        let mut weight_in_use = 0;
        for opening in openings.iter().rev() {
            let mentions = store.get::<Mentions>(Kind::Note, &opening.key);
            let division = mentions.map(|mentions| Division::new(compile, opening, &mentions));
            let stock =
                division.as_ref().map(|d| (d, self.preambles.take_stock(store, toolchain, &d.key)));
            match stock {
                Some((_, Stock::Refused)) => {}
                Some((division, Stock::Ready(ready))) => {
                    let unit = division.rest(compiler, &ready.files[0].path()).ok()?;
                    let run = compiler.run(&unit, Emit::Product).ok()?;
                    // Only a plain compile's errors are known to be right.
                    run.product.as_ref()?;
                    let Some(run) =
                        ready.value.complete(&ready.inputs, run, Emit::Product, compile)
                    else {
                        continue;
                    };
                    weight_in_use = opening.cut.weight;
                    let path = if weight_in_use > 0 {
                        ServedBy::Preamble
                    } else {
                        ServedBy::PrecompiledHeader
                    };
                    outcome = Some(compiler.finish(&request.context, compile, run, path));
                    needs.used.push(opening.key);
                    break;
                }
                _ => lacked.push((opening, division.map(|division| division.key))),
            }
        }
        lacked.retain(|(opening, _)| {
            opening.cut.offset == 0 || opening.cut.weight >= weight_in_use + WORTHWHILE_WEIGHT
        });
        needs.lacked.extend(lacked.into_iter().map(|(opening, exact)| Lack {
            build: Build::Preamble { cut_offset: opening.cut.offset },
            family: opening.key,
            id: exact.unwrap_or(opening.key),
            is_common: opening.cut.offset == 0,
        }));
        outcome.filter(|outcome| outcome.failure.is_none())
    }
}

impl Needs {
    /// Adds this compile to the history, and picks what to build for the next ones.
    pub fn choose_build(&self, sources: &Sources) -> Option<Build> {
        let Sources { request, store, .. } = sources;
        store.folder.as_ref().ok()?;
        let builder = self.builder?;
        let key = digest(&("history", request.context.key()));
        let _lock = store.lock(&key, Duration::from_millis(20))?;
        let before: History = store.get(Kind::Note, &key).unwrap_or_default();
        let mut history = before.clone();
        let short = |digest: &Digest| short_digest(digest.as_bytes());
        self.used.iter().for_each(|family| history.note_use(short(family)));
        let sightings: Vec<_> =
            self.lacked.iter().map(|lack| (lack, history.see(short(&lack.id)))).collect();
        let mut wanted =
            sightings.into_iter().filter(|(lack, was_seen)| *was_seen || lack.is_common).peekable();
        let is_free = wanted.peek().is_some() && store.lock(&builder, Duration::ZERO).is_some();
        let chosen = wanted.find(|(lack, was_seen)| {
            is_free && history.allow_build(short(&lack.family), *was_seen)
        });
        if history != before {
            store.put(Kind::Note, &key, &history);
        }
        chosen.map(|(lack, _)| lack.build)
    }
}

impl Build {
    /// Builds it and stores it, or stores that it cannot be used.
    pub fn run(self, compiler: &mut Compiler, sources: &Sources) -> Option<()> {
        let Sources { store, toolchain, .. } = sources;
        let compile = sources.compile()?;
        compiler.prepare(compile).ok()?;
        let Self::Preamble { cut_offset } = self;
        let openings = sources.openings(compiler, compile, Some(cut_offset));
        let _lock = store.lock(&digest(&("builder", openings[0].key)), Duration::from_secs(10))?;
        let opening = openings.iter().find(|opening| opening.cut.offset == cut_offset)?;
        let mut mentions = store.get(Kind::Note, &opening.key).unwrap_or_default();
        let is_usable = compiler.survey(compile, opening, &mut mentions);
        let division = Division::new(compile, opening, &mentions);
        let preamble = is_usable.and_then(|()| compiler.precompile(&division));
        Shelf::store(store, toolchain, &division.key, preamble);
        store.put(Kind::Note, &opening.key, &mentions);
        Some(())
    }
}
