__global__ void scan(int* x, unsigned long long* votes) {
  int v = x[threadIdx.x];
  for (int step = 1; step < warpSize; step *= 2) v += __shfl_up(v, step);
  x[threadIdx.x] = v + __shfl_xor(v, 1) + __any(v > 3) + __syncthreads_count(v);
  *votes = __ballot(v & 1);
}
