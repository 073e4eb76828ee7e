//! How many waves of a kernel a SIMD can hold at once. The sizes are those of LLVM's AMDGPU target.

use crate::Result;
use hiprtc::Kernel;
use hiprtc::internal::code_object::CodeObject;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

#[derive(Clone, Copy, Serialize)]
pub struct Occupancy {
    /// At the best workgroup size that the kernel allows, and with no dynamic shared memory.
    pub waves_per_simd: u64,
    pub most_waves_per_simd: u64,
    /// `None` if the SIMD is full.
    pub limited_by: Option<&'static str>,
}

/// A SIMD of one processor.
struct Simd {
    most_waves: u64,
    /// For waves of 64 lanes. Waves of 32 have twice as many, in blocks twice as large.
    vgprs: u64,
    vgpr_block: u64,
    /// For each compute unit.
    lds_bytes: u64,
    is_rdna: bool,
}

impl Simd {
    fn of(processor: &str) -> Option<Self> {
        let (most_waves, vgprs, vgpr_block) = match processor.strip_prefix("gfx")? {
            "90a" | "940" | "941" | "942" | "950" | "9-4-generic" => (8, 512, 8),
            "1100" | "1101" | "1151" | "1200" | "1201" => (16, 768, 12),
            id if starts_with_any(id, &["80", "81", "90", "9-generic"]) => (10, 256, 4),
            id if starts_with_any(id, &["101", "10-1"]) => (20, 512, 4),
            id if starts_with_any(id, &["103", "10-3", "110", "115", "11-", "12-generic"]) => {
                (16, 512, 8)
            }
            _ => return None,
        };
        let lds_bytes = if processor == "gfx950" { 160 << 10 } else { 64 << 10 };
        Some(Self { most_waves, vgprs, vgpr_block, lds_bytes, is_rdna: most_waves >= 16 })
    }
}

fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

/// What the hardware is told when a kernel is launched.
pub struct Launch {
    lanes: u64,
    vgpr_blocks: u64,
    /// A workgroup may spread over the two compute units of a workgroup processor.
    is_in_wgp_mode: bool,
    largest_workgroup: u64,
    has_fixed_workgroup: bool,
}

/// By each kernel's symbol.
pub fn launches(code: &[u8]) -> Result<HashMap<String, Launch>> {
    #[derive(Deserialize)]
    struct Note {
        #[serde(default, rename = "amdhsa.kernels")]
        kernels: Vec<Bounds>,
    }
    #[derive(Deserialize)]
    struct Bounds {
        #[serde(rename = ".name")]
        symbol: String,
        #[serde(rename = ".max_flat_workgroup_size")]
        largest: u32,
        #[serde(rename = ".reqd_workgroup_size")]
        required: Option<[u16; 3]>,
    }
    let elf = ElfFile64::<LittleEndian>::parse(code)?;
    let note = rmp_serde::from_slice::<Note>(CodeObject::parse(code)?.metadata_note()?.1).ok();
    let descriptor = |symbol: object::read::elf::ElfSymbol64<'_, '_, LittleEndian>| {
        let name = symbol.name().ok()?.strip_suffix(".kd")?.to_owned();
        let section = elf.section_by_index(symbol.section_index()?).ok()?;
        Some((name, section.data_range(symbol.address(), 64).ok()??))
    };
    let descriptors: HashMap<_, _> = elf.dynamic_symbols().filter_map(descriptor).collect();
    let launch = |Bounds { symbol, largest, required }| {
        let descriptor = descriptors.get(&symbol)?;
        // These are bits of COMPUTE_PGM_RSRC1, at byte 48, and of the code properties, at 56.
        let launch = Launch {
            vgpr_blocks: u64::from(descriptor[48] & 0x3f) + 1,
            is_in_wgp_mode: descriptor[51] & 0x20 != 0,
            lanes: if descriptor[57] & 0x04 != 0 { 32 } else { 64 },
            largest_workgroup: largest.clamp(1, 1024).into(),
            has_fixed_workgroup: required.is_some(),
        };
        Some((symbol, launch))
    };
    Ok(note.into_iter().flat_map(|note| note.kernels).filter_map(launch).collect())
}

/// `None` for a processor that we do not know.
pub fn of(processor: &str, kernel: &Kernel, launch: &Launch) -> Option<Occupancy> {
    let simd = Simd::of(processor)?;
    let limits = [
        ("VGPRs", by_vgprs(&simd, launch)),
        ("SGPRs", by_sgprs(&simd, kernel.sgprs)),
        ("workgroup size", by_workgroups(&simd, launch, 0)),
        ("LDS", by_workgroups(&simd, launch, kernel.lds_bytes)),
    ];
    let (resource, waves) = limits.into_iter().min_by_key(|(_, waves)| *waves)?;
    Some(Occupancy {
        waves_per_simd: waves.clamp(1, simd.most_waves),
        most_waves_per_simd: simd.most_waves,
        limited_by: (waves < simd.most_waves).then_some(resource),
    })
}

fn by_vgprs(simd: &Simd, launch: &Launch) -> u64 {
    let scale = 64 / launch.lanes;
    // The descriptor counts in blocks of its own.
    let used = launch.vgpr_blocks * if simd.is_rdna { 4 * scale } else { simd.vgpr_block };
    simd.vgprs * scale / used.next_multiple_of(simd.vgpr_block * scale)
}

fn by_sgprs(simd: &Simd, sgprs: u64) -> u64 {
    // RDNA gives each wave a full set.
    if simd.is_rdna { simd.most_waves } else { 800 / sgprs.max(1) }
}

/// A workgroup's waves all lie on one compute unit or workgroup processor, and share its LDS.
fn by_workgroups(simd: &Simd, launch: &Launch, lds_bytes: u64) -> u64 {
    let units = if simd.is_rdna && launch.is_in_wgp_mode { 2 } else { 1 };
    let simds = units * if simd.is_rdna { 2 } else { 4 };
    let (slots, barriers) = (simds * simd.most_waves, units * 16);
    let by_lds = units * simd.lds_bytes / lds_bytes.max(1);
    let waves_per_simd = |waves: u64| {
        let workgroups = if waves == 1 { slots } else { barriers.min(slots / waves) };
        (workgroups.min(by_lds) * waves).div_ceil(simds)
    };
    let most = launch.largest_workgroup.div_ceil(launch.lanes);
    let fewest = if launch.has_fixed_workgroup { most } else { 1 };
    (fewest..=most).map(waves_per_simd).max().unwrap_or(1)
}
