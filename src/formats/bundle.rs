//! Clang's offload bundles: one file that holds code or bitcode for several targets.

use super::FormatError::{self, Damaged};
use crate::model::{Target, limits};
use bstr::ByteSlice;
use object::{Object, ObjectSection};
use std::borrow::Cow;
use std::io::Read;

pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";

/// The HIP runtime maps each code object where it lies.
const ALIGNMENT: usize = 4096;

/// What a compressed bundle holds. Any other data stays as it is.
pub fn expand(data: &[u8]) -> Result<Cow<'_, [u8]>, FormatError> {
    let Some(mut rest) = data.strip_prefix(COMPRESSED_MAGIC) else { return Ok(data.into()) };
    let version = number(&mut rest, 2)?;
    let method = number(&mut rest, 2)?;
    let (total_width, size_width) = match version {
        1 => (0, 4),
        2 => (4, 4),
        3 => (8, 8),
        _ => return Err(FormatError::Foreign("a compressed bundle of a known version")),
    };
    let _total = number(&mut rest, total_width)?;
    let size = number(&mut rest, size_width)?;
    let _hash = number(&mut rest, 8)?;
    limits::LINK_BYTES.check(size).or(Err(FormatError::Foreign("a bundle of 1 GiB or less")))?;
    let decoder: Box<dyn Read> = match method {
        0 => Box::new(flate2::bufread::ZlibDecoder::new(rest)),
        1 => Box::new(ruzstd::decoding::StreamingDecoder::new(rest).or(Err(Damaged))?),
        _ => return Err(Damaged),
    };
    let mut bundle = Vec::new();
    decoder.take(size as u64 + 1).read_to_end(&mut bundle).or(Err(Damaged))?;
    (bundle.len() == size).then_some(bundle.into()).ok_or(Damaged)
}

/// The entries that are for AMD GPUs.
pub fn read(bundle: &[u8]) -> Result<Vec<(Target, &[u8])>, FormatError> {
    let mut table = bundle.strip_prefix(MAGIC).ok_or(FormatError::Foreign("an offload bundle"))?;
    let mut entries = Vec::new();
    // Entries that overlap could add up to far more than the bundle.
    let mut unclaimed = bundle.len();
    for _ in 0..number(&mut table, 8)? {
        let offset = number(&mut table, 8)?;
        let size = number(&mut table, 8)?;
        let name_size = number(&mut table, 8)?;
        let name = table.split_off(..name_size).ok_or(Damaged)?;
        let data = bundle.get(offset..).and_then(|rest| rest.get(..size)).ok_or(Damaged)?;
        unclaimed = unclaimed.checked_sub(size).ok_or(Damaged)?;
        entries.extend(Target::from_isa_name(&name.to_str_lossy()).map(|target| (target, data)));
    }
    Ok(entries)
}

/// The contents of those entries, or the data itself if it is no bundle.
pub fn members(data: &[u8]) -> Result<Vec<&[u8]>, FormatError> {
    match data.starts_with(MAGIC) {
        true => Ok(read(data)?.into_iter().map(|(_, member)| member).collect()),
        false => Ok(vec![data]),
    }
}

/// The entries for AMD GPUs in a host's object file, which has a section for each.
pub fn read_object(object: &[u8]) -> Result<Vec<(Target, &[u8])>, FormatError> {
    let mut entries = Vec::new();
    for section in object::File::parse(object).or(Err(Damaged))?.sections() {
        let name = section.name_bytes().or(Err(Damaged))?;
        if name == b".llvm.offloading" {
            return Err(FormatError::Foreign(
                "in a format that links read; compile it with --no-offload-new-driver",
            ));
        }
        if let Some(target) =
            name.strip_prefix(MAGIC).and_then(|id| Target::from_isa_name(&id.to_str_lossy()))
        {
            entries.push((target, section.data().or(Err(Damaged))?));
        }
    }
    let size: usize = entries.iter().map(|(_, data)| data.len()).sum();
    if size > object.len() { Err(Damaged) } else { Ok(entries) }
}

/// Takes a little-endian number of `width` bytes off the front.
fn number(bytes: &mut &[u8], width: usize) -> Result<usize, FormatError> {
    let digits = bytes.split_off(..width).ok_or(Damaged)?;
    Ok(digits.iter().rfold(0, |number, digit| number << 8 | usize::from(*digit)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_is_read_back_only_if_it_is_whole() {
        let targets: [Target; 2] = ["gfx90a:xnack-", "gfx1100"].map(|id| id.parse().unwrap());
        let bundle = write(&[(&targets[0], b"first"), (&targets[1], b"second")]);
        let expected = targets.into_iter().zip([&b"first"[..], b"second"]);
        assert_eq!(read(&bundle), Ok(expected.collect()));
        assert_eq!(bundle.find("second"), Some(2 * ALIGNMENT));
        assert_eq!(read(&bundle[..bundle.len() - 1]), Err(Damaged));
    }
}
