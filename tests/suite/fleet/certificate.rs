//! A self-signed certificate for 127.0.0.1, encoded here as not every ROCm root has `openssl`.

use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use std::path::{Path, PathBuf};

const SEQUENCE: u8 = 0x30;
const OBJECT_ID: u8 = 0x06;
const INTEGER: u8 = 0x02;
const OCTETS: u8 = 0x04;

/// Writes `NAME.pem` and `NAME.key`, with a key of their own, and gives their paths.
pub fn write(stem: &Path) -> [PathBuf; 2] {
    let secret = blake3::hash(stem.as_os_str().as_encoded_bytes());
    let secret = [&[0x7f], &secret.as_bytes()[1..]].concat();
    let p256 = der(OBJECT_ID, &[&[0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7]]);
    let key =
        der(SEQUENCE, &[&der(INTEGER, &[&[1]]), &der(OCTETS, &[&secret]), &der(0xa0, &[&p256])]);
    let keys = rustls_graviola::default_provider().key_provider;
    let signing_key = keys.load_private_key(PrivateKeyDer::Sec1(key.clone().into())).unwrap();

    let ecdsa_sha256 = der(OBJECT_ID, &[&[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2]]);
    let algorithm = der(SEQUENCE, &[&ecdsa_sha256]);
    let common_name = der(SEQUENCE, &[&der(OBJECT_ID, &[&[0x55, 4, 3]]), &der(0x0c, &[b"test"])]);
    let name = der(SEQUENCE, &[&der(0x31, &[&common_name])]);
    let validity =
        der(SEQUENCE, &[&der(0x17, &[b"200101000000Z"]), &der(0x18, &[b"99991231235959Z"])]);
    let addresses = der(OCTETS, &[&der(SEQUENCE, &[&der(0x87, &[&[127, 0, 0, 1]])])]);
    let alternative_name = der(SEQUENCE, &[&der(OBJECT_ID, &[&[0x55, 0x1d, 0x11]]), &addresses]);
    let (version_3, serial) = (der(0xa0, &[&der(INTEGER, &[&[2]])]), der(INTEGER, &[&[1]]));
    let public_key = signing_key.public_key().unwrap();
    let extensions = der(0xa3, &[&der(SEQUENCE, &[&alternative_name])]);
    let signed = der(
        SEQUENCE,
        &[&version_3, &serial, &algorithm, &name, &validity, &name, &public_key, &extensions],
    );
    let signer = signing_key.choose_scheme(&[SignatureScheme::ECDSA_NISTP256_SHA256]).unwrap();
    let signature = der(0x03, &[&[0], &signer.sign(&signed).unwrap()]);
    let certificate = der(SEQUENCE, &[&signed, &algorithm, &signature]);

    [("pem", "CERTIFICATE", certificate), ("key", "EC PRIVATE KEY", key)].map(
        |(extension, label, bytes)| {
            let pem = format!("-----BEGIN {label}-----\n{}-----END {label}-----\n", base64(&bytes));
            std::fs::write(stem.with_extension(extension), pem).unwrap();
            stem.with_extension(extension)
        },
    )
}

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    let length = match u16::try_from(contents.len()).unwrap().to_be_bytes() {
        [0, low @ ..0x80] => vec![low],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [vec![tag], length, contents].concat()
}

fn base64(bytes: &[u8]) -> String {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let digits = |group: &[u8]| {
        let bits = (0..3).fold(0, |bits, at| bits << 8 | usize::from(*group.get(at).unwrap_or(&0)));
        let digit = |at| DIGITS[bits >> (18 - 6 * at) & 63] as char;
        format!("{:=<4}", (0..=group.len()).map(digit).collect::<String>())
    };
    bytes.chunks(48).map(|line| line.chunks(3).map(digits).collect::<String>() + "\n").collect()
}
