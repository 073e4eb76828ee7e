//! Name expressions.

use crate::support::*;

const SOURCE: &str = "typedef int my_int;
    template <class T> __global__ void f(T*) {}
    template <char> __global__ void c() {}
    template <class A, class B> __global__ void two() {}
    __global__ void over(float*) {}
    __global__ void over(int*) {}
    static __global__ void hidden() {}
    namespace n { __device__ int v; __constant__ float table[4]; template <int> __device__ int each; }
    static __device__ int own;";

#[test]
fn expressions_resolve_in_code_and_in_bitcode() {
    let cases = [
        ("f<int>", "_Z1fIiEvPT_"),
        ("f<int>", "_Z1fIiEvPT_"),
        ("&f<int>", "_Z1fIiEvPT_"),
        (" & f < unsigned int > ", "_Z1fIjEvPT_"),
        ("(void(*)(float*))over", "_Z4overPf"),
        ("static_cast<void(*)(int*)>(&over)", "_Z4overPi"),
        ("c<'\"'>", "_Z1cILc34EEvv"),
        ("c<'\\\\'>", "_Z1cILc92EEvv"),
        ("c<')'>", "_Z1cILc41EEvv"),
        ("two<int, char>", "_Z3twoIicEvv"),
        ("two<long, /* \" */\nshort> // the end", "_Z3twoIlsEvv"),
        ("hidden", "_ZL6hiddenv"),
        ("&n::v", "_ZN1n1vE"),
        ("n::table", "_ZN1n5tableE"),
        ("n::each<3>", "_ZN1n4eachILi3EEE"),
        ("own", "_ZL3own"),
    ];
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    let job =
        cases.iter().fold(Job::new(SOURCE), |job, (expression, _)| job.expression(expression));
    for job in [job.clone(), job.clone().with(&["-O0"]), job.with(&["-fgpu-rdc"])] {
        let compiled = ours.compile(&job).ok();
        // Bitcode gives what is static a suffix of its own.
        let names: Vec<_> =
            compiled.names.iter().map(|name| name.split('.').next().unwrap()).collect();
        assert_eq!(names, cases.map(|(_, symbol)| symbol), "{:?}", job.options);
    }
}

#[test]
fn many_expressions_give_the_same_bytes_every_time() {
    let sandbox = Sandbox::new();
    let job =
        Job::new("template <int Id> __global__ void k(int* x) { x[threadIdx.x] = Id + UNIQUE; }");
    let job = (0..40).fold(job, |job, id| job.expression(&format!("k<{id}>")));
    for job in [job.clone(), job.with(&["-fgpu-rdc"])] {
        let mut ours = sandbox.ours(&[]);
        ours.warm(&sandbox, &job);
        let job = job.unique();
        let compiled = ours.compile(&job).ok().by(hiprtc::ServedBy::PrecompiledHeader);
        compiled.assert_same(&sandbox.plain().compile(&job));
        assert_eq!(compiled.names[39], "_Z1kILi39EEvPi");
    }
}

#[test]
fn a_look_up_that_was_not_added_needs_one_exact_match() {
    let added =
        ["f<my_int>", "(void(*)(float*))over", "(void(*)(int*))over", "two<my_int, unsigned>"];
    let cases = [
        ("f<int>", "_Z1fIiEvPT_"),
        ("& f< int >", "_Z1fIiEvPT_"),
        ("two<int,unsigned int>", "_Z3twoIijEvv"),
        ("over", ""),
        ("f", ""),
        ("f<in>", ""),
    ];
    let job = Job { expressions: added.map(Into::into).into(), ..Job::new(SOURCE) };
    let job = cases.iter().fold(job, |job, (expression, _)| job.look_up(expression));
    assert_eq!(Sandbox::new().ours(&[]).compile(&job).ok().names, cases.map(|(_, symbol)| symbol));
}

#[test]
fn a_bad_expression_is_named_and_stays_text() {
    let sandbox = Sandbox::new();
    let mut ours = sandbox.ours(&[]);
    for bad in [
        "absent<int>",
        "over",
        "f<int",
        "f<int>}; int injected[] = {0",
        "f<int> /* open",
        "\"open",
        "f<int>\n#define x",
    ] {
        let failed = ours.compile(&Job::new(SOURCE).expression("f<char>").expression(bad));
        let failed = failed.fails(COMPILATION, &format!("name expression '{bad}': error: "));
        assert!(
            !failed.log.contains("__amdgcn") && !failed.log.contains("<name expression"),
            "{}",
            failed.log
        );
    }
}
