//! Seeded programs from pieces of C++ and preprocessor state. Checkpoints are left by other endings,
//! names and macros, and the program must then get a plain compile's bytes, log and verdict.

use crate::checkpoints::Case;
use crate::support::*;
use hiprtc::ServedBy::*;

/// Each is text for an opening, and text for after it that shows the state which the first left.
/// `N` becomes a number that is the same in both.
const PIECES: [(&str, &str); 30] = [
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
    ("constexpr int sN = sizeof(__FILE__) + __LINE__;", "__device__ int vN = sN;"),
    ("#define WHEREN __FILE__", "__device__ char vN[] = WHEREN;"),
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
];

const OPTIONS: [&[&str]; 4] = [&[], &["-Wall"], &["-g"], &["-O0", "-Werror"]];
const MACROS: [&str; 6] =
    ["-DHAVE_FOO", "-DTUNED=1", "-DTUNED=2", "-DLATER=UNIQUE", "-DUNUSED=UNIQUE", ""];
const NAMES: [&str; 3] = ["mine.cu", "mine.cu", "other/name.cu"];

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

fn run(seed: &str, programs: usize) {
    let dice = &mut Dice(blake3::Hasher::new().update(seed.as_bytes()).finalize_xof());
    let (mut case, mut paths) = (Case::new(), Vec::new());
    for _ in 0..programs {
        let pieces: Vec<_> =
            (0..1 + dice.below(5)).map(|number| (number.to_string(), dice.pick(&PIECES))).collect();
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
        let options = OPTIONS[dice.below(8).saturating_sub(4)];
        let mut variant = |ending: &str| {
            Job::new(format!("{opening}#include <end.h>\n// UNIQUE\n{ending}"))
                .named(if options == ["-g"] { NAMES[0] } else { dice.pick(&NAMES) })
                .header("end.h", "")
                .header("once.h", "#pragma once\nconstexpr int once = __COUNTER__;")
                .header("loud.h", "#warning loud")
                .header("level.h", "static_assert(__INCLUDE_LEVEL__ == 1, __BASE_FILE__);")
                .with(&["-std=c++17", dice.pick(&MACROS)])
                .with(options)
        };
        for other in ["__device__ int other;", "int wrong = ;", &ending[..ending.len() / 2], ""] {
            case.ours.compile(&variant(other).unique());
        }
        for _ in 0..2 {
            let compiled = case.compare(&variant(&ending));
            paths.push((compiled.served_by.unwrap(), compiled.status == SUCCESS));
        }
    }
    let count = |wanted| paths.iter().filter(|path| **path == wanted).count();
    assert!(
        count((Preamble, true)) >= programs / 3 && count((PrecompiledHeader, true)) > 0,
        "{paths:?}"
    );
    assert!(
        paths.iter().any(|(path, has_succeeded)| *path != Plain && !has_succeeded),
        "{paths:?}"
    );
}

/// `DIFFERENTIAL_SEED` tries others.
#[test]
fn checkpoints_give_a_plain_compiles_bytes_log_and_verdict() {
    let seed = std::env::var("DIFFERENTIAL_SEED").unwrap_or_default();
    run(&seed, 60);
}
