//! Read-only folders and Redis.

use crate::support::*;
use hiprtc::ServedBy::*;
use redis::Commands;
use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::process::{Child, Stdio};

const PASSWORD: &str = "open-sesame";

/// A process with a cache folder of its own, as on another machine.
fn machine(sandbox: &Sandbox, name: &str, variables: &[(&str, &str)]) -> Driver {
    let cache = sandbox.path(name);
    sandbox.ours(
        &[&[("HIPRTC_CACHE_DIR", cache.to_str().unwrap()), ("HIPRTC_LOG", "1")], variables]
            .concat(),
    )
}

#[test]
fn a_read_only_folder_serves_the_same_rocm_in_another_place() {
    let sandbox = Sandbox::new();
    let job = Job::new("#include <v.h>").with(&["-I."]);
    sandbox.write("v.h", "__device__ int v = 1;");
    let first = sandbox.ours(&[]).compile(&job).ok();
    wait_until("the workers leave", || sandbox.workers().is_empty());
    let listing = || ["hiprtc-result", "hiprtc-note"].map(|kind| sandbox.entries(kind));
    let before = listing();

    symlink(&ROCM.folder, sandbox.path("moved")).unwrap();
    fs::rename(sandbox.write("copy.h", "__device__ int v = 1;"), sandbox.path("work/v.h")).unwrap();
    let (folders, moved) =
        (format!("/absent:{}", sandbox.cache().display()), sandbox.path("moved"));
    let variables =
        [("HIPRTC_READONLY_CACHE", &*folders), ("HIPRTC_ROCM_PATH", moved.to_str().unwrap())];
    let mut other = machine(&sandbox, "other", &variables);
    other.compile(&job).by(Cache).assert_same(&first);
    other.compile(&Job::fresh()).by(PrecompiledHeader);
    sandbox.write("v.h", "__device__ int v = 2;");
    assert_ne!(other.compile(&job).ok().code, first.code);
    assert_eq!(listing(), before);
}

struct Server {
    process: Child,
    url: String,
}

impl Server {
    fn start(sandbox: &Sandbox) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = sandbox.command("redis-server");
        command.args([
            "--bind",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "--requirepass",
            PASSWORD,
            "--save",
            "",
        ]);
        let process = command.stdout(Stdio::null()).spawn();
        let server = Self {
            process: process.expect("install redis-server"),
            url: format!("redis://:{PASSWORD}@127.0.0.1:{port}"),
        };
        wait_until("Redis listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        server
    }

    fn connect(&self) -> redis::Connection {
        redis::Client::open(&*self.url).unwrap().get_connection().unwrap()
    }

    fn keys(&self) -> Vec<String> {
        self.connect().keys("hiprtc:*").unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
fn a_fleet_shares_results_that_pass_the_same_checks() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let fleet = |name| machine(&sandbox, name, &[("HIPRTC_REMOTE_CACHE", &server.url)]);
    let job = Job::new("#include <v.h>").with(&["-I."]);
    sandbox.write("v.h", "__device__ int v = 1;");
    let first = fleet("a").compile(&job).ok();
    wait_until("it is uploaded", || server.keys().len() == 1);
    sandbox.settle();
    let mut second = fleet("b");
    second.compile(&job).by(RemoteCache).assert_same(&first);
    second.compile(&job).by(Cache);

    let _: usize = server.connect().setrange(&server.keys()[0], 100, "damage").unwrap();
    fleet("c").compile(&job).by(Plain).assert_same(&first);
    sandbox.settle();
    sandbox.write("v.h", "__device__ int v = 2;");
    assert_ne!(fleet("d").compile(&job).by(Plain).code, first.code);
}

#[test]
fn a_bad_server_never_fails_a_compile_and_no_password_is_shown() {
    let sandbox = Sandbox::new();
    let full = Server::start(&sandbox);
    redis::cmd("CONFIG").arg(&["SET", "maxmemory", "1"]).exec(&mut full.connect()).unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url =
        |listener: &TcpListener| format!("redis://:{PASSWORD}@{}", listener.local_addr().unwrap());
    let absent = url(&TcpListener::bind("127.0.0.1:0").unwrap());
    let urls = [
        full.url.clone(),
        full.url.replace(PASSWORD, "open-sesame-2"),
        url(&silent),
        absent,
        format!("nonsense://{PASSWORD}"),
    ];
    for url in &urls {
        let mut ours = machine(&sandbox, "cache", &[("HIPRTC_REMOTE_CACHE", url)]);
        let logs: String = (0..3).map(|_| ours.compile(&Job::fresh()).ok().log).collect();
        let doctor = sandbox
            .hiprtc(&["doctor"])
            .env("HIPRTC_REMOTE_CACHE", url)
            .env("HIPRTC_MODE", "plain")
            .output()
            .unwrap();
        let shown = [logs, ours.errors(), text(&doctor.stdout), text(&doctor.stderr)].concat();
        assert!(shown.contains("remote cache") && !shown.contains(PASSWORD), "{shown}");
    }
    assert!(full.keys().is_empty());
    silent.set_nonblocking(true).unwrap();
    assert_eq!(
        silent.incoming().map_while(Result::ok).count(),
        2,
        "one wait for the compiles, and the doctor's"
    );
}
