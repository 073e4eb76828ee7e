//! What is timed. A time is the median of compiles that follow each other with no pause.

use crate::cost::race;
use crate::support::clients::{self, CUPY_ELEMENTWISE};
use crate::support::{Driver, Job, LinkJob, ROCM, SUCCESS, Sandbox, fake_gpu, pasted_preamble};
use crate::{Goal, Row, interfaces, kernels, processes};
use std::fs;

pub type Case = fn() -> Vec<Row>;

pub const ALL: [(&str, Case); 21] = [
    ("clients", crate::clients::rows),
    ("small", small_kernels),
    ("variants", variants),
    ("memory", memory),
    ("split", crate::split::rows),
    ("whole", processes::whole_clients),
    ("short", processes::short_processes),
    ("ranks", processes::ranks),
    ("first", processes::first_compiles),
    ("openings", shared_openings),
    ("supplied", supplied_header),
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

pub fn median(mut times: Vec<f64>) -> f64 {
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

/// Two running programs, which began with an empty cache and have compiled once.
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
        time(&mut pair.ours, &Job::fresh());
        pair
    }

    /// The times of AMD's library and of ours, for new variants of each job in turn.
    fn race_all(&mut self, jobs: &[Job], rounds: usize) -> Vec<(f64, f64)> {
        let ours = back_to_back(&mut self.ours, jobs, rounds);
        self.sandbox.settle();
        back_to_back(&mut self.amds, jobs, rounds).into_iter().zip(ours).collect()
    }

    fn race(&mut self, job: &Job, rounds: usize) -> (f64, f64) {
        self.race_all(std::slice::from_ref(job), rounds)[0]
    }
}

/// The median for each job.
fn back_to_back(driver: &mut Driver, jobs: &[Job], rounds: usize) -> Vec<f64> {
    let all: Vec<_> = jobs.iter().cycle().take(jobs.len() * rounds).map(Job::unique).collect();
    let (results, _) = driver.batch(1, &all);
    for (job, result) in all.iter().zip(&results) {
        assert_eq!(
            result.status == SUCCESS,
            !job.source.starts_with(WRONG.as_bytes()),
            "{}",
            result.log
        );
    }
    let times = |index| {
        results[index..].iter().step_by(jobs.len()).map(|result| result.milliseconds).collect()
    };
    (0..jobs.len()).map(times).map(median).collect()
}

fn means(times: &[(f64, f64)]) -> (f64, f64) {
    (
        geometric_mean(times.iter().map(|time| time.0)),
        geometric_mean(times.iter().map(|time| time.1)),
    )
}

fn small_kernels() -> Vec<Row> {
    let (mut pair, jobs) = (Pair::new(), kernels::small());
    let times = pair.race_all(&jobs, 9);
    let library = clients::unpacked("python/nvidia/cu13/lib/libnvrtc.so.13");
    let variables = [
        ("LD_LIBRARY_PATH", library.parent().unwrap().to_str().unwrap()),
        ("CUDA_CACHE_DISABLE", "1"),
    ];
    let for_nvidia: Vec<_> =
        jobs.iter().map(|job| Job { options: vec!["-arch=sm_80".into()], ..job.clone() }).collect();
    let nvrtc =
        back_to_back(&mut Driver::start(&pair.sandbox, &library, &variables), &for_nvidia, 9);

    let all = Row::new("New small kernel, geometric mean", means(&times), Goal::Ratio(7.0));
    let mut rows = vec![Row { nvrtc: Some(geometric_mean(nvrtc.iter().copied())), ..all }];
    for ((job, times), nvrtc) in jobs.iter().zip(times).zip(nvrtc) {
        let name = format!("  {}", String::from_utf8_lossy(&job.name));
        rows.push(Row { nvrtc: Some(nvrtc), ..Row::new(&name, times, Goal::None) });
    }
    let added = |driver: &Driver| (driver.memory() - driver.memory_before_load) as f64 / 1e6;
    let sizes = (added(&pair.amds), added(&pair.ours));
    rows.push(Row { unit: "MB", ..Row::new("Memory added to the host", sizes, Goal::Under(10.0)) });
    rows
}

const WRONG: &str = "int wrong = undeclared;\n";

fn variants() -> Vec<Row> {
    let mut pair = Pair::new();
    let variants = [
        ("an error", WRONG, "", 4.0),
        ("-Wall", "", "-Wall", 4.0),
        ("-g", "", "-g", 3.0),
        ("-O0", "", "-O0", 2.0),
        ("-fgpu-rdc", "", "-fgpu-rdc", 0.9),
    ];
    let row = |(name, start, option, goal): (&str, &str, &str, f64)| {
        let variant = |job: Job| {
            Job { source: [start.as_bytes(), &job.source].concat(), ..job }
                .named("mine.cu")
                .with(&[option])
        };
        let jobs: Vec<_> = kernels::small().into_iter().map(variant).collect();
        Row::new(
            &format!("Small kernel with {name}"),
            means(&pair.race_all(&jobs, 3)),
            Goal::Ratio(goal),
        )
    };
    variants.map(row).into()
}

fn memory() -> Vec<Row> {
    let sandbox = Sandbox::for_timing();
    let mut ours = sandbox.ours(&[]);
    let job = |number: usize| {
        let opening = format!("// {}\n{}", number / 4 % 50, pasted_preamble(30));
        let option = format!("--gpu-max-threads-per-block={}", 64 + number / 20 % 30);
        kernels::after(&opening, "x[1]").with(&[option]).unique()
    };
    ours.batch(2, &(0..1000).map(job).collect::<Vec<_>>())
        .0
        .into_iter()
        .for_each(|done| drop(done.ok()));
    sandbox.settle();
    let sizes = (NONE, sandbox.memory_of_workers() as f64 / 1e6);
    let name = "Workers after 1,000 programs, 50 openings, 30 option sets";
    vec![Row { unit: "MB", ..Row::new(name, sizes, Goal::Under(600.0)) }]
}

/// A cache that a program has used before.
fn warm_cache() -> Sandbox {
    let sandbox = Sandbox::for_timing();
    time(&mut sandbox.ours(&[]), &Job::fresh());
    sandbox.dismiss_the_workers();
    sandbox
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
    programs.map(|(name, job)| Row::new(name, pair.race(&job, 15), Goal::Ratio(7.0))).into()
}

/// AMD's library cannot compile it, so the baseline is our own time with the header at hand.
fn supplied_header() -> Vec<Row> {
    let Pair { mut ours, sandbox: _sandbox, .. } = Pair::new();
    let job = kernels::after("#include <limits>\n", "std::numeric_limits<float>::max()");
    let mut time = |job: Job| back_to_back(&mut ours, &[job], 15)[0];
    let times = (time(job.clone()), time(job.with(&["-nostdlibinc"])));
    vec![Row::new("<limits> supplied, against ours with it installed", times, Goal::None)]
}

fn tuner() -> Vec<Row> {
    let as_lines = kernels::autotuned(|job, settings| {
        let lines = settings.iter().map(|(name, value)| format!("#define {name} {value}\n"));
        Job { source: [bstr::concat(lines), job.source.clone()].concat(), ..job }
    });
    let as_options = kernels::autotuned(|job, settings| {
        settings.iter().fold(job, |job, (name, value)| job.with(&[format!("-D{name}={value}")]))
    });
    let times = Pair::new().race(&kernels::tuned(), 15);
    let mut rows = vec![Row::new("One source, new -D values", times, Goal::Ratio(6.0))];
    // Those headers clash with ROCm 6's built-in one.
    if ROCM.version.major > 6 {
        for (form, jobs) in [("#define lines", as_lines), ("-D options", as_options)] {
            let costs = race(1, |library| crate::clients::first_run(&jobs, library));
            rows.push(
                costs.waited(&format!("An autotuner, 60 settings as {form}"), Goal::Ratio(3.2)),
            );
        }
    }
    rows
}

fn hashcat() -> Vec<Row> {
    let modes = ["00000", "00100", "00900", "00010", "00110", "01000"];
    let row = |(kind, goal)| {
        let programs = modes.map(|mode| clients::hashcat(&format!("m{mode}_a3-{kind}")));
        let times = Pair::new().race_all(&programs, 1);
        [
            Row::new(&format!("hashcat -{kind} program, the first"), times[0], Goal::Ratio(1.05)),
            Row::new("  after two others", means(&times[2..]), goal),
        ]
    };
    [("pure", Goal::Ratio(1.3)), ("optimized", Goal::None)].into_iter().flat_map(row).collect()
}

/// Before 7.2, ROCm has no cache, and the baseline is a whole compile.
fn repeats() -> Vec<Row> {
    let sandbox = warm_cache();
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
        sandbox.dismiss_the_workers();
        Row::new(name, medians(7, round), Goal::Ratio(goal))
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
    sandbox.settle();
    vec![Row::new("Miss, against the same with the cache off", miss, Goal::Ratio(0.95))]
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
    let each = |driver: &mut Driver, count: usize| {
        let jobs: Vec<_> = kernels::small().iter().cycle().take(count).map(Job::unique).collect();
        driver.batch(2, &jobs).1 / count as f64
    };
    let ours = median((0..5).map(|_| each(&mut pair.ours, 64)).collect());
    pair.sandbox.settle();
    let amds = median((0..5).map(|_| each(&mut pair.amds, 8)).collect());
    vec![Row::new("Two threads against two, for each kernel", (amds, ours), Goal::Ratio(8.0))]
}

fn link() -> Vec<Row> {
    let sandbox = Sandbox::for_timing();
    let variables = fake_gpu();
    let (mut amds, mut ours) = (sandbox.amds(&variables), sandbox.ours(&variables));
    let mut row = |name, goal, job: Job| {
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
        Row::new(name, (turns(&mut amds), turns(&mut ours)), goal)
    };
    vec![
        row(
            "Link of two small modules",
            Goal::Ratio(1.2),
            kernels::after("__device__ float helper(float);\n", "helper(*x)"),
        ),
        row("Link of 200 kernels", Goal::Ratio(1.0), kernels::many_kernels(200)),
    ]
}

fn names() -> Vec<Row> {
    let mut pair = Pair::new();
    let [hundred, thousand] = [100, 1000].map(|count| pair.race(&kernels::with_names(count), 3));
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
    let programs = [
        ("Small kernel with a rare maths function", kernels::after("", "cyl_bessel_i1f(*x)"), 7),
        ("500 headers in memory", kernels::with_headers(500), 7),
        ("200 kernels in one program", kernels::many_kernels(200), 3),
        ("5 MB of source", kernels::five_megabytes(), 3),
    ];
    programs
        .map(|(name, job, rounds)| Row::new(name, pair.race(&job, rounds), Goal::Ratio(0.9)))
        .into()
}
