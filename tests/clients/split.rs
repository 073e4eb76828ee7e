//! Real clients' programs with `--split-compile`, compared with AMD's library kernel by kernel.

#[path = "../support/split.rs"]
mod check;

use crate::support::clients::{self, Client};
use crate::support::*;

/// Compares each of `jobs`, and gives the number of kernels in those that were split.
fn kernels_split(name: &str, jobs: impl IntoIterator<Item = Job>, groups: usize) -> usize {
    let sandbox = Sandbox::new();
    let (mut ours, mut amds) = (sandbox.ours(&[LOG]), sandbox.amds(&[]));
    let (mut programs, mut late, mut kernels, mut same) = (0, 0, 0, 0);
    for job in jobs {
        let split = check::compare(&mut ours, &mut amds, &job, groups);
        if !split.groups.is_empty() {
            programs += 1;
            late += usize::from(split.is_after_optimiser);
            kernels += split.groups.concat().len();
            same += split.same_as_whole;
        }
    }
    println!("{name}: {programs} programs split, {late} of them after the optimiser");
    println!("{name}: {same} of {kernels} kernels are as in the whole");
    kernels
}

#[test]
fn miopens_kernels_are_amds() {
    assert!(kernels_split("MIOpen", Client::MiOpen.jobs(), 8) >= 92);
}

#[test]
fn futharks_kernels_are_amds() {
    assert!(kernels_split("Futhark", Client::Futhark.jobs(), 8) >= 30);
}

#[test]
fn openmms_kernels_are_amds() {
    assert!(kernels_split("OpenMM", Client::OpenMm.jobs(), 8) >= 30);
}

#[test]
fn hashcats_kernels_are_amds() {
    let programs = ["m01400_a3-pure", "m01500_a0-pure", "m00100_a0-optimized"];
    assert!(kernels_split("hashcat", programs.map(clients::hashcat), 8) >= 6);
}

/// Nearly all of these have one kernel, and so go on from the front end's bitcode unsplit.
#[test]
fn programs_of_the_other_clients_keep_amds_code() {
    for client in [Client::CuPy, Client::RocFft, Client::Jiterator] {
        kernels_split(&format!("{client:?}"), client.jobs().into_iter().step_by(3), 8);
    }
}
