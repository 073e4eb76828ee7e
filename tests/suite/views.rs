//! A worker sees what its host sees at that compile, and may do no more.

use crate::case::stored;
use crate::support::*;
use hiprtc::ServedBy::*;
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

const NOBODY: &str = "61001";

/// Runs `test` on a host with a shared supervisor, and on one with a private supervisor. Each has
/// compiled once, and any user can run its worker.
fn for_each_host(test: impl Fn(&Sandbox, &mut Driver)) {
    for shares in ["1", "0"] {
        let sandbox = Sandbox::new();
        fs::set_permissions(sandbox.mark(), Permissions::from_mode(0o755)).unwrap();
        let worker = sandbox.copy_of_hiprtc();
        let variables =
            [("HIPRTC_SHARE_WORKERS", shares), ("HIPRTC_WORKER", worker.to_str().unwrap())];
        let mut host = sandbox.ours(&variables);
        host.compile(&Job::fresh()).ok().by(Plain);
        test(&sandbox, &mut host);
    }
}

fn including(path: &str) -> Job {
    Job::new(format!("#include \"{path}\"\n__device__ int stored = VALUE, other = UNIQUE;"))
}

#[test]
#[ignore = "only root can give up its rights"]
fn a_host_that_gives_up_its_rights_has_no_worker_that_keeps_them() {
    for change in [
        &["setuid", NOBODY][..],
        &["seteuid", NOBODY],
        &["setfsuid", NOBODY],
        &["drop capabilities"],
    ] {
        for_each_host(|sandbox, host| {
            let secret = sandbox.write("secret.h", "#define VALUE 1");
            std::os::unix::fs::chown(&secret, Some(61002), None).unwrap();
            fs::set_permissions(&secret, Permissions::from_mode(0o600)).unwrap();
            let job = including(secret.to_str().unwrap());
            let allowed = job.unique();
            host.compile(&allowed).ok();
            host.change(change);
            host.compile(&Job::fresh()).ok().by(Plain);
            for job in [job.unique(), allowed] {
                host.compile(&job).fails(COMPILATION, "Permission denied");
            }
        });
    }
}

#[test]
#[ignore = "only root can make a mount namespace"]
fn a_host_that_enters_a_mount_namespace_gets_its_headers() {
    for_each_host(|sandbox, host| {
        let [old, new] =
            [1, 2].map(|n| sandbox.write(&format!("{n}.h"), format!("#define VALUE {n}")));
        let job = including(old.to_str().unwrap());
        assert_eq!(stored(&host.compile(&job.unique()).ok()), [1]);
        host.change(&["mount", new.to_str().unwrap(), old.to_str().unwrap()]);
        assert_eq!(stored(&host.compile(&job.unique()).ok()), [2]);
    });
}

#[test]
#[ignore = "only root can act as two users"]
fn a_working_folder_under_a_closed_one_serves() {
    for_each_host(|sandbox, host| {
        sandbox.write("closed/open/a.h", "#define VALUE 1");
        fs::set_permissions(sandbox.path("work/closed"), Permissions::from_mode(0o700)).unwrap();
        host.change_folder(&sandbox.path("work/closed/open"));
        host.change(&["setuid", NOBODY]);
        for path in [Plain, Preamble] {
            host.compile(&including("a.h").with(&["-I."]).unique()).ok().by(path);
        }
    });
}

#[test]
fn a_raised_limit_on_the_stack_counts() {
    for_each_host(|sandbox, host| {
        let usual = getrlimit(Resource::Stack);
        prlimit(Some(host.id()), Resource::Stack, Rlimit { current: Some(1 << 30), ..usual })
            .unwrap();
        let deep = format!("__global__ void k(int* x) {{ *x = {}*x; }}", "!".repeat(20_000));
        host.compile(&Job::new(&deep)).ok();
        sandbox.plain().compile(&Job::new(&deep)).fails(COMPILATION, "the compiler crashed");
    });
}

#[test]
fn paths_that_name_the_process_itself_lead_to_the_host() {
    for_each_host(|sandbox, host| {
        for (value, folder) in [(1, "/proc/self/fd"), (2, "/dev/fd"), (3, "/proc/self/fd")] {
            let header = sandbox.write(&format!("{value}/a.h"), format!("#define VALUE {value}"));
            let descriptor = host.change(&["open", header.parent().unwrap().to_str().unwrap()]);
            let job = including("a.h").with(&[format!("-I{folder}/{descriptor}")]);
            for _ in 0..2 {
                assert_eq!(stored(&host.compile(&job.unique()).ok()), [value]);
            }
        }
    });
}

#[test]
fn a_host_that_enters_a_sandbox_gets_a_worker_inside_it() {
    for_each_host(|sandbox, host| {
        let writing =
            |file| Job::fresh().with(&["-Xclang", "-serialize-diagnostic-file", "-Xclang", file]);
        for change in ["no new privileges", "seccomp"] {
            host.change(&[change]);
            host.compile(&Job::fresh()).ok().by(Plain);
        }
        host.compile(&writing("before")).ok();
        // Landlock shows in no file of `/proc`.
        host.change(&["forbid new files"]);
        host.compile(&writing("after"));
        host.compile(&Job::fresh()).ok().by(Plain);
        assert!(sandbox.path("work/before").exists() && !sandbox.path("work/after").exists());
    });
}

#[test]
fn a_supervisor_inside_a_sandbox_serves_nobody_outside() {
    let sandbox = Sandbox::new();
    let [mut inside, mut outside] = [(); 2].map(|()| sandbox.ours(&[LOG]));
    inside.change(&["no new privileges"]);
    outside.change(&["no new privileges"]);
    inside.change(&["forbid new files"]);
    inside.compile(&Job::fresh()).ok().by(Plain);
    outside.compile(&Job::fresh()).ok().by(Plain);
    assert!(!inside.errors().contains("not shared") && outside.errors().contains("not shared"));
}

#[test]
#[ignore = "only root can act as two users"]
fn another_user_is_hung_up_on_and_is_not_trusted() {
    let sandbox = Sandbox::new();
    sandbox.ours(&[]).compile(&Job::fresh()).ok();
    let address = crate::sharing::address(&sandbox);
    fn as_nobody<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        let user = rustix::process::Uid::from_raw(NOBODY.parse().unwrap());
        let work =
            || rustix::thread::set_thread_res_uid(user, user, user).map(|()| work()).unwrap();
        std::thread::scope(|scope| scope.spawn(work).join().unwrap())
    }
    let mut socket = as_nobody(|| UnixStream::connect_addr(&address).unwrap());
    // The same user would be told why this greeting fails.
    let _ = socket.write_all(&[&1_u64.to_le_bytes()[..], &[2]].concat());
    assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0);

    sandbox.dismiss_the_workers();
    let bind = || as_nobody(|| UnixListener::bind_addr(&address).ok());
    let _stranger = wait_for("the address is free", bind);
    let mut host = sandbox.ours(&[LOG]);
    host.compile(&Job::fresh()).ok().by(Plain);
    assert!(host.errors().contains("belongs to another user"), "{}", host.errors());
}
