//! Names the build, sets the link flags, and gives the library its other names.

use std::path::{Path, PathBuf};
use std::{env, fs, io, os::unix::fs::symlink};

fn main() -> io::Result<()> {
    // A library trusts only workers and cache entries that come from the same sources.
    let mut sources = blake3::Hasher::new();
    hash_tree(Path::new("src"), &mut sources)?;
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=HIPRTC_BUILD_ID={}", &sources.finalize().to_hex()[..16]);

    // Cargo would pass `rustc-link-arg-cdylib` on to each cdylib that depends on us. So the soname
    // goes to all of our own targets, and a later one overrides it for the programs.
    println!("cargo::rustc-link-arg=-Wl,-soname,libhiprtc.so.7");
    for programs in ["bins", "tests", "benches", "examples"] {
        println!("cargo::rustc-link-arg-{programs}=-Wl,-soname,program");
    }
    // `dlclose` must not unmap us. See `loaded::stay_loaded`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // COMGR must bind to the worker's own `open` and `stat`.
    println!("cargo::rustc-link-arg-bins=-rdynamic");

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let products = out.ancestors().nth(3).expect("OUT_DIR is PROFILE/build/PACKAGE/out");
    for name in ["libhiprtc.so.6", "libhiprtc.so.7"] {
        link(Path::new("libhiprtc.so"), &products.join(name))?;
    }

    // maturin builds the command, and adds this folder to the wheel. See pyproject.toml.
    // It is `libexec` because `pip install --target` leaves out all of `lib`.
    let data = format!("hiprtc_rs-{}.data/data/libexec/hiprtc-rs", env!("CARGO_PKG_VERSION"));
    fs::create_dir_all(out.join(&data))?;
    // The link is relative, so that it holds in a copy of the build folder.
    link(
        &Path::new(&"../".repeat(7)).join("deps/libhiprtc.so"),
        &out.join(data).join("libhiprtc.so.7"),
    )
}

fn link(target: &Path, name: &Path) -> io::Result<()> {
    match symlink(target, name) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

fn hash_tree(path: &Path, hasher: &mut blake3::Hasher) -> io::Result<()> {
    if path.is_dir() {
        let children = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut children = children.collect::<io::Result<Vec<_>>>()?;
        children.sort();
        children.iter().try_for_each(|child| hash_tree(child, hasher))?;
    } else {
        hasher.update(&fs::read(path)?);
    }
    Ok(())
}
