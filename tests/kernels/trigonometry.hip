__global__ void wave(float* x) {
  float v = x[threadIdx.x];
  x[threadIdx.x] = sinf(v) * cosf(2 * v) + tanf(v) + atan2f(v, 3.f);
}
