//! Where a compile leaves checkpoints, and which macros it defines before each.

use super::cuts::{self, Cut};
use super::eligibility::Openings;
use super::macros::Macros;
use super::tree::{Opening, Program};
use crate::compiler::unit::SLOTS;
use crate::model::cxx;
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

const RECENT_PROGRAMS: usize = 16;
/// Less text than this is parsed sooner than a process is forked, unless it includes a file.
const WORTHWHILE: usize = 2000;
/// The most includes before the last that get a slot of their own, to be timed.
const MOST_TIMED: usize = 7;
/// A timed include gets a checkpoint only if it takes this long. That is many times what leaving one
/// costs, as no other program is known to share it yet.
pub const COSTLY: Duration = Duration::from_millis(60);

/// What one slot holds: clang defines these macros, and reads on to the cut. The step for the
/// caller's forced includes has its cut at the start.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Step {
    /// All macros that are defined by then, including those of earlier steps.
    pub macros: Macros,
    pub cut: Cut,
    /// It ends in a checkpoint only if the text since the last has proved [`COSTLY`].
    pub is_timed: bool,
}

impl Step {
    pub fn to(cut: Cut) -> Self {
        Self { cut, ..Self::default() }
    }
}

/// The newest come first.
#[derive(Default)]
pub struct RecentPrograms(VecDeque<Arc<Program>>);

impl RecentPrograms {
    pub fn has(&self, program: &Arc<Program>) -> bool {
        self.0.iter().any(|recent| Arc::ptr_eq(recent, program))
    }

    /// Returns how far the program agrees with the most similar of these, and adds it to them.
    pub fn agreement(&mut self, program: &Arc<Program>) -> Agreement {
        let mut agreement = Agreement::default();
        for other in self.0.iter().filter(|other| other.root == program.root) {
            let mut length = common_prefix(&program.text, &other.text);
            // The agreement ends at the first mention of a macro whose value differs.
            let (old, new) = (&other.macros, &program.macros);
            for name in old.changed_in(new).chain(new.changed_in(old)) {
                length = program.text[..length].find(name).unwrap_or(length);
            }
            agreement.under_any_name = agreement.under_any_name.max(length);
            if other.name == program.name {
                agreement.under_its_name = agreement.under_its_name.max(length);
            }
        }
        self.0.truncate(RECENT_PROGRAMS - 1);
        self.0.push_front(program.clone());
        agreement
    }
}

/// The lengths of the text that a program has in common with recent ones.
#[derive(Clone, Copy, Default)]
pub struct Agreement {
    under_any_name: usize,
    under_its_name: usize,
}

/// Where a compile that goes on from `start` leaves checkpoints: where its directives, and then its
/// code, stop agreeing with recent programs; after its last leading include; and after each costly
/// one before that. None lies at or past `refused`. The steps have no macros yet.
pub fn steps(
    text: &[u8],
    start: &Opening,
    agreement: Agreement,
    allowed: &Openings,
    refused: Option<usize>,
) -> Vec<Step> {
    let limit = match allowed {
        Openings::None(_) => return Vec::new(),
        Openings::Any if agreement.under_its_name > start.cut.offset => agreement.under_its_name,
        _ => 0,
    };
    // The last cut that a program of any name shares, and the last that one of this name does.
    let (mut shared, mut agreed) = (start.cut, start.cut);
    let mut includes = Vec::<Cut>::new();
    let cuts = cuts::all(text, limit).take_while(|cut| allowed.allow(*cut));
    for cut in cuts.filter(|cut| cut.offset > start.cut.offset) {
        if cut.offset <= limit {
            agreed = cut;
        }
        if cut.follows_code {
            continue;
        }
        if cut.offset <= agreement.under_any_name {
            shared = cut;
        }
        // If an `#endif` follows an include, the cut after it takes the place of the include's.
        if cut.includes > includes.last().unwrap_or(&start.cut).includes
            || includes.pop_if(|last| cut.conditionals < last.conditionals).is_some()
        {
            includes.push(cut);
        }
    }
    let end = refused.unwrap_or(usize::MAX).min(text.trim_ascii_end().len());
    let mut wanted = [shared, includes.pop().unwrap_or(start.cut), agreed];
    wanted.sort_by_key(|cut| cut.offset);
    // A checkpoint needs a slot to wait at, and the first may go to forced includes.
    let slots = SLOTS - 1 - start.slot.max(1);
    let mut steps = Vec::<Step>::new();
    for cut in wanted {
        let last = steps.last().map_or(start.cut, |step| step.cut);
        let is_worthwhile = cut.includes > last.includes || cut.offset >= last.offset + WORTHWHILE;
        if is_worthwhile && cut.offset < end && steps.len() < slots {
            steps.push(Step::to(cut));
        }
    }
    // After a refusal, each further cut could cost one more attempt. A cut inside a conditional
    // may lie in a branch that is not taken.
    if let (None, Some(last)) = (refused, steps.last()) {
        includes.retain(|cut| {
            cut.offset < last.cut.offset
                && cut.conditionals == 0
                && steps.iter().all(|step| step.cut.includes != cut.includes)
        });
        includes.truncate(MOST_TIMED.min(slots - steps.len()));
        steps.extend(includes.into_iter().map(|cut| Step { is_timed: true, ..Step::to(cut) }));
        steps.sort_by_key(|step| step.cut.offset);
    }
    steps
}

/// Gives each step the macros that the text before its cut is likely to need, beside those that are
/// `defined` already. `headers_need` guesses for the files that this text includes.
pub fn place_macros(
    program: &Program,
    defined: &Macros,
    steps: &mut [Step],
    headers_need: impl Fn(Cut, &[u8]) -> bool,
) {
    let mut defined = defined;
    for Step { macros, cut, .. } in steps {
        *macros = program.macros.needed(|name| {
            defined.has(name)
                || cxx::mentions(&program.text[..cut.offset], name)
                || headers_need(*cut, name)
        });
        defined = macros;
    }
}

fn common_prefix(left: &[u8], right: &[u8]) -> usize {
    let blocks =
        left.chunks_exact(64).zip(right.chunks_exact(64)).take_while(|(a, b)| a == b).count();
    let rest = left[64 * blocks..].iter().zip(&right[64 * blocks..]);
    64 * blocks + rest.take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::super::Declined;
    use super::super::tree::tests::program;
    use super::*;

    fn lines(
        recent: &mut RecentPrograms,
        program: &Arc<Program>,
        allowed: &Openings,
    ) -> Vec<usize> {
        let agreement = recent.agreement(program);
        let steps = steps(&program.text, &Opening::root(program), agreement, allowed, None);
        steps.iter().filter(|step| !step.is_timed).map(|step| step.cut.lines).collect()
    }

    #[test]
    fn earlier_includes_are_timed_unless_a_cut_was_refused() {
        let text = "#include <a>\n#if A\n#include <b>\n#include <c>\n#endif\n#define D\n#include <d>\nint z;\n";
        let root = Opening::root(&program("a", text, ""));
        let no_definitions = Openings::NoDefinitions(Declined::Bitcode);
        for (allowed, refused, expected) in [
            (&Openings::Any, None, &[(1, true), (5, true), (7, false)][..]),
            (&no_definitions, None, &[(1, true), (5, false)]),
            (&Openings::Any, Some(text.len()), &[(7, false)]),
        ] {
            let steps = steps(text.as_bytes(), &root, Agreement::default(), allowed, refused);
            let found: Vec<_> = steps.iter().map(|step| (step.cut.lines, step.is_timed)).collect();
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn checkpoints_are_left_after_the_leading_includes_and_where_programs_part() {
        let code = "int a;\n".repeat(400);
        let text = |include, end| {
            format!("#include <a>\n#include <{include}>\n{code}int X;\n{code}{end};\nint z;\n")
        };
        let (recent, any) = (&mut RecentPrograms::default(), &Openings::Any);
        assert_eq!(lines(recent, &program("a", &text("b", "1"), ""), any), [2]);
        assert_eq!(lines(recent, &program("a", &text("c", "1"), ""), any), [1, 2]);
        assert_eq!(lines(recent, &program("a", &text("b", "2"), ""), any), [2, 803]);
        assert_eq!(lines(recent, &program("other name", &text("b", "3"), ""), any), [2]);
        assert_eq!(lines(recent, &program("third name", &text("d", "3"), ""), any), [1, 2]);
        assert_eq!(lines(recent, &program("a", &text("b", "4"), "-DX"), any), [2, 402]);
        let directives = &Openings::OnlyDirectives(Declined::Bitcode);
        assert_eq!(lines(recent, &program("a", &text("b", "5"), ""), directives), [2]);
        assert_eq!(
            lines(recent, &program("a", &text("b", "6"), ""), &Openings::None(Declined::Bitcode)),
            []
        );
        assert!(
            (0..2).all(|_| lines(recent, &program("a", "int a;\nint b;\n", ""), any).is_empty())
        );
    }

    #[test]
    fn a_macro_is_defined_before_the_first_part_that_may_need_it() {
        let program = program("a", "int a = A;\n#include <h>\n", "-DA=B;-DB;-DH;-DLATE");
        let mut steps: Vec<_> = cuts::all(&program.text, usize::MAX).map(Step::to).collect();
        place_macros(&program, &Macros::default(), &mut steps, |cut, name| {
            cut.includes > 0 && name == b"H"
        });
        let names = steps.iter().map(|step| bstr::concat(step.macros.names()));
        assert!(names.eq([&b"AB"[..], b"ABH"]));
    }

    #[test]
    fn steps_fit_in_the_slots_and_end_before_a_refusal_or_the_last_line() {
        let includes = "#include <a>\n".repeat(20);
        let text = format!("{includes}int a;\n");
        let root = Opening::root(&program("a", &text, ""));
        for (text, slot, refused, expected) in [
            (&text, 0, None, MOST_TIMED + 1),
            (&text, SLOTS - 4, None, 3),
            (&text, SLOTS - 1, None, 0),
            (&text, 0, Some(includes.len()), 0),
            (&includes, 0, None, 0),
        ] {
            let start = Opening { slot, ..root.clone() };
            let steps =
                steps(text.as_bytes(), &start, Agreement::default(), &Openings::Any, refused);
            assert_eq!(steps.len(), expected, "{slot} {refused:?}");
        }
    }

    #[test]
    fn only_the_newest_programs_are_remembered() {
        let mut recent = RecentPrograms::default();
        let programs: Vec<_> = (0..=RECENT_PROGRAMS).map(|_| program("a", "", "")).collect();
        for program in &programs {
            recent.agreement(program);
        }
        assert!(!recent.has(&programs[0]) && recent.has(&programs[1]));
    }

    #[test]
    fn a_common_prefix_can_end_anywhere_in_a_block() {
        for length in [0, 1, 63, 64, 65, 200] {
            let text = |end| format!("{}{end:100}", "a".repeat(length));
            assert_eq!(common_prefix(text("b").as_bytes(), text("c").as_bytes()), length);
        }
    }
}
