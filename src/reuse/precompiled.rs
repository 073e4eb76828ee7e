//! The built-in header, precompiled. It serves a process's first compiles, until there is a root.
//!
//! It holds only a part of clang's state, so no user's text ever goes into one. Clang's own
//! validation is off: the key covers all that it holds.

use super::Declined;
use super::macros::Macros;
use crate::codec::{Digest, digest};
use crate::compiler::files::{self, Files};
use crate::compiler::stage::{Stage, TEMPORARY_ROOT, cannot_write};
use crate::compiler::unit::Unit;
use crate::compiler::{Compiler, Run, log};
use crate::error::Result;
use crate::formats::pch;
use crate::model::options::Flag;
use crate::model::{Compile, Context, Product, Role, Source};
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::sync::Arc;

const FILE_NAME: &str = "hiprtc_runtime.pch";

/// Uses the header's kinds of declaration, and the state that a header could leave behind.
const PROBE: &str = r#"
    struct Shape { __device__ virtual float area() const = 0; };
    constexpr auto counted = __COUNTER__;
    template <class T> __device__ T twice(T x) { return [](T y) { return y + y; }(x); }
    struct Packed { char c; double d; };
    __global__ void probe(float* x, float4* v, Packed* p, Shape* shape) {
        __shared__ float tile[64];
        tile[threadIdx.x] = x[blockIdx.x * blockDim.x] * x[1] + sinf(x[2]) + counted + p[1].d;
        __syncthreads();
        atomicAdd(x, twice(tile[1]) + __shfl_down(tile[2], 1) + (*v + *v).x + shape->area());
        printf("%d", min(1, (int)*x));
        free(malloc(4));
    }"#;

/// Device code that reaches host code. Clang reports this late, from the list that we hide.
const DEFERRED_ERROR: &str = "void hiprtc_on_host();
    inline __attribute__((host, device)) void hiprtc_on_both() { hiprtc_on_host(); }
    __attribute__((global)) void hiprtc_kernel() { hiprtc_on_both(); }";

/// What the cache holds. A refusal is kept too, so that the header is not built again.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub toolchain: Digest,
    pub header: Result<BString, Declined>,
}

/// Whether a flag bears on the header, given the macros that it cannot name.
fn is_precompiled(flag: &Flag, moved: &Macros) -> bool {
    !matches!(flag.role, Role::IncludeFolder | Role::ForcedInclude | Role::UnitId)
        && !moved.holds(flag)
}

pub fn key(context: &Context, compile: &Compile, moved: &Macros) -> Digest {
    let flags = compile.options.flags.iter().filter(|flag| is_precompiled(flag, moved));
    digest(&("precompiled header", context.key(), &compile.target, flags.collect::<Vec<_>>()))
}

/// Runs clang on the program, with `header` in place of the built-in one.
pub fn run(compiler: &Compiler, mut unit: Unit, moved: &Macros, header: File) -> Result<Run> {
    unit.flags.retain(|flag| match flag.role {
        Role::BuiltinHeader => false,
        Role::Macro(_) => moved.holds(flag),
        _ => true,
    });
    let path = format!("{TEMPORARY_ROOT}/{FILE_NAME}");
    unit.extra.extend(["-include-pch", &path, "-fno-validate-pch"].map(BString::from));
    let mut files = Files::default();
    files.temporary.add(FILE_NAME.as_bytes(), header);
    compiler.run(&unit, &Stage::in_memory(&unit.compile.source)?, files)
}

/// Precompiles the header for the options of `compile`, and checks it against a plain compile.
pub fn build(
    compiler: &Compiler,
    compile: &Compile,
    moved: &Macros,
) -> Result<Result<BString, Declined>> {
    let with_text = |text: &str| {
        let mut options = compile.options.clone();
        options.flags.retain(|flag| is_precompiled(flag, moved));
        let source =
            Arc::new(Source { name: "probe".into(), text: text.into(), ..Source::default() });
        Compile { source, options, product: Product::Code, ..compile.clone() }
    };
    let run = |compile: &Compile, extra: [&str; 2], header: Option<&[u8]>| {
        let stage = Stage::in_memory(&compile.source)?;
        let unit = Unit { extra: extra.map(BString::from).into(), ..Unit::plain(compile, &stage) };
        match header {
            Some(header) => {
                self::run(compiler, unit, moved, files::memory_file(header).map_err(cannot_write)?)
            }
            None => {
                compiler.run(&unit, &stage, Files { texts: Some(Vec::new()), ..Files::default() })
            }
        }
    };
    let fails = |why: &str| Ok(Err(Declined::FailsCheck(why.into())));

    let built = run(&with_text(""), ["-emit-pch", "-fno-pch-timestamp"], None)?;
    let has_searched = files::with(|files| files.has_sought_headers());
    let mut header = match built {
        _ if has_searched => return Ok(Err(Declined::HeaderIncludesOthers)),
        Run { product: Some(header), log, inputs: Some(_) } if log.is_empty() => header,
        _ => return fails("the options draw a diagnostic"),
    };
    if pch::tune(&mut header).is_err() {
        return Ok(Err(Declined::UnknownFormat));
    }
    let (probe, to_ir) = (with_text(PROBE), ["-emit-llvm", "-disable-llvm-passes"]);
    let (plain, fast) = (run(&probe, to_ir, None)?, run(&probe, to_ir, Some(&header))?);
    if plain.product.is_none() || comparable(&plain, &probe) != comparable(&fast, &probe) {
        return fails("it changes the code or the log");
    }
    let deferred = run(&with_text(DEFERRED_ERROR), to_ir, Some(&header))?;
    if deferred.product.is_some() || !deferred.log.contains("hiprtc_on_host") {
        return fails("it hides errors");
    }
    Ok(Ok(header.into()))
}

/// The module and the log, without the raw source offsets of inline assembly.
fn comparable<'a>(run: &'a Run, compile: &Compile) -> (Option<Vec<&'a [u8]>>, String) {
    let is_offsets = |line: &&[u8]| line.starts_with(b"!") && line.contains_str(" = !{i64 ");
    let module =
        run.product.as_ref().map(|text| text.lines().filter(|line| !is_offsets(line)).collect());
    (module, log::readable(&run.log, compile))
}
