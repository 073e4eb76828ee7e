//! Device libraries that hold only the common functions.
//!
//! Clang reads and annotates all 2,000 functions of ocml and ockl for each compile, which takes
//! longer than a small kernel does. In these copies each rare function is an alias of one whose
//! body cannot be read. So a program that needs one fails at once, and gets the whole libraries.

use super::shelf::Stored;
use crate::compiler::unit::{Emit, LIBRARY_FOLDER, LibraryUse, Unit, for_frontend};
use crate::compiler::{Compiler, Stage};
use crate::formats::{bitcode::Module, ir};
use crate::model::{Compile, Context, Product, Role, Source};
use crate::toolchain::comgr::{Action, Data, Kind};
use bstr::{BString, ByteSlice};
use std::fs;
use std::sync::Arc;

const PRUNED: [&str; 2] = ["ocml.bc", "ockl.bc"];
/// The driver wants this file to exist, but HIP never reads it.
const UNREAD: &str = "opencl.bc";

/// ocml's functions of these names, in each precision.
const COMMON_MATHS: &str = "sin cos sincos tan asin acos atan atan2 sinh cosh tanh exp exp2 exp10 \
    expm1 log log2 log10 log1p pow pown sqrt rsqrt cbrt hypot erf erfc fabs fmin fmax fma fmod \
    floor ceil trunc round rint copysign ldexp isnan isinf isfinite native_sin native_cos \
    native_exp native_log native_sqrt";
/// ockl's functions whose names start in these ways.
const COMMON_SERVICES: &str = "get_ lane_ activelane_ wfany wfall wgred_ mul24_ mul_hi_ clz_ ctz_ \
    printf_ fprintf_";

fn is_common(symbol: &[u8]) -> bool {
    let maths =
        symbol.strip_prefix(b"__ocml_").and_then(|name| Some(name.rsplit_once_str("_f")?.0));
    let service = symbol.strip_prefix(b"__ockl_");
    maths
        .is_some_and(|name| COMMON_MATHS.split_whitespace().any(|common| common.as_bytes() == name))
        || service.is_some_and(|name| {
            COMMON_SERVICES.split_whitespace().any(|start| name.starts_with_str(start))
        })
}

/// The files of the libraries' folder, by name.
pub type Libraries = Vec<(String, BString)>;

/// Bitcode lists names from all that was read, and the user may have chosen other libraries.
pub fn suit(compile: &Compile, context: &Context) -> bool {
    let unfamiliar = compile.options.flags.iter().filter(|flag| flag.role == Role::Unfamiliar);
    let is_about_them = |word: &BString| word.contains_str("lib") || word.contains_str("rocm");
    compile.product != Product::Bitcode
        && !unfamiliar.flat_map(|flag| &flag.words).any(is_about_them)
        && !context.is_set("HIP_DEVICE_LIB_PATH")
}

/// Whether a compile failed for want of a rare function.
pub fn were_lacking(log: &str) -> bool {
    !log.lines()
        .any(|line| line.split_once(": error: ").is_some_and(|(place, _)| place.contains(':')))
}

pub fn install(libraries: &Libraries, stage: &Stage) -> Option<()> {
    libraries
        .iter()
        .try_for_each(|(name, bytes)| stage.write(&format!("{LIBRARY_FOLDER}/{name}"), bytes).ok())
}

impl Compiler {
    /// Makes the copies, and proves that they link the same functions as the originals.
    pub(super) fn prune_libraries(&self, compile: &Compile) -> Option<Stored<Libraries>> {
        // A program, without the built-in header, that takes the address of each of `functions`.
        let probe = |functions: &[String]| {
            let declare = |name| format!("extern \"C\" __attribute__((device)) void {name}();\n");
            let declarations: String = functions.iter().map(declare).collect();
            let text = format!(
                "{declarations}__attribute__((device)) void (*all[])() = {{{}, nullptr}};",
                functions.join(", ")
            );
            let mut options = compile.options.clone();
            options
                .flags
                .retain(|flag| flag.role == Role::Familiar && !flag.words[0].starts_with(b"-W"));
            let source =
                Arc::new(Source { name: "probe".into(), text: text.into(), ..Source::default() });
            Compile { source, options, ..compile.clone() }
        };
        let rare = probe(&["__ocml_lgamma_f32".into()]);
        let module = |compile, libraries| {
            self.run(&Unit { libraries, ..Unit::whole(compile) }, Emit::UnoptimisedIr)
                .ok()
                .map(|run| run.product)
        };
        module(&rare, LibraryUse::WholeAndCopied)??;
        let read = |file: fs::DirEntry| {
            Some((file.file_name().into_string().ok()?, fs::read(file.path()).ok()?.into()))
        };
        let files = fs::read_dir(self.stage.root().join(LIBRARY_FOLDER)).ok()?;
        let mut libraries: Libraries = files.map(|file| read(file.ok()?)).collect::<Option<_>>()?;

        let mut kept = Vec::new();
        for name in PRUNED {
            let (_, bytes) = libraries.iter_mut().find(|(file, _)| file == name)?;
            let pruned = ir::prune(&self.convert(compile, bytes, "-emit-llvm")?, is_common);
            *bytes = self.convert(compile, &pruned.module, "-emit-llvm-bc")?.into();
            let stand_in = Module::parse(bytes).ok()?.last_body()?;
            bytes[stand_in].fill(0xff);
            kept.extend(pruned.kept);
        }
        libraries
            .iter_mut()
            .filter(|(name, _)| name == UNREAD)
            .for_each(|(_, bytes)| bytes.clear());
        install(&libraries, &self.stage)?;

        let common = probe(&kept);
        let expected = module(&common, LibraryUse::Whole)?
            .filter(|text| text.contains_str("@__ocml_sin_f32("))?;
        (module(&common, LibraryUse::Pruned)?? == expected
            && module(&rare, LibraryUse::Pruned)?.is_none())
        .then(|| Stored { inputs: Vec::new(), file: None, value: libraries })
    }

    /// From bitcode to text or back, with no other change.
    fn convert(&self, compile: &Compile, module: &[u8], emit: &str) -> Option<Vec<u8>> {
        let options = for_frontend(&[emit, "-disable-llvm-passes"]);
        let input = Data { kind: Kind::Bitcode, name: "library.bc", bytes: module };
        self.comgr.run(Action::BitcodeToRelocatable, &compile.target, &options, &[input]).product
    }
}
