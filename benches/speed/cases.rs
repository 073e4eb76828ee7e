//! What is timed. A time is a median; background work ends before the next one is taken.

use crate::support::clients::{self, CUPY_ELEMENTWISE};
use crate::support::{Driver, Job, LinkJob, ROCM, Sandbox, fake_gpu, pasted_preamble};
use crate::{Goal, Row, interfaces, kernels};
use std::fs;

pub type Case = fn() -> Vec<Row>;

pub const ALL: [(&str, Case); 14] = [
    ("clients", crate::clients::rows),
    ("small", small_kernels),
    ("first", first_compiles),
    ("openings", shared_openings),
    ("tuner", tuner),
    ("hashcat", hashcat),
    ("repeats", repeats),
    ("overheads", overheads),
    ("crowded", crowded_cache),
    ("threads", threads),
    ("link", link),
    ("names", names),
    ("other", other_programs),
    ("interfaces", interfaces::rows),
];

const NONE: f64 = f64::NAN;
const BACK_TO_BACK: &str = "  back to back";

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn geometric_mean(times: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = times.len() as f64;
    (times.map(f64::ln).sum::<f64>() / count).exp()
}

pub fn medians(rounds: usize, mut round: impl FnMut() -> (f64, f64)) -> (f64, f64) {
    let (baseline, ours) = (0..rounds).map(|_| round()).unzip();
    (median(baseline), median(ours))
}

pub fn time(driver: &mut Driver, job: &Job) -> f64 {
    driver.compile(job).ok().milliseconds
}

/// With the loading of the library.
pub fn time_in_new_process(mut driver: Driver, job: &Job) -> f64 {
    driver.load_milliseconds + time(&mut driver, job)
}

/// Two running programs, which have both compiled before.
struct Pair {
    amds: Driver,
    ours: Driver,
    sandbox: Sandbox,
}

impl Pair {
    fn new() -> Self {
        let sandbox = Sandbox::for_timing();
        let mut pair = Self { amds: sandbox.amds(&[]), ours: sandbox.ours(&[]), sandbox };
        time(&mut pair.amds, &Job::fresh());
        pair.ours.warm(&pair.sandbox, &kernels::small()[0]);
        pair
    }

    fn race(&mut self, job: &Job, rounds: usize) -> (f64, f64) {
        self.ours.warm(&self.sandbox, job);
        self.race_cold(job, rounds)
    }

    /// The libraries take turns, so each rests between compiles, as in a program that runs them.
    fn race_cold(&mut self, job: &Job, rounds: usize) -> (f64, f64) {
        medians(rounds, || {
            let times = (time(&mut self.amds, &job.unique()), time(&mut self.ours, &job.unique()));
            self.sandbox.settle();
            times
        })
    }

    /// Our time with no rest between compiles, which leaves none for a head start.
    fn back_to_back(&mut self, job: &Job) -> f64 {
        let times = (0..15).map(|_| time(&mut self.ours, &job.unique())).collect();
        self.sandbox.settle();
        median(times)
    }

    fn both_ways(&mut self, name: &str, job: &Job, goal: f64) -> [Row; 2] {
        let (amds, ours) = self.race(job, 9);
        [
            Row::new(name, (amds, ours), Goal::Ratio(goal)).charted(),
            Row::new(BACK_TO_BACK, (amds, self.back_to_back(job)), Goal::Ratio(goal)),
        ]
    }
}

fn small_kernels() -> Vec<Row> {
    let mut pair = Pair::new();
    let library = clients::unpacked("python/nvidia/cu13/lib/libnvrtc.so.13");
    let variables = [
        ("LD_LIBRARY_PATH", library.parent().unwrap().to_str().unwrap()),
        ("CUDA_CACHE_DISABLE", "1"),
    ];
    let mut nvrtc = Driver::start(&pair.sandbox, &library, &variables);
    let (mut rows, mut in_a_row) = (Vec::new(), Vec::new());
    for job in kernels::small() {
        let row = Row::new(
            &format!("  {}", String::from_utf8_lossy(&job.name)),
            pair.race(&job, 9),
            Goal::None,
        );
        in_a_row.push(pair.back_to_back(&job));
        let job = Job { options: vec!["-arch=sm_80".into()], ..job };
        rows.push(Row {
            nvrtc: Some(median((0..9).map(|_| time(&mut nvrtc, &job.unique())).collect())),
            ..row
        });
    }
    let mean = |part: fn(&Row) -> f64| geometric_mean(rows.iter().map(part));
    let all = Row::new(
        "New small kernel, geometric mean",
        (mean(|row| row.baseline), mean(|row| row.ours)),
        Goal::Ratio(8.0),
    );
    let hurried = Row::new(
        BACK_TO_BACK,
        (all.baseline, geometric_mean(in_a_row.into_iter())),
        Goal::Ratio(8.0),
    );
    let all = Row { nvrtc: Some(mean(|row| row.nvrtc.unwrap())), ..all }.charted();
    rows.splice(..0, [all, hurried]);

    let added = |driver: &Driver| (driver.memory() - driver.memory_before_load) as f64 / 1e6;
    let memory = |name, sizes, most| Row { unit: "MB", ..Row::new(name, sizes, most) };
    rows.push(memory(
        "Memory added to the host",
        (added(&pair.amds), added(&pair.ours)),
        Goal::Under(10.0),
    ));
    rows
}

fn first_compiles() -> Vec<Row> {
    let Pair { sandbox, .. } = Pair::new();
    let mut jobs = kernels::small().into_iter().cycle();
    let mut round = |ours: &Sandbox| {
        let job = jobs.next().unwrap().unique();
        let times = (
            time_in_new_process(sandbox.amds(&[]), &job),
            time_in_new_process(ours.ours(&[]), &job),
        );
        ours.settle();
        times
    };
    let warm = medians(15, || round(&sandbox));
    let empty = medians(9, || round(&Sandbox::for_timing()));
    vec![
        Row::new("First compile of a process, warm cache", warm, Goal::Ratio(4.0)).charted(),
        Row::new("First compile ever, empty cache", empty, Goal::Ratio(0.9)).charted(),
    ]
}

fn shared_openings() -> Vec<Row> {
    let mut pair = Pair::new();
    // The others clash with ROCm 6's built-in header.
    let headers = if ROCM.version.major > 6 {
        "type_traits utility limits array tuple"
    } else {
        "limits initializer_list cerrno new typeinfo"
    };
    let includes: String = headers.split(' ').map(|name| format!("#include <{name}>\n")).collect();
    let programs = [
        ("New kernel after CuPy's headers", clients::cupy(CUPY_ELEMENTWISE)),
        (
            "New kernel after 1,000 pasted lines",
            kernels::after(&pasted_preamble(100), "twiddle7(float2{1, 2}, x[0], x[1]).x"),
        ),
        ("New kernel after standard headers", kernels::after(&includes, "x[1]")),
    ];
    programs.iter().flat_map(|(name, job)| pair.both_ways(name, job, 7.0)).collect()
}

fn tuner() -> Vec<Row> {
    Pair::new().both_ways("One source, new -D values", &kernels::tuned(), 6.0).into()
}

fn hashcat() -> Vec<Row> {
    let mut pair = Pair::new();
    let program = |mode: &str| clients::hashcat(&format!("m{mode}_a3-optimized"));
    // A first line that is always new leaves no opening to reuse.
    let first = program("00000");
    let first = Job { source: [b"// UNIQUE\n", &first.source[..]].concat(), ..first };
    let first = pair.race_cold(&first, 7);
    let modes = "00000 00100 00900 00010 00020 00110 00120 01000 01100 02400 02610 05100";
    let times: Vec<_> = modes.split(' ').map(|mode| pair.race_cold(&program(mode), 1)).collect();
    let later = (
        geometric_mean(times[3..].iter().map(|times| times.0)),
        geometric_mean(times[3..].iter().map(|times| times.1)),
    );
    vec![
        Row::new("hashcat program, first time", first, Goal::Ratio(1.05)),
        Row::new("hashcat program, after three others", later, Goal::Ratio(1.3)).charted(),
        Row::new(
            "  one that is mostly code generation",
            pair.race_cold(&program("01400"), 1),
            Goal::None,
        ),
    ]
}

/// Before 7.2, ROCm has no cache, and the baseline is a whole compile.
fn repeats() -> Vec<Row> {
    let Pair { sandbox, .. } = Pair::new();
    let amds_cache = sandbox.path("comgr");
    let variables =
        [("AMD_COMGR_CACHE", "1"), ("AMD_COMGR_CACHE_DIR", amds_cache.to_str().unwrap())];
    let programs = [
        ("Repeat of a small kernel in a new process", kernels::small()[0].unique(), 30.0),
        ("Repeat of a CuPy kernel in a new process", clients::cupy(CUPY_ELEMENTWISE).unique(), 5.0),
        ("Repeat of a hashcat program in a new process", clients::hashcat("m00000_a3-pure"), 5.0),
    ];
    let row = |(name, job, goal): (&str, Job, f64)| {
        let round =
            || (time(&mut sandbox.amds(&variables), &job), time(&mut sandbox.ours(&[]), &job));
        round();
        sandbox.settle();
        Row { is_charted: goal > 5.0, ..Row::new(name, medians(7, round), Goal::Ratio(goal)) }
    };
    programs.map(row).into()
}

fn overheads() -> Vec<Row> {
    let Pair { sandbox, mut ours, .. } = Pair::new();
    let job = &kernels::small()[0];
    let mut with = |cache: &str, job: &Job| {
        ours.set_variable("HIPRTC_CACHE", cache);
        ours.compile(job).milliseconds
    };
    let miss = medians(101, || (with("0", &job.unique()), with("1", &job.unique())));
    // The worker refuses this target at once, so all that is left is the trip.
    let trip = median((0..201).map(|_| with("0", &job.unique().target("gfx9999"))).collect());
    sandbox.settle();
    vec![
        Row::new("Miss, against the same with the cache off", miss, Goal::Ratio(0.95)),
        Row::new("Trip to a worker and back", (NONE, trip), Goal::Under(1.0)),
    ]
}

fn crowded_cache() -> Vec<Row> {
    let job = Job::fresh();
    let [mut few, mut many] = [100, 100_000].map(|count| {
        let sandbox = Sandbox::for_timing();
        let mut ours = sandbox.ours(&[]);
        time(&mut ours, &job);
        sandbox.settle();
        let entry = fs::read(&sandbox.entries("hiprtc-result")[0]).unwrap();
        for name in (1..count).map(|number: u32| blake3::hash(&number.to_le_bytes()).to_hex()) {
            let shard = sandbox.cache().join(&name[..2]);
            fs::create_dir_all(&shard).unwrap();
            fs::write(shard.join(format!("{name}.hiprtc-result")), &entry).unwrap();
        }
        (ours, sandbox)
    });
    let times = medians(501, || (time(&mut few.0, &job), time(&mut many.0, &job)));
    vec![Row::new("Hit among 100,000 entries, against among 100", times, Goal::Ratio(0.67))]
}

fn threads() -> Vec<Row> {
    let mut pair = Pair::new();
    let race = |driver: &mut Driver, count: usize| {
        let mut each = |threads| {
            let jobs: Vec<_> =
                kernels::small().iter().cycle().take(count).map(Job::unique).collect();
            driver.batch(threads, &jobs).1 / count as f64
        };
        each(2);
        medians(5, || (each(1), each(2)))
    };
    vec![
        Row::new(
            "Two threads against one, for each kernel",
            race(&mut pair.ours, 64),
            Goal::Ratio(1.7),
        ),
        Row::new("  the same on AMD's library", race(&mut pair.amds, 8), Goal::None),
    ]
}

fn link() -> Vec<Row> {
    let sandbox = Sandbox::for_timing();
    let variables = fake_gpu();
    let (mut amds, mut ours) = (sandbox.amds(&variables), sandbox.ours(&variables));
    let mut row = |name, job: Job| {
        let helper = ours
            .compile(
                &Job::new("__device__ float helper(float x) { return sinf(x); }")
                    .with(&["-fgpu-rdc"]),
            )
            .ok();
        let modules: Vec<_> = (0..15)
            .map(|_| ours.compile(&job.unique().with(&["-fgpu-rdc"])).ok().bitcode)
            .collect();
        sandbox.settle();
        let turns = |driver: &mut Driver| {
            let link = |module: &Vec<u8>| {
                driver
                    .link(&LinkJob::new(&[("a", module), ("b", &helper.bitcode)]))
                    .ok()
                    .milliseconds
            };
            median(modules.iter().map(link).collect())
        };
        Row::new(name, (turns(&mut amds), turns(&mut ours)), Goal::Ratio(1.0))
    };
    vec![
        row(
            "Link of two small modules",
            kernels::after("__device__ float helper(float);\n", "helper(*x)"),
        ),
        row("Link of 200 kernels", kernels::many_kernels(200)),
    ]
}

fn names() -> Vec<Row> {
    let mut pair = Pair::new();
    let [hundred, thousand] =
        [100, 1000].map(|count| pair.race_cold(&kernels::with_names(count), 3));
    vec![
        Row::new("1,000 name expressions", thousand, Goal::Ratio(1.0)),
        Row::new(
            "  against ten times our time for 100",
            (hundred.1 * 10.0, thousand.1),
            Goal::Ratio(0.9),
        ),
    ]
}

fn other_programs() -> Vec<Row> {
    let mut pair = Pair::new();
    let small = || kernels::small().remove(0);

    let programs = [
        ("Small kernel with -g", small().with(&["-g"]), 7),
        ("Small kernel with -O0", small().with(&["-O0"]), 7),
        ("Small kernel with -fgpu-rdc", small().with(&["-fgpu-rdc"]), 7),
        ("Small kernel with a rare maths function", kernels::after("", "cyl_bessel_i1f(*x)"), 7),
        ("500 headers in memory", kernels::with_headers(500), 7),
        ("200 kernels in one program", kernels::many_kernels(200), 3),
        ("5 MB of source", kernels::five_megabytes(), 3),
    ];
    let mut rows: Vec<_> = programs
        .map(|(name, job, rounds)| Row::new(name, pair.race(&job, rounds), Goal::Ratio(0.9)))
        .into();
    let wrong = kernels::after("", "undeclared");
    let failure = medians(9, || {
        (
            pair.amds.compile(&wrong.unique()).milliseconds,
            pair.ours.compile(&wrong.unique()).milliseconds,
        )
    });
    rows.push(Row::new("Small kernel with an error", failure, Goal::Ratio(0.9)));
    rows
}
