namespace outer {
namespace { __device__ __attribute__((noinline)) int secret(int x) { return x * 3; } }
inline namespace v2 { __global__ void first(int* x) { *x = secret(*x); } }
}
extern "C" {
__global__ void second(int* x) { *x = outer::secret(x[1]); }
}
__global__ void third(int* x) { *x = 3; }
