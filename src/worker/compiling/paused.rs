//! A compile that leaves checkpoints, or goes on from one.
//!
//! Clang calls [`supply`] as it opens each slot. A checkpoint waits inside that call, and each of
//! its forks returns from it with another request. So the request lives here and not on the stack.

use super::checkpoint::{self, Resumed};
use super::forking::{self, OneThread, Side};
use super::pages::{self, WorkingSet};
use super::{compile_of, device_libraries, done, memory};
use crate::cache::inputs::check_same_files;
use crate::compiler::files::{self, Files, Unrepeatable};
use crate::compiler::stage::{BUILTIN_HEADER, Stage};
use crate::compiler::unit::{self, Unit, slot_file};
use crate::compiler::{ClangOutput, Compiler, log};
use crate::error::Result;
use crate::model::{ServedBy, cxx};
use crate::protocol::{Channel, FOREVER};
use crate::reuse::macros::{Identifiers, Macros};
use crate::reuse::plan::{self, Step};
use crate::reuse::{Declined, parts};
use crate::worker::messages::{ForkReply, NewCheckpoint, Objection, Order, Plan};
use bstr::{BString, ByteSlice};
use rustix::mm::{MprotectFlags, mprotect};
use std::cell::RefCell;
use std::time::Duration;

struct Session {
    one_thread: OneThread,
    channel: Channel,
    plan: Plan,
    /// The program without the lines of its moved macros.
    text: Vec<u8>,
    /// The processor time at which the last checkpoint was passed.
    last_checkpoint: Duration,
    served_by: ServedBy,
    working_set: Option<&'static WorkingSet>,
    main_file: MainFile,
    next_slot: usize,
    /// The macros and the text that clang has been given.
    given: Step,
    /// Clang has not yet come to the end of the part in the last slot.
    is_in_part: bool,
    /// A file that has the contents which the checkpoint read, but other times.
    touched: Option<BString>,
}

#[derive(Clone, Copy)]
enum MainFile {
    /// It holds only the comment, and clang has not yet opened the built-in header.
    Filler { size: usize },
    /// Its pages are unreadable, so clang cannot read ahead before the program is written there.
    Guarded { address: usize, size: usize },
    /// It ends with the rest of the program. No checkpoint can follow.
    Filled,
}

thread_local! {
    static SESSION: RefCell<Option<Session>> = const { RefCell::new(None) };
}

/// Starts a compile in a zygote's fork. Every fork of its checkpoints ends in this call too.
pub fn begin(one_thread: OneThread, compiler: &Compiler, channel: Channel, plan: Plan) -> ! {
    let request = plan.request.clone();
    let compile = compile_of(&request);
    let size = unit::padded_size(&compile.source).expect("the supervisor has checked it");
    let unit = Unit::padded(compile, plan.macros.other_flags(compile), size, plan.skips_clean_up);
    if plan.prunes_libraries {
        device_libraries::prune(compiler, &compile.source);
    }
    SESSION.set(Some(Session {
        one_thread,
        channel,
        text: text_of(&plan),
        plan,
        last_checkpoint: Duration::ZERO,
        served_by: ServedBy::Plain,
        working_set: None,
        main_file: MainFile::Filler { size },
        next_slot: 0,
        given: Step::default(),
        is_in_part: false,
        touched: None,
    }));
    let mut files = Files { supplier: Some(supply), texts: Some(Vec::new()), ..Files::default() };
    files.generated.insert(unit.main_file(), unit::filler(size).into());
    let run = compiler.stage(compile).and_then(|stage| compiler.run(&unit, &stage, files));

    let session = SESSION.take().expect("it was set above");
    let reply = run.map_or_else(|error| done(Err(error)), |run| session.conclude(compiler, run));
    let _ = session.channel.send(&reply, FOREVER);
    let _ = session.working_set.map(WorkingSet::record);
    forking::exit()
}

fn text_of(plan: &Plan) -> Vec<u8> {
    plan.macros.taken_out_of(&compile_of(&plan.request).source.text).into()
}

/// Called for each file that clang opens. Returns the text of a slot or of a part's end marker.
fn supply(name: &[u8]) -> Option<Vec<u8>> {
    SESSION.with_borrow_mut(|session| {
        let session = session.as_mut()?;
        let slot = session.next_slot;
        match session.main_file {
            MainFile::Filler { size } if name.ends_with(BUILTIN_HEADER.as_bytes()) => {
                session.guard(size)
            }
            MainFile::Filler { .. } => {}
            _ if files::with(|files| files.main_file == name) => {
                session.object(Objection::BadRoot, Declined::SeveralJobs)
            }
            MainFile::Filled => {}
            _ if session.is_in_part && name == parts::end_file(slot - 1).as_bytes() => {
                session.is_in_part = false;
                return Some(Vec::new());
            }
            _ if name == slot_file(slot).as_bytes() => return Some(session.open_slot()),
            _ => {}
        }
        None
    })
}

impl Session {
    /// Makes the main file unreadable. Until now clang has read the main file only for a byte order
    /// mark and a checksum.
    fn guard(&mut self, size: usize) {
        // SAFETY: the range is clang's mapping of the main file. A read of it now ends this fork.
        let protect = |address| unsafe { mprotect(address as _, size, MprotectFlags::empty()) };
        match files::with(|files| files.main_mapping) {
            Some(address) if protect(address).is_ok() => {
                self.main_file = MainFile::Guarded { address, size }
            }
            _ => self.object(Objection::BadRoot, Declined::MainFileNotMapped),
        }
    }

    /// Leaves a checkpoint after what clang has read, and gives the next slot's text.
    fn open_slot(&mut self) -> Vec<u8> {
        if self.is_in_part {
            self.reject_cut(Declined::CutIsSkipped);
        }
        let cost = checkpoint::processor_time().saturating_sub(self.last_checkpoint);
        let is_kept = !self.given.is_timed || cost >= plan::COSTLY;
        // A check covers all that clang has read so far, so it can wait for the next checkpoint
        // or for the last slot.
        if is_kept || self.plan.steps.is_empty() {
            self.check_what_was_read().unwrap_or_else(|reason| self.reject_cut(reason));
        }
        // A checkpoint's fork skips this, as the supervisor has checked its macros already.
        if !is_kept || self.leave_checkpoint(cost) == Side::Parent {
            self.check_pending_macros();
        }
        let (slot, from) = (self.next_slot, self.given.cut);
        self.next_slot += 1;
        let step = self.plan.steps.pop_front();
        let is_last = step.is_none();
        let step =
            step.unwrap_or_else(|| Step { macros: self.plan.macros.clone(), ..Step::to(from) });
        let mut text = step.macros.without(&self.given.macros).directives();
        if step.cut != from {
            let source = &compile_of(&self.plan.request).source;
            text.extend(parts::part(source, &self.text, from, step.cut, slot));
            self.is_in_part = true;
        }
        std::mem::forget(std::mem::replace(&mut self.given, step));
        if is_last {
            self.fill_main_file();
        }
        text
    }

    /// Fails if a text or a path that clang has met rules out a checkpoint here.
    fn check_what_was_read(&self) -> Result<(), Declined> {
        let (compile, cut) = (compile_of(&self.plan.request), self.given.cut);
        if self.next_slot == 0 && files::with(|files| files.has_sought_headers()) {
            return Err(Declined::HeaderIncludesOthers);
        } else if let Some(path) = files::with(|files| files.hosts_path.clone()) {
            return Err(Declined::HostsPath(path));
        } else if cut.offset == 0 {
            return Ok(());
        }
        files::with(|files| {
            let on_disk = files.observer.all().into_iter().flatten().map(|input| &input.path);
            let mut paths = on_disk.chain(files.staged_lookups.keys());
            if paths.any(|path| path.contains_str(parts::ANONYMOUS)) {
                return Err(Declined::SeeksItsName);
            }
            let options = compile.options.words().map(|word| word.as_slice());
            self.texts(files).chain(options).try_for_each(|text| parts::check_opening(text, cut))
        })?;
        parts::check_scratch_space(
            &memory::scratch_space(self.one_thread).map_err(cannot_search)?,
            cut,
        )
    }

    /// The opening, and each file that was read after the built-in header.
    fn texts<'a>(&'a self, files: &'a Files) -> impl Iterator<Item = &'a [u8]> {
        let opening = &self.text[..self.given.cut.offset];
        files.texts.iter().flatten().map(|text| &text[..]).chain([opening])
    }

    /// Objects if clang has looked up the name of a macro that is not defined yet. The check can
    /// wait until a slot defines one, as names never leave the identifier table.
    fn check_pending_macros(&self) {
        let pending = self.plan.macros.without(&self.given.macros);
        let defines_none = |next: &Step| self.next_slot > 0 && next.macros == self.given.macros;
        if pending.is_empty() || self.plan.steps.front().is_some_and(defines_none) {
            return;
        }
        if let Some(name) = pending.first_seen(&self.identifiers()) {
            let objection = match self.next_slot {
                0 => Objection::MacroInRoot,
                _ => Objection::MacroInOpening,
            };
            self.object(objection, Declined::MacroSeen(name.clone()));
        }
    }

    fn identifiers(&self) -> Identifiers {
        memory::identifiers(self.one_thread)
            .unwrap_or_else(|why| self.object(Objection::BadRoot, cannot_search(why)))
    }

    fn unmentioned(&self, macros: &Macros) -> Vec<BString> {
        files::with(|files| {
            let is_mentioned = |name| self.texts(files).any(|text| cxx::mentions(text, name));
            macros.names().filter(|name| !is_mentioned(name)).cloned().collect()
        })
    }

    fn fill_main_file(&mut self) {
        let MainFile::Guarded { address, size } =
            std::mem::replace(&mut self.main_file, MainFile::Filled)
        else {
            self.object(Objection::BadRoot, Declined::MainFileNotMapped)
        };
        let rest = parts::rest(&compile_of(&self.plan.request).source, &self.text, self.given.cut);
        assert!(rest.len() + 2 < size, "the padded size is in the root's key");
        // SAFETY: the mapping is private and has `size` bytes, and clang waits in our call.
        unsafe {
            mprotect(address as _, size, MprotectFlags::READ | MprotectFlags::WRITE)
                .expect("it was guarded so");
            ((address + size - rest.len()) as *mut u8)
                .copy_from_nonoverlapping(rest.as_ptr(), rest.len());
        }
        // The files that come now need checking only if they can bear on the opening.
        let is_watched = self.given.cut.follows_code || self.given.cut.follows_define;
        files::with(|files| {
            std::mem::forget(std::mem::replace(&mut files.texts, is_watched.then(Vec::new)))
        });
    }

    /// Forks a checkpoint. It returns in this process, and later in each fork of that one.
    fn leave_checkpoint(&mut self, cost: Duration) -> Side {
        let staged_lookups = files::with(|files| {
            files.observer.check_libraries();
            match files.observer.all() {
                Ok(_) if checkpoint::has_printed() => {
                    Err(Unrepeatable::Writes("to standard error".into()))
                }
                seen => seen.map(|_| files.staged_lookups.clone().into_iter().collect()),
            }
        });
        let staged_lookups =
            staged_lookups.unwrap_or_else(|reason| self.reject_cut(Declined::Unrepeatable(reason)));
        let size = pages::private_bytes();
        let new = NewCheckpoint {
            slot: self.next_slot,
            step: self.given.clone(),
            staged_lookups,
            size,
            cost,
        };
        let side = match checkpoint::leave(self.one_thread, &self.channel, new) {
            Some(control) => {
                self.wait_as_checkpoint(control);
                Side::Child
            }
            None => {
                // From here on, its pages are not those of its checkpoint's other forks.
                self.working_set = None;
                Side::Parent
            }
        };
        if let Err(error) = files::with(|files| files.temporary.unshare()) {
            self.end(&done(Err(crate::compiler::stage::cannot_write(error))));
        }
        self.last_checkpoint = checkpoint::processor_time();
        side
    }

    fn wait_as_checkpoint(&mut self, control: Channel) {
        let Resumed { order, working_set } =
            checkpoint::wait(self.one_thread, &mut self.channel, control);
        self.working_set = working_set;
        let Order::Compile(plan) = order else {
            let mut identifiers = self.identifiers();
            identifiers.unmentioned = self.unmentioned(&self.given.macros);
            self.end(&ForkReply::Identifiers(identifiers))
        };
        let stage = Stage::in_memory(&compile_of(&plan.request).source);
        let stage = stage.unwrap_or_else(|error| self.end(&done(Err(error))));
        let checked = files::with(|files| {
            std::mem::forget(files.stage.replace(stage));
            check_same_files(files.observer.all().unwrap_or_default())
        });
        self.touched = checked.unwrap_or_else(|stale| {
            self.object(Objection::Stale, Declined::FileChanged(stale.path))
        });
        self.served_by = if self.given.cut.offset > 0 {
            ServedBy::Preamble
        } else {
            ServedBy::PrecompiledHeader
        };
        // Freeing would write to pages that are shared with the checkpoint.
        std::mem::forget(std::mem::replace(&mut self.text, text_of(&plan)));
        std::mem::forget(std::mem::replace(&mut self.plan, plan));
    }

    fn conclude(&self, compiler: &Compiler, mut run: ClangOutput) -> ForkReply {
        let (request, compile) = (&self.plan.request, compile_of(&self.plan.request));
        if let Err(reason) = self.plan.macros.check_log(&run.log) {
            return ForkReply::Objects(Objection::BadRoot, reason);
        }
        // Clang still holds the file's old time. Only `__TIMESTAMP__` can put that into the code,
        // and a compile that expands it has no record of inputs.
        if let (Some(path), None) = (&self.touched, &run.inputs) {
            return ForkReply::Objects(Objection::Stale, Declined::FileChanged(path.clone()));
        }
        if self.plan.prunes_libraries && device_libraries::have_failed(&run) {
            return ForkReply::Objects(Objection::RareFunction, Declined::RareFunction);
        }
        run.log = log::renamed(&run.log, parts::ANONYMOUS, &compile.source.name.to_str_lossy());
        match self.check_the_rest(&run.log) {
            Ok(()) => done(compiler.finish(&request.context, compile, run, self.served_by)),
            Err(reason) => ForkReply::Objects(Objection::Doubtful, reason),
        }
    }

    /// Fails if the log, or a file read after the last cut, shows that the cut may have mattered.
    fn check_the_rest(&self, log: &str) -> Result<(), Declined> {
        let cut = self.given.cut;
        // The first slot comes before all of the program's text and forced includes.
        if self.next_slot > 1 {
            self.plan.macros.check_fatal_error(log)?;
        }
        if unit::trips_over_directive(log) {
            return Err(Declined::NeedsMainFile("poisoned".into()));
        } else if cut.offset == 0 {
            return Ok(());
        }
        parts::check_log(log)?;
        files::with(|files| {
            files.texts.iter().flatten().try_for_each(|text| parts::check_warnings(text, cut))
        })
    }

    /// Rules out a checkpoint at the place that clang has come to.
    fn reject_cut(&self, reason: Declined) -> ! {
        match self.next_slot {
            0 => self.object(Objection::BadRoot, reason),
            _ => self.object(Objection::BadCut(self.given.cut), reason),
        }
    }

    /// Tells the supervisor why the plan cannot be carried out, and exits.
    fn object(&self, objection: Objection, reason: Declined) -> ! {
        self.end(&ForkReply::Objects(objection, reason))
    }

    fn end(&self, reply: &ForkReply) -> ! {
        let _ = self.channel.send(reply, FOREVER);
        forking::exit()
    }
}

fn cannot_search(error: std::io::Error) -> Declined {
    Declined::Memory(error.to_string())
}
