//! AMD's times beside ours, as pairs of bars. Each pair has its own scale.

use crate::Row;

const LEFT: f64 = 330.0;
const LONGEST: f64 = 380.0;

pub fn svg(title: &str, rows: &[Row]) -> String {
    let rows: Vec<_> = rows.iter().filter(|row| row.is_charted).collect();
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="24" font-size="15" font-weight="bold">{title}</text>
<rect x="500" y="13" width="12" height="12" fill="#999"/><text x="518" y="24">AMD's library</text>
<rect x="620" y="13" width="12" height="12" fill="#1769aa"/><text x="638" y="24">hiprtc-rs</text>
"##,
        50 + 42 * rows.len()
    );
    for (index, row) in rows.iter().enumerate() {
        let top = 44 + 42 * index;
        svg += &format!("<text x=\"12\" y=\"{}\">{}</text>\n", top + 20, row.name);
        let ratio = format!(", {:.1}x", row.baseline / row.ours);
        for (y, time, colour, note) in
            [(top, row.baseline, "#999", ""), (top + 16, row.ours, "#1769aa", &*ratio)]
        {
            let width = (LONGEST * time / row.baseline.max(row.ours)).max(1.0);
            let digits = usize::from(time < 10.0);
            svg += &format!(
                "<rect x=\"{LEFT}\" y=\"{y}\" width=\"{width:.0}\" height=\"14\" fill=\"{colour}\"/>\
                 <text x=\"{:.0}\" y=\"{}\">{time:.digits$} ms{note}</text>\n",
                LEFT + width + 6.0,
                y + 12
            );
        }
    }
    svg + "</svg>\n"
}
