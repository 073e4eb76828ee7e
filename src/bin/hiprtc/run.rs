//! `hiprtc run`.

use crate::{Result, alias, summary};
use hiprtc::internal::{TALLY_NAME, TALLY_VARIABLE};
use std::ffi::OsString;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::{env, fs, io};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    summary: summary::Arguments,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub const NAMES: [&str; 3] = ["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"];
const FORWARDED: [i32; 7] = [
    libc::SIGINT,
    libc::SIGTERM,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];

/// The folder of the library that was built or installed with this command.
pub fn library_folder() -> Option<PathBuf> {
    let own_folder = env::current_exe().ok()?.with_file_name("");
    let folders = ["../lib/hiprtc-rs", "."]
        .into_iter()
        .filter_map(|place| own_folder.join(place).canonicalize().ok());
    folders.into_iter().find(|folder| NAMES.iter().all(|name| folder.join(name).exists()))
}

pub fn main(Arguments { summary, command }: &Arguments) -> Result {
    let folder = library_folder()
        .ok_or("libhiprtc.so is not installed with this command; use `make install`")?;
    let tally =
        fs::File::from(rustix::fs::memfd_create(TALLY_NAME, rustix::fs::MemfdFlags::CLOEXEC)?);
    let folder = for_the_loader(&folder)?;
    let mut preloaded = format!("{folder}/{}", NAMES[0]);
    for file in alias::files(NAMES[0]) {
        preloaded += &format!(":{}", for_the_loader(&file)?);
    }
    let prepend = |name: &'static str, mut first: OsString| {
        if let Some(rest) = env::var_os(name).filter(|rest| !rest.is_empty()) {
            first.extend([":".into(), rest]);
        }
        (name, first)
    };
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).env(TALLY_VARIABLE, by_descriptor(&tally)).envs([
        // Preloading wins over `RPATH` and over the copies of these calls in `libamdhip64`.
        prepend("LD_PRELOAD", preloaded.into()),
        prepend("LD_LIBRARY_PATH", folder.into()),
    ]);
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

fn by_descriptor(file: &fs::File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

/// The loader splits its lists at some characters. A path with one goes by a descriptor.
fn for_the_loader(path: &Path) -> io::Result<String> {
    match path.to_str().filter(|path| !path.contains([' ', ':', ';', '$'])) {
        Some(path) => Ok(path.into()),
        None => Ok(by_descriptor(&ManuallyDrop::new(fs::File::open(path)?))),
    }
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
