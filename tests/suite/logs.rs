//! Logs speak of the user's own names and lines.

use crate::support::*;

#[test]
fn diagnostics_have_the_users_names_on_every_path() {
    let sandbox = Sandbox::new();
    let (mut ours, mut plain) = (sandbox.ours(&[]), sandbox.plain());
    ours.warm(&sandbox, &Job::new("__device__ int x = UNIQUE;"));
    let cases = [
        (Job::new("\n\n  int a = 1; oops"), "mine.cu:3:14: error: "),
        (
            Job::new("#include \"dir/a.h\"").header("dir/a.h", "\n#warning w"),
            "In file included from mine.cu:1:\ndir/a.h:2:2: warning: ",
        ),
        (Job::new("#define __forceinline__ other"), "\nhiprtc_runtime.h:"),
        (
            Job::new("#define MINE 2").with(&["-DMINE=1"]),
            "\n<command line>: note: previous definition",
        ),
        (Job::new("__global__ void k() { atomicAdd(1); }"), "hiprtc_runtime.h:"),
        (
            Job::new("").with(&["-include", "absent.h"]),
            "<command line>: fatal error: 'absent.h' file not found",
        ),
        (Job::new("namespace open {").expression("x"), "mine.cu:1:16: note: to match"),
        (Job::new("__global__ void k() { asm(\"nonsense\"); }"), "mine.cu:1:"),
    ];
    for (job, words) in cases {
        let compiled = ours.compile(&job);
        assert!(compiled.log.contains(words), "{}", compiled.log);
        assert!(
            ["/proc", "/tmp", "/hiprtc", "<built-in>", "unused.o"]
                .iter()
                .all(|ours| !compiled.log.contains(ours)),
            "{}",
            compiled.log
        );
        compiled.assert_same(&plain.compile(&job));
    }
}

/// Our own lines, which have no place in the source.
fn advice(compiled: &Compiled) -> Vec<&str> {
    assert_eq!(compiled.status, COMPILATION, "{}", compiled.log);
    compiled.log.lines().filter(|line| line.starts_with("note: ")).collect()
}

#[test]
fn known_causes_get_one_line_of_advice() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let shuffle = Job::new("__global__ void k(int* x) { *x = __shfl_down_sync(~0u, *x, 1); }");
    let sync = ["-DHIP_ENABLE_WARP_SYNC_BUILTINS"];
    let index = Job::new("__global__ void k(int* x) { *x = threadIdx.x; }");
    let cases = [
        (Job::new("#include <vector>").with(&["-nostdinc++"]), "libstdc++-dev"),
        (Job::new("#include <rocrand/rocrand_xorwow.h>"), "package rocrand-dev"),
        (index.clone().with(&["-nocudalib"]), "-nocudalib and -nogpulib leave out"),
        (shuffle.clone().with(&sync), "write ~0ull"),
        (shuffle, if ROCM.version.major < 7 { sync[0] } else { "write ~0ull" }),
    ];
    for (job, words) in cases {
        let compiled = ours.compile(&job);
        assert!(
            matches!(advice(&compiled)[..], [note] if note.contains(words)),
            "{}",
            compiled.log
        );
    }
    let cured = Job::new("__global__ void k(int* x) { *x = __shfl_down_sync(~0ull, *x, 1); }");
    ours.compile(&cured.with(&sync)).ok();
    for source in
        ["#include <mine.h>", "struct a {}; struct a {};", "oops; // error: 'cmath' file not found"]
    {
        assert_eq!(advice(&ours.compile(&Job::new(source))), [""; 0]);
    }
}

#[test]
fn a_header_of_rocms_gets_its_folder_or_its_package() {
    let sandbox = Sandbox::new();
    let root = sandbox.path("rocm");
    std::fs::create_dir_all(root.join("lib")).unwrap();
    link_comgr_into(&root.join("lib"));
    let builtins = format!("libhiprtc-builtins.so.{}", ROCM.version.major);
    std::os::unix::fs::symlink(ROCM.folder.join(&builtins), root.join("lib").join(builtins))
        .unwrap();
    let version = ROCM.version.to_string();
    let mut ours = sandbox
        .ours(&[("HIPRTC_ROCM_PATH", root.to_str().unwrap()), ("HIPRTC_HIP_VERSION", &version)]);
    let job = Job::new("#include <hip/hip_fp2.h>");
    ours.compile(&job)
        .fails(COMPILATION, "note: 'hip/hip_fp2.h' comes with ROCm's package hip-dev");
    sandbox.write("../rocm/include/hip/hip_fp2.h", "");
    let option = format!("-I{}", root.join("include").display());
    ours.compile(&job).fails(COMPILATION, &format!("is installed; add the option {option}\n"));
    ours.compile(&job.with(&[option])).ok();
}

#[test]
fn a_programs_own_standard_name_is_pointed_out() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let own = "namespace std { template <class T> struct remove_reference { typedef T type; }; }";
    for source in [format!("{own}\n#include <utility>"), format!("#include <utility>\n{own}")] {
        for library in ["", "-nostdinc++"] {
            let compiled = ours.compile(&Job::new(&source).with(&[library]));
            compiled.fails(COMPILATION, "note: the program declares its own 'remove_reference'");
        }
    }
}
