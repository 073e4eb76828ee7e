__device__ int add() { return 0; }
template <class First, class... Rest> __device__ int add(First first, Rest... rest) { return first + add(rest...); }
__global__ void gather(int* x) { *x = add(x[1], (short)x[2], (char)x[3], 4L); }
