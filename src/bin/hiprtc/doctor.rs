//! `hiprtc doctor`.

use crate::Result;
use crate::output::{self, Format, without_label};
use hiprtc::internal::{Context, Settings, context, device, executable, probe, reach_supervisor};
use hiprtc::{Program, Target};
use serde::Serialize;

#[derive(Serialize)]
pub struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    fix: Option<&'static str>,
}

pub fn check(name: &'static str, result: Result<String>, fix: &'static str) -> Check {
    let ok = result.is_ok();
    let detail = result.unwrap_or_else(|error| without_label(&error));
    Check { name, ok, detail, fix: (!ok).then_some(fix) }
}

pub fn main(format: Format) -> Result {
    let mut checks = Vec::new();
    match Settings::from_environment() {
        Ok(settings) => {
            checks.extend(rocm_checks(&settings).into_iter().chain(crate::cache::checks(&settings)))
        }
        Err(error) => {
            checks.push(check("settings", Err(error.into()), "correct or unset that variable"))
        }
    }
    let library = match crate::run::library() {
        Some(file) => format!("{}; switch a program over with `hiprtc run`", file.display()),
        None => "only the command is installed; pip or `make install` adds libhiprtc.so".into(),
    };
    checks.push(check("library", Ok(library), ""));
    let line = |check: &Check| {
        let fix = check.fix.map(|fix| format!("{:20}fix: {fix}\n", "")).unwrap_or_default();
        format!(
            "{:6}{:14}{}\n{fix}",
            if check.ok { "ok" } else { "FAIL" },
            check.name,
            check.detail
        )
    };
    format.print(&checks, &checks.iter().map(line).collect::<String>())?;
    Ok(output::status(checks.iter().all(|check| check.ok)))
}

fn rocm_checks(settings: &Settings) -> Vec<Check> {
    let context = match context::current() {
        Ok(context) => context,
        Err(error) => {
            return vec![check(
                "ROCm",
                Err(error.into()),
                "install ROCm, or set the variable named above",
            )];
        }
    };
    let (rocm, version) = (&context.rocm, context.rocm.hip_version);
    let found = format!(
        "HIP {version} with {} and {}, found through {}",
        rocm.comgr, rocm.header_library, rocm.found_by
    );
    let device = device::current(rocm);
    let gpu = device.as_ref().map_or_else(
        |why| format!("none, as {why}; compiles need --offload-arch"),
        Target::to_string,
    );
    let reached = reach_supervisor(&context, settings);
    let sharing = match &reached {
        _ if !settings.shares_workers => "off, as HIPRTC_SHARE_WORKERS is 0".into(),
        Ok(None) => "this user's processes share their workers".into(),
        Ok(Some(obstacle)) => format!("each process has its own workers, as {obstacle}"),
        Err(_) => "none, as there is no worker".into(),
    };
    let program = executable::candidates().into_iter().flatten().next().map(|found| found.path);
    let worker =
        reached.map(|_| program.unwrap_or_default().display().to_string()).map_err(Into::into);
    vec![
        check("ROCm", Ok(found), ""),
        check("GPU", Ok(gpu), ""),
        check(
            "worker",
            worker,
            "unset HIPRTC_WORKER, mount /proc, and let the program start processes",
        ),
        check("sharing", Ok(sharing), ""),
        check("trial compile", trial(device.ok()), "reinstall ROCm, or see the log above"),
        check(
            "probes",
            probes(&context, settings),
            "upgrade hiprtc-rs; compiles are right, but slower",
        ),
    ]
}

fn probes(context: &Context, settings: &Settings) -> Result<String> {
    let broken: Vec<_> = probe(context, settings)?.iter().map(ToString::to_string).collect();
    match broken.is_empty() {
        true => Ok("the compiler behaves as the fast paths assume".into()),
        false => Err(format!("these fail: {}", broken.join(", ")).into()),
    }
}

fn trial(device: Option<Target>) -> Result<String> {
    let target = device.unwrap_or("gfx90a".parse()?);
    // The clock makes it a program that the cache has not seen.
    let now = std::time::UNIX_EPOCH.elapsed()?.as_nanos() as u32;
    let mut program = Program::new(
        "doctor.cu",
        format!("__global__ void trial(unsigned* x) {{ *x = {now}u; }}"),
    )?;
    program.compile([format!("--offload-arch={target}")])?;
    let report = program.report().ok_or("the compile left no report")?;
    Ok(format!("{:.0} ms for {target}, by {}", output::milliseconds(report.time), report.served_by))
}
