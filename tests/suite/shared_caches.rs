//! Cache folders that are only read, or that several users write to.

use crate::support::*;
use hiprtc::ServedBy::*;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

#[test]
fn a_read_only_folder_serves_the_same_rocm_in_another_place() {
    let sandbox = Sandbox::new();
    let job = Job::new("#include <v.h>").with(&["-I."]);
    sandbox.write("v.h", "__device__ int v = 1;");
    let first = sandbox.ours(&[]).compile(&job).ok();
    sandbox.dismiss_the_workers();
    let listing = || ["hiprtc-result", "hiprtc-note"].map(|kind| sandbox.entries(kind));
    let before = listing();

    symlink(&ROCM.folder, sandbox.path("moved")).unwrap();
    fs::rename(sandbox.write("copy.h", "__device__ int v = 1;"), sandbox.path("work/v.h")).unwrap();
    let (folders, moved) =
        (format!("/absent:{}", sandbox.cache().display()), sandbox.path("moved"));
    let mut other = sandbox.ours(&[
        ("HIPRTC_CACHE_DIR", sandbox.path("other").to_str().unwrap()),
        ("HIPRTC_READONLY_CACHE", &folders),
        ("HIPRTC_ROCM_PATH", moved.to_str().unwrap()),
    ]);
    other.compile(&job).by(Cache).assert_same(&first);
    assert!(!other.compile(&Job::fresh()).ok().is_hit());
    sandbox.write("v.h", "__device__ int v = 2;");
    assert_ne!(other.compile(&job).ok().code, first.code);
    assert_eq!(listing(), before);
}

const FIRST: u32 = 61001;
const SECOND: u32 = 61002;

/// A sandbox whose cache folder has mode 1777, and a copy of the command that any user can reach.
fn open_to_all() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.cache()).unwrap();
    for folder in [sandbox.cache(), sandbox.path("tmp")] {
        fs::set_permissions(folder, Permissions::from_mode(0o1777)).unwrap();
    }
    sandbox.copy_of_hiprtc();
    sandbox
}

fn hiprtc_as(user: u32, sandbox: &Sandbox, arguments: &[&str]) -> Command {
    let mut command = sandbox.command(sandbox.path("hiprtc"));
    command.args(arguments).uid(user).gid(user);
    command.env("HIPRTC_CACHE_DIR", sandbox.cache()).env("HIPRTC_LOG", "1");
    command
}

/// Compiles `a.cu`, and gives the log's line.
fn compile_as(user: u32, sandbox: &Sandbox, value: usize, size_limit: &str) -> String {
    let arguments = ["compile", "a.cu", "-t", "gfx90a", "-o", "-", &format!("-DSEED={value}")];
    text(&succeed(hiprtc_as(user, sandbox, &arguments).env("HIPRTC_CACHE_SIZE", size_limit)).stderr)
}

#[test]
#[ignore = "only root can act as two users"]
fn the_second_user_of_a_sticky_folder_gets_entries_of_their_own() {
    let sandbox = open_to_all();
    let compile = |user, value| compile_as(user, &sandbox, value, "2G");
    #[track_caller]
    fn says(log: String, words: &str) {
        assert!(log.contains(words), "{log}");
    }
    sandbox.write("a.cu", "#include \"v.h\"\n__device__ int v = V + SEED;");
    sandbox.write("v.h", "#define V 1");
    compile(FIRST, 0);
    says(compile(SECOND, 0), "cache hit");

    // The first user's result has gone stale, and its file cannot be replaced.
    for header in ["#define V 2", "#define V 3"] {
        sandbox.write("v.h", header);
        says(compile(SECOND, 0), "miss: a file changed");
        says(compile(SECOND, 0), "cache hit");
    }

    // Nor can the note of recent requests.
    let mut values = 1..;
    wait_until("the second user's requests are remembered", || {
        let value = values.next().unwrap();
        assert!(value < 10);
        compile(SECOND, value).contains(&format!("-DSEED={} became", value - 1)) && value > 1
    });
}

#[test]
#[ignore = "only root can act as two users"]
fn one_users_old_entries_make_room_for_anothers_new_ones() {
    let sandbox = open_to_all();
    sandbox.write(
        "a.cu",
        "struct Table { int x; char rest[300000]; }; __device__ Table t = {SEED + 1};",
    );
    let compile = |user, value, size_limit| {
        let log = compile_as(user, &sandbox, value, size_limit);
        sandbox.dismiss_the_workers();
        log
    };
    (0..4).for_each(|value| drop(compile(FIRST, value, "1500K")));
    // The first user's entries alone are over this limit.
    compile(SECOND, 4, "1000K");
    assert!(compile(SECOND, 4, "1000K").contains("cache hit"));
    let sizes =
        || sandbox.entries("hiprtc-result").into_iter().map(|f| f.metadata().unwrap().len());
    assert!(sizes().sum::<u64>() <= 1_000_000);
    assert!(compile(FIRST, 0, "1500K").contains("miss: new request"));

    succeed(&mut hiprtc_as(SECOND, &sandbox, &["cache", "clear"]));
    assert_eq!(sizes().sum::<u64>(), 0);
}
