__global__ void quick(float* x) {
  x[0] = __expf(x[1]) + __sinf(x[2]) + __fdividef(x[3], x[4]) + __saturatef(x[5]) + __fmaf_rn(x[6], x[7], x[8]);
}
