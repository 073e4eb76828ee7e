//! The exports, the headers and the C suite.

use crate::support::*;
use object::Object;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

fn exports(library: &Path) -> BTreeSet<String> {
    use object::ObjectSymbol;
    let bytes = fs::read(library).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let defined =
        elf.dynamic_symbols().filter(|symbol| symbol.is_definition() && symbol.is_global());
    defined.map(|symbol| symbol.name().unwrap().into()).collect()
}

fn declared(header: &str) -> BTreeSet<String> {
    let text = fs::read(project("include").join(header)).unwrap();
    let tokens: Vec<_> = hiprtc::internal::cxx::tokens(&text).map(|token| token.text).collect();
    tokens
        .windows(2)
        .filter(|pair| pair[0].starts_with(b"hiprtc") && pair[1] == b"(")
        .map(|pair| crate::support::text(pair[0]))
        .collect()
}

#[test]
fn the_exports_are_exactly_what_the_headers_declare() {
    let (standard, extensions) = (declared("hip/hiprtc.h"), declared("hiprtc_ext.h"));
    let mut ours = exports(&OURS.join("libhiprtc.so"));
    assert!(ours.remove("__gmon_start__"), "it tells us of each library that is loaded");
    assert_eq!(ours, &standard | &extensions);
    let amds = exports(&amd_library()).into_iter().filter(|name| name.starts_with("hiprtc"));
    assert_eq!(standard, amds.collect());
}

#[test]
fn the_headers_are_valid_c99_and_cxx() {
    for (compiler, language, standard) in [("cc", "c", "-std=c99"), ("c++", "c++", "-std=c++11")] {
        let mut command = Command::new(compiler);
        command.args([
            "-fsyntax-only",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-pedantic",
            standard,
            "-x",
            language,
            "-I",
        ]);
        succeed(command.arg(project("include")).arg(project("include/hiprtc_ext.h")));
    }
}

#[test]
fn the_same_c_binaries_pass_on_both_libraries() {
    let mut programs = vec![build_against_amd("suite.c", "suite", &[])];
    programs.extend(amd_headers().map(|folder| {
        // With this macro our header gives way to AMD's.
        let flags = ["-D__HIP_PLATFORM_AMD__", "-isystem", folder.to_str().unwrap(), "-w"];
        build_against_amd("suite.c", "suite-amd", &flags)
    }));
    let sandbox = Sandbox::new();
    for program in programs {
        succeed(sandbox.on_amds(&program).envs(fake_gpu()));
        let ours = succeed(sandbox.on_ours(&program).arg("ours"));
        assert_eq!(
            text(&ours.stdout) + &text(&ours.stderr),
            "",
            "nothing is printed unless asked for"
        );
    }
}
