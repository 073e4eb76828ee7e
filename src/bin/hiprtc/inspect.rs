//! `hiprtc inspect`.

use crate::Result;
use crate::output::{Format, without_label};
use hiprtc::Kernel;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// A code object or a bundle of them
    file: PathBuf,
    #[command(flatten)]
    format: Format,
}

pub fn main(Arguments { file, format }: &Arguments) -> Result {
    let explain =
        |error: &dyn std::fmt::Display| format!("{}: {}", file.display(), without_label(error));
    let code = std::fs::read(file).map_err(|error| explain(&error))?;
    let objects = hiprtc::inspect(&code).map_err(|error| explain(&error))?;
    let mut text = String::new();
    for object in &objects {
        let count = object.kernels.len();
        text +=
            &format!("{}: {count} kernel{}\n", object.target, if count == 1 { "" } else { "s" });
        text.extend(object.kernels.iter().map(describe));
    }
    format.print(&objects, &text)
}

fn describe(kernel: &Kernel) -> String {
    let Kernel {
        name,
        symbol,
        sgprs,
        vgprs,
        agprs,
        lds_bytes,
        scratch_bytes,
        sgpr_spills,
        vgpr_spills,
        ..
    } = kernel;
    let explicit = kernel.arguments.iter().filter(|argument| !argument.kind.starts_with("hidden_"));
    let arguments: String = explicit
        .map(|argument| {
            format!(
                "    argument   {}, {} bytes at {}\n",
                argument.kind, argument.size, argument.offset
            )
        })
        .collect();
    format!(
        "  {name}\n    symbol     {symbol}\n{arguments}    \
         registers  {sgprs} SGPRs, {vgprs} VGPRs, {agprs} AGPRs\n    \
         memory     {lds_bytes} bytes of LDS, {scratch_bytes} bytes of scratch\n    \
         spills     {sgpr_spills} SGPRs, {vgpr_spills} VGPRs\n"
    )
}
