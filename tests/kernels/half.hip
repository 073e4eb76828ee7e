__global__ void narrow(__half* h, float* f) {
  h[0] = __hfma(h[1], h[2], __float2half(f[0]));
  f[1] = __half2float(hexp(h[3])) + __half2float(hsqrt(h[4]));
}
