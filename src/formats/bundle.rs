//! Clang's offload bundles: one file that holds code or bitcode for several targets.

use super::FormatError::{self, Damaged};
use crate::request::Target;
use bstr::ByteSlice;

pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const COMPRESSED_MAGIC: &[u8] = b"CCOB";

/// The HIP runtime maps each code object where it lies.
const ALIGNMENT: usize = 4096;

/// The entries that are for AMD GPUs.
pub fn read(bundle: &[u8]) -> Result<Vec<(Target, &[u8])>, FormatError> {
    let mut table = bundle.strip_prefix(MAGIC).ok_or(FormatError::Foreign("an offload bundle"))?;
    let mut entries = Vec::new();
    let mut unclaimed = bundle.len();
    for _ in 0..number(&mut table)? {
        let (offset, size) = (number(&mut table)?, number(&mut table)?);
        let name_size = number(&mut table)?;
        let name = table.split_off(..name_size).ok_or(Damaged)?;
        let data = bundle.get(offset..).and_then(|rest| rest.get(..size)).ok_or(Damaged)?;
        unclaimed = unclaimed.checked_sub(size).ok_or(Damaged)?;
        entries.extend(Target::from_isa_name(&name.to_str_lossy()).map(|target| (target, data)));
    }
    Ok(entries)
}

fn number(table: &mut &[u8]) -> Result<usize, FormatError> {
    let (bytes, rest) = table.split_first_chunk().ok_or(Damaged)?;
    *table = rest;
    Ok(u64::from_le_bytes(*bytes) as usize)
}

pub fn write(entries: &[(&Target, &[u8])]) -> Vec<u8> {
    let mut named = vec![("host-x86_64-unknown-linux-gnu-".to_owned(), &[][..])];
    for (target, data) in entries {
        let kind = if data.starts_with(super::bitcode::MAGIC) { "hip" } else { "hipv4" };
        named.push((format!("{kind}-{}", target.isa_name()), data));
    }
    let mut bundle = [MAGIC, &(named.len() as u64).to_le_bytes()].concat();
    let mut end = bundle.len() + named.iter().map(|(name, _)| 24 + name.len()).sum::<usize>();
    for (name, data) in &named {
        let offset = end.next_multiple_of(ALIGNMENT);
        bundle.extend([offset, data.len(), name.len()].map(|n| (n as u64).to_le_bytes()).concat());
        bundle.extend(name.bytes());
        end = offset + data.len();
    }
    for (_, data) in named {
        bundle.resize(bundle.len().next_multiple_of(ALIGNMENT), 0);
        bundle.extend(data);
    }
    bundle
}
