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
fn hips_own_headers_can_be_included_where_no_folder_has_them() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let job = Job::new(
        "#include <hip/hip_runtime.h>\n#include <hip/hip_fp16.h>\n__global__ void k(__half* x) { x[threadIdx.x] = 1; }",
    );
    ours.compile(&job.clone().with(&["-nostdlibinc"])).ok();
    sandbox.write("hip/hip_fp16.h", "#error the user's own");
    ours.compile(&job.with(&["-nostdlibinc", "-I."])).fails(COMPILATION, "the user's own");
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

#[test]
fn the_builtin_header_can_be_left_out() {
    let sandbox = Sandbox::new();
    let job = Job::new(
        "#if defined(__HIPCC_RTC__)\n#error\n#endif\nstruct dim3; __attribute__((global)) void k() {}",
    );
    sandbox.ours(&[]).compile(&job.with(&["--hiprtc-no-builtin-header", "-nogpuinc"])).ok();
}
