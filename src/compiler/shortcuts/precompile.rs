//! Builds a preamble, and proves it against a plain compile of the program that asked for it.

use super::preamble::{Division, Preamble};
use super::shelf::{MemoryFile, Stored};
use super::survey::UNREPEATABLE;
use crate::cache::{Access, Input, Observation};
use crate::codec::{as_path, os_bytes};
use crate::compiler::unit::{Emit, Unit};
use crate::compiler::{Compiler, Run, log};
use crate::formats::pch;
use crate::model::{Compile, Source};
use bstr::{BString, ByteSlice};
use std::sync::Arc;

/// Device code that reaches host code. Clang reports this late, from the list that we hide.
const DEFERRED_ERROR: &str = "void hiprtc_on_host();
    inline __attribute__((host, device)) void hiprtc_on_both() { hiprtc_on_host(); }
    __attribute__((global)) void hiprtc_kernel() { hiprtc_on_both(); }";

impl Compiler {
    pub(super) fn precompile(&self, division: &Division) -> Result<Stored<Preamble>, &'static str> {
        let compile = division.compile;
        let Run { product, log, inputs } =
            self.run(&division.opening(""), Emit::PrecompiledHeader).unwrap_or_default();
        let mut header = product.ok_or("it does not compile alone")?;
        let mut inputs = inputs.ok_or(UNREPEATABLE)?;
        pch::tune(&mut header).or(Err("this compiler's format is not known"))?;
        // The empty opening is shared by programs with any include folders and headers.
        if division.cut.offset == 0 {
            inputs.retain(|input| as_path(&input.path) != as_path(&self.stage.include_folder()));
            if inputs.iter().any(|input| self.stage.holds(&input.path)) {
                return Err("the built-in header includes others");
            }
        }
        let respelt_paths = add_absolute_paths(&mut inputs).ok_or(UNREPEATABLE)?;
        // Warnings that have no place are about the options, and so come again with the rest.
        let has_place = |line: &str| {
            line.split_once(": warning: ").is_some_and(|(place, _)| place.contains(':'))
        };
        let log = if log.lines().any(has_place) { log } else { String::new() };
        let preamble = Preamble { log, respelt_paths };

        let file = MemoryFile::new(&header).ok_or("memory is short")?;
        let rest =
            division.rest(self, &file.path()).and_then(|rest| self.run(&rest, Emit::UnoptimisedIr));
        let fast =
            preamble.complete(&inputs, rest.unwrap_or_default(), Emit::UnoptimisedIr, compile);
        let fast = fast.ok_or("the program fails with it, or shows a trace of it")?;
        let plain = self.run(&Unit::whole(compile), Emit::UnoptimisedIr).unwrap_or_default();
        if comparable(&fast, compile) != comparable(&plain, compile) {
            return Err("it changes the code or the log");
        } else if self.reports_deferred_errors(division, &file) != Some(true) {
            return Err("it hides errors");
        }
        Ok(Stored { inputs, file: Some(header.into()), value: preamble })
    }

    fn reports_deferred_errors(&self, division: &Division, file: &MemoryFile) -> Option<bool> {
        if division.cut.offset > 0 {
            return Some(true);
        }
        let source = Arc::new(Source {
            text: DEFERRED_ERROR.into(),
            name: "probe".into(),
            ..Source::default()
        });
        let compile = Compile { source, ..division.compile.clone() };
        let probe = Unit {
            compile: &compile,
            text: DEFERRED_ERROR.into(),
            ..division.rest(self, &file.path()).ok()?
        };
        let run = self.run(&probe, Emit::UnoptimisedIr).ok()?;
        Some(run.product.is_none() && run.log.contains("hiprtc_on_host"))
    }
}

/// The module and the log, without the raw source offsets of inline assembly.
fn comparable<'a>(run: &'a Run, compile: &Compile) -> (Option<Vec<&'a [u8]>>, String) {
    let is_offsets = |line: &&[u8]| line.starts_with(b"!") && line.contains_str(" = !{i64 ");
    let module =
        run.product.as_ref().map(|text| text.lines().filter(|line| !is_offsets(line)).collect());
    (module, log::readable(&run.log, compile))
}

/// Adds the paths under which clang stored files that it found under others, and gives them.
fn add_absolute_paths(inputs: &mut Vec<Input>) -> Option<Vec<BString>> {
    let files = inputs.iter().filter(|input| input.file_contents().is_some());
    let paths = files
        .map(|file| Some((&file.path, os_bytes(std::path::absolute(as_path(&file.path)).ok()?))));
    let paths: Vec<_> = paths.collect::<Option<_>>()?;
    let respelt: Vec<_> =
        paths.into_iter().filter(|(old, new)| *old != new).map(|(_, new)| new).collect();
    for path in &respelt {
        let Observation::Seen(input) = Input::observe(as_path(path), Access::Existence) else {
            return None;
        };
        inputs.push(input);
    }
    Some(respelt)
}
