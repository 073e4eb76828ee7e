//! Checkpoints: that they serve, that they change nothing, and that they come and go.

use crate::case::*;
use crate::support::*;
use hiprtc::ServedBy::*;
use rustix::time::{ClockId, clock_gettime};
use std::fs;

#[test]
fn all_of_the_parsers_state_is_kept() {
    let mut case = Case::new();
    let mut after = |opening, rest, options: &[&str]| {
        case.warm(&opening_with(opening, "").with(options));
        case.check(&opening_with(opening, rest).with(options), Preamble)
    };
    let lambdas = after(
        "constexpr auto twice = [](int x) { return 2 * x; };",
        "constexpr auto thrice = [](int x) { return 3 * x; };
        extern \"C\" __global__ void both(int* x) { x[0] = twice(x[0]), x[1] = thrice(x[1]); }
        __device__ int stored[] = {twice(5), thrice(5)};",
        &["-std=c++17"],
    );
    assert_eq!(stored(&lambdas.ok()), [10, 15]);

    let sum = "__global__ void u(float* x) { x[0] = x[1] * x[2] + x[3] * x[4]; }
        __device__ int stored = sizeof(1.f * 2.f);";
    assert_eq!(stored(&after("#pragma clang fp eval_method(double)", sum, &[]).ok()).len(), 1);

    let inside =
        after("#define NS alpha\nnamespace NS {\n#undef NS", "__global__ void u() {} }", &[]);
    assert!(text(&inside.ok().code).contains("_ZN5alpha1uEv"));

    let helpers = "struct S { int on_host(); };\ninline __host__ __device__ int both(S s) { return s.on_host(); }";
    after(helpers, "__global__ void u() { if (0) both(S()); }", &[])
        .fails(COMPILATION, "reference to __host__ function");
    after("#define OLD 1\n#pragma clang deprecated(OLD)", "int a = OLD;", &["-Werror"])
        .fails(COMPILATION, "deprecated");
}

#[test]
fn a_macro_that_an_opening_names_by_pasting_counts() {
    let mut case = Case::new();
    let opening = "#define HAS(x) defined(HAVE_##x)\n#if HAS(FOO)\n#define VALUE 1\n#else\n#define VALUE 2\n#endif";
    let job = opening_with(opening, "__device__ int stored = VALUE;").with(&["-w"]);
    case.warm(&job);
    assert_eq!(stored(&case.check(&job.clone().with(&["-DOTHER_THING"]), Preamble)), [2]);
    assert_eq!(stored(&case.check(&job.clone().with(&["-DHAVE_FOO"]), PrecompiledHeader)), [1]);
    case.says("read the name HAVE_FOO");
    assert_eq!(stored(&case.check(&job.clone().with(&["-DHAVE_FOO"]), Preamble)), [1]);
    assert_eq!(stored(&case.check(&job, Preamble)), [2]);
}

#[test]
fn code_is_shared_under_one_name_and_directives_under_any() {
    let mut case = Case::new();
    let job =
        opening_with("constexpr int N = sizeof(__FILE_NAME__);", "__device__ int stored = N;");
    case.warm(&job);
    assert_eq!(stored(&case.check(&job, Preamble)), [8]);
    assert_eq!(stored(&case.check(&job.named("dir/a.cu"), PrecompiledHeader)), [5]);

    let rest = "template <class T> __device__ const char* of(T) { return __PRETTY_FUNCTION__; }
        __global__ void names(const char** x) { x[0] = of([] {}), x[1] = __builtin_FILE(); }
        __device__ char file[] = HERE __FILE_NAME__ __BASE_FILE__;
        __device__ int level = __INCLUDE_LEVEL__, quotient = 1 / ZERO;";
    let job = opening_with(
        "#define HERE __FILE__\n#define ZERO 0\n#include <loud.h>",
        &rest.replace(", quotient = 1 / ZERO", ""),
    );
    let job = job.header("loud.h", "#warning loud");
    case.warm(&job);
    for name in ["a.cu", "./a/../c", "x\"y\\z??/d", "größe=1/e", "k<float, 2>::run"] {
        case.check(&job.clone().named(name), Preamble)
            .fails(SUCCESS, &format!("In file included from {name}:3:"));
    }
}

#[test]
fn bitcode_from_a_checkpoint_has_its_own_id_and_links() {
    let mut case = Case::new();
    let job = Job::new("static __device__ int own; __global__ void k_UNIQUE(int* x) { if (*x) __builtin_abort(); own++; }")
        .expression("own")
        .with(&["-fgpu-rdc"]);
    case.warm(&job);
    let [a, b] = [(); 2].map(|()| case.check(&job, PrecompiledHeader).ok());
    let id =
        |unit: &Compiled| text(&unit.bitcode).split_once("__hip_cuid_").unwrap().1[..16].to_owned();
    assert_ne!(id(&a), id(&b));
    case.ours.link(&LinkJob::new(&[("a", &a.bitcode), ("b", &b.bitcode)])).ok();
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
            "#ifndef ABSENT\n#if 0\n#else\nconstexpr int chosen = 1;",
            "#endif\n#else\n#error no\n#endif\n__device__ int c = chosen;",
        ),
        (
            "__device__ int a = __LINE__ + __COUNTER__;\r\n/* \u{e9}\r\n*/\\\r\n",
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
            "#pragma clang diagnostic ignored \"-Wreturn-type\"",
            "__device__ int quiet(int x) { if (x) return 2; }",
        ),
        (
            "#define X 1\n#pragma push_macro(\"X\")\n#undef X",
            "#pragma pop_macro(\"X\")\n__device__ int x = X;",
        ),
        (
            "#pragma GCC visibility push(default)",
            "__device__ __attribute__((noinline, used)) void seen() {}",
        ),
        ("#pragma clang optimize off", "__global__ void slow(int* x) { *x = *x + 1 + 1; }"),
        ("#pragma GCC poison venom", "#ifdef A\nint venom;\n#endif"),
        ("int broken = ;", "int also = ;"),
        (
            "static __device__ int kept; void* on_host() { return &kept; }",
            "__global__ void u() { kept++; }",
        ),
        (
            "__device__ const char* at(const char* file = __builtin_FILE()) { return file; }",
            "__global__ void u(const char** x) { *x = at(); }",
        ),
    ];
    let mut case = Case::new();
    for (opening, rest) in cases {
        let job = |rest| {
            opening_with(opening, rest).header("once.h", "#pragma once\nstruct Once { int x; };")
        };
        case.warm(
            &job(if opening.contains("#if") { rest } else { "" }).with(&["-DUNMENTIONED=UNIQUE"]),
        );
        let compiled = case.check(&job(rest).with(&["-DUNMENTIONED=UNIQUE"]), Preamble);
        let status = if opening.contains("broken") { COMPILATION } else { SUCCESS };
        assert_eq!(compiled.status, status, "{opening}\n{}", compiled.log);
    }
}

#[test]
fn an_opening_that_would_act_otherwise_outside_the_main_file_stays_in_it() {
    let cases = [
        ("__device__ char when[] = __DATE__;", "", "asks for the time"),
        (
            "#define P(a, b) a##b\n__device__ int level = P(__INCLUDE_, LEVEL__);",
            "",
            "include level",
        ),
        ("#include <base.h>", "", "base file"),
        (
            "#if __has_include(__FILE__)\n#define SELF\n#endif",
            "#ifdef SELF\n#warning found\n#endif",
            "program's name",
        ),
        ("#if 0", "#else\n__device__ int taken;\n#endif", "not taken"),
        ("#define SAME(x) x\n#define OPEN SAME(\nOPEN int a;", ")", "no deeper checkpoint"),
        (
            "#include <pack.h>",
            "struct P { char c; int i; }; __device__ P p[2] = {{1, 2}};",
            "pragma-pack",
        ),
        ("#include <strict.h>\nstatic const int unused = 1;", "", "diagnostic"),
        ("static const int unused = 1;", "#include <strict.h>", "diagnostic"),
        ("#include <restrict.h>\nint a = LIMITED;", "", "restrict_expansion"),
        ("#include <system.h>\nSYSTEM;\nint narrow{1.5};", "", "system_header"),
    ];
    let mut case = Case::new();
    for (number, (opening, rest, reason)) in cases.into_iter().enumerate() {
        let job = opening_with(&format!("// {number}\n{opening}"), rest)
            .header("base.h", "__device__ char base[] = __BASE_FILE__;")
            .header("pack.h", "#pragma pack(1)")
            .header("strict.h", "#pragma clang diagnostic error \"-Wunused-const-variable\"")
            .header("restrict.h", "#define LIMITED 1\n#pragma clang restrict_expansion(LIMITED)")
            .header("system.h", "#define SYSTEM _Pragma(\"GCC system_header\")");
        case.ours.compile(&job.unique());
        case.compare(&job);
        case.compare(&job);
        case.says(reason);
    }
}

#[test]
fn errors_warnings_and_debug_information_come_from_the_root() {
    let mut case = Case::new();
    let job = Job::new(format!("static const int unused = 1;\n#pragma once\n{KERNEL}"));
    for options in [&[][..], &["-O0"], &["-g"], &["-Wall"], &["-g", "-Wall", "-Werror"]] {
        let job = job.clone().with(options);
        case.check(&job, Plain);
        let log = case.check(&job, PrecompiledHeader).log;
        // After an error, clang says nothing of what is unused.
        let warns = options.contains(&"-Wall") && !options.contains(&"-Werror");
        assert!(log.contains("in main file") && log.contains("unused") == warns, "{log}");
    }
    case.check(&Job::new("namespace open { // UNIQUE"), PrecompiledHeader)
        .fails(COMPILATION, "mine.cu:1:");
    case.check(&Job::new("#if __has_include(\"mine.cu\") && !defined A\n#define A\n#include __FILE__\n#else\n#warning UNIQUE\n#endif"), PrecompiledHeader)
        .fails(SUCCESS, "warning");
}

#[test]
fn new_macros_share_a_root_unless_the_header_or_clang_has_them() {
    let mut case = Case::new();
    let job = Job::new(format!("__global__ void p(ptrdiff_t*) {{}} {KERNEL}"));
    case.check(&job, Plain);
    let tuned = Job::new("__device__ int stored = TILE_WIDTH + SCALE(2);");
    let tuned = tuned.with(&[
        "-DTILE_WIDTH=7",
        "-D",
        "SCALE(v)=v*3 // ok",
        "-D NEW=UNIQUE",
        "-DTILE_WIDTH=7",
    ]);
    assert_eq!(stored(&case.check(&tuned, PrecompiledHeader)), [13]);
    case.check(&Job::new("int a = 1 / ZERO; // UNIQUE").with(&["-DZERO=0"]), PrecompiledHeader)
        .fails(SUCCESS, "zero");

    let with = |option: &str| job.clone().with(&option.split(' ').collect::<Vec<_>>());
    assert!(
        text(&case.check(&with("-D__HIPRTC_PTRDIFF_T_IS_LONG_LONG__=1"), Plain).code)
            .contains("_Z1pPx")
    );
    assert_ne!(case.check(&with("-DthreadIdx=1"), Plain).status, SUCCESS);
    case.check(&with("-DTWICE=1 -DTWICE=2"), Plain).fails(SUCCESS, "redefined");
    case.check(&with("-DFAULTY(a,a)=1"), Plain).fails(COMPILATION, "duplicate");
    case.says("a -D option or a leading #define is faulty");
    case.check(&with("-std=gnu++17 -Dunix=2"), Plain).fails(SUCCESS, "redefined");
    case.check(&job, PrecompiledHeader).ok();
}

#[test]
fn leading_definitions_cost_the_opening_only_if_it_reads_their_names() {
    let mut case = Case::new();
    for after_settings in ["", "#line 1\n"] {
        let job = |early: u32, late: u32| {
            Job::new(format!(
                "// Settings.\n#define LATE_ONE {late} // note\r\n#define EARLY_ONE {early}\n\
                 #define BROKEN(x) (x / 0)\n{after_settings}#include <h.h>\n\
                 __device__ int stored[] = {{early, LATE_ONE, __LINE__}};\n\
                 __device__ int f(int x) {{ return BROKEN(x) + UNIQUE; }}\n"
            ))
            .header("h.h", "constexpr int early = EARLY_ONE;")
        };
        let line = if after_settings.is_empty() { 6 } else { 2 };
        case.judge(&job(1, 1));
        for (early, late, path) in
            [(1, 1000, Preamble), (2, 3, PrecompiledHeader), (2, 4, Preamble)]
        {
            let compiled = case.judge(&job(early, late)).by(path);
            assert_eq!(stored(&compiled), [early, late, line]);
            compiled.fails(SUCCESS, "mine.cu:4:");
        }
    }
}

#[test]
fn a_leading_definition_keeps_its_place_where_that_shows() {
    let mut case = Case::new();
    for (settings, options, words) in [
        ("#define SPARE 1", "-Wunused-macros", "not used"),
        ("#define TWICE 1\n#define TWICE 2", "", "redefined"),
        ("#define TWICE 1", "-DTWICE=2", "redefined"),
        ("#define FAULTY(a, a) 1", "", "duplicate"),
        ("#define FAULTY(a, a) 1\n#include <std_absent.h>", "", "duplicate"),
        ("#include <std_absent.h>", "-DFAULTY(a,a)=1", "duplicate"),
        ("#define threadIdx 1\n#define while if", "-Wkeyword-macro", "keyword is hidden"),
        ("#define FORCED 1", "-includeforced.h", "not yet"),
    ] {
        let job = opening_with(settings, "")
            .header("forced.h", "#ifndef FORCED\n#warning not yet\n#endif");
        let log = case.judge_warm(&job.with(&[options])).log;
        assert!(log.contains(words), "{log}");
    }
}

#[test]
fn every_warning_leaves_an_opening_of_includes_alone() {
    let mut case = Case::new();
    let options = [
        "-Weverything",
        "-Wno-c++98-compat",
        "-Wno-reserved-identifier",
        "-ftemplate-backtrace-limit=0",
    ];
    let job = opening_with("#include <h.h>", "#define SPARE 1").header("h.h", "#define OWN 1");
    case.judge_warm(&job.with(&options)).by(Preamble).fails(SUCCESS, "macro is not used");
}

#[test]
fn the_first_program_leaves_a_checkpoint_after_a_costly_include() {
    let mut case = Case::new();
    let costly = slow(5).source;
    let job = |last: &str, value: u32| {
        Job::new(format!(
            "#include <costly.h>\n#include <{last}>\n__device__ int stored = SETTING;"
        ))
        .header("costly.h", &costly)
        .header("a.h", "int a = SETTING;")
        .header("b.h", "int b = SETTING;")
        .with(&["-I.", &format!("-DSETTING={value}")])
    };
    case.check(&job("a.h", 1), Plain).ok();
    assert_eq!(stored(&case.check(&job("b.h", 2), Preamble)), [2]);
}

#[test]
fn a_header_that_is_always_new_stops_getting_checkpoints() {
    let mut case = Case::new();
    let job =
        |number: u32| opening_with("#include <h.h>", "").header("h.h", format!("int a{number};"));
    (0..8).for_each(|number| drop(case.ours.compile(&job(number).unique()).ok()));
    case.sandbox.settle();
    // The root and its spare, and the first two programs' own.
    assert!(case.sandbox.processes(Role::Fork).len() <= 4);
    wait_until("a header that has stopped changing gets one", || {
        case.ours.compile(&job(8).unique()).served_by == Some(Preamble)
    });
}

#[test]
fn a_rare_function_gets_the_whole_device_libraries_even_in_dead_code() {
    let common = "__global__ void u(float* x) { *x = erfinvf(*x) + UNIQUE; printf(\"%f\", *x); }";
    let rare = |condition: &str| {
        format!(
            "extern \"C\" __device__ int __ockl_wfscan_add_i32(int, bool);
            static __device__ bool never() {{ return false; }}
            __global__ void u(int* x) {{ if ({condition}) *x = __ockl_wfscan_add_i32(UNIQUE, true); }}"
        )
    };
    for condition in ["*x", "never()"] {
        let mut case = Case::new();
        case.judge(&Job::new(common)).ok().by(Plain);
        case.judge(&Job::new(common)).ok().by(PrecompiledHeader);
        case.judge(&Job::new(rare(condition))).ok().by(Plain);
        case.says("pruned from the device libraries");
        case.judge(&Job::new(rare(condition))).ok().by(PrecompiledHeader);
    }
    let mut first = Case::new();
    first.judge(&Job::new(rare("*x"))).ok().by(Plain);
    assert!(!first.ours.errors().contains("pruned"), "a root keeps what its first program names");
}

#[test]
fn a_header_that_is_written_again_keeps_its_checkpoint_unless_its_time_shows() {
    let mut case = Case::new();
    let text = "#ifdef SHOW\n__device__ char when[] = __TIMESTAMP__;\n#endif";
    let job = |rest| opening_with("#include <dated.h>", rest).with(&["-I."]);
    let header = case.sandbox.write("dated.h", text);
    case.warm(&job(""));
    case.sandbox.write("dated.h", text);
    fs::File::open(header).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    case.judge(&job("")).ok().by(Preamble);
    case.judge(&job("#define SHOW\n#include <dated.h>")).ok();
    case.says("dated.h has changed");
}

#[test]
fn a_checkpoint_is_used_only_with_the_very_same_files() {
    let mut case = Case::new();
    let sandbox = Sandbox::new();
    let (first, second) = (sandbox.path("work/first"), sandbox.path("work/second"));
    let job = |memory: u32| {
        let opening = "#include <disk.h>\n#include <memory.h>\n#if __has_include(<late.h>)\n#endif";
        opening_with(opening, "#include <late.h>\n__device__ int stored[] = {DISK, MEMORY, LATE};")
            .header("memory.h", format!("#define MEMORY {memory}"))
            .with(&[format!("-I{}", first.display()), format!("-I{}", second.display())])
    };
    fs::create_dir(&first).unwrap();
    sandbox.write("second/late.h", "#define LATE 1");
    let header = sandbox.write("second/disk.h", "#define DISK 1");
    case.warm(&job(1));
    let mut sees = |memory, expected: [u32; 3]| {
        assert_eq!(stored(&case.check(&job(memory), PrecompiledHeader)), expected);
        case.says("has changed");
        case.check(&job(memory).header("unrelated.h", "UNIQUE"), Preamble);
    };
    sees(2, [1, 2, 1]);
    sandbox.write("second/late.h", "#define LATE 1000");
    sees(2, [1, 2, 1000]);
    let mapping = Mapping::of(&header);
    mapping.set(13, b'2');
    sees(2, [2, 2, 1000]);
    mapping.set(13, b'3');
    sees(2, [3, 2, 1000]);
    fs::rename(sandbox.write("copy.h", "#define DISK 3"), &header).unwrap();
    sees(2, [3, 2, 1000]);
    sandbox.write("first/disk.h", "#define DISK 4");
    sees(2, [4, 2, 1000]);
}

#[test]
fn a_forced_include_is_parsed_once_and_sees_its_macros() {
    let mut case = Case::new();
    let job = |value| {
        Job::new(format!("__device__ int stored = forced; {KERNEL}"))
            .header("forced.h", "constexpr int forced = VALUE;")
            .with(&["-include", "forced.h", &format!("-DVALUE={value}")])
    };
    case.check(&job(1), Plain);
    for value in [1, 2, 2, 1] {
        assert_eq!(stored(&case.check(&job(value), PrecompiledHeader)), [value]);
    }
}

#[test]
fn the_time_is_that_of_the_compile_and_not_of_its_checkpoint() {
    let mut case = Case::new();
    let job = Job::new("__device__ char now[] = __TIMESTAMP__ __TIME__;");
    let first = case.ours.compile(&job).ok().by(Plain).code;
    // Clang reads the coarse clock, which lags behind the exact one.
    let ended = clock_gettime(ClockId::Realtime).tv_sec;
    wait_until("the next second begins", || clock_gettime(ClockId::RealtimeCoarse).tv_sec > ended);
    let second = case.ours.compile(&job).ok().by(PrecompiledHeader).code;
    let differences = first.iter().zip(&second).filter(|(old, new)| old != new).count();
    assert!(differences >= 2 && !text(&second).contains("1970"));
}

#[test]
fn threads_share_one_root() {
    let mut case = Case::new();
    case.ours.set_variable("HIPRTC_WORKERS", "4");
    let (results, _) = case.ours.batch(4, &[(); 8].map(|()| Job::fresh()));
    assert_eq!(
        results.into_iter().map(Compiled::ok).filter(|done| done.served_by == Some(Plain)).count(),
        1
    );
}

#[test]
fn losing_checkpoints_or_the_zygote_costs_only_time() {
    let mut case = Case::new();
    let job = opening_with("int a;", "");
    for roles in
        [&[Role::Fork][..], &[Role::Zygote], &[Role::Zygote, Role::Fork], &[Role::Supervisor]]
    {
        case.warm(&job);
        case.check(&job, Preamble);
        case.sandbox.settle();
        let lost: Vec<_> = roles.iter().flat_map(|role| case.sandbox.processes(*role)).collect();
        assert!(lost.len() >= roles.len(), "{roles:?}");
        lost.iter().for_each(Process::kill);
        lost.iter().for_each(Process::wait_until_gone);
        case.compare(&job).ok();
    }
}

#[test]
fn checkpoints_keep_to_their_budget_and_the_one_in_use_stays() {
    let mut case = Case::new();
    let favourite = opening_with("int a;", "");
    case.warm(&favourite);
    for number in 0..24 {
        let large = format!("/* {number} {} */", " ".repeat(12 << 20));
        case.ours
            .compile(
                &opening_with(&format!("#include <{number}.h>"), "")
                    .header(&format!("{number}.h"), large)
                    .unique(),
            )
            .ok();
        case.ours.compile(&favourite.unique()).by(Preamble);
    }
    case.sandbox.settle();
    let (forks, memory) =
        (case.sandbox.processes(Role::Fork).len(), case.sandbox.memory_of_workers());
    assert!((4..20).contains(&forks) && memory < 600_000_000, "{forks} forks hold {memory} bytes");
}

#[test]
fn verify_mode_returns_the_plain_result_and_reports_a_difference() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[("HIPRTC_MODE", "verify"), LOG]);
    (0..2).for_each(|_| drop(ours.compile(&Job::fresh()).ok().by(Plain)));
    assert!(
        ours.errors().contains(&format!("{PrecompiledHeader} gives the same"))
            && !ours.errors().contains("MISMATCH")
    );
    let clock = slow(5);
    let clock = Job::new([b"__device__ char now[] = __TIME__;", &clock.source[..]].concat());
    wait_until("a second ends between the two compiles", || {
        ours.compile(&clock).ok();
        ours.errors().contains("verify: mine.cu for gfx90a: MISMATCH in code")
    });
}
