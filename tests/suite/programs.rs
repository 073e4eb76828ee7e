//! Reasonable programs that AMD's library refuses.

use crate::support::*;

const KERNEL: &str =
    "__global__ void k(float* x) { x[0] = x[1] * x[2] + x[3] / x[4] + sqrtf(x[5]); }";

#[test]
fn empty_and_repeated_parts_work() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    assert!(hiprtc::inspect(&ours.compile(&Job::new("")).ok().code).unwrap()[0].kernels.is_empty());
    let job = Job::new("#include <empty.h>\n#include <a/b/c.h>\nC")
        .header("empty.h", "")
        .header("a/b/c.h", "#include \"d.h\"");
    let job = job.header("a/b/d.h", "#define C").header("a/b/d.h", "#define C");
    ours.compile(&job).ok();
    assert_eq!(ours.compile(&job.header("a/b/d.h", "other")).status, INVALID_INPUT);
    ours.compile(&Job::new("#include <empty.h>")).fails(COMPILATION, "not found");
}

#[test]
fn any_program_name_works_and_is_the_files_name() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let long = "n".repeat(400);
    for name in [
        &long,
        "k<float, 2>::run",
        "-o",
        "a/../b",
        "",
        "größe.cu",
        "a=b;c",
        "..",
        "/abs/k.cu",
        "@file",
        "x\"y\\z",
        "x.bc",
    ] {
        let compiled = ours
            .compile(
                &Job::new("#warning w\n__device__ char name[] = \"[\" __FILE__ \"]\";").named(name),
            )
            .ok();
        let shown = if name.is_empty() { "default_program" } else { name };
        assert!(compiled.log.starts_with(&format!("{shown}:1:2: warning")), "{}", compiled.log);
        assert!(text(&compiled.code).contains(&format!("[{shown}]")), "{name}");
    }
}

#[test]
fn files_as_people_save_them_give_the_same_code() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let (source, header) = (
        "#include \"a.h\"\n__global__ void k(int* x) { *x = TWICE(__LINE__); }\n",
        "#define TWICE(x) \\\n  (2 * x)\n",
    );
    let variants: [fn(&str) -> Vec<u8>; 3] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| [b"/* caf\xe9 */", text.as_bytes(), b"// \xa9"].concat(),
    ];
    for options in [&[][..], &["-fgpu-rdc"]] {
        let clean = ours.compile(&Job::new(source).header("a.h", header).with(options)).ok();
        for saved in variants {
            ours.compile(&Job::new(saved(source)).header("a.h", saved(header)).with(options))
                .assert_same(&clean);
        }
    }
}

#[test]
fn several_targets_give_one_bundle() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let job = Job::new(KERNEL).expression("k");
    let bundled = ours
        .compile(
            &job.clone().with(&["--offload-arch=gfx1100,gfx942:xnack-", "--offload-arch=gfx90a"]),
        )
        .ok();
    assert_eq!(bundled.names, ["_Z1kPf"]);
    let entries = hiprtc::internal::bundle::read(&bundled.code).unwrap();
    assert_eq!(entries.len(), 3);
    for (target, code) in entries {
        assert!(code == ours.compile(&job.clone().target(&target.to_string())).code);
    }
}

#[test]
fn nvrtcs_options_have_nvrtcs_meaning() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let mut code = |options: &str| {
        ours.compile(&Job::new(KERNEL).with(&options.split(' ').collect::<Vec<_>>())).ok().code
    };
    const APPROXIMATE: &str = "-fno-hip-fp32-correctly-rounded-divide-sqrt";
    let default = code("");
    let same_as_clang = [
        ("--fmad=false", "-ffp-contract=off".into()),
        ("--ftz=true", "-fgpu-flush-denormals-to-zero".into()),
        ("--prec-div=false --prec-sqrt=false", APPROXIMATE.into()),
        (
            "--use_fast_math",
            format!("-fgpu-flush-denormals-to-zero -fgpu-approx-transcendentals {APPROXIMATE}"),
        ),
        ("--ftz=false --use_fast_math", format!("-fgpu-approx-transcendentals {APPROXIMATE}")),
    ];
    for (nvrtc, clang) in same_as_clang {
        assert!(code(nvrtc) == code(&clang) && code(nvrtc) != default, "{nvrtc}");
    }
    assert!(
        code("--fmad=true --ftz=false --prec-div=true --prec-sqrt=true -rdc=false -arch=gfx90a")
            == default
    );

    let compile = |ours: &mut Driver, body: &str, option: &str| {
        ours.compile(
            &Job::new(format!("__global__ void k(float* x) {{ *x = {body}; }}")).with(&[option]),
        )
        .ok()
        .code
    };
    let mut changes =
        |body, option| compile(&mut ours, body, option) != compile(&mut ours, body, "");
    assert!(
        changes("x[1] / x[2]", "--prec-div=false") && !changes("x[1] / x[2]", "--prec-sqrt=false")
    );
    assert!(changes("sqrtf(x[1])", "--prec-sqrt=false"));
    let (test, never) = ("isnan(x[1]) || isinf(x[2])", "0");
    assert!(
        compile(&mut ours, test, "--use_fast_math") != compile(&mut ours, never, "--use_fast_math")
    );

    sandbox.write("dir/a.h", "#warning a");
    for spelling in [
        &["--include-path=dir", "--pre-include=a.h"][..],
        &["--include-path", "dir", "--pre-include", "a.h"],
    ] {
        ours.compile(&Job::new("").with(spelling)).fails(SUCCESS, "warning: a");
        assert_eq!(
            ours.compile(&Job::new("").with(spelling).with(&["--disable-warnings"])).ok().log,
            ""
        );
    }
    for option in ["-rdc=true", "-rdc", "--relocatable-device-code=true"] {
        assert!(!ours.compile(&Job::new(KERNEL).with(&[option])).ok().bitcode.is_empty());
    }
    ours.compile(&Job::new("").with(&["-arch=sm_80"]))
        .fails(INVALID_OPTION, "'sm_80' is an NVIDIA target");
    ours.compile(&Job::new("").with(&["--fmad=maybe"])).fails(INVALID_OPTION, "true or false");
}

/// The options of the rows of the manual's table of NVRTC's options whose meaning starts so.
fn options_in_manual(meaning: &str) -> Vec<String> {
    let manual = std::fs::read_to_string(project("docs/options.md")).unwrap();
    let rows = manual.lines().filter_map(|row| row.strip_prefix("| ")?.split_once(" | "));
    let rows = rows.filter(|(_, cell)| cell.starts_with(meaning));
    let options: Vec<_> =
        rows.flat_map(|(names, _)| names.split('`').skip(1).step_by(2)).map(String::from).collect();
    assert!(options.len() > 5, "{meaning}");
    options
}

#[test]
fn nvrtcs_other_options_do_what_the_manual_says() {
    let sandbox = Sandbox::new();
    let (mut ours, mut amds) = (sandbox.ours(&[]), sandbox.amds(&[]));
    let job = Job::new(KERNEL);
    let default = ours.compile(&job).ok();
    ours.compile(&job.clone().with(&options_in_manual("Ignored"))).assert_same(&default);
    let separate =
        ["--diag-suppress", "177", "-maxrregcount", "64", "-Xptxas", "-v", "--dopt", "on"];
    ours.compile(&job.clone().with(&separate)).assert_same(&default);
    for option in options_in_manual("Refused") {
        let name = option.split('=').next().unwrap();
        ours.compile(&job.clone().with(&[&option]))
            .fails(INVALID_OPTION, &format!("the option '{name}' "));
    }
    let left = job.with(&options_in_manual("Left to clang")).with(&["-default-device", "-dopt=on"]);
    assert_same_machine_code(
        &ours.compile(&left).ok().code,
        &amds.compile(&left).ok().code,
        "short forms",
    );
}

#[test]
fn nvrtcs_options_for_debugging_and_warnings_become_clangs() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let source = "struct S { int a, b; __device__ S(long n) : b(n), a(0) {} };\n#warning w\n\
        __global__ void k(S* s, float* x) { *s = S(__CUDACC_RTC_INT128__ + 1); *x = (*x + 0.f) + (*x != *x); }";
    let mut compile = |options: &str| {
        let compiled =
            ours.compile(&Job::new(source).with(&options.split(' ').collect::<Vec<_>>()));
        (compiled.status, compiled.log, compiled.code, compiled.bitcode.is_empty())
    };
    let default = compile("--device-int128");
    assert_eq!(default.0, SUCCESS, "{}", default.1);
    assert!(compile("--device-int128 --device-c --device-w --brief-diagnostics=false") == default);
    for (nvrtc, clang) in [
        ("--device-debug", "-g -O0"),
        ("--dopt=on -G", "-gline-tables-only"),
        ("--generate-line-info", "-gline-tables-only"),
        ("--dlink-time-opt", "-fgpu-rdc"),
        ("--Wreorder --Wconversion", "-Wreorder -Wconversion"),
        ("--warning-as-error=reorder", "-Werror=reorder"),
        (
            "--Wreorder --warning-as-error all-warnings --fmax-errors=1",
            "-Wreorder -Werror -ferror-limit=1",
        ),
        ("--brief-diagnostics=true", "-fno-caret-diagnostics -fno-show-column"),
        ("--optimization-info=inline", "-Rpass=inline"),
        ("--fno-signed-zeros --ffinite-math-only", "-fno-signed-zeros -ffinite-math-only"),
    ] {
        let [translated, native] =
            [nvrtc, clang].map(|words| compile(&format!("--device-int128 {words}")));
        let status = if clang.contains("-Werror") { COMPILATION } else { SUCCESS };
        assert_eq!(translated.0, status, "{nvrtc}: {}", translated.1);
        assert!(translated == native && translated != default, "{nvrtc}: {}", translated.1);
    }
}

#[test]
fn the_builtin_header_can_be_left_out() {
    let sandbox = Sandbox::new();
    let job = Job::new(
        "#if defined(__HIPCC_RTC__)\n#error\n#endif\nstruct dim3; __attribute__((global)) void k() {}",
    );
    sandbox.ours(&[]).compile(&job.with(&["--hiprtc-no-builtin-header", "-nogpuinc"])).ok();
}
