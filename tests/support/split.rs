//! Compares a split compile with AMD's library, kernel by kernel.

#![allow(dead_code, reason = "each user takes a part")]

use crate::support::{Compiled, Driver, Job, SAME_ID, build_c, succeed, text};
use hiprtc::internal::{as_path, context};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, Symbol, SymbolKind};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

/// A compile by a driver that has `HIPRTC_LOG` set, and its line of that log.
pub fn logged(ours: &mut Driver, job: &Job) -> (Compiled, String) {
    let before = ours.errors().len();
    let compiled = ours.compile(job);
    (compiled, ours.errors()[before..].into())
}

pub fn in_groups(job: &Job, count: usize) -> Job {
    job.clone().with(&[format!("--split-compile={count}")])
}

/// The number of kernels and the milliseconds of each group in a line of the log.
pub fn groups(line: &str) -> Vec<(usize, f64)> {
    let Some((_, list)) = line.split_once(" groups of kernels: ") else { return Vec::new() };
    let group = |words: &str| {
        let words: Vec<_> = words.split(' ').collect();
        (words[0].parse().unwrap(), words[2].parse().unwrap())
    };
    list.split([';', '\n']).next().unwrap().split(", ").map(group).collect()
}

#[derive(Debug)]
pub struct Comparison {
    /// The kernels of each group.
    pub groups: Vec<Vec<String>>,
    /// How many kernels are as in AMD's compile of the whole program.
    pub same_as_whole: usize,
    pub is_after_optimiser: bool,
    pub code: Vec<u8>,
}

/// Splits `job`, whose kernels must each be what AMD's library makes of the whole program, or of
/// the program with only the kernels of its group. All else must be as for the whole, and so must
/// each kernel's LDS and scratch sizes.
pub fn compare(ours: &mut Driver, amds: &mut Driver, job: &Job, most_groups: usize) -> Comparison {
    let job = job.clone().with(&[SAME_ID]);
    let name = text(&job.name);
    let (split, line) = logged(ours, &in_groups(&job, most_groups));
    let split = split.ok();
    let whole = amds.compile(&job).ok();
    assert_eq!(split.names, whole.names, "{name}");
    let (listing, expected) = (Listing::new(&split.code), Listing::new(&whole.code));
    assert_eq!(listing.common, expected.common, "{name}: {line}");
    assert_eq!(listing.names(), expected.names(), "{name}: {line}");
    assert_eq!(sizes(&split.code), sizes(&whole.code), "{name}: {line}");

    // The linker keeps the groups' code in order.
    let mut by_address = listing.kernels.iter().collect::<Vec<_>>();
    by_address.sort_by_key(|(_, kernel)| kernel.address);
    let mut by_address = by_address.into_iter().map(|(name, _)| name.clone());
    let take = |(kernels, _)| by_address.by_ref().take(kernels).collect();
    let groups: Vec<Vec<_>> = groups(&line).into_iter().map(take).collect();
    let is_after_optimiser = line.contains("split after the optimiser");

    let differs = |name: &&String, other: &Listing| {
        listing.kernels[*name].contents != other.kernels[*name].contents
    };
    let changed: Vec<_> = listing.kernels.keys().filter(|name| differs(name, &expected)).collect();
    let may_differ = !groups.is_empty() && !is_after_optimiser;
    assert!(changed.is_empty() || may_differ, "{name}: {changed:?}: {line}");
    for group in groups.iter().filter(|group| group.iter().any(|name| changed.contains(&name))) {
        let others = listing.kernels.keys().filter(|name| !group.contains(name));
        let alone = Listing::new(&amds.compile(&without_kernels(&job, others)).ok().code);
        assert_eq!(alone.kernels.len(), group.len(), "{name}");
        for kernel in group.iter().filter(|name| changed.contains(name)) {
            assert!(!differs(&kernel, &alone), "{name}: {kernel} is not AMD's: {line}");
        }
    }
    let same_as_whole = listing.kernels.len() - changed.len();
    Comparison { groups, same_as_whole, is_after_optimiser, code: split.code }
}

/// Each kernel's bytes of LDS and of scratch.
pub fn sizes(code: &[u8]) -> BTreeMap<String, (u64, u64)> {
    let kernels = hiprtc::inspect(code).unwrap().remove(0).kernels.into_iter();
    kernels.map(|kernel| (kernel.symbol, (kernel.lds_bytes, kernel.scratch_bytes))).collect()
}

/// Removes these kernels with a `-D` each, which turns the kernel into a declaration and its body
/// into an unused function.
fn without_kernels<'a>(job: &Job, kernels: impl Iterator<Item = &'a String>) -> Job {
    let hide = |name| {
        format!(
            "-D{name}={name}_declared(); static inline __attribute__((device)) void {name}_body"
        )
    };
    job.clone().with(&kernels.map(hide).collect::<Vec<_>>())
}

/// A code object as a runtime sees it.
pub struct Listing {
    /// The exported symbols, what the variables among them hold, and all metadata but kernels'.
    common: BTreeSet<String>,
    kernels: BTreeMap<String, Kernel>,
}

struct Kernel {
    address: u64,
    /// Its metadata, its descriptor, and its instructions with those of the functions it calls.
    contents: (String, Vec<u8>, Vec<Vec<Word>>),
}

#[derive(PartialEq)]
enum Word {
    Plain(u32),
    /// A distance from the program counter, as what lies there and the offset into that.
    Address(Vec<u8>, u64),
}

static LISTER: LazyLock<PathBuf> = LazyLock::new(|| {
    let comgr = context::current().unwrap().rocm.comgr;
    let search = format!("-Wl,-rpath,{}", as_path(&comgr).parent().unwrap().display());
    build_c("listing.c", "listing", &[&comgr.to_string(), &search, "-Wl,--allow-shlib-undefined"])
});

impl Listing {
    pub fn new(code: &[u8]) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(code).and_then(|()| file.rewind()).unwrap();
        let lines = text(&succeed(Command::new(&*LISTER).stdin(file)).stdout);
        let elf = Elf(object::File::parse(code).unwrap());
        let mut listing = Self { common: elf.variables().collect(), kernels: BTreeMap::new() };
        for line in lines.lines().filter(|line| !line.is_empty()) {
            let is_new = match line.strip_prefix("kernel ") {
                Some(metadata) => {
                    let name =
                        metadata.rsplit_once(".symbol=").unwrap().1.split_once(".kd").unwrap().0;
                    listing.kernels.insert(name.into(), elf.kernel(name, metadata)).is_none()
                }
                // The two libraries lay the table of name expressions out differently.
                None => line.contains("__amdgcn_name_expr") || listing.common.insert(line.into()),
            };
            assert!(is_new, "twice: {line}");
        }
        assert_eq!(hiprtc::inspect(code).unwrap()[0].kernels.len(), listing.kernels.len());
        listing
    }

    fn names(&self) -> Vec<&String> {
        self.kernels.keys().collect()
    }
}

struct Elf<'a>(object::File<'a>);

impl Elf<'_> {
    fn kernel(&self, name: &str, metadata: &str) -> Kernel {
        const ENTRY_OFFSET: std::ops::Range<usize> = 16..24;
        let [entry, descriptor] =
            [name, &format!("{name}.kd")].map(|name| self.0.symbol_by_name(name).unwrap());
        let mut bytes = self.bytes(&descriptor).to_vec();
        let offset = u64::from_le_bytes(bytes.drain(ENTRY_OFFSET).as_slice().try_into().unwrap());
        assert_eq!(descriptor.address().wrapping_add(offset), entry.address(), "{name}");

        let (mut functions, mut bodies) = (vec![entry.address()], Vec::new());
        while let Some(address) = functions.get(bodies.len()).copied() {
            bodies.push(self.instructions(&self.symbol_at(address).unwrap(), &mut functions));
        }
        Kernel { address: entry.address(), contents: (metadata.into(), bytes, bodies) }
    }

    /// The function's words, with each PC-relative address in gfx9's encoding replaced by what it
    /// points to. The functions that it refers to are added to `functions`.
    fn instructions(&self, function: &Symbol, functions: &mut Vec<u64>) -> Vec<Word> {
        let is_get_pc = |word: u32| word & 0xff80_ffff == 0xbe80_1c00;
        let raw = self.bytes(function).as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        let raw: Vec<_> = raw.collect();
        let mut words: Vec<_> = raw.iter().copied().map(Word::Plain).collect();
        for at in (0..raw.len()).filter(|at| is_get_pc(raw[*at])) {
            // Two additions follow, each with half of the distance as a literal.
            let distance = i64::from(raw[at + 2] as i32);
            let address = (function.address() + 4 * at as u64 + 4).wrapping_add_signed(distance);
            words[at + 4] = Word::Plain(0);
            words[at + 2] = match self.symbol_at(address) {
                None => Word::Address(Vec::new(), 0),
                Some(symbol) => {
                    if symbol.kind() == SymbolKind::Text && !functions.contains(&symbol.address()) {
                        functions.push(symbol.address());
                    }
                    // Equal constants may have been merged, under any of their names.
                    let is_constant =
                        symbol.is_local() && self.kind(&symbol) == SectionKind::ReadOnlyData;
                    let what = if is_constant {
                        self.bytes(&symbol)
                    } else {
                        symbol.name_bytes().unwrap()
                    };
                    Word::Address(what.into(), address - symbol.address())
                }
            };
        }
        words
    }

    /// The initial value of each exported variable. It panics if a writable one is defined twice.
    fn variables(&self) -> impl Iterator<Item = String> {
        let mut seen = BTreeSet::new();
        let data = self.0.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data);
        data.filter_map(move |symbol| {
            let name = symbol.name().unwrap();
            // Each group has its own tables of the places in LDS.
            let is_constant =
                self.kind(&symbol) == SectionKind::ReadOnlyData || name.starts_with("llvm.amdgcn.");
            assert!(seen.insert(name) || is_constant, "{name} is there twice");
            let is_compared = !name.ends_with(".kd") && !name.contains("__amdgcn_name_expr");
            (symbol.is_global() && is_compared)
                .then(|| format!("{name} holds {}", blake3::hash(self.bytes(&symbol))))
        })
    }

    fn symbol_at(&self, address: u64) -> Option<Symbol<'_, '_>> {
        let holds = |s: &Symbol| (s.address()..s.address() + s.size()).contains(&address);
        self.0.symbols().find(holds)
    }

    fn kind(&self, symbol: &Symbol) -> SectionKind {
        match self.0.section_by_index(symbol.section_index().unwrap()).unwrap().kind() {
            SectionKind::ReadOnlyString => SectionKind::ReadOnlyData,
            kind => kind,
        }
    }

    fn bytes(&self, symbol: &Symbol) -> &[u8] {
        let section = self.0.section_by_index(symbol.section_index().unwrap()).unwrap();
        section.data_range(symbol.address(), symbol.size()).unwrap().unwrap_or_default()
    }
}
