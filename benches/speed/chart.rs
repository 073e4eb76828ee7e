//! AMD's times beside ours, as groups of bars. Each group has its own scale.

use crate::Row;
use crate::clients::BOUND;

const LEFT: f64 = 300.0;
const LONGEST: f64 = 430.0;
const BAR_SPACING: usize = 16;
const GROUP_GAP: usize = 12;

/// The label and the colour of each bar of a group.
const SERIES: [(&str, &str); 3] = [
    ("AMD's library", "#999"),
    ("hiprtc-rs", "#1769aa"),
    ("Optimiser and code generator alone", "#b9d7ee"),
];

fn rectangle(x: f64, y: usize, width: f64, colour: &str, label: &str) -> String {
    format!(
        "<rect x=\"{x}\" y=\"{y}\" width=\"{width:.0}\" height=\"14\" fill=\"{colour}\"/>\
         <text x=\"{:.0}\" y=\"{}\">{label}</text>\n",
        x + width + 6.0,
        y + 12
    )
}

pub fn svg(title: &str, rows: &[Row]) -> String {
    let mut body = String::new();
    for (index, (label, colour)) in SERIES.into_iter().enumerate() {
        body += &rectangle(LEFT + 130.0 * index as f64, 36, 14.0, colour, label);
    }
    let mut y = 66;
    for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.is_charted) {
        body += &format!("<text x=\"12\" y=\"{}\">{}</text>\n", y + 20, row.name);
        let bound = rows.get(index + 1).filter(|next| next.name == BOUND).map(|next| next.ours);
        let times = [row.baseline, row.ours].into_iter().chain(bound);
        for (series, time) in times.enumerate() {
            let width = (LONGEST * time / row.baseline.max(row.ours)).max(1.0);
            let digits = usize::from(time < 100.0);
            let mut label = format!("{time:.digits$} {}", row.unit);
            if series > 0 {
                label += &format!(", {:.1}x", row.baseline / time);
            }
            body += &rectangle(LEFT, y, width, SERIES[series].1, &label);
            y += BAR_SPACING;
        }
        y += GROUP_GAP;
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{y}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="24" font-size="15" font-weight="bold">{title}</text>
{body}</svg>
"#
    )
}
