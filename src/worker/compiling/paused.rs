//! A compile that leaves checkpoints, or goes on from one.
//!
//! Clang calls [`supply`] as it opens each slot. A checkpoint waits inside that call, and each of
//! its forks returns from it with another request. So the request lives here and not on the stack.

use super::forking::{self, Side};
use super::pages::{self, WorkingSet};
use super::{compile_of, done, in_its_folder};
use crate::cache::inputs::check_same_files;
use crate::compiler::files::{self, Files, Unrepeatable};
use crate::compiler::stage::Stage;
use crate::compiler::unit::{self, BUILTIN_HEADER, Unit, slot_file};
use crate::compiler::{Compiler, Run, log};
use crate::error::Result;
use crate::model::{Role, ServedBy};
use crate::protocol::{Channel, FOREVER};
use crate::reuse::cuts::Cut;
use crate::reuse::macros::{self, Macros, Vocabulary};
use crate::reuse::{Declined, parts};
use crate::worker::heap;
use crate::worker::messages::{NewCheckpoint, Order, Plan, Report};
use bstr::ByteSlice;
use rustix::mm::{MprotectFlags, mprotect};
use std::cell::RefCell;
use std::os::fd::AsFd;

struct Session {
    channel: Channel,
    plan: Plan,
    served_by: ServedBy,
    working_set: Option<&'static WorkingSet>,
    main_file: MainFile,
    next_slot: usize,
    /// The macros that are defined, and the text that clang has been given.
    macros: Macros,
    cut: Cut,
    /// The part in the last slot, if that held one.
    part: Option<Part>,
}

struct Part {
    clock_reads_before: usize,
    has_reached_its_end: bool,
}

#[derive(Clone, Copy)]
enum MainFile {
    Filler {
        size: usize,
    },
    /// It cannot be read, so clang cannot see a program that is not the one that it ends with.
    Guarded {
        address: usize,
        size: usize,
    },
    Filled,
}

thread_local! {
    static SESSION: RefCell<Option<Session>> = const { RefCell::new(None) };
}

pub fn begin(compiler: &Compiler, channel: Channel, plan: Plan) -> ! {
    let (request, flags_moved) = (plan.request.clone(), plan.macros.clone());
    let compile = compile_of(&request);
    let size = unit::padded_size(&compile.source).expect("the supervisor has checked it");
    let unit = Unit {
        compile,
        flags: flags_moved.other_flags(compile),
        padded_size: Some(size),
        extra: Vec::new(),
    };
    SESSION.set(Some(Session {
        channel,
        plan,
        served_by: ServedBy::Plain,
        working_set: None,
        main_file: MainFile::Filler { size },
        next_slot: 0,
        macros: Macros::default(),
        cut: Cut::default(),
        part: None,
    }));
    let mut files = Files { supplier: Some(supply), texts: Some(Vec::new()), ..Files::default() };
    files.generated.insert(unit.main_file(), unit::filler(size).into());
    let run =
        in_its_folder(&request, || compiler.run(&unit, &compiler.stage(&compile.source)?, files));

    let session = SESSION.take().expect("it was set above");
    let report = run.map_or_else(|error| done(Err(error)), |run| session.conclude(compiler, run));
    let _ = session.channel.send(&report, FOREVER);
    let _ = session.working_set.map(WorkingSet::note);
    forking::exit()
}

fn supply(name: &[u8]) -> Option<Vec<u8>> {
    SESSION.with_borrow_mut(|session| {
        let session = session.as_mut()?;
        let slot = session.next_slot;
        match (session.main_file, &mut session.part) {
            _ if name == macros::ALARM_FILE.as_bytes() => {
                session.give_up(None, Declined::MacroCannotMove)
            }
            (MainFile::Filled, _) => {}
            (MainFile::Filler { size }, _) if name == BUILTIN_HEADER.as_bytes() => {
                session.guard(size)
            }
            (_, Some(part)) if name == parts::end_file(slot - 1).as_bytes() => {
                part.has_reached_its_end = true;
                return Some(Vec::new());
            }
            _ if name == slot_file(slot).as_bytes() => return Some(session.open_slot()),
            _ => {}
        }
        None
    })
}

impl Session {
    /// Until now clang has read the main file only for a byte order mark and a checksum.
    fn guard(&mut self, size: usize) {
        // SAFETY: the range is clang's mapping of the main file. A read of it now ends this fork.
        let protect = |address| unsafe { mprotect(address as _, size, MprotectFlags::empty()) };
        match files::with(|files| files.main_mapping) {
            Some(address) if protect(address).is_ok() => {
                self.main_file = MainFile::Guarded { address, size }
            }
            _ => self.give_up(None, Declined::MainFileNotMapped),
        }
    }

    fn open_slot(&mut self) -> Vec<u8> {
        let slot = self.next_slot;
        let has_forced_includes = compile_of(&self.plan.request).options.has(&Role::ForcedInclude);
        if let Some(part) = self.part.take() {
            self.check_part(&part).unwrap_or_else(|reason| self.give_up(Some(self.cut), reason));
            self.leave_checkpoint();
        } else if slot == 0 {
            if files::with(|files| files.has_sought_headers()) {
                self.give_up(None, Declined::HeaderIncludesOthers);
            }
            self.leave_checkpoint();
        } else if has_forced_includes {
            self.leave_checkpoint();
        }
        if self.plan.ends_at_root {
            forking::exit();
        }

        let mut text = self.macros.change_to(&self.plan.macros);
        self.macros = self.plan.macros.clone();
        self.next_slot += 1;
        if self.plan.cuts.is_empty() && (slot > 0 || !has_forced_includes) {
            self.fill_main_file();
        } else if slot > 0 {
            let (source, to) = (&compile_of(&self.plan.request).source, self.plan.cuts.remove(0));
            text.extend(parts::part(source, self.cut, to, slot));
            let clock_reads_before = files::with(|files| files.clock_reads);
            (self.cut, self.part) =
                (to, Some(Part { clock_reads_before, has_reached_its_end: false }));
        }
        text
    }

    fn check_part(&self, part: &Part) -> Result<(), Declined> {
        files::with(|files| {
            let on_disk = files.observer.all().into_iter().flatten().map(|input| &input.path);
            if files.clock_reads > part.clock_reads_before {
                Err(Declined::AsksForItsPlace)
            } else if on_disk
                .chain(files.staged_looks.keys())
                .any(|path| path.contains_str(parts::ANONYMOUS))
            {
                Err(Declined::SeeksItsName)
            } else if !part.has_reached_its_end {
                Err(Declined::CutIsSkipped)
            } else {
                self.check_texts(files)
            }
        })
    }

    fn check_texts(&self, files: &Files) -> Result<(), Declined> {
        files.texts.iter().flatten().try_for_each(|text| parts::check_text(text, self.cut))
    }

    fn fill_main_file(&mut self) {
        let MainFile::Guarded { address, size } =
            std::mem::replace(&mut self.main_file, MainFile::Filled)
        else {
            self.give_up(None, Declined::MainFileNotMapped)
        };
        let rest = parts::rest(&compile_of(&self.plan.request).source, self.cut);
        assert!(rest.len() + 2 < size, "the padded size is in the root's key");
        // SAFETY: the mapping is private and has `size` bytes, and clang waits in our call.
        unsafe {
            mprotect(address as _, size, MprotectFlags::READ | MprotectFlags::WRITE)
                .expect("it was guarded so");
            ((address + size - rest.len()) as *mut u8)
                .copy_from_nonoverlapping(rest.as_ptr(), rest.len());
        }
        // The files that come now need checking only if they can bear on the opening.
        let is_watched = self.cut.follows_code || self.cut.follows_define;
        files::with(|files| {
            std::mem::forget(std::mem::replace(&mut files.texts, is_watched.then(Vec::new)))
        });
    }

    /// Forks a checkpoint. It returns in this process, and later in each fork of that one.
    fn leave_checkpoint(&mut self) {
        let has_printed =
            rustix::fs::fstat(rustix::stdio::stderr()).is_ok_and(|file| file.st_size > 0);
        let staged_looks = files::with(|files| match files.observer.all() {
            Ok(_) if has_printed => Err(Unrepeatable::Writes("to standard error".into())),
            seen => seen.map(|_| files.staged_looks.clone().into_iter().collect()),
        });
        let cut = Some(self.cut).filter(|_| self.next_slot > 0);
        let staged_looks =
            staged_looks.unwrap_or_else(|reason| self.give_up(cut, Declined::Unrepeatable(reason)));
        let size = pages::private_bytes();
        // Without a checkpoint, the compile is still right.
        let Ok((control, supervisors_end)) = Channel::pair() else { return };
        match forking::fork() {
            Err(_) => return,
            Ok(Side::Parent { child }) => {
                // From here on, its pages are not those of its checkpoint's other forks.
                self.working_set = None;
                heap::move_on();
                let new = NewCheckpoint {
                    process: child,
                    slot: self.next_slot,
                    cut: self.cut,
                    staged_looks,
                    size,
                };
                let _ = self.channel.send_with(
                    &Report::Checkpoint(new),
                    &[supervisors_end.as_fd()],
                    FOREVER,
                );
            }
            Ok(Side::Child) => {
                drop(supervisors_end);
                self.wait_as_checkpoint(control);
            }
        }
        if let Err(error) = files::with(|files| files.temporary.unshare()) {
            self.end(&done(Err(crate::compiler::stage::cannot_write(error))));
        }
    }

    fn wait_as_checkpoint(&mut self, control: Channel) {
        // The request's channel must close with its compile, so /dev/null takes its place.
        let _ = rustix::io::dup2(rustix::stdio::stdin(), &mut self.channel.0);
        let _ = std::env::set_current_dir("/");
        heap::use_huge_pages();
        self.working_set = WorkingSet::new().ok();
        let order;
        (self.channel, order, _) = forking::serve(control, self.working_set);
        let plan = match order {
            Order::Compile(plan) => plan,
            _ => self.end(&Report::Words(self.vocabulary())),
        };
        let stage = Stage::in_memory(&compile_of(&plan.request).source);
        let stage = stage.unwrap_or_else(|error| self.end(&done(Err(error))));
        let is_fresh = in_its_folder(&plan.request, || {
            files::with(|files| {
                std::mem::forget(files.stage.replace(stage));
                check_same_files(files.observer.all().unwrap_or_default())
            })
        });
        if let Err(stale) = is_fresh {
            self.end(&Report::Stale(Declined::FileChanged(stale.path)));
        }
        self.served_by =
            if self.cut.offset > 0 { ServedBy::Preamble } else { ServedBy::PrecompiledHeader };
        // Freeing would write to pages that are shared with the checkpoint.
        std::mem::forget(std::mem::replace(&mut self.plan, plan));
    }

    fn vocabulary(&self) -> Vocabulary {
        let compile = compile_of(&self.plan.request);
        let staying = self
            .macros
            .other_flags(compile)
            .into_iter()
            .filter(|flag| matches!(flag.role, Role::Macro(_)));
        let staying: Vec<_> = staying.map(macros::after_dash_d).collect();
        files::with(|files| {
            let read =
                files.texts.iter().flatten().chain([&files.generated[BUILTIN_HEADER.as_bytes()]]);
            let texts = read.map(|text| &text[..]).chain(staying.iter().map(Vec::as_slice));
            Vocabulary::of(texts.chain([&compile.source.text[..self.cut.offset]]))
        })
    }

    fn conclude(&self, compiler: &Compiler, mut run: Run) -> Report {
        let (request, compile) = (&self.plan.request, compile_of(&self.plan.request));
        if let Err(reason) = macros::check_log(&run.log) {
            return Report::Unsound(None, reason);
        }
        if self.cut.offset > 0 {
            run.log = log::renamed(&run.log, parts::ANONYMOUS, &compile.source.name.to_str_lossy());
            if let Err(reason) = parts::check_log(&run.log)
                .and_then(|()| files::with(|files| self.check_texts(files)))
            {
                return Report::Unsound(Some(self.cut), reason);
            }
        }
        done(compiler.finish(&request.context, compile, run, self.served_by))
    }

    fn give_up(&self, cut: Option<Cut>, reason: Declined) -> ! {
        self.end(&Report::Unsound(cut, reason))
    }

    fn end(&self, report: &Report) -> ! {
        let _ = self.channel.send(report, FOREVER);
        forking::exit()
    }
}
