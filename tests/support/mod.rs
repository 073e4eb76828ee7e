//! What the tests and the benchmarks share: the libraries, C programs and sandboxes.

#![allow(dead_code, unused_imports, reason = "each user takes a part")]

pub mod clients;
mod driver;
mod process;
mod sandbox;

pub use driver::{Compiled, Driver, Job, LinkJob};
pub use process::{Process, Role};
pub use sandbox::Sandbox;

use hiprtc::internal::{HipVersion, as_path, context};
use object::{Object, ObjectSection};
use rustix::thread::{CpuSet, sched_getaffinity};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs};

pub const SUCCESS: i32 = 0;
pub const INVALID_INPUT: i32 = 3;
pub const INVALID_OPTION: i32 = 5;
pub const COMPILATION: i32 = 6;
pub const LINKING: i32 = 100;

/// The variable with which our library writes a line for each compile to standard error.
pub const LOG: (&str, &str) = ("HIPRTC_LOG", "1");

/// Gives both libraries the same compilation unit id. ROCm 6.3 otherwise takes it from a random path.
pub const SAME_ID: &str = "-cuid=same";

pub struct Rocm {
    pub folder: PathBuf,
    pub version: HipVersion,
}

impl Rocm {
    pub fn has_generic_targets(&self) -> bool {
        self.version >= HipVersion::release(6, 4)
    }
}

pub static ROCM: LazyLock<Rocm> = LazyLock::new(|| {
    let rocm =
        context::current().unwrap_or_else(|error| panic!("{error}\n`make test` unpacks one.")).rocm;
    Rocm { folder: as_path(&rocm.comgr).parent().unwrap().into(), version: rocm.hip_version }
});

/// The soname of one of HIP's libraries in this ROCm, such as `libhiprtc.so.7` for `libhiprtc`.
pub fn versioned(stem: &str) -> String {
    format!("{stem}.so.{}", ROCM.version.major)
}

/// COMGR's soname in this ROCm.
pub fn comgr_name() -> String {
    format!("libamd_comgr.so.{}", if ROCM.version < HipVersion::release(6, 4) { 2 } else { 3 })
}

pub fn amd_library() -> PathBuf {
    ROCM.folder.join(versioned("libhiprtc"))
}

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Puts `file` in place in one step, as other tests may be using the old one.
fn publish(file: &Path, make: impl FnOnce(&Path)) {
    let partial = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let partial = partial.path().join("file");
    make(&partial);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::rename(partial, file).unwrap();
}

/// A folder with our library under all of its names, and the command.
pub static OURS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ours");
    let library = env::current_exe().unwrap().with_file_name("libhiprtc.so");
    for (name, file) in
        [("libhiprtc.so", &*library), ("hiprtc", Path::new(env!("CARGO_BIN_EXE_hiprtc")))]
    {
        publish(&folder.join(name), |partial| fs::hard_link(file, partial).unwrap());
    }
    for name in ["libhiprtc.so.6", "libhiprtc.so.7"] {
        publish(&folder.join(name), |partial| {
            std::os::unix::fs::symlink("libhiprtc.so", partial).unwrap()
        });
    }
    folder
});

/// Builds a file of `tests/c` for this ROCm. Our `include` folder is searched after those in `flags`.
pub fn build_c(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(ROCM.version.to_string()).join(name);
    publish(&program, |partial| {
        let mut cc = Command::new("cc");
        cc.arg(project("tests/c").join(source))
            .args(["-g", "-O1", "-Wall", "-Wextra", "-Werror", "-pthread"]);
        succeed(
            cc.args(flags).arg("-I").arg(project("include")).arg("-ldl").arg("-o").arg(partial),
        );
    });
    program
}

/// Builds a program that is linked to AMD's library, as a user's is.
pub fn build_against_amd(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    let library = amd_library();
    build_c(
        source,
        name,
        &[flags, &[library.to_str().unwrap(), "-Wl,--allow-shlib-undefined"]].concat(),
    )
}

/// The folder with this ROCm's `hip/hiprtc.h`. conda-forge's has none.
pub fn amd_headers() -> Option<PathBuf> {
    let folders = ROCM.folder.ancestors().skip(1).take(2).map(|root| root.join("include"));
    folders.into_iter().find(|folder| folder.join("hip/hiprtc.h").exists())
}

/// A folder with a `libamdhip64` whose GPU is what `FAKE_GPU` says.
pub static FAKE_RUNTIME: LazyLock<PathBuf> = LazyLock::new(|| {
    let headers = amd_headers();
    let mut flags = vec!["-shared", "-fPIC", "-Wl,-soname,libamdhip64.so"];
    flags.extend(
        headers
            .iter()
            .flat_map(|folder| ["-DHAS_HIP_HEADERS", "-isystem", folder.to_str().unwrap()]),
    );
    let library = build_c("fake_runtime.c", "fake/libamdhip64.so", &flags);
    let versioned = library.with_extension(format!("so.{}", ROCM.version.major));
    publish(&versioned, |partial| std::os::unix::fs::symlink(&library, partial).unwrap());
    library.parent().unwrap().into()
});

/// The variables that give either library a gfx90a. AMD's may have an `RPATH`, hence the preload.
pub fn fake_gpu() -> [(&'static str, &'static str); 3] {
    static LIBRARY_PATH: LazyLock<String> =
        LazyLock::new(|| format!("{}:{}", FAKE_RUNTIME.display(), ROCM.folder.display()));
    [("LD_LIBRARY_PATH", &LIBRARY_PATH), ("LD_PRELOAD", "libamdhip64.so"), ("FAKE_GPU", "gfx90a")]
}

/// The variables with which the real HIP runtime finds this GPU. No kernel runs on it.
pub fn mock_gpu(processor: &str) -> [(&'static str, &str); 3] {
    static MOCK: LazyLock<[String; 2]> = LazyLock::new(|| {
        let flags =
            ["-shared", "-fPIC", "-Wno-unused-parameter", "-Wno-unused-value", "-Wno-sign-compare"];
        let mock = build_c("mock_kfd.c", "mock/mock_kfd.so", &flags);
        // A wheel has the runtime only under a name of its own.
        let mut files = fs::read_dir(&ROCM.folder).unwrap().flatten();
        let runtime = files
            .find(|file| file.file_name().to_string_lossy().starts_with("libamdhip64"))
            .unwrap();
        let link = mock.with_file_name(versioned("libamdhip64"));
        publish(&link, |partial| std::os::unix::fs::symlink(runtime.path(), partial).unwrap());
        let folders = format!("{}:{}", ROCM.folder.display(), mock.parent().unwrap().display());
        [mock.display().to_string(), folders]
    });
    [("LD_PRELOAD", &MOCK[0]), ("LD_LIBRARY_PATH", &MOCK[1]), ("MOCK_GPU", processor)]
}

/// An archive of these members, as `ar` makes it.
pub fn archive(members: &[(&str, &[u8])]) -> Vec<u8> {
    let member = |(name, data): &(&str, &[u8])| {
        let name = format!("{name}/");
        let size = data.len();
        let head = format!("{name:16}{0:<12}{0:<6}{0:<6}{1:<8}{size:<10}`\n", 0, 644);
        [head.as_bytes(), data, &b"\n"[..size % 2]].concat()
    };
    [b"!<arch>\n".to_vec()].into_iter().chain(members.iter().map(member)).flatten().collect()
}

/// Puts COMGR into `folder`, with the libraries that conda-forge's build looks for beside itself.
pub fn link_comgr_into(folder: &Path) {
    let is_private = !ROCM.folder.starts_with("/usr");
    for library in fs::read_dir(&ROCM.folder).unwrap().flatten() {
        let name = library.file_name().into_string().unwrap();
        let is_needed = name.starts_with("libamd_comgr") || is_private && !name.contains("hip");
        if is_needed && name.contains(".so.") {
            std::os::unix::fs::symlink(library.path(), folder.join(name)).unwrap();
        }
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}{}",
        output.status,
        text(&output.stdout),
        text(&output.stderr)
    );
    output
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// Polls until `poll` gives a value. It panics after two minutes, which no busy machine needs.
#[track_caller]
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    wait_for(what, || is_done().then_some(()));
}

/// The cores that this thread can use, within its affinity and its cgroup's quota.
pub fn core_count() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

/// The first `count` cores of this thread's affinity.
pub fn first_cores(count: usize) -> CpuSet {
    let allowed = sched_getaffinity(None).unwrap();
    let mut first = CpuSet::new();
    for core in (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).take(count) {
        first.set(core);
    }
    first
}

/// The parts of a code object that the GPU and the runtime use.
pub fn machine_code(code: &[u8]) -> Vec<(&'static str, Option<Vec<u8>>)> {
    let elf = object::File::parse(code).expect("a code object");
    assert!(elf.section_by_name(".note").is_some());
    let part =
        |name| (name, elf.section_by_name(name).map(|section| section.data().unwrap().to_vec()));
    [".text", ".rodata", ".data", ".note"].map(part).into()
}

#[track_caller]
pub fn assert_same_machine_code(ours: &[u8], amds: &[u8], what: &str) {
    for ((name, ours), (_, amds)) in machine_code(ours).into_iter().zip(machine_code(amds)) {
        assert!(ours == amds, "{name} differs from AMD's: {what}");
    }
}

/// The kernels of `tests/kernels`, by file name.
pub fn corpus() -> Vec<(String, String)> {
    let files = fs::read_dir(project("tests/kernels")).unwrap().map(|entry| entry.unwrap().path());
    let mut kernels: Vec<_> = files
        .map(|f| {
            (f.file_name().unwrap().to_str().unwrap().to_owned(), fs::read_to_string(&f).unwrap())
        })
        .collect();
    kernels.sort();
    kernels
}

/// A file in a shared mapping. Only the first write through one changes the file's times.
pub struct Mapping {
    start: *mut u8,
    size: usize,
}

impl Mapping {
    pub fn of(path: &Path) -> Self {
        use rustix::mm::{MapFlags, ProtFlags, mmap};
        let file = fs::File::options().read(true).write(true).open(path).unwrap();
        let size = file.metadata().unwrap().len() as usize;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so the mapping replaces no other memory.
        let start = unsafe { mmap(std::ptr::null_mut(), size, access, MapFlags::SHARED, file, 0) };
        Self { start: start.unwrap().cast(), size }
    }

    pub fn set(&self, offset: usize, byte: u8) {
        assert!(offset < self.size);
        // SAFETY: the offset lies in the mapping, which is never removed.
        unsafe { self.start.add(offset).write_volatile(byte) };
    }
}

/// A program that keeps the compiler busy for about this many tenths of a second.
pub fn slow(tenths: usize) -> Job {
    let spin = "constexpr long spin() { long x = 0; while (x < 30000) x++; return x; }\n";
    let checks = "static_assert(spin(), \"\");\n".repeat(6 * tenths);
    Job::new(format!("__device__ int slow = UNIQUE;\n{spin}{checks}")).unique()
}

/// A long opening of the kind that clients paste before each kernel.
pub fn pasted_preamble(functions: usize) -> String {
    let function = |n| {
        format!(
            "template <class T> struct Pair{n} {{\n  T a, b;\n  __device__ T sum() const {{ return a + b * {n}; }}\n}};\n\
             __device__ inline float2 twiddle{n}(float2 v, float c, float s) {{\n  \
             float2 r = make_float2(v.x * c - v.y * s, v.x * s + v.y * c);\n  \
             Pair{n}<float> p{{r.x, r.y}};\n  r.x += p.sum();\n  return r;\n}}\n"
        )
    };
    (0..functions).map(function).collect()
}

/// A program that keeps the compiler busy for hours.
pub fn endless() -> Job {
    Job::new("constexpr int spin() { for (;;) {} return UNIQUE; } static_assert(spin(), \"\");")
        .with(&["-fconstexpr-steps=2000000000"])
        .unique()
}
