//! C++ source, macros, name expressions, paths, symbols and the compiler's logs.

#![no_main]

use bstr::BString;
use hiprtc::internal::macros::Macros;
use hiprtc::internal::options::Options;
use hiprtc::internal::stage::{Stage, Staged};
use hiprtc::internal::{
    Compile, HipVersion, Product, Source, advice, cuts, cxx, log, names, parts,
};

fn count_lines(text: &[u8]) -> usize {
    cxx::tokens(text).filter(|token| token.kind == cxx::TokenKind::Newline).count()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    assert!(cxx::tokens(data).all(|token| &data[token.start..token.end()] == token.text));
    assert_eq!(cxx::tokens(cxx::string_literal(data).as_bytes()).count(), 1);
    let expressions = Vec::from_iter(names::NameExpression::new(data));
    let allowed: &[_] = if expressions.is_empty() { &[0] } else { &[6, 8] };
    assert!(allowed.contains(&count_lines(&names::definitions(&expressions))));

    let words: Vec<_> = data.split(|byte| *byte == 0).map(BString::from).collect();
    let headers = words.iter().take(4).map(|name| (name.clone(), name.clone())).collect();
    let source = Source { name: "mine.cu".into(), text: data.into(), headers, expressions };
    for cut in cuts::all(data, usize::MAX).take(50) {
        assert!(data[..cut.offset].ends_with(b"\n"));
        let _ = parts::check_scratch_space(data, cut);
        let (part, rest) = (
            parts::part(&source, data, Default::default(), cut, 1),
            parts::rest(&source, data, cut),
        );
        assert!(part.len() + rest.len() > data.len());
    }
    let options =
        Options::parse_alone(&words).or_else(|_| Options::parse_alone(&[])).unwrap().options;
    let compile = Compile {
        source: source.into(),
        options,
        target: "gfx90a".parse().unwrap(),
        product: Product::Code,
    };
    let mut moved = Macros::movable(&compile, |name| cxx::mentions(&words[0], name));
    let options = moved.names().count();
    moved.add_settings(&compile, |_| false);
    // Each definition stays on its own line, after the one that names its place.
    assert_eq!(count_lines(&moved.directives()), 2 * moved.names().count());
    let rest = moved.taken_out_of(data);
    assert_eq!(count_lines(&rest), count_lines(data));
    assert_eq!(rest.len() < data.len(), moved.names().count() > options);
    if let Ok(stage) = Stage::in_memory(&compile.source) {
        assert!(stage.find(&[b"../", data].concat()).1 == Staged::Nothing);
        log::without_stage(data, &stage);
    }

    let text = String::from_utf8_lossy(data);
    names::key_of_symbol(&text);
    let _ = (moved.check_log(&text), parts::check_log(&text), log::last_words(data));
    advice::with_advice(log::readable(&text, &compile), HipVersion::release(6, 3));
    assert_eq!(log::renamed(&text, "a", "a"), text);
    log::without_comgrs_folders(data, "/tmp".as_ref());
});
