//! C++ source, name expressions, symbols, LLVM's text form and the compiler's logs.

#![no_main]

use hiprtc::internal::options::Options;
use hiprtc::internal::{Compile, HipVersion, Product, Source, cuts, cxx, ir, log, names};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    assert!(cxx::tokens(data).all(|token| &data[token.start..token.end()] == token.text));
    assert_eq!(cxx::tokens(cxx::string_literal(data).as_bytes()).count(), 1);
    for cut in cuts::all(data).take(50).chain(cuts::sparse(data)) {
        assert!(cut.opening(data, "").starts_with(&data[..cut.offset]) && !cut.head().is_empty());
    }
    let expressions = Vec::from_iter(names::NameExpression::new(data));
    let definitions = names::definitions(&expressions);
    let lines = cxx::tokens(&definitions).filter(|token| token.kind == cxx::Kind::Newline);
    assert!([0, 6, 8].contains(&lines.count()));
    ir::prune(data, |name| name.len() % 2 == 0);

    let text = String::from_utf8_lossy(data);
    names::key_of_symbol(&text);
    let compile = Compile {
        source: Source { name: "mine.cu".into(), expressions, ..Source::default() }.into(),
        options: Options::parse_alone(&[]).unwrap().options,
        target: "gfx90a".parse().unwrap(),
        product: Product::Code,
    };
    log::with_advice(log::readable(&text, &compile), HipVersion::release(6, 3));
    log::without_temporary_paths(data, &hiprtc::internal::Stage::new("/stage".into()));
    log::join(&text, &log::last_words(data));
});
