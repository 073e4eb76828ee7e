//! Whether the disk still holds what a compile saw.

use crate::codec::{Digest, as_path, digest, os_bytes};
use crate::model::{Found, Input, Miss};
use bstr::BString;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;

/// A path at which a compile would now find something else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stale {
    pub miss: Miss,
    pub path: BString,
}

/// Fails unless a new compile would find the same contents at each path. The files may be copies.
pub fn check_same_contents(inputs: &[Input]) -> Result<(), Stale> {
    // `#pragma once` and the search order depend on which paths lead to the same file.
    let mut new_of_old = HashMap::new();
    let mut old_of_new = HashMap::new();
    check(inputs, |_, old, new| {
        let (old, new) = (old.stamp.identity, new.stamp.identity);
        *new_of_old.entry(old).or_insert(new) == new && *old_of_new.entry(new).or_insert(old) == old
    })
}

/// Fails unless each path leads to the very same file with the same contents. A paused compile takes
/// that for granted, as it holds the files' sizes and inodes. Returns one whose times have changed.
pub fn check_same_files(inputs: &[Input]) -> Result<Option<BString>, Stale> {
    let mut touched = None;
    check(inputs, |path, old, new| {
        if !is_untouched(old, new) {
            touched.get_or_insert_with(|| path.clone());
        }
        old.stamp.identity == new.stamp.identity
            && (old.is_folder || old.stamp.size == new.stamp.size)
    })?;
    Ok(touched)
}

/// For a folder only the inode counts, as its times change whenever any file in it comes or goes.
pub fn is_untouched(old: &Found, new: &Found) -> bool {
    old.stamp == new.stamp || old.is_folder && old.stamp.identity == new.stamp.identity
}

/// Whatever was read is read again. Times prove nothing: a write through a shared mapping keeps
/// them, and on NFS only `open` asks the server for them.
fn check(
    inputs: &[Input],
    mut fits: impl FnMut(&BString, &Found, &Found) -> bool,
) -> Result<(), Stale> {
    let mut bytes = Vec::new();
    for Input { path, found } in inputs {
        let now = match found {
            Some(Found { contents: Some(_), is_folder: true, .. }) => read_folder(path),
            Some(Found { contents: Some(_), .. }) => read_file(path, &mut bytes)
                .map(|metadata| Input::present(path, &metadata, Some(blake3::hash(&bytes)))),
            _ => fs::metadata(as_path(path)).map(|metadata| Input::present(path, &metadata, None)),
        };
        let is_unknown = now.as_ref().is_err_and(crate::machine::is_transient);
        let miss = match (found, now.ok().and_then(|now| now.found)) {
            _ if is_unknown => Miss::FileChanged,
            (None, None) => continue,
            (None, Some(_)) => Miss::FileAppeared,
            (Some(old), Some(new))
                if (old.is_folder, old.contents) == (new.is_folder, new.contents)
                    && fits(path, old, &new) =>
            {
                continue;
            }
            (Some(_), _) => Miss::FileChanged,
        };
        return Err(Stale { miss, path: path.clone() });
    }
    Ok(())
}

/// Replaces `bytes` with those of a regular file.
pub fn read_file(path: &[u8], bytes: &mut Vec<u8>) -> io::Result<Metadata> {
    // The path may have become a pipe, whose opening would wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(as_path(path))?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    bytes.clear();
    bytes.try_reserve(metadata.len() as usize + 1)?;
    file.take(metadata.len() + 1).read_to_end(bytes)?;
    // The length differs from `stat`'s if the file is being written, or lies in `/proc` or `/sys`.
    if bytes.len() as u64 == metadata.len() {
        Ok(metadata)
    } else {
        Err(io::ErrorKind::InvalidData.into())
    }
}

pub fn read_folder(path: &[u8]) -> io::Result<Input> {
    let metadata = fs::metadata(as_path(path))?;
    Ok(Input::present(path, &metadata, Some(digest_of_names(path)?)))
}

fn digest_of_names(folder: &[u8]) -> io::Result<Digest> {
    let names = fs::read_dir(as_path(folder))?.map(|entry| Ok(os_bytes(entry?.file_name())));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(digest(&names))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::path::Path;
    use std::process::Command;

    /// As a compile records them: two files and a folder that were read, a probe, and a vain search.
    fn record(root: &Path) -> Vec<Input> {
        let path = |name| os_bytes(root.join(name));
        let file = |name| {
            let mut bytes = Vec::new();
            let metadata = read_file(&path(name), &mut bytes).unwrap();
            Input::present(&path(name), &metadata, Some(blake3::hash(&bytes)))
        };
        let probe = Input::present(&path("probed"), &root.join("probed").metadata().unwrap(), None);
        vec![
            file("a"),
            file("b"),
            read_folder(&path("listed")).unwrap(),
            probe,
            Input::absent(&path("absent")),
        ]
    }

    #[test]
    fn each_change_on_disk_is_noticed_by_the_check_that_it_concerns() {
        let (changed, appeared) = (Some(Miss::FileChanged), Some(Miss::FileAppeared));
        let (same, touched) = (Ok(false), Ok(true));
        // The columns after a command have the verdicts by contents and by files.
        for (edit, by_contents, by_files) in [
            ("true", None, same),
            ("touch probed/c", None, same),
            ("printf text > a; touch -d yesterday a", None, touched),
            ("printf TEXT > a", changed, Err(changed)),
            ("rm a", changed, Err(changed)),
            ("touch absent", appeared, Err(appeared)),
            ("touch listed/c", changed, Err(changed)),
            ("cp a c; mv c a", None, Err(changed)),
            ("ln -f a b", changed, Err(changed)),
            ("rmdir probed; touch probed", changed, Err(changed)),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let root = folder.path();
            for (file, folder) in [("a", "listed"), ("b", "probed")] {
                fs::write(root.join(file), "text").unwrap();
                fs::create_dir(root.join(folder)).unwrap();
            }
            let inputs = record(root);
            let done = Command::new("sh").args(["-ec", edit]).current_dir(root).status();
            assert!(done.unwrap().success());
            let miss = |stale: Stale| Some(stale.miss);
            assert_eq!(check_same_contents(&inputs).err().and_then(miss), by_contents, "{edit}");
            let is_touched = check_same_files(&inputs).map(|touched| touched.is_some());
            assert_eq!(is_touched.map_err(miss), by_files, "{edit}");
        }
    }

    #[test]
    fn only_a_regular_file_of_its_stated_length_is_read() {
        for path in ["/", "/dev/null", "/proc/self/status"] {
            assert!(read_file(path.as_bytes(), &mut Vec::new()).is_err(), "{path}");
        }
    }
}
