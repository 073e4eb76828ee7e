//! Times AMD's library and ours through the C ABI, on sources that are always new.
//!
//! Arguments pick the cases whose names contain them. `--chart FILE` draws the result.

mod cases;
mod chart;
mod clients;
mod cost;
mod descendants;
mod interfaces;
mod kernels;
mod processes;
mod split;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::env;

/// A comparison, which is better the larger `baseline / ours` is.
pub struct Row {
    name: String,
    baseline: f64,
    ours: f64,
    unit: &'static str,
    nvrtc: Option<f64>,
    goal: Goal,
    is_charted: bool,
}

#[derive(Clone, Copy)]
pub enum Goal {
    None,
    Ratio(f64),
    Under(f64),
}

impl Row {
    pub fn new(name: &str, (baseline, ours): (f64, f64), goal: Goal) -> Self {
        Self { name: name.into(), baseline, ours, unit: "ms", nvrtc: None, goal, is_charted: false }
    }

    pub fn in_seconds(name: &str, seconds: (f64, f64), goal: Goal) -> Self {
        Self { unit: "s", ..Self::new(name, seconds, goal) }
    }

    /// Converts a row that is in seconds.
    pub fn in_milliseconds(self) -> Self {
        let goal = match self.goal {
            Goal::Under(most) => Goal::Under((most * 1e3).round()),
            other => other,
        };
        Self::new(&self.name, (self.baseline * 1e3, self.ours * 1e3), goal)
    }

    pub fn charted(self) -> Self {
        Self { is_charted: true, ..self }
    }

    fn print(&self) {
        let figure = |value: f64| match value {
            _ if value.is_nan() => String::new(),
            _ if value.fract() == 0.0 => format!("{value} {}", self.unit),
            ..10.0 => format!("{value:.2} {}", self.unit),
            ..100.0 => format!("{value:.1} {}", self.unit),
            _ => format!("{value:.0} {}", self.unit),
        };
        let ratio = self.baseline / self.ours;
        let verdict = |is_met| if is_met { "met" } else { "MISSED" };
        let goal = match self.goal {
            Goal::None => String::new(),
            Goal::Ratio(least) => format!("{least}x, {}", verdict(ratio >= least)),
            Goal::Under(most) => {
                let most_with_unit = format!("{most} {}", self.unit);
                format!("under {}, {}", most_with_unit.trim_end(), verdict(self.ours < most))
            }
        };
        let ratio = if ratio.is_nan() { String::new() } else { format!("{ratio:.2}x") };
        let (baseline, ours, nvrtc) =
            (figure(self.baseline), figure(self.ours), figure(self.nvrtc.unwrap_or(f64::NAN)));
        println!(
            "| {:58} | {baseline:>9} | {ours:>9} | {ratio:>8} | {nvrtc:>8} | {goal:18} |",
            self.name
        );
    }
}

fn main() {
    let mut words: Vec<_> = env::args().skip(1).filter(|word| word != "--bench").collect();
    let chart_file = words
        .iter()
        .position(|word| word == "--chart")
        .map(|at| words.drain(at..at + 2).next_back().unwrap());
    let version = support::ROCM.version;
    println!("HIP {version}, gfx90a. The baseline is AMD's library unless a row names another.\n");
    println!(
        "| {:58} | {:>9} | {:>9} | {:>8} | {:>8} | {:18} |",
        "Case", "Baseline", "Ours", "Ratio", "NVRTC", "Goal"
    );
    println!("|---|--:|--:|--:|--:|---|");
    let mut rows = Vec::new();
    for (name, case) in cases::ALL {
        if words.is_empty() || words.iter().any(|word| name.contains(word)) {
            rows.extend(case().into_iter().inspect(Row::print));
        }
    }
    if let Some(file) = chart_file {
        let title = format!(
            "Time waited for compiles in a first run, ROCm {}.{}",
            version.major, version.minor
        );
        std::fs::write(file, chart::svg(&title, &rows)).unwrap();
    }
}
