//! Each client's first run under `hiprtc run`: what it gives the GPU must be AMD's code.

use crate::support::clients::{Client, Run, without_system_headers};
use crate::support::*;
use object::{Object, ObjectSection, ObjectSymbol};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// Our default unit id. It is in a symbol's name, so its length moves the sections.
const OUR_UNIT_ID: &str = "-cuid=hiprtc";

/// The instructions of each function, and the descriptor of each kernel without the distance to
/// its instructions. Neither depends on the order of the functions, unless they call each other.
fn functions(code: &[u8]) -> BTreeMap<String, Vec<u8>> {
    const ENTRY_OFFSET: std::ops::Range<usize> = 16..24;
    let elf = object::File::parse(code).unwrap();
    let contents = |symbol: object::Symbol| {
        let name = symbol.name().unwrap();
        let section = elf.section_by_index(symbol.section_index()?).unwrap();
        let bytes = || section.data_range(symbol.address(), symbol.size()).unwrap().unwrap();
        match symbol.kind() {
            object::SymbolKind::Text => Some((name.into(), bytes().into())),
            _ if name.ends_with(".kd") => {
                let mut descriptor = bytes().to_vec();
                descriptor.drain(ENTRY_OFFSET);
                Some((name.into(), descriptor))
            }
            _ => None,
        }
    };
    elf.symbols().filter_map(contents).collect()
}

/// With several name expressions, AMD's library puts the kernels in a new order each time.
fn is_same_code(job: &Job, ours: &[u8], amds: &[u8]) -> bool {
    match job.expressions.len() {
        0 | 1 => machine_code(ours) == machine_code(amds),
        _ => functions(ours) == functions(amds),
    }
}

/// Compiles each program of the run with AMD's library. The client must have loaded that code.
fn assert_amds_code(client: Client, run: &Run) {
    assert!(!run.log.contains("in the host process"), "{}", run.log);
    let sandbox = Sandbox::new();
    let mut amds = sandbox.amds(&[]);
    for (index, job) in run.jobs.iter().enumerate() {
        let amds = amds.compile(&job.clone().with(&[OUR_UNIT_ID])).ok().code;
        let is_amds = |ours: &Vec<u8>| is_same_code(job, ours, &amds);
        // CuPy only hashes its first program's code, for the keys of its own cache. MIGraphX tries
        // options out on blank programs.
        let is_probe = (client, index) == (Client::CuPy, 0) || job.source.trim_ascii().is_empty();
        let is_right = if is_probe {
            is_amds(&sandbox.ours(&[]).compile(job).ok().code)
        } else {
            run.loaded.iter().any(is_amds)
        };
        assert!(is_right, "{client:?}'s program {index} differs from AMD's: {}", text(&job.name));
    }
}

fn first_run(client: Client, sandbox: &Sandbox, programs: RangeInclusive<usize>) -> Run {
    let run = client.run(sandbox, &[]);
    assert!(programs.contains(&run.jobs.len()), "{} programs:\n{}", run.jobs.len(), run.log);
    assert_amds_code(client, &run);
    run
}

/// With no `/usr/include`, the client fails on AMD's library. On ours it gets the code that AMD's
/// gives where the headers are installed.
fn runs_without_system_headers(client: Client) {
    let (sandbox, slim) = (Sandbox::new(), without_system_headers());
    let on_amds = client.command(&sandbox, &slim).output().unwrap();
    let errors = text(&on_amds.stderr);
    assert!(!on_amds.status.success() && errors.contains("file not found"), "{errors}");
    let run = client.run_inside(&sandbox, &slim, &[]);
    assert!(run.jobs.len() >= 15, "{}", run.log);
    assert_amds_code(client, &run);
}

#[test]
fn cupy_gets_amds_code_and_hits_every_time_in_a_second_run() {
    let sandbox = Sandbox::new();
    let first = first_run(Client::CuPy, &sandbox, 40..=60);
    assert!(first.jobs.iter().any(|job| job.expressions.len() > 1));

    let second = Client::CuPy.run(&sandbox, &[]);
    let count = first.jobs.len();
    assert!(
        second.log.contains(&format!("{count} compiles, {count} cache hits")),
        "{}",
        second.log
    );
    assert!(second.loaded.iter().all(|code| first.loaded.contains(code)));
    // All but the first program have a new name in each run.
    for (job, earlier) in second.jobs.iter().zip(&first.jobs).skip(1) {
        assert!(second.log.contains(&text(&job.name)), "{}", second.log);
        assert!(!second.log.contains(&text(&earlier.name)), "{}", second.log);
    }
}

#[test]
fn rocfft_gets_amds_code_in_its_own_process_and_in_its_helpers() {
    let run = first_run(Client::RocFft, &Sandbox::new(), 40..=60);
    assert!(run.processes > 1, "no helper compiled:\n{}", run.log);
}

#[test]
fn migraphx_gets_amds_code_in_one_process_and_in_a_process_for_each_kernel() {
    let mut alone = first_run(Client::MiGraphX, &Sandbox::new(), 15..=30);
    assert_eq!(alone.processes, 1);

    let mut driven = Client::MiGraphXWithDriver.run(&Sandbox::new(), &[]);
    assert!(!driven.log.contains("in the host process"), "{}", driven.log);
    assert_eq!(driven.jobs.len(), alone.jobs.len());
    assert!(driven.processes >= driven.loaded.len(), "{} processes", driven.processes);
    alone.loaded.sort();
    driven.loaded.sort();
    assert!(driven.loaded == alone.loaded);
}

#[test]
fn programs_like_the_jiterators_get_amds_code() {
    first_run(Client::Jiterator, &Sandbox::new(), 15..=15);
}

#[test]
fn openmm_gets_amds_code() {
    first_run(Client::OpenMm, &Sandbox::new(), 15..=30);
}

#[test]
fn miopen_gets_amds_code() {
    let run = first_run(Client::MiOpen, &Sandbox::new(), 15..=30);
    for kind in ["naive_conv", "BatchNorm", "Pooling", "gridwise_generic_reduction"] {
        assert!(run.jobs.iter().any(|job| text(&job.name).contains(kind)), "no {kind}");
    }
}

#[test]
fn futhark_gets_amds_code() {
    let run = first_run(Client::Futhark, &Sandbox::new(), 1..=1);
    assert!(functions(&run.loaded[0]).keys().filter(|name| name.ends_with(".kd")).count() >= 30);
}

#[test]
fn cupy_runs_without_system_headers() {
    runs_without_system_headers(Client::CuPy);
}

#[test]
fn miopen_runs_without_system_headers() {
    runs_without_system_headers(Client::MiOpen);
}
