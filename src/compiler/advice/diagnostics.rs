//! Reads the errors out of a log.

use crate::compiler::log::is_excerpt;

/// An error of clang or the linker.
#[derive(Default)]
pub struct Diagnostic<'a> {
    pub line: &'a str,
    /// What comes before `error:`, such as `mine.cu:3:14: `.
    pub place: &'a str,
    pub message: &'a str,
    /// The line of source that is shown under it, or nothing.
    pub source: &'a str,
    /// The places of its notes, such as that of a previous definition.
    pub note_places: Vec<&'a str>,
    /// The lines of source that are shown under those.
    pub note_sources: Vec<&'a str>,
    /// The line under `source`, with a caret at the place.
    markers: &'a str,
}

pub fn errors(log: &str) -> Vec<Diagnostic<'_>> {
    let mut errors: Vec<Diagnostic> = Vec::new();
    let mut follows_error = false;
    let mut lines = log.lines().peekable();
    while let Some(line) = lines.next() {
        let source = lines.next_if(|line| is_excerpt(line)).unwrap_or_default();
        let markers = lines.next_if(|line| is_excerpt(line)).unwrap_or_default();
        while lines.next_if(|line| is_excerpt(line)).is_some() {}
        if let Some((place, message)) = line.split_once("error: ") {
            errors.push(Diagnostic { line, place, message, source, markers, ..Default::default() });
            follows_error = true;
        } else if line.contains("warning: ") {
            follows_error = false;
        } else if let Some((place, _)) = line.split_once("note: ")
            && let Some(error) = errors.last_mut().filter(|_| follows_error)
        {
            error.note_places.push(place);
            error.note_sources.push(source);
        }
    }
    errors
}

impl<'a> Diagnostic<'a> {
    /// The first name that it quotes.
    pub fn subject(&self) -> Option<&'a str> {
        self.message.split('\'').nth(1)
    }

    pub fn missing_header(&self) -> Option<&'a str> {
        // The second is an `#error` in clang's wrappers of some headers.
        let phrases = ["' file not found", "Could not find standard C++ header '"];
        self.subject().filter(|_| self.says_any(&phrases))
    }

    pub fn undeclared_name(&self) -> Option<&'a str> {
        let phrases = ["undeclared ", "unknown ", " named '"];
        self.subject().filter(|_| self.says_any(&phrases))
    }

    /// Whether it is about two declarations of one name.
    pub fn is_clash(&self) -> bool {
        self.says_any(&["redefinition ", "' is ambiguous", "conflicts with"])
    }

    /// The name that it finds two declarations of.
    pub fn clashing_name(&self) -> Option<&'a str> {
        // For a typedef, clang quotes the two types instead.
        let at_the_caret = || {
            let rest = self.source.get(self.markers.find('^')?..)?;
            rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
        };
        let name =
            if self.message.contains("different types") { at_the_caret() } else { self.subject() };
        name.filter(|_| self.is_clash())
    }

    /// Its own place, and those of its notes.
    pub fn places(&self) -> impl Iterator<Item = &'a str> {
        [self.place].into_iter().chain(self.note_places.iter().copied())
    }

    fn says_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.message.contains(phrase))
    }
}
