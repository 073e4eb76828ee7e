//! What `hiprtc run` says at its end.

use crate::Result;

#[derive(clap::Args)]
pub struct Arguments {}

/// Reports on the compiles that the program wrote into `tally`.
pub fn report(_: &Arguments, tally: &std::fs::File) -> Result<()> {
    eprintln!("hiprtc: {}", summary(&std::io::read_to_string(tally)?));
    Ok(())
}

fn summary(tally: &str) -> String {
    let compiles: Vec<_> = tally.lines().filter_map(|line| line.split_once(' ')).collect();
    let hits = compiles.iter().filter(|(is_hit, _)| *is_hit == "true").count();
    let seconds =
        compiles.iter().filter_map(|(_, time)| time.parse::<f64>().ok()).sum::<f64>() / 1e6;
    let counted =
        |count: usize, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    match compiles.len() {
        0 => "the program never used the library to compile".into(),
        count => format!(
            "{}, {}, {seconds:.3} s spent",
            counted(count, "compile"),
            counted(hits, "cache hit")
        ),
    }
}
