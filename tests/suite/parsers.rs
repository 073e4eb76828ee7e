//! Seeded properties of the parsers.

use hiprtc::Target;
use hiprtc::internal::{bundle, cuts, cxx, names};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn source() -> impl Strategy<Value = String> {
    let pieces = "namespace|n|extern|\"C\"|{|}|(|)|;|\n|\r\n|\\\n|/*|*/|//|'|\"|R\"x(|)x\"|#if 1\n|#endif\n|#include <a>\n| |&|1'0";
    prop::collection::vec(prop::sample::select(pieces.split('|').collect::<Vec<_>>()), 0..40)
        .prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_make_exactly_one_string_literal(bytes: Vec<u8>) {
        let literal = cxx::string_literal(&bytes);
        let tokens: Vec<_> = cxx::tokens(literal.as_bytes()).map(|token| (token.kind, token.text)).collect();
        prop_assert_eq!(tokens, [(cxx::Kind::Literal, literal.as_bytes())]);
    }

    #[test]
    fn no_expression_adds_a_line_or_a_statement(text in source()) {
        let count = |text: &[u8]| cxx::tokens(text).filter(|token| token.kind == cxx::Kind::Newline || token.text == b";").count();
        let usual = ["k", "(void*)k"].map(|text| count(&names::definitions(&[names::NameExpression(text.into())])));
        prop_assert!(usual.contains(&count(&names::definitions(&[names::NameExpression(text.into())]))));
    }

    #[test]
    fn the_rest_after_a_cut_starts_at_its_own_line(text in source()) {
        for cut in cuts::all(text.as_bytes(), usize::MAX) {
            let before = &text[..cut.offset];
            prop_assert!(before.ends_with('\n') && cut.lines == before.matches('\n').count());
        }
    }

    #[test]
    fn bundles_read_back_and_a_cut_one_is_refused(entries in prop::collection::vec(("gfx[0-9a]{3,4}(:xnack[+-])?", "[a-z]{1,20}"), 1..4)) {
        let entries: Vec<(Target, &[u8])> = entries.iter().map(|(id, data)| (id.parse().unwrap(), data.as_bytes())).collect();
        let written = bundle::write(&entries.iter().map(|(target, data)| (target, *data)).collect::<Vec<_>>());
        prop_assert_eq!(bundle::read(&written).unwrap(), entries);
        prop_assert!(bundle::read(&written[..written.len() - 1]).is_err());
    }
}
