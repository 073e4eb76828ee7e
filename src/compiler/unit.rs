//! One run of clang: its main file and its command line.

use super::advice;
use super::stage::{PROGRAM_FOLDER, Stage, file_name};
use crate::model::options::Flag;
use crate::model::{Compile, Effect, Product, Role, Source, cxx, names};
use bstr::{BString, ByteSlice};
use md5::{Digest, Md5};

/// The forced includes of a padded unit, at each of which a compile can pause. The first comes
/// before the caller's own forced includes, and the others after them.
pub const SLOTS: usize = 16;

/// LLVM maps a file only if its size is no multiple of a page.
const PADDED_SIZES: [usize; 2] = [(1 << 20) + 1, (8 << 20) + 1];

#[derive(Clone)]
pub struct Unit<'a> {
    pub compile: &'a Compile,
    pub flags: Vec<&'a Flag>,
    /// The size of a main file that is a comment and then the program. Such a unit has slots.
    pub padded_size: Option<usize>,
    /// The process ends with its compile, so clang need free nothing.
    pub skips_clean_up: bool,
    /// Writes `# 1 "name"` for `#line 1 "name"`, for a program that poisons the word `line`. It is
    /// not the default, as some warnings object to it.
    pub uses_line_markers: bool,
    /// The folder in which debug information is to seek the headers that are in memory.
    pub saved_headers: Option<&'a BString>,
}

impl<'a> Unit<'a> {
    /// As AMD's library lays a program out. Bitcode holds offsets into the source, so it is laid
    /// out as for a checkpoint on every path.
    pub fn plain(compile: &'a Compile, stage: &Stage) -> Self {
        let is_padded = compile.product == Product::Bitcode && !stage.is_on_disk();
        let padded_size = is_padded.then(|| padded_size(&compile.source)).flatten();
        let flags = compile.options.flags.iter().collect();
        Self { padded_size, ..Self::padded(compile, flags, 0, false) }
    }

    /// For checkpoints. `flags` lacks the macros that the slots define.
    pub fn padded(
        compile: &'a Compile,
        flags: Vec<&'a Flag>,
        size: usize,
        skips_clean_up: bool,
    ) -> Self {
        Self {
            compile,
            flags,
            padded_size: Some(size),
            skips_clean_up,
            uses_line_markers: false,
            saved_headers: None,
        }
    }

    /// The main file's path from the root of the stage. It has the program's name only if there are
    /// side outputs, which clang names after it.
    pub fn main_file(&self) -> BString {
        let name = file_name(&self.compile.source.name);
        let name = name.filter(|_| self.compile.options.has_effect(Effect::SideOutput));
        [b"program/", name.unwrap_or(b"(program)")].concat().into()
    }

    pub fn main_text(&self) -> Vec<u8> {
        let source = &self.compile.source;
        let mut pieces = ending(source, &source.text, 1);
        if self.uses_line_markers {
            let [name, _, expressions] = &mut pieces;
            *name = name.replacen("#line", "#", 1);
            *expressions = expressions.replace("\n#line", "\n#");
        }
        let text = pieces.concat();
        match self.padded_size {
            Some(size) => {
                [&filler(size)[..size - text.len() - END_OF_FILLER.len()], END_OF_FILLER, &text]
                    .concat()
            }
            None => text,
        }
    }

    pub fn command_line(&self, stage: &Stage) -> Vec<BString> {
        let source = &self.compile.source;
        let main_file = self.main_file();
        let in_program_folder = |name: &[u8]| [PROGRAM_FOLDER.as_bytes(), name].concat();
        let main_name = &main_file["program/".len()..];
        let mut line = vec![unit_id(self.compile), "-I".into(), stage.include_folder()];
        let mut for_frontend = Vec::new();
        if stage.is_on_disk() {
            for name in file_name(&source.name).into_iter().chain([main_name]) {
                for_frontend.extend(remap(
                    &in_program_folder(name),
                    &stage.path([b"program/", name].concat()),
                ));
            }
        }
        for_frontend.extend(stage.absolute_headers().flat_map(|(name, file)| remap(name, &file)));
        line.push(rename(&stage.include_folder(), self.saved_headers.map_or(b"", |folder| folder)));
        line.push(rename(PROGRAM_FOLDER.as_bytes(), b""));
        if self.compile.options.has_effect(Effect::DebugInfo) {
            line.push(rename(&in_program_folder(main_name), &source.name));
        }
        line.push("-fdebug-compilation-dir=.".into());

        let slots = 0..if self.padded_size.is_some() { SLOTS } else { 0 };
        let mut slots = slots.map(|slot| ["-include".into(), stage.path(slot_file(slot))]);
        for flag in &self.flags {
            // For SPIR-V, the driver would plan a job for its bundler, which COMGR cannot run.
            if self.compile.target.is_spirv() && flag.option() == b"-fgpu-rdc" {
                for_frontend.push("-fgpu-rdc".into());
                continue;
            }
            line.extend(flag.words.iter().cloned());
            if flag.role == Role::BuiltinHeader {
                line.extend(["-include".into(), stage.builtin_header()]);
                line.extend(slots.next().into_iter().flatten());
            }
        }
        line.extend(slots.flatten());
        let emit: &[_] = match self.compile.product {
            // Here `-S` goes to the driver. COMGR's cache, which may be on in a host, would pass a
            // front-end option to its own run of the preprocessor too.
            Product::Assembly if stage.is_on_disk() => {
                line.extend(["-S", "-Qunused-arguments"].map(BString::from));
                &[]
            }
            Product::Assembly => &["-S"],
            Product::UnoptimisedBitcode => {
                &["-emit-llvm-bc", "-disable-llvm-passes", "-emit-llvm-uselists"]
            }
            Product::Code | Product::Bitcode => &[],
        };
        for_frontend.extend(emit.iter().map(|word| (*word).into()));
        if self.skips_clean_up {
            for_frontend.extend(["-no-clear-ast-before-backend".into(), "-disable-free".into()]);
        }
        line.extend(for_frontend.into_iter().flat_map(|word| ["-Xclang".into(), word]));
        // COMGR adds its own input last. That is an object file by its name, and so is ignored.
        line.extend(["-x".into(), "hip".into(), in_program_folder(main_name).into()]);
        line.extend(["--start-no-unused-arguments", "-x", "none"].map(BString::from));
        line
    }
}

/// ROCm 7's COMGR appends `-no-disable-free` to the front end's arguments, and freeing takes a
/// seventh of a small compile. `-MT`, which names a make target that nothing uses, swallows it.
///
/// The `-mllvm` options come next. So if COMGR appends nothing, the first of them, which clang sets
/// anyway, loses its `-mllvm`, and clang says [`NOTHING_TO_SWALLOW`] before it reads any file.
pub fn without_freeing(line: &[BString]) -> Vec<BString> {
    let before = ["-mllvm", "-amdgpu-internalize-symbols"].map(BString::from);
    let after = ["-Xclang", "-MT"].map(BString::from);
    [&before, line, &after].concat()
}

pub const NOTHING_TO_SWALLOW: &str = "unknown argument: '-amdgpu-internalize-symbols'";

/// A slot's path from the root of the stage. It lies beside the main file, so that it finds the
/// same headers.
pub fn slot_file(slot: usize) -> String {
    format!("program/(f3a9c1d7 slot {slot})")
}

/// A `#line` directive, the end of the program, and its name expressions. The directive is
/// all that tells clang the program's name, unless there is debug information.
pub fn ending(source: &Source, text: &[u8], line: usize) -> [Vec<u8>; 3] {
    let definitions = names::definitions(&source.expressions);
    [line_directive(line, &source.name).into(), text.into(), definitions]
}

/// Whether the program has poisoned the word `line`, and clang has met one of our directives.
pub fn trips_over_directive(log: &str) -> bool {
    let errors = advice::errors(log);
    errors.iter().any(|error| error.message.contains("poisoned") && error.source.contains("#line "))
}

pub fn line_directive(line: usize, name: &[u8]) -> String {
    format!("#line {line} {}\n", cxx::string_literal(name))
}

/// The smallest size of a padded main file that holds the program, or `None` if it is too long. The
/// spare 16 KiB are for directives that reopen the conditionals which are open at a cut.
pub fn padded_size(source: &Source) -> Option<usize> {
    let needed = source.text.len() + ending(source, b"", 1).concat().len() + (16 << 10);
    PADDED_SIZES.into_iter().find(|size| needed < *size)
}

/// A comment that [`END_OF_FILLER`] can end anywhere.
pub fn filler(size: usize) -> Vec<u8> {
    let mut filler = vec![b' '; size];
    filler[..2].copy_from_slice(b"/*");
    filler
}

pub const END_OF_FILLER: &[u8] = b"*/\n";

/// Makes clang read `file` wherever it looks for `path`.
fn remap(path: &[u8], file: &[u8]) -> [BString; 2] {
    ["-remap-file".into(), [path, b";", file].concat().into()]
}

/// Changes the start of paths in `__FILE__` and in debug information.
fn rename(prefix: &[u8], replacement: &[u8]) -> BString {
    [b"-ffile-prefix-map=", prefix, b"=", replacement].concat().into()
}

/// Debug information can hold the MD5 of the main file, where it should have that of the program.
pub fn with_own_checksum(product: Vec<u8>, main_text: &[u8], compile: &Compile) -> Vec<u8> {
    let [wrong, right] =
        [main_text, &compile.source.text].map(|text| <[u8; 16]>::from(Md5::digest(text)));
    let as_text = |sum| format!("{:032x}", u128::from_be_bytes(sum));
    match compile.product {
        Product::Code => product.replace(wrong, right),
        Product::Assembly => product.replace(as_text(wrong), as_text(right)),
        Product::Bitcode | Product::UnoptimisedBitcode => product,
    }
}

/// Clang's own id would come from a path. One that the caller gives comes later, and wins.
fn unit_id(compile: &Compile) -> BString {
    if compile.product == Product::Bitcode { "-cuid=hiprtc-unit" } else { "-cuid=hiprtc" }.into()
}

/// What clang puts into symbols for `-cuid=hiprtc-unit`: the low half of its MD5.
pub const PLACEHOLDER_ID: &str = "c10672774c881278";

/// Replaces the placeholder id, as units that get linked together need different ones. The symbols
/// that hold it lie in the bitcode's string tables as plain bytes. The new id also covers the bitcode
/// itself, so that headers on disk count.
pub fn with_own_id(bitcode: &[u8], compile: &Compile) -> Vec<u8> {
    let id = crate::codec::lasting_digest(&(own_id(compile), blake3::hash(bitcode)));
    bitcode.replace(PLACEHOLDER_ID, &id.to_hex()[..PLACEHOLDER_ID.len()])
}

pub fn own_id(compile: &Compile) -> String {
    // Comments and line endings must not change the code.
    fn words(text: &[u8]) -> Vec<&[u8]> {
        let tokens = cxx::tokens(text).filter(|token| token.kind != cxx::TokenKind::Newline);
        tokens.map(|token| token.text).collect()
    }
    let Source { name, text, headers, expressions } = &*compile.source;
    let headers: Vec<_> = headers.iter().map(|(name, text)| (name, words(text))).collect();
    let options: Vec<_> = compile.options.words().collect();
    let id = crate::codec::lasting_digest(&(name, words(text), headers, expressions, options));
    id.to_hex()[..PLACEHOLDER_ID.len()].into()
}
