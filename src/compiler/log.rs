//! Turns clang's output into a log that speaks only of the user's own names and lines.

use super::Stage;
use super::unit::{OPENING_FILE, program_path};
use crate::codec::os_bytes;
use crate::model::Compile;
use crate::model::names::FILE_PREFIX;
use bstr::ByteSlice;

pub const INCLUDED_FROM: &str = "In file included from ";

pub fn without_temporary_paths(log: &[u8], stage: &Stage) -> String {
    let mut log = log.replace(stage.include_folder(), "").replace(stage.builtin_folder(), "");
    // COMGR's folders lie in the stage, or beside it in the host process.
    while let Some(start) = log.find("/comgr-") {
        let path_start = log[..start].rfind_byteset(" '\"(\n").map_or(0, |before| before + 1);
        let rest = &log[start + 1..];
        let folders = rest.splitn_str(3, "/").take(2).map(|part| part.len() + 1).sum::<usize>();
        let is_file = rest.get(..folders).is_some_and(|path| path.ends_with(b"put/"));
        log.drain(path_start..start + 1 + if is_file { folders } else { 0 });
    }
    log.replace(os_bytes(stage.root().join("")), "").to_str_lossy().into_owned()
}

pub fn readable(log: &str, compile: &Compile) -> String {
    let source = &compile.source;
    let name = source.name.to_str_lossy();
    let program = program_path(&source.name);
    let log =
        log.replace(OPENING_FILE, &program.to_str_lossy()).replace(&*program.to_str_lossy(), &name);
    let mut readable = String::new();
    let mut shows_generated_text = false;
    for line in log.split_inclusive('\n') {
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
fn is_excerpt(line: &str) -> bool {
    line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
}

/// The log of a compile whose first part ran apart from the rest.
pub fn join(first: &str, rest: &str) -> String {
    fn split_summary(log: &str) -> (&str, usize, &str) {
        let (body, last) = log.split_at(log.trim_end().rfind('\n').map_or(0, |end| end + 1));
        let summary = last.split_once(" generated").and_then(|(count, ending)| {
            Some((
                body,
                count.trim_end_matches('s').strip_suffix(" warning")?.parse().ok()?,
                ending,
            ))
        });
        summary.unwrap_or((log, 0, ""))
    }
    let ((first, before, first_ending), (rest, after, ending)) =
        (split_summary(first), split_summary(rest));
    let summary = match before + after {
        0 => String::new(),
        1 => format!("1 warning generated{}", ending.max(first_ending)),
        count => format!("{count} warnings generated{}", ending.max(first_ending)),
    };
    [first, rest, &summary].concat()
}

/// What a compiler printed as it died, without the dump of its arguments and stack.
pub fn last_words(printed: &[u8]) -> String {
    let is_dump = |line: &&str| line.starts_with("PLEASE submit") || line.starts_with("Stack dump");
    printed.to_str_lossy().split_inclusive('\n').take_while(|line| !is_dump(line)).collect()
}
