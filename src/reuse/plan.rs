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

const RECENT_PROGRAMS: usize = 16;
/// Less text than this is parsed sooner than a process is forked, unless it includes a file.
const WORTHWHILE: usize = 2000;

/// What one slot holds: clang defines these macros, and reads on to the cut. The step for the
/// caller's forced includes has its cut at the start.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Step {
    /// All that are defined by then.
    pub macros: Macros,
    pub cut: Cut,
}

/// The newest come first.
#[derive(Default)]
pub struct RecentPrograms(VecDeque<Arc<Program>>);

impl RecentPrograms {
    /// How far the program agrees with the nearest of these, which it then joins.
    pub fn agreement(&mut self, program: &Arc<Program>) -> Agreement {
        let mut agreement = Agreement::default();
        for other in self.0.iter().filter(|other| other.root == program.root) {
            let mut length = common_prefix(&program.text, &other.text);
            // Text that names a macro is another text for each value.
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
/// code, stop agreeing with recent programs; and after its last leading include. None lies at or
/// past `refused`.
pub fn cuts(
    text: &[u8],
    start: &Opening,
    agreement: Agreement,
    allowed: &Openings,
    refused: usize,
) -> Vec<Cut> {
    let is_worthwhile =
        |from: Cut, to: Cut| to.includes > from.includes || to.offset >= from.offset + WORTHWHILE;
    let limit = match allowed {
        Openings::None(_) => return Vec::new(),
        Openings::Any if agreement.under_its_name > start.cut.offset => agreement.under_its_name,
        _ => 0,
    };
    let end = refused.min(text.trim_ascii_end().len());
    let (mut shared, mut leading, mut agreed) = (start.cut, start.cut, start.cut);
    for cut in cuts::all(text, limit).filter(|cut| cut.offset > start.cut.offset) {
        if cut.offset <= limit {
            agreed = cut;
        }
        if !cut.follows_code && cut.offset <= agreement.under_any_name {
            shared = cut;
        }
        // An `#endif` may follow the last include.
        if !cut.follows_code
            && (cut.includes > leading.includes || cut.conditionals < leading.conditionals)
        {
            leading = cut;
        }
    }
    let mut wanted = [shared, leading, agreed];
    wanted.sort_by_key(|cut| cut.offset);
    let mut last = start.cut;
    let chosen = wanted.into_iter().filter(|cut| {
        let is_chosen = cut.offset < end && is_worthwhile(last, *cut);
        last = if is_chosen { *cut } else { last };
        is_chosen
    });
    // A checkpoint needs a slot to wait at, and the first may go to forced includes.
    chosen.take(SLOTS - 1 - start.slot.max(1)).collect()
}

/// Gives each cut the macros that the text before it is likely to need, beside those that are
/// `defined` already. `headers_need` guesses for the files that this text includes.
pub fn steps(
    program: &Program,
    defined: &Macros,
    cuts: &[Cut],
    headers_need: impl Fn(Cut, &[u8]) -> bool,
) -> Vec<Step> {
    let mut macros = defined.clone();
    let step = |&cut: &Cut| {
        macros = program.macros.needed(|name| {
            macros.has(name)
                || cxx::mentions(&program.text[..cut.offset], name)
                || headers_need(cut, name)
        });
        Step { macros: macros.clone(), cut }
    };
    cuts.iter().map(step).collect()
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
        let cuts = cuts(&program.text, &Opening::root(program), agreement, allowed, usize::MAX);
        cuts.iter().map(|cut| cut.lines).collect()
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
        let cuts: Vec<_> = cuts::all(&program.text, usize::MAX).collect();
        let steps = steps(&program, &Macros::default(), &cuts, |cut, name| {
            cut.includes > 0 && name == b"H"
        });
        let names = steps.iter().map(|step| bstr::concat(step.macros.names()));
        assert!(names.eq([&b"AB"[..], b"ABH"]));
    }
}
