//! Turns clang's output into a log that speaks only of the user's own names and lines.

use super::stage::{PROGRAM_FOLDER, Stage};
use crate::codec::os_bytes;
use crate::model::Compile;
use crate::model::names::FILE_PREFIX;
use bstr::ByteSlice;
use std::path::Path;

pub fn without_stage(log: &[u8], stage: &Stage) -> String {
    let folders = [stage.include_folder(), PROGRAM_FOLDER.into()];
    let log = folders.iter().fold(log.to_vec(), |log, folder| log.replace(folder, ""));
    log.to_str_lossy().into_owned()
}

/// Each action has a folder `comgr-ID` in `temporary`, with its files in `input` and `output`.
pub fn without_comgrs_folders(log: &[u8], temporary: &Path) -> Vec<u8> {
    let start = os_bytes(temporary.join("comgr-"));
    let mut pieces = log.split_str(&start);
    let mut clean = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let rest = &piece[piece.find_not_byteset("0123456789abcdef-").unwrap_or(piece.len())..];
        let file =
            ["/input/", "/output/"].iter().find_map(|folder| rest.strip_prefix(folder.as_bytes()));
        clean.extend(file.map_or_else(|| [&start, piece].concat(), <[u8]>::to_vec));
    }
    clean
}

/// The log with `name` in place of `alias` wherever that is the place of a diagnostic.
pub fn renamed(log: &str, alias: &str, name: &str) -> String {
    let rename = |line: &str| {
        let start =
            ["In file included from ", ""].into_iter().find(|start| line.starts_with(start))?;
        let place = line[start.len()..].strip_prefix(alias)?.strip_prefix(':')?;
        place.starts_with(|c: char| c.is_ascii_digit()).then(|| format!("{start}{name}:{place}"))
    };
    log.split_inclusive('\n').map(|line| rename(line).unwrap_or_else(|| line.into())).collect()
}

/// The log without the line numbers and excerpts of text that the user did not write.
pub fn readable(log: &str, compile: &Compile) -> String {
    let mut readable = String::new();
    let mut shows_generated_text = false;
    for line in without_scratch_lines(log).split_inclusive('\n') {
        if shows_generated_text && is_excerpt(line)
            || line.starts_with("In file included from <built-in>")
        {
            continue;
        }
        let generated = generated_place(line, compile);
        shows_generated_text = generated.is_some();
        readable += generated.as_deref().unwrap_or(line);
    }
    readable
}

/// Clang keeps each token that it pastes on a new line of its scratch space. Their numbers tell the
/// user nothing, and would differ after a checkpoint.
fn without_scratch_lines(log: &str) -> String {
    let mut shows_scratch = false;
    let unnumbered = |line: &str| {
        if let Some((number, rest)) = line.split_once('|').filter(|_| is_excerpt(line)) {
            let margin = if shows_scratch { &" ".repeat(number.len()) } else { number };
            return format!("{margin}|{rest}");
        }
        let message = line.strip_prefix("<scratch space>:").and_then(|rest| rest.split_once(": "));
        shows_scratch = message.is_some();
        message.map_or_else(|| line.into(), |(_, message)| format!("<scratch space>: {message}"))
    };
    log.split_inclusive('\n').map(unnumbered).collect()
}

/// The line with a better name for its place, if that is in text that the user did not write.
fn generated_place(line: &str, compile: &Compile) -> Option<String> {
    let message = || Some(line.split_once(">:")?.1.split_once(": ")?.1);
    if line.starts_with("<built-in>:") || line.starts_with("<command line>:") {
        return Some(format!("<command line>: {}", message()?));
    }
    let number: usize = line.strip_prefix(FILE_PREFIX)?.split_once('>')?.0.parse().ok()?;
    let expression = compile.source.expressions.get(number.checked_sub(1)?)?;
    Some(format!("name expression '{}': {}", expression.0, message()?))
}

/// Whether it is a line of source or of markers under a diagnostic.
pub fn is_excerpt(line: &str) -> bool {
    line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
}

/// What a compiler printed as it died, without the dump of its arguments and stack.
pub fn last_words(printed: &[u8]) -> String {
    let is_dump = |line: &&str| line.starts_with("PLEASE submit") || line.starts_with("Stack dump");
    printed.to_str_lossy().split_inclusive('\n').take_while(|line| !is_dump(line)).collect()
}
