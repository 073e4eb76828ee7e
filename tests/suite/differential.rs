//! Seeded programs from pieces of C++ and preprocessor state. Checkpoints are left by other endings,
//! names and macros. The program must then get the verdict, code and diagnostics of AMD's library,
//! and a plain compile's bytes and log.

use crate::case::Case;
use crate::support::*;
use hiprtc::ServedBy::{self, *};
use std::time::{Duration, Instant, UNIX_EPOCH};

/// Each is text for an opening, and text for after it that shows the state which the first left.
/// `N` becomes a number that is the same in both.
const PIECES: &[(&str, &str)] = &[
    (
        "constexpr auto fN = [](int x) { return 2 * x; };",
        "constexpr auto gN = [](int x) { return 3 * x; };\n__global__ void uN(int* x) { *x = fN(*x) + gN(x[1]); }",
    ),
    (
        "#define HASN(x) HAVE_##x\n#if HASN(FOO)\nconstexpr int hN = 1;\n#else\nconstexpr int hN = 2;\n#endif",
        "__device__ int vN = hN;",
    ),
    (
        "#ifdef TUNED\nconstexpr int tN = TUNED;\n#else\nconstexpr int tN = -1;\n#endif",
        "__device__ int vN = tN;",
    ),
    ("", "#ifdef LATER\n__device__ int vN = LATER;\n#endif"),
    ("#undef LATER", "#ifndef LATER\n__device__ int vN = 1;\n#endif"),
    (
        "#pragma clang fp contract(off)",
        "__global__ void uN(float* x) { x[0] = x[1] * x[2] + x[3]; }",
    ),
    ("#pragma clang fp reassociate(on)", "__global__ void uN(float* x) { x[0] = x[1] + 1 + 2; }"),
    ("constexpr int sN = sizeof(__FILE_NAME__) + __LINE__;", "__device__ int vN = sN;"),
    ("#define WHEREN __FILE_NAME__", "__device__ char vN[] = WHEREN;"),
    ("#define NS spaceN\nnamespace NS {\n#undef NS", "__global__ void uN() {}\n}"),
    ("extern \"C\" {", "__device__ int vN = 1;\n}"),
    (
        "void hostN();\ninline __host__ __device__ void bothN() { hostN(); }",
        "#ifdef HAVE_FOO\n__global__ void uN() { bothN(); }\n#endif",
    ),
    ("#define OLDN 1\n#pragma clang deprecated(OLDN)", "__device__ int vN = OLDN;"),
    ("constexpr int cN = __COUNTER__;", "__device__ int vN = cN * 100 + __COUNTER__;"),
    (
        "#define MN 1\n#pragma push_macro(\"MN\")\n#undef MN\n#define MN 2",
        "#pragma pop_macro(\"MN\")\n__device__ int vN = MN;",
    ),
    (
        "#pragma clang diagnostic push\n#pragma clang diagnostic ignored \"-Wreturn-type\"",
        "__device__ int aN() {}\n#pragma clang diagnostic pop\n__device__ int bN() {}",
    ),
    (
        "#pragma clang force_cuda_host_device begin",
        "int aN() { return N; }\n#pragma clang force_cuda_host_device end",
    ),
    (
        "#pragma clang attribute push(__attribute__((noinline)), apply_to = function)",
        "__device__ int aN(int x) { return x + N; }\n#pragma clang attribute pop\n__global__ void uN(int* x) { *x = aN(*x); }",
    ),
    ("#ifndef ABSENT", "#else\n#error no\n#endif"),
    ("#if TUNED > 1", "__device__ int vN = 1;\n#else\n__device__ int vN = 2;\n#endif"),
    ("#include \"once.h\"", "#include \"./once.h\"\n__device__ int vN = once;"),
    ("#include <loud.h>", "#include <loud.h>"),
    ("#include <level.h>", ""),
    (
        "#pragma pack(push, 1)",
        "struct PN { char c; int i; };\n#pragma pack(pop)\n__device__ int vN = sizeof(PN);",
    ),
    ("#line 70 \"other.cu\"", "__device__ int vN = __LINE__;"),
    ("static const int unusedN = 1;\nstatic inline __device__ void idleN() {}", ""),
    (
        "template <class T> __device__ T tN(T x) { x == 1; return x + N; }",
        "__global__ void uN(long* x) { *x = tN(*x); }",
    ),
    (
        "struct VN { __device__ virtual int f() { return N; } };",
        "__global__ void uN(VN* v) { *v = VN(); v[1].f(); }",
    ),
    (
        "__device__ const char* rN = R\"x(\n#endif ;\n)x\"; /* ;\n*/",
        "__global__ void uN(const char** x) { *x = rN; asm volatile(\"s_nop 1\"); }",
    ),
    (
        "static __device__ int ownN = N;\n__device__ int earlyN() { return ownN++; }",
        "__global__ void uN(int* x) { *x = earlyN() + ownN; }",
    ),
    // Odd bytes.
    ("constexpr int bN =\n#include <marked.h>\n;", "__device__ int vN = bN;"),
    (
        "#if defined(\u{a0}TUNED\u{3000})\n#define SEEN_N\n#endif",
        "#ifdef SEEN_N\n__device__ int vN = 1;\n#endif",
    ),
    ("\u{a0}#line 90", "__device__ int vN = __LINE__;"),
    ("int aN; // \u{e9}\r\n\x0c\nint bN;\rint cN;", "__device__ int vN = __LINE__;"),
    ("#ifdef TU\\\nNED\nint spN = TUNED;\n#endif\n/\\\n* ;\n*/", "__device__ int vN = __LINE__;"),
    ("int tN; // ??/\nint hiddenN;", "int hiddenN;"),
    // Pragmas that macros bring.
    (
        "PRAGMA(clang fp contract(off));",
        "__global__ void uN(float* x) { x[0] = x[1] * x[2] + x[3]; }",
    ),
    ("PRAGMA(GCC system_header);\nint narrowN = 1.5;", "int laterN = 2.5;"),
    ("PRAGMA(once);", ""),
    ("PRAGMA(pack(2));", "struct QN { char c; long l; };\n__device__ int vN = sizeof(QN);"),
    ("PRAGMA(clang diagnostic warning \"-Wunused\");\nstatic const int idleN = 1;", ""),
    (
        "static const int earlyN = 1;\n#define SPAREN",
        "#include <strict.h>\nstatic const int lateN = 1;",
    ),
    ("PRAGMA(message(\"N\"));", "PRAGMA(GCC warning \"N\");"),
    ("#include <poison.h>", ""),
    ("#pragma GCC poison UNUSED", ""),
    (
        "#define LIMITEDN 1\nPRAGMA(clang restrict_expansion(LIMITEDN));\nint rN = LIMITEDN;",
        "int sN = LIMITEDN;",
    ),
    (
        "#pragma push_macro(\"LATER\")\n#undef LATER",
        "#pragma pop_macro(\"LATER\")\n#ifdef LATER\n__device__ int vN = LATER;\n#endif",
    ),
    // Clang's own macros.
    ("constexpr int lN = __INCLUDE_LEVEL__;", "__device__ int vN = lN;"),
    (
        "#define CATN(a, b) a##b\nconstexpr int lN = CATN(__INCLUDE_, LEVEL__);",
        "__device__ int vN = lN;",
    ),
    (
        "constexpr char bN = __BASE_FILE__[sizeof(__BASE_FILE__) - 5];",
        "__device__ int vN = bN + __INCLUDE_LEVEL__;",
    ),
    ("#undef __TIMESTAMP__\n#define __TIMESTAMP__ N", "__device__ int vN = __TIMESTAMP__;"),
    ("#undef __COUNTER__\n#define __COUNTER__ N", "__device__ int vN = __COUNTER__;"),
    // Headers.
    ("#include <costly.h>\n#include <next.h>", "__device__ int vN = costly;"),
    ("#line 40", "__device__ int vN = __LINE__;"),
    ("#include <dated.h>", "#define SHOW\n#include <dated.h>"),
    ("#include <disk.h>", "__device__ int vN = on_disk;"),
    ("#include <next.h>", "#if __has_include_next(<disk.h>)\n__device__ int vN = 1;\n#endif"),
    ("#include <hiprtc_runtime.h>", "#if __has_include(\"absent.h\")\n#error there\n#endif"),
    // The optimiser's messages, and warnings that look around.
    (
        "static __device__ int innerN(int x) { return x * N; }",
        "__global__ void uN(int* x) {\n\t*x = innerN(*x);\n}",
    ),
    (
        "#define KERNELN(name) __global__ void name##_N(int* x)\nstatic __device__ int oneN() { return 1; }",
        "KERNELN(u) {\n  *x = oneN();\n}",
    ),
    (
        "__global__ void uN(int* x) {\n#pragma clang loop vectorize(enable)\n for (; *x; x++) x[*x] = 1;\n}",
        "",
    ),
    ("__device__ int wN(int x) { switch (x) { case 0: x++; case 1: x++; } return x; }", ""),
    ("__device__ void nullN(int* _Nonnull a, int* b);", "__device__ void otherN(int* c);"),
    (
        "[[deprecated]] typedef int oldN;\nextern int twiceN;",
        "oldN useN;\nstatic inline void idleN() {}",
    ),
    // The device libraries.
    (
        "__device__ double mN(double x) { return lgamma(x) + __sinf(x); }",
        "__global__ void uN(double* x) { *x = mN(*x) + cos(x[threadIdx.x]); printf(\"%f\", *x); }",
    ),
    (
        "extern \"C\" __device__ int __ockl_wfscan_add_i32(int, bool);",
        "__global__ void uN(int* x) { *x = __ockl_wfscan_add_i32(*x, true); }",
    ),
    (
        "extern \"C\" inline __device__ float __ocml_div_rtz_f32(float a, float b) { return a; }",
        "__global__ void uN(float* x) { *x = __ocml_div_rtz_f32(*x, 3) + powf(*x, x[1]); }",
    ),
    // Faults.
    ("struct OpenN {}", "int afterN;"),
    ("int typoN = TUNDE;", ""),
    ("", "#if 1"),
    ("", "#pragma pack(push, 4)"),
    ("#include <absent.h>", ""),
    ("namespace openN {", ""),
];

const OPTIONS: [&[&str]; 13] = [
    &["-Wall", "-Wextra"],
    &["-g"],
    &["-O0", "-Werror"],
    &["-Weverything", "-Wno-c++98-compat", "-Wno-reserved-identifier", "-Wno-old-style-cast"],
    &["-pedantic", "-Wimplicit-fallthrough", "-DNEXT=[[fallthrough]]"],
    &["-Rpass=inline"],
    &["-Rpass-analysis=kernel-resource-usage"],
    &["-Wno-builtin-macro-redefined", "-D__TIMESTAMP__=\"redacted\"", "-D__DATE__=\"redacted\""],
    &["-std=c++14", "-ferror-limit=2"],
    &["-include", "disk.h"],
    &["-w"],
    &["-ftemplate-backtrace-limit=1", "-fmacro-backtrace-limit=1"],
    &["-Wunused-macros"],
];
const MACROS: [&str; 7] = [
    "-DHAVE_FOO",
    "-DTUNED=1",
    "-DTUNED=2",
    "-DLATER=UNIQUE",
    "-DUNUSED=UNIQUE",
    "-DLATER=venom",
    "",
];
/// Lines for the start of a program. Each group has one number of lines, so that it can share openings.
const SETTINGS: [&[&str]; 5] = [
    &[""],
    &[""],
    &[
        "#define TUNED 1\n",
        "#define TUNED 2 // two\r\n",
        "#define LATER UNIQUE\n",
        "#define LATER venom\n",
    ],
    &[
        "#define UNUSED UNIQUE\n#define LATER (TUNED + 1)\n",
        "#define HAVE_FOO\n#define LATER 1 / 0\n",
        "#define LATER 1\n#define LATER 2\n",
        "#define UNUSED(a, a)\n// UNIQUE\n",
    ],
    &["/* a */\n#define LATER UNIQUE\n#line 1\n", "/* a */\n#define TUNED 3\n#line 1\n"],
];
const NAMES: [&str; 3] = ["mine.cu", "mine.cu", "other/name.cu"];
const IN_MEMORY: [(&str, &str); 7] = [
    (
        "costly.h",
        "#pragma once\nconstexpr int count(int n) { return n < 2 ? 1 : count(n - 1) + count(n - 2); }\n\
         enum { costly = count(23), as_costly = count(23) + 1, again = count(23) + 2 };",
    ),
    ("end.h", "\n"),
    ("once.h", "#pragma once\nconstexpr int once = __COUNTER__;"),
    ("loud.h", "#warning loud"),
    ("level.h", "static_assert(__INCLUDE_LEVEL__ == 1, \"\");"),
    ("strict.h", "#pragma clang diagnostic warning \"-Wunused-const-variable\""),
    ("poison.h", "#pragma GCC poison line venom endif"),
];
const ON_DISK: [(&str, &str); 5] = [
    ("a/dated.h", "#ifdef SHOW\n__device__ char when[] = __TIMESTAMP__;\n#undef SHOW\n#endif"),
    ("a/marked.h", "\u{feff}TUNED"),
    (
        "a/disk.h",
        "#pragma once\r\n#ifdef HAVE_\\\r\nFOO\r\nenum { on_disk = 1 };\r\n#else\r\nenum { on_disk = 2 };\r\n#endif\r\n",
    ),
    ("a/next.h", "#include_next <next.h>"),
    ("b/next.h", "#if TUNED > 1\n#warning tuned\n#endif"),
];

struct Dice(blake3::OutputReader);

impl Dice {
    fn below(&mut self, count: usize) -> usize {
        let mut byte = [0];
        self.0.fill(&mut byte);
        usize::from(byte[0]) % count
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}

/// Each program is judged twice. It gives the path of each, and whether it compiled.
fn run(seed: &str, programs: usize) -> Vec<(ServedBy, bool)> {
    let dice = &mut Dice(blake3::Hasher::new().update(seed.as_bytes()).finalize_xof());
    let (mut case, mut paths) = (Case::new(), Vec::new());
    let write_headers =
        |sandbox: &Sandbox| ON_DISK.iter().for_each(|(name, text)| drop(sandbox.write(name, text)));
    write_headers(&case.sandbox);
    for _ in 0..programs {
        let pieces: Vec<_> =
            (0..1 + dice.below(4)).map(|number| (number.to_string(), dice.pick(PIECES))).collect();
        // Only the letter that ends a name, or stands alone, is a placeholder.
        let fill = |text: &str, number: &str| {
            let next = text.chars().skip(1).chain([' ']);
            let letter = |(this, next): (char, char)| {
                if this == 'N' && !next.is_ascii_uppercase() && next != '_' {
                    number.into()
                } else {
                    this.to_string()
                }
            };
            text.chars().zip(next).map(letter).collect::<String>() + "\n"
        };
        let opening: String =
            pieces.iter().map(|(number, (early, _))| fill(early, number)).collect();
        let ending: String =
            pieces.iter().rev().map(|(number, (_, late))| fill(late, number)).collect();
        let options = if dice.below(2) == 0 { dice.pick(&OPTIONS) } else { &[] };
        // After a `#line`, AMD's library gives the optimiser's messages places that are wrong.
        let has_places = options.iter().any(|option| option.starts_with("-R") || *option == "-g");
        let starts = dice.pick(&SETTINGS);
        let has_line = opening.contains("#line") || starts[0].contains("#line");
        let options = if has_places && has_line { &[] } else { options };
        let variant = |ending: &str, (name, defined, start): (&str, &str, &str)| {
            let job = Job::new(format!("{start}{opening}#include <end.h>\n// UNIQUE\n{ending}"))
                .named(if options == ["-g"] { NAMES[0] } else { name })
                .with(&["-std=c++17", "-Ia", "-Ib", "-DPRAGMA(x)=_Pragma(#x)", defined])
                .with(options);
            IN_MEMORY.iter().fold(job, |job, (name, text)| job.header(name, text))
        };
        let [stranger, usual, changed] =
            [(); 3].map(|()| (dice.pick(&NAMES), dice.pick(&MACROS), dice.pick(starts)));
        let half = &ending[..ending.floor_char_boundary(ending.len() / 2)];
        for (other, settings) in [("int other;", stranger), ("int wrong = ;", usual), (half, usual)]
        {
            case.ours.compile(&variant(other, settings).unique());
        }
        for settings in [usual, changed] {
            // This changes only their times.
            if dice.below(2) == 0 {
                write_headers(&case.sandbox);
            }
            let compiled = case.judge(&variant(&ending, settings));
            paths.push((compiled.served_by.unwrap(), compiled.status == SUCCESS));
        }
    }
    paths
}

#[test]
fn generated_programs_get_amds_verdict_code_and_diagnostics() {
    const PROGRAMS: usize = 60;
    let paths = run(&std::env::var("DIFFERENTIAL_SEED").unwrap_or_default(), PROGRAMS);
    println!("{paths:?}");
    let count = |wanted| paths.iter().filter(|path| **path == wanted).count();
    assert!(count((Preamble, true)) >= PROGRAMS / 6);
    assert!(count((PrecompiledHeader, true)) > 0 && count((Preamble, false)) > 0);
}

/// `make differential`. A seed that fails can be given to the test above.
#[test]
#[ignore = "it runs for DIFFERENTIAL_MINUTES"]
fn fresh_seeds() {
    let minutes = std::env::var("DIFFERENTIAL_MINUTES").expect("a number of minutes");
    let end = Instant::now() + Duration::from_mins(minutes.parse().unwrap());
    while Instant::now() < end {
        let seed = UNIX_EPOCH.elapsed().unwrap().as_nanos().to_string();
        println!("DIFFERENTIAL_SEED={seed}");
        let paths = run(&seed, 15);
        let from_openings = paths.iter().filter(|(path, _)| *path == Preamble).count();
        println!("{} programs agree, {from_openings} of them from an opening", paths.len());
    }
}
