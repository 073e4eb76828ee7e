//! Begins the next compile while the worker is idle.
//!
//! Clang spends a third of a small compile on its options, the libraries and the precompiled header
//! before it opens the program. So a thread repeats the last command line and waits in that `open`.
//! The next program takes over from there if its command line is the same.

use super::SHORT_TEXT;
use super::preamble::Preamble;
use super::shelf::Ready;
use crate::compiler::observer::{Recording, Suspended};
use crate::compiler::unit::{Call, Emit, PROGRAM_FILE, STAND_IN_NAME, Unit, program_path};
use crate::compiler::{Compiler, Run};
use crate::model::cxx;
use crate::model::options::Flag;
use crate::model::{Reuse, Role};
use crate::toolchain::comgr::Step;
use bstr::ByteSlice;
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

/// That of a main thread, which clang counts on.
const STACK_SIZE: usize = 8 << 20;
/// Fails a compile that is abandoned, or whose clang reads the program sooner than we expect.
const PLACEHOLDER: &[u8] = b"#error";

/// All that clang knows before it opens the program.
#[derive(PartialEq)]
struct Plan {
    call: Call,
    working_folder: Option<PathBuf>,
}

#[derive(Default)]
pub struct HeadStart {
    /// The header is held, so that its path in the plan cannot come to mean another.
    last: Option<(Plan, Ready<Preamble>)>,
    expects_another: bool,
    paused: Option<Paused>,
    /// Set once a head start has failed a program that compiles without a word.
    is_off: bool,
}

impl HeadStart {
    /// Runs `unit`, which follows `header`, and tells whether it had a head start.
    pub(in crate::compiler) fn run(
        &mut self,
        compiler: &Compiler,
        unit: &Unit,
        header: &Ready<Preamble>,
    ) -> Option<(Run, bool)> {
        let neutral = neutral(unit).filter(|_| !self.is_off);
        let plan = neutral.as_ref().map(|neutral| Plan {
            call: neutral.call(Emit::Product, &compiler.stage),
            working_folder: std::env::current_dir().ok(),
        });
        let is_steady = self.last.as_ref().is_none_or(|(last, _)| Some(last) == plan.as_ref());
        let paused = self.paused.take().filter(|_| is_steady);
        let early = paused.zip(neutral).and_then(|(paused, unit)| paused.resume(compiler, &unit));
        let was_resumed = early.is_some();
        let (run, had_head_start) = match early.flatten().filter(is_quiet) {
            Some(run) => (run, true),
            None => (compiler.run(unit, Emit::Product).ok()?, false),
        };
        self.is_off |= was_resumed && !had_head_start && is_quiet(&run);
        self.expects_another = plan.is_some() && is_steady && is_quiet(&run) && !self.is_off;
        self.last = plan.map(|plan| (plan, header.clone())).or(self.last.take());
        Some((run, had_head_start))
    }

    /// Takes a compile like the last one as far as it can go without a program.
    pub fn begin(&mut self, compiler: &Compiler) {
        if std::mem::take(&mut self.expects_another) {
            self.paused = self.last.as_ref().and_then(|(plan, _)| Paused::at(compiler, &plan.call));
            self.is_off = self.paused.is_none();
        }
    }

    /// A paused compile holds COMGR's lock, so this must come before any other use of COMGR.
    pub fn abandon(&mut self) {
        (self.paused, self.expects_another) = (None, false);
    }
}

/// Only an empty log is known to be that of a plain compile, as macros have another place here.
fn is_quiet(run: &Run) -> bool {
    run.product.is_some() && run.log.is_empty() && run.inputs.is_some()
}

/// The same unit, with its name and macros moved from the command line into a text of fixed size.
fn neutral<'a>(unit: &Unit<'a>) -> Option<Unit<'a>> {
    let options = &unit.compile.options;
    if options.reuse < Reuse::Opening || options.has(&Role::Unfamiliar) {
        return None;
    }
    // A forced include comes before the text, and must see the macros.
    let may_move = !unit.flags.iter().any(|flag| flag.role == Role::ForcedInclude);
    let (mut text, mut flags) = (Vec::new(), Vec::new());
    for flag in &unit.flags {
        match definition(flag).filter(|_| may_move) {
            Some(definition) => text.extend(definition),
            None => flags.push(*flag),
        }
    }
    // A name that cannot be a file's stays, as `#line` would give another `__FILE_NAME__`.
    let stand_in = STAND_IN_NAME.as_bytes();
    let must_stay = unit.follows_named_opening || program_path(unit.name) == program_path(stand_in);
    let (name, shown) = if must_stay {
        (unit.name, String::new())
    } else {
        (stand_in, cxx::string_literal(unit.name))
    };
    text.extend(format!("#line 1 {shown}\n").bytes());
    text.extend(&unit.text);
    (text.len() <= SHORT_TEXT).then(|| Unit { text: padded(text), flags, name, ..unit.clone() })
}

/// The line that `-D` stands for, unless a part of it could reach into the next.
fn definition(flag: &Flag) -> Option<Vec<u8>> {
    let words = bstr::concat(&flag.words);
    let given = words.strip_prefix(b"-D")?;
    let (name, value) = given.split_once_str("=").unwrap_or((given, b"1"));
    let is_one_line = given.iter().all(|byte| (b' '..=b'~').contains(byte))
        && !["\\", "??", "/*"].iter().any(|mark| given.contains_str(mark));
    is_one_line.then(|| [b"#define ", name, b" ", value, b"\n"].concat())
}

/// Clang takes the file's size long before it reads it.
fn padded(mut text: Vec<u8>) -> Vec<u8> {
    text.resize(SHORT_TEXT, b' ');
    text
}

/// A compile that waits for its program. Dropping it makes the compile fail at once.
struct Paused {
    gate: Sender<()>,
    thread: Option<JoinHandle<Step>>,
    recording: Option<Suspended>,
}

impl Paused {
    fn at(compiler: &Compiler, call: &Call) -> Option<Self> {
        compiler.stage.write(PROGRAM_FILE, &padded(PLACEHOLDER.into())).ok()?;
        let ((arrive, arrival), (gate, opening)) = (mpsc::channel(), mpsc::channel());
        let (comgr, call, end) = (compiler.comgr, call.clone(), arrive.clone());
        let recording = call.record(&compiler.stage);
        recording.stop_at_main_file(move || {
            let _ = arrive.send(true);
            let _ = opening.recv();
        });
        let thread = thread::Builder::new().stack_size(STACK_SIZE).spawn(move || {
            let step = call.make(&comgr);
            let _ = end.send(false);
            step
        });
        let has_arrived = thread.is_ok() && arrival.recv() == Ok(true);
        let paused = Self { gate, thread: thread.ok(), recording: recording.suspend() };
        has_arrived.then_some(paused)
    }

    /// `None` if the disk has changed meanwhile; `Some(None)` if the name shows to have mattered.
    fn resume(mut self, compiler: &Compiler, unit: &Unit) -> Option<Option<Run>> {
        let recording = Recording::resume(self.recording.take()?)?;
        compiler.stage.write(PROGRAM_FILE, &unit.text).ok()?;
        self.gate.send(()).ok()?;
        let step = self.thread.take()?.join().ok()?;
        let own_path = program_path(&unit.compile.source.name);
        let needs_name = own_path != program_path(unit.name) && recording.has_seen(&own_path)
            || step.product.as_ref().is_some_and(|code| code.contains_str(STAND_IN_NAME));
        let run = compiler.conclude(unit, recording, step);
        Some((!needs_name).then_some(run))
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = self.gate.send(());
        self.thread.take().map(JoinHandle::join);
    }
}
