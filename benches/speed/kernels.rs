//! The programs that are timed. Each has `UNIQUE` in it, which becomes a new number every time.

use crate::support::{Job, corpus, pasted_preamble};

const SMALL: [&str; 8] = [
    "saxpy",
    "reduction",
    "histogram",
    "stencil",
    "tiled_product",
    "templates",
    "trigonometry",
    "lambdas",
];

/// Kernels of the test corpus that NVRTC can compile too.
pub fn small() -> Vec<Job> {
    let chosen =
        corpus().into_iter().filter(|(name, _)| SMALL.contains(&name.trim_end_matches(".hip")));
    chosen
        .map(|(name, text)| {
            Job::new(format!("// UNIQUE\n{text}__device__ int serial = UNIQUE;\n")).named(name)
        })
        .collect()
}

pub fn after(opening: &str, value: &str) -> Job {
    Job::new(format!(
        "{opening}extern \"C\" __global__ void run(float* x) {{ x[threadIdx.x] = {value} + UNIQUE; }}\n"
    ))
}

pub fn five_megabytes() -> Job {
    after(&format!("// UNIQUE\n{}", pasted_preamble(17_000)), "x[1]")
}

pub fn tuned() -> Job {
    let source = "extern \"C\" __global__ void scale(float* x, int n) {
      for (int k = 0; k < TILE; k++) {
        int i = (blockIdx.x * BLOCK_SIZE + threadIdx.x) * TILE + k;
        if (i < n) x[i] *= FACTOR;
      }
    }";
    Job::new(source).with(&["-DTILE=4", "-DBLOCK_SIZE=256", "-DFACTOR=UNIQUE"])
}

/// Sixty variants of a convolution. `apply` adds their settings to each.
pub fn autotuned(apply: fn(Job, &[(&str, usize)]) -> Job) -> Vec<Job> {
    let source = "#include <type_traits>\n#include <cstdint>\n#include <cmath>
    using Index = std::conditional_t<(block_size_x * tile_size_x > 256), std::int64_t, std::int32_t>;
    extern \"C\" __global__ void blur(float* out, const float* in, const float* weights, Index width) {
      for (int j = 0; j < tile_size_y; j++)
        for (int i = 0; i < tile_size_x; i++) {
          Index x = (blockIdx.x * tile_size_x + i) * block_size_x + threadIdx.x;
          Index y = (blockIdx.y * tile_size_y + j) * block_size_y + threadIdx.y;
          float sum = 0;
          for (int k = 0; k < 9; k++) sum += in[(y + k / 3) * width + x + k % 3] * weights[k];
          out[y * width + x] = std::fabs(sum);
        }
    }\n";
    let variant = |number: usize| {
        let settings = [
            ("block_size_x", 16 << (number % 5)),
            ("block_size_y", 1 << (number / 5 % 3)),
            ("tile_size_x", 1 + number / 15 % 2),
            ("tile_size_y", 1 + number / 30),
        ];
        apply(Job::new(source), &settings)
    };
    (0..60).map(variant).collect()
}

pub fn with_names(count: usize) -> Job {
    let job = Job::new("template <int Id> __global__ void fill(int* x) { *x = Id + UNIQUE; }");
    (0..count).fold(job, |job, id| job.expression(&format!("fill<{id}>")))
}

pub fn with_headers(count: usize) -> Job {
    let includes: String = (0..count).map(|id| format!("#include \"part{id}.h\"\n")).collect();
    let header = |id| {
        format!(
            "#pragma once\ntemplate <class T> __device__ T part{id}(T x) {{ return x * {id} + 1; }}\n"
        )
    };
    (0..count).fold(after(&includes, "part7(*x)"), |job, id| {
        job.header(&format!("part{id}.h"), header(id))
    })
}

pub fn many_kernels(count: usize) -> Job {
    let kernel = |id| {
        format!(
            "__global__ void k{id}(float* x) {{ x[threadIdx.x] = x[{id}] * UNIQUE + sqrtf(x[1]); }}\n"
        )
    };
    Job::new((0..count).map(kernel).collect::<String>())
}
