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
        (Job::new("#include <cuda_fp16.h>"), "HIP has <hip/hip_fp16.h>"),
        (Job::new("#include <cooperative_groups/reduce.h>"), "<hip/hip_cooperative_groups.h>"),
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
    let builtins = versioned("libhiprtc-builtins");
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
fn a_programs_own_standard_name_or_integer_type_is_pointed_out() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let own_trait =
        "namespace std { template <class T> struct remove_reference { typedef T type; }; }";
    for (name, header, own) in [
        ("remove_reference", "utility", own_trait),
        ("int64_t", "cstdint", "typedef long long int64_t;"),
    ] {
        let include = format!("#include <{header}>");
        for source in [format!("{own}\n{include}"), format!("{include}\n{own}")] {
            for library in ["", "-nostdinc++"] {
                let compiled = ours.compile(&Job::new(&source).with(&[library]));
                compiled
                    .fails(COMPILATION, &format!("note: the program declares its own '{name}'"));
            }
        }
    }
}

#[test]
fn a_warp_size_that_must_be_constant_gets_advice_on_rocm_7() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    for body in [
        "constexpr int lanes = warpSize;",
        "__shared__ float partial[warpSize];",
        "static_assert(LANES > 1, \"\");",
        "Tile<warpSize> tile;",
        "switch (n) { case warpSize: break; }",
    ] {
        let source = format!(
            "#define LANES warpSize\ntemplate <int> struct Tile {{}};\n__global__ void k(int n) {{ {body} }}"
        );
        let compiled = ours.compile(&Job::new(source));
        match ROCM.version.major {
            6 => compiled.ok(),
            _ => compiled.fails(COMPILATION, "note: since ROCm 7, 'warpSize' is no constant"),
        };
    }
}

#[test]
fn a_redirected_log_reaches_the_hosts_own_stream() {
    let sandbox = Sandbox::new();
    sandbox.write("k.hip", "#warning shown\n#ifdef FAIL\n#error shown\n#endif");
    for (option, words) in [("-DA", "warning: shown"), ("-DFAIL", "error: shown")] {
        let mut command = sandbox.hiprtc(&["compile", "k.hip", "-t", "gfx90a", option]);
        assert!(
            text(&command.env("AMD_COMGR_REDIRECT_LOGS", "stdout").output().unwrap().stdout)
                .contains(words)
        );
    }
    let mut host = sandbox.ours(&[("AMD_COMGR_REDIRECT_LOGS", "stderr")]);
    host.compile(&Job::new("#error shown")).fails(COMPILATION, "shown");
    host.set_variable("AMD_COMGR_EMIT_VERBOSE_LOGS", "1");
    host.compile(&Job::fresh()).ok();
    assert!(host.errors().contains("mine.cu:1:2: error: shown") && host.errors().contains("-cc1"));
}

#[test]
fn with_saved_temporary_files_the_debuggers_sources_are_on_disk() {
    use object::{Object, ObjectSection};
    let sandbox = Sandbox::new();
    let header = "__device__ int twice(int x) { return 2 * x; }";
    let job = Job::new("#include <sub/a.h>\n__global__ void k(int* x) { *x = twice(*x); }")
        .header("sub/a.h", header);
    for (name, worker) in [("mine.cu", ""), ("k<int>: odd", ""), ("/absent/mine.cu", "/absent")] {
        let job = job.clone().named(name).with(&["-gdwarf-5", "-cuid=a"]);
        let mut host = sandbox.ours(&[("AMD_COMGR_SAVE_TEMPS", "1"), ("HIPRTC_WORKER", worker)]);
        let code = host.compile(&job).ok().code;
        assert_same_machine_code(&code, &sandbox.plain().compile(&job).ok().code, name);
        let elf = object::File::parse(&code[..]).unwrap();
        let strings = text(elf.section_by_name(".debug_line_str").unwrap().data().unwrap());
        let names: Vec<_> = strings.split('\0').map(std::path::Path::new).collect();
        let paths = names.iter().flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        let texts: Vec<_> =
            paths.filter(|path| path.is_absolute()).flat_map(std::fs::read).collect();
        assert!(texts.contains(&job.source) && texts.contains(&header.into()), "{names:?}");
    }
}
