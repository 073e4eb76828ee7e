//! Which checkpoint a program goes on from, where it leaves new ones, and which of them must go.
//! A checkpoint's process is any `P` here.

use super::Declined;
use super::cuts::{self, Cut};
use super::eligibility::Openings;
use super::macros::Macros;
use crate::codec::Digest;
use crate::compiler::stage::Stage;
use crate::compiler::unit::SLOTS;
use bstr::{BString, ByteSlice};
use std::collections::VecDeque;
use std::sync::Arc;

const RECENT_PROGRAMS: usize = 16;
const MOST_REFUSALS: usize = 64;
/// Less text than this is parsed sooner than a process is forked, unless it includes a file.
const WORTHWHILE: usize = 2000;

/// What the choice needs to know of a request.
#[derive(Clone)]
pub struct Program {
    /// Names the command line, and all else that clang knows at the root.
    pub root: Digest,
    pub name: BString,
    pub text: Arc<[u8]>,
    pub macros: Macros,
}

/// The start of a program, up to a slot.
#[derive(Clone)]
pub struct Opening {
    pub program: Arc<Program>,
    pub slot: usize,
    pub cut: Cut,
}

pub struct Checkpoint<P> {
    pub process: P,
    pub opening: Opening,
    pub parent: Option<Arc<Self>>,
    /// Each path of the stage that it has looked at, with what was there.
    pub staged_looks: Vec<(BString, Option<Digest>)>,
    /// The bytes that it does not share with its parent.
    pub size: u64,
}

pub struct Tree<P> {
    /// The least recently used come first. A parent counts as used with its children.
    checkpoints: Vec<Arc<Checkpoint<P>>>,
    recent: VecDeque<Arc<Program>>,
    refusals: VecDeque<(Opening, Declined)>,
}

impl<P> Default for Tree<P> {
    fn default() -> Self {
        Self { checkpoints: Vec::new(), recent: VecDeque::new(), refusals: VecDeque::new() }
    }
}

impl Opening {
    pub fn root(program: &Arc<Program>) -> Self {
        Self { program: program.clone(), slot: 0, cut: Cut::default() }
    }

    pub fn text(&self) -> &[u8] {
        &self.program.text[..self.cut.offset]
    }

    /// Code can see the program's name, and fold it into a number where no search would find it.
    fn starts(&self, other: &Program) -> bool {
        self.program.root == other.root
            && other.text.starts_with(self.text())
            && (!self.cut.follows_code || self.program.name == other.name)
    }

    fn applies_to(&self, other: &Program) -> bool {
        self.starts(other) && (self.slot > 0 || self.program.macros == other.macros)
    }
}

impl<P> Checkpoint<P> {
    fn lineage(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(Some(self), |checkpoint| checkpoint.parent.as_ref())
    }

    fn descends_from(self: &Arc<Self>, other: &Arc<Self>) -> bool {
        self.lineage().any(|ancestor| Arc::ptr_eq(ancestor, other))
    }

    pub fn size_with_ancestors(self: &Arc<Self>) -> u64 {
        self.lineage().map(|checkpoint| checkpoint.size).sum()
    }

    /// Fails unless it has found the in-memory headers that it would find on `stage`.
    pub fn check_headers(&self, stage: &Stage) -> Result<(), Declined> {
        let changed =
            self.staged_looks.iter().find(|(path, found)| stage.find(path).1.digest() != *found);
        let name = |path: &BString| path.rsplit_str("/").next().unwrap_or_default().into();
        changed.map_or(Ok(()), |(path, _)| Err(Declined::FileChanged(name(path))))
    }
}

impl<P> Tree<P> {
    /// The checkpoints whose text the program starts with, the deepest first.
    pub fn candidates(&self, program: &Program) -> Vec<Arc<Checkpoint<P>>> {
        let mut found: Vec<_> = self
            .checkpoints
            .iter()
            .filter(|known| known.opening.starts(program))
            .cloned()
            .collect();
        found.sort_by_key(|checkpoint| (checkpoint.opening.cut.offset, checkpoint.opening.slot));
        found.reverse();
        found
    }

    /// How far the program agrees with the nearest of the recent ones, which it then joins.
    pub fn agreement(&mut self, program: &Arc<Program>) -> Agreement {
        let mut agreement = Agreement::default();
        for other in self.recent.iter().filter(|other| other.root == program.root) {
            agreement.has_root_in_common = true;
            let mut length = common_prefix(&program.text, &other.text);
            // Text that names a macro is another text for each value.
            for name in other.macros.changes(&program.macros) {
                length = program.text[..length].find(name).unwrap_or(length);
            }
            agreement.under_any_name = agreement.under_any_name.max(length);
            if other.name == program.name {
                agreement.under_its_name = agreement.under_its_name.max(length);
            }
        }
        self.recent.truncate(RECENT_PROGRAMS - 1);
        self.recent.push_front(program.clone());
        agreement
    }

    pub fn mark_used(&mut self, checkpoint: &Arc<Checkpoint<P>>) {
        for used in checkpoint.lineage() {
            if let Some(at) = self.checkpoints.iter().position(|known| Arc::ptr_eq(known, used)) {
                self.checkpoints[at..].rotate_left(1);
            }
        }
    }

    /// Gives back those that no longer fit in `budget` bytes.
    #[must_use]
    pub fn add(&mut self, checkpoint: &Arc<Checkpoint<P>>, budget: u64) -> Vec<Arc<Checkpoint<P>>> {
        // A parent that has left lives on in its children, and so counts again.
        for missing in checkpoint.lineage() {
            if !self.checkpoints.iter().any(|known| Arc::ptr_eq(known, missing)) {
                self.checkpoints.push(missing.clone());
            }
        }
        self.mark_used(checkpoint);
        self.shrink_to(budget)
    }

    #[must_use]
    pub fn shrink_to(&mut self, budget: u64) -> Vec<Arc<Checkpoint<P>>> {
        let mut evicted = Vec::new();
        while self.size() > budget {
            evicted.push(self.checkpoints.remove(0));
        }
        evicted
    }

    pub fn size(&self) -> u64 {
        self.checkpoints.iter().map(|checkpoint| checkpoint.size).sum()
    }

    /// Gives back the checkpoint and all that descend from it.
    #[must_use]
    pub fn remove(&mut self, checkpoint: &Arc<Checkpoint<P>>) -> Vec<Arc<Checkpoint<P>>> {
        self.checkpoints.extract_if(.., |known| known.descends_from(checkpoint)).collect()
    }

    /// No checkpoint is used or left again at this opening, or beyond it. It gives those back.
    /// A root's refusal holds only for the same macros, and leaves the root itself.
    #[must_use]
    pub fn refuse(&mut self, opening: Opening, reason: Declined) -> Vec<Arc<Checkpoint<P>>> {
        let is_beyond = |known: &mut Arc<Checkpoint<P>>| {
            let known = &known.opening;
            known.slot > 0
                && known.cut.offset >= opening.cut.offset
                && opening.applies_to(&known.program)
        };
        let removed = self.checkpoints.extract_if(.., is_beyond).collect();
        self.refusals.truncate(MOST_REFUSALS - 1);
        self.refusals.push_front((opening, reason));
        removed
    }

    /// The shortest refused opening of the program.
    pub fn refusal(&self, program: &Program) -> Option<(Opening, Declined)> {
        let applies = |(opening, _): &&(Opening, _)| opening.applies_to(program);
        self.refusals
            .iter()
            .filter(applies)
            .min_by_key(|(opening, _)| (opening.slot > 0, opening.cut.offset))
            .cloned()
    }
}

/// The lengths of the text that a program has in common with recent ones.
#[derive(Clone, Copy, Default)]
pub struct Agreement {
    pub has_root_in_common: bool,
    under_any_name: usize,
    under_its_name: usize,
}

/// Where a compile that goes on from `start` leaves checkpoints: where its directives, and then its
/// code, stop agreeing with recent programs; and after its last leading include. None lies at or
/// past `refused`.
pub fn plan(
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
        let is_chosen = cut.offset < refused && is_worthwhile(last, *cut);
        last = if is_chosen { *cut } else { last };
        is_chosen
    });
    // The last slot holds no part, as a checkpoint needs a slot to wait at.
    chosen.take(SLOTS - 1 - start.slot.max(1)).collect()
}

fn common_prefix(left: &[u8], right: &[u8]) -> usize {
    let blocks =
        left.chunks_exact(64).zip(right.chunks_exact(64)).take_while(|(a, b)| a == b).count();
    let rest = left[64 * blocks..].iter().zip(&right[64 * blocks..]);
    64 * blocks + rest.take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::super::macros::tests::moved;
    use super::*;

    fn program(name: &str, text: &str, options: &str) -> Arc<Program> {
        let (root, macros) = (blake3::hash(b""), moved(options, ""));
        Arc::new(Program { root, name: name.into(), text: text.as_bytes().into(), macros })
    }

    fn cuts(tree: &mut Tree<()>, program: &Arc<Program>, allowed: &Openings) -> Vec<usize> {
        let agreement = tree.agreement(program);
        let cuts = plan(&program.text, &Opening::root(program), agreement, allowed, usize::MAX);
        cuts.iter().map(|cut| cut.lines).collect()
    }

    fn checkpoint(text: &str, parent: Option<&Arc<Checkpoint<()>>>) -> Arc<Checkpoint<()>> {
        let cut = cuts::all(text.as_bytes(), usize::MAX).last().unwrap_or_default();
        let opening = Opening { program: program("a", text, ""), slot: cut.lines, cut };
        Arc::new(Checkpoint {
            process: (),
            opening,
            parent: parent.cloned(),
            staged_looks: Vec::new(),
            size: 10,
        })
    }

    #[test]
    fn checkpoints_are_left_after_the_leading_includes_and_where_programs_part() {
        let code = "int a;\n".repeat(400);
        let text = |include, end| {
            format!("#include <a>\n#include <{include}>\n{code}int X;\n{code}{end};\n")
        };
        let (tree, any) = (&mut Tree::default(), &Openings::Any);
        assert_eq!(cuts(tree, &program("a", &text("b", "1"), ""), any), [2]);
        assert_eq!(cuts(tree, &program("a", &text("c", "1"), ""), any), [1, 2]);
        assert_eq!(cuts(tree, &program("a", &text("b", "2"), ""), any), [2, 803]);
        assert_eq!(cuts(tree, &program("other name", &text("b", "3"), ""), any), [2]);
        assert_eq!(cuts(tree, &program("a", &text("b", "4"), "-DX"), any), [2, 402]);
        let directives = &Openings::OnlyDirectives(Declined::Bitcode);
        assert_eq!(cuts(tree, &program("a", &text("b", "5"), ""), directives), [2]);
        assert_eq!(
            cuts(tree, &program("a", &text("b", "6"), ""), &Openings::None(Declined::Bitcode)),
            []
        );
        assert!((0..2).all(|_| cuts(tree, &program("a", "int a;\nint b;\n", ""), any).is_empty()));
    }

    #[test]
    fn the_deepest_comes_first_and_code_is_for_one_name() {
        let (mut tree, root) = (Tree::default(), checkpoint("", None));
        let include = checkpoint("#include <a>\n", Some(&root));
        for new in [
            checkpoint("#include <a>\nint a;\n", Some(&include)),
            checkpoint("#include <b>\n", Some(&root)),
        ] {
            assert!(tree.add(&new, 100).is_empty());
        }
        let depths = |name| {
            let found = tree.candidates(&program(name, "#include <a>\nint a;\nint b;\n", ""));
            found.iter().map(|found| found.opening.slot).collect::<Vec<_>>()
        };
        assert_eq!((depths("a"), depths("b")), (vec![2, 1, 0], vec![1, 0]));
        assert_eq!((tree.remove(&include).len(), tree.size()), (2, 20));
    }

    #[test]
    fn the_least_recently_used_leaf_goes_first() {
        let (mut tree, root) = (Tree::default(), checkpoint("", None));
        let [a, b, c] =
            ["int a;\n", "int b;\n", "int c;\n"].map(|text| checkpoint(text, Some(&root)));
        assert!(tree.add(&a, 30).is_empty() && tree.add(&b, 30).is_empty());
        tree.mark_used(&a);
        let evicted = [tree.add(&c, 30), tree.shrink_to(0)].concat();
        assert!(evicted.iter().map(Arc::as_ptr).eq([&b, &a, &c, &root].map(Arc::as_ptr)));
    }
}
