//! The link API with no GPU. `gpu_links.rs` has those with one.

use crate::support::*;
use hiprtc::ServedBy::*;

const HELPER: &str =
    "__device__ int counter = 4; __device__ float helper(float x) { return sinf(x) + counter++; }";
const USER: &str = "__device__ float helper(float); __global__ void user(float* x) { x[threadIdx.x] = helper(*x); }";

fn bitcode(driver: &mut Driver, source: &str, targets: &str) -> Vec<u8> {
    driver.compile(&Job::new(source).target(targets).with(&["-fgpu-rdc"])).ok().bitcode
}

fn targets(code: &[u8]) -> Vec<String> {
    hiprtc::inspect(code).unwrap().into_iter().map(|object| object.target).collect()
}

#[test]
fn with_no_device_the_inputs_give_the_target() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG]);
    let helper = bitcode(&mut ours, HELPER, "gfx90a,gfx1030,gfx1100");
    for (given, expected) in [
        ("gfx1030", &["gfx1030"][..]),
        ("gfx90a:xnack-", &["gfx90a:xnack-"]),
        ("gfx1100,gfx90a,gfx942", &["gfx90a", "gfx1100"]),
    ] {
        let user = bitcode(&mut ours, USER, given);
        assert_eq!(
            targets(&ours.link(&LinkJob::new(&[("helper", &helper), ("user", &user)])).ok().code),
            expected
        );
    }
    let (older, user) = (bitcode(&mut ours, HELPER, "gfx908"), bitcode(&mut ours, USER, "gfx90a"));
    assert_eq!(
        targets(&ours.link(&LinkJob::new(&[("helper", &older), ("user", &user)])).ok().code),
        ["gfx90a"]
    );
    let user = sandbox.write("user.bc", bitcode(&mut ours, USER, "gfx1030"));
    let from_file = LinkJob::new(&[("helper", &helper), (user.to_str().unwrap(), b"file")]);
    assert_eq!(ours.link(&from_file).ok().code, ours.link(&from_file).ok().code);
    assert!(ours.errors().contains(&format!("link of 2 inputs for gfx1030: {Cache}")));
}

#[test]
fn a_failed_link_names_the_input() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let (helper, user) = (bitcode(&mut ours, HELPER, "gfx90a"), bitcode(&mut ours, USER, "gfx90a"));
    let rival = bitcode(&mut ours, "__device__ float helper(float x) { return x; }", "gfx90a");
    let (other, bundled) =
        (bitcode(&mut ours, USER, "gfx1030"), bitcode(&mut ours, USER, "gfx90a,gfx942"));
    let code = ours.compile(&Job::fresh()).ok().code;
    let mut scrambled = user.clone();
    let body = hiprtc::internal::bitcode::Module::parse(&user).unwrap().last_body().unwrap();
    scrambled[body].fill(0xff);
    let cases: [(&[u8], _, &[&str]); 9] = [
        (
            &rival,
            LINKING,
            &["'helper(float)' is defined in 'first'", "'helper(float)' is defined in 'second'"],
        ),
        (&other, LINKING, &["mixed targets", "'first' is for gfx90a", "'second' is for gfx1030"]),
        (&user[..user.len() / 2], INVALID_INPUT, &["'second' is cut short"]),
        (&bundled[..bundled.len() - 9], INVALID_INPUT, &["'second' is cut short"]),
        (&archive(&[("a.bc", &user)])[..500], INVALID_INPUT, &["'second"]),
        (
            &archive(&[("note.txt", b"hello")]),
            INVALID_INPUT,
            &["'second(note.txt)' is not bitcode"],
        ),
        (&code, INVALID_INPUT, &["'second' is not bitcode"]),
        (b"", INVALID_INPUT, &["'second'"]),
        (b"CCOB\x02\0\x01\0 and then some nonsense", INVALID_INPUT, &["'second' is"]),
    ];
    for (second, status, phrases) in cases {
        let failed = ours.link(&LinkJob::new(&[("first", &helper), ("second", second)]));
        phrases.iter().fold(failed, |failed, words| failed.fails(status, words));
    }
    ours.link(&LinkJob::new(&[("scrambled", &scrambled)])).fails(LINKING, "'scrambled' is damaged");
    ours.link(&LinkJob::new(&[("lonely", &user)]))
        .fails(LINKING, "'helper(float)' is needed by 'lonely'");
    ours.link(&LinkJob::new(&[("first", &helper), ("second", &user)])).ok();
}

#[test]
fn warnings_reach_the_info_log() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let job = LinkJob {
        options: vec!["-Wno-such-warning"],
        ..LinkJob::new(&[("helper", &bitcode(&mut ours, HELPER, "gfx90a"))])
    };
    ours.link(&job).fails(SUCCESS, "-Wno-such-warning");
}

#[test]
fn one_source_links_with_itself_after_its_header_has_changed() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let job = Job::new("#include <name.h>\n__global__ void NAME() {}").with(&["-I.", "-fgpu-rdc"]);
    let [first, second] = ["first", "second"].map(|name| {
        sandbox.write("name.h", format!("#define NAME {name}"));
        ours.compile(&job).ok().bitcode
    });
    let linked = ours.link(&LinkJob::new(&[("first", &first), ("second", &second)])).ok();
    assert_eq!(hiprtc::inspect(&linked.code).unwrap()[0].kernels.len(), 2);
}

#[test]
fn a_link_that_lacks_a_device_library_says_how_to_add_it() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let job = Job::new("__global__ void k(float* x) { *x = tanf(*x); }")
        .with(&["-fgpu-rdc", "-nogpulib"]);
    let bare = ours.compile(&job).ok().bitcode;
    ours.link(&LinkJob::new(&[("bare", &bare)])).fails(LINKING, "a link adds none");
}
