//! The places of the optimiser's remarks and warnings.
//!
//! The optimiser knows a place by its file's name in debug information. Ours are names that no file
//! has, so clang shows the enclosing function instead, and gives the true place in a note
//! before the message and another after it.

use super::log::is_excerpt;
use super::stage::BUILTIN_HEADER;
use crate::model::Source;
use bstr::ByteSlice;
use std::collections::HashMap;

const NOTE: &str = "note: could not determine the original source location for ";
const TAB_STOP: usize = 8;

/// The log as it would be had clang found those files.
pub fn at_their_statements(log: &str, source: &Source, builtin_header: &[u8]) -> String {
    let mut files = SourceLines { source, builtin_header, known: HashMap::new() };
    let mut mended = String::new();
    // Where the last diagnostic starts in `mended`, while it may need a better place.
    let mut last = None;
    let mut lines = log.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        let place = line.split_once(NOTE).and_then(|(_, place)| files.find(place.trim_end()));
        if let Some(place) = place {
            if let Some(start) = last.take() {
                let moved = place.with_message_of(&mended[start..]);
                mended.replace_range(start.., &moved);
            }
            while lines.next_if(|line| is_excerpt(line)).is_some() {}
            continue;
        }
        if !is_excerpt(line) {
            // After an error of the front end, the optimiser does not run.
            let is_late =
                [": remark: ", "-Wpass-failed", ": error: "].iter().any(|sign| line.contains(sign));
            last = is_late.then_some(mended.len());
        }
        mended += line;
    }
    mended
}

struct SourceLines<'a> {
    source: &'a Source,
    builtin_header: &'a [u8],
    known: HashMap<&'a str, Vec<&'a [u8]>>,
}

impl<'a> SourceLines<'a> {
    /// `None` unless it is a line of a file in memory.
    fn find(&mut self, place: &'a str) -> Option<SourcePlace<'a>> {
        let (rest, column) = place.rsplit_once(':')?;
        let (file, line) = rest.rsplit_once(':')?;
        let line = line.parse::<usize>().ok()?;
        let column = column.parse::<usize>().ok()?.max(1);
        let text = match self.source.headers.get(file.as_bytes()) {
            _ if self.source.name == file => &self.source.text,
            Some(header) => &header[..],
            None if file == BUILTIN_HEADER => self.builtin_header,
            None => return None,
        };
        let lines = self.known.entry(file).or_insert_with(|| lines(text));
        let text = lines.get(line.checked_sub(1)?)?;
        Some(SourcePlace { file, line, column: column.min(text.len().max(1)), text })
    }
}

/// Clang ends a line at a lone carriage return too.
fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.lines().flat_map(|line| line.split_str("\r")).collect()
}

struct SourcePlace<'a> {
    file: &'a str,
    line: usize,
    column: usize,
    text: &'a [u8],
}

impl SourcePlace<'_> {
    fn with_message_of(&self, diagnostic: &str) -> String {
        let Self { file, line, column, text } = self;
        let first_line = diagnostic.lines().next().unwrap_or_default();
        let levels = [": remark: ", ": warning: ", ": error: "];
        let start = levels.iter().filter_map(|level| first_line.find(level)).min();
        let message = &first_line[start.unwrap_or(0)..];
        let indent = " ".repeat(shown(&text[..column - 1]).chars().count());
        format!("{file}:{line}:{column}{message}\n{line:5} | {}\n      | {indent}^\n", shown(text))
    }
}

/// A line of source as clang prints it, with its tabs expanded.
fn shown(text: &[u8]) -> String {
    let mut shown = String::new();
    for (index, piece) in text.split_str("\t").enumerate() {
        if index > 0 {
            shown += &" ".repeat(TAB_STOP - shown.chars().count() % TAB_STOP);
        }
        shown += &piece.to_str_lossy();
    }
    shown
}
