__global__ void orbit(double* x) {
  double s, c;
  sincos(x[0], &s, &c);
  x[threadIdx.x] = s * c + pow(x[1], x[2]) + fmod(x[3], x[4]) + cbrt(x[5]);
}
