//! Work that compiles have in common, done once. Any doubt about a shortcut means going without.
//!
//! A compile only uses what is ready. It notes what it lacked, and a background worker builds that.

pub mod cuts;
mod head_start;
mod history;
mod libraries;
mod needs;
mod preamble;
mod precompile;
mod shelf;
mod survey;

pub use needs::{Build, Needs};

use super::unit::{Emit, LibraryUse, Unit};
use super::{Compiler, Run, Stage};
use crate::cache::results::Toolchain;
use crate::cache::{Kind, Store};
use crate::codec::{Digest, digest};
use crate::model::{Aids, Compile, Outcome, Product, Request, Reuse, Role, ServedBy, Task};
use head_start::HeadStart;
use libraries::Libraries;
use preamble::{Division, Mentions, Opening, Preamble};
use shelf::{Ready, Shelf, Stock};
use std::time::{Duration, Instant};

/// About what the pruned libraries save a compile.
const LIBRARY_GAIN: Duration = Duration::from_millis(5);

/// Text that is so quick to compile that doing so twice is a small loss.
const SHORT_TEXT: usize = 32 << 10;

#[derive(Default)]
pub struct Shortcuts {
    pub head_start: HeadStart,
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
        let is_code = compile.product != Product::Bitcode;
        (may_reuse && is_code && self.request.is_repeatable()).then_some(compile)
    }

    fn openings(&self, _: &Stage, compile: &Compile, _: Option<usize>) -> Vec<Opening> {
        preamble::openings(self.request, compile)
    }

    fn libraries_key(&self) -> Digest {
        digest(&("libraries", self.request.context.key()))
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
        // Only a plain compile's errors are known to be right.
        let fast = fast.filter(|outcome| outcome.failure.is_none());
        let outcome = fast.unwrap_or_else(|| {
            self.head_start.abandon();
            compiler.plain(sources.request)
        });
        (Outcome { remarks: std::mem::take(&mut needs.remarks), ..outcome }, needs)
    }

    /// Reads what the request will use. This needs no COMGR.
    pub fn stock_up(&mut self, stage: &mut Stage, sources: &Sources) -> Option<()> {
        let (compile, needs) = (sources.compile()?, &mut Needs::default());
        stage.set_headers(&compile.source.headers).ok()?;
        self.stock_libraries(stage, sources, needs);
        let openings = sources.openings(stage, compile, None);
        let mut longest_first = openings.iter().rev();
        longest_first
            .find_map(|opening| self.stock_preamble(sources, opening, &openings[0], needs))
            .map(drop)
    }

    fn try_preambles(
        &mut self,
        compiler: &mut Compiler,
        sources: &Sources,
        only: Option<usize>,
        needs: &mut Needs,
    ) -> Option<Outcome> {
        let compile = sources.compile()?;
        compiler.prepare(compile).ok()?;
        let has_libraries = self.stock_libraries(&compiler.stage, sources, needs).is_some();
        let openings = sources.openings(&compiler.stage, compile, only);
        for opening in openings.iter().rev() {
            let Some((division, ready)) =
                self.stock_preamble(sources, opening, &openings[0], needs)
            else {
                continue;
            };
            let rest = division.rest(compiler, &ready.file.as_ref()?.path()).ok()?;
            let (run, aids) = self.run(compiler, rest, &ready, has_libraries)?;
            if let Some(run) = ready.value.complete(&ready.inputs, run, Emit::Product, compile) {
                needs.use_preamble(opening);
                let path = if opening.cut.offset > 0 {
                    ServedBy::Preamble
                } else {
                    ServedBy::PrecompiledHeader
                };
                let outcome = compiler.finish(&sources.request.context, compile, run, path);
                return Some(Outcome { aids, ..outcome });
            }
        }
        None
    }

    /// The preamble that fits `opening`, if one is ready.
    fn stock_preamble<'a>(
        &mut self,
        sources: &'a Sources,
        opening: &'a Opening,
        empty: &Opening,
        needs: &mut Needs,
    ) -> Option<(Division<'a>, Ready<Preamble>)> {
        let Some(mentions) = sources.store.get::<Mentions>(Kind::Note, &opening.key) else {
            needs.lack_preamble(opening, opening.key, empty);
            return None;
        };
        let division = Division::new(sources.compile()?, opening, &mentions);
        match self.preambles.take_stock(sources.store, sources.toolchain, &division.key) {
            Stock::Ready(ready) => return Some((division, ready)),
            Stock::Refused(reason) => {
                let what =
                    if opening.cut.offset > 0 { "an opening" } else { "the built-in header" };
                needs.remarks.push(format!("{what} is not precompiled, as {reason}"));
            }
            Stock::Missing => needs.lack_preamble(opening, division.key, empty),
        }
        None
    }

    /// Puts the pruned libraries on the stage, if they exist and suit the request.
    fn stock_libraries(
        &mut self,
        stage: &Stage,
        sources: &Sources,
        needs: &mut Needs,
    ) -> Option<()> {
        libraries::suit(sources.compile()?, &sources.request.context).then_some(())?;
        let key = sources.libraries_key();
        match self.libraries.take_stock(sources.store, sources.toolchain, &key) {
            Stock::Ready(_) if self.has_installed_libraries => {}
            Stock::Ready(ready) => libraries::install(&ready.value, stage)?,
            Stock::Refused(reason) => {
                needs.remarks.push(format!("the device libraries are not pruned, as {reason}"));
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

    /// A successful run of `unit`, which follows `header`.
    fn run(
        &mut self,
        compiler: &Compiler,
        unit: Unit,
        header: &Ready<Preamble>,
        has_libraries: bool,
    ) -> Option<(Run, Aids)> {
        if has_libraries && self.library_debt.is_zero() && unit.text.len() < SHORT_TEXT {
            let (start, pruned) =
                (Instant::now(), Unit { libraries: LibraryUse::Pruned, ..unit.clone() });
            let (run, head_start) = self.head_start.run(compiler, &pruned, header)?;
            if run.product.is_some() {
                return Some((run, Aids { pruned_libraries: true, head_start }));
            } else if !libraries::were_lacking(&run.log) {
                return None;
            }
            self.library_debt = start.elapsed() + LIBRARY_GAIN;
        }
        self.library_debt = self.library_debt.saturating_sub(LIBRARY_GAIN);
        let (run, head_start) = self.head_start.run(compiler, &unit, header)?;
        run.product.is_some().then_some((run, Aids { pruned_libraries: false, head_start }))
    }
}
