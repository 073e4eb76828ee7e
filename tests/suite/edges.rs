//! Programs that could notice how we lay them out. AMD's library is the judge.

use crate::case::*;
use crate::support::*;
use hiprtc::ServedBy::*;
use hiprtc::internal::HipVersion;

#[test]
fn a_macro_counts_however_a_header_comes_to_its_name() {
    let mut case = Case::new();
    for (number, header) in [
        "\u{feff}TUNED",
        "\u{a0}TUNED",
        "\u{3000}TUNED\u{3000}",
        "TU\\ \r\nNED",
        "#define CAT(a, b) a##b\nCAT(TUN, ED)",
        "THROUGH",
    ]
    .into_iter()
    .enumerate()
    {
        let file = case.sandbox.write(&format!("{number}.h"), header);
        let opening = format!("constexpr int value =\n#include \"{}\"\n;", file.display());
        let job = |value| {
            opening_with(&opening, "__device__ int stored = value;").with(&[
                "-w",
                "-DTHROUGH=TUNED",
                &format!("-DTUNED={value}"),
            ])
        };
        case.warm(&job(1));
        for value in [1, 2, 1] {
            assert_eq!(stored(&case.judge(&job(value))), [value], "{header:?}");
        }
        case.check(&job(1).with(&["-DOTHER=UNIQUE"]), Preamble);
    }
}

/// ROCm 7.14's COMGR has this header in itself, where no file is opened for it.
#[test]
fn a_macro_counts_in_a_header_that_we_never_see() {
    let mut case = Case::new();
    let header = "<__type_traits/is_volatile.h>";
    let opening = format!("#if __has_include({header})\n#include {header}\n#endif");
    let job = opening_with(&opening, "").with(&["-std=c++17"]);
    case.judge_warm(&job.clone().with(&["-DOTHER=UNIQUE"])).ok().by(Preamble);
    let changed = case.judge(&job.with(&["-Dis_volatile_v=1"]));
    assert!(changed.status == COMPILATION || ROCM.version < HipVersion::release(7, 14));
}

#[test]
fn an_opening_that_never_saw_a_name_serves_for_each_of_its_values() {
    let mut case = Case::new();
    case.sandbox.write("pastes.h", "#define CAT(a, b) a##b\nint CAT(TI, ME), L, E;");
    let job = Job::new("#include <pastes.h>\n__device__ int stored = TILE;");
    let job = job.with(&["-I.", "-DTILE=UNIQUE"]);
    case.judge_warm(&job).ok().by(Preamble);
}

#[test]
fn the_base_file_and_the_include_level_are_those_of_a_plain_compile() {
    let mut case = Case::new();
    let bazel = ["-Wno-builtin-macro-redefined", "-D__TIMESTAMP__=\"redacted\""];
    let place = "-DPLACE=__INCLUDE_LEVEL__";
    for (opening, more, expected) in [
        ("constexpr int value = __INCLUDE_LEVEL__;", "", 0),
        ("constexpr int value = __BASE_FILE__[sizeof(__BASE_FILE__) - 5];", "", b'e'.into()),
        ("#include <level.h>", "", 1),
        ("#define CAT(a, b) a##b\nconstexpr int value = CAT(__INCLUDE, _LEVEL__);", "", 0),
        ("constexpr int value = PLACE;", place, 0),
    ] {
        let job = opening_with(opening, "__device__ int stored = value + 1;")
            .header("level.h", "constexpr int value = __INCLUDE_\\\nLEVEL__;");
        assert_eq!(stored(&case.judge_warm(&job.with(&bazel).with(&[more]))), [expected + 1]);
    }
}

#[test]
fn no_option_macro_or_pragma_meets_a_line_of_ours() {
    let mut case = Case::new();
    let long = format!("{}int far;", "\n".repeat(40_000));
    let nest = "#if __COUNTER__ < DEPTH\n#include <nest.h>\n#endif";
    // The opening, the rest, the options, and the words of the error if there is one.
    let cases: [(&str, &str, &[&str], &str); 14] = [
        ("", "int tile = TILE;", &["-Weverything", "-DTILE=16"], ""),
        ("", "", &["-Werror=c++98-compat-pedantic", "-Wno-c++98-compat", "-DTILE=16"], ""),
        // The built-in header itself needs C++11.
        (&long, "", &["-std=c++98", "-w"], "hiprtc_runtime.h:"),
        ("#pragma GCC poison line", "", &[], ""),
        ("#include <poison.h>", "", &["-DLATE=venom"], ""),
        ("", "", &["-include", "poison.h"], ""),
        ("#if 1\n#pragma GCC poison else if", "#endif", &[], ""),
        ("#include <nest.h>", "", &["-DDEPTH=198"], ""),
        ("#include <nest.h>", "", &["-DDEPTH=199"], "nested too deeply"),
        ("ONCE;", "", &["-DONCE=_Pragma(\"once\")"], ""),
        (
            "SYSTEM;\nint narrow{1.5};",
            "",
            &["-DSYSTEM=_Pragma(\"clang system_header\")"],
            "narrowed",
        ),
        ("P(GCC system_header);\nint narrow{1.5};", "", &["-DP(x)=_Pragma(#x)"], "narrowed"),
        (
            "P(clang diagnostic error \"-Wunused\");\nstatic const int a = 1;",
            "",
            &["-DP(x)=_Pragma(#x)"],
            "unused variable",
        ),
        ("#if NEXT(<end.h>)\n#endif", "", &["-DNEXT=__has_include_next"], ""),
    ];
    for (opening, rest, options, error) in cases {
        let job = opening_with(opening, rest)
            .header("nest.h", nest)
            .header("poison.h", "#pragma GCC poison line venom");
        let status = if error.is_empty() { SUCCESS } else { COMPILATION };
        case.judge_warm(&job.with(options)).fails(status, error);
    }
    let job = Job::new("#define used\n#pragma GCC poison line\n__device__ int a = UNIQUE, b;");
    case.warm(&job);
    case.compare(&job.expression("a").expression("b")).ok();
}

#[test]
fn strict_warnings_find_no_fault_with_a_moved_macro() {
    let mut case = Case::new();
    let bare = "extern \"C\" __attribute__((global)) void k(int* x) { *x = TILE + UNIQUE; }\n";
    let job = Job::new(bare).with(&["-Weverything", "-DTILE=16"]);
    let ours = case.judge_warm(&job).ok().by(PrecompiledHeader);
    assert!(!ours.log.contains("#line"), "{}", ours.log);
    case.judge_warm(&job.with(&["-Werror"]));
}

#[test]
fn an_error_at_the_end_of_the_file_lies_there() {
    let mut case = Case::new();
    let opening = "namespace open {\n#include <end.h>\n";
    case.warm(&Job::new(format!("{opening}int a = UNIQUE; }}")).header("end.h", "\n"));
    for rest in ["", "\n", "\r\n", "// no end\n"] {
        case.judge(&Job::new(format!("{opening}{rest}")).header("end.h", "\n"))
            .fails(COMPILATION, "expected '}'");
    }
}

#[test]
fn one_faulty_program_does_not_cost_the_others_their_opening() {
    let mut case = Case::new();
    let job = |rest| opening_with("int a;", rest);
    case.warm(&job(""));
    for _ in 0..2 {
        for fault in ["#if 1", "#pragma pack(push, 1)"] {
            case.judge(&job(fault));
            case.check(&job(""), Preamble);
        }
    }
}

#[test]
fn the_built_in_header_and_the_program_can_be_included() {
    let mut case = Case::new();
    let asks = "#if !__has_include(<hiprtc_runtime.h>)\n#error absent\n#endif\n";
    case.judge_warm(&opening_with(asks, "#include <hiprtc_runtime.h>")).ok();
    case.judge(&Job::new(asks).with(&["--hiprtc-no-builtin-header", "-nogpuinc"])).ok();
    let own = Job::new("__attribute__((device)) int stored = OWN;")
        .header("hiprtc_runtime.h", "#define OWN 3");
    assert_eq!(stored(&case.judge_warm(&own)), [3]);

    let twice = Job::new(
        "#ifndef AGAIN\n#define AGAIN\n#include __FILE__\n#else\n__device__ int stored = UNIQUE;\n#endif",
    );
    let on_disk = case.sandbox.write("stale.hip", "#error stale");
    for name in ["a.hip", "dir/a.hip", "dir/a b.hip"] {
        case.judge_warm(&twice.clone().named(name)).ok();
    }
    case.compare(&twice.named(on_disk.to_str().unwrap()).with(&["-g"])).ok();
}

#[test]
fn the_optimisers_messages_lie_at_their_statements() {
    let mut case = Case::new();
    let source = "#include <f.h>\n__global__ void k(int* x, int n) {\n\t*x = f(UNIQUE);\n\
        #pragma clang loop vectorize(enable)\n  for (int i = 0; x[i]; i++) x[x[i]] = n;\n}";
    let header = "static __device__ int g(int a) { return a; }\nstatic __device__ int f(int a) {\n return g(a); }";
    for (option, words) in [
        ("-Rpass=inline", "mine.cu:3:7: remark"),
        ("-Rpass-analysis=kernel-resource-usage", "mine.cu:2:1: remark"),
        ("-g", "mine.cu:5:3: warning"),
    ] {
        case.judge_warm(&Job::new(source).header("f.h", header).with(&[option]))
            .fails(SUCCESS, words);
    }
    // A device library has no places of its own, and a macro adds notes to each message.
    let source = "extern \"C\" __device__ int __ockl_wfscan_add_i32(int, bool);\n\
        #define KERNEL(name) __global__ void name##_kernel(int* x)\n\
        KERNEL(scan) {\n *x = __ockl_wfscan_add_i32(UNIQUE, true);\n}";
    case.judge(&Job::new(source).with(&["-Rpass=inline"])).fails(SUCCESS, "mine.cu:4:7: remark");
}

#[test]
fn a_second_target_in_clangs_own_option_does_as_with_amd() {
    let mut case = Case::new();
    let job = Job::new(KERNEL).with(&["--cuda-gpu-arch=gfx90a"]);
    case.judge_warm(&job).ok();
    case.judge(&job.with(&["--cuda-gpu-arch=gfx1030"]));
}

#[test]
fn only_a_temporary_folder_is_left_out_of_the_name() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[("TMPDIR", "/home/me")]);
    for (name, seen) in [
        ("/home/me/tmpl/sub/k.hip", "/home/me/tmpl/sub/k.hip"),
        ("/home/you/tmpl/k.hip", "/home/you/tmpl/k.hip"),
        ("/home/me/k.hip", "/home/me/k.hip"),
        ("/home/me/tmpa1b2c3d4/k.hip", "k.hip"),
        ("/tmp/any/k.hip", "k.hip"),
    ] {
        let job = Job::new("__device__ int stored = sizeof(__FILE__) - 1;").named(name);
        assert_eq!(stored(&ours.compile(&job).ok()), [seen.len() as u32], "{name}");
    }
}

#[test]
fn the_workgroup_mode_is_read_as_amd_reads_it() {
    let job = Job::fresh().target("gfx1030");
    for value in ["", "1x", "0x1", "true", "TRUE", " -02"] {
        let (sandbox, variables) = (Sandbox::new(), [("GPU_ENABLE_WGP_MODE", value)]);
        let [ours, amds] = [sandbox.ours(&variables), sandbox.amds(&variables)]
            .map(|mut one| one.compile(&job).ok());
        assert_same_machine_code(&ours.code, &amds.code, value);
    }
}

#[test]
fn a_compile_with_a_plugin_is_never_reused() {
    let sandbox = Sandbox::new();
    let (mut ours, file) = (sandbox.ours(&[]), sandbox.path("work/plugin.so"));
    let version = if ROCM.version.major < 7 { "-DAPI_VERSION=1" } else { "-DAPI_VERSION=2" };
    let plugin = build_c("plugin.c", "plugin.so", &["-shared", "-fPIC", version]);
    for option in ["-fplugin", "-fpass-plugin"] {
        let job = Job::fresh().with(&[format!("{option}={}", file.display())]);
        sandbox.write("plugin.so", std::fs::read(&plugin).unwrap());
        (0..2).for_each(|_| assert!(!ours.compile(&job).ok().is_hit()));
        std::fs::remove_file(&file).unwrap();
        sandbox.write("plugin.so", "no longer a library");
        ours.compile(&job).fails(COMPILATION, "plugin.so");
    }
}
