//! Programs as real clients compile them, from the packages that `scripts/unpack-clients` fetches.

mod applications;

pub use applications::{Client, Run, hiprtc_run, without_system_headers};

use super::{Job, amd_headers, project, publish, succeed, text};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn unpacked(path: &str) -> PathBuf {
    let path = project(".deps/clients").join(path);
    assert!(path.exists(), "{} is missing; run scripts/unpack-clients", path.display());
    path
}

pub fn hashcat(program: &str) -> Job {
    let folder = unpacked("usr/share/hashcat/OpenCL");
    let macros = "KERNEL_STATIC XM2S(x)=#x M2S(x)=XM2S(x) VENDOR_ID=256 HAS_VPERM=1 HAS_VBFE=1 LOCAL_MEM_TYPE=1 \
        VECT_SIZE=1 DEVICE_TYPE=4 DGST_R0=0 DGST_R1=3 DGST_R2=2 DGST_R3=1 DGST_ELEM=4 KERN_TYPE=0 \
        ATTACK_EXEC=11 ATTACK_KERN=3 ATTACK_MODE=3";
    let macros: Vec<_> =
        macros.split_whitespace().map(|definition| format!("-D {definition}")).collect();
    let source = std::fs::read(folder.join(format!("{program}.cl"))).unwrap();
    Job::new(source)
        .named(program)
        .with(&["", &format!("-D INCLUDE_PATH={}", folder.display())])
        .with(&macros)
}

/// `body` after the includes that CuPy puts before each kernel, under a name that is always new.
pub fn cupy(body: &str) -> Job {
    let include = unpacked("python/cupy/_core/include");
    let folders = ["", "cupy/_cccl/thrust", "cupy/_cccl/libcudacxx"];
    let folders = folders.map(|folder| format!("-I{}", include.join(folder).display()));
    let opening = "#include <cupy/complex.cuh>\n#include <cupy/carray.cuh>\n#include <cupy/atomics.cuh>\n#include <cupy/math_constants.h>\n";
    Job::new(format!("{opening}{body}"))
        .named("kernel_UNIQUE.hsaco.cu")
        .with(&folders)
        .with(&["-std=c++17"])
        .with(&MISSING_HEADERS[..])
}

/// conda-forge's ROCm has neither HIP's nor clang's headers. These options supply what CuPy needs.
static MISSING_HEADERS: LazyLock<Vec<String>> = LazyLock::new(|| {
    if amd_headers().is_some() {
        return Vec::new();
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("include");
    let version =
        "#define HIP_VERSION (HIP_VERSION_MAJOR * 10000000 + HIP_VERSION_MINOR * 100000)\n";
    publish(&folder.join("hip/hip_version.h"), |file| std::fs::write(file, version).unwrap());
    let gccs = text(&succeed(Command::new("cc").arg("-print-file-name=include")).stdout);
    vec![format!("-I{}", folder.display()), format!("-idirafter{}", gccs.trim())]
});

pub const CUPY_ELEMENTWISE: &str = "
    extern \"C\" __global__ void cupy_add(const CArray<float, 1, true, true> a, CArray<float, 1, true, true> b, CIndexer<1> index) {
      CUPY_FOR(i, index.size()) { index.set(i); b[index.get()] = a[index.get()] + UNIQUE; }
    }";
