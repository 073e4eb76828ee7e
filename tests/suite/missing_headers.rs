//! Programs that fail for want of a header or a name.

mod macros;

use crate::support::*;
use hiprtc::internal::HipVersion;

const NOTE: &str = "note: hiprtc-rs supplied ";
/// Neither the system's headers nor clang's.
const SLIM: &str = "-nostdinc";

/// COMGR 3.0 itself names the folder of ROCm's headers, which in Debian is `/usr/include`.
fn without_rocms_headers() -> [(&'static str, &'static str); 3] {
    let libraries = ROCM.folder.to_str().unwrap();
    [("HIPRTC_ROCM_PATH", libraries), ("ROCM_PATH", "absent"), ("HIP_PATH", "absent")]
}

/// Whether COMGR has libc++'s `<type_traits>`, `<limits>`, `<tuple>` and a few more in it.
fn embeds_libcxx() -> bool {
    (ROCM.version.major, ROCM.version.minor) >= (7, 14)
}

/// It compiled, and its log is the one note.
#[track_caller]
fn assert_helped(compiled: &Compiled, words: &str) {
    let log = &compiled.log;
    assert_eq!(compiled.status, SUCCESS, "{log}");
    assert!(log.starts_with(NOTE) && log.contains(words) && log.lines().count() == 1, "{log}");
}

fn includes(names: &str) -> String {
    names.split(' ').map(|name| format!("#include <{name}>\n")).collect()
}

#[test]
fn each_standard_header_stands_alone_with_no_warning() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&without_rocms_headers());
    let options = [SLIM, "-Wall", "-Wextra", "-Werror"];
    for (header, used) in [
        ("type_traits", "std::is_integral<const int>::value"),
        ("limits", "std::numeric_limits<short>::max() == 32767"),
        ("utility", "std::make_pair(1, 2).second == 2"),
        ("initializer_list", "std::initializer_list<int>().size() == 0"),
        ("cstdint", "sizeof(std::uint64_t) == 8"),
        ("cstddef", "sizeof(std::max_align_t) >= 8"),
        ("cstdarg", "sizeof(std::va_list)"),
        ("cstdbool", "__bool_true_false_are_defined"),
        ("cfloat", "FLT_MANT_DIG == 24"),
        ("climits", "CHAR_BIT == 8"),
        ("cmath", "sizeof(std::sqrt(M_PI)) == 8"),
        ("cstdlib", "std::abs(*x) + !std::malloc(1)"),
        ("cstring", "!std::memcpy(x, x + 1, sizeof(std::size_t))"),
        ("cstdio", "std::printf(\"%d\", *x)"),
        ("cassert", "(assert(*x), true)"),
    ] {
        let source = format!("#include <{header}>\n__global__ void k(int* x) {{ *x = {used}; }}");
        let compiled = ours.compile(&Job::new(source).with(&options));
        match header {
            "limits" | "initializer_list" if embeds_libcxx() => assert_eq!(compiled.ok().log, ""),
            "type_traits" | "cstdint" | "cstddef" if embeds_libcxx() => {
                assert_helped(&compiled, "standard headers")
            }
            _ => assert_helped(&compiled, &format!("<{header}>")),
        }
    }
    for header in ["stddef.h", "stdbool.h", "float.h"] {
        let job = Job::new(includes(&format!("{header} stdint.h limits.h math.h assert.h")));
        assert_helped(&ours.compile(&job.with(&options)), &format!("<{header}>"));
    }
}

/// Each file of `tests/headers` holds assertions, and puts what it finds into its code.
fn header_test(file: &str) -> Job {
    let text = std::fs::read_to_string(project("tests/headers").join(file)).unwrap();
    let check = "#if defined(__GLIBCXX__) != IS_LIBSTDCXX\n#error another library\n#endif";
    Job::new(format!("{text}{check}")).with(&["-w"])
}

#[test]
fn our_headers_give_the_same_code_as_libstdcxx() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&without_rocms_headers());
    for file in ["traits.hip", "numbers.hip", "kernels.hip", "overloads.hip"] {
        for dialect in ["-std=c++11", "-std=c++14", "-std=c++17", "-std=c++20"] {
            // There the traits and limits are libc++'s.
            let gives_way = embeds_libcxx() && ["-std=c++14", "-std=c++17"].contains(&dialect);
            if gives_way && ["traits.hip", "numbers.hip"].contains(&file) {
                continue;
            }
            let job = header_test(file).with(&[dialect]);
            let real = ours.compile(&job.clone().with(&["-DIS_LIBSTDCXX=1"])).ok();
            let supplied = ours.compile(&job.with(&["-DIS_LIBSTDCXX=0", SLIM]));
            assert_helped(&supplied, "standard headers");
            assert_same_machine_code(&supplied.code, &real.code, &format!("{file} {dialect}"));
        }
    }
}

#[test]
fn our_cxx_headers_work_with_the_systems_c_headers() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    for file in ["kernels.hip", "overloads.hip"] {
        let real = ours.compile(&header_test(file).with(&["-DIS_LIBSTDCXX=1"])).ok();
        let mixed = ours.compile(&header_test(file).with(&["-DIS_LIBSTDCXX=0", "-nostdinc++"]));
        assert_helped(&mixed, "standard headers");
        assert_same_machine_code(&mixed.code, &real.code, file);
    }
}

#[test]
fn conditions_get_glibcs_answer() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&without_rocms_headers());
    for (header, condition) in [
        ("utility", "__WORDSIZE == 64"),
        ("limits.h", "LONG_BIT == 64"),
        ("stdint.h", "WCHAR_MAX == 0x7fffffff"),
        ("cstdlib", "BYTE_ORDER == LITTLE_ENDIAN && BYTE_ORDER != BIG_ENDIAN"),
    ] {
        let source = format!("#include <{header}>\n#if !({condition})\n#error\n#endif");
        assert_helped(&ours.compile(&Job::new(source).with(&[SLIM])), &format!("<{header}>"));
    }
}

#[test]
fn what_is_left_out_is_an_error() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&without_rocms_headers());
    for (source, words) in [
        ("#include <limits>\nauto x = std::numeric_limits<_Float16>::max();", "does not cover"),
        ("#include <type_traits>\nstd::aligned_storage<8>::type x;", "too few template arguments"),
        (
            "#include <climits>\n#if PIPE_BUF > 512\n#endif",
            "macro that they leave out; install the C",
        ),
    ] {
        let job = Job::new(format!("#include <cfloat>\n{source}")).with(&[SLIM, "-std=c++20"]);
        ours.compile(&job).fails(COMPILATION, words);
    }
}

#[test]
fn the_libcxx_in_comgr_is_kept_and_completed() {
    if !embeds_libcxx() {
        return;
    }
    let sandbox = Sandbox::new();
    let (mut ours, mut amds) = (sandbox.ours(&[]), sandbox.amds(&[]));
    let kernel = "__global__ void k(int* x) {\n\
        *x = std::get<1>(std::make_tuple(x[1], std::numeric_limits<short>::max()))\n\
        + std::is_swappable<int>::value + sizeof(std::int_fast16_t); }\n";
    let job = |headers, more| Job::new(includes(headers) + kernel + more);
    let whole = job("tuple limits type_traits cstdint", "").with(&["-nostdinc++"]);
    let expected = amds.compile(&whole).ok().code;
    let compiled = ours.compile(&whole).ok();
    assert_eq!(compiled.log, "");
    assert_same_machine_code(&compiled.code, &expected, "with no help");

    let pairs = "static_assert(std::get<1>(std::tuple<int, long>(std::make_pair(1, 2))) == 2);";
    for options in [SLIM, "-nostdinc++"] {
        for headers in ["cmath tuple limits utility cstddef", "utility cstddef limits tuple"] {
            let helped = ours.compile(&job(headers, pairs).with(&[options]));
            assert_helped(&helped, "standard headers");
            assert_same_machine_code(&helped.code, &expected, headers);
        }
    }
    // Without the C library, its <cstdint> declares nothing.
    let integers = "#include <cstdint>\nstatic_assert(__is_same(uint64_t, unsigned long));";
    assert_helped(&ours.compile(&Job::new(integers).with(&[SLIM])), "uint64_t");

    // Its folder has a relative name, so clang also looks for it in the working folder.
    let job = Job::new("#include <cfloat>\nint a = FLT_DIG;").with(&[SLIM]);
    assert_helped(&ours.compile(&job), "<cfloat>");
    sandbox.write("include/c++/v1/cfloat", "#define FLT_DIG 6");
    assert_eq!(ours.compile(&job).ok().log, amds.compile(&job).ok().log);
}

#[test]
fn libstdcxx_works_beside_the_builtin_header() {
    let sandbox = Sandbox::new();
    let (mut ours, mut amds) = (sandbox.ours(&[]), sandbox.amds(&[]));
    // Of 7.14 we have only the libraries, and so not clang's <stddef.h>.
    let needs_stddef = if embeds_libcxx() { "" } else { "#include <cstdlib>\n" };
    let job = Job::new(
        includes("cstdint type_traits tuple")
            + needs_stddef
            + "static_assert(std::is_same<std::uint64_t, unsigned long>::value, \"\");\n\
            __global__ void k(__hip_internal::int64_t* x, hip_bfloat16* y, __half* z) {\n\
            *x = std::get<0>(std::make_tuple(std::isnan(*y))); *z = 2.0; }",
    );
    if ROCM.version.major < 7 {
        assert_eq!(amds.compile(&job).status, COMPILATION);
        assert_helped(&ours.compile(&job), "a built-in header without std's traits");
    } else {
        assert_same_machine_code(&ours.compile(&job).ok().code, &amds.compile(&job).ok().code, "");
    }
}

#[test]
fn names_need_no_header() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let kernel = "\n__global__ void k(uint8_t* x) { *x = x != NULL; }";
    let many_errors: String = (0..30).map(|n| format!("uint16_t a{n};")).collect();
    for source in [
        "uint32_t a; std::uint64_t b; std::size_t c; static_assert(sizeof(int16_t) == 2, \"\");",
        "static_assert(std::is_same<uint64_t, unsigned long long>::value, \"as on ROCm 6\");",
        "template <class T> typename std::enable_if<std::is_integral<T>::value>::type f(T);",
        "struct Yes : std::true_type {};",
        "typedef long long int64_t; typedef char int8_t; uint32_t a;",
        "typedef long int64_t; uint32_t a; uint64_t b; static_assert(std::is_same<int64_t, long>::value, \"\");",
        "namespace std { template <class T> struct remove_reference; } std::enable_if<true>::type* a;",
        "uint64_t a; std::false_type b;\n#include <cstdint>\n#include <utility>",
        "int a = std::move(1); std::initializer_list<int> b{1, 2};",
        &(many_errors + "int8_t b;"),
    ] {
        let job = Job::new(format!("{source}{kernel}")).with(&["-Wall", "-Werror"]);
        assert_helped(&ours.compile(&job), "NULL");
    }
    let forced = Job::new("").header("a.h", "uint8_t a;").with(&["-include", "a.h"]);
    assert_eq!(ours.compile(&forced).ok().log, format!("{NOTE}uint8_t\n"));
}

#[test]
fn hips_headers_are_the_builtin_one() {
    let sandbox = Sandbox::new();
    let (mut ours, mut amds) =
        (sandbox.ours(&without_rocms_headers()), sandbox.amds(&without_rocms_headers()));
    let kernel = "__global__ void k(hip_bfloat16* x, hipFloatComplex* z, __half* h) {\n\
        *x = hip_bfloat16(HIP_PI_F * sinf(hipCabsf(*z))); *h = 1.f;\n\
        cooperative_groups::this_thread_block().sync(); }\n";
    let expected = amds.compile(&Job::new(kernel)).ok().code;
    let HipVersion { major, minor, patch } = ROCM.version;
    let headers = includes(
        "hip/hip_bfloat16.h hip/hip_runtime.h hip/hip_fp16.h hip/hip_common.h \
         hip/hip_math_constants.h hip/math_functions.h hip/hip_complex.h \
         hip/hip_cooperative_groups.h hip/hip_version.h",
    );
    let version = format!("static_assert(HIP_VERSION == {major}{minor:02}{patch:05}, \"\");");
    let job = Job::new(headers + kernel + &version).with(&[SLIM]);
    let compiled = ours.compile(&job);
    assert_helped(&compiled, "<hip/hip_bfloat16.h>");
    assert_same_machine_code(&compiled.code, &expected, "HIP's headers");
    let alone = ours.compile(&job.with(&["--hiprtc-no-builtin-header", "-nogpuinc"]));
    assert!(!alone.fails(COMPILATION, "not found").log.contains("supply"));
}

#[test]
fn a_program_that_compiles_is_given_nothing() {
    let sandbox = Sandbox::new();
    let (mut ours, mut amds) =
        (sandbox.ours(&without_rocms_headers()), sandbox.amds(&without_rocms_headers()));
    assert_helped(
        &ours.compile(&Job::new("#include <cfloat>\nuint8_t* a = NULL;").with(&[SLIM])),
        "NULL",
    );
    let probe = Job::new(
        "#if __has_include(<cfloat>) || defined(NULL)\n#error supplied\n#endif\n\
         #if __has_include(<hip/hip_runtime.h>) || __has_include(<hip/hip_fp16.h>)\n\
         __device__ int on_disk = 1;\n#endif\nstruct uint8_t {};\n__global__ void k() {}",
    )
    .with(&[SLIM]);
    let compiled = ours.compile(&probe).ok();
    assert_eq!(compiled.log, "");
    assert_same_machine_code(&compiled.code, &amds.compile(&probe).ok().code, "the probe");
}

#[test]
fn the_users_headers_are_preferred_and_a_new_one_is_a_miss() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&without_rocms_headers());
    sandbox.write("first/cfloat", "#define ON_DISK");
    sandbox.write("last/climits", "#define LAST");
    let job = Job::new(includes("cassert cfloat climits cstddef") + "ON_DISK LAST IN_MEMORY")
        .header("cstddef", "#define IN_MEMORY")
        .with(&[SLIM, "-Ifirst", "-idirafter", "last"]);
    let helped = ours.compile(&job);
    assert_helped(&helped, "<cassert>");
    let mut plain =
        sandbox.ours(&[&without_rocms_headers()[..], &[("HIPRTC_MODE", "plain")]].concat());
    helped.assert_same(&plain.compile(&job));
    let again = sandbox.ours(&without_rocms_headers()).compile(&job);
    again.assert_same(&helped);
    assert!(again.is_hit());
    sandbox.write("last/cassert", "");
    assert_eq!(ours.compile(&job).ok().log, "");
}

#[test]
fn a_helped_program_that_fails_shows_its_own_errors() {
    let sandbox = Sandbox::new();
    let (mut ours, mut amds) =
        (sandbox.ours(&without_rocms_headers()), sandbox.amds(&without_rocms_headers()));
    let typos = |count| "\nstatic_assert(oops, \"\");".repeat(count);
    for (first_line, count, options) in [
        ("#include <hip/hip_runtime.h>", 1, ""),
        ("#include <cfloat>", 30, ""),
        ("uint8_t a;", 3, "-ferror-limit=2"),
    ] {
        let job = |line| Job::new(format!("{line}{}", typos(count))).with(&[SLIM, options]);
        let log = ours.compile(&job(first_line)).fails(COMPILATION, NOTE).log;
        assert!(
            log.starts_with("mine.cu:2:15: error: use of undeclared identifier 'oops'"),
            "{log}"
        );
        let expected = amds.compile(&job("")).log;
        assert_eq!(log.matches("error: ").count(), expected.matches("error: ").count(), "{log}");
    }
    let job = Job::new(includes("cfloat rocrand/rocrand.h")).with(&[SLIM]);
    let log = ours.compile(&job).fails(COMPILATION, "rocrand-dev").log;
    assert!(log.starts_with("mine.cu:2:10: fatal error: 'rocrand/rocrand.h' file not"), "{log}");
}

#[test]
fn help_that_cures_nothing_is_not_mentioned() {
    let sandbox = Sandbox::new();
    let compiled = sandbox.ours(&[]).compile(&Job::new("#undef NULL\nint* a = NULL;"));
    assert!(!compiled.fails(COMPILATION, "undeclared identifier 'NULL'").log.contains(NOTE));
}

#[test]
fn help_serves_bitcode_and_name_expressions() {
    let sandbox = Sandbox::new();
    let job = Job::new("template <class T> __global__ void k(T*) {}").expression("k<uint16_t>");
    let compiled = sandbox.ours(&[]).compile(&job.with(&["-fgpu-rdc"]));
    assert_helped(&compiled, "uint16_t");
    assert!(!compiled.bitcode.is_empty() && compiled.names == ["_Z1kItEvPT_"]);
}

#[test]
fn default_device_makes_plain_functions_callable() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&without_rocms_headers());
    let source = "#include <cmath>\n#include <cstdint>\n#include <utility>\n\
        SPACE inline int thread() { __shared__ int s; s = threadIdx.x; __syncthreads(); return s; }\n\
        struct A { SPACE float get(float x) { return std::sqrt(std::move(x)); } };\n\
        __device__ inline int twice() { return 2 * thread(); }\n\
        __global__ void k(float* x) { *x = A().get(x[twice()]); }";
    let annotated = ours.compile(&Job::new(source.replace("SPACE", "__device__"))).ok();
    let plain = Job::new(source.replace("SPACE", ""));
    ours.compile(&plain).fails(COMPILATION, "not allowed in __host__ functions");
    for options in [["-default-device", ""], ["--device-as-default-execution-space", SLIM]] {
        let compiled = ours.compile(&plain.clone().with(&options));
        assert_helped(&compiled, "__device__ for functions");
        assert_same_machine_code(&compiled.code, &annotated.code, options[0]);
    }
}

#[test]
fn limits_and_constants_need_no_header() {
    let sandbox = Sandbox::new();
    let names = "CHAR_BIT, SCHAR_MIN, UCHAR_MAX, SHRT_MIN, USHRT_MAX, INT_MIN, INT_MAX, UINT_MAX, LONG_MIN, \
        ULONG_MAX, LLONG_MIN, ULLONG_MAX, FLT_MIN, FLT_MAX, FLT_EPSILON, DBL_MIN, DBL_MAX, DBL_EPSILON, INFINITY, HUGE_VAL";
    let kernel = format!(
        "template <class... T> __device__ void put(double* x, T... value) {{ int all[] = {{(*x++ = value, *x++ = sizeof value, 0)...}}; }}
        __global__ void k(double* x) {{ put(x, {names}); }}"
    );
    let mut ours = sandbox.ours(&[]);
    let supplied = ours.compile(&Job::new(&kernel)).fails(SUCCESS, "supplied CHAR_BIT");
    let included =
        Job::new(format!("#include <limits.h>\n#include <float.h>\n#include <math.h>\n{kernel}"));
    assert_same_machine_code(&supplied.code, &ours.compile(&included).ok().code, "constants");
}
