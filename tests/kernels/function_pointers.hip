__device__ float negate(float x) { return -x; }
__device__ float square(float x) { return x * x; }
__device__ float (*steps[])(float) = {negate, square};
__global__ void apply(float* x, int which) { *x = steps[which](*x); }
