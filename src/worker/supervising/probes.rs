//! A probe for each assumption about the compiler: programs that go wrong unless it holds.

use super::checkpoints::Checkpoints;
use super::recovery::Setback;
use super::route::Ambition;
use super::serving::Server;
use super::zygote::Zygote;
use super::{Supervisor, Watch, lock_within};
use crate::cache::{EntryKind, Store};
use crate::codec::digest;
use crate::compiler::files::memory_file;
use crate::compiler::unit;
use crate::error::{Error, ErrorKind};
use crate::model::options::{Defaults, split_words};
use crate::model::{
    Assumption, COMGR_DEBUGGING, Compile, Context, Options, Outcome, Product, Request, ServedBy,
    Source, Task,
};
use bstr::ByteSlice;
use std::os::fd::AsRawFd;
use std::sync::Arc;

type Result<T> = std::result::Result<T, Setback>;
type Probe = fn(&Prober) -> Result<bool>;

/// Each runs with what the earlier ones have turned off.
const PROBES: [(Assumption, Probe); 11] = [
    (Assumption::MemoryFiles, memory_files),
    (Assumption::FileRecord, file_record),
    (Assumption::Clock, clock),
    (Assumption::UnitId, unit_id),
    (Assumption::RemarkPlaces, remark_places),
    (Assumption::Pausing, pausing),
    (Assumption::SkippedCleanUp, skipped_clean_up),
    (Assumption::Pruning, pruning),
    (Assumption::Parts, parts),
    (Assumption::ScratchSpace, scratch_space),
    (Assumption::IdentifierTable, identifier_table),
];

/// Makes a compile ten times as quick.
const BARE: &str = "--hiprtc-no-builtin-header -nogpuinc -nogpulib";

/// The assumptions that do not hold. The probes run once for a compiler that is newer than the
/// tested ones, and not at all for others.
pub fn broken(
    supervisor: &Supervisor,
    zygote: &Zygote,
    context: &Context,
    store: &Store,
    watch: &Watch,
) -> Result<Vec<Assumption>> {
    if zygote.is_tested() {
        return Ok(Vec::new());
    }
    // Whoever runs the probes may be waiting for all permits to return.
    watch.return_permit();
    let mut known = lock_within(&zygote.broken, &|| watch.time_left()).ok_or(Setback::Cancelled)?;
    if let Some(known) = &*known {
        return Ok(known.clone());
    }
    let key =
        zygote.identity(store).map(|identity| digest(&("probes", identity, &context.environment)));
    if let Some(stored) = key.as_ref().ok().and_then(|key| store.get(EntryKind::Note, key)) {
        return Ok(known.insert(stored).clone());
    }
    let broken = run_all(supervisor, context, watch)?;
    // A kill or a shortage can make a probe fail wrongly. That is safe, but must not be stored.
    if !watch.was_disturbed.get() {
        key.iter().for_each(|key| store.put(EntryKind::Note, key, &broken));
        *known = Some(broken.clone());
    }
    Ok(broken)
}

pub fn run_all(
    supervisor: &Supervisor,
    context: &Context,
    watch: &Watch,
) -> Result<Vec<Assumption>> {
    let mut context = context.clone();
    for name in COMGR_DEBUGGING.into_iter().chain(["SOURCE_DATE_EPOCH"]) {
        context.environment.remove(name.as_bytes());
    }
    let checkpoints = &Checkpoints::default();
    let mut broken = Vec::new();
    for (assumption, probe) in PROBES {
        let server = Server { supervisor, checkpoints, broken: &broken, watch };
        if !probe(&Prober { server, context: &context })? {
            broken.push(assumption);
        }
    }
    Ok(broken)
}

#[derive(Clone, Copy)]
struct Prober<'a> {
    server: Server<'a>,
    context: &'a Context,
}

impl Prober<'_> {
    /// The program has `header` as `h`.
    fn program(&self, text: &str, header: &str, options: &str) -> Compile {
        let hip_version = self.context.rocm.hip_version;
        let defaults = Defaults {
            hip_version,
            workgroup_processor_mode: true,
            appended: Vec::new(),
            cores: || 1,
        };
        let parsed =
            Options::parse(&split_words(options.as_bytes()), &defaults).expect("they are valid");
        let headers = [("h".into(), header.into())].into();
        Compile {
            source: Source {
                name: "probe.hip".into(),
                text: text.into(),
                headers,
                ..Source::default()
            }
            .into(),
            options: parsed.options,
            target: "gfx90a".parse().expect("it is valid"),
            product: if parsed.relocatable { Product::Bitcode } else { Product::Code },
        }
    }

    /// It fails if the machine, and not the compiler, is to blame.
    fn compile(&self, compile: &Compile, ambition: Ambition) -> Result<Outcome> {
        let request =
            Request { context: self.context.clone(), task: Task::Compile(compile.clone()) };
        let zygote = self.server.supervisor.zygotes.loaded(self.context, self.server.watch)?;
        let (outcome, _) = self.server.serve(&Arc::new(request), zygote, ambition)?;
        match outcome.failure {
            Some(kind @ (ErrorKind::Cancelled | ErrorKind::Unavailable)) => {
                Err(Setback::Failed(Error::from_log(kind, outcome.output.log)))
            }
            _ => Ok(outcome),
        }
    }

    fn plain(&self, text: &str, header: &str, options: &str) -> Result<Outcome> {
        self.compile(&self.program(text, header, &format!("{BARE} {options}")), Ambition::Plain)
    }

    /// Whether the program, compiled a third time, takes `path` and gives a plain compile's output.
    fn is_served_right(&self, compile: &Compile, path: ServedBy) -> Result<bool> {
        let plain = self.compile(compile, Ambition::Plain)?;
        let fast =
            (0..3).map(|_| self.compile(compile, Ambition::Full)).collect::<Result<Vec<_>>>()?;
        Ok(plain.failure.is_none()
            && fast.iter().all(|fast| fast.output == plain.output)
            && fast[2].served_by == path)
    }
}

fn memory_files(prober: &Prober) -> Result<bool> {
    Ok(prober.plain("#include <h>\nint a = A;", "#define A 1", "")?.failure.is_none())
}

fn file_record(prober: &Prober) -> Result<bool> {
    const TEXT: &[u8] = b"#if __has_include(</absent>)\n#endif\n";
    let file = memory_file(TEXT).map_err(|error| Setback::refused(&error))?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    let inputs = prober.plain(&format!("#include <{path}>"), "", "")?.inputs.unwrap_or_default();
    let has = |path: &str, contents| {
        inputs.iter().any(|input| input.path == path && input.contents() == contents)
    };
    Ok(has(&path, Some(blake3::hash(TEXT))) && has("/absent", None))
}

fn clock(prober: &Prober) -> Result<bool> {
    for name in ["__DATE__", "__TIME__", "__TIMESTAMP__"] {
        let outcome = prober.plain(&format!("auto* now = {name};"), "", "")?;
        if outcome.failure.is_some() || outcome.inputs.is_some() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn unit_id(prober: &Prober) -> Result<bool> {
    let compile =
        prober.program("__attribute__((device)) int a;", "", &format!("{BARE} -fgpu-rdc"));
    let bitcode = prober.compile(&compile, Ambition::Plain)?.output.code;
    let id = bitcode
        .split_once_str("__hip_cuid_")
        .and_then(|(_, rest)| rest.get(..unit::PLACEHOLDER_ID.len()));
    Ok(id.is_some_and(|id| {
        unit::with_own_id(&bitcode.replace(id, unit::PLACEHOLDER_ID), &compile) == bitcode
    }))
}

fn remark_places(prober: &Prober) -> Result<bool> {
    let text = "static __attribute__((device)) int f() { return 1; }\n\
        __attribute__((global)) void k(int* x) {\n*x = f(); }";
    Ok(prober.plain(text, "", "-Rpass=inline")?.output.log.contains("probe.hip:3:6: remark"))
}

const KERNEL: &str = "__global__ void k(float* x) { *x = sinf(*x) + __LINE__ + sizeof(__FILE__); }";

fn pausing(prober: &Prober) -> Result<bool> {
    serves_from_a_root(prober, KERNEL, &[Assumption::SkippedCleanUp, Assumption::Pruning])
}

fn skipped_clean_up(prober: &Prober) -> Result<bool> {
    serves_from_a_root(prober, KERNEL, &[Assumption::Pruning])
}

fn pruning(prober: &Prober) -> Result<bool> {
    // A name that is spelt out would be kept.
    let rare = &format!(
        "{PASTE}#define RARE PASTE(__o, ckl_wfscan_add_i32)\n\
         extern \"C\" __device__ int RARE(int, bool);\n\
         __global__ void k(int* x) {{ *x = RARE(*x, true); }}"
    );
    Ok(serves_from_a_root(prober, KERNEL, &[])? && serves_from_a_root(prober, rare, &[])?)
}

/// The assumptions in `later` have not been probed yet, and so count as broken.
fn serves_from_a_root(prober: &Prober, text: &str, later: &[Assumption]) -> Result<bool> {
    let broken = &[prober.server.broken, later].concat();
    let prober = Prober { server: Server { broken, ..prober.server }, ..*prober };
    prober.is_served_right(&prober.program(text, "", ""), ServedBy::PrecompiledHeader)
}

fn parts(prober: &Prober) -> Result<bool> {
    // No cut can follow the `_Pragma`.
    let text = format!(
        "#if 1\nstatic const int unused = __COUNTER__;\n__device__ int warns() {{}}\n#include <h>\n\
         _Pragma(\"clang fp contract(off)\") __device__ int later = __COUNTER__ + __INCLUDE_LEVEL__;\n\
         #endif\n{KERNEL}"
    );
    prober.is_served_right(&prober.program(&text, "#warning loud", ""), ServedBy::Preamble)
}

const PASTE: &str = "#define PASTE(a, b) a##b\n";

fn scratch_space(prober: &Prober) -> Result<bool> {
    let header = format!("{PASTE}static_assert(PASTE(__INCLUDE_, LEVEL__) == 1, \"\");");
    let compile = prober.program("#include <h>\nint level;", &header, "");
    prober.is_served_right(&compile, ServedBy::PrecompiledHeader)
}

fn identifier_table(prober: &Prober) -> Result<bool> {
    let header = format!("{PASTE}#if PASTE(PRO, BED) != 7\n#error too late\n#endif");
    let compile = prober.program("#include \"h\"\nint late;", &header, "-DPROBED=7");
    prober.is_served_right(&compile, ServedBy::Preamble)
}
