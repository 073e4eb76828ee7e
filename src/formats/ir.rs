//! LLVM's textual IR, as a list of top-level entities.

use bstr::ByteSlice;
use std::collections::{HashMap, HashSet};

pub const STAND_IN: &str = "hiprtc.stand.in";

struct Entity<'a> {
    /// Of a function, variable or alias.
    name: Option<&'a [u8]>,
    text: &'a [u8],
}

impl Entity<'_> {
    fn head_has(&self, words: &[&str]) -> bool {
        let head = self.text.lines().next().unwrap_or_default();
        head.fields().take(4).any(|word| words.iter().any(|wanted| word == wanted.as_bytes()))
    }

    fn is_declaration(&self) -> bool {
        self.head_has(&["declare", "external", "extern_weak"])
    }

    fn is_exported(&self) -> bool {
        !self.is_declaration() && !self.head_has(&["internal", "private"])
    }
}

fn entities(module: &[u8]) -> impl Iterator<Item = Entity<'_>> {
    let mut rest = module;
    std::iter::from_fn(move || {
        let ending = if rest.starts_with(b"define ") { "\n}\n" } else { "\n" };
        let text = rest.split_off(..rest.find(ending)? + ending.len())?;
        let is_named = ["define ", "declare ", "@"].iter().any(|start| text.starts_with_str(start));
        Some(Entity { name: is_named.then(|| references(text).next()).flatten(), text })
    })
}

fn references(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._$-\"".contains(byte);
    text.split_str("@").skip(1).filter_map(move |rest| rest.split(|byte| !is_in_name(byte)).next())
}

pub struct Pruned {
    pub module: Vec<u8>,
    /// The exported functions that are still there.
    pub kept: Vec<String>,
}

/// Keeps the symbols that `is_wanted` accepts and all that they need, unchanged and in order.
/// Every other exported symbol becomes an alias of [`STAND_IN`], which is the last function.
pub fn prune(module: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Pruned {
    let entities: Vec<_> = entities(module).collect();
    let by_name: HashMap<_, _> =
        entities.iter().filter_map(|entity| Some((entity.name?, entity))).collect();
    // The linker reads the declarations of other libraries' symbols, and always takes `llvm.used`.
    let is_root = |name: &[u8], entity: &Entity| {
        is_wanted(name) || entity.is_declaration() != name.starts_with(b"llvm.")
    };
    let mut pending: Vec<_> = by_name
        .iter()
        .filter(|(name, entity)| is_root(name, entity))
        .map(|(name, _)| *name)
        .collect();
    let mut needed = HashSet::new();
    while let Some(name) = pending.pop() {
        if let Some(entity) = by_name.get(name).filter(|_| needed.insert(name)) {
            pending.extend(references(entity.text));
        }
    }

    let mut pruned = Pruned { module: Vec::new(), kept: Vec::new() };
    for entity in &entities {
        let name = entity.name.unwrap_or_default().as_bstr();
        if entity.name.is_none_or(|name| needed.contains(name)) {
            pruned.module.extend(entity.text);
            let is_function = entity.text.starts_with(b"define ");
            pruned.kept.extend((is_function && entity.is_exported()).then(|| name.to_string()));
        } else if entity.is_exported() {
            pruned.module.extend(format!("@{name} = alias void (), ptr @{STAND_IN}\n").bytes());
        }
    }
    pruned
        .module
        .extend(format!("define internal void @{STAND_IN}() {{\n  ret void\n}}\n").bytes());
    pruned
}
