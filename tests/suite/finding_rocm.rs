//! The search for ROCm and for the current device.

use crate::support::*;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

const VERSION_CHECK: &str = "static_assert(HIP_VERSION_PATCH == EXPECTED, \"another ROCm\");";

/// An installation that has the real libraries, and tells itself apart by its patch number.
fn installation(sandbox: &Sandbox, folder: &str, version: &str) -> PathBuf {
    let folder = sandbox.path(folder);
    fs::create_dir_all(&folder).unwrap();
    link_comgr_into(&folder);
    let builtins = format!("libhiprtc-builtins.so.{}", ROCM.version.major);
    let file = folder.join(format!("libhiprtc-builtins.so.{version}"));
    fs::copy(ROCM.folder.join(&builtins), &file).unwrap();
    symlink(file, folder.join(builtins)).unwrap();
    folder
}

fn with_patch(sandbox: &Sandbox, folder: &str, patch: u32) -> PathBuf {
    installation(sandbox, folder, &format!("{}.{}.{patch}", ROCM.version.major, ROCM.version.minor))
}

fn expect(driver: &mut Driver, patch: u32) {
    driver.compile(&Job::new(VERSION_CHECK).with(&[format!("-DEXPECTED={patch}")])).ok();
}

#[test]
fn variables_are_tried_in_order() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.plain();
    ours.set_variable("ROCM_PATH", "");
    for (patch, variable) in
        [(1, "LD_LIBRARY_PATH"), (2, "ROCM_HOME"), (3, "ROCM_PATH"), (4, "HIPRTC_ROCM_PATH")]
    {
        let folder = with_patch(&sandbox, &format!("{patch}/lib"), patch);
        let value = if patch == 1 { &folder } else { folder.parent().unwrap() };
        ours.set_variable(variable, value.to_str().unwrap());
        expect(&mut ours, patch);
    }
}

#[test]
fn a_loaded_rocm_wins_and_then_the_one_beside_our_library() {
    let sandbox = Sandbox::new();
    let bundle = with_patch(&sandbox, "bundle", 5);
    for name in ["libhiprtc.so.7", "hiprtc"] {
        fs::copy(OURS.join(name), bundle.join(name)).unwrap();
    }
    let library = bundle.join("libhiprtc.so.7");
    let elsewhere = with_patch(&sandbox, "elsewhere", 6);
    expect(
        &mut Driver::start(&sandbox, &library, &[("ROCM_PATH", elsewhere.to_str().unwrap())]),
        5,
    );

    let runtime = with_patch(&sandbox, "wheel", 7).join("libamdhip64.so");
    fs::copy(FAKE_RUNTIME.join("libamdhip64.so"), &runtime).unwrap();
    expect(&mut Driver::start(&sandbox, &library, &[("LD_PRELOAD", runtime.to_str().unwrap())]), 7);
}

#[test]
fn a_stated_version_wins_over_the_file_name() {
    let sandbox = Sandbox::new();
    let folder = with_patch(&sandbox, "work/lib", 60300);
    let mut ours =
        sandbox.ours(&[("HIPRTC_ROCM_PATH", folder.to_str().unwrap()), ("HIPRTC_MODE", "plain")]);
    let (major, minor) = (ROCM.version.major, ROCM.version.minor);
    sandbox.write(
        "version.py",
        format!("cuda = None\nhip: Optional[str] = '{major}.{minor}.11-abc'\n"),
    );
    expect(&mut ours, 11);
    sandbox.write(
        "share/hip/version",
        format!("HIP_VERSION_MAJOR={major}\nHIP_VERSION_MINOR={minor}\nHIP_VERSION_PATCH=12\n"),
    );
    expect(&mut ours, 12);
    ours.set_variable("HIPRTC_HIP_VERSION", &format!("{major}.{minor}.13"));
    expect(&mut ours, 13);
}

#[test]
fn a_missing_or_old_rocm_is_named_with_what_to_install() {
    let sandbox = Sandbox::new();
    let old = installation(&sandbox, "old", "5.7.1");
    let broken = with_patch(&sandbox, "broken", 1);
    fs::read_dir(&broken)
        .unwrap()
        .flatten()
        .filter(|file| file.file_name().to_string_lossy().contains("comgr"))
        .for_each(|file| {
            fs::remove_file(file.path()).unwrap();
            fs::write(file.path(), "not a library").unwrap();
        });
    let cases = [
        (sandbox.path("work"), "no libamd_comgr"),
        (old, "HIP 5.7.1 is too old"),
        (broken, "cannot use"),
    ];
    for (folder, words) in cases {
        let folder = folder.to_str().unwrap();
        let failed = sandbox.ours(&[("HIPRTC_ROCM_PATH", folder)]).compile(&Job::fresh());
        let failed = failed.fails(COMPILATION, words).fails(COMPILATION, folder);
        assert!(words == "cannot use" || failed.log.contains("Install ROCm"));
    }
}

#[test]
fn with_no_target_the_current_device_is_used() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[("LD_LIBRARY_PATH", FAKE_RUNTIME.to_str().unwrap())]);
    let job = Job::fresh().target("");
    ours.compile(&job).fails(COMPILATION, "--offload-arch");
    for gpu in ["gfx90a:sramecc+:xnack-", "gfx1100"] {
        ours.set_variable("FAKE_GPU", gpu);
        assert_eq!(hiprtc::inspect(&ours.compile(&job).ok().code).unwrap()[0].target, gpu);
    }
}
