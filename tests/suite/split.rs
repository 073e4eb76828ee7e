//! `--split-compile`: one program as several jobs.

#[path = "../support/split.rs"]
mod check;

use crate::support::*;
use check::{Comparison, compare, groups, in_groups, logged, sizes};
use object::{Object, ObjectSymbol};
use rustix::process::Signal;
use std::collections::HashMap;

/// `BULK(x)` makes a kernel large enough for a group of its own, and is quick to compile.
const OPENING: &str = "
    #ifndef INLINE
    #define INLINE __forceinline__
    #endif
    template <int N> __device__ INLINE float bulk(float x) { return bulk<N - 1>(bulk<N - 1>(x)); }
    template <> __device__ INLINE float bulk<0>(float x) { return x * x + 0.5f; }
    #define BULK(x) x[1] = bulk<7>(x[1])
    #define KERNEL extern \"C\" __global__ void
";

/// Declarations, and then a kernel `k0`, `k1` and so on for each of `bodies`.
pub fn program(declarations: &str, bodies: &[&str]) -> Job {
    let kernel = |(n, body)| format!("KERNEL k{n}(float* x, int i) {{ {body}; BULK(x); }}\n");
    let kernels: String = bodies.iter().enumerate().map(kernel).collect();
    Job::new(format!("{OPENING}{declarations}\n{kernels}"))
}

fn four_kernels() -> Job {
    program("__device__ int count;", &["count += i", "*x = count", "x[i] = 2", "x[i] += 3"])
}

/// Splits into as many groups as the program allows, and compares the result with AMD's.
fn split(job: &Job) -> Comparison {
    let sandbox = Sandbox::new();
    compare(&mut sandbox.ours(&[LOG]), &mut sandbox.amds(&[]), job, 8)
}

/// With this the kernels share a large function, and so must be optimised together.
const SHARED_BULK: &str = "-DINLINE=inline";

/// The split before the optimiser, and the one after it.
fn split_both_ways(job: &Job) -> [Comparison; 2] {
    let splits = [split(job), split(&job.clone().with(&[SHARED_BULK]))];
    assert_eq!(splits.each_ref().map(|split| split.is_after_optimiser), [false, true]);
    splits
}

impl Comparison {
    /// The groups as text such as `k0 k1 | k2`, whatever their order.
    fn partition(&self) -> String {
        let mut groups = self.groups.clone();
        groups.iter_mut().for_each(|group| group.sort());
        groups.sort();
        groups.iter().map(|group| group.join(" ")).collect::<Vec<_>>().join(" | ")
    }

    fn copies_of(&self, name: &str) -> usize {
        let elf = object::File::parse(&*self.code).unwrap();
        elf.symbols().filter(|symbol| symbol.name().unwrap().contains(name)).count()
    }
}

#[test]
fn groups_share_device_variables_and_constant_data() {
    let declarations = "
        __device__ int count = 7; __device__ float large[1 << 20]; __device__ int* to_count = &count;
        __constant__ float weights[4] = {1, 2, 3, 4};
        extern __device__ const float exported[4]; __device__ const float exported[4] = {5, 6, 7, 8};
        template <class T> __device__ T tally;";
    let bodies = [
        "atomicAdd(&count, 1); large[i] = weights[i]; tally<int> = i",
        "*x = count + large[i] + exported[i] + exported[2]",
        "*to_count = weights[i] + exported[i] + exported[1] + tally<int>",
    ];
    for split in split_both_ways(&program(declarations, &bodies)) {
        assert_eq!((&*split.partition(), split.same_as_whole), ("k0 | k1 | k2", 3));
    }
}

#[test]
fn a_static_constant_has_one_address_in_all_groups() {
    let declarations = "static __device__ const int primes[4] = {2, 3, 5, 7};
        __device__ const int* volatile seen;";
    for split in split_both_ways(&program(declarations, &["seen = primes", "*x = seen == primes"]))
    {
        assert_eq!((&*split.partition(), split.copies_of("primes")), ("k0 | k1", 1));
    }
}

#[test]
fn kernels_that_reach_one_static_variable_stay_together() {
    let declarations = "static __device__ int hidden; static __device__ int chained;
        __device__ inline int ticket() { static int next; return next++; }";
    let bodies =
        ["hidden = i", "*x = ticket()", "chained = hidden", "x[i] = ticket()", "*x = chained", ""];
    for split in split_both_ways(&program(declarations, &bodies)) {
        assert_eq!(split.partition(), "k0 k2 k4 | k1 k3 | k5");
    }
}

#[test]
fn kernels_keep_their_lds_sizes() {
    let swap = |name: &str, kind: &str, count: usize, inline: &str| {
        format!(
            "__device__ {inline} float {name}(float v, int i) {{ __shared__ {kind} tile[{count}];
               tile[i] = v; __syncthreads(); return tile[i / 2]; }}"
        )
    };
    let own = "__shared__ double own[8]; own[i] = *x; __syncthreads(); *x = own[i / 2]";
    let (with_own, with_b) = (format!("{own} + a(*x, i)"), format!("{own} + b(*x, i)"));
    let called = swap("a", "float", 1, "__noinline__") + &swap("b", "char", 3, "__noinline__");
    let dynamic = "dynamic[i] = *x; __syncthreads(); *x = dynamic[i / 2]";
    let cases: [(String, &[&str], &str); 5] = [
        // LDS that two kernels reach through a call comes first, and is padded.
        (called.clone(), &[&with_own, "*x = a(*x, i)", own], "k0 k1 | k2"),
        // Only one variable of the whole program gets that place.
        (called, &[&with_own, "*x = a(*x, i)", &with_b, "*x = b(*x, i)", ""], "k0 k1 k2 k3 | k4"),
        (swap("a", "float", 1, ""), &[&with_own, "*x = a(*x, i)", own], "k0 k1 | k2"),
        // Alone, the first kernel would lose a variable that nothing reads.
        (
            "__shared__ float common[32];".into(),
            &["common[i] = 1", "*x = common[i]", ""],
            "k0 k1 | k2",
        ),
        ("extern __shared__ float dynamic[];".into(), &[dynamic, own, dynamic], "k0 | k1 | k2"),
    ];
    for (declarations, bodies, partition) in cases {
        let split = split(&program(&declarations, bodies));
        assert_eq!(split.partition(), partition, "{declarations}");
        assert!(sizes(&split.code).values().any(|(lds, _)| *lds > 0), "{declarations}");
    }
}

#[test]
fn kernels_keep_their_scratch_sizes() {
    let with_array = |attribute: &str, work: &str| {
        format!(
            "__device__ {attribute} float f(float* x, int i) {{ volatile float array[40];
               array[i] = *x; {work}; return array[i / 2]; }}"
        )
    };
    let large = "x[2] = bulk<9>(x[2])";
    let unrolled = "_Pragma(\"unroll\") for (int n = 0; n < 700; n++) *x = *x * *x + n";
    let recursive = "if (x[i] > 1) array[1] = f(x + 1, i - 1)";
    let cases = [
        // Each of these would be inlined into a kernel that is its only caller.
        (with_array("", large), ""),
        (with_array("", unrolled), ""),
        (with_array("", "x[2] = bulk<4>(x[2])"), "-Oz"),
        (with_array("", "x[2] = bulk<3>(x[2])"), "-mllvm=-inline-threshold=0"),
        // These would be fitted to one kernel's arguments.
        (with_array("__noinline__", ""), ""),
        (with_array("", recursive), ""),
    ];
    let bodies = ["volatile float own[9]; own[i] = f(x, 1); *x = own[1]", "*x = f(x, i)", "", ""];
    for (function, option) in cases {
        let split = split(&program(&function, &bodies).with(&[option]));
        assert!(split.partition().starts_with("k0 k1 |"), "{function}: {}", split.partition());
        assert!(sizes(&split.code)["k1"].1 > 0, "{function}");
    }
}

#[test]
fn a_group_with_a_call_or_a_spill_is_made_again_from_the_optimised_program() {
    let small = "__device__ float f(float* x, int i) { return x[i] / x[2 * i]; }";
    let spills = "float kept[150]; volatile float* v = x + threadIdx.x;
        _Pragma(\"unroll\") for (int n = 0; n < 150; n++) kept[n] = v[n];
        _Pragma(\"unroll\") for (int n = 0; n < 150; n++) v[n] = kept[149 - n]";
    for body in ["[[clang::noinline]] *x = f(x, 1)", spills] {
        let split = split(&program(small, &[body, "*x = f(x, i)"]).with(&["-std=c++17"]));
        assert!(split.is_after_optimiser && split.groups.len() == 2, "{body}");
    }
}

#[test]
fn printf_works_in_every_group() {
    let job = program("", &["printf(\"a %d\\n\", i)", "printf(\"b %f\\n\", *x)"]);
    for kind in ["-mprintf-kind=hostcall", "-mprintf-kind=buffered"] {
        assert_eq!(split(&job.clone().with(&[kind])).partition(), "k0 | k1");
    }
}

#[test]
fn kernels_that_use_the_heap_stay_together() {
    let bodies = ["*(void**)x = malloc(i)", "", "free(*(void**)x)"];
    assert_eq!(split(&program("", &bodies)).partition(), "k0 k2 | k1");
}

#[test]
fn kernels_that_use_function_pointers_or_virtual_calls_stay_together() {
    let declarations = "
        __device__ float twice(float v) { return 2 * v; } __device__ float third(float v) { return v / 3; }
        __device__ float (*table[2])(float) = {twice, third};
        struct Shape { __device__ virtual float area() { return 1; } };
        struct Square : Shape { __device__ float area() override { return 4; } };";
    let bodies = [
        "*x = table[i](*x)",
        "*x = twice(*x)",
        "Square square; __builtin_memcpy(x + 2, (void*)&square, sizeof square)",
        "*x = ((Shape*)x)->area()",
        "table[0] = third",
        "table[0] = table[1]",
    ];
    assert_eq!(split(&program(declarations, &bodies)).partition(), "k0 k2 k3 k4 | k1 | k5");
}

#[test]
fn name_expressions_lead_to_kernels_and_variables_of_any_group() {
    let declarations = "template <class T> __global__ void fill(float* x) { *x = T(*x); BULK(x); }
        static __global__ void local(float* x) { BULK(x); }
        namespace space { __device__ int limit = 3; }";
    let expressions = ["fill<int>", "fill<char>", "local", "&space::limit", "k0"];
    let job = program(declarations, &["*x = space::limit"]);
    for split in split_both_ways(&expressions.into_iter().fold(job, Job::expression)) {
        assert_eq!((split.groups.len(), split.same_as_whole), (4, 4));
    }
}

#[test]
fn options_reach_the_code_generator() {
    let job = program("", &["*x = erfcf(*x) * x[2] + x[3]", "*x = x[2] / x[3] + logf(*x)"]);
    let cases = [
        job.clone().with(&["-ffast-math"]),
        job.clone().with(&["-ffp-contract=fast", "-O2"]),
        job.clone().with(&["-O1", "-mllvm", "-amdgpu-early-inline-all=true", "-Wall"]),
        job.clone().target("gfx1100").with(&["-mcumode", "-mwavefrontsize64"]),
    ];
    for job in cases {
        assert_eq!(split(&job).partition(), "k0 | k1", "{:?}", job.options);
    }
}

#[test]
fn groups_are_balanced_by_size() {
    let sandbox = Sandbox::new();
    let job = program("", &["", "", "BULK(x); BULK(x); BULK(x)", "", ""]);
    let split = compare(&mut sandbox.ours(&[LOG]), &mut sandbox.amds(&[]), &job, 2);
    assert_eq!(split.partition(), "k0 k1 k3 k4 | k2");
}

#[test]
fn a_program_that_cannot_be_split_gets_a_whole_compiles_result_and_the_reason_is_logged() {
    let two = |declarations, body| program(declarations, &[body, body]);
    const NOT_INLINED: &str = "__device__ __noinline__ float f(float v) { return 2 * v; }";
    let unrolled = "_Pragma(\"clang loop unroll(full)\") while (x[i] > 0) i = x[i + 1]; *x = i";
    let cases = [
        (four_kernels().with(&["-g"]), "the option '-g' needs the whole program"),
        (four_kernels().with(&["-O0"]), "the option '-O0' needs the whole program"),
        (four_kernels().with(&["-fgpu-rdc"]), "only a code object can be split"),
        (program("", &[""]), "it has fewer than two kernels"),
        (program("", &["*x = erfcf(*x)"]).with(&["-ffast-math"]), "it has fewer than two kernels"),
        (Job::new("__global__ void a() {} __global__ void b() {}"), "it is too small to gain"),
        (two("static __device__ int n;", "*x = n++"), "its kernels all share static variables"),
        (
            two(NOT_INLINED, "*x = f(*x)"),
            "its kernels all share static variables or call functions",
        ),
        (
            four_kernels().with(&[SHARED_BULK, "-ffast-math"]),
            "its kernels must be optimised together",
        ),
        (two("", unrolled), "loop not unrolled"),
        (two("", "asm volatile(\"no_such_instruction\")"), "a job after the front end said"),
        (two("__device__ float missing();", "*x = missing()"), "undefined hidden symbol"),
        (
            two(
                "__attribute__((warning(\"slow\"))) __device__ __noinline__ void f() { asm(\"\"); }",
                "f()",
            ),
            "the attribute 'error' or 'warning'",
        ),
        (
            two(
                "extern \"C\" __device__ void f() {} __device__ void g() __attribute__((alias(\"f\")));",
                "g()",
            ),
            "it has an alias",
        ),
    ];
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG]);
    for (job, reason) in cases {
        let (asked, line) = logged(&mut ours, &in_groups(&job, 4));
        assert!(line.contains("compiled whole, as") && line.contains(reason), "{reason}: {line}");
        asked.assert_same(&ours.compile(&job));
    }
}

#[test]
fn with_no_worker_a_program_compiles_whole() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG, ("HIPRTC_WORKER", "/nonexistent")]);
    let (asked, line) = logged(&mut ours, &in_groups(&four_kernels(), 2));
    assert!(line.contains("compiled whole, as a split needs workers"), "{line}");
    asked.ok().by(hiprtc::ServedBy::InProcess).assert_same(&ours.compile(&four_kernels()));
}

#[test]
fn small_programs_keep_their_bytes() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG]);
    for (name, source) in corpus() {
        let job = Job::new(source).named(&name);
        let (asked, line) = logged(&mut ours, &in_groups(&job, 4));
        let reasons = ["fewer than two kernels", "too small", "kernels all share"];
        assert!(reasons.iter().any(|reason| line.contains(reason)), "{line}");
        asked.ok().assert_same(&ours.compile(&job));
    }
}

#[test]
fn warnings_and_errors_come_once_and_in_order() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG]);
    let job = program("", &["i == 1", "x[0] == 2", "i / 0"]).with(&["-Wno-such-warning"]);
    for job in [job.clone(), job.clone().with(&["-ffast-math"])] {
        let (split, line) = logged(&mut ours, &in_groups(&job, 3));
        assert_eq!(groups(&line).len(), 3, "{line}");
        assert_eq!(split.log.matches("equality comparison result unused").count(), 2);
        assert_eq!(split.ok().log, ours.compile(&job).log);
    }
    let wrong = program("", &["i == 1", "nothing"]);
    let split = ours.compile(&in_groups(&wrong, 2)).fails(COMPILATION, "'nothing'");
    split.assert_same(&ours.compile(&wrong));
}

#[test]
fn the_bytes_depend_on_the_number_of_groups_and_not_on_the_workers() {
    // Clang marks inline assembly with its raw offset, which a checkpoint changes.
    let with = |body| in_groups(&program("", &[body, "asm volatile(\"s_nop 1\")", "*x = i"]), 3);
    let sandbox = Sandbox::new();
    let job = with("x[i] = 5");
    let alone =
        sandbox.ours(&[("HIPRTC_WORKERS", "1"), ("HIPRTC_MODE", "plain")]).compile(&job).ok();

    let mut ours = sandbox.ours(&[("HIPRTC_WORKERS", "8"), ("HIPRTC_CACHE", "0")]);
    let (busy, _) = ours.batch(3, &[with("*x = 2"), job.clone(), with("*x = 3")]);
    busy[1].assert_same(&alone);
    wait_until("a checkpoint serves the front end", || {
        let later = ours.compile(&job);
        later.assert_same(&alone);
        later.served_by < Some(hiprtc::ServedBy::Plain)
    });
}

#[test]
fn the_number_of_groups_is_part_of_the_key() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG]);
    let job = four_kernels();
    for count in 1..=3 {
        let (first, line) = logged(&mut ours, &in_groups(&job, count));
        assert!(!first.is_hit());
        assert_eq!(groups(&line).len(), if count > 1 { count } else { 0 }, "{line}");
        let again = ours.compile(&job.clone().with(&["-split-compile", &count.to_string()]));
        assert!(again.is_hit());
        again.assert_same(&first);
    }
    assert!(ours.compile(&job).is_hit());

    let job = program("", &["", ""]);
    ours.compile(&in_groups(&job, core_count())).ok();
    assert!(ours.compile(&in_groups(&job, 0)).is_hit());
}

#[test]
fn a_changed_header_is_seen() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let job = in_groups(&program("#include <value.h>", &["*x = VALUE", ""]).with(&["-I."]), 2);
    let [first, second] = ["1", "2.5"].map(|value| {
        sandbox.write("value.h", format!("#define VALUE {value}"));
        ours.compile(&job).ok().code
    });
    assert!(first != second);
}

#[test]
fn a_file_that_only_the_code_generator_reads_is_checked_for_a_hit() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG]);
    let job = program("", &["", r#"asm volatile(".include \"wait.s\"")"#]);
    for option in ["", SHARED_BULK, "-ffast-math"] {
        let job = in_groups(&job, 2).with(&[option]);
        let [first, second] = ["s_nop 1\n", "s_nop 2\n"].map(|assembly| {
            sandbox.write("wait.s", assembly);
            let (split, line) = logged(&mut ours, &job);
            assert_eq!(groups(&line).len(), 2, "{line}");
            assert!(ours.compile(&job).is_hit(), "{}", ours.errors());
            split.ok().code
        });
        assert!(first != second);
    }
}

#[test]
fn the_variable_splits_a_program_that_lacks_the_option() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG, ("HIPRTC_SPLIT_COMPILE", "2")]);
    let job = four_kernels();
    for (job, count) in [(job.clone(), 2), (in_groups(&job, 3), 3), (in_groups(&job, 1), 0)] {
        let (compiled, line) = logged(&mut ours, &job);
        compiled.ok();
        assert_eq!(groups(&line).len(), count, "{line}");
    }
    ours.compile(&job.clone().with(&["--split-compile=-1"])).fails(INVALID_OPTION, "not '-1'");
    ours.set_variable("HIPRTC_SPLIT_COMPILE", "many");
    ours.compile(&job).fails(INVALID_OPTION, "HIPRTC_SPLIT_COMPILE");
}

#[test]
fn with_one_worker_the_groups_take_turns() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG, ("HIPRTC_WORKERS", "1")]);
    let job = program("", &["*x = bulk<11>(*x)"; 6]);
    let (split, line) = logged(&mut ours, &in_groups(&job, 6));
    let times: Vec<_> = groups(&line).into_iter().map(|(_, time)| time).collect();
    assert!(times.len() == 6 && times.iter().all(|time| *time > 0.0), "{line}");
    assert!(times.iter().sum::<f64>() < split.milliseconds, "{line}");
}

#[test]
fn a_group_that_crashes_fails_the_compile_with_its_message() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG]);
    let foreign = "extern \"C\" __device__ int lane() __asm(\"llvm.nvvm.read.ptx.sreg.laneid\");";
    let job = in_groups(&program(foreign, &["i == 1", "*x = lane()", ""]), 3);
    let (crashed, line) = logged(&mut ours, &job);
    crashed.fails(COMPILATION, "Cannot select").fails(COMPILATION, "comparison result unused");
    assert!(!line.contains("compiled whole"), "{line}");
    ours.compile(&in_groups(&four_kernels(), 2)).ok();
}

/// Its front end is quick, and each group would take minutes.
fn endless() -> Job {
    let doubling = "
        template <int N> __device__ __forceinline__ float all(float x) { return all<N - 1>(all<N - 1>(x)); }
        template <> __device__ __forceinline__ float all<0>(float x) { return x * x + 0.5f; }";
    in_groups(&program(doubling, &["*x = all<19>(*x)"; 4]), 4)
}

#[test]
fn the_groups_share_one_timeout() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG, ("HIPRTC_TIMEOUT", "1.5"), ("HIPRTC_WORKERS", "1")]);
    let mut ticks_by_fork = HashMap::new();
    let (late, line) = std::thread::scope(|scope| {
        let compile = scope.spawn(|| logged(&mut ours, &endless()));
        wait_until("the compile has returned and no group runs", || {
            let has_returned = compile.is_finished();
            let running = sandbox.running_forks(0);
            ticks_by_fork.extend(running.iter().map(|fork| (fork.id, fork.ticks)));
            has_returned && running.is_empty()
        });
        compile.join().unwrap()
    });
    late.fails(COMPILATION, "timed out");
    assert!(!line.contains("compiled whole"), "{line}");
    // Four groups that each had the whole time would use six seconds. A busy machine lowers this sum.
    assert!(ticks_by_fork.values().sum::<u64>() < 300, "{ticks_by_fork:?}");
}

#[test]
fn cancelling_ends_all_groups() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[LOG, ("HIPRTC_WORKERS", "4")]);
    let job = endless();
    ours.begin_in_background(&job);
    let groups = wait_for("all four groups run", || {
        Some(sandbox.running_forks(5)).filter(|forks| forks.len() == 4)
    });
    // Once stopped, none can end by itself.
    groups.iter().for_each(|group| group.signal(Signal::STOP));
    ours.cancel(&job).fails(COMPILATION, "cancelled");
    groups.iter().for_each(Process::wait_until_gone);
    assert!(!ours.errors().contains("compiled whole"), "{}", ours.errors());
}

#[test]
fn the_rust_api_reports_a_cancelled_split_as_cancelled() {
    let job = endless();
    let mut program = hiprtc::Program::new("endless.cu", &job.source).unwrap();
    let canceller = program.canceller();
    let compile = std::thread::spawn(move || program.compile(&job.options));
    // A cancellation that comes before the call has no effect on it.
    wait_until("the compile ends", || {
        canceller.cancel();
        compile.is_finished()
    });
    assert_eq!(compile.join().unwrap().unwrap_err().kind(), hiprtc::ErrorKind::Cancelled);
}

#[test]
fn hiprtc_run_mentions_the_option_where_it_would_gain_and_can_turn_it_on() {
    let sandbox = Sandbox::new();
    let run = |options: &[&str], job: Job| {
        let mut command = sandbox.hiprtc(&["run"]);
        command.args(options).arg("--").arg(OURS.join("hiprtc")).args(["compile", "-t", "gfx90a"]);
        text(&succeed(command.arg(sandbox.write("mine.cu", job.source)).envs([LOG])).stderr)
    };
    let slow = "_Pragma(\"unroll\") for (int n = 0; n < 40; n++) x[n * i] = sinf(x[n + i])";
    let advice = "--split-compile=0";
    assert!(!run(&[], program("", &[slow, ""])).contains(advice));
    assert!(run(&[], program("", &[slow, slow])).contains(advice));
    let split = run(&["--split-compile=2"], program("", &[slow, slow]));
    assert!(groups(&split).len() == 2 && !split.contains(advice), "{split}");
}
