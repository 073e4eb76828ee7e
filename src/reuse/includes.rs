//! A guess at the files that a program's includes read, and so at the macros that they need.
//!
//! It ignores conditionals. A wrong guess costs only time, as clang's identifier table is checked
//! before any macro is defined.

use crate::model::{Source, cxx};
use bstr::{BString, ByteSlice};
use std::collections::HashSet;

/// The includes in the start of a program.
pub struct Includes<'a> {
    /// Each header in memory that they reach, with the offset of the first include that does.
    in_memory: Vec<(usize, &'a [u8])>,
    /// The offset of the first that reaches a file of the user's on disk.
    first_on_disk: usize,
}

impl<'a> Includes<'a> {
    /// Without `has_folders`, a file that is not in memory is the system's.
    pub fn of(text: &[u8], source: &'a Source, has_folders: bool) -> Self {
        let mut found = Self { in_memory: Vec::new(), first_on_disk: usize::MAX };
        let mut seen = HashSet::new();
        for (offset, operand) in operands(text) {
            let mut to_follow = vec![(&b""[..], operand)];
            while let Some((includer, operand)) = to_follow.pop() {
                let name = file_name(operand);
                match name.and_then(|name| find(source, includer, name)) {
                    Some((path, _)) if !seen.insert(path) => {}
                    Some((path, header)) => {
                        found.in_memory.push((offset, header));
                        to_follow.extend(operands(header).map(|(_, next)| (&path[..], next)));
                    }
                    None if name.is_none_or(|name| has_folders && !is_the_systems(name)) => {
                        found.first_on_disk = found.first_on_disk.min(offset);
                    }
                    None => {}
                }
            }
        }
        found
    }

    /// The offset of the first include that may need the macro.
    pub fn first_to_need(&self, name: &[u8]) -> usize {
        let first = self.in_memory.iter().find(|(_, header)| cxx::mentions(header, name));
        first.map_or(usize::MAX, |(offset, _)| *offset).min(self.first_on_disk)
    }
}

/// What follows each `#include` on its line, with its offset.
fn operands(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    text.find_iter("include").filter_map(|at| {
        let before = text[..at].trim_ascii_end().strip_suffix(b"#")?;
        let starts_line =
            matches!(before.iter().rfind(|b| !b" \t".contains(b)), None | Some(b'\n'));
        starts_line.then_some((at, text[at + "include".len()..].lines().next()?.trim_ascii()))
    })
}

/// The name between the quotes or angle brackets. A computed include has none.
fn file_name(operand: &[u8]) -> Option<&[u8]> {
    let [b'<' | b'"', rest @ ..] = operand else { return None };
    Some(&rest[..rest.find_byteset(">\"")?])
}

/// The in-memory header of this name: beside the includer, or else at the top.
fn find<'a>(
    source: &'a Source,
    includer: &[u8],
    name: &[u8],
) -> Option<(&'a BString, &'a BString)> {
    let folder = &includer[..includer.rfind_byte(b'/').map_or(0, |slash| slash + 1)];
    let beside = source.headers.get_key_value([folder, name].concat().as_bstr());
    beside.or_else(|| source.headers.get_key_value(name.as_bstr()))
}

fn is_the_systems(name: &[u8]) -> bool {
    let is_c_header = ["assert.h", "float.h", "limits.h", "math.h", "string.h"]
        .iter()
        .any(|known| name == known.as_bytes());
    is_c_header || !name.contains(&b'.') || name.starts_with(b"std") || name.starts_with(b"hip/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_macro_is_needed_from_the_first_include_that_reaches_its_name_or_the_disk() {
        let headers = [
            ("a/a.h", "A\n  # include \"b.h\"\n// #include <c.h>\n#include <cmath>"),
            ("a/b.h", "B\n#include <a/a.h>"),
            ("c.h", "A C"),
            ("unused.h", "D"),
        ];
        let headers = headers.map(|(name, text)| (name.into(), text.into())).into();
        let source = Source { headers, ..Source::default() };
        let text = "#include <a/a.h>\n#include <c.h>\n#include <disk.h>\n#include COMPUTED\n";
        for (has_folders, expected) in [(true, [0, 0, 1, 2]), (false, [0, 0, 1, 3])] {
            let includes = Includes::of(text.as_bytes(), &source, has_folders);
            let line = |name| text[..includes.first_to_need(&[name])].matches('\n').count();
            assert_eq!(b"ABCD".map(line), expected);
        }
    }

    #[test]
    fn the_systems_headers_need_no_macro() {
        for (name, is_the_users) in [
            ("math.h", false),
            ("cmath", false),
            ("stdint.h", false),
            ("hip/a.h", false),
            ("a.h", true),
        ] {
            let (text, source) = (format!("#include <{name}>\n"), Source::default());
            let first = Includes::of(text.as_bytes(), &source, true).first_to_need(b"A");
            assert_eq!(first != usize::MAX, is_the_users, "{name}");
        }
    }
}
