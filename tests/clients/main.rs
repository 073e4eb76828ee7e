//! Real clients, unmodified, on both libraries. Each test shows that ours was the one in use.

mod first_runs;
mod split;
#[path = "../support/mod.rs"]
mod support;

use hiprtc::ServedBy::*;
use std::fs::{self, File};
use std::process::Command;
use support::clients::{self, CUPY_ELEMENTWISE};
use support::*;

/// The output of a program on our library, which must have logged this many compiles.
fn logging(command: &mut Command, compiles: usize) -> Vec<u8> {
    let output = succeed(command.env("HIPRTC_LOG", "1"));
    let log = text(&output.stderr);
    let is_compile = |line: &&str| line.starts_with("hiprtc: ") && line.contains(" for gfx");
    assert_eq!(log.lines().filter(is_compile).count(), compiles, "{log}");
    assert!(!log.contains("in the host process"), "{log}");
    output.stdout
}

#[test]
fn rocffts_helper_gets_amds_code() {
    let sandbox = Sandbox::new();
    let release = fs::read_dir(ROCM.folder.join("rocfft")).unwrap().next().unwrap().unwrap();
    let helper = release.path().join("rocfft_rtc_helper");
    for (name, source) in corpus().into_iter().step_by(6) {
        let source = sandbox.write(&name, pasted_preamble(20) + &source);
        let input = || File::open(&source).unwrap();
        let ours = logging(sandbox.on_ours(&helper).arg("gfx90a").stdin(input()), 1);
        let amds = succeed(sandbox.on_amds(&helper).arg("gfx90a").stdin(input())).stdout;
        assert_same_machine_code(&ours, &amds, &name);
    }
}

#[test]
fn hip_python_goes_through_its_whole_lifecycle() {
    let sandbox = Sandbox::new();
    let run = |mut python: Command, folder: &str| {
        python.arg(project("tests/clients/lifecycle.py")).arg(sandbox.path(folder));
        python.env("PYTHONPATH", clients::unpacked("python")).envs(fake_gpu());
        python
    };
    let amds = succeed(&mut run(sandbox.command("python3"), "amds")).stdout;
    // It opens ROCm's library by its full path, which LD_LIBRARY_PATH does not change.
    let ours = logging(&mut run(sandbox.hiprtc(&["run", "python3"]), "ours"), 5);
    assert_eq!(text(&ours), text(&amds));
    for file in ["compiled", "linked"] {
        let read = |folder| fs::read(sandbox.path(folder).join(file)).unwrap();
        assert_same_machine_code(&read("ours"), &read("amds"), file);
    }
}

/// Our result, which has AMD's code and names.
fn compare(ours: &mut Driver, amds: &mut Driver, job: Job) -> Compiled {
    let job = job.with(&[SAME_ID]);
    amds.begin(&job);
    let ours = ours.compile(&job).ok();
    let amds = amds.finish(&job).ok();
    assert_same_machine_code(&ours.code, &amds.code, &text(&job.name));
    assert_eq!(ours.names, amds.names);
    ours
}

#[test]
fn hashcats_programs_get_amds_code_on_every_path() {
    let sandbox = Sandbox::new();
    let (mut ours, mut amds) = (sandbox.ours(&[]), sandbox.amds(&[]));
    let programs = [
        "m00000_a3-pure",
        "m00100_a0-pure",
        "m01400_a1-pure",
        "m00000_a3-optimized",
        "m00900_a3-optimized",
        "m01000_a3-optimized",
        "m00000_a3-pure",
    ];
    let paths = programs.map(|program| {
        let compiled = compare(&mut ours, &mut amds, clients::hashcat(program));
        sandbox.settle();
        compiled.served_by.unwrap()
    });
    assert!([Plain, Preamble, Cache].iter().all(|path| paths.contains(path)), "{paths:?}");
}

#[test]
fn kernels_on_cupys_headers_get_amds_code_and_names() {
    let sandbox = Sandbox::new();
    let (mut ours, mut amds) = (sandbox.ours(&[]), sandbox.amds(&[]));
    let templates = "
        template <class T> __global__ void square(const CArray<T, 2> a, CArray<T, 2> b) {
          CUPY_FOR(i, a.size()) { b[i] = a[i] * a[i] + T(UNIQUE); }
        }
        template <class T> __global__ void total(const T* x, T* sum) { atomicAdd(sum, x[threadIdx.x]); }
        __global__ void rotate(complex<double>* z) { *z = abs(*z) < CUDART_INF ? exp(*z) * 0.5 : complex<double>(CUDART_NAN); }";
    let expressions = ["square<float>", "square<complex<float> >", "total<double>", "rotate"];
    let named = expressions.into_iter().fold(clients::cupy(templates), Job::expression);
    let elementwise = clients::cupy(CUPY_ELEMENTWISE);
    compare(&mut ours, &mut amds, named.unique()).by(Plain);
    ours.warm(&sandbox, &elementwise);
    for job in [elementwise, named] {
        compare(&mut ours, &mut amds, job.unique()).by(Preamble);
    }
}

#[test]
fn a_cmake_project_finds_the_installed_package() {
    let sandbox = Sandbox::new();
    let prefix = sandbox.path("a prefix");
    succeed(sandbox.command(project("packaging/install")).arg(&*OURS).env("PREFIX", &prefix));
    let mut configure = sandbox.command("cmake");
    configure.arg("-S").arg(project("tests/clients/cmake"));
    succeed(configure.arg(format!("-DCMAKE_PREFIX_PATH={}", prefix.display())));
    succeed(sandbox.command("cmake").args(["--build", "."]));
    logging(sandbox.command(sandbox.path("work/demo")).args(["1", "ours"]), 9);

    let on_amds = build_against_amd("../../examples/demo.c", "demo", &[]);
    succeed(sandbox.on_amds(&on_amds).args(["1", "amds"]));
    let read = |file| fs::read(sandbox.path("work").join(file)).unwrap();
    assert!(read("ours") == read("amds"));
}

#[test]
fn clangs_bundler_reads_our_bundles_and_we_read_its_compressed_ones() {
    let sandbox = Sandbox::new();
    let bundler = |arguments: &str| {
        succeed(sandbox.command("clang-offload-bundler-22").args(arguments.split(' ')));
    };
    let mut ours = sandbox.ours(&[]);
    let job = Job::fresh();
    sandbox.write("bundle", ours.compile(&job.clone().target("gfx90a:xnack-,gfx1100")).ok().code);
    for target in ["gfx90a:xnack-", "gfx1100"] {
        bundler(&format!(
            "--unbundle --type=bc --input=bundle --output=entry --targets=hipv4-amdgcn-amd-amdhsa--{target}"
        ));
        let alone = ours.compile(&job.clone().target(target)).ok().code;
        assert!(fs::read(sandbox.path("work/entry")).unwrap() == alone);
    }

    let bitcode = ours.compile(&job.with(&["-fgpu-rdc"])).ok().bitcode;
    sandbox.write("module.bc", &bitcode);
    bundler(
        "--compress --type=bc --input=/dev/null --input=module.bc --output=compressed \
         --targets=host-x86_64-unknown-linux-gnu,hip-amdgcn-amd-amdhsa--gfx90a",
    );
    let compressed = fs::read(sandbox.path("work/compressed")).unwrap();
    assert!(compressed.starts_with(b"CCOB"));
    let mut link = |input: &[u8]| ours.link(&LinkJob::new(&[("input", input)]));
    link(&compressed).ok().assert_same(&link(&bitcode));
    link(&compressed[..compressed.len() - 9]).fails(INVALID_INPUT, "'input' is cut short");
}
