__global__ void count(int* i, float* f, double* d, unsigned long long* u) {
  atomicAdd(f, 1.f);
  atomicAdd(d, 2.0);
  atomicMax(i, (int)threadIdx.x);
  atomicCAS(u, 0ull, 7ull);
  atomicExch(i + 1, atomicOr(i + 2, 4));
}
