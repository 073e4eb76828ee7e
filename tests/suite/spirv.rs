//! SPIR-V. None of AMD's libraries that we have makes any, so COMGR's way back to code is the judge.

use crate::runtime::assert_loads;
use crate::support::*;
use hiprtc::ServedBy::*;
use hiprtc::internal::{HipVersion, SPIRV_MAGIC};

const SPIRV: i32 = 103;

fn link(inputs: &[&[u8]]) -> LinkJob {
    let input = |data: &&[u8]| (SPIRV, "module.spv".into(), data.to_vec());
    LinkJob { inputs: inputs.iter().map(input).collect(), ..LinkJob::new(&[]) }
}

#[test]
fn spirv_is_made_and_linked_where_comgr_can() {
    let sandbox = Sandbox::new();
    let kernels = "#include <a.h>\n__device__ int counter = 1; __constant__ int table[2] = {1, 2};
        template <class T> __global__ void fill(T* x) { x[threadIdx.y] = helper(sinf(table[*x > 0])) + counter++; __syncthreads(); }";
    let job =
        Job::new(kernels).header("a.h", "__device__ float helper(float);").target("amdgcnspirv");
    let job =
        ["fill<int>", "fill<float>", "counter", "table"].into_iter().fold(job, Job::expression);
    let mut host = sandbox.ours(&mock_gpu("gfx90a"));
    host.link(&link(&[&[SPIRV_MAGIC, &[0; 60]].concat()])).fails(LINKING, "SPIR-V");
    if ROCM.version < HipVersion::release(7, 14) {
        host.compile(&job).fails(INVALID_OPTION, "ROCm 7.14");
        return;
    }
    let kernels = host.compile(&job).ok();
    assert!(kernels.bitcode.starts_with(SPIRV_MAGIC) && kernels.code.is_empty());
    host.compile(&job).by(Cache).assert_same(&kernels);
    assert_eq!(
        kernels.names,
        host.compile(&job.clone().target("gfx90a").with(&["-fgpu-rdc"])).ok().names
    );
    host.compile(&Job::new("oops").target("amdgcnspirv")).fails(COMPILATION, "mine.cu:1:1: error");

    let helper =
        Job::new("__device__ float helper(float x) { return 2 * x; }").target("amdgcnspirv");
    let helper = host.compile(&helper.with(&["-xhip", "-fgpu-rdc"])).ok().bitcode;
    for (gpu, target) in [("gfx90a", "gfx90a:sramecc+:xnack-"), ("gfx1100", "gfx1100")] {
        let mut host = sandbox.ours(&mock_gpu(gpu));
        let linked = host.link(&link(&[&kernels.bitcode, &helper])).ok();
        assert_eq!(hiprtc::inspect(&linked.code).unwrap()[0].target, target);
        assert_loads(&mut host, &linked.code, &kernels.names);
    }
}
