//! Under real limits, what AMD's library compiles is compiled, and the host keeps its share.

mod cgroup;

use crate::support::*;
use cgroup::Cgroup;
use hiprtc::ServedBy::*;
use rustix::process::Resource;
use std::fs;
use std::os::unix::fs::{chown, symlink};

/// One of an autotuner's programs, with an opening that no other has.
fn variant() -> Job {
    Job::new("#include <own.h>\n__device__ int x = UNIQUE;")
        .unique()
        .header("own.h", Job::new("struct Own { char a[UNIQUE]; };").unique().source)
}

/// A program for which the compiler needs about this many hundred megabytes.
fn hungry(hundreds: usize) -> Job {
    let array = |number| {
        format!(
            "const char zeros{number}[] = {{TEN(TEN(TEN(TEN(TEN(0 * 0 * 0 * 0 * 0 * 0 * 0 * 0,)))))}};\n"
        )
    };
    let arrays: String = (0..hundreds).map(array).collect();
    let ten = "#define TEN(...) TWO(__VA_ARGS__) TWO(__VA_ARGS__) TWO(__VA_ARGS__) TWO(__VA_ARGS__) TWO(__VA_ARGS__)";
    Job::new(format!(
        "#define TWO(...) __VA_ARGS__ __VA_ARGS__\n{ten}\n{arrays}__device__ int x = UNIQUE;"
    ))
    .unique()
}

/// A host that runs as a user who has no other process.
fn unprivileged(sandbox: &Sandbox, user: u32) -> Driver {
    let worker = sandbox.copy_of_hiprtc();
    chown(sandbox.mark(), Some(user), Some(user)).unwrap();
    let mut host = sandbox.ours(&[("HIPRTC_WORKER", worker.to_str().unwrap())]);
    host.limit(Resource::Nproc, 100);
    host.change(&["setuid", &user.to_string()]);
    host.change(&["dumpable"]);
    host
}

fn share_a_hundred_processes(sandbox: &Sandbox, mut host: Driver, limit: &str) {
    let hold =
        |host: &mut Driver, threads: u32| host.change(&["hold threads", &threads.to_string()]);
    for _ in 0..60 {
        host.compile(&variant()).ok();
    }
    assert!((10..=35).contains(&sandbox.workers().len()), "{}", sandbox.workers().len());
    assert_eq!(hold(&mut host, 60), 60);
    wait_until("the checkpoints give way", || hold(&mut host, 94) == 94);
    // The batch takes two threads of its own.
    hold(&mut host, 92);
    host.batch(2, &[(); 6].map(|()| variant()))
        .0
        .into_iter()
        .for_each(|compiled| drop(compiled.ok()));

    wait_until("only the supervisor and the zygote stay", || hold(&mut host, 96) == 96);
    host.compile(&variant()).fails(COMPILATION, limit);
    hold(&mut host, 0);
    wait_until("checkpoints are back", || host.compile(&variant()).ok().served_by != Some(Plain));

    sandbox.dismiss_the_workers();
    wait_until("the host has every process", || hold(&mut host, 99) == 99);
    host.compile(&variant()).fails(COMPILATION, limit);
    // One more each time, so that each of the workers' processes and threads is refused in turn.
    let needed = (1..10).find(|spare| {
        hold(&mut host, 99 - spare);
        let compiled = host.compile(&variant());
        compiled.status == SUCCESS || compiled.fails(COMPILATION, limit).status == SUCCESS
    });
    assert!(needed.is_some_and(|needed| needed <= 7), "{needed:?}");
}

#[test]
#[ignore = "only root can act as a user who has no other process"]
fn an_autotuner_shares_the_users_processes() {
    let sandbox = Sandbox::new();
    let host = unprivileged(&sandbox, 61010);
    share_a_hundred_processes(&sandbox, host, "100 processes and threads (ulimit -u)");
}

#[test]
#[ignore = "only root can make a cgroup"]
fn an_autotuner_shares_a_containers_processes() {
    let (group, sandbox) = (Cgroup::with_processes(100), Sandbox::new());
    let host = sandbox.ours(&[]);
    group.add(&host);
    share_a_hundred_processes(&sandbox, host, "100 processes and threads (pids.max)");
}

#[test]
#[ignore = "only root can make a cgroup"]
fn the_page_cache_is_no_reason_to_end_a_compile() {
    let (group, sandbox) = (Cgroup::with_memory(800 << 20), Sandbox::new());
    let mut host = sandbox.ours(&[LOG]);
    group.add(&host);
    // It has no blocks, and so takes no room on the disk.
    let data_set = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    data_set.as_file().set_len(740 << 20).unwrap();
    host.change(&["run", &format!("cksum '{0}' '{0}' '{0}' >sums", data_set.path().display())]);
    host.compile(&hungry(4)).ok();
    assert!(!host.errors().contains("needs room"), "{}", host.errors());
}

#[test]
#[ignore = "only root can make a cgroup"]
fn compiles_that_fit_only_one_at_a_time_take_turns() {
    let (group, sandbox) = (Cgroup::with_memory(700 << 20), Sandbox::new());
    let start = || sandbox.ours(&[("HIPRTC_WORKERS", "3"), LOG]);
    let [mut host, mut other] = [start(), start()];
    [&host, &other].into_iter().for_each(|driver| group.add(driver));
    (0..5).for_each(|_| drop(host.compile(&variant()).ok()));
    let beside = hungry(4);
    other.begin(&beside);
    host.batch(2, &[hungry(4), hungry(4)]).0.into_iter().for_each(|compiled| drop(compiled.ok()));
    other.finish(&beside).ok();
    assert!((host.errors() + &other.errors()).contains("needs room: memory ran out"));

    host.compile(&hungry(10))
        .fails(COMPILATION, "memory ran out at the cgroup's limit of 700.0 MiB");
    host.compile(&Job::fresh()).ok();
}

#[test]
fn workers_reserve_no_memory() {
    for (resource, most) in
        [(Resource::As, 1100 << 20), (Resource::Data, 1100 << 20), (Resource::Data, 300 << 20)]
    {
        let sandbox = Sandbox::new();
        let mut host = sandbox.ours(&[]);
        host.limit(resource, most);
        host.compile(&variant()).ok();
        host.compile(&variant()).ok().by(PrecompiledHeader);
        // Under strict overcommit, this is what each one is charged.
        let workers = sandbox.workers();
        let sizes: Vec<_> =
            workers.iter().filter_map(|worker| worker.bytes("status", "VmData:")).collect();
        assert!(!sizes.is_empty() && sizes.iter().all(|size| *size < 150 << 20), "{sizes:?}");
    }
}

#[test]
fn threads_wait_for_descriptors() {
    for (files, threads, variables) in [
        (64, 16, [("HIPRTC_SHARE_WORKERS", "1"), ("HIPRTC_WORKERS", "16")]),
        (64, 16, [("HIPRTC_SHARE_WORKERS", "0"), ("HIPRTC_WORKERS", "16")]),
        (32, 32, [("HIPRTC_SHARE_WORKERS", "1"), ("HIPRTC_WORKERS", "")]),
    ] {
        let sandbox = Sandbox::new();
        let mut host = sandbox.ours(&variables);
        host.limit(Resource::Nofile, files);
        let (results, _) = host.batch(threads, &[(); 32].map(|()| variant()));
        assert!(results.into_iter().all(|compiled| compiled.ok().served_by != Some(InProcess)));
    }
}

#[test]
fn ranks_wait_for_the_supervisors_descriptors() {
    let sandbox = Sandbox::new();
    let mut ranks = [(); 12].map(|()| (sandbox.ours(&[]), variant()));
    for (rank, job) in &mut ranks {
        rank.limit(Resource::Nofile, 64);
        rank.begin(job);
    }
    ranks.iter_mut().for_each(|(rank, job)| drop(rank.finish(job).ok()));
    assert_eq!(sandbox.processes(Role::Supervisor).len(), 1);
}

#[test]
fn options_are_measured_before_they_are_copied() {
    let sandbox = Sandbox::new();
    let mut host = sandbox.ours(&[]);
    // The driver's own copy takes 300 MiB.
    host.limit(Resource::Data, 340 << 20);
    let option = format!("-DA={}", "x".repeat((1 << 20) - 4));
    host.compile(&Job::fresh().with(&vec![&option; 300])).fails(INVALID_INPUT, "bytes of options");
    let names = (0..9).map(|number| format!("{number}{}", &option[4..]));
    assert_eq!(
        host.compile(&names.fold(Job::fresh(), |job, name| job.header(&name, ""))).status,
        INVALID_INPUT
    );
    assert!(sandbox.workers().is_empty());
}

#[test]
fn a_header_name_takes_memory_by_its_length() {
    let sandbox = Sandbox::new();
    let mut host = sandbox.ours(&[]);
    host.limit(Resource::Data, 400 << 20);
    for name in ["a/".repeat(40_000), "a/".repeat(400_000), "../".repeat(30_000)] {
        let name = name + "deep.h";
        let source = format!("#include <{name}>\nstatic_assert(FOUND, \"\");");
        host.compile(&Job::new(source).header(&name, "#define FOUND 1")).ok();
    }
}

#[test]
fn where_our_kind_of_fork_is_unknown_the_host_compiles() {
    let sandbox = Sandbox::new();
    let mut host = sandbox.ours(&[LOG]);
    host.change(&["no new privileges"]);
    host.change(&["refuse CLONE_PARENT"]);
    let mut amds = sandbox.amds(&[]);
    for job in [variant(), Job::fresh()].map(|job| job.with(&["-cuid=a"])) {
        let ours = host.compile(&job).ok().by(InProcess);
        assert_same_machine_code(&ours.code, &amds.compile(&job).ok().code, "under emulation");
    }
    assert!(host.errors().contains("user-mode emulation"));
}

#[test]
fn a_file_that_always_fails_does_not_end_the_search_for_rocm() {
    let sandbox = Sandbox::new();
    let builtins = versioned("libhiprtc-builtins");
    let copy = sandbox
        .write(&format!("rocm/lib/{builtins}"), fs::read(ROCM.folder.join(&builtins)).unwrap());
    link_comgr_into(copy.parent().unwrap());
    let hiprtc::internal::HipVersion { major, minor, patch } = ROCM.version;
    let macros = format!(
        "HIP_VERSION_MAJOR {major}\nHIP_VERSION_MINOR {minor}\nHIP_VERSION_PATCH {patch}\n"
    );
    sandbox.write("rocm/include/hip/hip_version.h", macros);
    // Reading it from its start gives EIO.
    symlink("/proc/self/mem", sandbox.write("rocm/share/hip/other", "").with_file_name("version"))
        .unwrap();
    sandbox.ours(&[("HIPRTC_ROCM_PATH", "rocm")]).compile(&Job::fresh()).ok();
}

#[test]
fn nodes_with_their_own_copies_of_rocm_keep_their_own_notes() {
    let sandbox = Sandbox::new();
    let folder = sandbox.path("rocm");
    fs::create_dir(&folder).unwrap();
    link_comgr_into(&folder);
    symlink(amd_library(), folder.join(amd_library().file_name().unwrap())).unwrap();
    let comgr = hiprtc::internal::context::current().unwrap().rocm.comgr;
    let comgr = hiprtc::internal::as_path(&comgr);
    let copy = folder.join("copy");
    fs::copy(comgr, &copy).unwrap();
    // The cache keeps no note of a library's digest until the file is a few seconds old.
    std::thread::sleep(std::time::Duration::from_secs(3));

    let (job, version) = (Job::fresh(), ROCM.version.to_string());
    for (visit, own) in [comgr, &copy, comgr, &copy].into_iter().enumerate() {
        let link = folder.join(comgr.file_name().unwrap());
        fs::remove_file(&link).and_then(|()| symlink(own, link)).unwrap();
        let variables =
            [("HIPRTC_ROCM_PATH", folder.to_str().unwrap()), ("HIPRTC_HIP_VERSION", &version)];
        assert_eq!(sandbox.ours(&variables).compile(&job).ok().is_hit(), visit > 0);
        assert_eq!(sandbox.workers().is_empty(), visit > 1, "only a worker reads the libraries");
        sandbox.dismiss_the_workers();
    }
}
