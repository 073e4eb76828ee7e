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
///
/// Clang leaves out the note before a message if it did not show the diagnostic before that. So
/// only the note after it is certain, and the log is read from its end.
pub fn at_their_statements(log: &str, source: &Source, builtin_header: &[u8]) -> String {
    let mut files = SourceLines { source, builtin_header, known: HashMap::new() };
    let lines: Vec<_> = log.split_inclusive('\n').collect();
    let mut messages: Vec<_> = lines.chunk_by(|_, next| continues_message(next)).collect();
    let mut mended = Vec::new();
    while let Some(last) = messages.pop() {
        let note = last[0].split_once(NOTE);
        let places = note.and_then(|(shown, place)| Some((shown, files.find(place.trim_end())?)));
        let Some((function, statement)) = places else {
            mended.push(last.concat());
            continue;
        };
        let is_its_message = |line: &str| line.starts_with(function) && !line.contains(NOTE);
        if let Some(message) = messages.pop_if(|message| is_its_message(message[0])) {
            mended.push(statement.with_message_of(message[0]));
            messages.pop_if(|before| before[0] == last[0]);
        }
    }
    mended.into_iter().rev().collect()
}

/// Whether the line shows the source of the message before it, or the macros that led there.
fn continues_message(line: &str) -> bool {
    is_excerpt(line) || line.contains("note: expanded from ") || line.contains("note: (skipping ")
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
    fn with_message_of(&self, first_line: &str) -> String {
        let Self { file, line, column, text } = self;
        let levels = [": remark: ", ": warning: ", ": error: "];
        let start = levels.iter().filter_map(|level| first_line.find(level)).min();
        let message = first_line[start.unwrap_or(0)..].trim_end_matches('\n');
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_message_with_a_note_after_it_moves() {
        let source = Source { name: "a.cu".into(), text: "f\ng\n".into(), ..Source::default() };
        let (remark, elsewhere) = ("a.cu:1:1: remark: r\n    1 | f\n", "a.cu:9:1: remark: e\n");
        let note = &*format!("a.cu:1:1: {NOTE}a.cu:2:1\n    1 | f\n");
        let expansion = "a.cu:7:1: note: expanded from macro 'M'\n";
        let moved = "a.cu:2:1: remark: r\n    2 | g\n      | ^\n";
        for (log, expected) in [
            (&[remark, note][..], &[moved][..]),
            (&[remark, note, note, remark, note], &[moved, moved]),
            (&[remark, note, remark, note], &[remark, moved]),
            (&[elsewhere, note, remark, note], &[elsewhere, moved]),
            (&[elsewhere, note], &[elsewhere]),
            (&[remark, expansion, note, expansion], &[moved]),
        ] {
            assert_eq!(at_their_statements(&log.concat(), &source, b""), expected.concat());
        }
    }
}
