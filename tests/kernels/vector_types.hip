__global__ void blend(float4* a, int2* b, uchar4* c) {
  a[0] = a[1] * a[2] + make_float4(b->x, b->y, c->z, 1);
  b[1] = make_int2(c[1].x, c[2].w) - b[2];
}
