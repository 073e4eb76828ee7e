//! Compiles a kernel template from Rust, and prints what the compiler made of it.

const SOURCE: &str = "template <class T> __global__ void fill(T* out) { out[threadIdx.x] = 1; }";

fn main() -> hiprtc::Result<()> {
    let mut program = hiprtc::Program::new("fill.cu", SOURCE)?;
    program.add_name_expression("fill<float>")?;
    program.compile(["--offload-arch=gfx90a"])?;
    for kernel in &hiprtc::inspect(program.code().unwrap_or_default())?[0].kernels {
        println!("{} is {}, and uses {} VGPRs", kernel.name, kernel.symbol, kernel.vgprs);
    }
    Ok(())
}
