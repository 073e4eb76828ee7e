//! `hiprtc targets`.

use crate::Result;
use crate::output::Format;
use serde_json::json;

pub fn main(format: Format) -> Result {
    let (mut entries, mut text) = (Vec::new(), String::new());
    for target in hiprtc::supported_targets()? {
        let features: Vec<_> = target.features().collect();
        let (processor, products) = (target.processor(), target.products());
        text +=
            format!("{processor:18}{:16}{}", features.join(" "), products.join(", ")).trim_end();
        text += "\n";
        entries.push(json!({ "processor": processor, "features": features, "products": products }));
    }
    format.print(&entries, &text)
}
