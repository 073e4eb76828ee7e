__global__ void activate(float* x, double* y) {
  x[threadIdx.x] = tanhf(x[0]) + expf(x[1]) + logf(x[2]) + powf(x[3], x[4]) + erff(x[5]);
  y[threadIdx.x] = exp(y[0]) + log(y[1]) + sqrt(y[2]) + rsqrt(y[3]);
}
