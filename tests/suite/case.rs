//! Our library with checkpoints, beside a plain one and AMD's.

use crate::support::*;
use hiprtc::ServedBy;
use hiprtc::internal::{HipVersion, log::is_excerpt};

pub const KERNEL: &str = "__global__ void k(int* x) { *x = UNIQUE + __LINE__; }\n";

pub struct Case {
    pub ours: Driver,
    plain: Driver,
    amds: Driver,
    pub sandbox: Sandbox,
}

impl Case {
    pub fn new() -> Self {
        let sandbox = Sandbox::new();
        let ours = sandbox.ours(&[LOG, ("HIPRTC_CACHE_DIR", &sandbox.unusable_folder())]);
        Self { ours, plain: sandbox.plain(), amds: sandbox.amds(&[]), sandbox }
    }

    /// Compiles two variants of `job`. The second leaves a checkpoint where it parts from the first.
    pub fn warm(&mut self, job: &Job) {
        (0..2).for_each(|_| drop(self.ours.compile(&job.unique())));
    }

    /// Checks a new variant of `job` against a plain compile.
    #[track_caller]
    pub fn compare(&mut self, job: &Job) -> Compiled {
        let job = job.unique();
        self.plain.begin(&job);
        let compiled = self.ours.compile(&job);
        let plain = self.plain.finish(&job);
        let is_same = (
            compiled.status,
            in_fixed_order(&compiled.log),
            &compiled.code,
            &compiled.bitcode,
            &compiled.names,
        ) == (
            plain.status,
            in_fixed_order(&plain.log),
            &plain.code,
            &plain.bitcode,
            &plain.names,
        );
        let (source, line) = (text(&job.source), self.last_line());
        assert!(
            is_same,
            "{source}\n{:?}\n{line}\n{}\nagainst\n{}",
            job.options, compiled.log, plain.log
        );
        compiled
    }

    /// Checks a new variant of `job` against AMD's library too: verdict, code and diagnostics.
    /// Two failures with the same diagnostics pass, so check the status that the program should have.
    #[track_caller]
    pub fn judge(&mut self, job: &Job) -> Compiled {
        let job = job.unique();
        let mut for_amd = job.clone();
        // ROCm 6.3 makes up a random id, whose length can move the sections. This one is ours.
        if ROCM.version < HipVersion::release(6, 4) {
            for_amd.options.insert(1, "-cuid=hiprtc".into());
        }
        self.amds.begin(&for_amd);
        let ours = self.compare(&job);
        let amds = self.amds.finish(&job);
        let what = format!("{}\n{:?}\n{}", text(&job.source), job.options, self.last_line());
        let (found, wanted) =
            (diagnostics(&in_fixed_order(&ours.log)), diagnostics(&in_fixed_order(&amds.log)));
        let same = found.iter().zip(&wanted).take_while(|(found, wanted)| found == wanted).count();
        assert_eq!(
            (ours.status, found.get(same)),
            (amds.status, wanted.get(same)),
            "{what}\n{:.3000}\nagainst AMD's\n{:.3000}",
            ours.log,
            amds.log
        );
        if !amds.code.is_empty() {
            assert_same_machine_code(&ours.code, &amds.code, &what);
        }
        ours
    }

    /// Judges the program once others like it have left their checkpoints.
    #[track_caller]
    pub fn judge_warm(&mut self, job: &Job) -> Compiled {
        self.warm(job);
        self.judge(job)
    }

    /// [`Case::compare`], and the variant must be served by `path`.
    #[track_caller]
    pub fn check(&mut self, job: &Job, path: ServedBy) -> Compiled {
        let compiled = self.compare(job);
        assert_eq!(compiled.served_by, Some(path), "{}\n{}", text(&job.source), self.last_line());
        compiled
    }

    /// The last line that `HIPRTC_LOG` wrote has these words.
    #[track_caller]
    pub fn says(&mut self, words: &str) {
        assert!(self.last_line().contains(words), "no {words:?} in {}", self.last_line());
    }

    fn last_line(&mut self) -> String {
        self.ours.errors().lines().next_back().unwrap_or_default().into()
    }
}

/// A program whose opening is `opening` and an include, which makes it worth a checkpoint.
pub fn opening_with(opening: &str, rest: &str) -> Job {
    Job::new(format!("{opening}\n#include \"end.h\"\n// UNIQUE\n{rest}\n{KERNEL}"))
        .header("end.h", "\n")
}

/// What a program has put into its variable `stored`.
pub fn stored(compiled: &Compiled) -> Vec<u32> {
    use object::{Object, ObjectSection, ObjectSymbol};
    let elf = object::File::parse(&*compiled.code).unwrap();
    let symbol = elf.symbol_by_name("stored").unwrap();
    let section = elf.section_by_index(symbol.section_index().unwrap()).unwrap();
    let bytes = section.data_range(symbol.address(), symbol.size()).unwrap().unwrap();
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}

/// The lines of a log that have a place, without what `docs/differences.md` allows to differ.
fn diagnostics(log: &str) -> Vec<String> {
    let without_folder = |line: &str| {
        let mut line = line.to_owned();
        while let Some(at) = line.find("/comgr-") {
            let start = line[..at].rfind([' ', '\'', '"']).map_or(0, |before| before + 1);
            let length: usize = line[at + 1..].split_inclusive('/').take(2).map(str::len).sum();
            line.replace_range(start..at + 1 + length, "");
        }
        line
    };
    let diagnostic = |line: String| {
        let levels = [": fatal error: ", ": error: ", ": warning: ", ": remark: ", ": note: "];
        let (place, message) =
            line.split_at(levels.iter().filter_map(|level| line.find(level)).min()?);
        Some(match place.split_once('>') {
            Some(("<scratch space", _)) => format!("<scratch space>{message}"),
            Some(("<built-in" | "<command line", _)) => format!("<command line>{message}"),
            _ => line.clone(),
        })
    };

    log.lines()
        .filter(|line| !is_excerpt(line))
        .map(without_folder)
        .filter_map(diagnostic)
        .collect()
}

/// Clang reports unused macros last, in the order of a hash of their offsets. This sorts them.
fn in_fixed_order(log: &str) -> String {
    let is_unused = |line: &&str| line.ends_with("macro is not used [-Wunused-macros]\n");
    let lines: Vec<_> = log.split_inclusive('\n').collect();
    let mut messages: Vec<_> = lines.chunk_by(|_, next| is_excerpt(next)).collect();
    for unused in messages.chunk_by_mut(|left, right| is_unused(&left[0]) && is_unused(&right[0])) {
        unused.sort();
    }
    messages.concat().concat()
}
