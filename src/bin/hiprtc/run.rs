//! `hiprtc run`.

use crate::{Result, summary};
use hiprtc::internal::switch;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::{env, io};

#[derive(clap::Args)]
pub struct Arguments {
    /// Compile each program with many kernels on up to N cores [default N: 0, for all]
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "0")]
    split_compile: Option<u32>,
    #[command(flatten)]
    summary: summary::Arguments,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// A wheel can hold no links, so it has only the first. A bundle may have only the second.
const NAMES: [&str; 2] = ["libhiprtc.so.7", "libhiprtc.so.6"];
const FORWARDED: [i32; 7] = [
    libc::SIGINT,
    libc::SIGTERM,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];

/// The library that was built or installed with this command.
pub fn library() -> Option<PathBuf> {
    let own_folder = env::current_exe().ok()?.with_file_name("");
    let within = |place: &str| {
        let folder = own_folder.join(place).canonicalize().ok()?;
        NAMES.map(|name| folder.join(name)).into_iter().find(|file| file.exists())
    };
    // If `make install` and pip share a prefix, this command is from the later of the two.
    let installed = ["../lib/hiprtc-rs", "../libexec/hiprtc-rs"].into_iter().filter_map(within);
    let time = |file: &PathBuf| file.metadata().map(|status| status.ctime()).ok();
    installed.max_by_key(time).or_else(|| within("."))
}

pub fn main(Arguments { split_compile, summary, command }: &Arguments) -> Result {
    let library = library()
        .ok_or("libhiprtc.so is not installed with this command; use pip or `make install`")?;
    let (tally, tally_variable) = switch::new_tally()?;
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).envs(switch::variables(&library)?).envs([tally_variable]);
    program.envs(split_compile.map(|parts| ("HIPRTC_SPLIT_COMPILE", parts.to_string())));
    let status = match run_with_signals(&mut program) {
        Ok(status) => status,
        Err(error) => {
            eprintln!("hiprtc: cannot run {}: {error}", command[0].display());
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }.into());
        }
    };
    summary::report(summary, &tally)?;
    Ok(end_like(status))
}

/// Passes on the signals that are sent to this process alone. A terminal's reach both by themselves.
fn run_with_signals(program: &mut Command) -> io::Result<ExitStatus> {
    // SAFETY: zeroed sets are empty ones, every pointer is to a local value, and the hook makes
    // only a call that is safe after `fork`.
    unsafe {
        let (mut awaited, mut before) = std::mem::zeroed();
        for signal in FORWARDED.into_iter().chain([libc::SIGCHLD]) {
            libc::sigaddset(&mut awaited, signal);
        }
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_BLOCK, &awaited, &mut before);
        let unblock = move || {
            libc::sigprocmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            Ok(())
        };
        let mut child: Child = program.pre_exec(unblock).spawn()?;
        loop {
            let mut sent: libc::siginfo_t = std::mem::zeroed();
            let signal = libc::sigwaitinfo(&awaited, &mut sent);
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            } else if FORWARDED.contains(&signal) && sent.si_code != libc::SI_KERNEL {
                libc::kill(child.id() as i32, signal);
            }
        }
    }
}

/// Ends as the program did: by the same signal, though with no core dump, or with the same code.
fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // SAFETY: these calls take only numbers and pointers to local values.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &std::mem::zeroed());
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
            libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
        }
    }
    ExitCode::from(status.code().unwrap_or(1) as u8)
}
