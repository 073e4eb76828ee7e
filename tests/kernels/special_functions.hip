__global__ void special(double* x, float* y) {
  x[0] = j0(x[1]) + lgamma(x[2]) + erfinv(x[3]);
  y[0] = tgammaf(y[1]) + normcdff(y[2]) + cyl_bessel_i0f(y[3]);
}
