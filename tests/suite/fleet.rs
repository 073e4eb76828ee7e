//! Machines that share results through Redis.

mod certificate;
mod server;

use crate::support::*;
use hiprtc::ServedBy::*;
use server::{PASSWORD, Server};
use std::io::Write;
use std::thread;
use std::time::Duration;

/// A process with a cache folder of its own.
fn machine(sandbox: &Sandbox, name: &str, url: &str, more: &[(&str, &str)]) -> Driver {
    let cache = sandbox.path(name);
    let variables =
        [("HIPRTC_CACHE_DIR", cache.to_str().unwrap()), ("HIPRTC_REMOTE_CACHE", url), LOG];
    sandbox.ours(&[&variables, more].concat())
}

/// Whether `hiprtc doctor` passes the server, and what it says of it.
fn doctor(sandbox: &Sandbox, url: &str, more: &[(&str, &str)]) -> (bool, String) {
    let mut command = sandbox.hiprtc(&["doctor", "--json"]);
    // With no ROCm, it makes no trial compile.
    command.env("HIPRTC_REMOTE_CACHE", url).env("HIPRTC_ROCM_PATH", "/proc/absent");
    let output = command.envs(more.iter().copied()).output().unwrap();
    assert_no_password(&(text(&output.stdout) + &text(&output.stderr)));
    let checks: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    let check = checks.iter().find(|check| check["name"] == "remote cache").unwrap();
    (check["ok"] == true, check["detail"].as_str().unwrap().into())
}

#[track_caller]
fn assert_no_password(shown: &str) {
    assert!(!shown.contains("sesame") && !shown.contains("open-"), "{shown}");
}

/// Compiles new programs until the log has `words`. An upload's failure comes with a later line.
#[track_caller]
fn compile_until_logged(machine: &mut Driver, words: &str) {
    let is_logged = (0..10).any(|_| {
        assert_no_password(&machine.compile(&Job::fresh()).ok().log);
        machine.errors().contains(words)
    });
    assert!(is_logged, "no {words:?} in:\n{}", machine.errors());
    assert_no_password(&machine.errors());
}

#[test]
fn each_machine_gets_all_that_the_others_compiled() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    let machine = |name| machine(&sandbox, name, &server.url(), &[]);
    let jobs: Vec<_> = (0..12).map(|_| Job::fresh()).collect();
    // Both end at once after their last compile.
    let mut compiled: Vec<_> = {
        let mut first = machine("a");
        jobs[..8].iter().map(|job| first.compile(job).ok()).collect()
    };
    compiled.extend(machine("b").batch(4, &jobs[8..]).0);
    server.wait_for_results(jobs.len());

    let mut third = machine("c");
    for (shared, compiled) in third.batch(3, &jobs).0.into_iter().zip(&compiled) {
        shared.ok().by(RemoteCache).assert_same(compiled);
    }
    third.compile(&jobs[0]).by(Cache);
    machine("a").compile(&jobs[11]).by(RemoteCache);
    assert_eq!(doctor(&sandbox, &server.url(), &[]), (true, format!("127.0.0.1:{}", server.port)));
    assert!(matches!(server.query(&["TTL", &server.results()[0]]), redis::Value::Int(2_000_000..)));
}

#[test]
fn a_shared_result_must_pass_the_same_checks_as_a_local_one() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    let machine = |name| machine(&sandbox, name, &server.url(), &[]);
    let job = Job::new("#include <v.h>").with(&["-I."]);
    sandbox.write("v.h", "__device__ int v = 1;");
    let first = machine("a").compile(&job).ok();
    server.wait_for_results(1);
    machine("b").compile(&job).by(RemoteCache).assert_same(&first);

    let name = &server.results()[0];
    server.query(&["SETRANGE", name, "100", "damage"]);
    let damaged = server.query(&["GET", name]);
    let again = machine("c").compile(&job).ok();
    assert!(!again.is_hit() && again.code == first.code);
    wait_until("it is replaced", || server.query(&["GET", name]) != damaged);
    sandbox.write("v.h", "__device__ int v = 2;");
    assert_ne!(machine("d").compile(&job).ok().code, first.code);
}

#[test]
fn sharing_goes_on_as_soon_as_a_restarted_server_is_back() {
    let sandbox = Sandbox::new();
    let mut server = Server::start(&sandbox, &[]);
    let [mut maker, mut taker] = ["a", "b"].map(|name| machine(&sandbox, name, &server.url(), &[]));
    let jobs = [(); 4].map(|()| Job::fresh());
    jobs[..3].iter().for_each(|job| drop(maker.compile(job).ok()));
    server.wait_for_results(3);
    taker.compile(&jobs[0]).by(RemoteCache);

    // The connections that both have kept are dead now.
    server.stop();
    server.resume();
    taker.compile(&jobs[1]).by(RemoteCache);
    maker.compile(&jobs[3]).ok();
    server.wait_for_results(4);

    server.stop();
    // This one fails, so that no upload of it is under way when the server returns.
    taker.compile(&Job::new("oops")).fails(COMPILATION, "oops");
    assert!(taker.errors().contains("unreachable: Connection refused"), "{}", taker.errors());
    server.resume();
    taker.compile(&jobs[2]).by(RemoteCache);
    taker.compile(&jobs[3]).by(RemoteCache);
}

#[test]
fn a_full_server_is_named_and_still_serves_what_it_has() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    let [mut first, mut second] =
        ["a", "b"].map(|name| machine(&sandbox, name, &server.url(), &[]));
    let job = Job::fresh();
    first.compile(&job).ok();
    server.wait_for_results(1);
    server.query(&["CONFIG", "SET", "maxmemory", "1"]);
    compile_until_logged(&mut second, "the server is full");
    second.compile(&job).by(RemoteCache);
    let (is_ok, detail) = doctor(&sandbox, &server.url(), &[]);
    assert!(!is_ok && detail.contains("the server is full"), "{detail}");
}

#[test]
fn the_log_and_the_doctor_name_each_refusal_and_no_password() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    server.query(&["ACL", "SETUSER", "reader", "on", &format!(">{PASSWORD}"), "~*", "+@read"]);
    let without_auth = server::serve(|mut client| {
        let echo = "-ERR unknown command 'AUTH', with args beginning with: 'open-ses'\r\n";
        let _ = client.write_all(echo.as_bytes());
        let _ = std::io::copy(&mut client, &mut std::io::sink());
    });
    let web_server = server::serve(|mut client| {
        let _ = client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
        let _ = std::io::copy(&mut client, &mut std::io::sink());
    });
    let cases = [
        (server.url().replace(PASSWORD, "open-sesame-2"), "refuses the password"),
        (server.url().replace(&format!(":{PASSWORD}@"), ""), "wants a password"),
        (server.url().replace("//:", "//reader:"), "refuses: NOPERM"),
        (server.url() + "/99", "DB index is out of range"),
        (server::url(without_auth), "refuses the password"),
        (server::url(web_server), "not that of a Redis server"),
        (server::url(server::free_port()), "unreachable"),
        (format!("nonsense://{PASSWORD}"), "must look like redis://"),
        (format!("redis://127.0.0.1:{}#{PASSWORD}@127.0.0.1", server.port), "percent-encoded"),
    ];
    let mut ours = machine(&sandbox, "a", "", &[]);
    for (url, words) in &cases {
        let (is_ok, detail) = doctor(&sandbox, url, &[]);
        assert!(!is_ok && detail.contains(words), "{url}: {detail}");
        ours.set_variable("HIPRTC_REMOTE_CACHE", url);
        compile_until_logged(&mut ours, &detail);
    }
    // A password that was wrong is not held against the right one.
    ours.set_variable("HIPRTC_REMOTE_CACHE", &server.url());
    let before = server.results().len();
    ours.compile(&Job::fresh()).ok();
    server.wait_for_results(before + 1);
}

#[test]
fn a_clusters_redirection_is_named() {
    let sandbox = Sandbox::new();
    let bus_ports = [(); 2].map(|()| server::free_port().to_string());
    let [asked, owner] = bus_ports
        .each_ref()
        .map(|port| Server::start(&sandbox, &["--cluster-enabled", "yes", "--cluster-port", port]));
    owner.query(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    asked.query(&["CLUSTER", "MEET", "127.0.0.1", &owner.port.to_string(), &bus_ports[1]]);
    wait_until("the nodes have met", || {
        format!("{:?}", asked.query(&["CLUSTER", "INFO"])).contains("cluster_state:ok")
    });
    let (is_ok, detail) = doctor(&sandbox, &asked.url(), &[]);
    assert!(!is_ok && detail.contains("Redis Cluster") && detail.contains("MOVED"), "{detail}");
    compile_until_logged(&mut machine(&sandbox, "a", &asked.url(), &[]), "Redis Cluster");
}

#[test]
fn a_silent_or_trickling_server_costs_one_wait_for_all_who_share_a_folder() {
    let sandbox = Sandbox::new();
    let (silent, silent_port) = server::listen();
    // It lets the client in, promises a small value, and never pauses for long.
    let trickling = server::serve(|mut client| {
        let _ = client.write_all(b"+OK\r\n:9000\r\n$9000\r\n");
        while client.write_all(b"x").is_ok() {
            thread::sleep(Duration::from_millis(100));
        }
    });
    for url in [silent_port, trickling].map(server::url) {
        let mut first = machine(&sandbox, "a", &url, &[]);
        assert!(first.compile(&Job::fresh()).ok().milliseconds < 60e3);
        assert!(first.errors().contains("no answer in time"), "{}", first.errors());
        let resting = "left alone for a minute after a failure: no answer in time";
        compile_until_logged(&mut machine(&sandbox, "a", &url, &[]), resting);
    }
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1);
}

#[test]
fn the_timeout_covers_the_wait_for_a_server_that_trickles() {
    let sandbox = Sandbox::new();
    // A value of this size may take a minute.
    let trickling = server::serve(|mut client| {
        let _ = client.write_all(b"+OK\r\n:90000000\r\n$90000000\r\n");
        while client.write_all(b"x").is_ok() {
            thread::sleep(Duration::from_millis(100));
        }
    });
    let mut host = machine(&sandbox, "a", &server::url(trickling), &[("HIPRTC_TIMEOUT", "1")]);
    assert!(host.compile(&Job::fresh()).fails(COMPILATION, "timed out").milliseconds < 30e3);
}

#[test]
fn a_result_of_several_megabytes_crosses_a_slow_link() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    let url = server::url(server::distant(server.port));
    let job =
        Job::new("struct Table { int first; char rest[6 << 20]; }; __device__ Table t = {1};");
    let mut maker = machine(&sandbox, "a", &url, &[]);
    let first = maker.compile(&job).ok();
    assert!(first.code.len() > 6 << 20);
    server.wait_for_results(1);
    let mut second = machine(&sandbox, "b", &url, &[]);
    let shared = second.compile(&job).ok();
    assert_eq!(shared.served_by, Some(RemoteCache), "{}", second.errors());
    shared.assert_same(&first);
}

#[test]
fn rediss_shares_results_only_with_a_server_that_is_trusted() {
    let sandbox = Sandbox::new();
    let [own, key] = certificate::write(&sandbox.write("trusted/own", ""));
    let [foreign, _] = certificate::write(&sandbox.path("foreign"));
    let [own, key, foreign] = [&own, &key, &foreign].map(|path| path.to_str().unwrap());
    let port = server::free_port().to_string();
    let tls = ["--tls-port", &port, "--tls-cert-file", own, "--tls-key-file", key];
    let server = Server::start(&sandbox, &[&tls[..], &["--tls-auth-clients", "no"]].concat());
    let url = format!("rediss://:{PASSWORD}@127.0.0.1:{port}");
    let (by_file, by_folder) = ([("SSL_CERT_FILE", own)], [("SSL_CERT_DIR", "trusted")]);
    assert_eq!(doctor(&sandbox, &url, &by_file), (true, format!("127.0.0.1:{port}")));

    let jobs = [(); 3].map(|()| Job::fresh());
    let compiled = machine(&sandbox, "a", &url, &by_file).batch(1, &jobs).0;
    server.wait_for_results(3);
    let mut second = machine(&sandbox, "b", &url, &by_folder);
    for (job, compiled) in jobs.iter().zip(&compiled) {
        second.compile(job).ok().by(RemoteCache).assert_same(compiled);
    }

    for (name, url, variables, words) in [
        ("c", &url, &[][..], "invalid peer certificate"),
        ("d", &url, &[("SSL_CERT_FILE", foreign)], "invalid peer certificate"),
        ("e", &url.replace("127.0.0.1", "localhost"), &by_file, "not valid for name"),
        ("f", &url, &[("SSL_CERT_FILE", "absent.pem")], "absent.pem: No such file"),
    ] {
        let (is_ok, detail) = doctor(&sandbox, url, variables);
        assert!(!is_ok && detail.contains(words), "{detail}");
        let mut wary = machine(&sandbox, name, url, variables);
        assert!(!wary.compile(&jobs[0]).ok().is_hit() && wary.errors().contains(words));
    }
}
