//! The Rust API and the command line, against our own C interface.

use crate::cases::{medians, time, time_in_new_process};
use crate::support::{Job, Sandbox, succeed, text};
use crate::{Goal, Row, kernels};
use std::time::Instant;

fn milliseconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

fn through_rust(job: &Job) -> f64 {
    milliseconds(|| {
        let mut program = hiprtc::Program::new(&job.name, &job.source).unwrap();
        job.headers.iter().for_each(|(name, text)| program.add_header(name, text).unwrap());
        program.compile(&job.options).unwrap();
    })
}

fn through_command_line(sandbox: &Sandbox, job: &Job) -> f64 {
    job.headers.iter().for_each(|(name, text)| drop(sandbox.write(name, text)));
    let name = text(&job.name);
    sandbox.write(&name, &job.source);
    milliseconds(|| succeed(sandbox.hiprtc(&["compile", &name, "--"]).args(&job.options)))
}

pub fn rows() -> Vec<Row> {
    let sandbox = Sandbox::for_timing();
    // SAFETY: the benchmark has one thread.
    unsafe {
        std::env::set_var("HIPRTC_CACHE_DIR", sandbox.cache());
        std::env::set_var("AMD_COMGR_MARK", sandbox.mark());
    }
    let mut ours = sandbox.ours(&[]);
    let small = || kernels::small().remove(0);
    let programs = [
        ("small kernel", small(), 9),
        ("-g", small().with(&["-g"]), 3),
        ("-fgpu-rdc", small().with(&["-fgpu-rdc"]), 9),
        ("500 headers", kernels::with_headers(500), 9),
        ("200 kernels", kernels::many_kernels(200), 1),
        ("5 MB", kernels::five_megabytes(), 1),
    ];
    let mut rows = Vec::new();
    for (name, job, rounds) in programs {
        let settled = |time| {
            sandbox.settle();
            time
        };
        // This process has another working folder than the other two, and so its own checkpoints.
        for _ in 0..rounds / 3 {
            settled(time(&mut ours, &job.unique()) + through_command_line(&sandbox, &job.unique()));
            settled(through_rust(&job.unique()));
        }
        let rust = medians(rounds, || {
            (settled(time(&mut ours, &job.unique())), settled(through_rust(&job.unique())))
        });
        let command = medians(rounds, || {
            let in_c = settled(time_in_new_process(sandbox.ours(&[]), &job.unique()));
            (in_c, settled(through_command_line(&sandbox, &job.unique())))
        });
        rows.push(Row::new(&format!("Rust against C: {name}"), rust, Goal::None));
        rows.push(Row::new(
            &format!("Command against a new C process: {name}"),
            command,
            Goal::None,
        ));
    }
    rows
}
