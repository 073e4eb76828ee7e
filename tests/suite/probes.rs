//! What we assume about the compiler is probed, and turned off where it does not hold.

use crate::support::*;
use hiprtc::ServedBy::*;
use std::fs;

#[test]
fn every_probe_passes_on_this_rocm() {
    let report = text(&succeed(&mut Sandbox::new().hiprtc(&["doctor"])).stdout);
    assert!(report.contains("ok    probes"), "{report}");
}

/// A ROCm whose compiler always has `option`. It gives the folder.
fn odd_rocm(sandbox: &Sandbox, option: &str) -> String {
    let folder = sandbox.path("odd/lib");
    fs::create_dir_all(&folder).unwrap();
    let rocm = hiprtc::internal::context::current().unwrap().rocm;
    let [comgr, header] =
        [rocm.comgr, rocm.header_library].map(|path| std::path::PathBuf::from(path.to_string()));
    let flags = [
        &format!("-DEXTRA={option:?}"),
        &format!("-Wl,--no-as-needed,-rpath,{},{}", ROCM.folder.display(), comgr.display()),
        "-shared",
        "-fPIC",
    ];
    let built =
        build_c("odd_comgr.c", &format!("odd-{}.so", blake3::hash(option.as_bytes())), &flags);
    fs::copy(built, folder.join(comgr_name() + ".9")).unwrap();
    std::os::unix::fs::symlink(&header, folder.join(header.file_name().unwrap())).unwrap();
    sandbox.path("odd").to_str().unwrap().into()
}

#[test]
fn a_newer_compiler_is_probed_once_and_keeps_its_fast_paths() {
    let sandbox = Sandbox::new();
    let variables = [("HIPRTC_HIP_VERSION", "99.0.1")];
    let job = Job::new("#include <a>\n__device__ int a = UNIQUE;").header("a", "");
    let mut ours = sandbox.ours(&variables);
    ours.compile(&job.unique()).ok();
    ours.compile(&job.unique()).ok().by(Preamble);
    drop(ours);
    sandbox.dismiss_the_workers();
    let notes = sandbox.entries("hiprtc-note");
    assert!(!notes.is_empty());
    // A second probe would replace its note with a new file.
    let inodes = || {
        notes
            .iter()
            .map(|note| std::os::unix::fs::MetadataExt::ino(&note.metadata().unwrap()))
            .collect::<Vec<_>>()
    };
    let before = inodes();
    sandbox.ours(&[variables[0], ("HIPRTC_CACHE", "0")]).compile(&job.unique()).ok();
    assert_eq!(before, inodes());
}

#[test]
fn a_failed_probe_turns_off_what_rests_on_it() {
    // The first hides the clock from us, and the second makes all units' ids the same.
    for (option, probe) in [("-D__TIME__=0", "the clock"), ("-cuid=other", "the unit id")] {
        let sandbox = Sandbox::new();
        let folder = odd_rocm(&sandbox, option);
        let variables = [("HIPRTC_ROCM_PATH", &*folder), ("HIPRTC_HIP_VERSION", "99.0.1"), LOG];
        let doctor = sandbox.hiprtc(&["doctor"]).envs(variables).output().unwrap();
        assert!(text(&doctor.stdout).contains(&format!("these fail: {probe}")), "{doctor:?}");

        let (mut ours, job) = (sandbox.ours(&variables), Job::fresh().with(&["-fgpu-rdc"]));
        ours.compile(&job).ok().by(Plain);
        assert!(
            ours.errors().contains(&format!("fails the probe of {probe}")),
            "{}",
            ours.errors()
        );
        assert_eq!(ours.compile(&job).is_hit(), probe != "the clock");
    }
}
