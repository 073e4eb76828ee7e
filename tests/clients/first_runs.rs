//! Each client's first run under `hiprtc run`: what it gives the GPU must be AMD's code.

use crate::support::clients::{Client, Run};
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

/// Runs `client`, and compiles each of its programs with AMD's library too. Our code for a program
/// is what the client loaded. CuPy loads all but its first, so that one is compiled again.
fn first_run(client: Client, sandbox: &Sandbox, programs: RangeInclusive<usize>) -> Run {
    let mut run = client.run(sandbox, &[]);
    assert!(programs.contains(&run.jobs.len()), "{} programs:\n{}", run.jobs.len(), run.log);
    assert!(!run.log.contains("in the host process"), "{}", run.log);
    if client == Client::CuPy {
        run.loaded.push(sandbox.ours(&[]).compile(&run.jobs[0]).ok().code);
    }
    let mut amds = sandbox.amds(&[]);
    for (index, job) in run.jobs.iter().enumerate() {
        let amds = amds.compile(&job.clone().with(&[OUR_UNIT_ID])).ok().code;
        assert!(
            run.loaded.iter().any(|ours| is_same_code(job, ours, &amds)),
            "{client:?} did not load AMD's code for program {index}, {}",
            text(&job.name)
        );
    }
    run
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
fn rocfft_gets_amds_code() {
    first_run(Client::RocFft, &Sandbox::new(), 40..=60);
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
