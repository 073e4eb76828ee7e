//! Work that compiles have in common, done once. Any doubt about a shortcut means going without.
//!
//! A compile only uses what is ready. It notes what it lacked, and a background worker builds that.

pub mod cuts;
mod history;
mod libraries;
mod needs;
mod preamble;
mod precompile;
mod shelf;
mod survey;

pub use needs::{Build, Needs};

use super::unit::{Emit, LibraryUse, Unit};
use super::{Compiler, Run};
use crate::cache::results::Toolchain;
use crate::cache::{Kind, Store};
use crate::codec::{Digest, digest};
use crate::request::{Compile, Outcome, Product, Request, Reuse, Role, ServedBy, Source, Task};
use bstr::ByteSlice;
use libraries::Libraries;
use preamble::{Division, Mentions, Opening, Preamble};
use shelf::{Shelf, Stock};
use std::time::{Duration, Instant};

/// About what the pruned libraries save a compile.
const LIBRARY_GAIN: Duration = Duration::from_millis(5);

/// Text that is so quick to compile that doing so twice is a small loss.
const SHORT_TEXT: usize = 32 << 10;

#[derive(Default)]
pub struct Shortcuts {
    preambles: Shelf<Preamble>,
    libraries: Shelf<Libraries>,
    has_installed_libraries: bool,
    /// Time lost to programs that needed a rare function. As many compiles as it would take to win
    /// that back do not try the pruned libraries.
    library_debt: Duration,
}

/// A request, and where its shortcuts come from.
pub struct Sources<'a> {
    pub request: &'a Request,
    pub store: &'a Store,
    pub toolchain: Toolchain<'a>,
}

impl Sources<'_> {
    fn compile(&self) -> Option<&Compile> {
        let Task::Compile(compile) = &self.request.task else { return None };
        let options = &compile.options;
        let may_reuse = options.reuse > Reuse::Nothing && options.has(&Role::BuiltinHeader);
        // Bitcode with inline assembly must be compiled again, which only a small program can afford.
        let is_affordable = compile.product != Product::Bitcode || is_small(&compile.source);
        (may_reuse && is_affordable && self.request.is_repeatable()).then_some(compile)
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

    fn libraries_key(&self) -> Digest {
        digest(&("libraries", self.request.context.key()))
    }
}

/// A guess: it is short, and includes no more headers than it brings.
fn is_small(source: &Source) -> bool {
    let texts = || source.headers.values().chain([&source.text]);
    let includes = || texts().map(|text| text.find_iter("#include").count()).sum::<usize>();
    texts().map(|text| text.len()).sum::<usize>() < SHORT_TEXT && includes() <= source.headers.len()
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
        // Only a plain compile's errors are known to be right.
        let fast = fast.filter(|outcome| outcome.failure.is_none());
        let outcome = fast.unwrap_or_else(|| compiler.plain(sources.request));
        (Outcome { refusals: std::mem::take(&mut needs.refusals), ..outcome }, needs)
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
        let has_libraries = self.stock_libraries(compiler, sources, needs).is_some();
        let openings = sources.openings(compiler, compile, only);
        for opening in openings.iter().rev() {
            let mentions = store.get::<Mentions>(Kind::Note, &opening.key);
            let Some(division) =
                mentions.map(|mentions| Division::new(compile, opening, &mentions))
            else {
                needs.lack_preamble(opening, opening.key, &openings[0]);
                continue;
            };
            let ready = match self.preambles.take_stock(store, toolchain, &division.key) {
                Stock::Ready(ready) => ready,
                Stock::Refused(reason) => {
                    let what =
                        if opening.cut.offset > 0 { "an opening" } else { "the built-in header" };
                    needs.refusals.push(format!("{what} is not precompiled, as {reason}"));
                    continue;
                }
                Stock::Missing => {
                    needs.lack_preamble(opening, division.key, &openings[0]);
                    continue;
                }
            };
            let rest = division.rest(compiler, &ready.file.as_ref()?.path()).ok()?;
            let (run, used_libraries) = self.run(compiler, rest, has_libraries)?;
            if let Some(run) = ready.value.complete(&ready.inputs, run, Emit::Product, compile) {
                needs.use_preamble(opening);
                let path = if opening.cut.offset > 0 {
                    ServedBy::Preamble
                } else {
                    ServedBy::PrecompiledHeader
                };
                let outcome = compiler.finish(&request.context, compile, run, path);
                return Some(Outcome { used_pruned_libraries: used_libraries, ..outcome });
            }
        }
        None
    }

    /// Puts the pruned libraries on the stage, if they exist and suit the request.
    fn stock_libraries(
        &mut self,
        compiler: &Compiler,
        sources: &Sources,
        needs: &mut Needs,
    ) -> Option<()> {
        libraries::suit(sources.compile()?, &sources.request.context).then_some(())?;
        let key = sources.libraries_key();
        match self.libraries.take_stock(sources.store, sources.toolchain, &key) {
            Stock::Ready(_) if self.has_installed_libraries => {}
            Stock::Ready(ready) => libraries::install(&ready.value, &compiler.stage)?,
            Stock::Refused(reason) => {
                needs.refusals.push(format!("the device libraries are not pruned, as {reason}"));
                return None;
            }
            Stock::Missing => {
                needs.lack_libraries(key);
                return None;
            }
        }
        self.has_installed_libraries = true;
        needs.use_libraries(key);
        Some(())
    }

    /// A successful run, and whether it used the pruned libraries.
    fn run(&mut self, compiler: &Compiler, unit: Unit, has_libraries: bool) -> Option<(Run, bool)> {
        if has_libraries && self.library_debt.is_zero() && unit.text.len() < SHORT_TEXT {
            let start = Instant::now();
            let run = compiler
                .run(&Unit { libraries: LibraryUse::Pruned, ..unit.clone() }, Emit::Product)
                .ok()?;
            if run.product.is_some() {
                return Some((run, true));
            } else if !libraries::were_lacking(&run.log) {
                return None;
            }
            self.library_debt = start.elapsed() + LIBRARY_GAIN;
        }
        self.library_debt = self.library_debt.saturating_sub(LIBRARY_GAIN);
        compiler
            .run(&unit, Emit::Product)
            .ok()
            .filter(|run| run.product.is_some())
            .map(|run| (run, false))
    }
}
