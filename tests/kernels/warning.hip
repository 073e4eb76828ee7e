__device__ int sign(int x) { if (x > 0) return 1; }
__global__ void careless(int* x) { x[0] == 3; x[1] = sign(x[2]); }
