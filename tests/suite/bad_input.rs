//! Input that ends AMD's caller gets an error and a log here, and the next compile works.

use crate::support::*;
use std::fs;

#[test]
fn compiler_faults_reach_the_log() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    ours.warm(&sandbox, &Job::new("__device__ int x = UNIQUE;"));
    let unselectable =
        "extern \"C\" __device__ int other() __asm(\"llvm.amdgcn.s.get.waveid.in.workgroup\");
        __global__ void k(int* x) { *x = other(); }";
    let deep = format!("__device__ int f(int x) {{ return {}x; }}", "- ".repeat(200_000));
    let bracketed = format!("int x = {}1{};", "(".repeat(200_000), ")".repeat(200_000));
    let cases = [
        (Job::fresh().with(&["-mllvm", "-no-such-option"]), COMPILATION, "no-such-option"),
        (Job::fresh().with(&["-mllvm", "-version"]), COMPILATION, "LLVM version"),
        (Job::fresh().with(&["-mllvm"]), INVALID_OPTION, "needs a value"),
        (Job::fresh().with(&["--no-such-option"]), COMPILATION, "no-such-option"),
        (Job::fresh().with(&["-fsyntax-only"]), COMPILATION, "error: the compiler made no"),
        (Job::new("#pragma clang __debug llvm_fatal_error\n"), COMPILATION, "llvm_fatal_error"),
        (Job::new("#pragma clang __debug crash\n"), COMPILATION, "crashed"),
        (Job::new(unselectable), COMPILATION, "waveid"),
        (Job::new(deep), COMPILATION, "nesting"),
        (Job::new(bracketed), COMPILATION, "nesting"),
        (Job::new("__device__ void f(); __global__ void k() { f(); }"), COMPILATION, "undefined"),
        (
            Job::fresh().target("gfx1011x"),
            INVALID_OPTION,
            "no target 'gfx1011x'; the nearest is 'gfx1011'",
        ),
        (Job::fresh().target("gfx1030:xnack+"), INVALID_OPTION, "no feature 'xnack'"),
        (Job::fresh().target("gfx90a:"), INVALID_OPTION, "not a target id"),
        (Job::fresh().header("a", "").header("a/b", ""), INVALID_INPUT, "'a/b'"),
        (Job::fresh().header("a", "1").header("./a", "2"), INVALID_INPUT, "another header"),
    ];
    for (job, status, words) in cases {
        let failed = ours.compile(&job).fails(status, words);
        assert!(
            !failed.log.contains("/hiprtc-") && !failed.log.contains("comgr-"),
            "{}",
            failed.log
        );
        ours.compile(&Job::fresh()).ok();
    }
    assert_eq!(ours.errors(), "");
}

#[test]
fn an_llvm_option_leaves_no_trace_on_later_compiles() {
    let sandbox = Sandbox::new();
    let job =
        Job::new("__global__ void k(float* x) { for (int i = 0; i < 8; i++) x[i * i] += x[9]; }");
    let mut ours = sandbox.ours(&[("HIPRTC_CACHE", "0"), ("HIPRTC_WORKERS", "1")]);
    let before = ours.compile(&job).ok();
    assert_ne!(
        ours.compile(&job.clone().with(&[
            "-mllvm",
            "-unroll-threshold=0",
            "-mllvm",
            "-opt-bisect-limit=20"
        ]))
        .ok()
        .code,
        before.code
    );
    ours.compile(&job).assert_same(&before);
}

#[test]
fn unusable_folders_do_not_stop_a_compile() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("file", "");
    // Not even root can write under these.
    for place in ["/proc/absent", "/proc", file.to_str().unwrap()] {
        for variable in ["TMPDIR", "HOME", "HIPRTC_CACHE_DIR"] {
            sandbox
                .ours(&[(variable, place), ("HIPRTC_SHARE_WORKERS", "0")])
                .compile(&Job::fresh())
                .ok();
        }
    }
    let mut ours = sandbox.ours(&[]);
    let doomed = sandbox.write("doomed/file", "").with_file_name("");
    ours.change_folder(&doomed);
    fs::remove_dir_all(doomed).unwrap();
    ours.compile(&Job::fresh()).ok();
}

#[test]
fn header_names_can_lead_anywhere_and_nothing_is_written_there() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    ours.warm(&sandbox, &Job::new("__device__ int x = UNIQUE;"));
    let absolute = sandbox.path("work/absolute.h");
    let escape =
        format!("{}{}", "../".repeat(12), &sandbox.path("work/escape.h").to_str().unwrap()[1..]);
    for name in [
        "../../x.h",
        "a/../b.h",
        "./c.h",
        "d//e/f.h",
        "/abs/x.h",
        absolute.to_str().unwrap(),
        &escape,
    ] {
        let job = Job::new(format!("#include \"{name}\"\nstatic_assert(FOUND, \"\");"))
            .header(name, "#define FOUND 1\n#warning here");
        let log = ours.compile(&job).ok().log;
        assert!(log.contains(&format!("\n{name}:2:2: warning: here")), "{log}");
    }
    assert_eq!(fs::read_dir(sandbox.path("work")).unwrap().count(), 0);
    assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
}

#[test]
fn a_file_in_the_working_folder_does_not_replace_the_builtin_header() {
    let sandbox = Sandbox::new();
    sandbox.write("hiprtc_runtime.h", "#error wrong header");
    sandbox.ours(&[]).compile(&Job::fresh().with(&["-I."])).ok();
}

#[test]
fn a_runaway_compile_times_out() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[("HIPRTC_TIMEOUT", "0.5")]);
    ours.compile(&endless()).fails(COMPILATION, "timed out after 0.5 seconds");
    ours.set_variable("HIPRTC_TIMEOUT", "");
    ours.compile(&Job::fresh()).ok();
}

#[test]
fn input_past_a_limit_is_refused_before_any_worker_starts() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG]);
    let many_headers =
        (0..65_537).fold(Job::fresh(), |job, number| job.header(&number.to_string(), ""));
    assert_eq!(ours.compile(&many_headers).status, INVALID_INPUT);
    assert_eq!(ours.compile(&Job::new(vec![b' '; (256 << 20) + 1])).status, INVALID_INPUT);
    assert!(ours.errors().contains("65536 headers") && ours.errors().contains("bytes of source"));
    ours.compile(&Job::fresh().with(&["-w"; 65_536])).fails(INVALID_INPUT, "65536 options");
    assert!(sandbox.workers().is_empty());
}

#[test]
fn a_wrong_setting_is_named() {
    let sandbox = Sandbox::new();
    for variable in
        ["HIPRTC_MODE", "HIPRTC_WORKERS", "HIPRTC_TIMEOUT", "HIPRTC_CACHE_SIZE", "HIPRTC_CACHE"]
    {
        sandbox.ours(&[(variable, "-1x")]).compile(&Job::fresh()).fails(INVALID_OPTION, variable);
    }
}
