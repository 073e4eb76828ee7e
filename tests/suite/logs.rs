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

#[test]
fn known_causes_get_one_line_of_advice() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    ours.compile(&Job::new("#include <vector>").with(&["-nostdinc++"]))
        .fails(COMPILATION, "note: no C++ library headers");
    assert!(
        !ours
            .compile(&Job::new("#include <mine.h>"))
            .fails(COMPILATION, "not found")
            .log
            .contains("note: ")
    );
    let standard = ours.compile(&Job::new("#include <cstdint>\n#include <type_traits>"));
    if ROCM.version.major < 7 {
        standard.fails(COMPILATION, "note: standard headers clash");
    } else {
        standard.ok();
    }
}
