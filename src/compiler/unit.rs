//! One run of clang, and its command line.

use super::observer::Recording;
use super::{Compiler, Run, Stage, log};
use crate::codec::lasting_digest;
use crate::error::Result;
use crate::model::cxx;
use crate::model::options::Flag;
use crate::model::{Compile, Product, Role, Source, Target, names};
use crate::toolchain::comgr::{Action, Comgr, Data, Kind, Step};
use bstr::{BString, ByteSlice};

/// Clang sees the program in this folder, which is on no disk. So no result holds a temporary path.
const PROGRAM_FOLDER: &str = "/hiprtc-program/";
/// A program's precompiled opening lines. Clang refuses a remapped file in a precompiled header.
pub const OPENING_FILE: &str = "opening/(hiprtc-opening)";
/// Takes the place of a program's name where that must not matter, and shows if it does.
pub const STAND_IN_NAME: &str = "(hiprtc-opening)";
pub const LIBRARY_FOLDER: &str = "libraries";
pub const PROGRAM_FILE: &str = "program";

#[derive(Clone)]
pub struct Unit<'a> {
    pub compile: &'a Compile,
    pub name: &'a [u8],
    pub text: Vec<u8>,
    pub flags: Vec<&'a Flag>,
    /// The text is the opening alone.
    pub is_opening: bool,
    /// The text follows a precompiled opening that can ask for its file's name.
    pub follows_named_opening: bool,
    pub extra: Vec<BString>,
    pub libraries: LibraryUse,
}

/// A call of COMGR that runs clang on a file of the stage.
#[derive(Clone, PartialEq)]
pub struct Call {
    action: Action,
    target: Target,
    line: Vec<BString>,
    file: &'static str,
    libraries: LibraryUse,
}

/// Which device libraries clang links.
#[derive(Clone, Copy, PartialEq)]
pub enum LibraryUse {
    /// Those that COMGR writes out for each compile.
    Whole,
    /// The same, and a copy of them stays in [`LIBRARY_FOLDER`].
    WholeAndCopied,
    /// Those in [`LIBRARY_FOLDER`].
    Pruned,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Emit {
    Product,
    Preprocessed,
    PrecompiledHeader,
    UnoptimisedIr,
}

impl<'a> Unit<'a> {
    pub fn whole(compile: &'a Compile) -> Self {
        Self::ending(compile, b"", 0)
    }

    /// The program from byte `start` on, after `head` and before its name expressions.
    pub fn ending(compile: &'a Compile, head: &[u8], start: usize) -> Self {
        let Source { text, expressions, .. } = &*compile.source;
        let text = [head, &text[start..], &names::definitions(expressions)].concat();
        let flags = compile.options.flags.iter().collect();
        Self {
            compile,
            name: &compile.source.name,
            text,
            flags,
            is_opening: false,
            follows_named_opening: false,
            extra: Vec::new(),
            libraries: LibraryUse::Whole,
        }
    }

    pub fn call(&self, emit: Emit, stage: &Stage) -> Call {
        Call {
            action: match self.compile.product {
                Product::Bitcode => Action::SourceToBitcode,
                Product::Code | Product::Assembly | Product::UnoptimisedBitcode => {
                    Action::SourceToRelocatable
                }
            },
            target: self.compile.target.clone(),
            line: self.command_line(emit, stage),
            file: if self.is_opening { OPENING_FILE } else { PROGRAM_FILE },
            libraries: self.libraries,
        }
    }

    fn command_line(&self, emit: Emit, stage: &Stage) -> Vec<BString> {
        let name = self.name;
        let path = if self.is_opening { stage.path(OPENING_FILE) } else { program_path(name) };
        let mut line = vec![unit_id(self.compile), "-I".into(), stage.include_folder()];
        if !self.is_opening {
            line.extend(remap(&path, &stage.path(PROGRAM_FILE)));
        }
        line.extend(stage.absolute_headers().flat_map(|(name, file)| remap(name, &file)));
        line.extend([
            rename(&stage.include_folder(), b""),
            rename(&stage.builtin_folder(), b""),
            rename(&program_path(name), name),
            rename(&stage.path(OPENING_FILE), name),
            "-fdebug-compilation-dir=.".into(),
        ]);
        for flag in &self.flags {
            match flag.role {
                Role::BuiltinHeader => line.extend(["-include".into(), stage.builtin_header()]),
                _ => line.extend(flag.words.iter().cloned()),
            }
        }
        if self.compile.options.has(&Role::BuiltinHeader) {
            line.extend(["-idirafter".into(), stage.builtin_folder()]);
        }
        if self.libraries == LibraryUse::Pruned {
            line.push([b"--hip-device-lib-path=", &stage.path(LIBRARY_FOLDER)[..]].concat().into());
        }
        line.extend(self.extra.iter().cloned());
        line.extend(for_frontend(match emit {
            Emit::Product if self.compile.product == Product::Assembly => &["-S"],
            Emit::Product if self.compile.product == Product::UnoptimisedBitcode => {
                &["-emit-llvm-bc", "-disable-llvm-passes", "-emit-llvm-uselists"]
            }
            Emit::Product => &[],
            Emit::Preprocessed => &["-E", "-P"],
            Emit::PrecompiledHeader => &["-emit-pch", "-fno-pch-timestamp"],
            Emit::UnoptimisedIr => &["-emit-llvm", "-disable-llvm-passes"],
        }));
        // COMGR adds its own input last. That is an object file by its name, and so is ignored.
        line.extend(["-x".into(), "hip".into(), path]);
        line.extend(["--start-no-unused-arguments", "-x", "none"].map(BString::from));
        line
    }
}

impl Call {
    pub fn record(&self, stage: &Stage) -> Recording {
        Recording::begin(stage, Some(stage.path(self.file)), self.libraries)
    }

    pub fn make(&self, comgr: &Comgr) -> Step {
        let placeholder = Data { kind: Kind::Source, name: "unused.o", bytes: b"\n" };
        comgr.run(self.action, &self.target, &self.line, &[placeholder])
    }
}

impl Compiler {
    pub(super) fn run(&self, unit: &Unit, emit: Emit) -> Result<Run> {
        let call = unit.call(emit, &self.stage);
        self.stage.write(call.file, &unit.text)?;
        let recording = call.record(&self.stage);
        Ok(self.conclude(unit, recording, call.make(&self.comgr)))
    }

    pub(super) fn conclude(&self, unit: &Unit, recording: Recording, step: Step) -> Run {
        let inputs = recording.end(unit.compile.options.has(&Role::Unfamiliar));
        let is_real = |input: &crate::cache::Input| !input.path.starts_with_str(PROGRAM_FOLDER);
        Run {
            product: step.product,
            log: log::without_temporary_paths(&step.log, &self.stage),
            inputs: inputs.map(|inputs| inputs.into_iter().filter(is_real).collect()),
        }
    }
}

/// It keeps the name where it can, so that a program may include itself.
pub fn program_path(name: &[u8]) -> BString {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-+".contains(byte);
    let base = name.rsplit_str("/").next().unwrap_or(name);
    let is_usable =
        base.len() < 200 && base.iter().all(is_plain) && base.iter().any(|b| *b != b'.');
    [PROGRAM_FOLDER.as_bytes(), if is_usable { base } else { b"(program)" }].concat().into()
}

pub fn for_frontend(words: &[&str]) -> Vec<BString> {
    words.iter().flat_map(|word| ["-Xclang".into(), (*word).into()]).collect()
}

/// Makes clang read `file` wherever it looks for `path`.
fn remap(path: &[u8], file: &[u8]) -> [BString; 4] {
    ["-Xclang".into(), "-remap-file".into(), "-Xclang".into(), [path, b";", file].concat().into()]
}

/// Changes the start of paths in `__FILE__` and in debug information.
fn rename(prefix: &[u8], replacement: &[u8]) -> BString {
    [b"-ffile-prefix-map=", prefix, b"=", replacement].concat().into()
}

/// Clang's own id would come from a path. Only units that get linked together need to differ.
fn unit_id(compile: &Compile) -> BString {
    if compile.product != Product::Bitcode {
        return "-cuid=hiprtc".into();
    }
    // Comments and line endings must not change the code.
    fn words(text: &[u8]) -> Vec<&[u8]> {
        let tokens = cxx::tokens(text).filter(|token| token.kind != cxx::Kind::Newline);
        tokens.map(|token| token.text).collect()
    }
    let Source { name, text, headers, expressions } = &*compile.source;
    let headers: Vec<_> = headers.iter().map(|(name, text)| (name, words(text))).collect();
    let options: Vec<_> = compile.options.words().collect();
    format!("-cuid={}", lasting_digest(&(name, words(text), headers, expressions, options))).into()
}
