//! Properties of the parsers, which need no ROCm.

use hiprtc::Target;
use hiprtc::internal::{bundle, cuts, cxx, names};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::time::{ClockId, clock_gettime};
use std::time::Duration;

fn source() -> impl Strategy<Value = String> {
    let pieces = "namespace|n|extern|\"C\"|{|}|(|)|;|\n|\r\n|\\\n|/*|*/|//|'|\"|R\"x(|)x\"|#if 1\n|#endif\n|#include <a>\n| |&|1'0";
    prop::collection::vec(prop::sample::select(pieces.split('|').collect::<Vec<_>>()), 0..40)
        .prop_map(|pieces| pieces.concat())
}

/// The least processor time of three searches for the cuts of `text`, which must find `count`.
/// Unlike the time on the clock, that does not grow on a busy machine.
fn time_to_find_cuts(text: &str, count: usize) -> Duration {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let search = |_| {
        let before = used();
        assert_eq!(cuts::all(text.as_bytes(), usize::MAX).count(), count, "{text:.40}");
        used() - before
    };
    (0..3).map(search).min().unwrap()
}

#[test]
fn finding_the_cuts_takes_time_in_proportion_to_the_text() {
    // The repeated text, and how many cuts each repetition adds.
    for (piece, cuts_each) in
        [("int a{1}; ", 0), ("int a; \\\n", 0), ("int a;\n", 1), ("#if A\n#endif\n", 2)]
    {
        let [short, long] = [500, 16_000].map(|repeats| {
            time_to_find_cuts(&(piece.repeat(repeats) + "int last;\n"), cuts_each * repeats + 1)
        });
        // One pass takes 32 times as long, and a pass for each repetition 1024 times.
        assert!(long < 160 * short, "{piece:?}: {short:?} and {long:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_make_exactly_one_string_literal(bytes: Vec<u8>) {
        let literal = cxx::string_literal(&bytes);
        let tokens: Vec<_> = cxx::tokens(literal.as_bytes()).map(|token| (token.kind, token.text)).collect();
        prop_assert_eq!(tokens, [(cxx::TokenKind::Literal, literal.as_bytes())]);
    }

    #[test]
    fn no_expression_adds_a_line_or_a_statement(text in source()) {
        let count = |text: &[u8]| cxx::tokens(text).filter(|token| token.kind == cxx::TokenKind::Newline || token.text == b";").count();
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
