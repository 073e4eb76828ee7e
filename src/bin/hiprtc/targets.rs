//! `hiprtc targets`.

use crate::Result;
use crate::output::Format;
use serde_json::json;

pub fn main(format: Format) -> Result {
    let (mut entries, mut text) = (Vec::new(), String::new());
    for target in hiprtc::supported_targets()? {
        let features: Vec<_> = target.features().collect();
        text += format!("{:18}{}", target.processor(), features.join(" ")).trim_end();
        text += "\n";
        entries.push(json!({ "processor": target.processor(), "features": features }));
    }
    format.print(&entries, &text)
}
