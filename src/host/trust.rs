//! Whether a program that the search for the worker has found is safe to run.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Fails if someone could have put `file` there who could not have replaced `own_file`, which
/// holds our code.
pub fn check(file: &Path, own_file: &Path) -> Result<(), String> {
    let status = |path: &Path| {
        path.symlink_metadata().map_err(|error| format!("{}: {error}", path.display()))
    };
    let own = status(own_file)?;
    let own_folder = status(own_file.parent().unwrap_or(own_file))?;
    let owners = [0, rustix::process::geteuid().as_raw(), own.uid()];
    // Those who can write to our own folder are trusted, unless it is sticky.
    let trusted_mode = if own_folder.mode() & libc::S_ISVTX == 0 { own_folder.mode() } else { 0 };
    let others_can_write = |found: &Metadata| {
        // Under a umask of 002, each user has a group of their own, with their number.
        let by_group = found.mode() & 0o020 != 0
            && found.gid() != found.uid()
            && (trusted_mode & 0o020 == 0 || found.gid() != own_folder.gid());
        !found.is_symlink() && trusted_mode & 0o002 == 0 && (by_group || found.mode() & 0o002 != 0)
    };
    for (depth, path) in file.ancestors().enumerate() {
        let is_above_us = own_file.starts_with(path);
        if is_above_us && (depth > 1 || Some(path) == own_file.parent()) {
            break;
        }
        let found = status(path)?;
        // In a sticky folder, nobody can replace a trusted owner's folder.
        let protects_its_folders = depth > 1 && found.mode() & libc::S_ISVTX != 0;
        if !owners.contains(&found.uid()) || others_can_write(&found) && !protects_its_folders {
            return Err(format!(
                "{} is not run, as others can write to {}",
                file.display(),
                path.display()
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn a_worker_is_refused_if_more_users_could_replace_it_than_the_library() {
        // The modes of the library's folder, the worker's folder and the worker.
        for (modes, is_trusted) in [
            ([0o755, 0o755, 0o755], true),
            ([0o755, 0o755, 0o757], false),
            ([0o755, 0o757, 0o755], false),
            ([0o755, 0o1757, 0o755], false),
            ([0o757, 0o757, 0o757], true),
            ([0o1757, 0o757, 0o755], false),
        ] {
            let prefix = tempfile::tempdir().unwrap();
            let path = |name| prefix.path().join(name);
            for file in ["lib/libhiprtc.so", "bin/hiprtc"].map(path) {
                fs::create_dir(file.parent().unwrap()).unwrap();
                fs::write(file, "").unwrap();
            }
            for (name, mode) in ["lib", "bin", "bin/hiprtc"].into_iter().zip(modes) {
                fs::set_permissions(path(name), Permissions::from_mode(mode)).unwrap();
            }
            let verdict = check(&path("bin/hiprtc"), &path("lib/libhiprtc.so"));
            assert_eq!(verdict.is_ok(), is_trusted, "{:?}", modes.map(|mode| format!("{mode:o}")));
        }
    }
}
