//! The checkpoints that exist: which a program can go on from, and which must go.
//! A checkpoint's process is any `P` here.

use super::Declined;
use super::cuts::Cut;
use super::macros::Macros;
use crate::codec::Digest;
use crate::compiler::stage::Stage;
use bstr::{BString, ByteSlice};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

const MOST_REFUSALS: usize = 64;
/// More uses add nothing to a checkpoint's worth, so that a past favourite does not stay for ever.
const MOST_USES: u32 = 8;

/// The parts of a request that decide which checkpoints fit it.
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
    /// The program's moved macros that are defined by then.
    pub macros: Macros,
}

pub struct Checkpoint<P> {
    pub process: P,
    pub opening: Opening,
    pub parent: Option<Arc<Self>>,
    /// Each path of the stage that it has looked at, with what was there.
    pub staged_lookups: Vec<(BString, Option<Digest>)>,
    /// The bytes that it does not share with its parent.
    pub size: u64,
    /// The time from its parent to it.
    pub cost: Duration,
    /// How many compiles have gone on from it or from a descendant.
    pub uses: AtomicU32,
}

/// What some checkpoints take.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    pub bytes: u64,
    pub count: usize,
}

impl Size {
    fn of<'a, P: 'a>(checkpoints: impl Iterator<Item = &'a Arc<Checkpoint<P>>>) -> Self {
        checkpoints.fold(Self::default(), |so_far, checkpoint| Self {
            bytes: so_far.bytes + checkpoint.size,
            count: so_far.count + 1,
        })
    }

    pub fn fits_in(self, most: Self) -> bool {
        self.bytes <= most.bytes && self.count <= most.count
    }
}

pub struct Tree<P> {
    /// The least recently used come first. A parent counts as used with its children.
    checkpoints: Vec<Held<P>>,
    /// The highest credit of any that has been evicted.
    floor: f64,
    refusals: VecDeque<(Opening, Declined)>,
}

/// Eviction is GreedyDual-Size-Frequency: a use sets the credit to the floor plus the worth, and the
/// leaf with the least credit goes. As the floor rises, any that is no longer used has its turn.
struct Held<P> {
    checkpoint: Arc<Checkpoint<P>>,
    credit: f64,
}

impl<P> Default for Tree<P> {
    fn default() -> Self {
        Self { checkpoints: Vec::new(), floor: 0.0, refusals: VecDeque::new() }
    }
}

impl Opening {
    pub fn root(program: &Arc<Program>) -> Self {
        Self { program: program.clone(), slot: 0, cut: Cut::default(), macros: Macros::default() }
    }

    pub fn text(&self) -> &[u8] {
        &self.program.text[..self.cut.offset]
    }

    /// Whether `other` starts with this opening.
    ///
    /// Code can see the program's name, and fold it into a number where no search would find it.
    /// Some text must follow, or an error at the end of the file would lie in a line of ours.
    fn starts(&self, other: &Program) -> bool {
        let is_followed = |rest: &[u8]| self.cut.offset == 0 || !rest.trim_ascii().is_empty();
        self.program.root == other.root
            && other.text.strip_prefix(self.text()).is_some_and(is_followed)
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

    pub fn has_served(&self) -> bool {
        self.uses.load(Relaxed) > 0
    }

    /// The time that it has saved, and will save once more, for each byte.
    fn worth(&self) -> f64 {
        let uses = self.uses.load(Relaxed).min(MOST_USES) + 1;
        (self.cost * uses).as_secs_f64() / self.size.max(1) as f64
    }

    pub fn size_with_ancestors(self: &Arc<Self>) -> Size {
        Size::of(self.lineage())
    }

    /// Fails unless it has found the in-memory headers that it would find on `stage`.
    pub fn check_headers(&self, stage: &Stage) -> Result<(), Declined> {
        let changed =
            self.staged_lookups.iter().find(|(path, found)| stage.find(path).1.digest() != *found);
        let name = |path: &BString| path.rsplit_str("/").next().unwrap_or_default().into();
        changed.map_or(Ok(()), |(path, _)| Err(Declined::FileChanged(name(path))))
    }
}

impl<P> Tree<P> {
    fn all(&self) -> impl Iterator<Item = &Arc<Checkpoint<P>>> {
        self.checkpoints.iter().map(|held| &held.checkpoint)
    }

    /// The checkpoints whose text the program starts with, the deepest first.
    pub fn candidates(&self, program: &Program) -> Vec<Arc<Checkpoint<P>>> {
        let mut found: Vec<_> =
            self.all().filter(|known| known.opening.starts(program)).cloned().collect();
        found.sort_by_key(|checkpoint| (checkpoint.opening.cut.offset, checkpoint.opening.slot));
        found.reverse();
        found
    }

    pub fn has_root(&self, root: Digest) -> bool {
        self.all().any(|known| known.opening.slot == 0 && known.opening.program.root == root)
    }

    pub fn mark_used(&mut self, checkpoint: &Arc<Checkpoint<P>>) {
        for used in checkpoint.lineage() {
            used.uses.store(used.uses.load(Relaxed).saturating_add(1), Relaxed);
        }
        // Another request may have removed it since it was found.
        if self.all().any(|known| Arc::ptr_eq(known, checkpoint)) {
            self.renew(checkpoint);
        }
    }

    /// Resets the credit of a checkpoint and its ancestors. One that had been removed comes back, as
    /// its children keep its process alive.
    fn renew(&mut self, checkpoint: &Arc<Checkpoint<P>>) {
        for used in checkpoint.lineage() {
            self.checkpoints.retain(|held| !Arc::ptr_eq(&held.checkpoint, used));
            let credit = self.floor + used.worth();
            self.checkpoints.push(Held { checkpoint: used.clone(), credit });
        }
    }

    /// Returns the checkpoints that were evicted to keep within `budget`. The new one is the last
    /// leaf to go.
    #[must_use]
    pub fn add(
        &mut self,
        checkpoint: &Arc<Checkpoint<P>>,
        budget: Size,
    ) -> Vec<Arc<Checkpoint<P>>> {
        self.renew(checkpoint);
        self.evict(budget, |known| Arc::ptr_eq(known, checkpoint))
    }

    #[must_use]
    pub fn shrink_to(&mut self, budget: Size) -> Vec<Arc<Checkpoint<P>>> {
        self.evict(budget, |_| false)
    }

    fn evict(
        &mut self,
        budget: Size,
        goes_last: impl Fn(&Arc<Checkpoint<P>>) -> bool,
    ) -> Vec<Arc<Checkpoint<P>>> {
        let mut evicted = Vec::new();
        while !self.size().fits_in(budget) {
            let is_parent = |known| {
                self.all().flat_map(|child| &child.parent).any(|parent| Arc::ptr_eq(parent, known))
            };
            let leaves = self.checkpoints.iter().enumerate();
            let leaves = leaves.filter(|(_, held)| !is_parent(&held.checkpoint));
            // The bits of numbers that are not negative have the order of the numbers.
            let rank = |held: &Held<P>| (goes_last(&held.checkpoint), held.credit.to_bits());
            let (at, _) = leaves.min_by_key(|(_, held)| rank(held)).expect("a tree has a leaf");
            let Held { checkpoint, credit } = self.checkpoints.remove(at);
            self.floor = self.floor.max(credit);
            evicted.push(checkpoint);
        }
        evicted
    }

    pub fn size(&self) -> Size {
        Size::of(self.all())
    }

    /// Removes and returns the checkpoint and all that descend from it.
    #[must_use]
    pub fn remove(&mut self, checkpoint: &Arc<Checkpoint<P>>) -> Vec<Arc<Checkpoint<P>>> {
        self.take(|known| known.descends_from(checkpoint))
    }

    fn take(&mut self, goes: impl Fn(&Arc<Checkpoint<P>>) -> bool) -> Vec<Arc<Checkpoint<P>>> {
        let gone = self.checkpoints.extract_if(.., |held| goes(&held.checkpoint));
        gone.map(|held| held.checkpoint).collect()
    }

    /// Rules out checkpoints at this opening and beyond it, and returns those that it has removed.
    /// A root's refusal holds only for the same macros, and leaves the root itself.
    #[must_use]
    pub fn refuse(&mut self, opening: Opening, reason: Declined) -> Vec<Arc<Checkpoint<P>>> {
        let is_beyond = |known: &Arc<Checkpoint<P>>| {
            let known = &known.opening;
            known.slot > 0
                && known.cut.offset >= opening.cut.offset
                && opening.applies_to(&known.program)
        };
        let removed = self.take(is_beyond);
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

#[cfg(test)]
pub(super) mod tests {
    use super::super::cuts;
    use super::super::macros::tests::moved;
    use super::*;

    pub fn program(name: &str, text: &str, options: &str) -> Arc<Program> {
        let (root, macros) = (blake3::hash(b""), moved(options, ""));
        Arc::new(Program { root, name: name.into(), text: text.as_bytes().into(), macros })
    }

    fn checkpoint(text: &str, parent: Option<&Arc<Checkpoint<()>>>) -> Arc<Checkpoint<()>> {
        let cut = cuts::all(text.as_bytes(), usize::MAX).last().unwrap_or_default();
        let opening = Opening { slot: cut.lines, cut, ..Opening::root(&program("a", text, "")) };
        Arc::new(Checkpoint {
            process: (),
            opening,
            parent: parent.cloned(),
            staged_lookups: Vec::new(),
            size: 10,
            cost: Duration::from_millis(text.len() as u64),
            uses: AtomicU32::new(0),
        })
    }

    #[test]
    fn the_deepest_comes_first_and_code_is_for_one_name() {
        let (mut tree, root) = (Tree::default(), checkpoint("", None));
        let include = checkpoint("#include <a>\n", Some(&root));
        for new in [
            checkpoint("#include <a>\nint a;\n", Some(&include)),
            checkpoint("#include <b>\n", Some(&root)),
        ] {
            assert!(tree.add(&new, Size { bytes: 100, count: 100 }).is_empty());
        }
        let depths = |name| {
            let found = tree.candidates(&program(name, "#include <a>\nint a;\nint b;\n", ""));
            found.iter().map(|found| found.opening.slot).collect::<Vec<_>>()
        };
        assert_eq!((depths("a"), depths("b")), (vec![2, 1, 0], vec![1, 0]));
        assert_eq!((tree.remove(&include).len(), tree.size().bytes), (2, 20));
    }

    #[test]
    fn a_costly_leaf_outlasts_cheap_ones_but_not_for_ever() {
        let (mut tree, root) = (Tree::default(), checkpoint("", None));
        let budget = Size { bytes: 100, count: 3 };
        let costly = checkpoint(&"int a;\n".repeat(10), Some(&root));
        assert!(tree.add(&costly, budget).is_empty());
        let outlasted = (0..100).position(|_| {
            let evicted = tree.add(&checkpoint("int b;\n", Some(&root)), budget);
            evicted.iter().any(|gone| Arc::ptr_eq(gone, &costly))
        });
        assert!(matches!(outlasted, Some(10..=22)), "{outlasted:?}");
    }

    #[test]
    fn of_like_leaves_the_least_used_goes_first_and_a_parent_last() {
        for budget in [Size { bytes: 30, count: 100 }, Size { bytes: 100, count: 3 }] {
            let (mut tree, root) = (Tree::default(), checkpoint("", None));
            let [a, b, c] =
                ["int a;\n", "int b;\n", "int c;\n"].map(|text| checkpoint(text, Some(&root)));
            assert!(tree.add(&a, budget).is_empty() && tree.add(&b, budget).is_empty());
            tree.mark_used(&a);
            let evicted = [tree.add(&c, budget), tree.shrink_to(Size::default())].concat();
            assert!(evicted.iter().map(Arc::as_ptr).eq([&b, &c, &a, &root].map(Arc::as_ptr)));
        }
    }

    const ROOMY: Size = Size { bytes: 1000, count: 100 };

    #[test]
    fn an_opening_needs_the_same_root_and_some_text_after_it() {
        let (root, include) = (checkpoint("", None), checkpoint("#include <a>\n", None));
        let blank = program("a", "#include <a>\n \n", "");
        assert!(root.opening.starts(&program("a", "", "")) && !include.opening.starts(&blank));
        let elsewhere = Program { root: blake3::hash(b"other"), ..Program::clone(&blank) };
        assert!(!root.opening.starts(&elsewhere));

        let mut tree = Tree::default();
        assert!(tree.add(&include, ROOMY).is_empty() && !tree.has_root(blank.root));
        assert!(tree.add(&root, ROOMY).is_empty() && tree.has_root(blank.root));
        assert!(!tree.has_root(elsewhere.root));
    }

    #[test]
    fn a_use_counts_for_ancestors_but_brings_no_checkpoint_back() {
        let (mut tree, root) = (Tree::default(), checkpoint("", None));
        let child = checkpoint("int a;\n", Some(&root));
        assert_eq!(child.size_with_ancestors(), Size { bytes: 20, count: 2 });
        assert!(!root.has_served());
        tree.mark_used(&child);
        assert!(root.has_served() && tree.size() == Size::default());
        assert_eq!(child.worth(), 0.014 / 10.0);
    }

    #[test]
    fn a_refusal_removes_what_lies_beyond_and_the_shortest_counts() {
        let (mut tree, root) = (Tree::default(), checkpoint("", None));
        let a = checkpoint("int a;\n", Some(&root));
        let b = checkpoint("int a;\nint b;\nint z;", Some(&a));
        let c = checkpoint("int a;\nint b;\nint c;\nint z;", Some(&b));
        assert!(tree.add(&c, ROOMY).is_empty());
        assert_eq!(tree.refuse(b.opening.clone(), Declined::Crashed).len(), 2);
        assert!(tree.refuse(c.opening.clone(), Declined::Lost).is_empty());
        let reason = |tree: &Tree<()>, program: &Program| Some(tree.refusal(program)?.1);
        assert_eq!(reason(&tree, &c.opening.program), Some(Declined::Crashed));
        assert_eq!(reason(&tree, &a.opening.program), None);
        let with_macro = program("a", "int a;\nint b;\nint y;", "-DC");
        assert_eq!(reason(&tree, &with_macro), Some(Declined::Crashed));

        // The refusal of a root holds only for the same macros.
        let faulty = program("a", "", "-DA");
        assert!(tree.refuse(Opening::root(&faulty), Declined::MacroCannotMove).is_empty());
        assert_eq!(reason(&tree, &faulty), Some(Declined::MacroCannotMove));
        assert_eq!(reason(&tree, &program("a", "", "-DB")), None);

        for count in 1..=MOST_REFUSALS {
            assert!(tree.refuse(b.opening.clone(), Declined::Lost).is_empty());
            assert_eq!(tree.refusal(&faulty).is_some(), count < MOST_REFUSALS);
        }
    }

    #[test]
    fn a_refused_root_counts_before_refused_forced_includes() {
        let root = Opening::root(&program("a", "", ""));
        for slots in [[0, 1], [1, 0]] {
            let mut tree = Tree::<()>::default();
            for slot in slots {
                assert!(tree.refuse(Opening { slot, ..root.clone() }, Declined::Lost).is_empty());
            }
            assert_eq!(tree.refusal(&root.program).unwrap().0.slot, 0);
        }
    }

    #[test]
    fn a_header_that_has_appeared_rules_a_checkpoint_out() {
        let mut root = Arc::into_inner(checkpoint("", None)).unwrap();
        root.staged_lookups.push(("include/a.h".into(), None));
        for (name, expected) in [("b.h", Ok(())), ("a.h", Err(Declined::FileChanged("a.h".into())))]
        {
            let headers = [(name.into(), "".into())].into();
            let source = Arc::new(crate::model::Source { headers, ..Default::default() });
            assert_eq!(root.check_headers(&Stage::in_memory(&source).unwrap()), expected);
        }
    }
}
