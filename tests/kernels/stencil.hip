__global__ void diffuse(const double* __restrict__ in, double* __restrict__ out, int width) {
  int at = (blockIdx.y * blockDim.y + threadIdx.y) * width + blockIdx.x * blockDim.x + threadIdx.x;
  out[at] = (in[at - 1] + in[at + 1] + in[at - width] + in[at + width] - 4 * in[at]) / width;
}
