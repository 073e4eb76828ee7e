//! The search for ROCm and for the current device.

use crate::support::*;
use crate::switching::{WAYS, Way, plugin};
use bstr::ByteSlice;
use hiprtc::internal::HipVersion;
use object::{Object, ObjectSection, elf};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

const VERSION_CHECK: &str = "static_assert(HIP_VERSION_PATCH == EXPECTED, \"another ROCm\");";

/// An installation that has the real libraries, and tells itself apart by its patch number.
fn installation(sandbox: &Sandbox, folder: &str, version: &str) -> PathBuf {
    let folder = sandbox.path(folder);
    fs::create_dir_all(&folder).unwrap();
    link_comgr_into(&folder);
    let builtins = versioned("libhiprtc-builtins");
    let file = folder.join(format!("libhiprtc-builtins.so.{version}"));
    fs::copy(ROCM.folder.join(&builtins), &file).unwrap();
    symlink(file, folder.join(builtins)).unwrap();
    folder
}

fn with_patch(sandbox: &Sandbox, folder: &str, patch: u32) -> PathBuf {
    installation(sandbox, folder, &format!("{}.{}.{patch}", ROCM.version.major, ROCM.version.minor))
}

fn expect(driver: &mut Driver, patch: u32) {
    driver.compile(&Job::new(VERSION_CHECK).with(&[format!("-DEXPECTED={patch}")])).ok();
}

#[test]
fn variables_are_tried_in_order() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.plain();
    ours.set_variable("ROCM_PATH", "");
    for (patch, variable) in
        [(1, "LD_LIBRARY_PATH"), (2, "ROCM_HOME"), (3, "ROCM_PATH"), (4, "HIPRTC_ROCM_PATH")]
    {
        let folder = with_patch(&sandbox, &format!("{patch}/lib"), patch);
        let value = if patch == 1 { &folder } else { folder.parent().unwrap() };
        ours.set_variable(variable, value.to_str().unwrap());
        expect(&mut ours, patch);
    }
}

#[test]
fn hip_path_and_hipconfig_are_the_last_resorts() {
    let sandbox = Sandbox::new();
    let (first, second) = (with_patch(&sandbox, "a/lib", 1), with_patch(&sandbox, "b/lib", 2));
    let hipconfig = second.with_file_name("bin").join("hipconfig");
    fs::create_dir(hipconfig.parent().unwrap()).unwrap();
    fs::write(&hipconfig, "").unwrap();
    let mut ours = sandbox.plain();
    ours.set_variable("ROCM_PATH", "");
    ours.set_variable("PATH", hipconfig.parent().unwrap().to_str().unwrap());
    // An installation in one of the usual places comes first.
    let mut targets = sandbox.hiprtc(&["targets"]);
    let is_alone =
        !targets.env_remove("ROCM_PATH").env("PATH", "").output().unwrap().status.success();
    let uses = |ours: &mut Driver, patch| {
        let job = Job::new(VERSION_CHECK).with(&[format!("-DEXPECTED={patch}")]);
        assert_eq!(ours.compile(&job).status == SUCCESS, is_alone);
    };
    uses(&mut ours, 2);
    ours.set_variable("HIP_PATH", first.parent().unwrap().to_str().unwrap());
    uses(&mut ours, 1);
}

#[test]
fn a_loaded_rocm_wins_and_then_the_one_beside_our_library() {
    let sandbox = Sandbox::new();
    let bundle = with_patch(&sandbox, "bundle", 5);
    for name in ["libhiprtc.so.7", "hiprtc"] {
        sandbox.install(&OURS.join(name), bundle.join(name));
    }
    let library = bundle.join("libhiprtc.so.7");
    let elsewhere = with_patch(&sandbox, "elsewhere", 6);
    expect(
        &mut Driver::start(&sandbox, &library, &[("ROCM_PATH", elsewhere.to_str().unwrap())]),
        5,
    );

    let runtime = with_patch(&sandbox, "wheel", 7).join("libamdhip64.so");
    fs::copy(FAKE_RUNTIME.join("libamdhip64.so"), &runtime).unwrap();
    expect(&mut Driver::start(&sandbox, &library, &[("LD_PRELOAD", runtime.to_str().unwrap())]), 7);
}

#[test]
fn the_version_is_exact_or_the_compile_fails_with_the_reason() {
    let sandbox = Sandbox::new();
    let HipVersion { major, minor, patch } = ROCM.version;
    let folder = with_patch(&sandbox, "work/lib", rocm_build_number());
    let mut ours =
        sandbox.ours(&[("HIPRTC_ROCM_PATH", folder.to_str().unwrap()), ("HIPRTC_MODE", "plain")]);
    let fails = |ours: &mut Driver, why| {
        ours.compile(&Job::fresh()).fails(COMPILATION, why).fails(COMPILATION, "HIPRTC_HIP_VERSION")
    };
    fails(&mut ours, "no libamdhip64");
    let runtime = folder.join(versioned("libamdhip64"));
    fs::write(&runtime, "not a library").unwrap();
    fails(&mut ours, "its HIP runtime cannot be asked");

    let macros = |minor, patch| {
        format!("HIP_VERSION_MAJOR={major}\nHIP_VERSION_MINOR={minor}\nHIP_VERSION_PATCH={patch}\n")
    };
    let stated = sandbox.write("share/hip/version", macros(minor, 11));
    expect(&mut ours, 11);
    fs::write(&stated, macros(minor, 123)).unwrap();
    expect(&mut ours, 123);

    // A file that another release left does not count.
    fs::write(&stated, macros(minor + 1, 12)).unwrap();
    fs::remove_file(&runtime).unwrap();
    symlink(ROCM.folder.join(versioned("libamdhip64")), &runtime).unwrap();
    expect(&mut ours, patch);
    ours.set_variable("HIPRTC_HIP_VERSION", &format!("{major}.{minor}.13"));
    expect(&mut ours, 13);
}

#[test]
fn a_second_runtime_is_never_loaded_to_learn_the_version() {
    let sandbox = Sandbox::new();
    let folder = with_patch(&sandbox, "lib", rocm_build_number());
    link_runtime_into(&folder);
    let variables = [&fake_gpu()[..], &[("HIPRTC_ROCM_PATH", folder.to_str().unwrap())]].concat();
    sandbox.ours(&variables).compile(&Job::fresh()).fails(COMPILATION, "cannot be loaded beside");
}

#[test]
fn of_two_releases_in_one_folder_the_programs_own_is_used() {
    let sandbox = Sandbox::new();
    let folder = with_patch(&sandbox, "lib", 21);
    let library = folder.join(versioned("libhiprtc"));
    fs::copy(amd_library(), &library).unwrap();
    let newer = folder.join("libhiprtc-builtins.so.10");
    fs::copy(folder.join(versioned("libhiprtc-builtins")), newer).unwrap();
    for step in [("plugin", plugin(&library)), ("open", library)] {
        let mut program = Way::Run.command(&sandbox, &OURS, &[step]);
        assert_eq!(Way::Run.compiles(program.envs(expecting(21))), 1);
    }
}

/// An imitation of a way to install ROCm, made of the real libraries.
struct Layout {
    hiprtc: PathBuf,
    comgr: PathBuf,
    patch: u32,
    /// The variable with which `doctor` finds it. Unlike a program, `doctor` loads no library of it.
    variable: Option<(&'static str, PathBuf)>,
}

impl Layout {
    /// With COMGR in `folder`, and a copy of AMD's library called `name`.
    fn new(folder: &Path, name: &str, patch: u32) -> Self {
        fs::create_dir_all(folder).unwrap();
        link_comgr_into(folder);
        fs::copy(amd_library(), folder.join(name)).unwrap();
        Self { hiprtc: folder.join(name), comgr: folder.join(comgr_name()), patch, variable: None }
    }

    fn rename_comgr(&mut self, name: &str) {
        let (real, folder) = (self.comgr.canonicalize().unwrap(), self.comgr.with_file_name(""));
        for file in fs::read_dir(&folder).unwrap().flatten() {
            if file.file_name().to_string_lossy().starts_with("libamd_comgr") {
                fs::remove_file(file.path()).unwrap();
            }
        }
        self.comgr = folder.join(name);
        symlink(real, &self.comgr).unwrap();
    }

    /// Does what `patchelf` would. The text replaces the name of a weak symbol that nothing defines.
    fn set_dynamic_entry(&self, tag: elf::DynamicTag, text: &str) {
        const SPARE: &[u8] = b"_ITM_deregisterTMCloneTable";
        let mut bytes = fs::read(&self.hiprtc).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let range = |name| {
            let (start, size) = file.section_by_name(name).unwrap().file_range().unwrap();
            start as usize..(start + size) as usize
        };
        let (strings, dynamic) = (range(".dynstr"), range(".dynamic"));
        let offset = bytes[strings.clone()].find(SPARE).unwrap();
        bytes[strings][offset..=offset + SPARE.len()][..=text.len()]
            .copy_from_slice(format!("{text}\0").as_bytes());
        let entries = bytes[dynamic].as_chunks_mut::<16>().0;
        let word = |tag: elf::DynamicTag| (tag.0 as u64).to_ne_bytes();
        let with = |tag| entries.iter().position(|entry| entry.starts_with(&word(tag)));
        let index = with(tag).or(with(elf::DT_RPATH)).or(with(elf::DT_FINI)).unwrap();
        entries[index].copy_from_slice(&[word(tag), (offset as u64).to_ne_bytes()].concat());
        fs::write(&self.hiprtc, bytes).unwrap();
    }

    /// Both ways of switching and `doctor` use this installation, whatever else is installed.
    fn check(&self, sandbox: &Sandbox, ours: &Path) {
        let (linked, opened) = (("plugin", plugin(&self.hiprtc)), ("open", self.hiprtc.clone()));
        let steps = [("child", "1".into()), opened.clone(), linked.clone(), opened];
        for way in WAYS {
            let mut program = way.command(sandbox, ours, &steps);
            assert_eq!(way.compiles(program.envs(expecting(self.patch))), 3, "{way:?}");
        }

        let mut doctor = sandbox.command(ours.join("hiprtc"));
        doctor.arg("doctor").env("HIPRTC_MODE", "plain").env_remove("ROCM_PATH");
        let report = text(&succeed(doctor.envs(self.variable.clone())).stdout);
        let version = HipVersion { patch: self.patch, ..ROCM.version };
        let found = format!("HIP {version} with {} ", self.comgr.display());
        assert!(report.contains(&found), "{report}");

        // The programs used this very COMGR, if they fail without it.
        fs::remove_file(&self.comgr).unwrap();
        fs::write(&self.comgr, "not a library").unwrap();
        for way in WAYS {
            let mut program = way.command(sandbox, ours, std::slice::from_ref(&linked));
            let errors = text(&program.envs(expecting(self.patch)).output().unwrap().stderr);
            let names_it = errors.replace("/./", "/").contains(self.comgr.to_str().unwrap());
            assert!(names_it, "{way:?}: {errors}");
        }
    }
}

fn expecting(patch: u32) -> [(&'static str, String); 2] {
    let source = VERSION_CHECK.replace("EXPECTED", &patch.to_string());
    [("SOURCE", source), ("HIPRTC_MODE", "plain".into())]
}

/// What AMD's packages have in their file names instead of HIP's patch number.
fn rocm_build_number() -> u32 {
    ROCM.version.major * 10000 + ROCM.version.minor * 100 + 1
}

fn link_runtime_into(folder: &Path) {
    let name = versioned("libamdhip64");
    symlink(ROCM.folder.join(&name), folder.join(name)).unwrap();
}

/// Installs our files as the wheel does. Gives a folder with links to them, and `site-packages`.
fn python_environment(sandbox: &Sandbox) -> (PathBuf, PathBuf) {
    let (ours, packages) =
        (sandbox.path("ours"), sandbox.path("venv/lib/python3.12/site-packages"));
    for folder in [&ours, &packages.join("hiprtc_rs")] {
        fs::create_dir_all(folder).unwrap();
    }
    for (name, folder) in [("hiprtc", "venv/bin"), ("libhiprtc.so.7", "venv/libexec/hiprtc-rs")] {
        let copy = sandbox.install(&OURS.join(name), sandbox.path(folder).join(name));
        symlink(copy, ours.join(name)).unwrap();
    }
    (ours, packages)
}

#[test]
fn spack_and_nix_keep_comgr_in_another_prefix() {
    for tag in [elf::DT_RPATH, elf::DT_RUNPATH] {
        let sandbox = Sandbox::new();
        let name = versioned("libhiprtc");
        let mut layout = Layout::new(&sandbox.path("comgr/lib"), &name, 31);
        let hip = sandbox.path("hip/lib");
        fs::create_dir_all(&hip).unwrap();
        let full_name = format!("{name}.{}.31-1a2b3c4", ROCM.version.minor);
        fs::rename(&layout.hiprtc, hip.join(&full_name)).unwrap();
        layout.hiprtc = hip.join(name);
        symlink(full_name, &layout.hiprtc).unwrap();
        layout.set_dynamic_entry(tag, "$ORIGIN/../../comgr/lib");
        layout.variable = Some(("ROCM_PATH", sandbox.path("hip")));
        layout.check(&sandbox, &OURS);
    }
}

#[test]
fn amds_wheels_have_short_names_and_no_version_file() {
    let sandbox = Sandbox::new();
    let (ours, packages) = python_environment(&sandbox);
    let folder = packages.join("_rocm_sdk_core/lib");
    let layout = Layout::new(&folder, &versioned("libhiprtc"), ROCM.version.patch);
    link_runtime_into(&folder);
    // These builds are linked to COMGR, so it is loaded before the runtime is asked.
    let steps = [("load", layout.comgr.clone()), ("open", layout.hiprtc.clone())];
    let mut program = Way::Enable.command(&sandbox, &ours, &steps);
    assert_eq!(Way::Enable.compiles(program.envs(expecting(layout.patch))), 1);
    layout.check(&sandbox, &ours);
}

#[test]
fn pytorchs_wheels_have_no_version_in_their_names() {
    let sandbox = Sandbox::new();
    let (ours, packages) = python_environment(&sandbox);
    let mut layout = Layout::new(&packages.join("torch/lib"), "libhiprtc.so", 41);
    layout.set_dynamic_entry(elf::DT_SONAME, "libhiprtc.so");
    layout.rename_comgr("libamd_comgr.so");
    let version = HipVersion { patch: 41, ..ROCM.version };
    let stated = format!("cuda = None\nhip: Optional[str] = '{version}-abc'\n");
    fs::write(packages.join("torch/version.py"), stated).unwrap();
    layout.check(&sandbox, &ours);
}

#[test]
fn wheels_that_bundle_rocm_rename_each_file() {
    let sandbox = Sandbox::new();
    let name = format!("libhiprtc-d8ac.so.{}-0", HipVersion { patch: 51, ..ROCM.version });
    let mut layout = Layout::new(&sandbox.path("package.libs"), &name, 51);
    layout.set_dynamic_entry(elf::DT_SONAME, &name);
    layout.rename_comgr(&format!("{}.0.0", comgr_name().replace(".so", "-8aab37bd.so")));
    layout.variable = Some(("HIPRTC_ROCM_PATH", sandbox.path("package.libs")));
    layout.check(&sandbox, &OURS);
}

#[test]
fn amds_packages_have_a_core_folder_for_each_release() {
    let sandbox = Sandbox::new();
    with_patch(&sandbox, "rocm/core-7.9/lib", 1);
    let folder = sandbox.path("rocm/core-7.10/lib");
    let name =
        format!("libhiprtc.so.{}", HipVersion { patch: rocm_build_number(), ..ROCM.version });
    let mut layout = Layout::new(&folder, &name, ROCM.version.patch);
    layout.hiprtc = folder.join(versioned("libhiprtc"));
    symlink(name, &layout.hiprtc).unwrap();
    link_runtime_into(&folder);
    layout.variable = Some(("ROCM_PATH", sandbox.path("rocm")));
    layout.check(&sandbox, &OURS);
}

#[test]
fn a_product_names_its_target_and_other_names_get_no_wild_guess() {
    let sandbox = Sandbox::new();
    sandbox.write("k.hip", "__global__ void k() {}");
    let compile = |target| {
        let mut command = sandbox.hiprtc(&["compile", "k.hip", "-o", "-", "-t", target]);
        command.env("HIPRTC_MODE", "plain").output().unwrap()
    };
    for (product, target) in [("mi300x:xnack-", "gfx942:xnack-"), ("Radeon RX 7900 XTX", "gfx1100")]
    {
        assert_eq!(hiprtc::inspect(&compile(product).stdout).unwrap()[0].target, target);
    }
    let listed = text(&succeed(&mut sandbox.hiprtc(&["targets"])).stdout);
    assert!(listed.lines().any(|line| line.starts_with("gfx942 ") && line.contains("MI300X")));

    let mut ours = sandbox.plain();
    for (target, words) in [
        ("mi300x", "its target is 'gfx942'"),
        ("mi9000", "`hiprtc targets` lists"),
        ("gfx90aa", "the nearest is 'gfx90a'"),
    ] {
        let failed = ours.compile(&Job::fresh().target(target));
        assert!(failed.status != SUCCESS && failed.log.contains(words), "{}", failed.log);
    }
}

#[test]
fn a_missing_or_old_rocm_is_named_with_what_to_install() {
    let sandbox = Sandbox::new();
    let old = installation(&sandbox, "old", "5.7.1");
    let broken = with_patch(&sandbox, "broken", 1);
    fs::read_dir(&broken)
        .unwrap()
        .flatten()
        .filter(|file| file.file_name().to_string_lossy().contains("comgr"))
        .for_each(|file| {
            fs::remove_file(file.path()).unwrap();
            fs::write(file.path(), "not a library").unwrap();
        });
    let cases = [
        (sandbox.path("work"), "no libhiprtc"),
        (old, "HIP 5.7.1 is too old"),
        (broken, "cannot use"),
    ];
    for (folder, words) in cases {
        let folder = folder.to_str().unwrap();
        let failed = sandbox.ours(&[("HIPRTC_ROCM_PATH", folder)]).compile(&Job::fresh());
        let failed = failed.fails(COMPILATION, words).fails(COMPILATION, folder);
        assert!(words == "cannot use" || failed.log.contains("Install ROCm"));
    }
}

#[test]
fn with_no_target_the_current_device_is_used() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[("LD_LIBRARY_PATH", FAKE_RUNTIME.to_str().unwrap())]);
    let job = Job::fresh().target("");
    ours.compile(&job).fails(COMPILATION, "--offload-arch");
    for gpu in ["gfx90a:sramecc+:xnack-", "gfx1100"] {
        ours.set_variable("FAKE_GPU", gpu);
        assert_eq!(hiprtc::inspect(&ours.compile(&job).ok().code).unwrap()[0].target, gpu);
    }
}
