//! The link API.

use crate::support::*;
use hiprtc::ServedBy::*;
use hiprtc::Target;
use hiprtc::internal::bundle;

const HELPER: &str =
    "__device__ int counter = 4; __device__ float helper(float x) { return sinf(x) + counter++; }";
const USER: &str = "__device__ float helper(float); __global__ void user(float* x) { x[threadIdx.x] = helper(*x); }";

fn bitcode(driver: &mut Driver, source: &str, targets: &str) -> Vec<u8> {
    driver.compile(&Job::new(source).target(targets).with(&["-fgpu-rdc"])).ok().bitcode
}

fn archive(members: &[(&str, &[u8])]) -> Vec<u8> {
    let member = |(name, data): &(&str, &[u8])| {
        let head = format!(
            "{:16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n",
            format!("{name}/"),
            0,
            0,
            0,
            644,
            data.len()
        );
        [head.as_bytes(), data, &b"\n"[..data.len() % 2]].concat()
    };
    [b"!<arch>\n".to_vec()].into_iter().chain(members.iter().map(member)).flatten().collect()
}

fn targets(code: &[u8]) -> Vec<String> {
    hiprtc::inspect(code).unwrap().into_iter().map(|object| object.target).collect()
}

#[test]
fn links_match_amds_on_the_fake_device() {
    let sandbox = Sandbox::new();
    let variables = fake_gpu();
    let (mut ours, mut amds) = (sandbox.ours(&variables), sandbox.amds(&variables));
    ours.warm(&sandbox, &Job::new("__device__ int x = UNIQUE;").with(&["-fgpu-rdc"]));
    let compile = |driver: &mut Driver, source: &str, id: &str| {
        let job = Job::new(format!("{source} __device__ int {id}1, {id}2;"));
        let job = job.expression(&format!("{id}1")).expression(&format!("{id}2"));
        driver.compile(&job.with(&["-fgpu-rdc", &format!("-cuid={id}")])).ok().bitcode
    };
    let modules = |driver: &mut Driver| (compile(driver, HELPER, "a"), compile(driver, USER, "b"));
    let ((helper, user), (amds_helper, amds_user)) = (modules(&mut ours), modules(&mut amds));
    let target: Target = "gfx90a".parse().unwrap();
    let jobs = |helper: &[u8], user: &[u8]| {
        let plain = LinkJob::new(&[("helper", helper), ("user", user)]);
        let bundled = bundle::write(&[(&target, helper)]);
        let with_first = |kind, name: &str, data| LinkJob {
            inputs: vec![(kind, name.into(), data), plain.inputs[1].clone()],
            ..plain.clone()
        };
        [
            plain.clone(),
            LinkJob { level: 1, ..plain.clone() },
            LinkJob {
                level: 2,
                options: vec!["-mllvm", "-amdgpu-early-inline-all=true"],
                ..plain.clone()
            },
            with_first(102, "helpers.a", archive(&[("helper.bc", &bundled)])),
            with_first(101, "bundled.bc", bundled),
        ]
    };
    for (index, (job, amds_job)) in
        jobs(&helper, &user).iter().zip(jobs(&amds_helper, &amds_user)).enumerate()
    {
        assert_same_machine_code(
            &ours.link(job).ok().code,
            &amds.link(&amds_job).ok().code,
            &format!("link {index}"),
        );
    }
}

#[test]
fn with_no_device_the_inputs_give_the_target() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[("HIPRTC_LOG", "1")]);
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
    let code = ours.compile(&Job::fresh()).code;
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
