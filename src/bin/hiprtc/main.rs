//! The `hiprtc` command, which is also the library's worker.

mod cache;
mod compile;
mod doctor;
mod inspect;
mod interpose;
mod output;
mod parallel;
mod replay;
mod run;
mod summary;
mod targets;

use clap::{CommandFactory, Parser, Subcommand};
use std::process::ExitCode;

type Result<T = ExitCode> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Compiles HIP kernels for AMD GPUs, and runs programs on the hiprtc-rs library.
#[derive(Parser)]
#[command(name = "hiprtc", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program on this library instead of AMD's
    Run(run::Arguments),
    /// Compile source files to code objects, bitcode or assembly
    Compile(compile::Arguments),
    /// Show the kernels of a code object or bundle
    Inspect(inspect::Arguments),
    /// List the GPUs that the installed ROCm can compile for
    Targets(output::Format),
    /// Check the installation, and say how to fix it
    Doctor(output::Format),
    /// Show or clear the cache
    #[command(subcommand)]
    Cache(cache::Command),
    /// Compile again what a run with HIPRTC_RECORD_DIR recorded
    Replay(replay::Arguments),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Worker { build_id: String, host: Option<i32> },
}

fn main() -> ExitCode {
    hiprtc::internal::executable::IS_THE_COMMAND.get_or_init(|| ());
    let result = match Arguments::parse().command {
        Command::Run(arguments) => run::main(&arguments),
        Command::Compile(arguments) => compile::main(&arguments),
        Command::Inspect(arguments) => inspect::main(&arguments),
        Command::Targets(format) => targets::main(format),
        Command::Doctor(format) => doctor::main(format),
        Command::Cache(command) => cache::main(&command),
        Command::Replay(arguments) => replay::main(&arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "hiprtc", &mut script);
            output::print(&script)
        }
        Command::Worker { build_id, host } => {
            interpose::IS_WORKER.store(true, std::sync::atomic::Ordering::Relaxed);
            // SAFETY: so far this process has only parsed its arguments, so it has started no
            // thread and opened no file.
            unsafe { hiprtc::internal::worker_main(&build_id, host) }
                .map(|()| ExitCode::SUCCESS)
                .map_err(Into::into)
        }
    };
    result.unwrap_or_else(|error| {
        eprintln!("hiprtc: {}", output::without_label(&error));
        ExitCode::FAILURE
    })
}
