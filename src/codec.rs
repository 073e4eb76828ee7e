//! Values as bytes: digests, checksummed encoding, and paths that need not be UTF-8.

use bstr::BString;
use serde::{Serialize, de::DeserializeOwned};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub type Digest = blake3::Hash;

/// Differs between any two versions of our sources.
pub const BUILD_ID: &str = env!("HIPRTC_BUILD_ID");

/// Identifies `value` within this build.
pub fn digest(value: &impl Serialize) -> Digest {
    lasting_digest(&(BUILD_ID, value))
}

/// Identifies `value` in any build.
pub fn lasting_digest(value: &impl Serialize) -> Digest {
    let mut hasher = blake3::Hasher::new();
    postcard::to_io(value, &mut hasher).expect("plain data always encodes");
    hasher.finalize()
}

/// Encodes `value`, followed by a checksum that also ties it to `key`.
pub fn seal(key: &Digest, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_io(value, Vec::new()).expect("plain data always encodes");
    let checksum = blake3::keyed_hash(key.as_bytes(), &bytes);
    bytes.extend(checksum.as_bytes());
    bytes
}

/// The value that [`seal`] encoded under `key`, or `None` if any bit has changed.
pub fn unseal<T: DeserializeOwned>(key: &Digest, sealed: &[u8]) -> Option<T> {
    let (bytes, checksum) = sealed.split_last_chunk::<{ blake3::OUT_LEN }>()?;
    let intact = blake3::keyed_hash(key.as_bytes(), bytes) == *checksum;
    intact.then(|| postcard::from_bytes(bytes).ok())?
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn os_bytes(text: impl AsRef<OsStr>) -> BString {
    text.as_ref().as_bytes().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_needs_its_key_and_every_byte() {
        let key = digest(&1);
        let sealed = seal(&key, &1234_u32);
        assert_eq!(unseal(&key, &sealed), Some(1234_u32));
        assert_eq!(unseal::<u32>(&digest(&2), &sealed), None);
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert_eq!(unseal::<u32>(&key, &changed), None, "byte {index} is changed");
            assert_eq!(unseal::<u32>(&key, &sealed[..index]), None, "{index} bytes are left");
        }
    }
}
