//! The processes that the benchmark has caused. Workers are not their host's children, and may
//! outlive it, so they are found by adopting every orphan.

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};
use std::time::Duration;
use std::{fs, thread};

/// Workers that have used no processor for this long have nothing left to do.
const QUIET: Duration = Duration::from_millis(500);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// Runs `work`, and gives the processor seconds of all the processes that it caused. Those that
/// it leaves behind may finish what they are doing, and are then ended.
pub fn processor_seconds<T>(work: impl FnOnce() -> T) -> (T, f64) {
    set_child_subreaper(Some(getpid())).unwrap();
    let before = seconds_of_the_reaped();
    let result = work();
    wait_until_quiet();
    // Each has its time added to its parent's when it is reaped, and in the end to ours.
    loop {
        for process in all() {
            let _ = kill_process(process.id, Signal::KILL);
        }
        if wait(WaitOptions::empty()).is_err() {
            break;
        }
    }
    set_child_subreaper(None).unwrap();
    (result, seconds_of_the_reaped() - before)
}

pub fn wait_until_quiet() {
    let mut earlier = Vec::new();
    loop {
        let now = all();
        if now == earlier {
            return;
        }
        earlier = now;
        thread::sleep(QUIET);
    }
}

#[derive(Default)]
pub struct Peak {
    pub processes: usize,
    /// With shared pages counted once.
    pub bytes: u64,
}

/// The most that there was at one time during `work`. Looking slows it, so it is not for timing.
pub fn peak(work: impl FnOnce() + Send) -> Peak {
    let watch = || {
        thread::scope(|scope| {
            let (work, mut peak) = (scope.spawn(work), Peak::default());
            while !work.is_finished() {
                let processes = all();
                peak.processes = peak.processes.max(processes.len());
                peak.bytes = peak.bytes.max(processes.iter().filter_map(Process::bytes).sum());
                thread::sleep(SAMPLE_INTERVAL);
            }
            peak
        })
    };
    processor_seconds(watch).0
}

#[derive(PartialEq)]
struct Process {
    id: Pid,
    parent: Option<Pid>,
    is_zombie: bool,
    /// Of processor time, in user mode and in the kernel.
    ticks: u64,
}

impl Process {
    fn read(id: Pid) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let fields: Vec<_> = status.rsplit_once(") ")?.1.split(' ').collect();
        Some(Self {
            id,
            parent: Pid::from_raw(fields[1].parse().ok()?),
            is_zombie: fields[0] == "Z",
            ticks: fields[11].parse::<u64>().ok()? + fields[12].parse::<u64>().ok()?,
        })
    }

    /// Its proportional set size.
    fn bytes(&self) -> Option<u64> {
        let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.id)).ok()?;
        Some(rollup.split_once("Pss:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
    }
}

/// Our live descendants.
fn all() -> Vec<Process> {
    let process = |entry: fs::DirEntry| {
        Process::read(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?)
    };
    let mut others: Vec<_> = fs::read_dir("/proc").unwrap().flatten().filter_map(process).collect();
    let (mut found, mut parents) = (Vec::new(), vec![getpid()]);
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |process| process.parent == Some(parent)) {
            parents.push(child.id);
            found.extend((!child.is_zombie).then_some(child));
        }
    }
    found
}

fn seconds_of_the_reaped() -> f64 {
    // SAFETY: zeros are a valid `rusage`, and the pointer is to that local value.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    seconds(usage.ru_utime) + seconds(usage.ru_stime)
}
