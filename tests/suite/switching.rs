//! `hiprtc run` and `hiprtcExtEnable` reach every program.

use crate::support::*;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

const KERNEL: &str = "__global__ void k(float* x) { *x = sinf(*x); }";
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| build_c("switch.c", "switch", &[]));

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Run,
    Enable,
}

pub const WAYS: [Way; 2] = [Way::Run, Way::Enable];

impl Way {
    /// `tests/c/switch.c` with these steps, switched over to the library in the folder `ours`.
    pub fn command(self, sandbox: &Sandbox, ours: &Path, steps: &[(&str, PathBuf)]) -> Command {
        let library = ours.join("libhiprtc.so.7");
        let mut command = match self {
            Self::Run => sandbox.command(ours.join("hiprtc")),
            Self::Enable => sandbox.command(&*PROGRAM),
        };
        match self {
            Self::Run => command.arg("run").arg(&*PROGRAM),
            Self::Enable => command.arg("enable").arg(&library),
        };
        for (step, argument) in steps {
            command.arg(step).arg(argument);
        }
        command.arg("stats").arg(library).env("SOURCE", KERNEL);
        command
    }

    /// How many compiles our library served.
    #[track_caller]
    pub fn compiles(self, command: &mut Command) -> usize {
        let output = succeed(command);
        let (stats, summary) = (text(&output.stdout), text(&output.stderr));
        let count = stats.split(' ').next().unwrap().parse().unwrap();
        match self {
            Self::Run => {
                assert!(summary.starts_with(&format!("hiprtc: {count} comp")), "{summary}")
            }
            Self::Enable => assert!(summary.is_empty() && stats.ends_with("waited\n"), "{summary}"),
        }
        count
    }
}

/// A library that is linked to `library` and finds it by its run path, as a Python extension does.
pub fn plugin(library: &Path) -> PathBuf {
    let name =
        format!("plugin-{:.16}.so", blake3::hash(library.as_os_str().as_encoded_bytes()).to_hex());
    let run_path = format!("-Wl,-rpath,{}", library.parent().unwrap().display());
    build_c(
        "switch.c",
        &name,
        &["-DPLUGIN", "-shared", "-fPIC", library.to_str().unwrap(), &run_path],
    )
}

#[test]
fn run_reaches_programs_that_would_find_amds_library() {
    let sandbox = Sandbox::new();
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,{}", ROCM.folder.display());
    let mut programs = vec![build_against_amd("suite.c", "suite-rpath", &[&rpath])];
    if ROCM.version.major < 7 {
        let runtime = ROCM.folder.join("libamdhip64.so.6");
        programs.push(build_c(
            "suite.c",
            "suite-runtime",
            &[runtime.to_str().unwrap(), &rpath, "-Wl,--allow-shlib-undefined"],
        ));
    }
    for program in programs {
        let summary =
            text(&succeed(sandbox.hiprtc(&["run", "--"]).arg(program).arg("ours")).stderr);
        assert!(summary.starts_with("hiprtc: 11 compiles, "), "{summary}");
    }
}

#[test]
fn both_ways_reach_any_path_to_amds_library_and_child_processes() {
    let sandbox = Sandbox::new();
    let link = sandbox.path("any name");
    symlink(amd_library(), &link).unwrap();
    let mut steps = vec![("plugin", plugin(&amd_library())), ("open", amd_library())];
    // The library was closed, so this loads it anew.
    steps.push(("open", link));
    if ROCM.version.major < 7 {
        let runtime = ROCM.folder.join("libamdhip64.so.6");
        steps.extend([("plugin", plugin(&runtime)), ("open", runtime)]);
    }
    let child = [("child", steps.len().to_string().into())];
    let with_child = [&steps[..], &child, &steps].concat();
    for way in WAYS {
        assert_eq!(way.compiles(&mut way.command(&sandbox, &OURS, &with_child)), 2 * steps.len());
    }
}

#[test]
fn both_ways_work_from_a_folder_with_odd_characters_and_without_links() {
    let sandbox = Sandbox::new();
    let ours = sandbox.path("a folder: with; $odd characters");

    for name in ["libhiprtc.so.7", "hiprtc"] {
        sandbox.install(&OURS.join(name), ours.join(name));
    }
    let steps = [("open", amd_library()), ("child", "1".into()), ("open", amd_library())];
    for way in WAYS {
        assert_eq!(way.compiles(&mut way.command(&sandbox, &ours, &steps)), 2);
    }
}

#[test]
fn enabling_again_or_under_run_goes_on_counting() {
    let (sandbox, ours) = (Sandbox::new(), OURS.join("libhiprtc.so.7"));
    let copy = sandbox.path("libhiprtc.so.7");
    fs::copy(&ours, &copy).unwrap();
    let compile = ("open", amd_library());
    let steps =
        [("load", amd_library()), compile.clone(), ("enable", ours), ("enable", copy), compile];
    for way in WAYS {
        assert_eq!(way.compiles(&mut way.command(&sandbox, &OURS, &steps)), 2);
    }
}

#[test]
fn enabling_too_late_says_what_to_do() {
    let (sandbox, ours) = (Sandbox::new(), OURS.join("libhiprtc.so.7"));
    let mut loaded_first = vec![amd_library()];
    loaded_first.extend((ROCM.version.major < 7).then(|| ROCM.folder.join("libamdhip64.so.6")));
    for library in loaded_first {
        let mut program = sandbox.command(&*PROGRAM);
        let output = program.arg("load").arg(&library).arg("enable").arg(&ours).output().unwrap();
        let reason = text(&output.stderr);
        let cause = format!("already loaded, from {}", library.display());
        assert!(reason.contains(&cause) && reason.contains("Restart"), "{reason}");
    }
}

#[test]
fn merely_loading_our_library_redirects_and_counts_nothing() {
    let (sandbox, ours) = (Sandbox::new(), OURS.join("libhiprtc.so.7"));
    let mut program = sandbox.command(&*PROGRAM);
    program.arg("load").arg(amd_library()).arg("load").arg(&ours).arg("open").arg(amd_library());
    program.arg("stats").arg(&ours).envs([("SOURCE", KERNEL), LOG]);
    assert_eq!(text(&program.output().unwrap().stderr), "nothing is counted\n");
}

#[test]
fn run_maps_nothing_from_a_cache_folder() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.hiprtc(&["run", "cat", "/proc/self/maps", "/proc/self/environ"]);
    let seen = text(&succeed(&mut run).stdout);
    assert!(seen.contains("libhiprtc.so") && !seen.contains(".cache"), "{seen}");
}

#[test]
fn run_passes_on_split_compile() {
    let sandbox = Sandbox::new();
    for (flag, value) in [("--split-compile", "0\n"), ("--split-compile=3", "3\n"), ("--", "\n")] {
        let mut run = sandbox.hiprtc(&["run", flag, "sh", "-c", "echo $HIPRTC_SPLIT_COMPILE"]);
        assert_eq!(text(&succeed(&mut run).stdout), value);
    }
}

#[test]
fn run_keeps_the_exit_status_and_signals() {
    let sandbox = Sandbox::new();
    let run = |script| sandbox.hiprtc(&["run", "--", "sh", "-c", script]);
    let output = run("exit 7").output().unwrap();
    assert!(output.status.code() == Some(7) && text(&output.stderr).contains("never used"));
    assert_eq!(run("kill -TERM $$").output().unwrap().status.signal(), Some(libc::SIGTERM));
    assert_eq!(sandbox.hiprtc(&["run", "absent"]).output().unwrap().status.code(), Some(127));

    let mut child = run("trap 'exit 9' USR1; : >ready; while :; do sleep 0.01; done")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("it runs", || sandbox.path("work/ready").exists());
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&child),
        rustix::process::Signal::USR1,
    )
    .unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(9));
}
