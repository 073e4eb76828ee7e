//! `hiprtc run` reaches every program.

use crate::support::*;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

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
        assert!(
            summary.starts_with("hiprtc: 11 compiles, ") && summary.lines().count() == 1,
            "{summary}"
        );
    }
}

#[test]
fn run_reaches_programs_that_open_amds_library_by_its_path() {
    let sandbox = Sandbox::new();

    for cache in ["cache", "a cache: with odd characters"] {
        let variables = [("HIPRTC_CACHE_DIR", cache)];
        let mut program = Driver::under_hiprtc_run(&sandbox, &amd_library(), &variables);
        program.compile(&Job::fresh()).ok().by(hiprtc::ServedBy::Plain);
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
