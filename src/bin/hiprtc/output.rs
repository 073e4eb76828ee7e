//! Reports, for people or as JSON.

use crate::Result;
use std::io::{self, Write};
use std::process::ExitCode;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print(self, json: &impl serde::Serialize, text: &str) -> Result {
        let report =
            if self.json { serde_json::to_string_pretty(json)? + "\n" } else { text.into() };
        print(report.as_bytes())
    }
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(bytes: &[u8]) -> Result {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

pub fn status(is_success: bool) -> ExitCode {
    if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Strips the `error: ` with which the library's errors start.
pub fn without_label(error: &dyn std::fmt::Display) -> String {
    error.to_string().trim_start_matches("error: ").into()
}

pub fn milliseconds(time: std::time::Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

/// Such as `1 kernel` or `2 kernels`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
