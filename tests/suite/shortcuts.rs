//! Precompiled headers and openings: when they are built, and that they change nothing.

use crate::support::*;
use hiprtc::ServedBy::{self, *};
use hiprtc::internal::launch::Launch;
use hiprtc::internal::options::Options;
use hiprtc::internal::protocol::{self, Reply, Way};
use hiprtc::internal::{Compile, Product, Request, Settings, Source, Task, context, cuts};
use std::fs;
use std::sync::Arc;
use std::time::Duration;

const SHORTCUT: &str = "hiprtc-shortcut";
const KERNEL: &str = "__global__ void k(int* x) { *x = UNIQUE + __LINE__; }\n";

struct Case {
    ours: Driver,
    plain: Driver,
    sandbox: Sandbox,
}

impl Case {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        Self { ours: sandbox.ours(&[("HIPRTC_LOG", "1")]), plain: sandbox.plain(), sandbox }
    }

    fn warm(&mut self, job: &Job) {
        self.ours.warm(&self.sandbox, job);
    }

    /// Checks a new variant of `job` against a plain compile, and which path served it.
    #[track_caller]
    fn check(&mut self, job: &Job, path: impl Into<Option<ServedBy>>) -> Compiled {
        let job = job.unique();
        let compiled = self.ours.compile(&job);
        compiled.assert_same(&self.plain.compile(&job));
        assert_eq!(
            compiled.served_by,
            path.into().or(compiled.served_by),
            "{}",
            self.ours.errors()
        );
        compiled
    }

    fn had_head_start(&mut self) -> bool {
        self.ours.errors().lines().next_back().unwrap().contains(", head start, ")
    }

    fn shortcuts(&self) -> usize {
        self.sandbox.settle();
        self.sandbox.entries(SHORTCUT).len()
    }
}

/// A program whose opening is `opening` and an include, which makes it worth precompiling.
fn opening_with(opening: &str, rest: &str) -> Job {
    Job::new(format!("{opening}\n#include \"end.h\"\n{rest}\n{KERNEL}")).header("end.h", "")
}

#[test]
fn a_program_that_compiles_once_and_exits_leaves_the_next_run_a_header() {
    let sandbox = Sandbox::new();
    sandbox.ours(&[]).compile(&Job::fresh()).ok().by(Plain);
    wait_until("the workers leave", || sandbox.workers().is_empty());
    sandbox.ours(&[]).compile(&Job::fresh()).ok().by(PrecompiledHeader);
}

#[test]
fn only_macros_that_the_header_mentions_need_another() {
    let mut case = Case::new();
    let job = Job::new(KERNEL);
    case.warm(&job);
    let before = case.shortcuts();
    let tuned = Job::new("__device__ int x = TILE_WIDTH + SCALE(2);").with(&[
        "-DTILE_WIDTH=UNIQUE",
        "-D",
        "SCALE(v)=v*3",
        "-UNOTHING",
        "-I.",
    ]);
    (0..3).for_each(|_| drop(case.check(&tuned, PrecompiledHeader).ok()));
    assert_eq!(case.shortcuts(), before);

    let probe = Job::new(format!("__global__ void p(ptrdiff_t*) {{}} {KERNEL}"));
    let changed = probe.clone().with(&["-D__HIPRTC_PTRDIFF_T_IS_LONG_LONG__=1"]);
    assert!(text(&case.check(&probe, PrecompiledHeader).ok().code).contains("_Z1pPl"));
    assert!(text(&case.check(&changed, Plain).ok().code).contains("_Z1pPx"));
    case.warm(&changed);
    assert!(text(&case.check(&changed, PrecompiledHeader).code).contains("_Z1pPx"));
    assert_ne!(case.check(&job.clone().with(&["-DthreadIdx=1"]), Plain).status, SUCCESS);
    case.check(&job.with(&["-DTWICE=1", "-DTWICE=2"]), None).fails(SUCCESS, "redefined");
}

#[test]
fn a_damaged_header_means_a_plain_compile_and_a_new_one() {
    let mut case = Case::new();
    case.warm(&Job::new(KERNEL));
    for entry in case.sandbox.entries(SHORTCUT) {
        let mut bytes = fs::read(&entry).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(entry, bytes).unwrap();
    }
    case.ours = case.sandbox.ours(&[]);
    case.check(&Job::new(KERNEL), Plain);
    case.shortcuts();
    case.check(&Job::new(KERNEL), PrecompiledHeader);
}

#[test]
fn device_code_that_reaches_host_code_is_still_an_error() {
    let mut case = Case::new();
    let helpers = "void on_host(); inline __host__ __device__ void on_both() { on_host(); }";
    let caller = "__global__ void caller() { on_both(); }";
    case.warm(&opening_with(helpers, ""));
    case.check(&Job::new(format!("{helpers} {caller}")), None)
        .fails(COMPILATION, "reference to __host__ function");
    case.check(&opening_with(helpers, caller), None)
        .fails(COMPILATION, "reference to __host__ function");
}

#[test]
fn openings_of_all_shapes_are_reused_and_change_nothing() {
    let cases = [
        (
            "#pragma clang force_cuda_host_device begin\nint both(int x) { return x; }",
            "int too(int x) { return both(x); }\n#pragma clang force_cuda_host_device end\n__global__ void u(int* x) { *x = too(1); }",
        ),
        (
            "namespace outer { inline namespace v1 {\nextern \"C\" {\n__device__ int shared;",
            "} __global__ void inner() { shared++; } } }",
        ),
        (
            "#ifndef ABSENT\n#if 1\nconstexpr int chosen = 1;",
            "#else\n#error no\n#endif\n#endif\n__device__ int c = chosen;",
        ),
        (
            "__device__ int a = __LINE__;\r\n/* \u{e9}\r\n*/\\\r\n",
            "__device__ int c = __COUNTER__, d = __LINE__;",
        ),
        (
            "__device__ int early(int x) { if (x) return 1; }",
            "__device__ int late(int x) { if (x) return 2; }",
        ),
        (
            "template <class T> __device__ void t(T x) { x == 1; }\n#define OLD 1",
            "#define OLD 2\n__global__ void u() { t(1); }",
        ),
        ("#include \"once.h\"", "#include \"once.h\"\n__device__ Once once;"),
        (
            "#pragma pack(1)\n#pragma clang fp contract(off)",
            "struct P { char c; float f; }; __global__ void u(P* p) { p[1].f = p->f * p->f + 1; }",
        ),
        (
            "#pragma clang diagnostic ignored \"-Wreturn-type\"",
            "__device__ int quiet(int x) { if (x) return 2; }",
        ),
    ];
    let mut case = Case::new();
    for (opening, rest) in cases {
        let job =
            opening_with(opening, rest).header("once.h", "#pragma once\nstruct Once { int x; };");
        let job = job.named("name_UNIQUE").with(&["-DUNMENTIONED=UNIQUE"]);
        case.warm(&job);
        case.check(&job, Preamble).ok();
    }
}

#[test]
fn openings_that_could_change_the_result_do_not() {
    let cases = [
        ("__device__ char name[] = __FILE__;", ""),
        (
            "__device__ const char* where(const char* file = __builtin_FILE()) { return file; }",
            "__global__ void u(const char** x) { *x = where(); }",
        ),
        ("__device__ char when[] = __DATE__;", ""),
        ("#define X 1\n#include \"push.h\"", "#pragma pop_macro(\"X\")\n__device__ int x = X;"),
        (
            "_Pragma(\"GCC visibility push(protected)\")",
            "__device__ int seen;\n_Pragma(\"GCC visibility pop\")",
        ),
        ("#if 0", "#else\n__device__ int taken;\n#endif"),
        ("#define OPEN namespace n {\nOPEN\n;", "__device__ int inside; }"),
        ("#define GLUE(a, b) a##b\n__device__ int glued = GLUE(VA, RY);", ""),
        ("#define GLUE(a, b) a##b\n#if GLUE(VA, RY) % 2\n__device__ int odd;\n#endif", ""),
        ("#include \"vary.h\"", ""),
        ("#line 70 \"other.cu\"", "#warning here"),
    ];
    for (opening, rest) in cases {
        let mut case = Case::new();
        let job = opening_with(opening, rest)
            .header("push.h", "#pragma push_macro(\"X\")\n#undef X\n#define X 2\n");
        let job = job.header("vary.h", "__device__ int vary = VARY;");
        case.warm(&job.clone().with(&["-DVARY=0"]));
        for (name, value) in [("mine.cu", "0"), ("mine.cu", "1"), ("another name", "0")] {
            case.check(&job.clone().named(name).with(&[format!("-DVARY={value}")]), None).ok();
        }
    }
}

#[test]
fn state_that_only_a_later_program_looks_at_is_not_lost() {
    let cases = [
        ("__device__ int first = __COUNTER__;", "__device__ int second = __COUNTER__;"),
        ("#define X 1\n#include \"push.h\"", "#pragma pop_macro(\"X\")\n__device__ int x = X;"),
        (
            "_Pragma(\"GCC visibility push(default)\")",
            "__device__ __attribute__((noinline, used)) void seen() {}",
        ),
        ("#pragma clang optimize off", "__global__ void slow(int* x) { *x = *x + 1 + 1; }"),
        ("#pragma GCC poison venom", "int venom;"),
        (
            "static __device__ int kept; void* on_host() { return &kept; }",
            "__global__ void u() { kept++; }",
        ),
        (
            "template <class T> struct S { static __device__ int v; }; __device__ inline auto f() { return [] {}; }",
            "template <class T> __global__ void g(T) {} template __global__ void g(decltype(f()));",
        ),
    ];
    for (opening, later) in cases {
        let mut case = Case::new();
        let job = |rest| {
            opening_with(opening, rest)
                .header("push.h", "#pragma push_macro(\"X\")\n#undef X\n#define X 2\n")
                .with(&["-w"])
        };
        case.warm(&job(""));
        case.check(&job(later), None);
    }
}

#[test]
fn an_opening_follows_its_headers_on_disk_and_in_memory() {
    let mut case = Case::new();
    let job = |memory: u32| {
        let job = opening_with(
            "#include <disk.h>\n#include <memory.h>",
            "__device__ int sum = DISK + MEMORY;",
        );
        job.header("memory.h", format!("#define MEMORY {memory}")).with(&["-Ifirst", "-Isecond"])
    };
    for (file, disk, memory) in
        [("second", 1, 1), ("second", 2, 1), ("first", 3, 1), ("first", 3, 2)]
    {
        case.sandbox.write(&format!("{file}/disk.h"), format!("#define DISK {disk}"));
        case.check(&job(memory), None).ok();
        case.warm(&job(memory));
        case.check(&job(memory).header("unrelated.h", "UNIQUE"), Preamble).ok();
    }
}

#[test]
fn a_head_start_serves_new_names_and_macros_and_changes_nothing() {
    let mut case = Case::new();
    let text = "template <class T> __device__ const char* of(T) { return __PRETTY_FUNCTION__; }
        __global__ void names(const char** x) { x[0] = of([] {}), x[1] = __builtin_FILE(); }
        __device__ char file[] = __FILE__ __FILE_NAME__ __BASE_FILE__;
        __device__ int values[] = {__LINE__, __INCLUDE_LEVEL__, ONE, TWICE(VALUE)}; // no newline";
    let job = Job::new(text).with(&["-DONE", "-D", "TWICE(x)=2 * x // ok", "-D VALUE=UNIQUE"]);
    case.warm(&job);
    for name in ["a.cu", "/tmp/UNIQUE/b.cu", "./a/../c", "x\"y\\z??/d", "größe=1/e"] {
        case.check(&job.clone().named(name), PrecompiledHeader).ok();
        assert!(case.had_head_start(), "{name}");
    }
    for is_expected in [false, false, true] {
        case.check(&job.clone().named("k<float, 2>::run"), PrecompiledHeader).ok();
        assert_eq!(case.had_head_start(), is_expected);
    }
}

#[test]
fn programs_that_a_head_start_could_change_go_without() {
    let opening =
        "template <class T> constexpr int length() { return __builtin_strlen(__builtin_FILE()); }";
    let cases: [(&str, &str, &[&str]); 6] = [
        ("", "#define TILE 1", &["-DTILE=2"]),
        ("", "/* */", &["-DOPEN=/*"]),
        ("", "#if __has_include(\"mine.cu\")\n__device__ int found;\n#endif", &[]),
        ("", "__device__ int x = 1 / ZERO;", &["-DZERO=0"]),
        ("#pragma once", "", &[]),
        (opening, "__device__ int x = length<int>();", &[]),
    ];
    let mut case = Case::new();
    for (opening, rest, options) in cases {
        case.ours = case.sandbox.ours(&[("HIPRTC_LOG", "1")]);
        case.warm(&opening_with(opening, ""));
        case.check(&opening_with(opening, rest).with(options), None);
    }
}

#[test]
fn a_head_start_is_dropped_when_the_disk_changes_under_it() {
    let mut case = Case::new();
    let job =
        Job::new(format!("{KERNEL}#if __has_include(<late.h>)\n__device__ int found;\n#endif"));
    let job = job.with(&["-Iabsent"]);
    case.warm(&job);
    case.check(&job, PrecompiledHeader);
    assert!(case.had_head_start());
    case.sandbox.settle();
    case.sandbox.write("absent/late.h", "");
    case.check(&job, PrecompiledHeader);
    assert!(!case.had_head_start());
}

#[test]
fn one_off_programs_build_next_to_nothing() {
    let mut case = Case::new();
    case.warm(&Job::new(KERNEL));
    let before = case.shortcuts();
    let variant = Job::new(format!("#define TILE UNIQUE\n{}{KERNEL}", pasted_preamble(30)));
    (0..20).for_each(|_| drop(case.ours.compile(&variant.unique()).ok()));
    assert_eq!(case.shortcuts(), before);
    for threads in 0..12 {
        case.ours
            .compile(&Job::fresh().with(&[format!("--gpu-max-threads-per-block={}", 64 + threads)]))
            .ok();
        case.sandbox.settle();
    }
    assert!(case.shortcuts() <= before + 6);
}

#[test]
fn verify_mode_returns_the_plain_result_and_reports_a_difference() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[("HIPRTC_MODE", "verify")]);
    ours.warm(&sandbox, &Job::new(KERNEL));
    ours.compile(&Job::fresh()).ok().by(Plain);
    assert_eq!(ours.errors(), "");
    let clock = Job::new("constexpr long spin() { long x = 0; while (x < 30000) x++; return x; } __device__ char now[] = __TIME__;\n".to_owned() + &"static_assert(spin(), \"\");\n".repeat(30));
    wait_until("a second ends between the two compiles", || {
        ours.compile(&clock).ok();
        ours.errors().contains("verify: mine.cu for gfx90a: MISMATCH in code")
    });
}

/// Cuts `source` at every eligible point, and gives the numbers of cuts and of those that were used.
fn cut_everywhere(source: &str) -> (usize, usize) {
    let sandbox = Sandbox::new();
    let context = context::current().unwrap();
    let options = Options::parse(&[], &context::defaults(&context)).unwrap().options;
    let source =
        Arc::new(Source { name: "mine.cu".into(), text: source.into(), ..Source::default() });
    let compile = Compile {
        source: source.clone(),
        options,
        target: "gfx90a".parse().unwrap(),
        product: Product::Code,
    };
    let worker = Launch::for_context(&context).start(Some(std::process::id())).unwrap();
    let request = Arc::new(Request { context, task: Task::Compile(compile) });
    let mut cache = Settings::from_environment().unwrap().cache;
    cache.folder = Some(sandbox.cache().to_str().unwrap().into());
    let patience = protocol::within(Duration::from_secs(600));
    let run = |way| {
        let job = protocol::Job {
            request: request.clone(),
            way,
            cache: cache.clone(),
            idle: Duration::from_secs(60),
        };
        protocol::write(worker.socket(), &job, &patience).unwrap();
        let Ok(Reply::Done { outcome, .. }) = protocol::read(worker.socket(), &patience) else {
            panic!("the worker died")
        };
        outcome
    };
    let plain = run(Way::Plain);
    assert_eq!(plain.failure, None, "{}", plain.output.log);
    let outcomes: Vec<_> =
        cuts::all(&source.text).map(|cut| (cut.offset, run(Way::CutAt(cut.offset)))).collect();
    for (offset, outcome) in &outcomes {
        assert!(
            outcome.output == plain.output,
            "the cut at byte {offset} changes the result:\n{}",
            outcome.output.log
        );
    }
    (outcomes.len(), outcomes.iter().filter(|(_, outcome)| outcome.served_by == Preamble).count())
}

#[test]
fn programs_cut_at_every_eligible_point_give_the_plain_code_and_log() {
    const SEED: &[u8] = b"cuts";
    let mut kernels = corpus();
    // No opening that uses `__COUNTER__` is precompiled.
    kernels.retain(|(_, text)| !text.contains("__COUNTER__"));
    kernels.sort_by_key(|(name, _)| *blake3::hash(&[SEED, name.as_bytes()].concat()).as_bytes());
    let always = ["namespaces.hip", "warning.hip", "templates.hip", "virtual_calls.hip"];
    kernels.sort_by_key(|(name, _)| !always.contains(&name.as_str()));
    let program: String = kernels.iter().take(8).map(|(_, text)| text.as_str()).collect();
    let (cuts, used) = cut_everywhere(&program);
    assert!(cuts > 20 && used * 10 >= cuts * 8, "{used} of {cuts} cuts were used");
}
