//! What a recorded call passed.

use crate::Result;
use crate::output::Format;
use bstr::{BString, ByteSlice};
use hiprtc::internal::record::{Call, Record};
use serde_json::{Map, Value, json};

pub fn print(record: &Record, format: Format) -> Result {
    let texts = |texts: &[BString]| texts.iter().map(BString::to_string).collect::<Vec<_>>();
    let file = |name: String, bytes: &BString| json!({ "name": name, "bytes": bytes.len() });
    let variables =
        record.variables.iter().map(|(name, value)| (name.clone(), value.to_string().into()));
    let mut report = json!({
        "name": record.title(),
        "targets": record.targets,
        "working_folder": record.working_folder.as_ref().map(BString::to_string),
        "variables": Map::from_iter(variables),
    });
    let mut text = format!("{} for {}\n", record.title(), record.targets.join(", "));
    text += &rows("folder", &record.working_folder);
    text +=
        &rows("variable", record.variables.iter().map(|(name, value)| format!("{name}={value}")));
    let sized =
        |name: &dyn std::fmt::Display, bytes: &BString| format!("{name}, {} bytes", bytes.len());
    let (Call::Compile { options, .. } | Call::Link { options, .. }) = &record.call;
    report["options"] = texts(options).into();
    text += &rows("option", options);
    match &record.call {
        Call::Compile { source, headers, name_expressions, .. } => {
            report["name_expressions"] = texts(name_expressions).into();
            report["headers"] = Value::from_iter(headers.iter().map(|(name, text)| {
                json!({ "name": name.to_string(), "bytes": text.len(), "text": text.to_string() })
            }));
            report["source"] = source.to_string().into();
            text += &rows("expression", name_expressions);
            text += &rows("header", headers.iter().map(|(name, text)| sized(name, text)));
            text += &format!("\n{}\n", source.trim_end().as_bstr());
        }
        Call::Link { inputs, .. } => {
            report["inputs"] = inputs.iter().map(|(name, data)| file(name.clone(), data)).collect();
            text += &rows("input", inputs.iter().map(|(name, data)| sized(name, data)));
        }
    }
    format.print(&report, &text)
}

fn rows(label: &str, values: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    values.into_iter().map(|value| format!("  {label:11}{value}\n")).collect()
}
