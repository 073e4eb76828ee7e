//! A hit is always what a fresh compile would give.

use crate::support::*;
use hiprtc::ServedBy::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::cell::RefCell;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::time::Duration;

/// Long enough that a cache which trusted the time stamps of old files would trust this one's.
const OLD: Duration = Duration::from_millis(3100);

struct CachingHost {
    ours: Driver,
    sandbox: Sandbox,
}

impl CachingHost {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        Self { ours: sandbox.ours(&[LOG]), sandbox }
    }

    /// Checks that `job` now sees this value, and then gets a hit.
    #[track_caller]
    fn sees(&mut self, job: &Job, value: u32) {
        let first = self.ours.compile(job).ok();
        assert!(text(&first.code).contains(&format!("value_{value}_")), "{:?}", first.served_by);
        self.ours.compile(job).by(Cache).assert_same(&first);
    }

    #[track_caller]
    fn never_hits(&mut self, job: &Job) {
        assert!((0..2).all(|_| !self.ours.compile(job).ok().is_hit()));
    }
}

/// A program that shows `VALUE` in the name of its kernel.
fn showing(opening: &str) -> Job {
    Job::new(format!(
        "{opening}\n#define NAME(v) value_##v##_\n#define SHOW(v) NAME(v)\n__global__ void SHOW(VALUE)() {{}}"
    ))
}

fn define(value: u32) -> String {
    format!("#define VALUE {value}\n")
}

#[test]
fn a_header_that_keeps_its_size_and_time_is_seen_to_change() {
    let mut host = CachingHost::new();
    let job = showing("#include <v.h>").with(&["-I."]);
    let header = host.sandbox.write("v.h", define(1));
    let time = fs::metadata(&header).unwrap().modified().unwrap();
    // The first change is to a new file, and the second to an old one.
    for (value, age) in [(1, Duration::ZERO), (2, OLD), (3, Duration::ZERO)] {
        fs::write(&header, define(value)).unwrap();
        File::open(&header).unwrap().set_modified(time).unwrap();
        std::thread::sleep(age);
        host.sees(&job, value);
    }
    assert!(host.ours.errors().contains("(miss: a file changed)"));
    fs::write(&header, define(3)).unwrap();
    host.ours.compile(&job).by(Cache);
    fs::remove_file(header).unwrap();
    host.ours.compile(&job).fails(COMPILATION, "not found");
}

#[test]
fn a_header_that_is_written_through_a_mapping_is_seen_to_change() {
    let mut host = CachingHost::new();
    let job = showing("#include <v.h>").with(&["-I."]);
    let mapping = Mapping::of(&host.sandbox.write("v.h", define(1)));
    mapping.set(14, b'2');
    std::thread::sleep(OLD);
    host.sees(&job, 2);
    mapping.set(14, b'3');
    host.sees(&job, 3);
}

#[test]
fn a_header_under_proc_self_is_the_users_like_any_other() {
    let mut host = CachingHost::new();
    for value in [1, 2] {
        host.sandbox.write("v.h", define(value));
        host.sees(&showing("#include <v.h>").with(&["-I/proc/self/cwd"]), value);
    }
    assert!(host.ours.errors().contains("the file is /proc/self/cwd/v.h"));
}

#[test]
fn a_header_that_changes_during_the_compile_is_not_trusted() {
    let mut host = CachingHost::new();
    let spin = "constexpr long spin() { long x = 0; while (x < 30000) x++; return x; }\n";
    let job =
        showing(&format!("#include <v.h>\n{spin}{}", "static_assert(spin(), \"\");\n".repeat(60)))
            .with(&["-I."]);
    host.sandbox.write("v.h", define(1));
    host.ours.begin(&job);
    host.sandbox.long_compile();
    fs::rename(host.sandbox.write("new.h", define(2)), host.sandbox.path("work/v.h")).unwrap();
    host.ours.finish(&job).ok();
    host.sees(&job, 2);
}

#[test]
fn a_new_file_that_hides_another_is_seen() {
    let mut host = CachingHost::new();
    let job = showing("#define WHERE <sub/v.h>\n#include WHERE")
        .with(&["-Ifirst", "-Isecond", "-Ithird"]);
    for (value, folder) in [(1, "third"), (2, "second"), (3, "first")] {
        host.sandbox.write(&format!("{folder}/sub/v.h"), define(value));
        host.sees(&job, value);
    }
    assert!(host.ours.errors().contains("(miss: a file appeared)"));
}

#[test]
fn a_has_include_that_turns_true_is_seen() {
    let mut host = CachingHost::new();
    let absolute = format!("\"{}\"", host.sandbox.path("work/b.h").display());
    for (name, file) in [("<a.h>", "a.h"), (&absolute, "b.h")] {
        let job =
            showing(&format!("#if __has_include({name})\n{}#else\n{}#endif", define(2), define(1)))
                .with(&["-I."]);
        host.sees(&job, 1);
        host.sandbox.write(file, "");
        host.sees(&job, 2);
    }
}

#[test]
fn paths_that_now_lead_elsewhere_are_seen() {
    let mut host = CachingHost::new();
    let job = showing("#include <v.h>").with(&["-Iinclude"]);
    let link = host.sandbox.path("work/include");
    for value in [1, 2] {
        let folder =
            host.sandbox.write(&format!("{value}/include/v.h"), define(value)).with_file_name("");
        let _ = fs::remove_file(&link);
        symlink(folder, &link).unwrap();
        host.sees(&job, value);
    }
    host.ours.change_folder(&host.sandbox.path("work/1"));
    host.sees(&job, 1);
}

#[test]
fn two_names_that_stop_being_one_file_are_seen() {
    let mut host = CachingHost::new();
    let header = "#pragma once\n#ifdef VALUE\n#undef VALUE\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n";
    let job = showing("#include <a.h>\n#include <b.h>").with(&["-I."]);
    symlink(host.sandbox.write("a.h", header), host.sandbox.path("work/b.h")).unwrap();
    host.sees(&job, 1);
    fs::rename(host.sandbox.write("c.h", header), host.sandbox.path("work/b.h")).unwrap();
    host.sees(&job, 2);
}

#[test]
fn files_that_options_and_the_assembler_name_are_seen() {
    let mut host = CachingHost::new();
    let incbin = Job::new(
        "__global__ void k() { asm volatile(\".pushsection .rodata\\n.incbin \\\"input\\\"\\n.popsection\"); }",
    );
    let embed =
        Job::new("__device__ char text[] = {\n#embed \"input\"\n};").with(&["--embed-dir=.", "-w"]);
    let (option, name) = (|value| format!("-DVALUE={value}"), |value| format!("value_{value}_"));
    type Text = fn(u32) -> String;
    let cases: [(Job, Text); 5] = [
        (showing("").with(&["-include", "input"]), define),
        (showing("").with(&["-imacros", "input"]), define),
        (showing("").with(&["--config=./input"]), option),
        (incbin, name),
        (embed, name),
    ];
    for (job, contents) in cases {
        for value in [1, 2] {
            host.sandbox.write("input", contents(value));
            host.sees(&job, value);
        }
    }
}

#[test]
fn the_environment_is_seen() {
    let mut host = CachingHost::new();
    let job = showing("#if __has_include(<v.h>)\n#include <v.h>\n#endif");
    for value in [1, 2] {
        host.ours.set_variable("HIPRTC_COMPILE_OPTIONS_APPEND", &format!("-DVALUE={value}"));
        host.sees(&job, value);
    }
    host.ours.set_variable("HIPRTC_COMPILE_OPTIONS_APPEND", "");
    for value in [3, 4] {
        let folder = host.sandbox.write(&format!("{value}/v.h"), define(value)).with_file_name("");
        host.ours.set_variable("CPATH", folder.to_str().unwrap());
        host.sees(&job, value);
    }
}

#[test]
fn the_clock_and_side_outputs_are_never_served_from_the_cache() {
    let mut host = CachingHost::new();
    host.ours.warm(&host.sandbox, &Job::new("__device__ int x = UNIQUE;"));
    for name in ["__DATE__", "__TIME__", "__TIMESTAMP__"] {
        host.never_hits(&Job::new(format!(
            "#define PASTE(a, b) a##b\n__device__ const char* when = PASTE(_, {});",
            &name[1..]
        )));
    }
    assert!(host.ours.errors().contains("(miss: not repeatable)"));
    for options in [
        &["-save-temps"][..],
        &["-Xclang", "-dependency-file", "-Xclang", "made.d", "-Xclang", "-MT", "-Xclang", "x"],
    ] {
        let job = Job::fresh().with(options);
        let files = || {
            fs::read_dir(host.sandbox.path("work"))
                .unwrap()
                .flatten()
                .map(|file| file.path())
                .collect::<Vec<_>>()
        };
        for _ in 0..2 {
            assert!(!host.ours.compile(&job).ok().is_hit() && !files().is_empty(), "{options:?}");
            files().iter().for_each(|file| fs::remove_file(file).unwrap());
        }
    }
}

#[test]
fn a_toolchain_that_is_upgraded_in_place_is_seen() {
    let sandbox = Sandbox::new();
    let name = versioned("libhiprtc-builtins");
    let library =
        sandbox.write(&format!("rocm/{name}"), fs::read(ROCM.folder.join(&name)).unwrap());
    link_comgr_into(library.parent().unwrap());
    let (folder, version) = (library.with_file_name(""), ROCM.version.to_string());
    let variables =
        [("HIPRTC_ROCM_PATH", folder.to_str().unwrap()), ("HIPRTC_HIP_VERSION", &version), LOG];
    let mut host = CachingHost { ours: sandbox.ours(&variables), sandbox };
    let job = showing(&format!(
        "#ifdef HIP_INCLUDE_HIP_HIP_COMMON_H\n{}#else\n{}#endif",
        define(1),
        define(2)
    ));
    host.ours.warm(&host.sandbox, &Job::new("__device__ int x = UNIQUE;"));
    host.sees(&job, 1);
    let upgraded = bstr::ByteSlice::replace(
        &fs::read(&library).unwrap()[..],
        "HIP_HIP_COMMON_H",
        "HIP_HIP_COMMON_X",
    );
    fs::write(&library, upgraded).unwrap();
    host.sees(&job, 2);
    assert!(host.ours.errors().contains("(miss: ROCm changed)"));
}

#[derive(Clone, Debug)]
enum Edit {
    Write { folder: u8, name: u8, value: u8 },
    Remove { folder: u8, name: u8 },
    RemoveFolder(u8),
    Folders(Vec<u8>),
    Define(u8),
    SearchPath(u8),
    InMemory(Option<u8>),
    Enter(bool),
}

fn edit() -> impl Strategy<Value = Edit> {
    let small = || 0..3_u8;
    prop_oneof![
        4 => (small(), 0..2_u8, small()).prop_map(|(folder, name, value)| Edit::Write { folder, name, value }),
        2 => (small(), 0..2_u8).prop_map(|(folder, name)| Edit::Remove { folder, name }),
        1 => small().prop_map(Edit::RemoveFolder),
        1 => prop::collection::vec(small(), 0..3).prop_map(Edit::Folders),
        1 => small().prop_map(Edit::Define),
        1 => small().prop_map(Edit::SearchPath),
        1 => prop::option::of(small()).prop_map(Edit::InMemory),
        1 => any::<bool>().prop_map(Edit::Enter),
    ]
}

#[test]
fn cached_and_uncached_compiles_agree_after_any_edits() {
    let source = "#if __has_include(<0.h>)\n#include <0.h>\n#endif\n#if __has_include(\"1.h\")\n#include \"1.h\"\n#endif\n\
        #include <end.h>\n__device__ int last = OPTION;";
    let header = |name: u8, value: u8| format!("__device__ int h{name} = {value} + OPTION;\n");
    let config = Config {
        cases: 4,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let paths = RefCell::new(Vec::new());
    let result = TestRunner::new(config).run(&prop::collection::vec(edit(), 25), |edits| {
        let sandbox = Sandbox::new();
        sandbox.write("inner/0/0.h", header(0, 9));
        let mut drivers = [sandbox.ours(&[]), sandbox.plain()];
        let (mut folders, mut option, mut in_memory) = (vec![0, 1], 0, None);
        for (count, edit) in edits.into_iter().enumerate() {
            match edit {
                Edit::Write { folder, name, value } => {
                    drop(sandbox.write(&format!("{folder}/{name}.h"), header(name, value)))
                }
                Edit::Remove { folder, name } => {
                    drop(fs::remove_file(sandbox.path(&format!("work/{folder}/{name}.h"))))
                }
                Edit::RemoveFolder(folder) => {
                    drop(fs::remove_dir_all(sandbox.path(&format!("work/{folder}"))))
                }
                Edit::Folders(list) => folders = list,
                Edit::Define(value) => option = value,
                Edit::SearchPath(folder) => {
                    drivers.iter_mut().for_each(|d| d.set_variable("CPATH", &folder.to_string()))
                }
                Edit::InMemory(value) => in_memory = value,
                Edit::Enter(inner) => drivers.iter_mut().for_each(|d| {
                    d.change_folder(&sandbox.path(if inner { "work/inner" } else { "work" }))
                }),
            }
            let options: Vec<_> = folders
                .iter()
                .map(|folder| format!("-I{folder}"))
                .chain([format!("-DOPTION={option}")])
                .collect();
            let job = in_memory
                .iter()
                .fold(Job::new(source).header("end.h", "").with(&options), |job, value| {
                    job.header("1.h", header(1, *value))
                });
            let [cached, uncached] = drivers.each_mut().map(|driver| driver.compile(&job).ok());
            cached.assert_same(&uncached);
            paths.borrow_mut().push(cached.served_by);
            if count % 5 == 0 {
                let variant = Job { source: format!("{source} // {count}").into(), ..job };
                let compiled = drivers[0].compile(&variant);
                compiled.assert_same(&uncached);
                paths.borrow_mut().push(compiled.served_by);
            }
            sandbox.settle();
        }
        Ok(())
    });
    result.unwrap();
    assert!(
        [Cache, Preamble, PrecompiledHeader]
            .iter()
            .all(|path| paths.borrow().contains(&Some(*path)))
    );
}
