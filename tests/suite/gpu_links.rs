//! Links on the real HIP runtime, beside AMD's library.

use crate::support::*;
use hiprtc::Target;
use hiprtc::internal::bundle;
use std::fs;

const KERNEL: &str = "extern \"C\" __device__ int helper(int);
    extern \"C\" __global__ void user(int* x) { x[threadIdx.y] = helper(*x); }";

const BITCODE: i32 = 100;
const BUNDLE: i32 = 101;
const ARCHIVE: i32 = 102;

/// Both libraries on one GPU.
struct Pair {
    ours: Driver,
    amds: Driver,
    sandbox: Sandbox,
}

impl Pair {
    fn on(gpu: &str) -> Self {
        let sandbox = Sandbox::new();
        Self { ours: sandbox.ours(&mock_gpu(gpu)), amds: sandbox.amds(&mock_gpu(gpu)), sandbox }
    }

    fn bitcode(&mut self, source: &str, target: &str) -> Vec<u8> {
        self.ours.compile(&Job::new(source).target(target).with(&["-fgpu-rdc"])).ok().bitcode
    }

    /// Each target's multiplies by another number.
    fn helper(&mut self, target: &str) -> Vec<u8> {
        let factor: u32 = target.bytes().map(u32::from).sum();
        self.bitcode(
            &format!("extern \"C\" __device__ int helper(int x) {{ return x * {factor}; }}"),
            target,
        )
    }

    fn bundle(&mut self, targets: &[&str]) -> Vec<u8> {
        let entries: Vec<(Target, _)> =
            targets.iter().map(|id| (id.parse().unwrap(), self.helper(id))).collect();
        bundle::write(&entries.iter().map(|(target, data)| (target, &data[..])).collect::<Vec<_>>())
    }

    /// As `hipcc -fgpu-rdc -c` makes it. With no target, it is for the host alone.
    fn object(&mut self, targets: &[&str]) -> Vec<u8> {
        let section = |id: &str| format!(".section \"__CLANG_OFFLOAD_BUNDLE__{id}\", \"e\"\n");
        let mut assembly = "on_the_host: nop\n".to_owned();
        for target in targets {
            let helper = self.helper(target);
            let file = self.sandbox.write(&format!("{target}.bc"), helper);
            assembly += &(section(&format!("hip-amdgcn-amd-amdhsa--{target}"))
                + &format!(".incbin {file:?}\n"));
        }
        assembly.extend(
            targets.first().map(|_| section("host-x86_64-unknown-linux-gnu-") + ".byte 0\n"),
        );
        self.sandbox.write("object.s", assembly);
        succeed(self.sandbox.command("cc").args(["-c", "object.s"]));
        fs::read(self.sandbox.path("work/object.o")).unwrap()
    }

    /// The link of a kernel for `target` with this input.
    fn job(&mut self, target: &str, kind: i32, input: Vec<u8>) -> LinkJob {
        let mut job = LinkJob::new(&[("kernel.bc", &self.bitcode(KERNEL, target))]);
        job.inputs.push((
            kind,
            if kind == ARCHIVE { "helpers.a" } else { "helper.bc" }.into(),
            input,
        ));
        job
    }

    #[track_caller]
    fn loads_as_amds(&mut self, what: &str, job: &LinkJob) {
        let (ours, amds) = (self.ours.link(job), self.amds.link(job));
        assert_eq!((ours.status, amds.status), (SUCCESS, SUCCESS), "{what}: {}", ours.log);
        assert_same_machine_code(&ours.code, &amds.code, what);
        assert_eq!(self.ours.load(&ours.code, &["user"], &[]), SUCCESS, "{what}");
    }
}

fn helper_as_text(start: &str, attributes: &str) -> Vec<u8> {
    format!("{start}\ndefine i32 @helper(i32 %x) {attributes} {{\n  %y = mul i32 %x, 7\n  ret i32 %y\n}}\n").into()
}

#[test]
fn a_function_for_another_processor_is_linked_for_the_gpu() {
    let mut pair = Pair::on("gfx90a");
    let plain = pair.helper("gfx90a");
    let wrapper = [0x0b17_c0de, 0, 20, plain.len() as u32, 0].map(u32::to_le_bytes).concat();
    let triple = "target triple = \"amdgcn-amd-amdhsa\"";
    for (what, helper) in [
        ("wrapped", [wrapper, plain.clone()].concat()),
        ("plain", plain),
        ("xnack+", pair.helper("gfx90a:xnack+")),
        ("gfx908", pair.helper("gfx908")),
        ("generic", helper_as_text(triple, "\"target-cpu\"=\"generic\"")),
        ("no triple", helper_as_text("", "")),
    ] {
        let job = pair.job("gfx90a", BITCODE, helper);
        pair.loads_as_amds(what, &job);
    }
}

#[test]
fn a_kernel_for_a_processor_of_the_same_kind_is_linked_for_the_gpu() {
    let mut pair = Pair::on("gfx1030");
    let helper = pair.helper("gfx1031");
    let job = pair.job("gfx1031", BITCODE, helper);
    pair.loads_as_amds("gfx1031", &job);
}

#[test]
fn a_function_for_a_generic_target_is_linked_for_the_gpu() {
    let mut pair = Pair::on("gfx1100");
    if ROCM.has_generic_targets() {
        let helper = pair.helper("gfx11-generic");
        let job = pair.job("gfx1100", BITCODE, helper);
        pair.loads_as_amds("gfx11-generic", &job);
    } else {
        // AMD's library ends its host here.
        let helper = helper_as_text("", "\"target-cpu\"=\"gfx11-generic\"");
        let job = pair.job("gfx1100", BITCODE, helper);
        pair.ours.link(&job).fails(LINKING, "only available on code object version 6");
    }
}

#[test]
fn what_would_be_wrong_on_the_gpu_fails_and_names_both_targets() {
    let mut pair = Pair::on("gfx90a");
    for (kernel, helper, wrong) in [
        ("gfx90a:xnack+", "gfx90a", "'kernel.bc' is for gfx90a:xnack+"),
        ("gfx908", "gfx90a", "'kernel.bc' is for gfx908"),
        ("gfx90a", "gfx1030", "'helper.bc' is for gfx1030"),
    ] {
        let helper = pair.helper(helper);
        let job = pair.job(kernel, BITCODE, helper);
        pair.ours.link(&job).fails(LINKING, &format!("{wrong}, not for gfx90a:sramecc+:xnack-"));
    }
    let other = pair.object(&["gfx908"]);
    let job = pair.job("gfx90a", ARCHIVE, archive(&[("other.o", &other)]));
    pair.ours.link(&job).fails(LINKING, "note: 'helpers.a' is for gfx908, not for gfx90a");
}

#[test]
fn bundles_and_archives_give_what_they_give_amds_library() {
    let mut pair = Pair::on("gfx90a");
    let [own, both, other, host] = [&["gfx90a"][..], &["gfx1030", "gfx90a"], &["gfx908"], &[]]
        .map(|targets| pair.object(targets));
    let bundled = pair.bundle(&["gfx908", "gfx90a"]);
    for (what, kind, input) in [
        ("an object", ARCHIVE, archive(&[("own.o", &own)])),
        ("a host's object", ARCHIVE, archive(&[("host.o", &host), ("both.o", &both)])),
        ("another GPU's", ARCHIVE, archive(&[("other.o", &other), ("own.o", &own)])),
        ("a bundle in an archive", ARCHIVE, archive(&[("helper.bc", &bundled)])),
        ("a bundle", BUNDLE, bundled),
        ("two that fit", BUNDLE, pair.bundle(&["gfx90a", "gfx90a:xnack-"])),
        ("two that fit, turned", BUNDLE, pair.bundle(&["gfx90a:xnack-", "gfx90a"])),
        (
            "three",
            BUNDLE,
            pair.bundle(&["gfx90a:sramecc+", "gfx90a:sramecc+:xnack-", "gfx90a:xnack-"]),
        ),
        ("one that fits", BUNDLE, pair.bundle(&["gfx90a:xnack+", "gfx90a:xnack-"])),
    ] {
        let job = pair.job("gfx90a", kind, input);
        pair.loads_as_amds(what, &job);
    }
}

#[test]
fn options_act_as_with_amds_library_and_leave_no_trace() {
    let mut pair = Pair::on("gfx90a");
    for round in 0..3 {
        let source = "extern \"C\" __device__ int helper(int x) { for (int i = 0; i < 9; i++) x += sinf(x * UNIQUE); return x; }";
        let helper = pair.bitcode(&text(&Job::new(source).unique().source), "gfx90a");
        let job = pair.job("gfx90a", BITCODE, helper);
        for (level, options) in [
            (3, vec![]),
            (1, vec![]),
            (3, vec!["--offload-arch=gfx1030"]),
            (2, vec!["-mllvm", "-amdgpu-early-inline-all=true"]),
        ] {
            // AMD's own process may keep a trace.
            pair.amds = pair.sandbox.amds(&mock_gpu("gfx90a"));
            pair.loads_as_amds(
                &format!("{round} -O{level} {options:?}"),
                &LinkJob { level, options, ..job.clone() },
            );
        }
    }
    assert!(pair.sandbox.processes(Role::Fork).len() >= 3, "the links have left roots");
}
