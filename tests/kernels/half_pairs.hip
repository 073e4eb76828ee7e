__global__ void pairs(__half2* h, float2* f) {
  h[0] = __hadd2(__hmul2(h[1], h[2]), __floats2half2_rn(f[0].x, f[0].y));
  f[1] = __half22float2(h[3]);
}
