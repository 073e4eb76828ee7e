//! The proof of correctness: our machine code is AMD's, on every path.

use crate::case::stored;
use crate::support::*;
use hiprtc::ServedBy::{self, *};
use hiprtc::internal::HipVersion;

fn compare(ours: &mut Driver, amds: &mut Driver, job: &Job, path: ServedBy) {
    let job = job.clone().with(&[SAME_ID]);
    let what = format!("{} with {:?}", text(&job.name), job.options);
    amds.begin(&job);
    let ours = ours.compile(&job);
    let amds = amds.finish(&job);
    // At -O0, some releases cannot compile one of their own wavefront functions for gfx1030.
    if amds.log.contains("Invalid dpp_ctrl value") {
        ours.fails(COMPILATION, "Invalid dpp_ctrl value");
        return;
    }
    let (ours, amds) = (ours.ok(), amds.ok());
    assert_same_machine_code(&ours.code, &amds.code, &what);
    assert_eq!((ours.served_by, ours.names), (Some(path), amds.names), "{what}");
}

fn corpus_matches(target: &str, option_sets: [&[&str]; 3]) {
    let sandbox = Sandbox::new();
    let (mut ours, mut amds) = (sandbox.ours(&[LOG]), sandbox.amds(&[]));
    let corpus = corpus();
    assert!(corpus.len() >= 30);
    // Every kernel meets the default options, and one of the other sets.
    for (set, options) in [&[][..]].into_iter().chain(option_sets).enumerate() {
        let job = |source: &str| Job::new(source).target(target).with(options);
        // With debug information, a root is for one name.
        let has_one_name = options.iter().any(|option| option.starts_with("-g"));
        ours.warm(&sandbox, &job("__global__ void warm(int* x) { *x = UNIQUE; }").with(&[SAME_ID]));
        for (_, (name, source)) in
            corpus.iter().enumerate().filter(|(index, _)| set == 0 || index % 3 + 1 == set)
        {
            let job = if has_one_name { job(source) } else { job(source).named(name) };
            compare(&mut ours, &mut amds, &job, PrecompiledHeader);
        }
    }
}

#[test]
fn the_corpus_matches_on_gfx90a() {
    corpus_matches(
        "gfx90a",
        [&["-O0"], &["-O1", "-std=c++17"], &["-ffast-math", "-munsafe-fp-atomics"]],
    );
}

#[test]
fn the_corpus_matches_on_gfx942() {
    corpus_matches("gfx942:xnack-", [&["-O2"], &["-O0"], &["-g"]]);
}

#[test]
fn the_corpus_matches_on_gfx1030() {
    corpus_matches(
        "gfx1030",
        [&["-gline-tables-only", "-O1"], &["-Os", "-mcumode"], &["-O0", "-g"]],
    );
}

#[test]
fn the_corpus_matches_on_gfx1100() {
    let llvm = ["-mllvm", "-amdgpu-early-inline-all=true"];
    corpus_matches(
        "gfx1100",
        [&["-mwavefrontsize64", "-std=c++20"], &llvm, &["-fno-inline", "-Wall"]],
    );
}

#[test]
fn kernels_after_a_shared_opening_match() {
    let sandbox = Sandbox::new();
    let (mut ours, mut amds) = (sandbox.ours(&[]), sandbox.amds(&[]));
    let opening = format!(
        "namespace early {{ __device__ __attribute__((noinline)) int first(int x) {{ return x + 1; }} }}\n\
         extern \"C\" {{ __global__ void second(int* x) {{ *x = early::first(*x); }} }}\n\
         __device__ int third = 3;\n{}#include \"tail.h\"\n",
        pasted_preamble(30)
    );
    for options in [&[][..], &["-O1", "-fno-inline"]] {
        let user = "__global__ void user(float2* x) { *x = twiddle9(twiddle2(*x, third, 2), early::first(4), UNIQUE); }";
        let job = |body: &str| {
            Job::new(format!("{opening}{body}{user}")).header("tail.h", "// the end").with(options)
        };
        ours.warm(&sandbox, &job("").with(&[SAME_ID]));
        for (_, source) in corpus().into_iter().filter(|(name, _)| name != "namespaces.hip") {
            compare(&mut ours, &mut amds, &job(&source).unique(), Preamble);
        }
    }
}

#[test]
fn name_expressions_give_amds_code_and_names() {
    let sandbox = Sandbox::new();
    let (mut ours, mut amds) = (sandbox.ours(&[]), sandbox.amds(&[]));
    ours.warm(&sandbox, &Job::new("__device__ int x = UNIQUE;").with(&[SAME_ID]));
    let source = "namespace n { template <class T, int I> __global__ void f(T* x) { *x = I; } __device__ int v; }
        __constant__ float table[3]; extern \"C\" __global__ void plain() {}";
    let expressions = ["n::f<float, 2>", "&n::f<unsigned long,-1>", "&n::v", "table", "plain"];
    compare(
        &mut ours,
        &mut amds,
        &expressions.into_iter().fold(Job::new(source), Job::expression),
        PrecompiledHeader,
    );
}

#[test]
fn amds_variables_and_defaults_act_as_they_do_for_amd() {
    const UNSET: u32 = 9;
    let source = format!(
        "#ifndef VALUE\n#define VALUE {UNSET}\n#endif\n__device__ int stored = VALUE;
        extern \"C\" __global__ void k(int* x) {{ *x = VALUE + 10 * __cplusplus; }}"
    );
    // Of the tested releases, only 7.14's COMGR reads `AMD_COMGR_DRIVER_OPTIONS_APPEND`.
    let from_comgr = if ROCM.version < HipVersion::release(7, 14) { UNSET } else { 4 };
    let cases: [(&[_], &[_], u32); 5] = [
        (&[("GPU_ENABLE_WGP_MODE", "0")], &["-DVALUE=1"], 1),
        (&[("HIPRTC_COMPILE_OPTIONS_APPEND", " -O1   -DVALUE=2 ")], &[], 2),
        (
            &[("HIPRTC_COMPILE_OPTIONS_APPEND", "-O0 -DVALUE=2")],
            &["-O2", "-UVALUE", "-DVALUE=3"],
            3,
        ),
        (&[("AMD_COMGR_DRIVER_OPTIONS_APPEND", "-DVALUE=4")], &[], from_comgr),
        (&[], &["-DVALUE=5", "-use_fast_math"], 5),
    ];
    for (variables, options, value) in cases {
        let sandbox = Sandbox::new();
        let job = Job::new(&source).target("gfx1030").with(options).with(&[SAME_ID]);
        let ours = sandbox.ours(variables).compile(&job).ok();
        let amds = sandbox.amds(variables).compile(&job).ok();
        let what = format!("{variables:?} {options:?}");
        assert_same_machine_code(&ours.code, &amds.code, &what);
        assert_eq!(stored(&ours), [value], "{what}");
    }
}

#[test]
fn bitcode_with_inline_assembly_has_the_bytes_of_a_plain_compile() {
    let sandbox = Sandbox::new();
    let job = |body: &str| {
        Job::new(format!("__global__ void k(int* x) {{ {body} }}")).with(&["-fgpu-rdc"])
    };
    let mut ours = sandbox.ours(&[]);
    ours.warm(&sandbox, &job("*x = UNIQUE;"));
    ours.compile(&job("*x = 1;")).ok().by(PrecompiledHeader);
    let job = job("asm volatile(\"s_nop 1\");");
    ours.compile(&job).ok().by(PrecompiledHeader).assert_same(&sandbox.plain().compile(&job));
}

#[test]
fn every_path_gives_the_same_bytes() {
    let source = "#include \"dir/where.h\"\n__device__ const char* file = __FILE__;
        __device__ int sign(int x) { if (x) return 1; }
        template <class T> __global__ void k(T* x) { *x = expf(*x) + header_file()[1]; }";
    let header = "__device__ inline const char* header_file() { return __FILE__; }";
    for options in [&[][..], &["-g"], &["-fgpu-rdc"]] {
        let sandbox = Sandbox::new();
        let job =
            Job::new(source).header("dir/where.h", header).expression("k<float>").with(options);
        let plain = sandbox.plain().compile(&job).ok().by(Plain);
        let product = text(&[&plain.code[..], &plain.bitcode].concat());
        // Bitcode packs its strings into fewer bits.
        assert!(
            (product.contains("mine.cu") || plain.code.is_empty()) && !product.contains("/tmp")
        );

        let mut ours = sandbox.ours(&[]);
        ours.warm(&sandbox, &Job::new("__device__ int x = UNIQUE;").with(options));
        ours.compile(&job).by(PrecompiledHeader).assert_same(&plain);
        ours.compile(&job).by(Cache).assert_same(&plain);
        let mut alone = sandbox.ours(&[("HIPRTC_WORKER", "/absent"), ("HIPRTC_CACHE", "0")]);
        let in_host = alone.compile(&job).by(InProcess);
        // Where COMGR has a cache of its own, the log and debug information show preprocessed text.
        assert!(
            options == ["-g"] || (&in_host.code, &in_host.bitcode) == (&plain.code, &plain.bitcode)
        );
        let variables =
            [("HIPRTC_WORKER", "/absent"), ("HIPRTC_CACHE", "0"), ("AMD_COMGR_CACHE", "0")];
        sandbox.ours(&variables).compile(&job).by(InProcess).assert_same(&plain);
    }
}
