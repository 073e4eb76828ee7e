//! A preamble is the built-in header and a program's opening, precompiled. This names and uses one.
//!
//! Clang's own validation is off, so the key and the inputs must cover all that a preamble holds.

use super::cuts::Cut;
use crate::cache::Input;
use crate::codec::{Digest, digest};
use crate::compiler::unit::{Emit, LibraryUse, OPENING_FILE, STAND_IN_NAME, Unit, for_frontend};
use crate::compiler::{Compiler, Run, log};
use crate::error::Result;
use crate::formats::bitcode::Module;
use crate::model::cxx;
use crate::model::options::Flag;
use crate::model::{Compile, Product, Request, Role};
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};

/// A cut of a program, and the name of all openings with this text and these options.
#[derive(Clone)]
pub struct Opening {
    pub cut: Cut,
    pub key: Digest,
}

/// What the preambles of one opening depend on beyond its key. It only grows.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Mentions {
    /// The short digests of all names in the text and its headers, sorted.
    pub names: Vec<u32>,
    pub uses_program_name: bool,
    /// Through a builtin that, unlike `__FILE__`, gets its value only when the rest uses it.
    pub can_ask_for_name: bool,
}

/// What comes with a precompiled header.
#[derive(Serialize, Deserialize)]
pub struct Preamble {
    pub log: String,
    /// Clang stores paths as absolute ones. These would show where a plain compile has others.
    pub respelt_paths: Vec<BString>,
}

pub fn short_digest(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(
        *blake3::hash(bytes).as_bytes().first_chunk().expect("a digest has 32 bytes"),
    )
}

/// The empty opening alone: a precompiled header loses state that users' text can depend on.
pub fn openings(request: &Request, compile: &Compile) -> Vec<Opening> {
    let roles = [Role::BuiltinHeader, Role::Familiar, Role::Unfamiliar];
    let language: Vec<_> =
        compile.options.flags.iter().filter(|flag| roles.contains(&flag.role)).collect();
    let key = digest(&(request.surroundings(), &compile.target, language));
    vec![Opening { cut: Cut::default(), key }]
}

fn macros_by_name(compile: &Compile) -> HashMap<&[u8], Vec<&Flag>> {
    let mut macros = HashMap::<_, Vec<_>>::new();
    for flag in &compile.options.flags {
        if let Role::Macro(name) = &flag.role {
            macros.entry(name.as_slice()).or_default().push(flag);
        }
    }
    macros
}

/// A program's options, divided between its preamble and the rest of it.
pub struct Division<'a> {
    pub compile: &'a Compile,
    pub cut: &'a Cut,
    pub precompiled: Vec<&'a Flag>,
    rest: Vec<&'a Flag>,
    can_ask_for_name: bool,
    /// The name of the one preamble that fits.
    pub key: Digest,
}

impl<'a> Division<'a> {
    pub fn new(compile: &'a Compile, opening: &'a Opening, mentions: &Mentions) -> Self {
        let mut macros = macros_by_name(compile);
        // Clang's own macros start with `__`, and a macro that is given twice draws a warning.
        let matters = |name: &[u8], flags: &[&Flag]| {
            name.starts_with(b"__")
                || flags.len() > 1
                || mentions.names.binary_search(&short_digest(name)).is_ok()
        };
        let mut pending: Vec<_> =
            macros.iter().filter(|(n, f)| matters(n, f)).map(|(name, _)| *name).collect();
        let mut early = HashSet::new();
        while let Some(name) = pending.pop() {
            for word in macros.remove(name).into_iter().flatten().flat_map(|flag| &flag.words) {
                early.insert(name);
                pending.extend(cxx::identifiers(word));
            }
        }
        let has_opening = opening.cut.offset > 0;
        // Whether a flag is given to the preamble, and to the rest.
        let sides = |flag: &Flag| match &flag.role {
            Role::Macro(name) => {
                (early.contains(name.as_slice()), !early.contains(name.as_slice()))
            }
            Role::BuiltinHeader => (true, false),
            Role::ForcedInclude => (has_opening, !has_opening),
            Role::IncludeFolder => (has_opening, true),
            Role::UnitId => (false, true),
            Role::Familiar | Role::Unfamiliar => (true, true),
        };
        let flags = || compile.options.flags.iter();
        let precompiled: Vec<_> = flags().filter(|flag| sides(flag).0).collect();
        let name = mentions.uses_program_name.then_some(&compile.source.name);
        let key = digest(&(opening.key, mentions, &precompiled, name));
        let rest = flags().filter(|flag| sides(flag).1).collect();
        let can_ask_for_name = mentions.can_ask_for_name;
        Self { compile, cut: &opening.cut, precompiled, rest, can_ask_for_name, key }
    }

    /// The opening alone, with `marker` at the cut.
    pub fn opening(&self, marker: &str) -> Unit<'a> {
        let text = self.cut.opening(&self.compile.source.text, marker);
        Unit {
            compile: self.compile,
            name: &self.compile.source.name,
            text,
            flags: self.precompiled.clone(),
            is_opening: true,
            follows_named_opening: false,
            extra: Vec::new(),
            libraries: LibraryUse::Whole,
        }
    }

    /// The rest of the program, which follows the precompiled header in `file`.
    pub fn rest(&self, compiler: &Compiler, file: &str) -> Result<Unit<'a>> {
        compiler.stage.write(OPENING_FILE, &self.opening("").text)?;
        let extra = for_frontend(&["-include-pch", file, "-fno-validate-pch"]);
        let whole = Unit::ending(self.compile, &self.cut.head(), self.cut.offset);
        Ok(Unit {
            flags: self.rest.clone(),
            extra,
            follows_named_opening: self.can_ask_for_name,
            ..whole
        })
    }
}

impl Preamble {
    /// Adds the preamble's part to the run of the rest. `None` if a plain compile could differ.
    pub(in crate::compiler) fn complete(
        &self,
        inputs: &[Input],
        mut run: Run,
        emit: Emit,
        compile: &Compile,
    ) -> Option<Run> {
        let product = run.product.as_ref()?;
        let shows =
            |path: &[u8]| product.contains_str(path) || run.log.as_bytes().contains_str(path);
        let is_bitcode = emit == Emit::Product && compile.product == Product::Bitcode;
        let is_in_doubt = self.respelt_paths.iter().any(|path| shows(path))
            || product.contains_str(STAND_IN_NAME)
            || run.log.contains("could not pop")
            // Clang leaves out a stack of includes that it has just printed.
            || !self.log.is_empty() && run.log.contains(log::INCLUDED_FROM)
            || is_bitcode && Module::parse(product).and_then(|module| module.has_source_offsets()) != Ok(false);
        if !self.log.is_empty() {
            run.log = log::join(&self.log, &run.log);
        }
        if let Some(own) = &mut run.inputs {
            let known: HashSet<_> = inputs.iter().map(|input| &input.path).collect();
            own.retain(|input| !known.contains(&input.path) || input.file_contents().is_some());
            own.extend_from_slice(inputs);
        }
        (!is_in_doubt).then_some(run)
    }
}
