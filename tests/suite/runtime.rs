//! The real HIP runtime loads what we make. Its driver is a mock, so no kernel runs.

use crate::support::*;
use hiprtc::ServedBy::*;

const NOT_FOUND: i32 = 500;

/// Its name expressions are two kernels and then two variables.
fn program(opening: &str) -> Job {
    let rest = "namespace space { __device__ int counter = UNIQUE; __constant__ float table[2] = {1, 2}; }
        template <class T> __global__ void fill(T* x) { x[threadIdx.x] = sinf(space::table[*x > 0]) + space::counter++; }";
    let names = ["fill<int>", "fill<float>", "&space::counter", "space::table"];
    names
        .into_iter()
        .fold(Job::new(format!("{opening}\n{rest}")).target("").unique(), Job::expression)
}

#[track_caller]
pub fn assert_loads(host: &mut Driver, code: &[u8], names: &[String]) {
    assert_eq!(host.load(code, &names[..2], &names[2..]), SUCCESS, "{names:?}");
}

#[test]
fn the_result_of_each_path_loads() {
    let sandbox = Sandbox::new();
    let mut host = sandbox.ours(&[&mock_gpu("gfx90a")[..], &[LOG]].concat());
    // It loads the runtime, beside which later compiles find COMGR under a wheel's own name.
    host.compile(&Job::fresh().target("").with(&["-O1"])).ok();
    let (first, with_opening) =
        (program(""), || program("#include <a.h>").header("a.h", "struct A;"));
    let two_large_kernels = text(&crate::split::program("", &["", ""]).source);
    for (job, path) in [
        (first.clone(), Some(Plain)),
        (first, Some(Cache)),
        (with_opening(), Some(PrecompiledHeader)),
        (with_opening(), Some(Preamble)),
        (program("").target("gfx1100,gfx90a"), None),
        (program(&two_large_kernels).with(&["--split-compile=2"]), None),
        (program("#include <cstdint>\n#include <hip/hip_fp16.h>").with(&["-nostdinc++"]), None),
    ] {
        let compiled = host.compile(&job).ok();
        assert!(path.is_none() || compiled.served_by == path, "{}", host.errors());
        assert_loads(&mut host, &compiled.code, &compiled.names);
        assert_eq!(host.load(&compiled.code, &["absent"], &[]), NOT_FOUND);
    }
    assert!(host.errors().contains("split into 2"), "{}", host.errors());

    let unit = host.compile(&program("").with(&["-fgpu-rdc"])).ok();
    let linked = host.link(&LinkJob::new(&[("unit", &unit.bitcode)])).ok();
    assert_loads(&mut host, &linked.code, &unit.names);

    let foreign = host.compile(&program("").target("gfx1100")).ok();
    assert_ne!(host.load(&foreign.code, &foreign.names[..2], &[]), SUCCESS);
}

#[test]
fn the_runtime_gives_the_target() {
    for (gpu, xnack, target) in [
        ("gfx90a", "0", "gfx90a:sramecc+:xnack-"),
        ("gfx942", "1", "gfx942:sramecc+:xnack+"),
        ("gfx1100", "0", "gfx1100"),
    ] {
        let sandbox = Sandbox::new();
        let variables = [&mock_gpu(gpu)[..], &[("HSA_XNACK", xnack)]].concat();
        let (mut ours, job) =
            (sandbox.ours(&variables), Job::fresh().target("").with(&["-cuid=a"]));
        let code = ours.compile(&job).ok().code;
        assert_eq!(hiprtc::inspect(&code).unwrap()[0].target, target);
        assert_same_machine_code(&code, &sandbox.amds(&variables).compile(&job).ok().code, gpu);
        assert_eq!(ours.load(&code, &["_Z5freshPi"], &[]), SUCCESS);
    }
}

#[test]
fn generic_targets_compile_and_load() {
    for (gpu, target) in [("gfx1100", "gfx11-generic"), ("gfx1030", "gfx10-3-generic")] {
        let sandbox = Sandbox::new();
        let mut host = sandbox.ours(&mock_gpu(gpu));
        let job = || program("").target(target);
        if !ROCM.has_generic_targets() {
            host.compile(&job()).fails(COMPILATION, "only available on code object version 6");
            continue;
        }
        for job in [job(), job()] {
            let compiled = host.compile(&job).ok();
            assert_eq!(hiprtc::inspect(&compiled.code).unwrap()[0].target, target);
            assert_loads(&mut host, &compiled.code, &compiled.names);
            compiled.assert_same(&sandbox.plain().compile(&job));
        }
        assert_eq!(sandbox.entries("hiprtc-result").len(), 2, "nothing was written to the disk");
        let unit = host.compile(&job().with(&["-fgpu-rdc"])).ok();
        let linked = host.link(&LinkJob::new(&[("unit", &unit.bitcode)])).ok();
        assert_loads(&mut host, &linked.code, &unit.names);
    }
}

#[test]
fn the_command_finds_the_gpu_through_a_preloaded_library() {
    let sandbox = Sandbox::new();
    let hiprtc = |arguments: &[&str]| {
        text(&succeed(sandbox.hiprtc(arguments).envs(mock_gpu("gfx1100"))).stdout)
    };
    let checks: Vec<serde_json::Value> =
        serde_json::from_str(&hiprtc(&["doctor", "--json"])).unwrap();
    let detail = |name| {
        checks.iter().find(|check| check["name"] == name).unwrap()["detail"].as_str().unwrap()
    };
    assert!(
        detail("GPU") == "gfx1100" && detail("trial compile").contains("for gfx1100"),
        "{checks:?}"
    );
    sandbox.write("k.hip", "__global__ void k() {}");
    hiprtc(&["compile", "k.hip"]);
    assert!(hiprtc(&["inspect", "k.hsaco"]).contains("gfx1100"));
}

#[test]
fn the_command_allocates_through_a_preloaded_library() {
    let sandbox = Sandbox::new();
    let allocator = build_c("loud_malloc.c", "loud_malloc.so", &["-shared", "-fPIC"]);
    let output = succeed(sandbox.hiprtc(&["--version"]).env("LD_PRELOAD", allocator));
    assert!(text(&output.stderr).contains("malloc"));
}
