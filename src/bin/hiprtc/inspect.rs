//! `hiprtc inspect`.

mod occupancy;
mod recording;

use crate::Result;
use crate::output::{Format, counted, without_label};
use hiprtc::internal::bundle;
use hiprtc::internal::record::{EXTENSION, Record};
use hiprtc::{Kernel, Metadata};
use occupancy::Occupancy;
use serde::Serialize;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// A code object, a bundle of them, or a .hiprtc file from HIPRTC_RECORD_DIR
    file: PathBuf,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct ObjectReport {
    target: String,
    kernels: Vec<KernelReport>,
}

#[derive(Serialize)]
struct KernelReport {
    #[serde(flatten)]
    kernel: Kernel,
    occupancy: Option<Occupancy>,
}

pub fn main(Arguments { file, format }: &Arguments) -> Result {
    inspect(file, *format)
        .map_err(|error| format!("{}: {}", file.display(), without_label(&error)).into())
}

fn inspect(file: &Path, format: Format) -> Result {
    if file.extension().is_some_and(|extension| extension == EXTENSION) {
        return recording::print(&Record::read(file)?, format);
    }
    let reports = reports(&std::fs::read(file)?)?;
    let mut text = String::new();
    for ObjectReport { target, kernels } in &reports {
        text += &format!("{target}: {}\n", counted(kernels.len(), "kernel"));
        text.extend(kernels.iter().map(describe));
    }
    format.print(&reports, &text)
}

fn reports(code: &[u8]) -> Result<Vec<ObjectReport>> {
    let described = hiprtc::inspect(code)?;
    let code = bundle::expand(code)?;
    let report = |(Metadata { target, kernels, .. }, object)| {
        let launches = occupancy::launches(object)?;
        let processor = target.split(':').next().unwrap_or_default();
        let report = |kernel: Kernel| {
            let launch = launches.get(&kernel.symbol);
            let occupancy = launch.and_then(|launch| occupancy::of(processor, &kernel, launch));
            KernelReport { kernel, occupancy }
        };
        Ok(ObjectReport { kernels: kernels.into_iter().map(report).collect(), target })
    };
    described.into_iter().zip(bundle::members(&code)?).map(report).collect()
}

fn describe(KernelReport { kernel, occupancy }: &KernelReport) -> String {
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
    let occupancy = occupancy.map_or("not known for this processor".into(), |occupancy| {
        let Occupancy { waves_per_simd, most_waves_per_simd, limited_by } = occupancy;
        let limit = limited_by.map(|limit| format!(", limited by {limit}")).unwrap_or_default();
        format!("{waves_per_simd} of {most_waves_per_simd} waves per SIMD{limit}")
    });
    format!(
        "  {name}\n    symbol     {symbol}\n{arguments}    \
         registers  {sgprs} SGPRs, {vgprs} VGPRs, {agprs} AGPRs\n    \
         memory     {lds_bytes} bytes of LDS, {scratch_bytes} bytes of scratch\n    \
         spills     {sgpr_spills} SGPRs, {vgpr_spills} VGPRs\n    \
         occupancy  {occupancy}\n"
    )
}
