template <class F> __device__ void each(int n, F f) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) f(i);
}
__global__ void scale(float* x, float by, int n) {
  each(n, [=](int i) { x[i] *= by; });
  each(n, [&](auto i) { x[i] = fmaxf(x[i], by); });
}
