//! The `hiprtc` command.

use crate::support::*;
use hiprtc::internal::record;
use serde_json::Value;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

const SOURCE: &str = "#include \"size.h\"
    template <class T> __global__ void fill(T* x, int n) { __shared__ T s[SIZE]; s[n] = *x; __syncthreads(); *x = s[VALUE]; }";

fn json(command: &mut Command) -> Value {
    serde_json::from_slice(&succeed(command.arg("--json")).stdout).unwrap()
}

#[track_caller]
fn fails(command: &mut Command, words: &str) {
    let output = command.output().unwrap();
    assert!(
        !output.status.success() && text(&output.stderr).contains(words),
        "{}",
        text(&output.stderr)
    );
}

#[test]
fn compile_and_inspect() {
    let sandbox = Sandbox::new();
    sandbox.write("odd dir/size.h", "#define SIZE 64");
    let source = sandbox.write("odd dir/fill.cu", SOURCE);
    let compile = |more: &[&str]| {
        sandbox.hiprtc(
            &[&["compile", "-t", "gfx90a", "-DVALUE=3", "-n", "fill<float>"], more].concat(),
        )
    };
    assert_eq!(
        text(&succeed(&mut compile(&["odd dir/fill.cu", "-t", "gfx1100"])).stdout),
        "fill<float>\t_Z4fillIfEvPT_i\n"
    );
    let objects = json(&mut sandbox.hiprtc(&["inspect", "fill.hsaco"]));
    let kernel = &objects[1]["kernels"][0];
    assert_eq!(
        (&objects[0]["target"], &objects[1]["target"]),
        (&"gfx90a".into(), &"gfx1100".into())
    );
    assert_eq!(
        (&kernel["name"], &kernel["lds_bytes"]),
        (&"void fill<float>(float*, int)".into(), &256.into())
    );
    assert!(kernel["vgprs"].as_u64() > Some(0) && kernel["arguments"][1]["offset"] == 8);
    assert!(
        text(&succeed(&mut sandbox.hiprtc(&["inspect", "fill.hsaco"])).stdout)
            .contains("256 bytes of LDS")
    );

    let from_input = ["-", "-o", "-", "--emit", "assembly", "--", "-I", "odd dir"];
    assert!(
        text(&succeed(compile(&from_input).stdin(File::open(&source).unwrap())).stdout)
            .contains("s_endpgm")
    );
    sandbox.write(
        "odd dir/wide.cu",
        [0xff, 0xfe]
            .into_iter()
            .chain(SOURCE.encode_utf16().flat_map(u16::to_le_bytes))
            .collect::<Vec<_>>(),
    );
    let reports = json(&mut compile(&[
        "odd dir/fill.cu",
        "odd dir/wide.cu",
        "--emit",
        "bitcode",
        "-o",
        "out/",
    ]));
    assert_eq!(reports[1]["lowered_names"]["fill<float>"], "_Z4fillIfEvPT_i");
    assert!(fs::read(sandbox.path("work/out/wide.bc")).unwrap().starts_with(b"BC"));

    let bundle = fs::read(sandbox.path("work/fill.hsaco")).unwrap();
    sandbox.write("short.hsaco", &bundle[..bundle.len() - 100]);
    sandbox.write("wrong.cu", "oops");
    fails(&mut sandbox.hiprtc(&["inspect", "short.hsaco"]), "short.hsaco: the file is cut short");
    fails(&mut sandbox.hiprtc(&["inspect", "wrong.cu"]), "is not an AMD GPU code object");
    fails(&mut compile(&["wrong.cu"]), "wrong.cu:1:1: error");
    fails(&mut compile(&["absent.cu"]), "absent.cu: No such file");
    fails(&mut compile(&["wrong.cu", "-o", "wrong.cu"]), "also an input");
    fails(&mut compile(&["wrong.cu", "other/wrong.cu"]), "two inputs");
}

#[test]
fn targets_doctor_and_completions() {
    let sandbox = Sandbox::new();
    let targets = json(&mut sandbox.hiprtc(&["targets"]));
    let features = |name: &str| {
        targets.as_array().unwrap().iter().find(|target| target["processor"] == name).unwrap()["features"].to_string()
    };
    assert_eq!((&*features("gfx90a"), &*features("gfx1100")), (r#"["sramecc","xnack"]"#, "[]"));

    let checks = json(&mut sandbox.hiprtc(&["doctor"]));
    assert!(checks[0]["detail"].as_str().unwrap().contains(&ROCM.version.to_string()));
    for (variable, words) in [
        ("HIPRTC_ROCM_PATH", "FAIL  ROCm"),
        ("HIPRTC_WORKER", "FAIL  worker"),
        ("HIPRTC_CACHE_DIR", "FAIL  cache"),
    ] {
        let output =
            sandbox.hiprtc(&["doctor"]).env(variable, sandbox.unusable_folder()).output().unwrap();
        assert!(
            !output.status.success()
                && text(&output.stdout).contains(words)
                && text(&output.stdout).contains("fix: ")
        );
    }
    assert!(
        text(&succeed(&mut sandbox.hiprtc(&["completions", "bash"])).stdout).contains("replay")
    );
}

#[test]
fn cache_stats_count_hits_and_misses_by_reason() {
    let sandbox = Sandbox::new();
    let (mut ours, job) = (sandbox.ours(&[]), Job::new("#include <a.h>").with(&["-I."]));
    for header in ["", "", "", "int changed;"] {
        sandbox.write("a.h", header);
        ours.compile(&job).ok();
    }
    sandbox.settle();
    let stats = || json(&mut sandbox.hiprtc(&["cache", "stats"]));
    assert_eq!(stats()["misses_by_reason"].to_string(), r#"{"new request":1,"a file changed":1}"#);
    assert!(
        stats()["hits"] == 2
            && stats()["results"] == 1
            && stats()["seconds_saved"].as_f64() > Some(0.0)
    );
    succeed(&mut sandbox.hiprtc(&["cache", "clear"]));
    assert!(stats()["bytes"] == 0 && stats()["hits"] == 0 && !ours.compile(&job).ok().is_hit());
}

#[test]
fn replay_warms_a_cache_and_reproduces_a_failure() {
    let sandbox = Sandbox::new();
    let variables = [("HIPRTC_COMPILE_OPTIONS_APPEND", "-DVALUE=1")];
    let mut recorder = sandbox.ours(&[
        variables[0],
        ("HIPRTC_RECORD_DIR", "../records"),
        ("HIPRTC_MODE", "plain"),
    ]);
    sandbox.write("size.h", "#define SIZE 4");
    let job = Job::new(SOURCE).expression("fill<int>").header("a.h", "").with(&["-I."]);
    recorder.compile(&job).ok();
    let bitcode = recorder.compile(&job.clone().with(&["-fgpu-rdc"])).ok().bitcode;
    recorder.link(&LinkJob::new(&[("a", &bitcode)])).ok();
    let replay = |more: &[&str]| {
        let mut command = sandbox.hiprtc(&[&["replay", "records"], more].concat());
        command.current_dir(sandbox.path(""));
        command
    };
    assert_eq!(text(&succeed(&mut replay(&[])).stdout), "3 replayed, 0 from the cache, 0 failed\n");
    assert_eq!(json(&mut replay(&["--target", "gfx1100"])).as_array().unwrap().len(), 2);
    let mut ours = sandbox.ours(&variables);
    assert!(ours.compile(&job).is_hit() && ours.compile(&job.target("gfx1100")).is_hit());

    recorder.compile(&Job::new("oops"));
    fails(&mut replay(&[]), "mine.cu:1:1: error");
    fs::write(sandbox.path("records/cut.hiprtc"), "x").unwrap();
    fails(&mut replay(&[]), "not a whole recording");
    fails(&mut sandbox.hiprtc(&["replay", "."]), "no recordings");
}

#[test]
fn recordings_of_format_1_still_open() {
    let folder = project("tests/recordings/format-1");
    let output = succeed(&mut Sandbox::new().hiprtc(&["replay", folder.to_str().unwrap()]));
    assert_eq!(text(&output.stdout), "2 replayed, 0 from the cache, 0 failed\n");
}

#[test]
fn recordings_of_format_2_still_open() {
    let folder = project("tests/recordings/format-2");
    let reports = json(&mut Sandbox::new().hiprtc(&["replay", folder.to_str().unwrap()]));
    let names: Vec<_> = reports.as_array().unwrap().iter().map(|report| &report["name"]).collect();
    assert_eq!(names, ["second.cu", "first.cu"]);
}

#[test]
fn a_recording_keeps_the_order_of_calls_and_each_long_header_once() {
    let sandbox = Sandbox::new();
    let folder = sandbox.path("work/records");
    let header = format!("// {}\n#define VALUE 7", "long ".repeat(100_000));
    let job = Job::new(b"#include <long.h>\n__device__ int v = VALUE; // caf\xe9")
        .header("long.h", &header)
        .header("short.h", "int s;")
        .expression("&v")
        .with(&["-DSPACED=a b"]);
    let names = ["d.cu", "a.cu", "c.cu", "a.cu", "b.cu"];
    let mut recorder = sandbox.ours(&[("HIPRTC_RECORD_DIR", "records"), ("CPATH", "/absent")]);
    names.iter().for_each(|name| drop(recorder.compile(&job.clone().named(name)).ok()));

    let files = record::files(&folder).unwrap();
    let headers: Vec<_> = fs::read_dir(folder.join("headers")).unwrap().flatten().collect();
    assert!(headers.len() == 1 && files.iter().all(|file| file.metadata().unwrap().len() < 1000));
    let replayed = json(&mut sandbox.hiprtc(&["replay", "records"]));
    let replayed = replayed.as_array().unwrap();
    assert!(replayed.iter().map(|report| &report["name"]).eq(names.iter()));
    assert!(replayed.iter().all(|report| report["hit"] == true));

    let inspect = || sandbox.hiprtc(&["inspect", files[0].to_str().unwrap()]);
    let shown = text(&succeed(&mut inspect()).stdout);
    for words in [
        "d.cu for gfx90a",
        "-DSPACED=a b",
        "CPATH=/absent",
        "short.h, 6 bytes",
        "expression v",
        "v = VALUE;",
    ] {
        assert!(shown.contains(words), "{shown}");
    }
    assert!(json(&mut inspect())["headers"][0]["text"] == *header);
    fs::write(headers[0].path(), "#define VALUE 8").unwrap();
    fails(&mut sandbox.hiprtc(&["replay", "records"]), "that file has changed");
    fs::remove_file(headers[0].path()).unwrap();
    fails(&mut inspect(), "the header 'long.h' should be in");
}

#[test]
fn replay_compares_times_and_code_with_amds_library() {
    let sandbox = Sandbox::new();
    // Each of these kernels holds the distances to a function and to a string.
    let kernel = |n| {
        format!(
            "template <int N> __global__ void k{n}(const char** x) {{ *x = \"s{n}\" + get(N); }}\n"
        )
    };
    let function = "__device__ int v[9]; __attribute__((noinline)) __device__ int get(int i) { return v[i]; }\n";
    let templates = Job::new(function.to_owned() + &String::from_iter((0..8).map(kernel)));
    let templates = (0..8).fold(templates, |job, n| job.expression(&format!("k{n}<{n}>")));
    let cases = [
        (Job::new("#include <a.h>").header("a.h", "__device__ int v = VALUE;"), &["same"][..]),
        (Job::new("#pragma clang __debug crash"), &["both_fail"]),
        (templates.clone(), &["same_in_another_order", "same"]),
        (templates.target("gfx1100"), &["same_in_another_order", "same"]),
        (Job::fresh().with(&["--fmad=false"]), &["only_amds_fails"]),
        (Job::fresh().with(&["-fgpu-rdc"]), &["bitcode"]),
    ];
    let mut recorder = sandbox
        .ours(&[("HIPRTC_RECORD_DIR", "records"), ("HIPRTC_COMPILE_OPTIONS_APPEND", "-DVALUE=1")]);
    let compiled: Vec<_> = cases.iter().map(|(job, _)| recorder.compile(job)).collect();
    recorder.link(&LinkJob::new(&[("a", &compiled[5].bitcode)])).ok();

    let mut compare = sandbox.hiprtc(&["replay", "--compare", "records", "--json"]);
    let output = succeed(compare.env("HIPRTC_LOG", "1"));
    assert!(!text(&output.stderr).contains("cache hit"), "ours must start from an empty cache");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let compiles = report["compiles"].as_array().unwrap();
    assert_eq!((compiles.len(), &report["links_left_out"]), (cases.len(), &1.into()));
    for (compile, (_, verdicts)) in compiles.iter().zip(&cases) {
        assert!(verdicts.iter().any(|verdict| compile["verdict"] == *verdict), "{compile}");
    }
    assert!(["amd_seconds", "our_seconds"].iter().all(|time| report[time].as_f64() > Some(0.01)));
}

#[test]
fn replay_reports_code_that_differs() {
    let sandbox = Sandbox::new();
    let source =
        "#include <value.h>\ntemplate <int N> __global__ void k(int* x) { *x = N + VALUE; }";
    let job = Job::new(source).expression("k<1>").expression("k<2>").with(&["-I."]);
    let header = sandbox.write("value.h", "#define VALUE 1");
    let mut recorder = sandbox.ours(&[("HIPRTC_RECORD_DIR", "records")]);
    recorder.compile(&job).ok();
    // Our side starts its worker after AMD's has finished, and this one edits the header first.
    let worker = format!(
        "#!/bin/sh\necho '#define VALUE 2' >'{}'\nexec '{}' \"$@\"",
        header.display(),
        OURS.join("hiprtc").display()
    );
    sandbox.write_program("worker", worker);
    let mut compare = sandbox.hiprtc(&["replay", "--compare", "records"]);
    let output = compare.env("HIPRTC_WORKER", "worker").output().unwrap();
    let shown = text(&output.stdout);
    assert!(!output.status.success() && shown.contains("1 compile: DIFFERENT code"), "{shown}");
    assert!(shown.contains("times as fast"), "{shown}");
}

#[test]
fn occupancy_is_what_the_compiler_reckons() {
    let sandbox = Sandbox::new();
    // The bounds are such that the largest workgroup is the best, on which all releases agree.
    let mut source = String::new();
    let mut kernel = |threads: u32, lds_bytes: u32, registers: &str| {
        source += &format!(
            "extern \"C\" __global__ __launch_bounds__({threads}) void k{}(int* x) {{
                __shared__ char s[{lds_bytes}]; asm volatile(\"\" :: \"v\"((int)(long)s) : {registers}); }}\n",
            source.len()
        );
    };
    for vgprs in [7, 24, 40, 63, 64, 84, 96, 97, 128, 168, 250] {
        kernel(256, 4, &format!("\"v{vgprs}\""));
    }
    for sgprs in [70, 80, 90, 99] {
        kernel(256, 4, &format!("\"s{sgprs}\""));
    }
    for (threads, lds_bytes) in [(64, 3000), (64, 20000), (256, 9000), (256, 33000), (512, 40000)] {
        kernel(threads, lds_bytes, "\"v1\"");
    }
    sandbox.write("k.cu", source);
    let mut limits = BTreeSet::new();
    for (target, option) in [
        ("gfx906", "-O3"),
        ("gfx908", "-O3"),
        ("gfx90a", "-O3"),
        ("gfx942", "-O3"),
        ("gfx1010", "-O3"),
        ("gfx1030", "-mcumode"),
        ("gfx1100", "-O3"),
        ("gfx1100", "-mwavefrontsize64"),
        ("gfx1102", "-O3"),
        ("gfx1200", "-O3"),
    ] {
        let compile = |more: &[&str]| {
            let arguments = [&["compile", "k.cu", "-t", target], more, &["--", option]].concat();
            text(&succeed(&mut sandbox.hiprtc(&arguments)).stdout)
        };
        let assembly = compile(&["--emit", "assembly", "-o", "-"]);
        let stated = assembly.lines().filter_map(|line| line.strip_prefix("; Occupancy: "));
        compile(&[]);
        let objects = json(&mut sandbox.hiprtc(&["inspect", "k.hsaco"]));
        let kernels = objects[0]["kernels"].as_array().unwrap().iter();
        let ours = kernels.clone().map(|kernel| kernel["occupancy"]["waves_per_simd"].to_string());
        assert_eq!(Vec::from_iter(ours), Vec::from_iter(stated), "{target} {option}");
        limits.extend(kernels.map(|kernel| kernel["occupancy"]["limited_by"].to_string()));
    }
    assert!(limits.iter().eq(["\"LDS\"", "\"SGPRs\"", "\"VGPRs\"", "null"]), "{limits:?}");
    let shown = text(&succeed(&mut sandbox.hiprtc(&["inspect", "k.hsaco"])).stdout);
    assert!(shown.contains("occupancy  5 of 16 waves per SIMD, limited by VGPRs"), "{shown}");
}

#[test]
fn assembly_is_the_same_with_no_worker_and_comgrs_cache() {
    let sandbox = Sandbox::new();
    sandbox.write("k.hip", "__global__ void k(float* x) { *x = sinf(*x); }");
    let command =
        || sandbox.hiprtc(&["compile", "k.hip", "-t", "gfx90a", "--emit=assembly", "-o", "-"]);
    let variables =
        [("HIPRTC_WORKER", "/absent"), ("AMD_COMGR_CACHE", "1"), ("AMD_COMGR_CACHE_DIR", "comgr")];
    let in_process = text(&succeed(command().envs(variables)).stdout);
    assert!(in_process.contains("s_endpgm") && in_process == text(&succeed(&mut command()).stdout));
}

#[test]
fn run_counts_a_compile_that_finds_no_rocm() {
    let sandbox = Sandbox::new();
    sandbox.write("k.hip", "");
    let hiprtc = OURS.join("hiprtc");
    let mut run = sandbox.hiprtc(&[
        "run",
        "--",
        hiprtc.to_str().unwrap(),
        "compile",
        "k.hip",
        "-t",
        "gfx90a",
    ]);
    let errors = text(&run.env("HIPRTC_ROCM_PATH", "/absent").output().unwrap().stderr);
    assert!(errors.contains("1 failed"), "{errors}");
}
