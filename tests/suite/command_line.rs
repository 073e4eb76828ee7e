//! The `hiprtc` command.

use crate::support::*;
use serde_json::Value;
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
        let output = sandbox.hiprtc(&["doctor"]).env(variable, "/proc/absent").output().unwrap();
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
