//! Preprocesses an opening, to learn which macros matter to it and whether it can be precompiled.

use super::preamble::{Division, Mentions, Opening, short_digest};
use crate::codec::as_path;
use crate::compiler::unit::{Emit, STAND_IN_NAME};
use crate::compiler::{Compiler, Run};
use crate::model::Compile;
use crate::model::cxx;
use bstr::{BString, ByteSlice};
use std::collections::BTreeSet;

pub const UNREPEATABLE: &str = "it depends on the clock, or on files that are changing";

/// Shows in the preprocessed text unless the cut lies in a branch that is not taken.
const MARKER: &str = "hiprtc_cut_is_reached";

impl Compiler {
    /// Adds to `mentions` every name that the opening meets, pasted ones too. It fails, with the
    /// reason, if the opening cannot be precompiled.
    pub(super) fn survey(
        &self,
        compile: &Compile,
        opening: &Opening,
        mentions: &mut Mentions,
    ) -> Result<(), &'static str> {
        let read = |path: &[u8]| std::fs::read(as_path(path)).or(Err(UNREPEATABLE));
        let own = [
            compile.source.text[..opening.cut.offset].to_vec(),
            read(&self.stage.builtin_header())?,
        ];
        mentions.add(own.iter().flat_map(|text| cxx::identifiers(text)));
        // Each macro that turns out to matter can lead to other headers.
        loop {
            let division = Division::new(compile, opening, mentions);
            let run = self.preprocess(&division, &format!("{MARKER} __COUNTER__\n"));
            let output = run.product.as_deref().unwrap_or_default();
            let files = run.inputs.iter().flatten().filter(|input| input.file_contents().is_some());
            let files: Vec<_> = files.map(|file| read(&file.path)).collect::<Result<_, _>>()?;
            let undefined = run
                .log
                .lines()
                .filter_map(|line| line.split_once("' is not defined")?.0.rsplit('\'').next());
            mentions.add(
                output.split(|byte| !cxx::is_word_byte(*byte)).chain(undefined.map(str::as_bytes)),
            );
            mentions.add(files.iter().flat_map(|file| cxx::identifiers(file)));
            mentions.uses_program_name |= output.contains_str(STAND_IN_NAME);
            mentions.can_ask_for_name |= ["__builtin_FILE", "__builtin_source_location"]
                .iter()
                .any(|builtin| output.contains_str(builtin));
            if Division::new(compile, opening, mentions).precompiled != division.precompiled {
                continue;
            }
            // A precompiled header keeps neither the counter nor the stacks of pragmas.
            let count = |words: &str| output.find_iter(words).count();
            return if run.inputs.is_none() {
                Err(UNREPEATABLE)
            } else if count(MARKER) == 0 {
                Err("the preprocessor does not reach its end")
            } else if count(&format!("{MARKER} 0")) == 0 {
                Err("it uses __COUNTER__")
            } else if count("visibility push") != count("visibility pop")
                || count("diagnostic push") != count("diagnostic pop")
                || count("#pragma clang section") + count("#pragma redefine_extname") > 0
                || self.leaves_a_macro_pushed(&division, own.iter().chain(&files))
            {
                Err("it leaves a pragma open")
            } else {
                Ok(())
            };
        }
    }

    fn preprocess(&self, division: &Division, last_lines: &str) -> Run {
        let mut unit = division.opening(last_lines);
        unit.name = STAND_IN_NAME.as_bytes();
        unit.flags.retain(|flag| !flag.words.iter().any(|word| word == "-w"));
        unit.extra = ["-Wundef", "-Wignored-pragmas", "-Wsystem-headers", "-Wno-error"]
            .map(BString::from)
            .into();
        self.run(&unit, Emit::Preprocessed).unwrap_or_default()
    }

    fn leaves_a_macro_pushed<'a>(
        &self,
        division: &Division,
        texts: impl Iterator<Item = &'a Vec<u8>>,
    ) -> bool {
        let pushes = texts.flat_map(|text| text.split_str("push_macro").skip(1));
        let first_word = |rest: &'a [u8]| {
            rest.split(|byte| !cxx::is_word_byte(*byte)).find(|word| !word.is_empty())
        };
        let names: BTreeSet<_> =
            pushes.filter_map(first_word).map(|name| name.to_str_lossy()).collect();
        let pops: String =
            names.iter().map(|name| format!("#pragma pop_macro(\"{name}\")\n")).collect();
        let log = std::cell::LazyCell::new(|| self.preprocess(division, &pops).log);
        names.iter().any(|name| !log.contains(&format!("could not pop '{name}'")))
    }
}

impl Mentions {
    fn add<'a>(&mut self, names: impl Iterator<Item = &'a [u8]>) {
        self.names.extend(BTreeSet::from_iter(names).into_iter().map(short_digest));
        self.names.sort_unstable();
        self.names.dedup();
    }
}
