//! Each layer of `src/` imports only those before it.

use crate::support::project;
use std::fs;
use std::path::{Path, PathBuf};

/// Those in one group do not import each other.
const LAYERS: [&[&str]; 12] = [
    &["codec", "error", "machine", "per_process"],
    &["model"],
    &["settings"],
    &["formats"],
    &["toolchain"],
    &["cache"],
    &["compiler"],
    &["reuse"],
    &["protocol"],
    &["worker", "host"],
    &["api"],
    &["capi"],
];

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => {
            vec![path.with_extension("rs")].into_iter().filter(|file| file.exists()).collect()
        }
    }
}

#[test]
fn every_module_has_a_layer() {
    let known = [LAYERS.concat(), vec!["bin", "lib"]].concat();
    for entry in fs::read_dir(project("src")).unwrap() {
        let path = entry.unwrap().path();
        assert!(known.iter().any(|name| path.file_stem().unwrap() == *name), "{}", path.display());
    }
}

#[test]
fn imports_go_one_way() {
    for (depth, layers) in LAYERS.iter().enumerate() {
        for layer in *layers {
            let files = files(&project("src").join(layer));
            assert!(!files.is_empty(), "{layer}");
            for file in files {
                let text = fs::read_to_string(&file).unwrap();
                // A group would hide its names from the search below. The last layer may use any.
                let is_last = depth == LAYERS.len() - 1;
                assert!(is_last || !text.contains("crate::{"), "{}", file.display());
                let later = LAYERS[depth..].concat();
                let wrong = later
                    .iter()
                    .find(|other| *other != layer && text.contains(&format!("crate::{other}")));
                assert_eq!(wrong, None, "{}", file.display());
            }
        }
    }
}
