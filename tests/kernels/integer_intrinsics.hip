__global__ void bits(unsigned* x, unsigned long long* y) {
  x[0] = __popc(x[1]) + __clz(x[2]) + __ffs(x[3]) + __brev(x[4]) + __umulhi(x[5], x[6]) + __mul24(x[7], x[8]);
  y[0] = __popcll(y[1]) + __umul64hi(y[2], y[3]) + y[4] / y[5] + __byte_perm(x[1], x[2], 0x3175);
}
